"""Files written by the real codes, against the values that each code reported."""

import json

import numpy as np
import pytest
from scipy.constants import c, e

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
