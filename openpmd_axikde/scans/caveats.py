"""What a scan leaves open, in sentences."""

import math
from collections.abc import Iterator
from typing import Any

_WIDE_GAP = 90.0  # degrees of phase advance that no profile looks from
_LOOSE = 3.0  # the ratio of the ends of an emittance's interval
_APART = 1.5  # the ratio of the two fits' emittances
_NOTABLE = 0.02  # of the sizes
_ROUGH = 0.1  # of the space charge, or of the beam's moments


def list_headlines(space_charge: dict[str, Any]) -> list[str]:
    """What must be read before any number, from that part of a report."""
    if space_charge["model"] == "estimated":
        guess, fitted = space_charge["with"], space_charge["without"]
        error = max((fitted[p]["emittance_m"] / guess[p]["emittance_m"] - 1 for p in "xy"), key=abs)
        return [
            "Space charge is not in this fit, because the optics do not say where the elements "
            f"are. By a rough estimate it makes an emittance {abs(error):.1%} too "
            f"{'high' if error > 0 else 'low'}, and the intervals are widened by its effect. To "
            "fit it, supply [quadrupole], [solenoid], [[elements]], or a MAD-X or elegant table "
            "with the position of every element."
        ]
    if planes := space_charge.get("dominated"):
        return [
            "Space charge is so strong that this scan does not fix the emittance in "
            f"{' and '.join(planes)}: the sizes follow the charge, so read the interval and not "
            "the value. Measure at a lower charge, over a shorter distance, or through a tighter "
            "waist."
        ]
    return []


def list_caveats(report: dict[str, Any], misfits: str) -> list[str]:
    """From a report's numbers, and the description of the profiles that are off."""
    weak = [sentence for plane in "xy" if (sentence := _weak_emittance(report, plane))]
    return [
        *_of_space_charge(report["space_charge"]),
        *weak,
        *_of_the_data(report, misfits),
        *_of_the_optics(report),
        *_of_the_assumptions(report),
    ]


def _of_space_charge(space_charge: dict[str, Any]) -> Iterator[str]:
    if space_charge["model"] == "unstated":
        yield (
            "Space charge is left out, since [beam] states neither a charge with sigma_z nor a "
            "current."
        )
    if space_charge.get("lumping", 0) > _ROUGH:
        yield (
            "The optics lump several elements between two rows, so space charge is only roughly "
            "placed. The intervals include this; a row for every element would narrow them."
        )
    if (change := space_charge.get("last_change", 0)) > _ROUGH:
        yield (
            f"The last round of tracking still changed the beam by {change:.0%}. The intervals "
            "include this."
        )


def _of_the_data(report: dict[str, Any], misfits: str) -> Iterator[str]:
    if misfits:
        yield (
            f"No beam fits every profile: {misfits}. The fit stretches each profile to the size "
            "that it gives it, and the intervals include the disagreement."
        )
    if (scatter := report["size_scatter"]) > _NOTABLE:
        yield f"The sizes disagree by about {scatter:.0%}, which the intervals include."
    if names := [action["name"] for action in report["cleaning"] if action["kind"] == "doubt"]:
        listed = ", ".join(names[:6]) + f" and {len(names) - 6} more" * (len(names) > 6)
        yield (
            f"The scan cannot tell a ghost from a beamlet in {listed}. The cleaning lists "
            "what was done; keep or exclude under [cleaning] overrides it."
        )
    if (error := report["shared_size_error"]) > _NOTABLE:
        yield (
            "The tails could be beam or instrument, sink into the noise or leave the windows. Read "
            f"the other way, they change all sizes by up to {math.expm1(error):.0%}. The intervals "
            "span both readings."
        )


def _of_the_optics(report: dict[str, Any]) -> Iterator[str]:
    undetermined = [name.replace(" ", "·") for name in report["undetermined"]]  # kept on one line
    coupling = [name for name in undetermined if "x" in name and "y" in name]
    if coupling:
        yield (
            f"The x–y coupling is undetermined: the scan does not fix {', '.join(coupling)}, so "
            "the 4D and intrinsic emittances are only bounded."
        )
    elif not report["coupled"]["significant"] and not report["axisymmetric"]:
        yield "The x–y coupling is within its errors of zero."
    if others := [name for name in undetermined if name not in coupling]:
        yield f"Undetermined, or nearly so, and leaning on the prior: {', '.join(others)}."
    for plane in "xy":
        gap = report[plane]["largest_gap_deg"]
        if gap is not None and gap > _WIDE_GAP:
            yield (
                f"No profile covers {gap:.0f}° of the 180° of phase advance in {plane}; the "
                "emittance is sensitive to the optics, and detail in that range is missing."
            )


def _of_the_assumptions(report: dict[str, Any]) -> Iterator[str]:
    if report["axisymmetric"]:
        yield "The beam is assumed to be round."
    if report["beam"]["at_plane"]:
        yield (
            "The bunch is longer than its β function, so it is written as it crosses the plane: "
            "at z = 0, each particle with its own time. The forms for WarpX, FBPIC and Wake-T "
            "hold a snapshot instead, which is wider."
        )
    if report["longitudinal"]["origin"] == "assumed":
        yield "The longitudinal plane and the dispersion are assumed, not measured."
    stated = [f"{name} {error:.2%}" for name, error in report["stated_errors"].items() if error]
    if stated:
        yield f"The intervals include the stated errors ({', '.join(stated)})."
    else:
        yield "The intervals take the magnets, the energy and the scales as exact: see [errors]."


def _weak_emittance(report: dict[str, Any], plane: str) -> str | None:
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
