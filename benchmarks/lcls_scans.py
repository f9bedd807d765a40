"""Measured quadrupole scans from LCLS (SLAC), read in place.

They are the files `matlab_scans/Emittance-scan-*.mat` of slaclab/agentic-coding-workshop.
"""

import numpy as np
from scipy.io import loadmat

# The control room's ways to take a width, by their place in the file.
WHOLE, ABOVE_A_CUT = 3, 4


def lcls_scan(path, scratch):
    """The scan in the file at `path`, and the stored normalised emittances, m, (planes, 2).

    Those are from the rms widths above a cut, and from the rms widths of the whole window.
    """
    data = loadmat(path, struct_as_record=False)["data"][0, 0]
    samples, matrices = ["step,shot,plane,position_um,signal"], []
    for step in np.flatnonzero(data.use):
        matrices.append(",".join(map(str, [step, *data.rMatrix[0, step][:4, :4].ravel()])))
        for shot, beam in enumerate(data.beamList[step, :, 0]):
            for plane in "xyu":
                positions, signals = getattr(beam, f"prof{plane}")[:2]
                pairs = zip(positions, signals, strict=True)
                samples += [f"{step},{shot},{plane},{u},{signal}" for u, signal in pairs]
    header = "step," + ",".join(f"R{row}{column}" for row in "1234" for column in "1234")
    scan = {"u_angle": "-45 deg"}
    scan["beam"] = {"species": "electron", "total_energy": f"{data.energy.item()} GeV"}
    for name, lines in (("profiles", samples), ("optics", [header, *matrices])):
        scan[name] = str(scratch / f"{path.stem}_{name}.csv")
        (scratch / scan[name]).write_text("\n".join(lines))
    return scan, data.twiss[0][:, [ABOVE_A_CUT, WHOLE]]
