"""From scan files to a beam: accuracy under each fault, random and measured scans, and time.

python benchmarks/scans.py [faults] [screens] [random] [measured] [ramps] [lcls] [awa] [time]

The measured scans need AXIKDE_TEST_DATA. The ramps need AXIKDE_SNS_RAMPS, the folder
emittance_measurement_4D/_saved of the repository austin-hoover/emittance-measurement. The
measured screens need AXIKDE_AWA_SCAN, the file that awa_scan.py names, and the whole archive of
LCLS scans needs AXIKDE_LCLS_SCANS, the folder that lcls_scans.py names.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from awa_scan import awa_scan
from lcls_scans import lcls_scan
from scan_models import FAULTS, KINDS, SCREEN_FAULTS, Model, fitted_twiss, random_model
from sns_ramps import RAMPS, ramp
from timing import best_times, print_table, published

import openpmd_axikde as ak
from openpmd_axikde.tomography import twiss

SEEDS = range(100, 103)
RANDOM_SEEDS = range(6000, 6040)
ELECTRONS = {"species": "electron", "total_energy": "135 MeV"}


def error_table(models, write):
    def row(name, model):
        fits = np.array([fitted_twiss(write(model.but(seed=seed))) for seed in SEEDS])
        errors = (fits[:, :, 0, 0] / model.emittances() - 1).ravel()
        return name, f"{np.mean(errors):+.1%}", f"{max(errors, key=abs):+.1%}"

    print_table(["Scan", "Emittance error, mean", "Worst"], map(row, models, models.values()))


def faults(folder):
    print(
        "## Wire scans with faults\n\n`python benchmarks/scans.py faults`: 8 steps in x and y with "
        "dispersion, 0.5% noise, baselines of up to 2%, random gains and offsets, and one more "
        "fault each; three seeds. The halo holds 8% of the charge at 2.5 times the core's size. "
        "These tables stop after the moment fit, which fixes the emittance."
    )
    error_table(FAULTS, lambda model: model.write(folder))


def screens(folder):
    print(
        "## Screen scans with faults\n\n`python benchmarks/scans.py screens`: 7 steps of a "
        "quadrupole, 140 × 140 pixels with 1% noise; three seeds."
    )
    error_table(SCREEN_FAULTS, lambda model: model.write_screens(folder))


def random(folder):
    def planes(model):
        """The error of each plane's emittance, its interval's half width, and what is covered."""
        try:
            fits = fitted_twiss(model.write(folder))
        except ValueError:
            return
        for plane, (found, low, high) in zip("xy", fits, strict=True):
            truth = np.array(twiss(model.covariance(), plane))
            held = (low < truth) & (truth < high)
            yield abs(found[0] / truth[0] - 1), np.log(high[0] / low[0]) / 2, *held

    def row(kind):
        errors, widths, *covered = np.transpose(
            [plane for seed in RANDOM_SEEDS for plane in planes(random_model(kind, seed))]
        )
        figures = [*np.quantile(errors, [0.5, 0.9, 1]), np.median(widths)]
        cells = [f"{one:.1%}" for one in figures] + [f"{one.mean():.0%}" for one in covered]
        return kind, *cells, str(len(RANDOM_SEEDS) - len(errors) // 2)

    print(
        "## Random wire scans\n\n`python benchmarks/scans.py random`: 40 scans of each kind of "
        "beam, with 5 to 12 steps, 0.2% to 1% noise and up to four faults. A filament has faint "
        "arms that the window may cut. The intervals are those of 90%."
    )
    header = ["Beam", "Emittance error, median", "9 in 10 within", "Worst", "Interval, ±"]
    print_table([*header, "It holds ε", "β", "α", "Refused"], map(row, KINDS))


def ramps(folder):
    def rows(name):
        scans, plain = zip(*ramp(Path(os.environ["AXIKDE_SNS_RAMPS"]) / name, folder), strict=True)
        ours = np.array([fitted_twiss(scan)[:, 0, 0] for scan in scans])
        stored, summed = np.swapaxes(plain, 0, 1)
        for plane in (0, 1):
            ratios = [
                (a / b)[:, plane] for a, b in ((ours, stored), (ours, summed), (summed, stored))
            ]
            steps = [f"{np.abs(one[1:] / one[:-1] - 1).max():.0%}" for one in ratios]
            yield name[:10], "xy"[plane], " ".join(f"{ratio:.2f}" for ratio in ratios[0]), *steps

    print(
        "## Measured ramps\n\n`python benchmarks/scans.py ramps`: ten beams each from SNS (ORNL), "
        "with 50 to 500 injected turns. The last columns give the largest step of a ratio of "
        "emittances. The stored sizes count less of the tails where the signal is weak, so they "
        "jump against direct sums of the samples above 1% of the peak as well."
    )
    header = ["Ramp", "Plane", "Ours / stored", "Step", "Ours / sums", "Sums / stored"]
    print_table(header, (row for name in RAMPS for row in rows(name)))


def lcls(folder):
    paths = sorted(Path(os.environ["AXIKDE_LCLS_SCANS"]).glob("Emittance-scan-*.mat"))
    scans, stored = zip(*(lcls_scan(path, folder) for path in paths), strict=True)
    reports = [ak.reconstruct_scan(scan).report for scan in scans]

    def row(plane, stored):
        ours, low, high = (
            np.array(
                [report[plane].get(end, report[plane])["norm_emittance_m"] for report in reports]
            )
            for end in ("fit", "low", "high")
        )
        spans = [np.quantile(ours[one > 0] / one[one > 0], [0, 0.5, 1]) for one in stored.T]
        cells = [f"{middle:.2f} ({least:.2f} to {most:.2f})" for least, middle, most in spans]
        return plane, *cells, f"{np.median(np.log(high / low)) / 2:.0%}"

    print(
        f"## An archive of measured scans\n\n`python benchmarks/scans.py lcls`: {len(reports)} "
        "quadrupole scans from LCLS (SLAC), of which none is refused and "
        f"{sum(bool(report['contradicting']) for report in reports)} name a profile that is off. "
        "Our emittance is divided by the control room's, from its rms widths above a cut and of "
        "the whole window. The table gives medians and ranges."
    )
    header = ["Plane", "Ours / above a cut", "Ours / whole window", "90% interval, ±"]
    print_table(header, map(row, "xy", np.swapaxes(stored, 0, 1)))


def awa(folder):
    path, plain = awa_scan(os.environ["AXIKDE_AWA_SCAN"], folder, cuts=(0.01, 0))
    unit = 1e6 * ak.read_scan(path).settings.beam.beta_gamma
    rows = [
        (plane, "{:.2f} ({:.2f} to {:.2f})".format(*unit * found[:, 0]), *unit * sums)
        for plane, found, sums in zip("xy", fitted_twiss(path), plain, strict=True)
    ]
    print(
        "## A measured screen scan\n\n`python benchmarks/scans.py awa`: a quadrupole scan from the "
        "Argonne Wakefield Accelerator, with normalised emittances in µm. A faint glow surrounds "
        "the beam, and may be the beam's or the screen's. The references are fits of direct sums."
    )
    print_table(["Plane", "Ours (90%)", "Pixels above 1%", "All pixels"], rows)


def measured(folder):
    print(
        "## Measured scans\n\n`python benchmarks/scans.py measured`: quadrupole scans from LCLS "
        "(SLAC), with normalised emittances in µm. The references are moment fits of the rms sizes "
        "above 5% of the peak and without a threshold, and the control room's result. Below them "
        "is a wire scan from SNS (ORNL) with ghosts; its reference is the rms of the positive "
        "samples around the peak."
    )
    data = Path(os.environ["AXIKDE_TEST_DATA"])
    header = ["LCLS scan", "Plane", "Tomography (90%)", "rms above 5%", "rms", "Stored rms"]
    scans = sorted((data / "lcls_otr2_quadscan").glob("*/reference.json"))
    print_table(header, (row for path in scans for row in lcls_rows(path.parent)))

    sns = data / "sns_hebt_wirescan"
    wires = json.loads((sns / "reference.json").read_text())["wires"]
    files = {"profiles": str(sns / "*.pta.txt"), "optics": str(sns / "optics_design_k.csv")}
    beam = ELECTRONS | {"species": "H-", "total_energy": "1849.3 MeV"}
    rows = [
        (
            one.name,
            1e3 * one.rms,
            *map(wires[one.step][one.plane].get, ["rms_mm", "rms_no_cleaning_mm"]),
        )
        for one in ak.clean_scan(ak.read_scan(files | {"beam": beam})).profiles
    ]
    print_table(["SNS wire", "Cleaned rms, mm", "Reference", "Uncleaned"], rows)


def lcls_rows(scan):
    reference = json.loads((scan / "reference.json").read_text())
    files = {name: str(scan / f"{name}.csv") for name in ("profiles", "optics")}
    report = ak.reconstruct_scan(files | {"u_angle": "-45 deg", "beam": ELECTRONS}).report
    for plane in "xy":
        found, fits = report[plane], reference["ours"][plane]
        value, low, high, cut, whole = (
            f"{1e6 * source['norm_emittance_m']:.3f}"
            for source in (
                found,
                found["low"],
                found["high"],
                fits["fit_rms_cut5_relative"],
                fits["fit_rms_relative"],
            )
        )
        stored = reference["stored"][plane]["norm_emittance_m"][reference["methods"].index("RMS")]
        yield scan.name, plane, f"{value} ({low} to {high})", cut, whole, f"{1e6 * stored:.3f}"


def timings(folder):
    def row(model, shots):
        scan = model.write(folder, [model.traces(shot) for shot in range(shots)])
        raw = ak.read_scan(scan)
        jobs = {
            "read": partial(ak.read_scan, scan),
            "clean": partial(ak.clean_scan, raw),
        }
        seconds = best_times(jobs, repeats=1)
        command = [
            sys.executable,
            "-m",
            "openpmd_axikde",
            "reconstruct",
            scan,
            "-o",
            folder / "beam.h5",
        ]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        size = f"{len(raw.traces) // shots} × {shots} × {model.points}"
        return size, *seconds.values(), time.perf_counter() - start

    ak.reconstruct_scan(Model().write(folder))  # compiles the kernels
    sizes = [(Model(), 1), (Model(steps=10, planes="xyu", points=200), 5)]
    print("## Time of a scan\n\n`python benchmarks/scans.py time`, with the kernels compiled.")
    header = ["Profiles × shots × samples", "Read, s", "Clean, s", "Whole command, s"]
    print_table(header, (row(*size) for size in sizes))


if __name__ == "__main__":
    parts = {job.__name__: job for job in (faults, screens, random, measured, ramps, lcls, awa)}
    parts["time"] = timings
    needs = {"measured": "AXIKDE_TEST_DATA", "ramps": "AXIKDE_SNS_RAMPS", "awa": "AXIKDE_AWA_SCAN"}
    needs["lcls"] = "AXIKDE_LCLS_SCANS"
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or parts:
            if part in needs and needs[part] not in os.environ:
                print(f"{needs[part]} is not set: skipping {part}.")
                continue
            with published(f"scans-{part}"):
                parts[part](Path(scratch))
