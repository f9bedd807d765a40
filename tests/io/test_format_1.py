"""Output of format 1, which every later release must open whole.

The files in format_1/ were written by commit accf4bb, and must never be written again: the beam
below in each form, and its `axikde deposit --scheme cic --fields` on 6 × 8 points.
"""

from pathlib import Path

import h5py
import numpy as np
import pytest
from particle_files import read_mesh
from scipy.constants import c, e, m_e

import openpmd_axikde as ak
from openpmd_axikde.io import MeshWriter, rz_mesh

FOLDER = Path(__file__).with_name("format_1")
INDEX = np.arange(20.0)
BEAM = ak.Beam(
    x=1e-3 * np.cos(INDEX), y=1e-3 * np.sin(INDEX), z=1e-4 * INDEX, t=0.0,
    px=1e-3 * INDEX * m_e * c, py=0.0, pz=(10 + 0.01 * INDEX) * m_e * c,
    weight=1e6 + 1e4 * INDEX, charge=-e, mass=m_e, species="electrons",
)  # fmt: skip


def layout(path):
    """Every group and dataset of a file, and every attribute."""
    with h5py.File(path) as file:
        names = ["/"]
        file.visit(names.append)
        return {(name, key) for name in names for key in ("", *file[name].attrs)}


@pytest.mark.parametrize("code", ["openpmd", "impactx", "cheetah"])
def test_beams(tmp_path, code):
    path = FOLDER / f"beam_{code}.h5"
    delay = BEAM.mean(BEAM.at_z().t) if code == "cheetah" else 0.0
    beam = ak.read_beam(path).at_time(-delay)
    for name, scale in {"x": 1e-3, "y": 1e-3, "z": 1e-3, "px": m_e * c, "pz": m_e * c}.items():
        np.testing.assert_allclose(getattr(beam, name), getattr(BEAM, name), 0, 1e-8 * scale)
    np.testing.assert_allclose(beam.q, BEAM.q, rtol=1e-14, atol=0)
    ak.write_beam(BEAM, tmp_path / "now.h5", code, {"seed": 7})
    assert layout(path) <= layout(tmp_path / "now.h5")


def test_meshes(tmp_path):
    rho = read_mesh(FOLDER / "fields.h5")
    assert rho.charge == pytest.approx(BEAM.total_charge, rel=1e-12, abs=0)
    assert not read_mesh(FOLDER / "fields.h5", "E").values["t"].any()
    with ak.BeamSeries(FOLDER / "fields.h5") as series:
        assert series.labels() == [0]
    with MeshWriter(tmp_path / "now.h5") as writer:
        writer.write(0, [rz_mesh("rho", rho.values, rho.grid, {"L": -3, "T": 1, "I": 1}, {})])
    now = read_mesh(tmp_path / "now.h5")
    np.testing.assert_array_equal(now.values, rho.values)
    for key in now.attributes.keys() - {"gridSpacing"}:
        assert now.attributes[key] == rho.attributes[key]
