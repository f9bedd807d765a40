"""Files written by the real codes, against the values that each code reported."""

import json

import numpy as np
import pytest
from scipy.constants import c, e, epsilon_0, m_e

import openpmd_axikde as ak


def statistics(beam):
    def mean(values):
        return np.average(values, weights=beam.weight)

    found = {"n": len(beam), "total_charge_C": beam.total_charge, "mean_gamma": mean(beam.gamma)}
    for name in "xyzt":
        values = getattr(beam, name)
        found[f"mean_{name}"] = mean(values)
        found[f"rms_{name}"] = np.sqrt(mean((values - mean(values)) ** 2))
    found["mean_pz_SI"] = mean(beam.pz)
    found["mean_uz"] = mean(beam.pz) / (beam.mass * c)
    found["mean_pz_eVc"] = mean(beam.pz) * c / e
    found["rms_ct"] = c * found["rms_t"]
    return found


def assert_matches(beam, expected):
    found = statistics(beam)
    assert {"n", "total_charge_C", "rms_x", "mean_z", "mean_gamma"} <= expected.keys()
    for key in found.keys() & expected.keys():
        floor = {"x": 1e-15, "y": 1e-15, "z": 1e-15, "t": 1e-23}.get(key.split("_")[-1], 0)
        assert found[key] == pytest.approx(expected[key], rel=1e-9, abs=floor), key


def test_every_expected_entry(test_data):
    folder = test_data / "openpmd"
    entries = json.loads((folder / "expected.json").read_text())["entries"]
    assert len(entries) > 20
    for entry in entries:
        beam = ak.read_beam(folder / entry["path"], entry["species"], entry["iteration"])
        assert_matches(beam, entry)
        if "alive_drifted_to_mean_t" in entry:
            assert_matches(beam.at_time(), entry["alive_drifted_to_mean_t"])
        if entry["frame"] == "fixed_s":
            arrival = entry["ct_ref"] + entry["mean_ct_relative"]
            assert c * beam.mean(beam.t) == pytest.approx(arrival, rel=1e-9, abs=0)
            length = statistics(beam.at_time())["rms_z"]
            assert length == pytest.approx(entry["approx_rms_z_beta_ct"], rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("path", "species", "count"),
    [
        ("fbpic", None, 6000),
        ("waket/hdf5", None, 5000),
        ("impactx", None, 4000),
        ("warpx_rz_bp5", "Protons", 1500),
        ("warpx_rz_bp5/openpmd_000010.bp5", "protons", 1500),
        ("warpx_rz_json/openpmd_%06T.json", "protons", 500),
    ],
)
def test_folders_files_and_patterns(test_data, path, species, count):
    assert len(ak.read_beam(test_data / "openpmd" / path, species)) == count


# The right values below are those with which each file was made, to the digits given.
@pytest.mark.parametrize(
    ("path", "charge", "kinetic"),
    [
        ("bmad_h_minus.h5", -100e-12, 2.494e6),
        ("charge_per_macroparticle.h5", -100e-12, 510.5e6),
        ("smilei_tracks.h5", -100e-12, None),
    ],
)
def test_weights_and_particles_as_declared(test_data, path, charge, kinetic):
    beam = ak.read_beam(test_data / "faults/particles" / path)
    assert beam.total_charge == pytest.approx(charge, rel=1e-9, abs=0)
    if kinetic:
        assert beam.mean(beam.energy - beam.mass * c**2) / e == pytest.approx(kinetic, 3e-4, 0)


def test_a_warpx_screen(test_data):
    beam = ak.read_beam(test_data / "faults/particles/warpx_screen")
    found = statistics(beam)
    assert [found["mean_t"], found["rms_t"]] == pytest.approx([27.18e-12, 3.38e-12], 0, 5e-15)
    assert statistics(beam.at_time())["rms_z"] == pytest.approx(1.01e-3, rel=0, abs=5e-6)


def test_hipace_in_normalised_units(test_data):
    """In the file's units: u = 2000, a peak of 3 plasma densities, and rms sizes 0.3, 0.3 and 1."""
    path, density = test_data / "faults/particles/hipace_normalised.h5", 1e24
    with pytest.raises(ValueError, match="--plasma-density"):
        ak.read_beam(path)
    found = statistics(ak.read_beam(path, plasma_density=density))
    depth = c * np.sqrt(epsilon_0 * m_e / density) / e
    charge = -e * 3 * density * (2 * np.pi) ** 1.5 * 0.3**2 * depth**3
    assert found["total_charge_C"] == pytest.approx(charge, rel=2e-3, abs=0)
    assert found["rms_x"] == pytest.approx(0.3 * depth, rel=0.02, abs=0)
    assert found["mean_uz"] == pytest.approx(2000, rel=1e-3, abs=0)
    with pytest.raises(ValueError, match="leave out --plasma-density"):
        ak.read_beam(test_data / "openpmd/fbpic", plasma_density=density)
