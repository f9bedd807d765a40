"""The numbers of the report, as plain data that goes to JSON as it is."""

import dataclasses
import json
import math
import os
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from ..arrays import Floats
from ..beam import Beam
from ..constants import c
from ..files import atomic_path
from ..tomography import Longitudinal, ProfileFit, Reconstruction
from ..tomography.ellipse import mismatch, twiss_values
from ..tomography.uncertainty import Uncertainty, central
from .caveats import list_caveats, list_headlines
from .cleaning import CleanScan
from .cleaning.cleaned import Cleaned
from .moment_fit import plain_covariance
from .replicas import Replicas
from .scan import Scan

FORMAT_VERSION = 1
CONFIDENCE = 0.9
# What the fitted shape adds to a core's relative 1σ error. The ellipse that leaves out the share s
# of the beam errs by _EDGE_ERROR/s more, which is 6% at 99%, since the fit rounds a sharp edge.
# They were chosen on simulated scans; benchmarks/scan_space_charge.py counts how often they hold.
_CORE_ERROR, _EDGE_ERROR = 0.01, 6e-4
_LOOSE = 0.25  # the 1σ error of ln ε beyond which an emittance is not fixed
FRACTIONS = (90, 95, 99)  # percent of the beam

Report = dict[str, Any]


def build_report(
    cleaned: CleanScan,
    replicas: Replicas,
    predictions: Sequence[ProfileFit],
    longitudinal: Longitudinal,
    beam: Beam | None,
) -> Report:
    """What the scan says of the beam, how well it fits, and what it leaves open. SI units."""
    scan, fitted, result = cleaned.scan, replicas.fitted, replicas.fitted.reconstruction
    settings, folder, beta_gamma = scan.settings, scan.folder, scan.settings.beam.beta_gamma
    # With its growth, a matrix gives the rms sizes that tracking gives.
    pairs = zip(fitted.steps, fitted.matrices(fitted.steps), strict=True)
    matrices = {step: fitted.growth(step) @ matrix for step, matrix in dict(pairs).items()}
    plain = plain_covariance(cleaned, longitudinal, lambda step, angle: _row(matrices[step], angle))
    if result.dimension == 6:  # whose emittances include the dispersion
        plain = longitudinal.covariance(plain)
    left_out = _left_out(cleaned, replicas, matrices) if settings.report.leave_one_out else []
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
        "shared_size_error": float(replicas.errors.tail_range.max()),
        "size_scatter": replicas.errors.scatter,
        "stated_errors": {
            name: getattr(settings.errors, name) for name in ("magnets", "energy", "scale")
        },
        **{plane: _plane(replicas, plane, plain, beam) for plane in "xy"},
        "coupled": _coupled(replicas),
        "places": {name: _place(replicas, name) for name in settings.report.places},
        "longitudinal": _longitudinal(result, longitudinal),
        "space_charge": _space_charge(replicas),
        "covariance": result.covariance.tolist(),
        "relative_entropy": result.relative_entropy,
        "profiles": [
            _profile(fit, one.shots) for fit, one in zip(result.fits, cleaned.measured, strict=True)
        ],
        "predictions": list(_predictions(cleaned.excluded, replicas, predictions)),
        "leave_one_out": list(left_out),
        "undetermined": list(result.undetermined),
        "contradicting": list(result.contradicting),
        "cleaning": [action._asdict() for action in cleaned.actions],
        "inputs": {
            (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix(): digest
            for path, digest in scan.files.items()
        },
    }
    caveats = scan.optics.notes + list_caveats(report, result.describe_misfits())
    return report | {"headline": list_headlines(report["space_charge"]), "caveats": caveats}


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


def _emittances(geometric: Floats, beta_gamma: Floats, name: str) -> dict[str, Floats]:
    return {f"norm_{name}": geometric * beta_gamma, name: geometric}


def _twiss(covariances: Floats, plane: str, beta_gamma: Any) -> dict[str, Floats]:
    """Of one covariance, or of many with a βγ each."""
    emittance, beta, alpha = twiss_values(covariances, plane)
    return _emittances(emittance, beta_gamma, "emittance_m") | {"beta_m": beta, "alpha": alpha}


