"""A bunch: its moments, its own coordinates, and which particles belong to it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, as_columns, plain
from ..jit import inline, kernel

# Membership of a bunch falls from 1 to 0 between these many rms sizes from its centroid.
CORE, REACH = 4.75, 5.5
_CHUNK = 2**16
ANY_ENERGY = (-2e100, -1e100, 1e100, 2e100)
FLATTEST = 1e4
THINNEST = 1e-9  # the length of a sheet of charge, over its width
# A bunch whose variances at rest differ by less than this share has no axis of its own.
_SPHERICAL = 0.3


class Window(NamedTuple):
    """A centre, the rows of the map to unit sizes, and the limits of a fourth coordinate."""

    x: float
    y: float
    z: float
    xx: float
    xy: float
    xz: float
    yx: float
    yy: float
    yz: float
    zx: float
    zy: float
    zz: float
    lowest: float
    low: float
    high: float
    highest: float


@dataclass(frozen=True, eq=False)
class Bunch:
    """The moments of a bunch, and the coordinates in which it is round, upright and of unit size.

    Those are diag(A, 1/σz)·turn·(x − centre). `turn` is a rotation in the rest frame that takes z
    to the bunch's own axis, so it leaves Poisson's equation as it is. A = Σ⊥^(−1/2) follows it.
    """

    centre: tuple[float, float, float]  # m
    covariance: Floats  # (3, 3), m², in the lab frame
    u: float = 0.0  # the mean pz/mc
    u_limits: tuple[float, ...] = ANY_ENERGY  # where membership starts, is full and ends
    upright: bool = False  # keep the lab's z axis

    @cached_property
    def _frame(self) -> tuple[Floats, Floats, tuple[float, float, float], float]:
        return _own_frame(self.covariance, math.hypot(1, self.u), self.upright)

    @property
    def turn(self) -> Floats:
        """(3, 3), with the determinant 1."""
        return self._frame[0]

    @property
    def matrix(self) -> Floats:
        """The whole map from x − centre to the bunch's own coordinates, (3, 3), 1/m."""
        return self._frame[1]

    @property
    def sizes(self) -> tuple[float, float, float]:
        """The rms sizes along the long and the short transverse axis, and along its own z, m."""
        return self._frame[2]

    @property
    def tilt(self) -> float:
        """The angle from the x axis to the long axis, rad."""
        return self._frame[3]

    @property
    def aspect(self) -> float:
        """The long transverse size over the short one."""
        return self.sizes[0] / self.sizes[1]

    @cached_property
    def affine(self) -> tuple[float, ...]:
        """The centre, then the rows of `matrix`."""
        return *self.centre, *self.matrix.ravel().tolist()

    def window(self, mc: float = 1.0) -> Window:
        """For kernels whose fourth coordinate is mc·u."""
        return Window._make([*self.affine, *(mc * limit for limit in self.u_limits)])

    def membership(self, x: ArrayLike, y: ArrayLike, z: ArrayLike, u: ArrayLike) -> Floats:
        """How much each particle belongs to the bunch, from 0 to 1, (n,)."""
        columns = [plain(column) for column in as_columns(x=x, y=y, z=z, u=u, weight=1.0)]
        return self.member_weights(columns, 1.0)

    def member_weights(self, columns: list[Floats], mc: float) -> Floats:
        """weight × membership of the particles x, y, z, pz, weight."""
        x, y, z, pz, weight = columns
        return _weigh_members(self.window(mc), x, y, z, pz, weight)


def modes_needed(aspect: float, offset: float = 0.0) -> int:
    """How many modes a round mesh needs for about 1% of the field of a Gaussian beam.

    `aspect` is its long rms size over its short one, `offset` the distance from its centroid to
    the mesh's axis in rms sizes. Mode 2n of an oval beam falls as ((aspect − 1)/(aspect + 1))ⁿ.
    """
    ratio = min((aspect - 1) / (aspect + 1), 0.999)
    oval = 2 * math.floor(math.log(0.015) / math.log(ratio)) if ratio > 0 else 0
    shifted = math.ceil(3 * min(offset, 100) * math.sqrt(aspect)) + 1 if offset > 0.015 else 0
    return 1 + oval + shifted


