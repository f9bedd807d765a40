"""The Gaussians of the profile model, against SciPy's densities and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from openpmd_axikde.profiles.mixture import Mixture
from openpmd_axikde.profiles.noise import Threshold


@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_values_and_derivatives(dimension, seed):
    rng = np.random.default_rng(seed)
    mixture, points = (
        Mixture(rng.normal(0, 0.5, (3, 3 * dimension))),
        rng.normal(size=(dimension, 20)),
    )
    root = rng.normal(0, 0.4, (dimension, dimension))
    blur = root @ root.T
    expected = sum(
        np.exp(row[0]) * multivariate_normal(centre, own @ own.T + blur).pdf(points.T)
        for row, centre, own in zip(mixture.parameters, mixture.centres, mixture.roots, strict=True)
    )
    total, slopes = mixture.linearised(points, blur)
    assert_allclose(total, expected * (2 * np.pi) ** (dimension / 2), rtol=0, atol=1e-12)
    differences = approx_fprime(
        mixture.parameters.ravel(),
        lambda flat: Mixture(flat.reshape(3, -1)).values(points, blur).sum(axis=0),
    )
    assert_allclose(slopes, differences.T, rtol=0, atol=1e-5)


@pytest.mark.parametrize("floor", [0.0, 0.05])
def test_the_mean_reading_under_a_threshold_is_that_of_random_pixels(floor):
    signal = np.linspace(0, 0.1, 11)
    pixels = np.random.default_rng(0).normal(signal, 0.01, (200_000, len(signal)))
    reading, _ = Threshold(0.05, floor, 0.01).reading(signal, 0 * signal)
    assert_allclose(reading, np.where(pixels < 0.05, floor, pixels).mean(axis=0), rtol=0, atol=2e-4)
