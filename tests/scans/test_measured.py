"""Measured scans from LCLS (SLAC) and SNS (ORNL), untouched."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from scan_models import fitted_twiss
from sns_ramps import RAMPS, ramp

from openpmd_axikde.scans import clean_scan, read_scan, reconstruct_scan, summary

LCLS_BEAM = {
    "species": "electron",
    "total_energy": "135 MeV",
    "charge": "1 fC",
    "sigma_z": "0.6 mm",
    "sigma_delta": 1e-3,
}


def shape_errors(result):
    """The rms misfit of each profile over its peak, for the beam and for a Gaussian."""
    errors = []
    for fit in result.reconstruction.fits:
        used, position = np.isfinite(fit.error), fit.position / fit.measured_size
        gaussian, signal = np.exp(-(position[used] ** 2) / 2), fit.signal[used]
        best = [one * (one @ signal) / (one @ one) for one in (fit.simulated[used], gaussian)]
        errors.append([np.std(one - signal) / signal.max() for one in best])
    return np.median(errors, axis=0)


def lcls(folder, **keys):
    files = {name: str(folder / f"{name}.csv") for name in ("profiles", "optics")}
    return read_scan(files | {"beam": LCLS_BEAM} | keys)


@pytest.mark.parametrize("name", ["2020-06-21-083923", "2020-06-21-084729", "2021-02-11-193249"])
def test_lcls_emittances(test_data, name):
    folder = test_data / "lcls_otr2_quadscan" / name
    reference = json.loads((folder / "reference.json").read_text())
    result = reconstruct_scan(lcls(folder, u_angle="-45 deg"))
    report, (fitted, gaussian) = result.report, shape_errors(result)
    assert fitted < 0.75 * gaussian  # an untrained flow is that Gaussian
    for plane in "xy":
        fits = reference["ours"][plane]
        stored = reference["stored"][plane]["norm_emittance_m"][reference["methods"].index("RMS")]
        low = 0.95 * fits["fit_rms_cut5_relative"]["norm_emittance_m"]
        high = 1.05 * max(fits["fit_rms_relative"]["norm_emittance_m"], stored)
        assert low < report[plane]["norm_emittance_m"] < high
        assert low < report[plane]["written"]["norm_emittance_m"] < high
    assert "coupling is undetermined" in summary(report)


def test_lcls_shot_without_beam_and_the_need_for_an_angle(test_data):
    folder = test_data / "lcls_otr2_quadscan" / "2020-06-21-084729"
    actions = clean_scan(lcls(folder, u_angle="-45 deg")).actions
    dead = {action.name for action in actions if action.kind == "dead"}
    assert dead == {f"2 {plane} shot 2" for plane in "xyu"}
    with pytest.raises(ValueError, match="needs u_angle"):
        clean_scan(lcls(folder))


def test_lcls_matrices_follow_from_the_quadrupole(test_data):
    folder = test_data / "lcls_otr2_quadscan" / "2020-06-21-083923"
    stored = lcls(folder)
    computed = lcls(folder, quadrupole={"length": "0.108 m", "drift": "2.209 m"})
    # The stored matrices start at the screen, so only their ratios compare.
    ratios = [scan.matrix("4") @ np.linalg.inv(scan.matrix("0")) for scan in (stored, computed)]
    np.testing.assert_allclose(ratios[0][:4, :4], ratios[1][:4, :4], rtol=0, atol=0.01)


def test_sns_ghosts_and_dead_diagonals(test_data):
    folder = test_data / "sns_hebt_wirescan"
    wires = json.loads((folder / "reference.json").read_text())["wires"]
    result = reconstruct_scan(
        {
            "profiles": str(folder / "*.pta.txt"),
            "optics": str(folder / "optics_design_k.csv"),
            "beam": LCLS_BEAM | {"species": "H-", "total_energy": "1849.3 MeV"},
        }
    )
    profiles = result.cleaned.profiles
    assert [profile.name for profile in profiles] == [f"{w} {p}" for w in wires for p in "xy"]
    for profile, fit in zip(profiles, result.report["profiles"], strict=True):
        expected = 1e-3 * wires[profile.step][profile.plane]["rms_mm"]
        assert profile.rms == pytest.approx(expected, rel=0.04)
        assert fit["measured_rms_m"] == pytest.approx(expected, rel=0.1)
    assert result.beam.total_charge == pytest.approx(-1e-15, rel=1e-9, abs=0)


@pytest.mark.parametrize("name", RAMPS)
def test_sns_ramps_follow_the_stored_sizes(tmp_path, name):
    if "AXIKDE_SNS_RAMPS" not in os.environ:
        pytest.skip("AXIKDE_SNS_RAMPS does not name the ramps' folder: see benchmarks/scans.py")
    scans, plain = zip(*ramp(Path(os.environ["AXIKDE_SNS_RAMPS"]) / name, tmp_path), strict=True)
    ratios = np.array([fitted_twiss(scan)[None, :, 0, 0] for scan in scans]) / plain
    stored, summed = np.abs(ratios[1:] / ratios[:-1] - 1).swapaxes(0, 1)
    assert summed.max() < 0.1
    # The stored sizes of the three weakest beams leave out tails that the samples clearly show.
    assert stored[3:].max() < 0.1
    fitted, gaussian = shape_errors(reconstruct_scan(scans[-2]))
    assert fitted < 0.5 * gaussian
