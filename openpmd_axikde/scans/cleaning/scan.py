"""The cleaning of a whole scan."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from ..scan import Scan
from ..schema import suggest
from ..trace import Image, Trace
from . import Action, CleanProfile, CleanScreen, View, clean_screens, clean_wires, selects

MAX_PROFILES = 500
Measurement = TypeVar("Measurement", Trace, Image)


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanScan:
    """What is fitted, and what was done to get it."""

    scan: Scan
    profiles: list[CleanProfile]
    screens: list[CleanScreen]
    actions: list[Action]


def clean_scan(scan: Scan) -> CleanScan:
    """Clean a scan's profiles and images as its [cleaning] table says."""
    options = scan.settings.cleaning
    measured: list[Trace | Image] = [*scan.traces, *scan.images]
    names = Counter(f"{one.step} {one.plane}" for one in measured)
    if len(names) > MAX_PROFILES:
        raise ValueError(f"the scan has more than the limit of {MAX_PROFILES} profiles")
    for pattern in options.exclude + options.keep:
        if not any(selects(pattern, one) for one in measured):
            raise ValueError(
                f'"{pattern}" in [cleaning] names no profile; {suggest(pattern, names)}'
            )
    actions: list[Action] = []

    def wanted(measurements: list[Measurement]) -> list[Measurement]:
        remaining = []
        for one in measurements:
            if any(selects(name, one) for name in options.exclude):
                actions.append(Action("exclude", one.name, "left out as asked"))
            elif scan.optics.matrix(one.step) is None:
                actions.append(Action("exclude", one.name, "left out: use = 0 in the optics"))
            else:
                remaining.append(one)
        return remaining

    with np.errstate(over="raise", invalid="raise", divide="raise"):
        try:
            profiles = clean_wires(wanted(scan.traces), options, partial(_view, scan), actions)
            screens = clean_screens(wanted(scan.images), options, actions)
        except FloatingPointError as error:
            raise ValueError(
                f"the scan's positions or signals are out of all scale: {error}"
            ) from None
    if not profiles and not screens:
        reasons = [
            f"{action.name} was {action.detail}"
            for action in actions
            if action.kind in ("dead", "exclude")
        ]
        raise ValueError(f"no profile is left to fit: {'; '.join(reasons[:3])}")
    return CleanScan(scan=scan, profiles=profiles, screens=screens, actions=actions)


def _view(scan: Scan, step: str, plane: str) -> View:
    """What a wire sees of the betatron motion, and roughly what blurs it."""
    row, beam = scan.row(step, plane), scan.settings.beam
    dispersive = (row[:4] @ scan.dispersion + row[5]) * (beam.sigma_delta or 0)
    blur = math.hypot(dispersive, row[4] * (beam.sigma_z or 0), scan.settings.detector.resolution)
    return View(row[:4], blur)
