"""The report as text."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from .report import Report

WIDTH = 100
# For each key of the report: its title, the factor to the unit in that title, and its format.
QUANTITIES = {
    "norm_emittance_m": ("normalised emittance (µm)", 1e6, ".4g"),
    "emittance_m": ("geometric emittance (µm)", 1e6, ".4g"),
    "beta_m": ("beta (m)", 1, ".4g"),
    "alpha": ("alpha", 1, "z.3f"),
    "bmag": ("mismatch B", 1, ".3f"),
    "rms_m": ("rms (mm)", 1e3, ".4g"),
    "emittance_4d_m2": ("4D (µm²)", 1e12, ".4g"),
}
TWISS_KEYS = ("norm_emittance_m", "beta_m", "alpha")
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
    "fixed": "subtracted light that stays put",
    "saturation": "fitted past saturation",
    "threshold": "fitted under a threshold",
    "crop": "dropped empty stretches",
}
# Likewise, if they were done more than a few times.
_FREQUENT = {"holes": "ignored bad samples", "tails": "continued the beam past the window"}
_FEW = 8


def summary(report: Report, every_action: bool = False) -> str:
    """The whole report: cleaning, fit, beam and caveats."""
    sections = [
        *(textwrap.fill(line, WIDTH) for line in report["headline"]),
        _cleaning(report, every_action),
        _profiles(report),
        _twiss_table(report),
        _more_emittances(report),
        _places(report),
        _predictions(report),
        _space_charge(report["space_charge"]),
        _caveats(report, WIDTH),
    ]
    return "\n\n".join(filter(None, sections))


def key_results(report: Report, width: int) -> str:
    """What the report's picture has room for."""
    headlines = [textwrap.fill(line, width) for line in report["headline"]]
    sections = [
        _twiss_table(report),
        _space_charge(report["space_charge"]),
        _caveats(report, width),
    ]
    return "\n\n".join(filter(None, headlines + sections))


def _number(values: Report, key: str, like: str = "") -> str:
    """One of `QUANTITIES`, or another value that is shown `like` one of them."""
    _, scale, style = QUANTITIES[like or key]
    return format(scale * values[key], style)


def _interval(values: Report, key: str, like: str = "") -> str:
    return " … ".join(_number(values[end], key, like) for end in ("low", "high"))


def with_interval(values: Report, key: str, like: str = "") -> str:
    """Such as "1.23 (1.2 … 1.31)"."""
    return f"{_number(values, key, like)} ({_interval(values, key, like)})"


def _twiss_table(report: Report) -> str:
    """Emittances and Twiss values with their intervals, beside the moment fit."""
    rows = [["", "tomography", f"{report['confidence']:.0%} interval", "moment fit"]]
    stated = report["longitudinal"]
    for plane in "xy":
        values, plain = report[plane], report[plane]["moment_fit"]
        for key in values["low"]:
            title, check = f"{plane} {QUANTITIES[key][0]}", plain.get("failure")
            rows += [
                [title, _number(values, key), _interval(values, key), check or _number(plain, key)]
            ]
        if match := values.get("mismatch"):
            rows.append([f"{plane} mismatch B", _number(match, "bmag"), _interval(match, "bmag")])
        is_dispersed = stated.get(f"dispersion_{plane}") or stated.get(f"dispersion_{plane}p")
        if is_dispersed and values["written"]:
            written = _number(values["written"], "norm_emittance_m")
            rows.append([f"{plane} norm. emittance with dispersion (µm)", written])
        if (gap := values["largest_gap_deg"]) is not None:
            rows.append([f"{plane} phase advance covered", f"{180 - gap:.0f}° of 180°"])
    for name, value in (("length (mm)", 1e3 * stated["sigma_z"]), ("Δp/p", stated["sigma_delta"])):
        if value:
            rows.append([f"rms {name}, {stated['origin']}", f"{value:.4g}"])
    return "Beam, where the matrices start\n" + aligned(rows)


