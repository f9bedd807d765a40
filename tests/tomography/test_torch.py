"""Networks, nonlinear maps and torch priors."""

from dataclasses import replace

import numpy as np
import pytest
import tomography_problems as problems
import torch
from numpy.testing import assert_allclose, assert_array_equal

import openpmd_axikde as ak
from openpmd_axikde.tomography import Reconstruction

ANGLES = np.array([problems.rotation(k * np.pi / 5) for k in range(5)])
MODES = np.array([[0.9, 0.4], [-0.9, -0.4]])
PROBLEM = problems.from_modes(MODES, 0.36 * np.eye(2), ANGLES, problems.windows([5] * 5))


@pytest.mark.filterwarnings("ignore::openpmd_axikde.tomography.ContradictionWarning")
@pytest.mark.parametrize(
    "options",
    [{"method": "gpsr", "steps": 300}, {"flow": "nsf", "schedule": "penalty", "steps": 30}],
)
def test_networks_fit_and_are_saved(options, tmp_path):
    state = torch.get_rng_state()
    with torch.no_grad():
        result = ak.reconstruct(PROBLEM.profiles(), batch_size=600, device="cpu", **options)
    assert torch.equal(state, torch.get_rng_state())
    samples = result.sample(30_000)
    gaussian = np.random.default_rng(0).multivariate_normal([0, 0], PROBLEM.covariance, 50_000)
    assert PROBLEM.fit(samples) < PROBLEM.fit(gaussian) / 8
    result.save(tmp_path / "beam.npz")
    assert_array_equal(Reconstruction.load(tmp_path / "beam.npz").sample(99), result.sample(99))
    if "method" in options:
        assert result.relative_entropy is None
        with pytest.raises(ValueError, match="no density"):
            result.log_prob(samples)
    else:
        # The mean of reference/density over the density's own samples is 1.
        reference = ak.reconstruct(PROBLEM.profiles(), "ment").log_prob(samples[:2000])
        assert np.exp(reference - result.log_prob(samples[:2000])).mean() == pytest.approx(
            1, abs=0.03
        )


def test_a_missing_device_is_named():
    with pytest.raises(ValueError, match="abacus"):
        ak.reconstruct(PROBLEM.profiles(), "gpsr", device="abacus")


def test_the_penalty_schedule_trains_the_fast_flow():
    result = ak.reconstruct(PROBLEM.profiles(), schedule="penalty", steps=300)
    assert PROBLEM.fit(result.sample(300_000)) < 6e-4


def sextupole(strength, angle):
    def track(points):
        x, xp = 1e3 * points.T
        xp = xp - strength * x**2
        return 1e-3 * torch.stack([np.cos(angle) * x + np.sin(angle) * xp, xp], dim=1)

    return track


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["ment-flow", "ment"])
def test_a_sextupole_scan(method):
    rng = np.random.default_rng(0)
    beam = 1e-3 * (rng.choice(MODES, 500_000) + rng.normal(0, 0.6, (500_000, 2)))
    edges = 1e-3 * np.linspace(-8, 8, 81)
    maps = [sextupole(k, angle) for k in (-0.3, 0.3) for angle in (0.3, 1.3, 2.3)]

    def signals(points):
        return [np.histogram(track(torch.tensor(points))[:, 0], edges)[0] for track in maps]

    centres = (edges[1:] + edges[:-1]) / 2
    profiles = [
        ak.Profile(centres, s, m, dimension=2) for s, m in zip(signals(beam), maps, strict=True)
    ]
    result = ak.reconstruct(profiles, method, steps=300)
    assert_allclose(result.covariance, np.cov(beam.T), rtol=0, atol=0.015e-6)
    assert_allclose(result.mean, 0, rtol=0, atol=1e-5)
    assert_allclose(signals(result.sample(500_000)), signals(beam), rtol=0, atol=1200)
    if method == "ment":
        error = result.uncertainty().std("x").emittance / result.twiss().emittance
        assert 3e-4 < error < 1e-2
        with pytest.raises(ValueError, match="code is never saved"):
            result.save("unused.npz")


def test_a_linear_map_gives_the_beam_of_its_matrix():
    profiles = PROBLEM.profiles()
    mapped = [replace(p, matrix=lambda x, m=p.matrix: x @ torch.tensor(m).T) for p in profiles[1:]]
    expected, found = (ak.reconstruct(p, "ment") for p in (profiles, profiles[:1] + mapped))
    points = expected.sample(500)
    assert np.std(found.log_prob(points) - expected.log_prob(points)) < 0.02


@pytest.mark.parametrize(
    ("track", "options", "message"),
    [
        (lambda x: x, {}, "dimension"),
        (lambda x: x.detach(), {"dimension": 2}, "differentiable"),
        (lambda x: x[:, 0], {"dimension": 2}, "same shape"),
    ],
)
def test_a_bad_map_is_named(track, options, message):
    with pytest.raises(ValueError, match=f"profile 0.*{message}"):
        ak.reconstruct([replace(PROBLEM.profiles()[0], matrix=track, **options)])


def test_a_torch_distribution_is_a_prior():
    prior = torch.distributions.MultivariateNormal(
        torch.tensor([0, 3.0]), torch.diag(torch.tensor([1, 4.0]))
    )
    result = ak.reconstruct(PROBLEM.profiles()[:1], prior=prior, steps=200)
    assert_allclose(result.mean, [0, 3], rtol=0, atol=0.03)
    assert_allclose(result.covariance, np.diag([1.17, 4]), rtol=0, atol=0.08)


def test_a_collective_map_is_refused():
    cheetah = pytest.importorskip("cheetah")
    length = torch.tensor(1.0, dtype=torch.float64)
    segment = cheetah.Segment([cheetah.SpaceChargeKick(length, dtype=torch.float64)])

    def kick(points):
        beam = cheetah.ParticleBeam(
            torch.cat([points, torch.ones_like(points[:, :1])], dim=1),
            energy=5e6 * length,
            particle_charges=torch.full_like(points[:, 0], 1e-11 / len(points)),
            dtype=torch.float64,
        )
        return segment.track(beam).particles[:, :6]

    def self_focusing(points):
        return points / (1 + points.detach().std())

    for function, dimension in ((kick, 6), (self_focusing, 2)):
        profile = replace(PROBLEM.profiles()[0], matrix=function, dimension=dimension)
        with pytest.raises(ValueError, match="collective element"):
            ak.reconstruct([profile])
