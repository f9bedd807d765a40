"""The fit of a scan through the beam's own field."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..arrays import Floats
from ..tomography import Profile, Reconstruction, Screen
from .scan import Scan


@dataclass(frozen=True, kw_only=True, eq=False)
class SpaceChargeFit:
    """A reconstruction, and what space charge did to it."""

    reconstruction: Reconstruction
    measured: list[Profile | Screen]  # the linear measurements that it was fitted to
    matrix: Callable[[str], Floats]  # the (6, 6) effective matrix to a step or place
    report: dict[str, Any]
    errors: list[Floats] = field(default_factory=list)  # 1σ changes of the covariance, each (d, d)
    headline: list[str] = field(default_factory=list)  # sentences for the top of the report
    caveats: list[str] = field(default_factory=list)


def fit_scan(
    scan: Scan,
    measured: list[Profile | Screen],
    steps: list[str],
    fit: Callable[[list[Profile | Screen]], Reconstruction],
) -> SpaceChargeFit:
    """Run `fit` on the measurements, each of which was taken at the step of that index."""
    return SpaceChargeFit(
        reconstruction=fit(measured), measured=measured, matrix=scan.matrix, report={"model": "off"}
    )


def space_charge_text(report: dict[str, Any]) -> str:
    """The report's section on space charge, empty if there is nothing to say."""
    return ""
