"""The numbers of the report, as plain data that goes to JSON as it is."""

import dataclasses
import json
import math
import os
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from ..arrays import Floats
from ..beam import Beam
from ..constants import c
from ..files import atomic_path
from ..tomography import Longitudinal, ProfileFit, Reconstruction
from ..tomography.ellipse import mismatch, twiss_values
from ..tomography.uncertainty import central
from .caveats import list_caveats
from .cleaning import CleanScan
from .moment_fit import plain_covariance
from .space_charge import SpaceChargeFit

FORMAT_VERSION = 1
CONFIDENCE = 0.9
_CORE_ERROR = 0.01  # relative 1σ that training and sampling leave in the emittance of a core
FRACTIONS = (90, 95, 99)  # percent of the beam

Report = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class _Ensemble:
    """The fitted covariance and its replicas after it, (1 + n, d, d), with the βγ of each."""

    covariances: Floats
    beta_gammas: Floats
    longitudinal: Longitudinal

    def after(self, matrix: Floats) -> "_Ensemble":
        """The same at the end of a (6, 6) matrix."""
        part = matrix[: self.covariances.shape[1], : self.covariances.shape[1]]
        return dataclasses.replace(self, covariances=part @ self.covariances @ part.T)

    def sizes(self, row: Floats) -> Floats:
        """The rms of row·x for a (6,) row, with the dispersion."""
        part = row[: self.covariances.shape[1]]
        added = self.longitudinal.spread(row[None]) * (len(part) == 4)
        return np.sqrt(self.covariances @ part @ part + added**2)

    def twiss(self, plane: str) -> dict[str, Floats]:
        emittance, beta, alpha = twiss_values(self.covariances, plane)
        return {**self.emittances(emittance), "beta_m": beta, "alpha": alpha}

    def emittances(self, geometric: Floats, name: str = "emittance_m") -> dict[str, Floats]:
        return {f"norm_{name}": geometric * self.beta_gammas, name: geometric}


