"""The fit of a scan through the beam's own field."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..arrays import Floats
from ..tomography import Longitudinal, Profile, Reconstruction, Screen
from .scan import Scan


@dataclass(frozen=True, kw_only=True, eq=False)
class SpaceChargeFit:
    """A reconstruction, and what space charge did to it."""

    reconstruction: Reconstruction
    measured: list[Profile | Screen]  # the linear measurements that it was fitted to
    matrix: Callable[[str], Floats]  # the (6, 6) effective matrix to a step or place
    section: dict[str, Any]  # for the report
    headline: str | None = None  # a sentence for the top of the report


def fit_with_space_charge(
    scan: Scan,
    measured: Sequence[Profile | Screen],
    steps: Sequence[str],
    longitudinal: Longitudinal,
    fit: Callable[[list[Profile | Screen]], Reconstruction],
) -> SpaceChargeFit:
    """Run `fit` on the measurements, each of which was taken at the step of that index."""
    return SpaceChargeFit(
        reconstruction=fit(list(measured)),
        measured=list(measured),
        matrix=scan.matrix,
        section={"model": "off"},
    )


def space_charge_text(section: dict[str, Any]) -> str:
    """The report's section on space charge, empty if there is nothing to say."""
    return ""
