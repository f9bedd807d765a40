"""Exact fields of a Gaussian bunch, for the benchmarks and the tests."""

import numpy as np
from scipy.constants import epsilon_0
from scipy.special import elliprd


def gaussian_density(r, z, charge, sigma_r, sigma_z):
    """The density in C/m³ on the mesh r × z; `sigma_r` is the rms size in x and in y."""
    peak = charge / ((2 * np.pi) ** 1.5 * sigma_r**2 * sigma_z)
    return peak * np.outer(np.exp(-0.5 * (r / sigma_r) ** 2), np.exp(-0.5 * (z / sigma_z) ** 2))


def gaussian_fields(r, z, charge, sigma_r, sigma_z, gamma=1.0):
    """Lab-frame phi, Er and Ez on the mesh r × z, from 1/distance as a sum of Gaussians."""
    rest_z, rest_sigma = gamma * np.asarray(z), gamma * sigma_z
    smallest, largest = min(sigma_r, rest_sigma), max(sigma_r, rest_sigma, np.abs(rest_z).max())
    step = 0.1
    width = np.exp(np.arange(np.log(smallest) - 20, np.log(largest) + 20, step))
    across, along = sigma_r**2 + width**2, rest_sigma**2 + width**2
    weight = charge / (epsilon_0 * (2 * np.pi) ** 1.5) * step * width**2 / (across * np.sqrt(along))
    radial = weight * np.exp(-0.5 * r[:, None] ** 2 / across)
    axial = np.exp(-0.5 * rest_z**2 / along[:, None])
    return (
        gamma * radial @ axial,
        gamma * r[:, None] * ((radial / across) @ axial),
        rest_z * ((radial / along) @ axial),
    )


def gaussian_gradient(position, charge, sizes, gamma=1.0):
    """−∇φ in the lab frame, (3, n), of a Gaussian with three rms `sizes`, centred on the origin.

    E is this with its z component over γ², and B is β × this / c.
    """
    stretch = np.array([[1.0], [1.0], [gamma]])
    at, sizes = stretch * position, stretch * np.reshape(sizes, (3, 1))
    step, largest = 0.4, max(sizes.max(), np.abs(at).max())
    field = np.zeros_like(at)
    for width in np.exp(np.arange(np.log(sizes.min()) - 5, np.log(largest) + 4, step)):
        variance = sizes**2 + width**2
        height = np.exp(-0.5 * (at**2 / variance).sum(axis=0)) / np.sqrt(variance.prod())
        field += width**2 * height * at / variance
    return gamma * stretch * field * charge * step / (epsilon_0 * (2 * np.pi) ** 1.5)


def ellipsoid_gradient(position, charge, axes, gamma=1.0):
    """The same inside a uniform ellipsoid with three semi-axes, from Carlson's integral R_D."""
    stretch = np.array([1.0, 1.0, gamma])
    squares = (stretch * axes) ** 2
    slopes = np.array([elliprd(*np.roll(squares, -1 - k)) for k in range(3)])
    return (gamma * stretch**2 * slopes)[:, None] * position * charge / (4 * np.pi * epsilon_0)
