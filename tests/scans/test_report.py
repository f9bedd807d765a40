"""The intervals, the plain moment fit and the caveats that the report draws from them."""

import csv
import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from scan_models import PROTON_BETA_GAMMA, TWISS, Model, lens_and_drift

import openpmd_axikde as ak
from openpmd_axikde.cli.main import axikde
from openpmd_axikde.scans import summary
from openpmd_axikde.scans.moment_fit import plain_covariance
from openpmd_axikde.scans.pipeline import stated_longitudinal
from openpmd_axikde.scans.replicas import _scanner

FEW = "[fit]\nparticles = 20000\n"
EVERYTHING = """
[cleaning]
exclude = ["2 x"]
[design]
beta_x = "4 m"
beta_y = "1.2 m"
alpha_y = 0.5
[report]
places = ["5"]
leave_one_out = true
"""


def holds(values, key, truth):
    return values["low"][key] <= truth <= values["high"][key]


def stretched(scan, factors):
    traces = [
        replace(one, position=one.position * factors.get(f"{one.step} {one.plane}", 1))
        for one in scan.traces
    ]
    return replace(scan, traces=traces)


@pytest.fixture(scope="module")
def gaussian(tmp_path_factory):
    """A Gaussian beam whose profile "6 y" is 15% too wide."""
    model = Model(noise=0.002, settings=FEW + EVERYTHING)
    scan = ak.read_scan(model.write(tmp_path_factory.mktemp("scan")))
    return model, ak.reconstruct_scan(stretched(scan, {"6 y": 1.15}))


@pytest.mark.parametrize("percent", [90, 95, 99])
def test_the_cores_of_a_gaussian(gaussian, percent):
    """Its actions are exponential, so the ellipse of t rms emittances holds 1 − exp(−t/2)."""
    core, lost = gaussian[1].report["x"]["cores"][str(percent)], 1 - percent / 100
    area, rms = -2 * np.log(lost), 1 + lost * np.log(lost) / (1 - lost)
    assert core["emittance_m"] == pytest.approx(3e-6 * area, rel=0.03)
    assert core["norm_rms_emittance_m"] == pytest.approx(3e-6 * PROTON_BETA_GAMMA * rms, rel=0.015)
    assert holds(core, "rms_emittance_m", 3e-6 * rms)


def test_the_mismatch_and_another_place(gaussian):
    model, report = gaussian[0], gaussian[1].report
    _, beta, alpha = TWISS[0]
    expected = (beta / 4 + 4 * (1 + alpha**2) / beta) / 2
    assert report["x"]["mismatch"]["bmag"] == pytest.approx(expected, rel=0.02)
    assert holds(report["y"]["mismatch"], "bmag", 1)
    there = report["places"]["5"]["x"]
    assert there["rms_m"] == pytest.approx(model.projection(5, "x")[3], rel=0.01)
    assert there["beta_m"] == pytest.approx(2 + np.sin(3 * np.pi * 5 / 8), rel=0.02)


def test_only_the_profile_that_is_off_is_named_with_its_excess(gaussian):
    report = gaussian[1].report
    assert report["contradicting"] == ["6 y"]
    assert any("6 y is 1" in caveat and "% wider" in caveat for caveat in report["caveats"])
    errors = {one["name"]: one["error"] for one in report["leave_one_out"]}
    assert errors.pop("6 y") == pytest.approx(0.15, abs=0.01)
    assert np.abs(list(errors.values())).max() < 0.02


def test_an_excluded_profile_is_predicted(gaussian):
    model, result = gaussian
    (numbers,), (fit,) = result.report["predictions"], result.predictions
    assert numbers["predicted_rms_m"] == pytest.approx(model.projection(2, "x")[3], rel=0.01)
    np.testing.assert_allclose(fit.simulated, fit.signal, rtol=0, atol=0.03 * fit.signal.max())
    assert "2 x, excluded" in str(result)
    assert "2 x, predicted" in [text.get_text() for text in result.plot_cleaning().axes[0].texts]


def test_wires_in_x_and_y_only_bound_the_intrinsic_emittances(gaussian):
    """They read the same for a beam whose x goes with y′, such as this one."""
    coupled, covariance = gaussian[1].report["coupled"], gaussian[0].covariance()
    covariance[0, 3] = covariance[3, 0] = 0.7 * np.sqrt(covariance[0, 0] * covariance[3, 3])
    turned = covariance @ np.kron(np.eye(2), [[0, 1], [-1, 0]])
    smaller, _, larger, _ = np.sort(np.abs(np.linalg.eigvals(turned)))
    assert not coupled["determined"] and not coupled["significant"]
    assert holds(coupled, "emittance_1_m", larger) and holds(coupled, "emittance_2_m", smaller)
    assert holds(coupled, "emittance_4d_m2", larger * smaller)
    assert coupled["high"]["emittance_4d_m2"] == pytest.approx(6e-12, rel=0.1, abs=0)


