"""From a scan to a beam."""

import dataclasses
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag

from ..arrays import Floats
from ..beam import Beam
from ..constants import c
from ..io import write_beam
from ..tomography import (
    ContradictionWarning,
    Longitudinal,
    Profile,
    ProfileFit,
    Reconstruction,
    Screen,
    fit_moments,
    reconstruct,
)
from .cleaning import CleanScan, clean_scan
from .replicas import Replicas, variations
from .report import Report, build_report
from .report_text import key_results, summary
from .roundness import with_symmetry
from .scan import Scan, read_scan
from .settings import DISPERSION_KEYS, BeamSettings, Settings
from .space_charge import fit_scan

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ScanInput = str | os.PathLike[str] | Mapping[str, Any] | Scan | CleanScan


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScanResult:
    """Everything that a scan gave. `print` shows its report."""

    cleaned: CleanScan
    reconstruction: Reconstruction  # its fits are in the order of the profiles, then the screens
    predictions: list[ProfileFit]  # for the profiles that [cleaning] excludes
    report: Report
    _beam: Beam | None

    def __str__(self) -> str:
        return summary(self.report)

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()  # type: ignore[attr-defined]

    @property
    def beam(self) -> Beam:
        """The particles. A ValueError names what [beam] lacks for them."""
        if self._beam is None:
            raise ValueError(missing_beam_keys(self.cleaned.scan.settings.beam))
        return self._beam

    def key_results(self, width: int) -> str:
        """The emittances, the Twiss values and the caveats, in lines of that many letters."""
        return key_results(self.report, width)

    def write(self, path: str | os.PathLike[str], code: str = "openpmd") -> None:
        """Write the beam as `write_beam` does, with a record of where it came from.

        The attributes are `axikdeInputs` (each file's SHA-256), `axikdeSettings`, `axikdeSeed`,
        `axikdeLongitudinal` (assumed or reconstructed) and `axikdeUndetermined` (second moments).
        """
        settings = self.cleaned.scan.settings
        attributes = {
            "axikdeInputs": self.report["inputs"],
            "axikdeSettings": dataclasses.asdict(settings),
            "axikdeSeed": settings.fit.seed,
            "axikdeLongitudinal": self.report["longitudinal"]["origin"],
            "axikdeUndetermined": self.report["undetermined"],
        }
        # Cheetah's form has the standard records too, but at one plane and not at one time.
        at_plane = code.lower() == "openpmd" and self.report["beam"]["at_plane"]
        write_beam(self.beam, path, "cheetah" if at_plane else code, attributes)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """The fit, the phase space and the numbers in one picture, saved if a path is given."""
        from ..plot.scan import plot_scan, saved

        return saved(plot_scan(self), path)

    def plot_cleaning(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """The raw against the cleaned data, on a scale that shows the tails."""
        from ..plot.cleaning import plot_cleaning
        from ..plot.scan import saved

        return saved(plot_cleaning(self), path)


def reconstruct_scan(scan: ScanInput) -> ScanResult:
    """Read, clean and fit a scan, or take up one that is already read or cleaned.

    `scan` is the path of a scan.toml, a mapping with its keys, or what `read_scan` or `clean_scan`
    returned.
    """
    if not isinstance(scan, Scan | CleanScan):
        scan = read_scan(scan)
    cleaned = scan if isinstance(scan, CleanScan) else clean_scan(scan)
    steps, measured = [one.step for one in cleaned.measured], measurements(cleaned)
    scan = with_symmetry(cleaned.scan, measured, steps)
    cleaned, settings = dataclasses.replace(cleaned, scan=scan), scan.settings
    # Whatever the report would refuse is refused before the fit.
    variations(scan, steps)
    for place in filter(None, [*settings.report.places, getattr(settings.design, "at", None)]):
        scan.line(place)
    longitudinal = stated_longitudinal(scan)
    fitted = fit_scan(scan, measured, steps, partial(_fit, longitudinal, settings))
    replicas = Replicas(fitted)
    result = dataclasses.replace(fitted.reconstruction, _uncertainty=replicas.errors)
    predictions = []
    if excluded := cleaned.excluded:
        excluded_steps = [one.step for one in excluded.measured]
        predictions = list(map(fitted.predict, measurements(excluded), excluded_steps))
    beam = None if missing_beam_keys(settings.beam) else _particles(result, settings)
    report = build_report(cleaned, replicas, predictions, longitudinal, beam)
    return ScanResult(
        cleaned=cleaned, reconstruction=result, predictions=predictions, report=report, _beam=beam
    )


def measurements(cleaned: CleanScan) -> list[Profile | Screen]:
    """The cleaned profiles and screens with their 6×6 matrices, as `reconstruct` takes them."""
    scan, detector = cleaned.scan, cleaned.scan.settings.detector
    measured: list[Profile | Screen] = [
        Profile(
            profile.position,
            profile.signal,
            scan.matrix(profile.step),
            angle=scan.angle(profile.plane),
            error=profile.error,
            sampling=scan.sampling,
            wire_width=detector.wire_width,
            spread=detector.resolution,
            size_error=profile.size_error,
            name=profile.name,
        )
        for profile in cleaned.profiles
    ]
    measured += [
        Screen(
            screen.x,
            screen.y,
            screen.image,
            scan.matrix(screen.step),
            error=screen.error,
            sampling=detector.sampling or "bin",
            spread=(detector.resolution, detector.resolution),
            size_error=screen.size_error,
            name=screen.name,
        )
        for screen in cleaned.screens
    ]
    pairs = zip(measured, cleaned.measured, strict=True)
    return [dataclasses.replace(one, fitted=(one, clean.model)) for one, clean in pairs]


def stated_longitudinal(scan: Scan) -> Longitudinal:
    """The [beam] table's longitudinal plane. A slice of an unbunched beam is uniform."""
    beam = scan.settings.beam
    dispersion: dict[str, Any] = dict(zip(DISPERSION_KEYS, scan.dispersion, strict=True))
    return Longitudinal(
        sigma_z=beam.sigma_z or 0.0,
        sigma_delta=beam.sigma_delta or 0.0,
        chirp=beam.chirp,
        shape="uniform" if beam.current else beam.shape,
        **dispersion,
    )


def missing_beam_keys(beam: BeamSettings) -> str | None:
    """What [beam] lacks for particles to be made, as a sentence."""
    lines = ['charge = "250 pC"'] * (not beam.charge and not beam.current)
    lines += ['sigma_z = "0.6 mm"'] * (not beam.sigma_z)
    if not lines:
        return None
    what = "the rms length of the slice" if beam.current else "the bunch's charge and length"
    return f"particles need {what}: add for example {' and '.join(lines)} under [beam]"


def _particles(result: Reconstruction, settings: Settings) -> Beam:
    beam = settings.beam
    duration = math.sqrt(12) * (beam.sigma_z or 0) * beam.gamma / (beam.beta_gamma * c)
    charge = abs(beam.charge or (beam.current or 0) * duration)
    return result.to_beam(beam.species, beam.energy, charge, count=settings.fit.particles)


def _fit(
    longitudinal: Longitudinal,
    settings: Settings,
    measured: list[Profile | Screen],
    draft: bool = False,
) -> Reconstruction:
    fit = settings.fit
    prior = _stated_prior(settings)
    with warnings.catch_warnings(action="ignore", category=ContradictionWarning):  # in the report
        if fit.dimensions == 6:  # the stated plane is then only the prior's
            prior = fit_moments(measured, longitudinal=longitudinal) if prior is None else prior
            prior = longitudinal.covariance(prior)
        return reconstruct(
            measured,
            fit.method,
            prior,
            fit.seed,
            longitudinal=longitudinal if fit.dimensions == 4 else None,
            axisymmetric=bool(fit.axisymmetric),
            draft=draft,
        )


def _stated_prior(settings: Settings) -> Floats | None:
    """The (4, 4) betatron covariance of the [prior] table."""
    if (prior := settings.prior) is None:
        return None
    blocks = []
    for plane, emittance in (("x", prior.norm_emittance_x), ("y", prior.norm_emittance_y)):
        beta, alpha = prior.twiss(plane)
        blocks.append(emittance * np.array([[beta, -alpha], [-alpha, (1 + alpha**2) / beta]]))
    return block_diag(*blocks) / settings.beam.beta_gamma
