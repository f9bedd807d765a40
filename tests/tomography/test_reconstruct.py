"""The methods against beams whose answers are known."""

import io
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from dataclasses import replace

import numpy as np
import pytest
import tomography_problems as problems
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import openpmd_axikde as ak
from openpmd_axikde.tomography import ContradictionWarning, flow

pytestmark = pytest.mark.filterwarnings("error")

ANGLES = problems.rotations(6)
TWO_MODES = np.array([[0.9, 0.4], [-0.9, -0.4]])


def two_modes(reach=5.0, bins=64):
    return problems.from_modes(
        TWO_MODES, 0.36 * np.eye(2), ANGLES, problems.windows([reach] * 6, bins)
    )


@pytest.mark.parametrize(
    ("build", "optimum"), [(problems.problem_a, 0.640), (problems.problem_c, 6.06)]
)
def test_the_flow_fits_near_the_maximum_entropy(build, optimum):
    problem = build()
    result = ak.reconstruct(problem.profiles(), prior=problem.prior)
    samples = result.sample(1_000_000)
    assert problem.fit(samples) < 1.5e-4
    some = samples[:50_000]
    prior = stats.multivariate_normal(cov=problem.prior)
    divergence = np.mean(result.log_prob(some) - prior.logpdf(some))
    assert divergence == pytest.approx(optimum, abs=0.06)
    assert result.relative_entropy == pytest.approx(-divergence, abs=0.02)
    assert_allclose(np.cov(samples.T), result.covariance, rtol=0, atol=0.01)
    assert_allclose(result.covariance, problem.covariance, rtol=0, atol=0.02)
    for fit, signal in zip(result.fits, problem.signals, strict=True):
        assert_allclose(fit.simulated, signal, rtol=0, atol=0.04 * signal.max())
        assert 0 < fit.divergence < 5e-4


@pytest.mark.parametrize("name", "ABC")
def test_the_problems_match_their_published_profiles(name, test_data):
    stored = np.load(test_data / "tomography" / f"{name}.npz")
    problem = problems.problem_b(200_000) if name == "B" else None
    problem = problem or {"A": problems.problem_a, "C": problems.problem_c}[name]()
    assert_allclose(problem.edges, stored["edges"], rtol=0, atol=1e-9)
    assert_allclose(
        problem.signals, stored["profiles"], rtol=0, atol=4e-3 if name == "B" else 1e-12
    )


@pytest.mark.parametrize("emittance", [1e-13, 1e-4])
def test_any_emittance_in_si_with_any_gains(emittance):
    problem = problems.beamlets(emittance)
    gains = np.geomspace(1e-15, 1e9, 36)
    profiles = [
        replace(p, signal=g * p.signal) for p, g in zip(problem.profiles(), gains, strict=True)
    ]
    result = ak.reconstruct(profiles, steps=300)
    assert problem.fit(result.sample(500_000)) < 2e-4
    assert_allclose(problem.emittance_error(result.covariance), 0, rtol=0, atol=1e-3)
    assert result.undetermined == ()


@pytest.mark.parametrize("build", [problems.necklace, lambda: problems.beamlets(mode_size=0.2)])
def test_beamlets_with_empty_gaps_fit_without_a_warning(build):
    problem = build()
    result = ak.reconstruct(problem.profiles())
    assert problem.fit(result.sample(1_000_000)) < 2e-4
    assert_allclose(problem.emittance_error(result.covariance), 0, rtol=0, atol=1e-3)


def test_density_and_samples_share_the_charge_rightly_among_beamlets():
    means = np.array([[1.5, 0.5], [1.5, 0.5], [-3.0, -1.0]])
    problem = problems.from_modes(means, 0.16 * np.eye(2), ANGLES, problems.windows([6] * 6))
    result = ak.reconstruct(problem.profiles(), steps=150)
    centres = np.linspace(-6, 6, 401)
    grid = np.stack(np.meshgrid(centres, centres, indexing="ij"), axis=-1)
    masses = np.exp(result.log_prob(grid)) * 0.03**2
    assert masses.sum() == pytest.approx(1, abs=3e-3)
    assert masses[centres < -0.75].sum() == pytest.approx(1 / 3, abs=4e-3)
    assert np.mean(result.sample(400_000)[:, 0] < -0.75) == pytest.approx(1 / 3, abs=4e-3)


def test_ment_fits_the_spiral():
    problem = problems.problem_a()
    result = ak.reconstruct(problem.profiles(), "ment", problem.prior)
    assert problem.fit(result.sample(1_000_000)) < 1e-4
    assert result.relative_entropy == pytest.approx(-0.64, abs=0.03)


