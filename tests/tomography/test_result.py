"""Error bars, files and beams."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tomography_problems as problems
from numpy.testing import assert_allclose, assert_array_equal
from scipy import constants, stats
from scipy.linalg import block_diag

import openpmd_axikde as ak
from openpmd_axikde.tomography import Longitudinal, Reconstruction, twiss
from openpmd_axikde.tomography.ellipse import intrinsic_emittances, phase_advances

U = np.linspace(-5, 5, 41)
FACTOR = block_diag(problems.twiss_factor(-1, 3, 2e-7), problems.twiss_factor(0.5, 2, 1e-7))
PLANE = {"sigma_z": 2e-3, "sigma_delta": 1e-3}


def one_plane():
    matrices = np.array([problems.rotation(k * np.pi / 6) for k in range(6)])
    edges = problems.windows([5] * 6, 48)
    return problems.from_modes(np.zeros((1, 2)), np.array([[1, 0.3], [0.3, 0.8]]), matrices, edges)


@pytest.fixture(scope="module")
def result():
    return ak.reconstruct(problems.beamlets().profiles(0.005)[:24], steps=200)


def test_intervals_hold_the_truth_as_often_as_they_say():
    problem, held = one_plane(), []
    truth = np.array(twiss(problem.covariance))
    for seed in range(40):
        low, high = ak.reconstruct(problem.profiles(0.01, seed), "ment").uncertainty().interval("x")
        held.append((low < truth) & (truth < high))
    assert 0.8 <= np.mean(held) <= 0.97


def test_a_size_error_widens_the_intervals():
    plain, shaky = (
        ak.reconstruct(one_plane().profiles(size_error=error), "ment").uncertainty().std("x")
        for error in (0, 0.02)
    )
    assert plain.emittance < 1e-3
    assert shaky.emittance == pytest.approx(0.84 * 0.04 / np.sqrt(6), rel=0.2)


def test_a_loose_coupling_does_not_shift_the_intervals():
    covariance, profiles = FACTOR @ FACTOR.T, []
    for length in (-2, -1, 0.5, 2):
        for angle in (0, np.pi / 2, np.pi / 4):
            matrix = problems.roll(angle) @ problems.drift(length)
            size = np.sqrt(matrix[0] @ covariance @ matrix[0])
            error = 0.3 if angle == np.pi / 4 else 0.002
            profiles.append(ak.Profile(size * U, stats.norm.pdf(U), matrix, size_error=error))
    result = ak.reconstruct(profiles, steps=60)
    low, high = result.uncertainty().interval("x")
    assert (low.emittance + high.emittance) / 2 == pytest.approx(result.twiss().emittance, rel=2e-3)
    assert np.linalg.eigvalsh(result.uncertainty().covariances).min() > 0


def test_the_density_band_has_the_width_of_the_noise():
    problem, edges = one_plane(), np.linspace(-2, 2, 5)
    results = [ak.reconstruct(problem.profiles(0.01, seed), "ment") for seed in range(8)]
    band = results[0].uncertainty().density_band(0, edges, level=0.68)
    assert band.label == "noise only"
    assert_allclose(band.density, np.diff(stats.norm.cdf(edges)), rtol=0, atol=0.005)
    clouds = [np.histogram(r.sample(200_000)[:, 0], edges)[0] / 200_000 for r in results]
    assert 0.4 < np.mean(band.high - band.density) / np.std(clouds, axis=0).mean() < 2.5


def test_twiss_values_and_phase_advances():
    assert_allclose(twiss(FACTOR @ FACTOR.T, "y"), [1e-7, 2, 0.5], rtol=1e-12, atol=0)
    advances = [0.2, 1.0, 2.5]
    lines = [block_diag(*[problems.rotation(a)] * 2) @ np.linalg.inv(FACTOR) for a in advances]
    profiles = [ak.Profile(U, stats.norm.pdf(U), m, angle=a) for a in (0, np.pi / 2) for m in lines]
    found = ak.reconstruct(profiles, steps=60).phase_advances("y")
    assert_allclose(found, [np.nan] * 3 + advances, rtol=0, atol=5e-3)


@pytest.mark.parametrize("method", ["ment-flow", "ment"])
def test_a_saved_result_is_the_same_beam(method, result, tmp_path):
    result = result if method == "ment-flow" else ak.reconstruct(one_plane().profiles(), method)
    result.save(tmp_path / "beam")
    loaded, points = Reconstruction.load(tmp_path / "beam"), result.sample(1000)
    assert_array_equal(loaded.sample(1000), points)
    assert_array_equal(loaded.log_prob(points), result.log_prob(points))
    assert_array_equal(loaded.covariance, result.covariance)
    assert_array_equal(loaded.fits[2].simulated, result.fits[2].simulated)
    assert (loaded.fits[2].name, loaded.undetermined) == ("profile 2", result.undetermined)
    assert (loaded.method, loaded.relative_entropy) == (method, result.relative_entropy)


@pytest.mark.parametrize("name", ["flow", "thinned", "ment"])
def test_files_of_format_1_still_open(name):
    """All hold the Gaussian of `one_plane`."""
    loaded = Reconstruction.load(Path(__file__).with_name(f"format_1_{name}.npz"))
    truth = stats.multivariate_normal(cov=one_plane().covariance)
    points = loaded.sample(20_000)
    assert_allclose(np.cov(points.T), truth.cov, rtol=0, atol=0.03)
    assert np.std(loaded.log_prob(points) - truth.logpdf(points)) < 0.1


def test_damaged_foreign_and_later_files_are_refused(result, tmp_path):
    path = tmp_path / "beam.npz"
    result.save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    for content in (b"", whole[: len(whole) // 2], b"x,y\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            Reconstruction.load(path)
    later = json.dumps(json.loads(str(arrays["header"])) | {"version": 2})
    for change, message in (
        ({"header": later}, "later"),
        ({"mean": np.array([print], object)}, "pickle"),
        ({"model/axes": arrays["model/axes"][1:]}, "do not match"),
    ):
        np.savez(path, **arrays | change)
        with pytest.raises(ValueError, match=message):
            Reconstruction.load(path)


def coordinates(beam, momentum):
    """(x, x′, y, y′, z, δ) where the matrices start."""
    at_plane, (px, py, pz) = beam.at_z(0.0), beam.momenta
    delta = np.sqrt(px**2 + py**2 + pz**2) / momentum - 1
    return np.c_[at_plane.x, px / pz, at_plane.y, py / pz, beam.z, delta]


@pytest.mark.parametrize(
    ("species", "rest_energy", "energy", "sign"),
    [
        ("electron", 0.51099895e6, 135e6, -1),
        ("proton", 938.272089e6, 2.5e6, 1),
        ("H-", 939.294e6, 65e3, -1),
    ],
)
@pytest.mark.parametrize(
    ("shape", "kurtosis"), [("gaussian", 0), ("uniform", -1.2), ("parabolic", -6 / 7)]
)
def test_the_beam_has_the_stated_plane(result, species, rest_energy, energy, sign, shape, kurtosis):
    beam = result.to_beam(species, energy, 250e-12, chirp=-0.3, shape=shape, **PLANE)
    assert beam.total_charge == pytest.approx(sign * 250e-12, rel=1e-12, abs=0)
    assert (beam.gamma.mean() - 1) * rest_energy == pytest.approx(energy, rel=5e-5)
    momentum = np.sqrt(energy**2 + 2 * energy * rest_energy) * constants.e / constants.c
    points = coordinates(beam, momentum)
    assert_allclose(points[:, :4], result.sample(100_000), rtol=0, atol=1e-15)
    assert_allclose(np.cov(points[:, 4:].T), [[4e-6, -1.2e-6], [-1.2e-6, 1e-6]], rtol=0.02, atol=0)
    assert stats.kurtosis(beam.z) == pytest.approx(kurtosis, abs=0.05)


def test_dispersion_is_counted_once(tmp_path):
    plane = Longitudinal(**PLANE, chirp=0.2, dispersion_x=0.6, dispersion_xp=-0.2, dispersion_y=0.1)
    factor = block_diag(FACTOR, np.linalg.cholesky([[4e-6, 8e-7], [8e-7, 1e-6]]))
    factor[:4] += np.outer([0.6, -0.2, 0.1, 0], factor[5])
    truth, profiles = factor @ factor.T, []
    for index, transverse in enumerate(problems.wire_matrices()[:24]):
        matrix = block_diag(transverse, np.eye(2))
        matrix[0, 4:] = 0.1, 0.1 * index - 1
        size = np.sqrt(matrix[0] @ truth @ matrix[0])
        profiles.append(ak.Profile(size * U, stats.norm.pdf(U), matrix, sampling="point"))
    ak.reconstruct(profiles, longitudinal=plane, steps=150).save(tmp_path / "beam.npz")
    result = Reconstruction.load(tmp_path / "beam.npz")
    assert_allclose([result.twiss(p).emittance for p in "xy"], [2e-7, 1e-7], rtol=3e-3, atol=0)
    momentum = np.sqrt(2.5e6**2 + 5e6 * 938.272089e6) * constants.e / constants.c
    found = np.cov(coordinates(result.to_beam("proton", 2.5e6, 1e-9), momentum).T)
    sizes = np.sqrt(np.diag(truth))
    assert_allclose(plane.covariance(FACTOR @ FACTOR.T), truth, rtol=1e-12, atol=1e-20)
    assert_allclose((found - truth) / np.outer(sizes, sizes), 0, rtol=0, atol=0.015)


def test_a_6d_result_keeps_its_own_plane():
    result = ak.reconstruct([], prior=1e-6 * (np.eye(6) + 0.5))
    momentum = np.sqrt(1e12 + 2e6 * 510998.95) * constants.e / constants.c
    points = coordinates(result.to_beam("electron", 1e6, -1e-12, 100), momentum)
    assert_allclose(points, result.sample(100), rtol=0, atol=1e-8)
    with pytest.raises(ValueError, match="drop sigma_z"):
        result.to_beam("electron", 1e6, 1e-12, sigma_z=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dispersion_x": 0.5}, "counted twice"),
        ({"chirp": 1.0}, "chirp alone"),
        ({"sigma_delta": 1.0}, "Δp/p"),
        ({"sigma_z": np.nan}, "sigma_z"),
        ({"shape": "flat"}, "uniform"),
        ({"energy": 2.2e-11}, "in eV"),
        ({"charge": -1e-9}, "cannot carry"),
        ({"count": 0}, "count"),
        ({"count": 10**12}, "count"),
    ],
)
def test_a_bad_beam_is_explained(result, change, message):
    with pytest.raises(ValueError, match=message):
        result.to_beam(**{"species": "proton", "energy": 1e6, "charge": 1e-9} | PLANE | change)


def test_an_explicit_zero_is_a_value(result):
    beam = result.to_beam("electron", 1e6, 1e-12, 50, sigma_z=0, sigma_delta=0)
    assert np.ptp(beam.z) == 0
    assert np.ptp(beam.gamma) < 1e-14
    with pytest.raises(ValueError, match="needs sigma_z"):
        result.to_beam("electron", 1e6, 1e-12)
    with pytest.raises(ValueError, match="axisymmetric"):
        replace(result, mean=np.zeros(2)).to_beam("electron", 1e6, 1e-12, **PLANE)


def test_a_screen_has_phase_advances_in_both_planes_and_an_exact_one_fits():
    advances, image = [0.2, 1.0, 2.5], np.outer(stats.norm.pdf(U), stats.norm.pdf(U))
    lines = [block_diag(*[problems.rotation(a)] * 2) @ np.linalg.inv(FACTOR) for a in advances]
    result = ak.reconstruct([ak.Screen(U, U, image, m, sampling="point") for m in lines], steps=60)
    assert_allclose(result.phase_advances("x")[::2], advances, rtol=0, atol=5e-3)
    assert_allclose(result.phase_advances("y")[1::2], advances, rtol=0, atol=5e-3)
    assert max(fit.chi2 for fit in result.fits) < 3


def test_dispersion_leaves_a_profile_its_phase_advance():
    rows = np.array([[1.0, 1, 0, 0, 0, 2], [1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]])
    found = phase_advances(rows, np.eye(6), "x")
    assert_allclose(found, [np.pi / 4, np.nan, np.nan], rtol=0, atol=1e-12)


def test_intrinsic_emittances_survive_any_linear_optics():
    optics = problems.roll(0.4) @ problems.drift(2) @ problems.lens(0.7) @ problems.roll(1.1)
    coupled = optics @ FACTOR @ FACTOR.T @ optics.T
    assert twiss(coupled, "y").emittance > 1.2e-7
    assert_allclose(intrinsic_emittances(coupled), [2e-7, 1e-7], rtol=1e-9, atol=0)
