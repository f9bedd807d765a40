"""Running moments against NumPy's weighted average and covariance of all particles at once."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from openpmd_axikde.beam.moments import RunningMoments


@given(st.integers(0, 99), st.lists(st.integers(0, 20_000), max_size=4), st.floats(0, 1e7))
def test_any_pieces_at_any_distance_give_the_same_moments(seed, cuts, distance):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(3, 3)) @ rng.normal(size=(3, 20_000)) + distance
    weight = rng.uniform(0, 9, 20_000)
    table[:, 0], weight[0] = 1e20, 0.0  # a particle of no weight has no say
    moments = RunningMoments(3)
    for piece in np.split(np.arange(20_000), sorted(cuts)):
        moments.add(table[:, piece], weight[piece])
    table, weight = table[:, 1:], weight[1:]
    assert_allclose(moments.mean, np.average(table, 1, weight), rtol=1e-13, atol=1e-12)
    assert_allclose(moments.covariance, np.cov(table, aweights=weight, ddof=0), rtol=0, atol=1e-11)


def test_equal_values_have_an_exact_mean_and_no_spread():
    moments = RunningMoments.of([np.full(999, 0.1)], np.linspace(1, 2, 999))
    assert (moments.mean.item(), moments.covariance.item()) == (0.1, 0.0)