def _floats(values: dict[str, Floats]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items()}


def _plane(replicas: Replicas, plane: str, plain: Floats, beam: Beam | None) -> dict[str, Any]:
    """All of one plane. `plain` is the covariance of the independent moment fit."""
    settings, result = replicas.fitted.scan.settings, replicas.fitted.reconstruction
    views = "xy" if settings.fit.axisymmetric else plane  # a round beam's profiles show both
    found = {
        **_with_interval(_twiss(replicas.covariances, plane, replicas.beta_gammas)),
        "moment_fit": _moment_fit(plain, plane, settings.beam.beta_gamma),
        "cores": {str(percent): _core(replicas, plane, percent) for percent in FRACTIONS},
        "written": beam and _written(beam, plane),
        **_coverage(np.concatenate([result.phase_advances(view) for view in views])),
    }
    if design := settings.design:
        there = replicas.covariances_at(design.at) if design.at else replicas.covariances
        found["mismatch"] = _mismatch(there, plane, *design.twiss(plane))
    return found


def _core(replicas: Replicas, plane: str, percent: int) -> dict[str, Any]:
    """These have the relative error of the rms emittance, and one of the fitted shape."""
    whole = twiss_values(replicas.covariances, plane)[0]
    result = replicas.fitted.reconstruction
    shape_errors = [math.hypot(_CORE_ERROR, _EDGE_ERROR / (1 - percent / 100)), _CORE_ERROR]
    draws = np.r_[0, np.random.default_rng([result.seed, 8]).standard_normal(len(whole) - 1)]
    growth = whole / whole[0] * np.exp(np.outer(shape_errors, draws))
    area, rms = np.array(result.core_emittances(percent / 100, plane))[:, None] * growth
    return _with_interval(
        _emittances(area, replicas.beta_gammas, "emittance_m")
        | _emittances(rms, replicas.beta_gammas, "rms_emittance_m")
    )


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


def _coupled(replicas: Replicas) -> dict[str, Any]:
    """The intrinsic emittances, and the 4D emittance that is their product."""
    result, errors = replicas.fitted.reconstruction, replicas.errors
    beta_gamma, energies = replicas.beta_gammas[0], replicas.beta_gammas[1:, None, None]
    pair = result.intrinsic_emittances()
    names = ["emittance_1_m", "emittance_2_m", "emittance_4d_m2"]

    def named(geometric: Any, normalised: Any) -> dict[str, float]:
        values = [*geometric, *np.multiply(normalised, beta_gamma ** np.array([1, 1, 2]))]
        return _floats(dict(zip([*names, *(f"norm_{one}" for one in names)], values, strict=True)))

    at_own_energy = errors
    if np.ptp(energies):
        at_own_energy = errors.mapped(lambda covariances: covariances * energies / beta_gamma)
    low, high = map(named, *(one.intrinsic_interval(CONFIDENCE) for one in (errors, at_own_energy)))
    fitted = [*pair, math.prod(pair)]
    return {
        **named(fitted, fitted),
        "low": low,
        "high": high,
        "determined": not any("x" in name and "y" in name for name in result.undetermined),
        "significant": errors.is_coupled(),
    }


def _place(replicas: Replicas, name: str) -> dict[str, Any]:
    # Acceleration shrinks the area in (x, x′) and in (y, y′) as 1/p.
    shrinkage = math.sqrt(abs(np.linalg.det(replicas.fitted.scan.matrix(name)[:4, :4])))
    there, matrices = replicas.covariances_at(name), replicas.matrices(name)
    return {
        plane: _with_interval(
            _twiss(there, plane, replicas.beta_gammas / shrinkage)
            | {"rms_m": _rms(replicas, replicas.covariances, matrices[:, row])}
        )
        for plane, row in (("x", 0), ("y", 2))
    }