def test_the_report_keeps_every_key_of_format_1(gaussian):
    report = json.loads(json.dumps(gaussian[1].report))
    top = "format version method seed axisymmetric beam confidence shared_size_error x y inputs"
    top += " longitudinal covariance relative_entropy profiles undetermined contradicting cleaning"
    plane = "norm_emittance_m emittance_m beta_m alpha low high moment_fit written largest_gap_deg"
    assert {*top.split(), "caveats"} <= report.keys()
    assert {*plane.split(), "phase_advances_deg"} <= report["x"].keys()


def test_sizes_that_scatter_show_no_coupling(tmp_path):
    model, rng = Model(steps=4, planes="xyu", noise=0.001, settings=FEW), np.random.default_rng(0)
    factors = {f"{step} {plane}": rng.normal(1, 0.05) for step in range(4) for plane in "xyu"}
    scan = stretched(ak.read_scan(model.write(tmp_path)), factors)
    coupled = ak.reconstruct_scan(scan).report["coupled"]
    assert not coupled["significant"]
    assert holds(coupled, "emittance_1_m", 3e-6) and holds(coupled, "emittance_2_m", 2e-6)
    assert holds(coupled, "emittance_4d_m2", 6e-12)


def test_stated_errors_of_the_scale_and_the_energy_widen_the_intervals(tmp_path):
    """One scanner's 2% is 4% of the emittance. At 2.5 MeV, 6% of the energy is 3% of βγ."""
    model = Model(noise=5e-4, settings=FEW + '[errors]\nscale = "2 %"\nenergy = "6 %"')
    model = model.but(sigma_delta=0, dispersion=(0, 0, 0, 0))
    report = ak.reconstruct_scan(model.write(tmp_path)).report
    x, coupled = report["x"], report["coupled"]
    widths = [np.log(x["high"][key] / x["low"][key]) for key in ("emittance_m", "norm_emittance_m")]
    np.testing.assert_allclose(widths, 2 * 1.645 * np.array([0.04, 0.05]), rtol=0.08, atol=0)
    top = coupled["high"]["norm_emittance_4d_m2"] / coupled["norm_emittance_4d_m2"]
    assert np.log(top) == pytest.approx(1.645 * 2 * 0.05, rel=0.08)


def test_an_error_of_the_magnets_is_what_other_magnets_would_give(tmp_path):
    """The reference is a plain fit of the exact sizes with every k 2% higher."""
    model = Model(span=None, noise=5e-4, sigma_delta=0, dispersion=(0, 0, 0, 0))
    keys = '[quadrupole]\nlength = "0.1 m"\ndrift = "1.5 m"\n[report]\nplaces = ["k1"]\n'
    path = model.but(settings=f'{FEW}{keys}[errors]\nmagnets = "2 %"').write(tmp_path)
    strengths = np.linspace(-12, 20, model.steps)
    rows = "".join(f"{name}{i},{k}\n" for name in ("", "k") for i, k in enumerate(strengths))
    (tmp_path / "optics.csv").write_text(f"step,k\n{rows}")
    report = ak.reconstruct_scan(path).report

    variances = np.array([model.projection(step, "x")[3] for step in range(model.steps)]) ** 2
    a, b = np.transpose([lens_and_drift(1.02 * k)[0] for k in strengths]) / np.sqrt(variances)
    xx, xp, pp = np.linalg.lstsq(np.c_[a * a, 2 * a * b, b * b], np.ones(model.steps))[0]
    emittance = np.sqrt(xx * pp - xp**2)
    other = {"emittance_m": emittance, "beta_m": xx / emittance, "alpha": -xp / emittance}
    for (key, value), truth in zip(other.items(), TWISS[0], strict=True):
        width = report["x"]["high"][key] - report["x"]["low"][key]
        assert width == pytest.approx(2 * 1.645 * abs(value - truth), rel=0.1, abs=0), key
    # Whatever the magnets are, the size on the wire was measured.
    there = report["places"]["k1"]["x"]
    assert there["high"]["rms_m"] / there["low"]["rms_m"] < 1.01

    scan = ak.read_scan(path)  # and however its steps are named, it has one scanner
    assert len({_scanner(scan, step) for step in ("1", "k1", "k2")}) == 1


