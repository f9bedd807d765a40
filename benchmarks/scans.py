"""From scan files to a beam: accuracy under each fault, random and measured scans, and time.

python benchmarks/scans.py [faults] [random] [measured] [time]

The measured scans need AXIKDE_TEST_DATA.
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
import pandas as pd
from scan_models import FAULTS, KINDS, Model, random_model
from timing import best_times, print_table

import openpmd_axikde as ak
from openpmd_axikde.tomography import twiss

SEEDS = range(100, 103)
RANDOM_SEEDS = range(6000, 6040)
ELECTRONS = {
    "species": "electron",
    "total_energy": "135 MeV",
    "charge": "250 pC",
    "sigma_z": "0.6 mm",
    "sigma_delta": 1e-3,
}


def faults(folder):
    def row(name, model):
        errors = []
        for seed in SEEDS:
            report = ak.reconstruct_scan(model.but(seed=seed).write(folder)).report
            errors += list([report[p]["emittance_m"] for p in "xy"] / model.emittances() - 1)
        return name, f"{np.mean(errors):+.1%}", f"{max(errors, key=abs):+.1%}"

    rows = (row(name, model) for name, model in FAULTS.items())
    print_table(["Scan", "Emittance error, mean", "Worst"], rows)


def random(folder):
    def planes(model):
        """The error of each plane's emittance, its interval's half width, and what is covered."""
        try:
            report = ak.reconstruct_scan(model.write(folder)).report
        except ValueError:
            return
        for plane in "xy":
            truth, found = twiss(model.covariance(), plane), report[plane]
            low, high = found["low"], found["high"]
            exact = {"emittance_m": truth.emittance, "beta_m": truth.beta, "alpha": truth.alpha}
            yield (
                abs(found["emittance_m"] / truth.emittance - 1),
                np.log(high["emittance_m"] / low["emittance_m"]) / 2,
                *(low[key] < value < high[key] for key, value in exact.items()),
            )

    def row(kind):
        errors, widths, *covered = np.transpose(
            [plane for seed in RANDOM_SEEDS for plane in planes(random_model(kind, seed))]
        )
        figures = [*np.quantile(errors, [0.5, 0.9, 1]), np.median(widths)]
        cells = [f"{one:.1%}" for one in figures] + [f"{one.mean():.0%}" for one in covered]
        return kind, *cells, str(len(RANDOM_SEEDS) - len(errors) // 2)

    header = ["Beam", "Emittance error, median", "9 in 10 within", "Worst", "Interval, ±"]
    print_table([*header, "It holds ε", "β", "α", "Refused"], map(row, KINDS))


def measured(folder):
    if "AXIKDE_TEST_DATA" not in os.environ:
        print("\nAXIKDE_TEST_DATA is not set: skipping the measured scans.")
        return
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
            "pandas": partial(pd.read_csv, folder / "profiles.csv"),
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
    sizes += [(Model(steps=33, planes="xyu", points=500), 10)]
    header = [
        "Profiles × shots × samples",
        "pandas.read_csv, s",
        "Read, s",
        "Clean, s",
        "Command, s",
    ]
    print_table(header, (row(*size) for size in sizes))


if __name__ == "__main__":
    parts = {"faults": faults, "random": random, "measured": measured, "time": timings}
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or parts:
            parts[part](Path(scratch))
