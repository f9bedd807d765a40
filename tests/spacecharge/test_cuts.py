"""Only a bunch that is really bent or clumpy is cut: a cut costs time, and adds noise to Ez."""

import numpy as np
import pytest

from openpmd_axikde.arrays import plain
from openpmd_axikde.spacecharge.clumps import find_clumps
from openpmd_axikde.spacecharge.cuts import cut_share
from openpmd_axikde.spacecharge.groups import Macroparticles, Options, densest_group

SHAPES = {
    "Gaussian": lambda x, y, z: (3 * x, y, 10 * z),
    "leaning": lambda x, y, z: (x + 20 * z, y, 10 * z),
    "hollow": lambda x, y, z: (x / np.hypot(x, y), y / np.hypot(x, y), z),
    "cone": lambda x, y, z: (x * np.exp(z / 2), y * np.exp(z / 2), z),
    "sheet": lambda x, y, z: (x, y, 0 * z),
    "twins": lambda x, y, z: (x + 2 * np.sign(x), y, z),
}


def share(position):
    zero, weight = plain(0 * position[0]), plain(0 * position[0] + 1)
    particles = Macroparticles(tuple(map(plain, position)), (zero,) * 3, weight, 1.0, 1.0)
    group = densest_group(particles, Options(*[None] * 7), None, whole=False)
    return cut_share(group, find_clumps(group).beyond, 0)[0]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("count", [140, 300, 1000, 5000])
def test_a_straight_bunch_stays_whole(shape, count):
    samples = np.random.default_rng(0).normal(size=(20, 3, count))
    assert not any(share(SHAPES[shape](*sample)) for sample in samples)


def test_cutting_fades_in_with_the_bend():
    x, y, z = np.random.default_rng(0).normal(size=(3, 1000))
    shares = [share((x + bend * z * z, y, 10 * z)) for bend in np.linspace(0, 4, 81)]
    assert shares[0] == 0 and shares[-1] == 1
    assert np.abs(np.diff(shares)).max() < 0.1
