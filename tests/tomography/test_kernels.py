"""Laws that the compiled kernels obey."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from openpmd_axikde.tomography.flow import KNOTS, RidgeLearner
from openpmd_axikde.tomography.priors import Gaussian, standard_log_prob
from openpmd_axikde.tomography.projection import Projector

SEEDS = st.integers(0, 10**6)
DIMENSIONS = st.sampled_from([2, 4, 6])


def random_learner(rng, dimension):
    learner = RidgeLearner(rng.standard_normal((9, dimension)), rng)
    walk = np.cumsum(rng.normal(0, 0.01, (len(learner.parameters), KNOTS + 1)), axis=1)
    learner.parameters[:, : KNOTS + 1] = walk
    return learner


@given(SEEDS, DIMENSIONS, st.integers(0, 1200))
def test_the_inverse_flow_finds_the_density_of_the_forward_one(seed, dimension, count):
    rng = np.random.default_rng(seed)
    flow = random_learner(rng, dimension).model()
    points, log_density = flow.transform(rng.normal(0, 2, (count, dimension)))
    assert_allclose(flow.log_prob(points), log_density, rtol=0, atol=2e-3)


@pytest.mark.parametrize("dimension", [2, 4, 6])
def test_the_density_has_the_jacobian_of_the_map(dimension):
    rng = np.random.default_rng(0)
    flow, base = random_learner(rng, dimension).model(), rng.standard_normal((50, dimension))
    steps = 3e-3 * np.eye(dimension)
    columns = [(flow.transform(base + s)[0] - flow.transform(base - s)[0]) / 6e-3 for s in steps]
    expected = standard_log_prob(base) - np.linalg.slogdet(np.stack(columns, axis=-1)).logabsdet
    assert_allclose(flow.transform(base)[1], expected, rtol=0, atol=5e-3)


@pytest.mark.parametrize("dimension", [2, 6])
def test_the_backward_pass_matches_finite_differences(dimension):
    rng = np.random.default_rng(1)
    learner = random_learner(rng, dimension)
    base, weights = rng.standard_normal((700, dimension)), rng.dirichlet(np.ones(700))
    gradient = learner.gradient(np.cos(learner.draw(base)), weights)
    start = learner.parameters.copy()

    def loss(change):
        learner.parameters = start + change
        axes = learner.parameters[:, KNOTS + 1 :]
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        points, log_density = learner.model().transform(base)
        return weights @ (np.sin(points).sum(axis=1) + log_density)

    for part in (slice(KNOTS), slice(KNOTS, KNOTS + 1), slice(KNOTS + 1, None)):
        change = np.zeros(start.shape)
        change[:, part] = 2e-4 * np.sign(gradient[:, part])
        slope = (loss(change) - loss(-change)) / 2
        assert slope == pytest.approx(np.sum(gradient * change), rel=0.02)


def random_projector(rng, turns=0):
    """A profile, a screen and a profile."""
    shapes = np.array([[31, 0], [21, 25], [27, 0]])
    frame = Gaussian(np.zeros(4), np.eye(4))
    return Projector(rng.uniform(-1, 1, (4, 4)), np.array([15.0, 10, 12, 13]), shapes, turns, frame)


def test_binning_matches_a_direct_sum():
    rng = np.random.default_rng(0)
    projector, points, weights = (
        random_projector(rng),
        rng.uniform(-2, 2, (1500, 4)),
        rng.random(1500),
    )
    spline = BSpline.basis_element([-1.5, -0.5, 0.5, 1.5], extrapolate=False)
    first, across, down, last = (
        np.nan_to_num(spline(np.arange(count)[:, None] - position))
        for count, position in zip(
            (31, 21, 25, 27), (points @ projector.gain.T + projector.bias).T, strict=True
        )
    )
    expected = np.r_[first @ weights, (across * weights @ down.T).ravel(), last @ weights]
    assert_allclose(projector(points).masses(weights), expected, rtol=0, atol=1e-3)


@given(SEEDS, st.sampled_from([0, 1, 15]))
def test_the_potential_is_the_adjoint_of_binning_and_has_its_gradient(seed, turns):
    rng = np.random.default_rng(seed)
    projector = random_projector(rng, turns)
    points, weights = rng.normal(0, 1, (200, 4)), rng.random(200)
    points[0] = 1e4  # off every mesh
    nodes, landing = rng.standard_normal(projector.size), projector(points)
    assert weights @ landing.potential(nodes) == pytest.approx(
        nodes @ landing.masses(weights), abs=1e-3
    )
    step = 2e-3 * rng.standard_normal(4)
    change = projector(points + step).potential(nodes) - projector(points - step).potential(nodes)
    assert_allclose(landing.gradient(nodes) @ step, change / 2, rtol=0, atol=3e-4)


def test_lost_particles_stay_on_the_meshes():
    projector = random_projector(np.random.default_rng(0))
    points = np.array([[np.nan] * 4, [1e30] * 4])
    assert projector(points).masses(np.ones(2)).sum() == pytest.approx(6, abs=1e-5)
