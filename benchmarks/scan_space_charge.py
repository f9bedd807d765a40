"""Tomography through space charge, on the scans that ImpactX tracked.

python benchmarks/scan_space_charge.py [--seeds N] [--times]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from impactx_scans import CASES, histograms, stored, write_scan
from scipy.ndimage import gaussian_filter
from timing import published

import openpmd_axikde as ak


def misplaced(case, result):
    """The share of the charge in the wrong place in (x, x′), on a mesh of a quarter of a σ."""
    truth = case.betatron()[:, :2]
    whiten, edges = np.linalg.inv(np.linalg.cholesky(np.cov(truth.T))), np.linspace(-5, 5, 41)
    one, other = (
        gaussian_filter(np.histogram2d(*(whiten @ points.T), edges)[0], 0.5) / len(points)
        for points in (truth, result.reconstruction.sample(2**18)[:, :2])
    )
    return np.abs(one - other).sum() / 2


def without_charge(case, path):
    """The result of the same scan, had the beam no field of its own."""
    scan, beam = ak.read_scan(path), case.beam()
    steps = dict.fromkeys(one.step for one in [*scan.traces, *scan.images])
    arrived = {step: beam @ scan.matrix(step)[[0, 2]].T for step in steps}
    more = "space_charge = false\n"
    return ak.reconstruct_scan(write_scan(case, path.parent, *histograms(case, arrived), more=more))


def errors(case, values):
    """Of the emittance and of β, relative, and of α: (2, 3) for x and y."""
    return np.array(
        [
            [
                one["norm_emittance_m"] / case.norm_emittance - 1,
                one["beta_m"] / beta - 1,
                one["alpha"] - alpha,
            ]
            for one, (beta, alpha) in zip(values, np.reshape(case.twiss, (2, 2)), strict=True)
        ]
    )


def cores_held(case, report):
    """Whether each interval of a core's two emittances holds that of the true particles."""
    held = []
    for plane, pairs in zip("xy", np.split(case.betatron(), 2, axis=1), strict=True):
        whole = np.cov(pairs.T)
        areas = np.sum(pairs @ np.linalg.inv(whole) * pairs, axis=1) * np.linalg.det(whole) ** 0.5
        for percent, core in report[plane]["cores"].items():
            edge = np.percentile(areas, int(percent))
            rms = np.linalg.det(np.cov(pairs[areas <= edge].T)) ** 0.5
            for key, truth in (("emittance_m", edge), ("rms_emittance_m", rms)):
                held.append(core["low"][key] < truth < core["high"][key])
    return held


def worst(values):
    return np.ravel(values)[np.abs(values).argmax()]


def accuracy(folder, seeds):
    print(
        "## Scans with space charge\n\n"
        "From `python benchmarks/scan_space_charge.py`, with default settings, on scans that "
        f"ImpactX tracked, with {seeds} draws of 0.5% noise each. Errors are the worst of both "
        "planes and all draws. The intervals that hold are those of ε, β and α, and then those of "
        "the 90, 95 and 99% cores. The last columns "
        "give the share of the charge that is misplaced in (x, x′), and the same for that scan of "
        "a beam without charge.\n\n"
        "| Scan | ε, ignoring it | ε | β | α | 90% interval of ε | Intervals that hold | "
        "Of the cores | Misplaced | Without charge |\n"
        "|---|---|---|---|---|---|---|---|---|---|"
    )
    for name, case in CASES.items():
        results = [
            ak.reconstruct_scan(path := write_scan(case, folder, *stored(name), seed=seed))
            for seed in range(seeds)
        ]
        reports = [one.report for one in results]
        found = np.array([errors(case, [one[p] for p in "xy"]) for one in reports])
        low, high = (
            np.array([errors(case, [one[p][end] for p in "xy"]) for one in reports])
            for end in ("low", "high")
        )
        cores = [cores_held(case, one) for one in reports]
        ignored = [errors(case, one["space_charge"]["without"].values())[:, 0] for one in reports]
        print(
            f"| {case.title} | {worst(ignored):+.0%} | {worst(found[..., 0]):+.1%} | "
            f"{worst(found[..., 1]):+.1%} | {worst(found[..., 2]):+.2f} | "
            f"{np.median(low[..., 0]):+.0%} to {np.median(high[..., 0]):+.0%} | "
            f"{np.sum((low < 0) & (high > 0))} of {low.size} | "
            f"{np.sum(cores)} of {np.size(cores)} | {misplaced(case, results[0]):.1%} | "
            f"{misplaced(case, without_charge(case, path)):.1%} |",
            flush=True,
        )


def times(folder, names):
    print(
        "## Time of a scan with space charge\n\n"
        "The whole command, with its beam and report, in seconds, from "
        "`python benchmarks/scan_space_charge.py --times`.\n\n"
        "| Scan | With space charge | `space_charge = false` |\n|---|---|---|"
    )
    for name in names:
        seconds = []
        for more in ("", "space_charge = false\n"):
            path = write_scan(CASES[name], folder, *stored(name), more=more)
            command = ["-m", "openpmd_axikde", "reconstruct", path, "-o", folder / "out/beam.h5"]
            start = time.perf_counter()
            subprocess.run([sys.executable, *command], check=True, capture_output=True)
            seconds.append(f"{time.perf_counter() - start:.1f}")
        print(f"| {CASES[name].title} | {' | '.join(seconds)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2, help="draws of the noise")
    parser.add_argument("--times", action="store_true", help="time the command instead")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.times:
            with published("scans-space-charge-times"):
                times(Path(scratch), ["h_minus", "electrons", "line"])
        else:
            with published("scans-space-charge"):
                accuracy(Path(scratch), options.seeds)
