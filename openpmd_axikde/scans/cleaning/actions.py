"""The record of the cleaning, and the names by which users override it."""

from typing import NamedTuple

from ..settings import Cleaning
from ..tables import label
from ..trace import Shot


class Action(NamedTuple):
    """One thing that the cleaning did."""

    kind: str  # the key under [cleaning] that overrides it, where there is one
    name: str  # step, plane and perhaps shot
    detail: str


def selects(pattern: str, one: Shot) -> bool:
    """Whether "step", "step plane" or "step plane shot" names this measurement."""
    wanted = [label(word).casefold() for word in pattern.split() if word.lower() != "shot"]
    names = [one.step, f"{one.step} {one.plane}", f"{one.step} {one.plane} {one.shot}"]
    return any(wanted == [label(word).casefold() for word in name.split()] for name in names)


def is_kept(one: Shot, options: Cleaning) -> bool:
    return any(selects(pattern, one) for pattern in options.keep)