def test_a_long_bunch_is_written_as_it_crosses_the_plane(tmp_path):
    scan = Model(steps=4, sigma_delta=0, settings=FEW).write(tmp_path)
    scan.write_text(scan.read_text().replace('sigma_z = "3 mm"', 'sigma_z = "50 m"'))
    ak.reconstruct_scan(scan).write(tmp_path / "beam.h5")
    with h5py.File(tmp_path / "beam.h5") as file:
        assert np.std(file["data/0/particles/proton/position/x"]) == pytest.approx(
            6e-6**0.5, rel=0.03
        )
    beam = ak.read_beam(tmp_path / "beam.h5")
    assert beam.t.std() * PROTON_BETA_GAMMA * 3e8 == pytest.approx(50, rel=0.03)


@pytest.mark.parametrize("output", [[], ["-o", "out"], ["-o", "out/beam.h5"]])
def test_many_scans_without_a_charge_give_a_table_and_survive_a_failure(
    tmp_path, monkeypatch, output
):
    monkeypatch.chdir(tmp_path)
    for name, steps in (("=good", 4), ("short", 2)):
        (tmp_path / name).mkdir()
        scan = Model(steps=steps).write(tmp_path / name)
        scan.write_text(scan.read_text().replace('charge = "1 fC"\nsigma_z = "3 mm"\n', ""))
    run = CliRunner().invoke(axikde, ["reconstruct", "=good/scan.toml", "short/scan.toml", *output])
    assert run.exit_code == 1
    assert 'add for example charge = "250 pC" and sigma_z' in run.output
    with (tmp_path / "out/beam_report/scans.csv").open(encoding="utf-8") as file:
        good, short = csv.DictReader(file)
    assert good["scan"] == "'=good"
    assert float(good["x_emittance_m"]) == pytest.approx(3e-6, rel=0.03)
    assert "do not determine" in short["failure"]
    assert (tmp_path / "out/beam_report/trend.png").exists()
    assert not list(tmp_path.glob("out/**/*.h5"))


def test_many_scans_from_python(tmp_path):
    scans = {}
    for name, steps in (("good", 4), ("short", 2)):
        (tmp_path / name).mkdir()
        scans[name] = Model(steps=steps, settings=FEW).write(tmp_path / name)
    series = ak.reconstruct_scans(scans.values())
    assert series.reports["good"]["x"]["emittance_m"] == pytest.approx(3e-6, rel=0.03, abs=0)
    assert "do not determine" in series.reports["short"]


def plain_fit(model, folder):
    cleaned = ak.clean_scan(ak.read_scan(model.write(folder)))
    plane, scan = stated_longitudinal(cleaned.scan), cleaned.scan
    return plain_covariance(cleaned, plane, lambda step, angle: scan.row(step, "xy"[angle > 0]))


def test_the_plain_fit_takes_out_dispersion_and_bins(tmp_path):
    model = Model(beam="skewed", noise=1e-4, baseline=0, points=24, window=(-6, 6), planes="xyu")
    in_plane = np.kron(np.eye(2), np.ones((2, 2)))
    truth = np.where(in_plane, model.covariance(), np.nan)
    np.testing.assert_allclose(plain_fit(model, tmp_path), truth, rtol=0.012, atol=0)


def test_the_plain_fit_invents_no_plane(tmp_path):
    assert np.isnan(plain_fit(Model(planes="x"), tmp_path)[2:]).all()
    assert np.isnan(plain_fit(Model(steps=2), tmp_path)[:2, :2]).any()


def test_a_wrong_size_in_each_plane_draws_no_fit_to_it(tmp_path):
    """A size that reads far too small claims a tiny error, and could pass for a waist."""
    model = Model(span=None, steps=9, settings=FEW)
    scan = stretched(ak.read_scan(model.write(tmp_path)), {"6 x": 0.25, "0 y": 0.3})
    report = ak.reconstruct_scan(scan).report
    found = [report[plane]["emittance_m"] for plane in "xy"]
    np.testing.assert_allclose(found, model.emittances(), rtol=0.02, atol=0)
    assert set(report["contradicting"]) == {"6 x", "0 y"}
    assert report["x"]["high"]["emittance_m"] < 1.1 * found[0]


def test_sizes_that_no_beam_has_give_a_beam_and_a_caveat(tmp_path):
    scan = ak.read_scan(Model(steps=3, settings="[fit]\nparticles = 100").write(tmp_path))
    report = ak.reconstruct_scan(stretched(scan, {"1 y": 2.3})).report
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
