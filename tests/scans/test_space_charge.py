"""Scans that ImpactX tracked (benchmarks/impactx_scans.py), fitted with default settings."""

import tomllib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import impactx_scans
import numpy as np
import pytest
from impactx_scans import CASES, stored, write_scan
from scan_space_charge import cores_held

import openpmd_axikde as ak
from openpmd_axikde.scans import measurements, summary
from openpmd_axikde.scans.replicas import Replicas
from openpmd_axikde.scans.roundness import with_symmetry
from openpmd_axikde.scans.space_charge import rounds
from openpmd_axikde.scans.space_charge.coordinates import BeamCoordinates
from openpmd_axikde.scans.space_charge.quantiles import quantile_map

FEW = "particles = 1000\n"


def scan_of(name, folder, more=FEW, **changes):
    return write_scan(replace(CASES[name], **changes), folder, *stored(name), more=more)


def check(reports, case, within=True):
    """Nine in ten intervals hold the truth, and the reports' mean is within 3%, 4% and 0.08."""
    reports, missed = reports if isinstance(reports, list) else [reports], []
    for plane, (beta, alpha) in zip("xy", np.reshape(case.twiss, (2, 2)), strict=True):
        for key, truth, tolerance in (
            ("norm_emittance_m", case.norm_emittance, 0.03 * case.norm_emittance),
            ("beta_m", beta, 0.04 * beta),
            ("alpha", alpha, 0.08),
        ):
            found = [report[plane] for report in reports]
            missed += [(plane, key) for r in found if not r["low"][key] < truth < r["high"][key]]
            error = np.mean([one[key] for one in found]) - truth
            assert not within or abs(error) < tolerance, (plane, key)
    assert len(missed) <= 0.1 * 6 * len(reports), missed


def width(report):
    return np.log(report["x"]["high"]["emittance_m"] / report["x"]["low"]["emittance_m"])


@pytest.fixture(scope="module")
def h_minus(tmp_path_factory):
    return ak.reconstruct_scan(
        scan_of(
            "h_minus", tmp_path_factory.mktemp("h"), 'particles = 50000\n[report]\nplaces = ["9"]'
        )
    )


def test_a_quadrupole_scan_is_right_with_space_charge_and_wrong_without(h_minus):
    check(h_minus.report, CASES["h_minus"])
    without = h_minus.report["space_charge"]["without"]["x"]["norm_emittance_m"]
    assert without > 1.25 * CASES["h_minus"].norm_emittance
    assert "5.0% of the charge and 10.0% of the bunch length" in summary(h_minus.report)
    assert not h_minus.report["headline"]
    for fit, profile in zip(h_minus.reconstruction.fits, h_minus.cleaned.profiles, strict=True):
        assert np.array_equal(fit.position, profile.position)
        assert fit.chi2 < 3


def test_the_intervals_of_a_waterbags_cores_hold(h_minus):
    """The fit rounds its sharp edge, so the 99% ellipse is the hardest."""
    assert all(cores_held(CASES["h_minus"], h_minus.report))


@pytest.mark.parametrize(("sigma_delta", "chirp"), [(0, 0), (2e-3, 0.8)])
def test_a_tracked_sample_needs_no_momentum_spread_of_its_own(h_minus, sigma_delta, chirp):
    plane = ak.Longitudinal(sigma_z=2.5e-3, sigma_delta=sigma_delta, chirp=chirp)
    result = replace(h_minus.reconstruction, longitudinal=plane)
    wanted = plane.covariance(1.1 * result.covariance)
    envelope = SimpleNamespace(point=None, covariance=lambda _: wanted)
    points = rounds._sample(result, envelope, 2**15, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(points.T), wanted, rtol=0, atol=1e-12)


def test_the_beam_at_another_place_is_the_tracked_one(h_minus):
    """At this waist the linear part of the field alone gives 2.4% less than ImpactX."""
    counts, pitches = stored("h_minus")
    position = pitches["9 x"][0] * (np.arange(61) - 30)
    size = np.sqrt(np.average(position**2, weights=counts["9 x"]) - pitches["9 x"][0] ** 2 / 12)
    there = h_minus.report["places"]["9"]["x"]
    assert there["rms_m"] == pytest.approx(size, rel=0.008, abs=0)
    assert there["norm_emittance_m"] > 1.02 * h_minus.report["x"]["norm_emittance_m"]


