"""Measured beams from SNS (ORNL), read in place from austin-hoover/emittance-measurement."""

from collections import defaultdict

import numpy as np
from scipy.ndimage import label

import openpmd_axikde as ak

RAMPS = ["2021-09-07/TBT_SCBD_0.5ms/ramp_turns", "2021-09-26/setting1/ramp_turns"]


def ramp(source, scratch):
    """For each beam in the folder `source`: its scan, and two plain fits of εx and εy, m.

    The first is of the sizes that the control room stored. The second is of direct sums over the
    samples around the peak that are above 1% of it.
    """
    matrices, moments = (_rows(source / "info" / f"{n}.dat") for n in ("transfer_mats", "moments"))
    header = "step," + ",".join(f"R{row}{column}" for row in "1234" for column in "1234")
    for index, path in enumerate(sorted(source.glob("profiles/*.pta.txt"))):
        optics = scratch / f"optics_{index}.csv"
        rows = [",".join([name, *map(str, own[index])]) for name, own in matrices.items()]
        optics.write_text("\n".join([header, *rows]))
        scan = {"profiles": str(path), "optics": str(optics), "u_angle": "45 deg"}
        scan["beam"] = {"species": "proton", "kinetic_energy": "1 GeV"}
        sums = {(one.step, one.plane): _direct_variance(one) for one in ak.read_scan(scan).traces}
        emittances = []
        for plane, first in enumerate((0, 10)):
            c, s = np.transpose([own[index][first : first + 2] for own in matrices.values()])
            sizes = [(1e-6 * moments[w][index][plane], sums[w, "xy"[plane]]) for w in matrices]
            xx, xp, pp = np.linalg.lstsq(np.c_[c * c, 2 * c * s, s * s], sizes)[0]
            emittances.append(np.sqrt(xx * pp - xp**2))
        yield scan, np.transpose(emittances)


def _direct_variance(trace):
    signal = trace.signal - np.median(np.r_[trace.signal[:8], trace.signal[-8:]])
    runs, _ = label(signal > 0.01 * signal.max())
    return np.cov(trace.position, aweights=signal * (runs == runs[signal.argmax()]), ddof=0)


def _rows(path):
    """The n-th row of a scanner belongs to the n-th beam."""
    rows = defaultdict(list)
    for name, *numbers in map(str.split, path.read_text().splitlines()):
        rows[name].append(list(map(float, numbers)))
    return rows
