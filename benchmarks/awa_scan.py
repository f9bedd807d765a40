"""A measured screen scan from the Argonne Wakefield Accelerator, read in place.

It is `dev/awa_run2/uncertainty/bad_en/train.dset` at commit 226188e of roussel-ryan/gpsr: 21
settings of a quadrupole with 5 shots each. That file is a zip archive, and only its two arrays are
read. The images come with a threshold subtracted, and the beam leaves them in several steps.
"""

from zipfile import ZipFile

import numpy as np
from scipy.linalg import expm

PIXEL, LENGTH, DRIFT = 124.86e-6, 0.12, 3.32  # m


def awa_scan(path, scratch, cuts):
    """The scan, and εx and εy in m from direct sums of the pixels above each share of the peak."""
    with ZipFile(path) as archive:
        images, strengths = (np.frombuffer(archive.read(f"archive/data/{k}"), "<f4") for k in "01")
    images = images.reshape(21, 5, 84, 84).astype(float)
    lenses = [[expm(LENGTH * np.array([[0, 1], [k, 0]])) for k in (-q, q)] for q in strengths[::5]]
    matrices = np.array([[1, DRIFT], [0, 1]]) @ lenses
    rows = ["step,R11,R12,R21,R22,R33,R34,R43,R44"]
    for step, (shots, matrix) in enumerate(zip(images, matrices, strict=True)):
        np.save(scratch / f"awa_{step}.npy", shots.mT[:, ::-1])
        rows.append(",".join(map(str, [step, *matrix.ravel()])))
    (scratch / "awa.csv").write_text("\n".join(rows))
    scan = {
        "optics": str(scratch / "awa.csv"),
        "screens": [{"file": str(scratch / "awa_{step}.npy"), "pixel": f"{PIXEL} m"}],
        "beam": {"species": "electron", "total_energy": "63 MeV"},
    }

    def emittance(plane, cut):
        kept = images * (images > cut * images.max(axis=(2, 3), keepdims=True))
        shares, u = kept.sum(axis=3 - plane) / kept.sum(axis=(2, 3))[..., None], np.arange(84)
        variances = PIXEL**2 * ((shares @ u**2 - (shares @ u) ** 2).mean(axis=1) - 1 / 12)
        c, s = matrices[:, plane, 0].T
        design = np.c_[c * c, 2 * c * s, s * s] / variances[:, None]
        xx, xp, pp = np.linalg.lstsq(design, np.ones(len(c)))[0]
        return np.sqrt(xx * pp - xp**2)

    return scan, np.array([[emittance(plane, cut) for cut in cuts] for plane in (0, 1)])