def tfs_tables(case, folder):
    """A Twiss table for each step, in MAD-X's columns, from the closed form of a thick lens."""
    (_, length, _), (_, drift, _), _ = case.line
    for step, k in enumerate(case.settings["Q"], 1):
        rows = [["START", 0.0], ["Q", length], ["W", length + drift]]
        for root in np.emath.sqrt([k, -k]):
            cos, sinc = np.cos(root * length), length * np.sinc(root * length / np.pi)
            lens = np.real([[cos, sinc], [-(root**2) * sinc, cos]])
            matrices = [np.eye(2), lens, [[1, drift], [0, 1]] @ lens]
            for row, ((a, b), (c, d)) in zip(rows, matrices, strict=True):  # from β = 1, α = 0
                row += [a * a + b * b, -a * c - b * d, np.arctan2(b, a) / (2 * np.pi)]
        lines = ["* NAME S BETX ALFX MUX BETY ALFY MUY", "$ %s" + " %le" * 7]
        lines += [" ".join(map(str, row)) for row in rows]
        (folder / f"twiss_{step}.tfs").write_text("\n".join(lines) + "\n")
    return "twiss_{step}.tfs"


def cheetah_segment(case, folder):
    cheetah, torch = pytest.importorskip("cheetah"), pytest.importorskip("torch")
    (_, length, _), (_, drift, _), _ = case.line
    lens = cheetah.Quadrupole(torch.tensor(length), torch.tensor(case.settings["Q"]).float())
    return cheetah.Segment([lens, cheetah.Drift(torch.tensor(drift))])