def _space_charge(replicas: Replicas) -> dict[str, Any]:
    fitted, beta_gamma = replicas.fitted, replicas.beta_gammas[0]
    report = fitted.report | {
        name: {plane: _floats(_twiss(covariance, plane, beta_gamma)) for plane in "xy"}
        for name, covariance in fitted.compared.items()
    }

    def spread(errors: Uncertainty, plane: str) -> float:
        return float(np.log(twiss_values(errors.covariances, plane)[0]).std())

    if fitted.envelope:  # the planes in which it is space charge that leaves the emittance loose
        report["dominated"] = [
            plane
            for plane in "xy"
            if spread(replicas.errors, plane)
            > max(_LOOSE, math.sqrt(2) * spread(replicas.errors_without_space_charge, plane))
        ]
    return report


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


def _row(matrices: Floats, angle: float) -> Floats:
    """What a wire along that direction measures behind (..., 6, 6) matrices, (..., 6)."""
    return math.cos(angle) * matrices[..., 0, :] + math.sin(angle) * matrices[..., 2, :]


def _rms(replicas: Replicas, covariances: Floats, rows: Floats) -> Floats:
    """Of rows·x with the dispersion, for (n, d, d) covariances and (n, 6) rows."""
    own = rows[:, : covariances.shape[1]]
    sizes = np.sqrt(np.einsum("ni,nij,nj->n", own, covariances, own))
    stated = replicas.fitted.reconstruction.longitudinal
    return np.hypot(sizes, stated.spread(rows)) if stated else sizes


def _seen_rms(replicas: Replicas, covariances: Floats, matrices: Floats, angle: float) -> Floats:
    """What a detector would show along that direction."""
    blur = replicas.fitted.scan.settings.detector.resolution
    return np.hypot(_rms(replicas, covariances, _row(matrices, angle)), blur)


def _sizes(one: Cleaned, scan: Scan) -> Iterator[tuple[dict[str, Any], float]]:
    """The start of a row for each size that was measured, and its direction. A screen has two."""
    angles = (0.0, math.pi / 2) if one.plane == "screen" else (scan.angle(one.plane),)
    for suffix, size, angle in zip(("", " along y"), one.model.rms, angles, strict=False):
        yield {"name": one.name + suffix, "measured_rms_m": float(size)}, angle


def _predictions(
    excluded: CleanScan | None, replicas: Replicas, fits: Sequence[ProfileFit]
) -> Iterator[dict[str, Any]]:
    for one, fit in zip(excluded.measured if excluded else [], fits, strict=True):
        for row, angle in _sizes(one, replicas.fitted.scan):
            sizes = _seen_rms(replicas, replicas.covariances, replicas.matrices(one.step), angle)
            yield row | _with_interval({"predicted_rms_m": sizes}) | {"misplaced": fit.misplaced}


def _left_out(
    cleaned: CleanScan, replicas: Replicas, tracked: dict[str, Floats]
) -> Iterator[dict[str, Any]]:
    """Each size as the moments of the others predict it. One that the fit needs has none."""
    matrices = replicas.fitted.matrices(replicas.fitted.steps)
    for i, one in enumerate(cleaned.measured):
        try:
            others = replicas.errors.refitted([*matrices[:i], None, *matrices[i + 1 :]])
        except ValueError:
            yield from (row | {"predicted_rms_m": None} for row, _ in _sizes(one, cleaned.scan))
            continue
        emittances = {f"emittance_{p}_m": float(twiss_values(others, p)[0]) for p in "xy"}
        for row, angle in _sizes(one, cleaned.scan):
            size = _seen_rms(replicas, others[None], tracked[one.step][None], angle).item()
            error = row["measured_rms_m"] / size - 1
            yield row | {"predicted_rms_m": size, "error": error, **emittances}


def _moment_fit(covariance: Floats, plane: str, beta_gamma: float) -> dict[str, Any]:
    own = covariance[:2, :2] if plane == "x" else covariance[2:4, 2:4]
    if np.isnan(own).any():
        return {"failure": "undetermined"}
    if np.linalg.eigvalsh(own)[0] <= 0:
        return {"failure": "unphysical"}
    return _floats(_twiss(covariance, plane, beta_gamma))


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