@pytest.mark.parametrize("method", ["ment-flow", "ment"])
def test_the_density_integrates_to_one_and_matches_the_samples(method):
    scale = np.diag([1e3, 1e5])
    profiles = [replace(p, matrix=p.matrix @ scale) for p in two_modes().profiles()]
    result = ak.reconstruct(profiles, method, steps=200)
    edges = np.linspace(-6, 6, 241)
    centres = (edges[1:] + edges[:-1]) / 2
    grid = np.stack(np.meshgrid(centres / 1e3, centres / 1e5, indexing="ij"), axis=-1)
    masses = np.exp(result.log_prob(grid)) * 0.05**2 / 1e8
    assert masses.sum() == pytest.approx(1, abs=2e-3)
    counts, _, _ = np.histogram2d(*(result.sample(200_000) @ scale).T, [edges[::20]] * 2)
    coarse = masses.reshape(12, 20, 12, 20).sum(axis=(1, 3))
    assert_allclose(counts / 200_000, coarse, rtol=0, atol=3e-3)


@pytest.mark.parametrize("method", ["ment-flow", "ment"])
def test_x_and_y_alone_give_an_uncorrelated_product(method):
    means = np.array([[1.0, 0, 0.7, 0], [-1.0, 0, -0.7, 0]])
    matrices = np.array([np.eye(4), problems.roll(np.pi / 2)])
    problem = problems.from_modes(means, 0.25 * np.eye(4), matrices, problems.windows([4, 4]))
    result = ak.reconstruct(problem.profiles(), method, np.diag([1.0, 4.0, 1.0, 0.25]), steps=300)
    samples = result.sample(300_000)
    assert_allclose(np.corrcoef(samples.T), np.eye(4), rtol=0, atol=0.01)
    assert abs(np.corrcoef(samples[:, 0] ** 2, samples[:, 2] ** 2)[0, 1]) < 0.03
    assert_allclose(samples.var(axis=0), [1.25, 4, 0.74, 0.25], rtol=0.015, atol=0)
    assert {"<x'^2>", "<x y>"} <= set(result.undetermined)
    assert "<x^2>" not in result.undetermined


@pytest.mark.parametrize("method", ["ment-flow", "ment", "gpsr"])
def test_no_data_returns_the_prior(method):
    mean, covariance = [1e-3, 0.0], np.array([[4e-6, -1e-6], [-1e-6, 1e-6]])
    result = ak.reconstruct([], method, (mean, covariance))
    samples = result.sample(100_000)
    assert_allclose(samples.mean(axis=0), mean, rtol=0, atol=3e-5)
    assert_allclose(np.cov(samples.T), covariance, rtol=0.02, atol=0)
    expected = stats.multivariate_normal(mean, covariance).logpdf(samples[:50])
    assert_allclose(result.log_prob(samples[:50]), expected, rtol=0, atol=1e-8)
    assert result.relative_entropy == 0


class TwoLobes:
    """A prior with two lobes in x′, which profiles of x cannot see."""

    def sample(self, count):
        rng = np.random.default_rng(0)
        return rng.normal(0, [1, 0.5], (count, 2)) + np.outer(rng.choice([-1, 1], count), [0, 1])

    def log_prob(self, points):
        lobes = [stats.norm(centre, 0.5).logpdf(points[:, 1]) for centre in (-1, 1)]
        return -(points[:, 0] ** 2) / 2 + np.logaddexp(*lobes) - np.log(2 * np.sqrt(2 * np.pi))


@pytest.mark.parametrize(("method", "count"), [("ment-flow", 1), ("ment", 1), ("ment-flow", 0)])
def test_a_prior_object_shapes_what_is_not_measured(method, count):
    result = ak.reconstruct(two_modes().profiles()[:count], method, TwoLobes(), steps=300)
    x, xp = result.sample(100_000).T
    assert x.var() == pytest.approx(1.17 if count else 1, abs=0.02)
    assert np.mean(np.abs(xp) < 0.3) == pytest.approx(0.076, abs=0.01)


@pytest.mark.parametrize("variance", [1e-2, 1e2])
def test_a_prior_of_the_wrong_size_does_not_bias_the_emittance(variance):
    problem = two_modes()
    result = ak.reconstruct(problem.profiles()[::2], prior=variance * np.eye(2), steps=200)
    assert_allclose(problem.emittance_error(result.covariance), 0, rtol=0, atol=2e-3)


def test_a_halo_is_kept():
    rng = np.random.default_rng(0)
    beam = rng.standard_normal((1_000_000, 2)) * np.where(rng.random((1_000_000, 1)) < 0.05, 4, 1)
    problem = problems.from_samples(beam, ANGLES, problems.windows([20] * 6, 128))
    radius = np.hypot(*ak.reconstruct(problem.profiles()).sample(1_000_000).T)
    assert np.mean(radius > 8) == pytest.approx(0.05 * np.exp(-2), rel=0.15)


