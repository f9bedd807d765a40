import numpy as np
import pytest
from particle_files import gaussian, write_series
from scipy.constants import c, m_e


@pytest.fixture(scope="session")
def wakefield(tmp_path_factory):
    """A plasma with a witness of 2%, which gains 20 in uz each iteration and is stored anywhere.

    Returns the folder and, for each iteration, the witness's columns.
    """
    folder, steps, witnesses = tmp_path_factory.mktemp("wakefield"), {}, {}
    for step in range(4):
        columns = gaussian(20_000, step, id=np.arange(20_000, dtype=np.uint64) + np.uint64(2**63))
        columns["momentum/z"] -= 10 * m_e * c
        columns["momentum/z"][:400] += 20 * step * m_e * c
        for axis in "xyz":
            columns[f"position/{axis}"][:400] *= 0.01
        columns["position/z"] += 0.1 * step
        witnesses[10 * step] = {k: v[:400] if np.ndim(v) else v for k, v in columns.items()}
        order = np.random.default_rng(step).permutation(20_000)
        steps[10 * step] = {
            "electrons": {k: v[order] if np.ndim(v) else v for k, v in columns.items()}
        }
    write_series(folder / "data_%T.h5", steps)
    return folder, witnesses