def _more_emittances(report: Report) -> str:
    def row(title: str, values: list[Report], keys: list[str]) -> list[str]:
        return [title, *map(with_interval, values, keys, ["emittance_m"] * 2)]

    rows, coupled = [["", "x", "y"]], report["coupled"]
    for percent in report["x"]["cores"]:
        cores = [report[plane]["cores"][percent] for plane in "xy"]
        rows.append(row(f"ellipse that holds {percent}% (µm)", cores, ["norm_emittance_m"] * 2))
        rows.append(row(f"rms of the inner {percent}% (µm)", cores, ["norm_rms_emittance_m"] * 2))
    modes = ["norm_emittance_1_m", "norm_emittance_2_m"]
    rows.append(row("intrinsic, larger and smaller (µm)", [coupled] * 2, modes))
    rows.append(["4D (µm²)", with_interval(coupled, "norm_emittance_4d_m2", "emittance_4d_m2")])
    return "Other normalised emittances\n" + aligned(rows)


def _places(report: Report) -> str:
    rows = [
        [f"{name}: {QUANTITIES[key][0]}", *(with_interval(place[plane], key) for plane in "xy")]
        for name, place in report["places"].items()
        for key in ("rms_m", *TWISS_KEYS)
    ]
    return "Beam at other places\n" + aligned([["", "x", "y"], *rows]) if rows else ""


def _predictions(report: Report) -> str:
    rows = []
    for one in [*report["predictions"], *report["leave_one_out"]]:
        is_excluded, size = "low" in one, one["predicted_rms_m"]
        row = [one["name"] + ", excluded" * is_excluded, _number(one, "measured_rms_m", "rms_m")]
        if size is None:
            rows.append([*row, "the fit needs it"])
            continue
        predicted = (with_interval if is_excluded else _number)(one, "predicted_rms_m", "rms_m")
        rows.append([*row, predicted, f"{one['measured_rms_m'] / size - 1:+z.1%}"])
    header = ["profile", "measured rms (mm)", "predicted (mm)", "off by"]
    return "Predicted from the other profiles\n" + aligned([header, *rows]) if rows else ""


def _space_charge(report: Report) -> str:
    if report["model"] == "negligible":
        return "Space charge\n  negligible at the stated charge, and skipped"
    if "with" not in report:
        return ""
    rows = [
        [
            f"{plane} {QUANTITIES[key][0]}",
            *(_number(report[w][plane], key) for w in ("with", "without")),
        ]
        for plane in "xy"
        for key in TWISS_KEYS
    ]
    if report["model"] == "estimated":
        return "Space charge, not fitted\n" + aligned([["", "rough guess", "without"], *rows])
    names = {"charge": "charge", "sigma_z": "bunch length"}
    errors = " and ".join(f"{error:.1%} of the {names[k]}" for k, error in report["errors"].items())
    table = aligned([["", "with", "without"], *rows])
    return f"Space charge, tracked\n{table}\n  The intervals include {errors}."


def _caveats(report: Report, width: int) -> str:
    lines = [
        textwrap.fill(sentence, width, initial_indent="  - ", subsequent_indent="    ")
        for sentence in report["caveats"]
    ]
    return "\n".join(["What the scan leaves open", *lines])


def _cleaning(report: Report, every_action: bool) -> str:
    rows, routine = [], defaultdict(set)
    counts = Counter(action["kind"] for action in report["cleaning"])
    wording = _ROUTINE | {kind: text for kind, text in _FREQUENT.items() if counts[kind] > _FEW}
    for action in report["cleaning"]:
        if action["kind"] in wording and not every_action:
            routine[action["kind"]].add(action["name"].partition(" shot ")[0])
        else:
            rows.append([action["kind"], f"{action['name']}: {action['detail']}"])
    counted = [
        [kind, f"{detail} in {count} profile{'s' * (count > 1)}"]
        for kind, detail in wording.items()
        if (count := len(routine[kind]))
    ]
    return "Cleaning\n" + aligned(counted + rows)


def _profiles(report: Report) -> str:
    rows = [["profile", "shots", "measured rms (mm)", "fitted rms (mm)", "off by", "χ² a point"]]
    rows += [
        [
            fit["name"],
            str(fit["shots"]),
            _number(fit, "measured_rms_m", "rms_m"),
            _number(fit, "fitted_rms_m", "rms_m"),
            f"{fit['oversize']:+z.1%}",
            f"{fit['chi2_per_point']:.1f}",
        ]
        for fit in report["profiles"]
    ]
    has_screens = any(fit["name"].endswith(" screen") for fit in report["profiles"])
    hint = " (a screen's rms is along x; it is off by that of its worse axis)" * has_screens
    return f"Fit by {report['method']}{hint}\n" + aligned(rows)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table with columns flush left. Rows may end early."""
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