def chunks(count: int, size: int = _CHUNK) -> list[slice]:
    """Slices that cover `count` particles."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@kernel
def _own_frame(
    covariance: Floats, gamma: float, upright: bool
) -> tuple[Floats, Floats, tuple[float, float, float], float]:
    """`turn`, `matrix`, `sizes` and `tilt` of a Bunch."""
    turn, moments = np.eye(3), covariance.copy()
    # Jacobi's rotations between z and each transverse axis.
    for step in range(0 if upright else 4):
        angle = math.atan2(2 * moments[0, 1], moments[0, 0] - moments[1, 1]) / 2
        axis = np.array([math.cos(angle), math.sin(angle)])
        if step % 2:
            axis[0], axis[1] = -axis[1], axis[0]
        across = axis[0] ** 2 * moments[0, 0] + axis[1] ** 2 * moments[1, 1]
        across += 2 * axis[0] * axis[1] * moments[0, 1]
        along = gamma**2 * moments[2, 2]
        mixed = gamma * (axis[0] * moments[0, 2] + axis[1] * moments[1, 2])
        doubt = _SPHERICAL**2 * max(across * along - mixed**2, 0.0)
        angle = math.atan2(2 * mixed * (along - across), (along - across) ** 2 + doubt) / 2
        rotation = np.eye(3)
        rotation[2, 2] = math.cos(angle)
        for i in range(2):
            rotation[i, 2] = -axis[i] * math.sin(angle) * gamma
            rotation[2, i] = axis[i] * math.sin(angle) / gamma
            for j in range(2):
                rotation[i, j] += axis[i] * axis[j] * (math.cos(angle) - 1)
        turn = _product(rotation, turn)
        moments = _product(rotation, _product(rotation, moments).T.copy())

    xx, xy, yy = moments[0, 0], moments[0, 1], moments[1, 1]
    mean, half = max((xx + yy) / 2, 0.0), math.hypot((xx - yy) / 2, xy)
    long, tilt = math.sqrt(mean + half), math.atan2(2 * xy, xx - yy) / 2
    short = max(math.sqrt(max(mean - half, 0.0)), long / FLATTEST)
    length = max(math.sqrt(max(moments[2, 2], 0.0)), THINNEST * long)
    mean, half = (1 / long + 1 / short) / 2, (1 / long - 1 / short) / 2
    scaling = np.zeros((3, 3))
    scaling[0, 0], scaling[1, 1] = (
        mean + half * math.cos(2 * tilt),
        mean - half * math.cos(2 * tilt),
    )
    scaling[0, 1] = scaling[1, 0] = half * math.sin(2 * tilt)
    scaling[2, 2] = 1 / length
    return turn, _product(scaling, turn), (long, short, length), tilt


@kernel
def _product(left: Floats, right: Floats) -> Floats:
    result = np.zeros((3, 3))  # `@` would make numba load SciPy's BLAS
    for i in range(3):
        for k in range(3):
            for j in range(3):
                result[i, j] += left[i, k] * right[k, j]
    return result


@inline
def membership(window: Window, dx: float, dy: float, dz: float, w: float) -> float:
    """From 0 to 1, at these distances from the centre and this fourth coordinate."""
    a = window.xx * dx + window.xy * dy + window.xz * dz
    b = window.yx * dx + window.yy * dy + window.yz * dz
    c = window.zx * dx + window.zy * dy + window.zz * dz
    return membership_at(window, max(a * a + b * b, c * c), w)


@inline
def membership_at(window: Window, square: float, w: float) -> float:
    """The same from the larger of r² and z² in the bunch's own coordinates."""
    inside = (REACH**2 - square) / (REACH**2 - CORE**2)
    above = (w - window.lowest) / (window.low - window.lowest)
    below = (window.highest - w) / (window.highest - window.high)
    return max(min(min(inside, 1.0), min(above, below)), 0.0)


@kernel
def _weigh_members(
    window: Window, x: Floats, y: Floats, z: Floats, w: Floats, weight: Floats
) -> Floats:
    members = np.empty(len(x))
    for n in range(len(x)):
        dx, dy, dz = x[n] - window.x, y[n] - window.y, z[n] - window.z
        members[n] = weight[n] * membership(window, dx, dy, dz, w[n])
    return members