@pytest.mark.parametrize("optics", [tfs_tables, cheetah_segment])
def test_lattices_are_tracked_like_the_quadrupole(h_minus, optics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = tomllib.loads(scan_of("h_minus", tmp_path).read_text())
    del keys["quadrupole"]
    report = ak.reconstruct_scan(keys | {"optics": optics(CASES["h_minus"], tmp_path)}).report
    check(report, CASES["h_minus"])
    assert report["x"]["emittance_m"] == pytest.approx(
        h_minus.report["x"]["emittance_m"], rel=3e-3, abs=0
    )
    assert width(report) == pytest.approx(width(h_minus.report), rel=0.05)


def test_impactx_takes_the_written_beam_to_the_measured_profiles(h_minus, tmp_path):
    pytest.importorskip("impactx")
    case = replace(CASES["h_minus"], cells=(32, 32, 32), slices=8)
    counts, pitches = stored("h_minus")
    h_minus.write(tmp_path / "beam.h5")
    beam = ak.read_beam(tmp_path / "beam.h5")
    xp, yp, momentum = beam.px / beam.pz, beam.py / beam.pz, np.linalg.norm(beam.momenta, axis=0)
    delta = momentum / momentum.mean() - 1
    points = np.c_[beam.x - xp * beam.z, xp, beam.y - yp * beam.z, yp, beam.z, delta]
    case = replace(case, charge=abs(beam.total_charge))
    arrived = {
        str(step): impactx_scans.impactx_track(case, case.rows[step - 1], points)["W"]
        for step in (3, 9)
    }
    for name, count in impactx_scans.histograms(case, arrived, pitches)[0].items():
        assert np.abs(count / count.sum() - counts[name] / counts[name].sum()).sum() / 2 < 0.02, (
            name
        )


def test_flat_waists_with_long_tails(tmp_path):
    """Tails under the noise make the emittance of one draw scatter by nearly the tolerance."""
    case = CASES["electrons"]
    reports = [
        ak.reconstruct_scan(write_scan(case, tmp_path, *stored("electrons"), seed, more=FEW)).report
        for seed in range(4)
    ]
    check(reports, case)
    assert not any(report["axisymmetric"] for report in reports)


def test_a_flat_top_behind_a_solenoid(tmp_path):
    report = ak.reconstruct_scan(scan_of("solenoid", tmp_path)).report
    check(report, CASES["solenoid"])
    assert report["axisymmetric"]


def test_screens_show_angular_momentum(tmp_path):
    case, result = CASES["spinning"], ak.reconstruct_scan(scan_of("spinning", tmp_path))
    check(result.report, case)
    covariance, emittance = result.reconstruction.covariance, case.norm_emittance / case.beta_gamma
    assert (covariance[0, 3] - covariance[1, 2]) / 2 / emittance == pytest.approx(0.6, abs=0.04)


def test_a_scan_that_no_longer_fixes_the_emittance_says_so(tmp_path):
    report = ak.reconstruct_scan(scan_of("dominated", tmp_path)).report
    check(report, CASES["dominated"], within=False)
    assert "does not fix the emittance" in report["headline"][0]


def test_bare_matrices_widen_the_intervals_and_say_what_to_supply(h_minus, tmp_path):
    scan = ak.read_scan(path := scan_of("h_minus", tmp_path))
    rows = [["step", *(f"R{row}{column}" for row in "1234" for column in "1234")]]
    rows += [[step, *scan.matrix(str(step))[:4, :4].ravel()] for step in range(1, 12)]
    (tmp_path / "optics.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    head, _, rest = path.read_text().partition("[quadrupole]")
    path.write_text(head + rest[rest.index("[beam]") :])
    report = ak.reconstruct_scan(path).report
    check(report, CASES["h_minus"], within=False)
    without = h_minus.report["space_charge"]["without"]["x"]["emittance_m"]
    assert report["x"]["emittance_m"] == pytest.approx(without, rel=0.02, abs=0)
    assert "supply [quadrupole]" in summary(report)[:500].replace("\n", " ")


def refitted(result, path):
    """The space-charge fit of another scan file, with `result` for each reconstruction."""
    cleaned, calls = ak.clean_scan(ak.read_scan(path)), []

    def fit(measured, draft=False):
        calls.append(measured)
        return result.reconstruction

    steps = [one.step for one in cleaned.profiles]
    return rounds.fit_scan(cleaned.scan, measurements(cleaned), steps, fit), len(calls)


@pytest.mark.parametrize(
    ("model", "more", "charge"), [("off", "space_charge = false", 1e-10), ("negligible", "", 1e-13)]
)
def test_space_charge_that_is_off_or_negligible_costs_no_fit(
    h_minus, tmp_path, model, more, charge
):
    outcome, fits = refitted(h_minus, scan_of("h_minus", tmp_path, more, charge=charge))
    assert (outcome.report["model"], fits) == (model, 1)


def test_a_profile_that_was_left_out_is_predicted_by_tracking(h_minus, tmp_path):
    outcome, _ = refitted(h_minus, scan_of("h_minus", tmp_path))
    measurement = measurements(h_minus.cleaned)[16]  # 9 x, the waist
    fit, linear = outcome.predict(measurement, "9"), outcome.matrices(["9"])[0, 0]
    size = np.sqrt(linear[:4] @ outcome.reconstruction.covariance @ linear[:4])
    assert outcome.growth("9")[0, 0] > 1.01
    for predicted in (fit.simulated_size, size * outcome.growth("9")[0, 0]):
        assert predicted == pytest.approx(fit.measured_size, rel=0.01, abs=0)


def test_the_intervals_follow_the_stated_error_of_the_charge(h_minus, tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "PARTICLES", rounds.PARTICLES[:1])
    more = '[errors]\ncharge = "30 %"\nsigma_z = 0'
    outcome, _ = refitted(h_minus, scan_of("h_minus", tmp_path, more))
    low, high = Replicas(outcome).errors.interval("x")
    # Without any charge ε would read 31% higher, so 30% of it is worth at least ±1.645 × 9%.
    assert 0.3 < np.log(high.emittance / low.emittance) < 0.45
    assert width(h_minus.report) < 0.15


def test_an_oval_beam_behind_a_solenoid_is_not_taken_for_round(tmp_path):
    counts, pitches = stored("solenoid")
    for ratio, more, is_round in (
        (1, "", True),
        (1.1, "", False),
        (1, "axisymmetric = false", False),
    ):
        widths = {
            name: [one[0] * (ratio if name[-1] == "x" else 1)] for name, one in pitches.items()
        }
        cleaned = ak.clean_scan(
            ak.read_scan(write_scan(CASES["solenoid"], tmp_path, counts, widths, more=more))
        )
        steps = [one.step for one in cleaned.profiles]
        scan = with_symmetry(cleaned.scan, measurements(cleaned), steps)
        assert scan.settings.fit.axisymmetric is is_round


def test_the_example_is_what_its_script_writes(tmp_path, monkeypatch):
    example = impactx_scans.ROOT / "examples/scan"
    monkeypatch.setattr(impactx_scans, "ROOT", tmp_path)
    impactx_scans.write_example()
    for name in ("scan.toml", "optics.csv", "profiles.csv"):
        assert (tmp_path / "examples/scan" / name).read_bytes() == (example / name).read_bytes()


def test_a_scan_file_of_the_first_release_opens():
    scan = ak.read_scan(Path(__file__).parent / "data/first_release/scan.toml")
    assert (len(scan.traces), scan.settings.fit.axisymmetric) == (36, True)
    assert scan.matrix("12")[0, 1] == 4.448143


def test_every_point_of_a_chart_is_a_beam():
    rng = np.random.default_rng(0)
    factor, points = (
        rng.normal(size=(4, 4)) * [[1e-3], [1e-5], [1], [1e-2]],
        rng.normal(size=(50, 10)),
    )
    chart = BeamCoordinates(factor @ factor.T)
    np.linalg.cholesky(chart.covariance(points))
    np.testing.assert_allclose(chart.point(chart.covariance(points)), points, rtol=0, atol=1e-7)


def test_a_quantile_map_rises_and_finds_a_known_map():
    source = np.random.default_rng(0).normal(size=30_000)
    function = quantile_map(source, np.sinh(source / 2))
    inside = np.linspace(-2.5, 2.5, 50)
    np.testing.assert_allclose(function(inside), np.sinh(inside / 2), rtol=0, atol=0.01)
    assert (np.diff(function(np.linspace(-20, 20, 999))) > 0).all()
