"""What the report says of space charge."""

from typing import Any

import numpy as np

from ...arrays import Floats
from ...tomography import twiss
from .chart import LOG_EMITTANCES

LOOSE = 0.25  # the 1σ error of ln ε beyond which an emittance is not fixed
NOTABLE = 0.1  # of the space charge, or of the beam's moments

UNSTATED = (
    "Space charge is left out, since [beam] states neither a charge with sigma_z nor a current."
)


def twiss_values(covariance: Floats, beta_gamma: float) -> dict[str, dict[str, float]]:
    planes = {plane: twiss(covariance, plane) for plane in "xy"}
    return {
        plane: {
            "norm_emittance_m": one.emittance * beta_gamma,
            "emittance_m": one.emittance,
            "beta_m": one.beta,
            "alpha": one.alpha,
        }
        for plane, one in planes.items()
    }


def untracked(shift: Floats) -> str:
    """For a scan whose optics cannot be tracked; `shift` is the estimate's, in a `Chart`."""
    logs = LOG_EMITTANCES @ shift
    error = np.expm1(-logs[np.abs(logs).argmax()])
    return (
        "Space charge is not in this fit, because the optics do not say where the elements are. "
        f"By a rough estimate it makes an emittance {abs(error):.1%} too "
        f"{'high' if error > 0 else 'low'}, and the intervals are widened by its effect. To fit "
        "it, supply [quadrupole], [solenoid], [[elements]], or a MAD-X or elegant table with the "
        "position of every element."
    )


def dominated(fixed: Floats, whole: Floats) -> list[str]:
    """From the errors of ln ε in x and y, with fixed matrices and with all of space charge."""
    planes = [p for p, a, b in zip("xy", fixed, whole, strict=True) if b > max(LOOSE, 2**0.5 * a)]
    if not planes:
        return []
    return [
        f"Space charge is so strong that this scan does not fix the emittance in "
        f"{' and '.join(planes)}: the sizes follow the charge, so read the interval and not the "
        "value. Measure at a lower charge, over a shorter distance, or through a tighter waist."
    ]


def tracking_caveats(lumping: float, change: float) -> list[str]:
    caveats = []
    if lumping > NOTABLE:
        caveats.append(
            "The optics lump several elements between two rows, so space charge is only roughly "
            "placed. The intervals include this; a row for every element would narrow them."
        )
    if change > NOTABLE:
        caveats.append(
            f"The last round of tracking still changed the beam by {change:.0%}. The intervals "
            "include this."
        )
    return caveats


def space_charge_text(report: dict[str, Any]) -> str:
    """The summary's section, from report["space_charge"]; empty if there is nothing to say."""
    if report["model"] == "negligible":
        return "Space charge\n  negligible at the stated charge, and skipped"
    if "with" not in report:
        return ""
    is_tracked = report["model"] == "tracked"
    lines = [f"  {'':<29}{'with' if is_tracked else 'rough guess':<13}without"]
    for plane in "xy":
        for name, key, scale, style in (
            ("normalised emittance (µm)", "norm_emittance_m", 1e6, ".4g"),
            ("beta (m)", "beta_m", 1, ".4g"),
            ("alpha", "alpha", 1, "z.3f"),
        ):
            one, other = (format(scale * report[k][plane][key], style) for k in ("with", "without"))
            lines.append(f"  {plane} {name:<27}{one:<13}{other}")
    if not is_tracked:
        return "\n".join(["Space charge, not fitted", *lines])
    names = {"charge": "charge", "sigma_z": "bunch length"}
    errors = " and ".join(f"{error:.1%} of the {names[k]}" for k, error in report["errors"].items())
    return "\n".join(["Space charge, tracked", *lines, f"  The intervals include {errors}."])
