"""The frame of bands and its single-precision maps, against dense algebra."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import openpmd_axikde as ak
from openpmd_axikde import jit
from openpmd_axikde.deposition.filters import AxisPoints
from openpmd_axikde.deposition.pyramid import pyramid
from openpmd_axikde.mesh import tiles


def apply(matrix, values):
    ones = (np.ones(count) for count in values.shape)
    return tiles.untiled(tiles.mapped(matrix, tiles.tiled(values, *ones))).T[:, : values.shape[1]]


@given(rows=st.integers(1, 40), inner=st.integers(1, 40), columns=st.integers(1, 40))
def test_a_sparse_map_is_a_matrix_product(rows, inner, columns):
    random = np.random.default_rng([rows, inner, columns])
    matrix = random.normal(size=(rows, inner)) * (random.random((rows, inner)) < 0.3)
    values = random.normal(size=(inner, columns)) * (random.random((inner, 1)) < 0.5)
    entries = tiles.Entries.of(*np.indices(matrix.shape), matrix)
    found = apply(tiles.sparse_map([entries], inner, rows), values)[:rows]
    np.testing.assert_allclose(found, matrix @ values, rtol=0, atol=1e-5)


@pytest.mark.parametrize("steps", [1, 2, 3, 19, 64, 331])
@pytest.mark.parametrize("offset", [0.0, 0.5])
@pytest.mark.parametrize("kind", ["radial", "bounded", "periodic"])
def test_the_bands_are_a_tight_frame(steps, offset, kind):
    axis = AxisPoints(kind, steps, offset)
    bands = pyramid(axis)
    values = np.random.default_rng(0).normal(size=(axis.points, 20))
    samples = apply(bands.split, values)
    assert np.linalg.norm(samples) == pytest.approx(np.linalg.norm(values), rel=2e-3)
    merged = apply(bands.merge, samples.astype(float))[: axis.points]
    np.testing.assert_allclose(merged, values, rtol=0, atol=1e-2)


def test_threads_share_a_large_mesh_without_changing_a_bit(monkeypatch):
    particles = np.random.default_rng(0).normal(size=(3, 50_000))
    step, results = ak.Depositor(ak.Grid(6.0, -6.0, 6.0, 200, 600)), set()
    for threads in (1, 3):
        monkeypatch.setattr(jit, "thread_count", lambda threads=threads: threads)
        results.add(step(*particles, 1.0).tobytes())
    assert len(results) == 1
