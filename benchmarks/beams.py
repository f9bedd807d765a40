"""Test beams whose exact cell averages are known, with random or quiet starts.

Each beam is a table of densities on a fine mesh over r ≤ 5, |z| ≤ 5. The table is the truth: it is
sampled exactly, and averaged exactly over the cells of any mesh whose faces it shares.
"""

from functools import cache, lru_cache

import numpy as np
from scipy.stats import qmc

import openpmd_axikde as ak

FINE = ak.Grid(5.0, -5.0, 5.0, 1024, 2048, centering="cell")
_R_FACES = np.linspace(0, 5, FINE.nr + 1)
_RINGS = np.diff(_R_FACES**2)


def _bell(r, z, width, length):
    return np.exp(-0.5 * (r / width) ** 2 - 0.5 * (z / length) ** 2) / (width**2 * length)


SMOOTH = {
    "Gaussian": lambda r, z: _bell(r, z, 1, 1),
    "core and halo": lambda r, z: 0.8 * _bell(r, z, 0.6, 0.8) + 0.2 * _bell(r, z, 1.6, 1.4),
    "hollow": lambda r, z: np.exp(-0.5 * ((r - 1.4) / 0.35) ** 2 - 0.5 * z**2),
    "trumpet": lambda r, z: _bell(r, z, 0.9 + 0.45 * np.tanh(z), 1),
    "driver and witness": lambda r, z: 3 * _bell(r, z - 1, 1, 0.8) + _bell(r, z + 2, 0.4, 0.35),
}
ROUGH = {
    "uniform cylinder": lambda r, z: (r < 2.02) & (np.abs(z) < 1.74),
    "uniform ellipsoid": lambda r, z: r**2 + z**2 < 5,
    "cone": lambda r, z: (r < 0.6 * (z + 2.5)) & (z < 1.6),
    "microbunched": lambda r, z: _bell(r, z, 1, 1) * (1 + 0.5 * np.cos(18 * z)),
    "curved ripples": lambda r, z: _bell(r, z, 1, 1) * (1 + 0.3 * np.cos(7 * z + 2 * r**2)),
    "pencil": lambda r, z: _bell(r, z, 0.12, 1.2),
    "spike": lambda r, z: 0.9 * _bell(r, z, 1, 1) + 0.1 * _bell(r, z - 0.7, 0.15, 0.05),
}
SHAPES = SMOOTH | ROUGH


def _random_part(random):
    """A bell, ring, cylinder, pipe, funnel, bunch train or halo, of random size and place."""
    kind = random.integers(7)
    width, length = np.exp(random.uniform(np.log(0.12), np.log([1.5, 2])))
    centre, radius, slope, wavenumber = random.uniform([-2.5, 0.5, -1, 2], [2.5, 3.5, 1, 14])
    r, z = FINE.r[:, None], FINE.z - centre
    within = np.abs(z) < 1.5 * length
    part = [
        lambda: _bell(r, z, width, length),
        lambda: _bell(r - radius, z, width / 2, length),
        lambda: (r < 2 * width) & within,
        lambda: (np.abs(r - radius) < 0.7 * width) & within,
        lambda: _bell(r - radius - slope * z, z, width / 2, length),
        lambda: _bell(r, z, width, length + 0.7) * (1 + slope * np.cos(wavenumber * z)),
        lambda: (1 + (r / width) ** 2 + (z / length) ** 2) ** -2,
    ][kind]()
    return part * np.exp(random.uniform(-3, 0)) / (part * r).sum()


def _smooth_part(random):
    """A bell or a ring that may flare along z, of the sizes that the named smooth beams have."""
    width, length = np.exp(random.uniform(np.log(0.4), np.log(1.3), 2))
    centre, flare, radius = random.uniform([-1, -0.4, 0.5], [1, 0.4, 1.5])
    r, z = FINE.r[:, None], FINE.z - centre
    scale = 1 + flare * np.tanh(z)
    offset = radius * (random.random() < 0.25)
    part = sum(_bell(r / scale - side * offset, z, width, length) for side in (1, -1)) / scale**2
    return part * np.exp(random.uniform(-1.5, 0)) / (part * r).sum()


def _density(shape):
    """A name stands for one of SHAPES, and a number for a random mixture.

    That is of up to three harsh parts or, for a negative number, of one or two smooth ones.
    """
    if shape in SHAPES:
        return SHAPES[shape](FINE.r[:, None], FINE.z)
    random = np.random.default_rng([abs(shape), 1] if shape < 0 else shape)
    if shape < 0:
        return sum(_smooth_part(random) for _ in range(random.integers(1, 3)))
    return sum(_random_part(random) for _ in range(random.integers(1, 4)))


def mesh(nr, nz):
    return ak.Grid(5.0, -5.0, 5.0, nr, nz)


@lru_cache(maxsize=16)
def _table(shape):
    """The share of the charge in each fine cell, and its running sum along r, slice by slice."""
    share = _density(shape) * _RINGS[:, None]
    share /= share.sum()
    return share, np.concatenate([[0], np.cumsum(share.T)])


def sample(shape, count, seed, start="random"):
    """x, y, z of `count` particles; `start` is "random", "Halton" or "Sobol"."""
    if start == "random":
        unit = np.random.default_rng(seed).random((count, 3))
    elif start == "Halton":
        unit = qmc.Halton(3, seed=seed).random(count)
    else:
        unit = qmc.Sobol(3, seed=seed).random_base2((count - 1).bit_length())[:count]
    running = _table(shape)[1]
    slices = running[:: FINE.nr]
    column = np.interp(unit[:, 0] * running[-1], slices, np.arange(FINE.nz + 1))
    j = np.minimum(column.astype(int), FINE.nz - 1)
    level = slices[j] + unit[:, 1] * (slices[j + 1] - slices[j])
    row = np.interp(level, running, np.arange(len(running))) - j * FINE.nr
    r = np.sqrt(np.interp(row, np.arange(FINE.nr + 1), _R_FACES**2))
    angle = 2 * np.pi * unit[:, 2]
    return r * np.cos(angle), r * np.sin(angle), -5 + column * FINE.dz


@cache
def cell_averages(shape, grid):
    """The exact mean density of a unit charge over the cell around each point, (nr, nz)."""
    rows = np.abs(FINE.r - grid.r[:, None]) < grid.dr / 2
    columns = np.abs(FINE.z - grid.z[:, None]) < grid.dz / 2
    volumes = np.outer(rows @ (np.pi * _RINGS), columns.sum(axis=1) * FINE.dz)
    return rows @ _table(shape)[0] @ columns.T / volumes
