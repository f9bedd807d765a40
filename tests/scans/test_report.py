"""The intervals, the plain moment fit and the caveats that the report draws from them."""

from dataclasses import replace

import numpy as np
from scan_models import Model

import openpmd_axikde as ak
from openpmd_axikde.scans import summary
from openpmd_axikde.scans.moment_fit import plain_covariance
from openpmd_axikde.scans.pipeline import stated_longitudinal


def plain_fit(model, folder):
    cleaned = ak.clean_scan(ak.read_scan(model.write(folder)))
    return plain_covariance(cleaned, stated_longitudinal(cleaned.scan), cleaned.scan.matrix)


def test_the_plain_fit_takes_out_dispersion_and_bins(tmp_path):
    model = Model(beam="skewed", noise=1e-4, baseline=0, points=24, window=(-6, 6), planes="xyu")
    in_plane = np.kron(np.eye(2), np.ones((2, 2)))
    truth = np.where(in_plane, model.covariance(), np.nan)
    np.testing.assert_allclose(plain_fit(model, tmp_path), truth, rtol=0.005, atol=0)


def test_the_plain_fit_invents_no_plane(tmp_path):
    assert np.isnan(plain_fit(Model(planes="x"), tmp_path)[2:]).all()
    assert np.isnan(plain_fit(Model(steps=2), tmp_path)[:2, :2]).any()


def test_sizes_that_no_beam_has_give_a_beam_and_a_caveat(tmp_path):
    scan = ak.read_scan(Model(steps=3, settings="[fit]\nparticles = 100").write(tmp_path))
    traces = [
        replace(trace, position=trace.position * (2.3 if trace.name == "1 y shot 0" else 1))
        for trace in scan.traces
    ]
    report = ak.reconstruct_scan(replace(scan, traces=traces)).report
    assert report["y"]["moment_fit"] == {"failure": "unphysical"}
    assert "The y emittance is poorly determined" in summary(report)
    assert "failure" not in report["x"]["moment_fit"]


def test_the_intervals_and_a_caveat_allow_for_a_halo_that_the_windows_cut(tmp_path):
    parts = [(0.9, (0, 0, 0, 0), 1.0), (0.1, (0, 0, 0, 0), 2.4)]
    model = Model(beam=parts, window=(-4, 4), noise=0.002, settings="[fit]\nparticles = 100")
    report = ak.reconstruct_scan(model.write(tmp_path)).report
    for plane, truth in zip("xy", model.emittances(), strict=True):
        assert report[plane]["low"]["emittance_m"] < truth < report[plane]["high"]["emittance_m"]
    assert "leave the windows" in " ".join(report["caveats"])
