"""What a deposit and a density both say about their bunches."""

from collections.abc import Iterator, Sequence

from ..postprocess.bunch import Bunch
from ..postprocess.roundness import Roundness
from .messages import quantity

_NOTABLE_OFFSET = 0.3  # rms sizes
_NOTABLE_ASPECT = 1.25


def joined_names(bunches: Sequence[Bunch]) -> str:
    """Such as "electrons + protons"."""
    return " + ".join(bunch.reader.name for bunch in bunches)


def bandwidth_rule(bandwidth: object) -> str:
    """The name of the rule, or "given" for numbers."""
    return bandwidth if isinstance(bandwidth, str) else "given"


def describe_placement(bunch: Bunch) -> Iterator[str]:
    """Lines on how the bunch was moved, if it was."""
    if bunch.time is not None:
        yield f"  drifted to t = {quantity(bunch.time, 's')}"
    if any(bunch.centre):
        yield f"  axis moved to the centroid, {_point(bunch.centre)}"


def describe_roundness(bunch: Bunch, shape: Roundness) -> Iterator[str]:
    """Lines on how far the bunch is from centred and round."""
    smeared = shape.offset > _NOTABLE_OFFSET and not any(bunch.centre)
    advice = ": smeared into a ring, unless --center is given" if smeared else ""
    yield f"  centroid {shape.offset:.2g} rms sizes off the axis ({_point(shape.centroid)}){advice}"
    shorter, longer = (quantity(size, "m") for size in shape.sizes)
    verdict = "not round, so averaged over angle" if shape.aspect > _NOTABLE_ASPECT else "round"
    yield f"  {verdict}: rms sizes {longer} and {shorter}, ratio {shape.aspect:.3f}"


def _point(xy: tuple[float, float]) -> str:
    return f"x = {quantity(xy[0], 'm')}, y = {quantity(xy[1], 'm')}"
