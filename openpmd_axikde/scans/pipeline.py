"""From a scan to a beam."""

import dataclasses
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ..arrays import Floats
from ..beam import Beam
from ..io import write_beam
from ..tomography import (
    ContradictionWarning,
    Longitudinal,
    Profile,
    Reconstruction,
    Screen,
    fit_moments,
    reconstruct,
)
from .cleaning.scan import CleanScan, clean_scan
from .report import Report, build_report
from .scan import Scan, read_scan
from .settings import Settings
from .space_charge import fit_scan

_DISPERSION_KEYS = ("dispersion_x", "dispersion_xp", "dispersion_y", "dispersion_yp")


@dataclass(frozen=True, kw_only=True, eq=False)
class ScanResult:
    """Everything that a scan gave."""

    cleaned: CleanScan
    reconstruction: Reconstruction  # its fits are in the order of the profiles, then the screens
    beam: Beam
    report: Report

    def write(self, path: str | os.PathLike[str], code: str = "openpmd") -> None:
        """Write the beam as `write_beam` does, with a record of where it came from."""
        settings = self.cleaned.scan.settings
        attributes = {
            "axikdeInputs": self.report["inputs"],
            "axikdeSettings": dataclasses.asdict(settings),
            "axikdeSeed": settings.fit.seed,
            "axikdeLongitudinal": self.report["longitudinal"]["origin"],
            "axikdeUndetermined": self.report["undetermined"],
        }
        write_beam(self.beam, path, code, attributes)


def reconstruct_scan(
    scan: str | os.PathLike[str] | Mapping[str, Any] | Scan | CleanScan,
) -> ScanResult:
    """Read, clean and fit a scan, or take up one that is already read or cleaned."""
    if not isinstance(scan, Scan | CleanScan):
        scan = read_scan(scan)
    cleaned = scan if isinstance(scan, CleanScan) else clean_scan(scan)
    settings = cleaned.scan.settings
    longitudinal = stated_longitudinal(cleaned.scan)
    steps = [one.step for one in [*cleaned.profiles, *cleaned.screens]]
    fitted = fit_scan(
        cleaned.scan, measurements(cleaned), steps, lambda some: _fit(some, longitudinal, settings)
    )
    result = fitted.reconstruction.with_errors(fitted.errors)
    beam = result.to_beam(
        settings.beam.species,
        settings.beam.energy,
        abs(settings.beam.charge or 1e-15),
        count=settings.fit.particles,
    )
    report = build_report(cleaned, result, longitudinal, beam)
    report |= {"space_charge": fitted.report, "headline": fitted.headline}
    report["caveats"] += fitted.caveats
    return ScanResult(cleaned=cleaned, reconstruction=result, beam=beam, report=report)


def measurements(cleaned: CleanScan) -> list[Profile | Screen]:
    """The cleaned profiles and screens with their 6×6 matrices, as `reconstruct` takes them."""
    scan, detector = cleaned.scan, cleaned.scan.settings.detector
    profiles = [
        Profile(
            profile.position,
            profile.signal,
            scan.matrix(profile.step),
            angle=scan.angle(profile.plane),
            error=profile.error,
            sampling=scan.sampling if profile.is_even else "point",
            wire_width=detector.wire_width,
            spread=detector.resolution,
            size_error=profile.size_error,
            name=profile.name,
        )
        for profile in cleaned.profiles
    ]
    screens = [
        Screen(
            screen.x,
            screen.y,
            screen.image,
            scan.matrix(screen.step),
            error=screen.error,
            spread=(detector.resolution, detector.resolution),
            name=screen.name,
        )
        for screen in cleaned.screens
    ]
    return [*profiles, *screens]


def stated_longitudinal(scan: Scan) -> Longitudinal:
    """The [beam] table's longitudinal plane."""
    beam = scan.settings.beam
    dispersion: dict[str, Any] = dict(zip(_DISPERSION_KEYS, scan.dispersion, strict=True))
    return Longitudinal(
        sigma_z=beam.sigma_z or 0.0,
        sigma_delta=beam.sigma_delta,
        chirp=beam.chirp,
        shape=beam.shape,
        **dispersion,
    )


def _fit(
    measured: list[Profile | Screen], longitudinal: Longitudinal, settings: Settings
) -> Reconstruction:
    fit = settings.fit
    prior = _stated_prior(settings)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ContradictionWarning)  # the report names them
        if fit.dimensions == 4:
            return reconstruct(
                measured,
                fit.method,
                prior,
                fit.seed,
                longitudinal=longitudinal,
                axisymmetric=fit.axisymmetric,
            )
        if prior is None:
            prior = fit_moments(measured, longitudinal=longitudinal)
        return reconstruct(measured, fit.method, longitudinal.covariance(prior), fit.seed)


def _stated_prior(settings: Settings) -> Floats | None:
    """The (4, 4) betatron covariance of the [prior] table."""
    if (prior := settings.prior) is None:
        return None
    planes = [
        (prior.norm_emittance_x, prior.beta_x, prior.alpha_x),
        (prior.norm_emittance_y, prior.beta_y, prior.alpha_y),
    ]
    blocks = [
        emittance * np.array([[beta, -alpha], [-alpha, (1 + alpha**2) / beta]])
        for emittance, beta, alpha in planes
    ]
    return block_diag(*blocks) / settings.beam.beta_gamma