@pytest.mark.parametrize("build", [problems.gaussian, problems.beamlets])
def test_noise_is_fitted_no_further_than_it_should_be(build):
    problem = build()
    noisy = problem.profiles(noise=0.01, seed=1)
    assert min(profile.signal.min() for profile in noisy) < 0
    result = ak.reconstruct(noisy, steps=300)
    assert_allclose(problem.emittance_error(result.covariance), 0, rtol=0, atol=0.015)
    assert np.mean([fit.chi2 for fit in result.fits]) == pytest.approx(1, abs=0.2)
    errors = [
        (f.simulated - s) / s.max() for f, s in zip(result.fits, problem.signals, strict=True)
    ]
    assert np.std(errors) < 0.005  # half the noise


def test_an_outlier_is_named_and_outvoted():
    problem = problems.beamlets()
    profiles = problem.profiles(noise=0.001)
    profiles[7] = replace(profiles[7], position=1.08 * profiles[7].position, name="WS07")
    with pytest.warns(ContradictionWarning, match="WS07"):
        result = ak.reconstruct(profiles, steps=300)
    assert result.contradicting == ("WS07",)
    assert_allclose(problem.emittance_error(result.covariance), 0, rtol=0, atol=0.01)
    assert result.fits[7].measured_size / result.fits[7].simulated_size == pytest.approx(
        1.08, abs=0.01
    )


@pytest.mark.parametrize("method", ["ment-flow", "ment"])
def test_profiles_that_all_disagree_give_a_smooth_compromise(method):
    problem, stretches = two_modes(), [1.05, 0.95, 1.03, 0.94, 1.06, 0.97]
    profiles = [
        replace(p, position=s * p.position + 0.1 * (s - 1))
        for p, s in zip(problem.profiles(0.002), stretches, strict=True)
    ]
    with pytest.warns(ContradictionWarning):
        result = ak.reconstruct(profiles, method)
    honest = ak.reconstruct(problem.profiles(), "ment")
    assert result.relative_entropy == pytest.approx(honest.relative_entropy, abs=0.06)
    assert_allclose(result.covariance, result.moment_covariance, rtol=0, atol=0.01)
    low, high = result.uncertainty().interval("x")
    assert low.emittance < honest.twiss("x").emittance < high.emittance < 1.5 * low.emittance


def test_a_profile_of_another_shape_is_named():
    profiles = problems.from_modes(
        np.zeros((1, 2)), np.eye(2), ANGLES, problems.windows([5] * 6)
    ).profiles()
    odd = problems.from_modes(
        np.array([[0.8, 0], [-0.8, 0]]), 0.36 * np.eye(2), ANGLES[:1], problems.windows([5])
    )
    with pytest.warns(ContradictionWarning, match="profile 6"):
        result = ak.reconstruct(profiles + odd.profiles(), steps=200)
    assert result.twiss().emittance == pytest.approx(1, abs=0.02)


def test_a_diverged_model_is_not_returned(monkeypatch):
    monkeypatch.setattr(flow, "LEARNING_RATE", 30.0)
    with pytest.raises(ValueError, match="diverged"):
        ak.reconstruct(two_modes().profiles(), steps=40)


@pytest.mark.parametrize("rate", [flow.LEARNING_RATE, 30.0])
def test_a_draft_has_the_moments_even_if_it_diverges(monkeypatch, rate):
    monkeypatch.setattr(flow, "LEARNING_RATE", rate)
    problem = two_modes()
    with warnings.catch_warnings(action="ignore", category=ContradictionWarning):
        result = ak.reconstruct(problem.profiles(), "ment", draft=True)
    assert_allclose(problem.emittance_error(result.covariance), 0, rtol=0, atol=5e-3)


def test_the_same_seed_gives_the_same_beam_from_any_thread():
    profiles = two_modes().profiles()

    def beam(seed):
        return ak.reconstruct(profiles, seed=seed, steps=100).sample(100)

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = threadpool_info()
        first, again, other = pool.map(beam, [3, 3, 4])
        assert threadpool_info()[: len(before)] == before
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_progress_is_shown_on_request_and_not_in_logs():
    for progress, shown in ((True, True), (None, False)):
        with redirect_stderr(io.StringIO()) as stream:
            ak.reconstruct(two_modes().profiles(), "ment", progress=progress)
        assert ("step" in stream.getvalue()) == shown


def test_only_networks_need_torch_and_its_absence_names_the_extra():
    script = """
import sys
import numpy as np
import openpmd_axikde as ak
u = np.linspace(-5, 5, 41)
profiles = [ak.Profile(u, np.exp(-u * u / 2), np.eye(2))]
ak.reconstruct(profiles, prior=np.eye(2), steps=50).sample(1)
assert "torch" not in sys.modules
sys.modules["zuko"] = sys.modules["torch"] = None
ak.reconstruct(profiles, "gpsr", prior=np.eye(2))
"""
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert 'pip install ".[tomography]"' in run.stderr.splitlines()[-1]
