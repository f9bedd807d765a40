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
    "halo": "fitted wide tails",
    "pedestal": "subtracted a wide pedestal",
    "saturation": "fitted past saturation",
    "threshold": "fitted under a threshold",
    "crop": "dropped empty stretches",
}


def summary(report: Report, every_action: bool = False) -> str:
    """The whole report: cleaning, fit, beam and caveats."""
    sections = [
        "\n".join(textwrap.fill(line, WIDTH) for line in report["headline"]),
        _cleaning(report, every_action),
        _profiles(report),
        twiss_table(report),
        _more_emittances(report),
        _places(report),
        _predictions(report),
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
        if match := values.get("mismatch"):
            value, low, high = (
                f"{one['bmag']:.3f}" for one in (match, match["low"], match["high"])
            )
            rows.append([f"{plane} mismatch B", value, f"{low} … {high}", ""])
        slopes = [report["longitudinal"].get(f"dispersion_{plane}{slope}") for slope in ("", "p")]
        if any(slopes) and values["written"]:
            written = 1e6 * values["written"]["norm_emittance_m"]
            rows.append([f"{plane} norm. emittance with dispersion (µm)", f"{written:.4g}", "", ""])
        if (gap := values["largest_gap_deg"]) is not None:
            rows.append([f"{plane} phase advance covered", f"{180 - gap:.0f}° of 180°", "", ""])
    plane = report["longitudinal"]
    for name, value in (("length (mm)", 1e3 * plane["sigma_z"]), ("Δp/p", plane["sigma_delta"])):
        rows += [[f"rms {name}, {plane['origin']}", f"{value:.4g}", "", ""]] * bool(value)
    return "Beam, where the matrices start\n" + aligned(rows)


def with_interval(values: Report, key: str, scale: float = 1.0) -> str:
    """Such as "1.23 (1.2 … 1.31)"."""
    value, low, high = (
        f"{scale * one[key]:z.4g}" for one in (values, values["low"], values["high"])
    )
    return f"{value} ({low} … {high})"


def _more_emittances(report: Report) -> str:
    rows = [["", "x", "y"]]
    for percent in report["x"]["cores"]:
        cores = [report[plane]["cores"][percent] for plane in "xy"]
        for name, key in (
            ("ellipse that holds", "norm_emittance_m"),
            ("rms of the inner", "norm_rms_emittance_m"),
        ):
            rows.append(
                [f"{name} {percent}% (µm)", *(with_interval(one, key, 1e6) for one in cores)]
            )
    coupled = report["coupled"]
    pair = (with_interval(coupled, f"norm_emittance_{mode}_m", 1e6) for mode in "12")
    rows.append(["intrinsic, larger and smaller (µm)", *pair])
    rows.append(["4D (µm²)", with_interval(coupled, "norm_emittance_4d_m2", 1e12), ""])
    return "Other normalised emittances\n" + aligned(rows)


def _places(report: Report) -> str:
    columns = {"rms (mm)": ("rms_m", 1e3), "beta (m)": ("beta_m", 1), "alpha": ("alpha", 1)}
    rows = [
        [f"{name} {plane}", *(with_interval(values, *how) for how in columns.values())]
        for name, planes in report["places"].items()
        for plane, values in planes.items()
    ]
    return "Beam at other places\n" + aligned([["", *columns], *rows]) if rows else ""


def _predictions(report: Report) -> str:
    rows = []
    for one in [*report["predictions"], *report["leave_one_out"]]:
        measured, size = one["measured_rms_m"], one["predicted_rms_m"]
        cells = (
            [f"{1e3 * size:.4g}", f"{measured / size - 1:+.1%}"]
            if size
            else ["the fit needs it", ""]
        )
        if "low" in one:
            cells[0] = with_interval(one, "predicted_rms_m", 1e3)
        rows.append([one["name"] + ", excluded" * ("low" in one), f"{1e3 * measured:.4g}", *cells])
    header = ["profile", "measured rms (mm)", "predicted (mm)", "off by"]
    return "Predicted from the other profiles\n" + aligned([header, *rows]) if rows else ""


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
    return "Cleaning\n" + aligned(counted + rows)


def _profiles(report: Report) -> str:
    rows = [["profile", "shots", "measured rms (mm)", "fitted rms (mm)", "off by", "χ² a point"]]
    rows += [
        [
            fit["name"],
            str(fit["shots"]),
            f"{1e3 * fit['measured_rms_m']:.4g}",
            f"{1e3 * fit['fitted_rms_m']:.4g}",
            f"{fit['oversize']:+z.1%}",
            f"{fit['chi2_per_point']:.1f}",
        ]
        for fit in report["profiles"]
    ]
    return f"Fit by {report['method']}\n" + aligned(rows)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
