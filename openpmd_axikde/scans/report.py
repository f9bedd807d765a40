"""The numbers of the report, as plain data that goes to JSON as it is."""

import dataclasses
import json
import math
import os
from importlib.metadata import version
from typing import Any

import numpy as np
from scipy.constants import c

from ..arrays import Floats
from ..beam import Beam
from ..files import atomic_path
from ..tomography import Longitudinal, Reconstruction, Twiss, twiss
from .cleaning.scan import CleanScan
from .moment_fit import plain_covariance

FORMAT_VERSION = 1
CONFIDENCE = 0.9
_WIDE_GAP = 90.0  # degrees of phase advance that no profile looks from
_LOOSE = 3.0  # the ratio of the ends of an emittance's interval
_APART = 1.5  # the ratio of the two fits' emittances
_HIDDEN = 0.02  # of the sizes

Report = dict[str, Any]


def build_report(
    cleaned: CleanScan, result: Reconstruction, longitudinal: Longitudinal, beam: Beam
) -> Report:
    """What the scan says of the beam, how well it fits, and what it leaves open. SI units."""
    settings, folder = cleaned.scan.settings, cleaned.scan.folder
    beta_gamma = settings.beam.beta_gamma
    plain = plain_covariance(cleaned, longitudinal)
    if result.dimension == 6:  # whose emittances include the dispersion
        plain = longitudinal.covariance(plain)
    # A tail under the noise passes for baseline in every profile that sees it.
    shared_error = float(np.median([one.shared_error for one in cleaned.profiles] or [0]))
    planes = {}
    for plane, own in (("x", slice(0, 2)), ("y", slice(2, 4))):
        low, high = result.uncertainty().interval(plane, CONFIDENCE, shared_error)
        # In a round beam, each profile is a view of both planes.
        views = "xy" if settings.fit.axisymmetric else plane
        planes[plane] = {
            **_twiss_values(result.twiss(plane), beta_gamma),
            "low": _twiss_values(low, beta_gamma),
            "high": _twiss_values(high, beta_gamma),
            "moment_fit": _moment_fit(plain[own, own], beta_gamma),
            "written": _written(beam, plane),
            **_coverage(np.concatenate([result.phase_advances(view) for view in views])),
        }
    shots = [one.shots for one in cleaned.profiles] + [one.shots for one in cleaned.screens]
    report = {
        "format": FORMAT_VERSION,
        "version": version("openpmd_axikde"),
        "method": settings.fit.method,
        "seed": settings.fit.seed,
        "axisymmetric": settings.fit.axisymmetric,
        "beam": {
            "species": beam.species,
            "kinetic_energy_eV": settings.beam.energy,
            "beta_gamma": beta_gamma,
            "charge_C": beam.total_charge,
            "particles": len(beam),
        },
        "confidence": CONFIDENCE,
        "shared_size_error": shared_error,
        **planes,
        "longitudinal": _longitudinal(result, longitudinal),
        "covariance": result.covariance.tolist(),
        "relative_entropy": result.relative_entropy,
        "profiles": [
            {
                "name": fit.name,
                "shots": count,
                "measured_rms_m": fit.measured_size,
                "fitted_rms_m": fit.simulated_size,
                "chi2_per_point": fit.chi2,
            }
            for fit, count in zip(result.fits, shots, strict=True)
        ],
        "undetermined": list(result.undetermined),
        "contradicting": list(result.contradicting),
        "cleaning": [action._asdict() for action in cleaned.actions],
        "inputs": {
            (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix(): digest
            for path, digest in cleaned.scan.files.items()
        },
    }
    return report | {"caveats": _caveats(report)}


def write_report(report: Report, path: str | os.PathLike[str]) -> None:
    """Write the report as JSON, whole or not at all."""
    with atomic_path(path) as draft:
        content = json.dumps(report, indent=1, ensure_ascii=False, allow_nan=False, default=float)
        draft.write_text(content + "\n", encoding="utf-8")


def _twiss_values(values: Twiss, beta_gamma: float) -> dict[str, float]:
    return {
        "norm_emittance_m": values.emittance * beta_gamma,
        "emittance_m": values.emittance,
        "beta_m": values.beta,
        "alpha": values.alpha,
    }


def _moment_fit(covariance: Floats, beta_gamma: float) -> dict[str, Any]:
    if np.isnan(covariance).any():
        return {"failure": "undetermined"}
    if np.linalg.eigvalsh(covariance)[0] <= 0:
        return {"failure": "unphysical"}
    return _twiss_values(twiss(covariance), beta_gamma)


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


def _caveats(report: Report) -> list[str]:
    """What the scan cannot determine, in sentences."""
    caveats = [sentence for plane in "xy" if (sentence := _weak_emittance(report, plane))]
    undetermined = [name.replace(" ", "·") for name in report["undetermined"]]  # kept on one line
    coupling = [name for name in undetermined if "x" in name and "y" in name]
    if coupling:
        caveats.append(
            f"The x–y coupling is undetermined: the scan does not fix {', '.join(coupling)}, so "
            "the 4D emittance is not measured."
        )
    if others := [name for name in undetermined if name not in coupling]:
        caveats.append(
            f"Undetermined, or nearly so, and leaning on the prior: {', '.join(others)}."
        )
    if report["axisymmetric"]:
        caveats.append("The beam is assumed to be round.")
    for plane in "xy":
        gap = report[plane]["largest_gap_deg"]
        if gap is not None and gap > _WIDE_GAP:
            caveats.append(
                f"No profile covers {gap:.0f}° of the 180° of phase advance in {plane}; the "
                "emittance is sensitive to the optics, and detail in that range is missing."
            )
    if names := report["contradicting"]:
        caveats.append(
            f"No beam fits every profile to its noise ({_listed(names)}); the error bars include "
            "this."
        )
    if names := [action["name"] for action in report["cleaning"] if action["kind"] == "doubt"]:
        caveats.append(
            f"The scan cannot tell a ghost from a beamlet in {_listed(names)}. The cleaning lists "
            "what was done; keep or exclude under [cleaning] overrides it."
        )
    if (error := report["shared_size_error"]) > _HIDDEN:
        caveats.append(
            f"The tails sink into the noise or leave the windows, which makes all sizes uncertain "
            f"by {error:.0%}, more likely upwards. The error bars include this."
        )
    if report["longitudinal"]["origin"] == "assumed":
        caveats.append("The longitudinal plane and the dispersion are assumed, not measured.")
    caveats.append(
        "The intervals leave out errors of the optics, and a halo that no profile shows."
    )
    return caveats


def _listed(names: list[str]) -> str:
    return ", ".join(names[:6]) + f" and {len(names) - 6} more" * (len(names) > 6)


def _weak_emittance(report: Report, plane: str) -> str | None:
    values = report[plane]
    plain, emittance = values["moment_fit"], values["emittance_m"]
    if plain.get("failure") == "unphysical":
        reason = "no beam has the measured rms sizes (their plain fit is not positive definite)"
    elif (ratio := values["high"]["emittance_m"] / values["low"]["emittance_m"]) > _LOOSE:
        reason = f"its interval spans a factor of {ratio:.3g}"
    elif not 1 / _APART < (ratio := plain.get("emittance_m", emittance) / emittance) < _APART:
        reason = f"the plain moment fit gives {ratio:.2g} times as much"
    else:
        return None
    return f"The {plane} emittance is poorly determined: {reason}."
