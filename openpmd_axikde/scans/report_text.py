"""The report as text."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

from .report import Report
from .space_charge import space_charge_text

WIDTH = 100
# Done to nearly every profile, so they are only counted unless every action is asked for.
_ROUTINE = {
    "baseline": "subtracted the baseline",
    "noise": "estimated the noise",
    "gain": "scaled to unit area",
    "centre": "moved the centroid to zero",
    "shots": "averaged repeated shots",
    "axis": "sorted, joined or reweighted the positions",
    "crop": "dropped empty stretches",
}


def summary(report: Report, every_action: bool = False) -> str:
    """The whole report: cleaning, fit, beam and caveats."""
    sections = [
        "\n".join(textwrap.fill(line, WIDTH) for line in report["headline"]),
        _cleaning(report, every_action),
        _profiles(report),
        twiss_table(report),
        space_charge_text(report["space_charge"]),
        caveats(report),
    ]
    return "\n\n".join(filter(None, sections))


def twiss_table(report: Report) -> str:
    """Emittances and Twiss values with their intervals, beside the moment fit."""
    interval = f"{report['confidence']:.0%} interval"
    rows = [["", "tomography", interval, "moment fit"]]
    for plane in "xy":
        values = report[plane]
        for name, key, scale, style in (
            ("normalised emittance (µm)", "norm_emittance_m", 1e6, ".4g"),
            ("geometric emittance (µm)", "emittance_m", 1e6, ".4g"),
            ("beta (m)", "beta_m", 1, ".4g"),
            ("alpha", "alpha", 1, "z.3f"),
        ):
            value, low, high, plain = (
                source.get("failure") or format(scale * source[key], style)
                for source in (values, values["low"], values["high"], values["moment_fit"])
            )
            rows.append([f"{plane} {name}", value, f"{low} … {high}", plain])
        if any(report["longitudinal"].get(f"dispersion_{plane}{slope}") for slope in ("", "p")):
            written = 1e6 * values["written"]["norm_emittance_m"]
            rows.append([f"{plane} norm. emittance with dispersion (µm)", f"{written:.4g}", "", ""])
        if (gap := values["largest_gap_deg"]) is not None:
            rows.append([f"{plane} phase advance covered", f"{180 - gap:.0f}° of 180°", "", ""])
    plane = report["longitudinal"]
    rows.append([f"rms length (mm), {plane['origin']}", f"{1e3 * plane['sigma_z']:.4g}", "", ""])
    rows.append([f"rms Δp/p, {plane['origin']}", f"{plane['sigma_delta']:.3g}", "", ""])
    return "Beam, where the matrices start\n" + _aligned(rows)


def caveats(report: Report, width: int = WIDTH) -> str:
    """What the scan cannot determine."""
    lines = [
        textwrap.fill(sentence, width, initial_indent="  - ", subsequent_indent="    ")
        for sentence in report["caveats"]
    ]
    return "\n".join(["What the scan leaves open", *lines])


def _cleaning(report: Report, every_action: bool) -> str:
    rows, routine = [], defaultdict(set)
    for action in report["cleaning"]:
        if action["kind"] in _ROUTINE and not every_action:
            routine[action["kind"]].add(action["name"].partition(" shot ")[0])
        else:
            rows.append([action["kind"], f"{action['name']}: {action['detail']}"])
    counted = [
        [kind, f"{detail} in {count} profile{'s' * (count > 1)}"]
        for kind, detail in _ROUTINE.items()
        if (count := len(routine[kind]))
    ]
    return "Cleaning\n" + _aligned(counted + rows)


def _profiles(report: Report) -> str:
    rows = [["profile", "shots", "measured rms (mm)", "fitted rms (mm)", "χ² a point"]]
    rows += [
        [
            fit["name"],
            str(fit["shots"]),
            f"{1e3 * fit['measured_rms_m']:.4g}",
            f"{1e3 * fit['fitted_rms_m']:.4g}",
            f"{fit['chi2_per_point']:.1f}",
        ]
        for fit in report["profiles"]
    ]
    return f"Fit by {report['method']}\n" + _aligned(rows)


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