def build_report(
    cleaned: CleanScan,
    fitted: SpaceChargeFit,
    result: Reconstruction,
    beta_gammas: Floats,
    predictions: Sequence[ProfileFit],
    longitudinal: Longitudinal,
    beam: Beam | None,
) -> Report:
    """What the scan says of the beam, how well it fits, and what it leaves open. SI units.

    `result` is that of `fitted` with all errors, and `beta_gammas` belong to its replicas.
    """
    settings, folder, errors = cleaned.scan.settings, cleaned.scan.folder, result.uncertainty()
    beta_gamma = settings.beam.beta_gamma
    ensemble = _Ensemble(
        np.r_[[result.covariance], errors.covariances], np.r_[beta_gamma, beta_gammas], longitudinal
    )
    plain = plain_covariance(cleaned, longitudinal, partial(_row, fitted))
    if result.dimension == 6:  # whose emittances include the dispersion
        plain = longitudinal.covariance(plain)
    planes = {}
    for plane, own in (("x", slice(0, 2)), ("y", slice(2, 4))):
        # In a round beam, each profile is a view of both planes.
        views = "xy" if settings.fit.axisymmetric else plane
        planes[plane] = {
            **_with_interval(ensemble.twiss(plane)),
            "moment_fit": _moment_fit(plain[own, own], beta_gamma),
            "cores": {str(share): _core(result, ensemble, plane, share) for share in FRACTIONS},
            "written": beam and _written(beam, plane),
            **_coverage(np.concatenate([result.phase_advances(view) for view in views])),
        }
        if design := settings.design:
            there = ensemble.after(fitted.matrix(design.at)) if design.at else ensemble
            wanted = getattr(design, f"beta_{plane}"), getattr(design, f"alpha_{plane}")
            planes[plane]["mismatch"] = _mismatch(there.covariances, plane, *wanted)
    report = {
        "format": FORMAT_VERSION,
        "version": version("openpmd_axikde"),
        "method": settings.fit.method,
        "seed": settings.fit.seed,
        "axisymmetric": settings.fit.axisymmetric,
        "beam": {
            "species": settings.beam.species,
            "kinetic_energy_eV": settings.beam.energy,
            "beta_gamma": beta_gamma,
            "charge_C": beam and beam.total_charge,
            "particles": len(beam or ()),
            "at_plane": bool(beam and np.ptp(beam.t) > 0),
        },
        "confidence": CONFIDENCE,
        "shared_size_error": float(errors.tail_range.max()),
        "size_scatter": errors.scatter,
        "stated_errors": {
            name: getattr(settings.errors, name) for name in ("magnets", "energy", "scale")
        },
        **planes,
        "coupled": _coupled(result, beta_gamma),
        "places": {name: _place(ensemble, fitted.matrix(name)) for name in settings.report.places},
        "longitudinal": _longitudinal(result, longitudinal),
        "space_charge": fitted.report,
        "covariance": result.covariance.tolist(),
        "relative_entropy": result.relative_entropy,
        "profiles": [
            _profile(fit, one.shots) for fit, one in zip(result.fits, cleaned.measured, strict=True)
        ],
        "predictions": list(_predictions(cleaned, fitted, ensemble, predictions)),
        "leave_one_out": list(_left_out(cleaned, fitted, ensemble))
        if settings.report.leave_one_out
        else [],
        "undetermined": list(result.undetermined),
        "contradicting": list(result.contradicting),
        "cleaning": [action._asdict() for action in cleaned.actions],
        "inputs": {
            (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix(): digest
            for path, digest in cleaned.scan.files.items()
        },
        "headline": fitted.headline,
    }
    return report | {"caveats": fitted.caveats + list_caveats(report, result.describe_misfits())}


def write_report(report: Report, path: str | os.PathLike[str]) -> None:
    """Write the report as JSON, whole or not at all."""
    with atomic_path(path) as draft:
        content = json.dumps(report, indent=1, ensure_ascii=False, allow_nan=False, default=float)
        draft.write_text(content + "\n", encoding="utf-8")


def _with_interval(values: dict[str, Floats]) -> dict[str, Any]:
    """Each fitted value, and under `low` and `high` the ends of the interval of its replicas."""
    ends = {name: central(some[1:], CONFIDENCE) for name, some in values.items()}
    return {
        **{name: float(some[0]) for name, some in values.items()},
        "low": {name: float(low) for name, (low, _) in ends.items()},
        "high": {name: float(high) for name, (_, high) in ends.items()},
    }


def _core(result: Reconstruction, ensemble: _Ensemble, plane: str, percent: int) -> dict[str, Any]:
    """These have the relative error of the rms emittance, and one of the fitted shape."""
    whole = twiss_values(ensemble.covariances, plane)[0]
    growth = np.r_[0, np.log(whole[1:] / whole[0])]
    growth *= np.hypot(1, _CORE_ERROR / (growth.std() + 1e-12))
    area, rms = np.outer(result.core_emittances(percent / 100, plane), np.exp(growth))
    return _with_interval(ensemble.emittances(area) | ensemble.emittances(rms, "rms_emittance_m"))


def _mismatch(covariances: Floats, plane: str, beta: float, alpha: float) -> dict[str, Any]:
    found = _with_interval({"bmag": mismatch(covariances, plane, beta, alpha)})
    # Errors only ever raise it. The distance from a match, acosh B, changes by no more than theirs.
    _, *own = twiss_values(covariances[0], plane)
    reach = np.quantile(
        np.arccosh(np.maximum(mismatch(covariances[1:], plane, *own), 1)), CONFIDENCE
    )
    nearest = math.cosh(max(math.acosh(max(found["bmag"], 1)) - reach, 0))
    found["low"]["bmag"] = min(found["low"]["bmag"], nearest)
    return found


def _coupled(result: Reconstruction, beta_gamma: float) -> dict[str, Any]:
    def named(larger: float, smaller: float, product: float) -> dict[str, float]:
        return {
            "emittance_1_m": larger,
            "emittance_2_m": smaller,
            "emittance_4d_m2": product,
            "norm_emittance_1_m": larger * beta_gamma,
            "norm_emittance_2_m": smaller * beta_gamma,
            "norm_emittance_4d_m2": product * beta_gamma**2,
        }

    pair, errors = result.intrinsic_emittances(), result.uncertainty()
    low, high = errors.intrinsic_interval(CONFIDENCE)
    return {
        **named(*pair, math.prod(pair)),
        "low": named(*low.tolist()),
        "high": named(*high.tolist()),
        "determined": not any("x" in name and "y" in name for name in result.undetermined),
        "significant": errors.is_coupled(),
    }


def _place(ensemble: _Ensemble, matrix: Floats) -> dict[str, Any]:
    there, found = ensemble.after(matrix), {}
    for plane, row in zip("xy", matrix[[0, 2]], strict=True):
        values = there.twiss(plane) | {"rms_m": ensemble.sizes(row)}
        del values["norm_emittance_m"]  # the optics do not say whether they accelerate
        found[plane] = _with_interval(values)
    return found


def _profile(fit: ProfileFit, shots: int) -> dict[str, Any]:
    return {
        "name": fit.name,
        "shots": shots,
        "measured_rms_m": fit.measured_size,
        "fitted_rms_m": fit.simulated_size,
        "oversize": fit.oversize,
        "misplaced": fit.misplaced,
        "chi2_per_point": fit.chi2,
    }


def _row(fitted: SpaceChargeFit, step: str, angle: float) -> Floats:
    """The (6,) row whose rms is the size at that step along that direction, with space charge."""
    row = np.array([math.cos(angle), math.sin(angle)]) @ fitted.matrix(step)[[0, 2]]
    return row * fitted.growth(step, angle)


def _seen_sizes(
    cleaned: CleanScan, fitted: SpaceChargeFit, ensemble: _Ensemble, index: int
) -> Floats:
    """What the measurement of this index would show of each covariance; a screen along x."""
    one, scan = cleaned.measured[index], cleaned.scan
    angle = 0.0 if one.plane == "screen" else scan.angle(one.plane)
    return np.hypot(
        ensemble.sizes(_row(fitted, one.step, angle)), scan.settings.detector.resolution
    )


def _predictions(
    cleaned: CleanScan, fitted: SpaceChargeFit, ensemble: _Ensemble, fits: Sequence[ProfileFit]
) -> Iterator[dict[str, Any]]:
    for index, fit in enumerate(fits):
        assert cleaned.excluded is not None
        sizes = _seen_sizes(cleaned.excluded, fitted, ensemble, index)
        found = _with_interval({"predicted_rms_m": sizes})
        yield {
            "name": fit.name,
            "measured_rms_m": fit.measured_size,
            **found,
            "misplaced": fit.misplaced,
        }


def _left_out(
    cleaned: CleanScan, fitted: SpaceChargeFit, ensemble: _Ensemble
) -> Iterator[dict[str, Any]]:
    """Each size as the moments of the others predict it. One that the fit needs has none."""
    result, matrices = fitted.reconstruction, [np.asarray(one.matrix) for one in fitted.measured]
    for index, fit in enumerate(result.fits):
        row = {"name": fit.name, "measured_rms_m": fit.measured_size}
        try:
            others = result.uncertainty().refitted(
                [*matrices[:index], None, *matrices[index + 1 :]]
            )
        except ValueError:
            yield row | {"predicted_rms_m": None}
            continue
        without = dataclasses.replace(ensemble, covariances=others[None])
        size = float(_seen_sizes(cleaned, fitted, without, index)[0])
        emittances = {f"emittance_{p}_m": float(twiss_values(others, p)[0]) for p in "xy"}
        yield row | {"predicted_rms_m": size, "error": fit.measured_size / size - 1, **emittances}


def _moment_fit(covariance: Floats, beta_gamma: float) -> dict[str, Any]:
    if np.isnan(covariance).any():
        return {"failure": "undetermined"}
    if np.linalg.eigvalsh(covariance)[0] <= 0:
        return {"failure": "unphysical"}
    emittance, beta, alpha = twiss_values(covariance, "x").tolist()
    return {
        "norm_emittance_m": emittance * beta_gamma,
        "emittance_m": emittance,
        "beta_m": beta,
        "alpha": alpha,
    }


def _written(beam: Beam, plane: str) -> dict[str, float]:
    """The size and emittance of the particles themselves, dispersion included."""
    momentum = beam.momenta["xy".index(plane)] / (beam.mass * c)
    covariance = np.cov(getattr(beam, plane), momentum)
    return {
        "rms_m": math.sqrt(covariance[0, 0]),
        "norm_emittance_m": math.sqrt(max(np.linalg.det(covariance), 0.0)),
    }


def _coverage(advances: Floats) -> dict[str, Any]:
    """The directions from which a plane was seen, and the widest that were missed, in degrees."""
    angles = np.degrees(np.sort(advances[np.isfinite(advances)]))
    gap = float(np.diff(angles, append=angles[0] + 180).max()) if len(angles) else None
    return {"phase_advances_deg": angles.tolist(), "largest_gap_deg": gap}


def _longitudinal(result: Reconstruction, stated: Longitudinal) -> dict[str, Any]:
    if result.dimension == 4:
        return {"origin": "assumed", **dataclasses.asdict(stated)}
    sigma_z, sigma_delta = np.sqrt(np.diag(result.covariance)[4:])
    unseen = {"<z^2>", "<delta^2>"} & set(result.undetermined)
    chirp = result.covariance[4, 5] / sigma_z**2
    return {
        "origin": ["reconstructed", "partly assumed", "assumed"][len(unseen)],
        "sigma_z": sigma_z,
        "sigma_delta": sigma_delta,
        "chirp": chirp,
    }
