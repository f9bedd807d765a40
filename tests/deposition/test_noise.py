"""The noise model and the lattice tests that the estimators share, on beams built to be known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import openpmd_axikde as ak
from openpmd_axikde.mesh.binning import bin_particles
from openpmd_axikde.mesh.lattices import even_picks, lattice_steps, pitch_of
from openpmd_axikde.mesh.noise import excess_by_scale

GRID = ak.Grid(1.2, -0.2, 1.2, 129, 257)


@pytest.mark.parametrize("copies", [1, 2, 8])
@pytest.mark.parametrize("axis", [0, 1])
def test_copies_raise_the_noise_at_every_scale_and_an_edge_at_none(copies, axis):
    square, z = np.tile(np.random.default_rng(0).random((2, 200_000)), copies)
    excess = excess_by_scale(*bin_particles(np.sqrt(square), None, z, 1.0, GRID).sums, axis)
    np.testing.assert_allclose(excess, copies, rtol=0.35 * (copies > 1), atol=0)


@given(count=st.integers(0, 10**9), most=st.integers(1, 300))
def test_picks_are_distinct_and_in_range(count, most):
    picks = even_picks(count, most)
    assert len(np.unique(picks)) == min(count, most)
    assert np.all((picks >= 0) & (picks < count))


def test_a_lattice_is_told_from_mirrored_particles():
    r, z, angle = (a.ravel() for a in np.mgrid[0.05:2:0.1, 0:3:0.03, 0:4])
    steps = lattice_steps(r * np.cos(angle), r * np.sin(angle), z)
    np.testing.assert_allclose(steps, (0.1, 0.03), rtol=1e-9, atol=0)
    assert pitch_of(z) == pytest.approx(0.03, abs=1e-12)
    x, y, z = np.tile(np.random.default_rng(0).normal(size=(3, 50)), 4)
    assert lattice_steps(x, y, z) is None
    assert pitch_of(z) == 0
