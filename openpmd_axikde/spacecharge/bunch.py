"""A bunch: its moments, its own coordinates, and which particles belong to it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..jit import inline, kernel
from ..mesh.placement import Affine, Point, mapped

# Membership of a bunch falls from 1 to 0 between these many rms sizes from its centroid.
CORE, REACH = 4.75, 5.5
ANY_ENERGY = (-2e100, -1e100, 1e100, 2e100)
FLATTEST = 1e4  # the long transverse size over the short one
THINNEST = 1e-9  # the length of a sheet of charge, over its width
# A bunch whose variances at rest differ by less than this share has no axis of its own.
_SPHERICAL = 0.3


class Window(NamedTuple):
    """The region of a bunch, in position and in a fourth coordinate that stands for energy."""

    affine: Affine  # to rms sizes
    limits: tuple[float, ...]  # where membership starts, is full, starts to fall, and ends


@dataclass(eq=False)
class Bunch:
    """The moments of a bunch, and the coordinates in which it is round, upright and of unit size.

    Those are matrix·(x − centre), with matrix = diag(Σ⊥^(−1/2), 1/σz)·turn. `turn` is a rotation in
    the rest frame that takes z to the bunch's own axis, so it leaves Poisson's equation as it is.
    `sizes` are the rms sizes in m along the long and the short transverse axis and the own z, and
    `tilt` is the angle in rad from the x axis to the long one.
    """

    centre: Point  # m
    covariance: Floats  # (3, 3), m², in the lab frame
    u: float = 0.0  # the mean pz/mc
    u_limits: tuple[float, ...] = ANY_ENERGY  # as in a Window
    upright: bool = False  # keep the lab's z axis

    def __post_init__(self) -> None:
        frame = _own_frame(self.covariance, math.hypot(1, self.u), self.upright)
        self.turn, self.matrix, self.sizes, self.tilt = frame
        self.affine = Affine.of(self.centre, self.matrix)

    @property
    def aspect(self) -> float:
        """The long transverse size over the short one."""
        return self.sizes[0] / self.sizes[1]

    @property
    def axes(self) -> Floats:
        """The rotation from the turned x, y and z to the long, the short and the z axis, (3, 3)."""
        cos, sin = math.cos(self.tilt), math.sin(self.tilt)
        return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])

    def offsets(self, x: Floats, y: Floats, z: Floats) -> Floats:
        """Positions from the centre in m, (3, n)."""
        return np.array([x, y, z]) - np.array(self.centre)[:, None]

    def window(self, mc: float) -> Window:
        """For kernels whose fourth coordinate is pz = mc·u."""
        return Window(self.affine, tuple(mc * limit for limit in self.u_limits))

    def membership(self, columns: list[Floats], mc: float) -> Floats:
        """How much each of the particles x, y, z, pz, … belongs to the bunch, from 0 to 1, (n,)."""
        x, y, z, pz = columns[:4]
        return _memberships(self.window(mc), x, y, z, pz)


@kernel
def _own_frame(
    covariance: Floats, gamma: float, upright: bool
) -> tuple[Floats, Floats, Point, float]:
    """`turn`, `matrix`, `sizes` and `tilt` of a Bunch."""
    turn, moments = np.eye(3), covariance.copy()
    for step in range(0 if upright else 4):  # twice about each transverse axis
        rotation = _jacobi_rotation(moments, gamma, _tilt(moments) + step % 2 * np.pi / 2)
        turn = _product(rotation, turn)
        moments = _product(rotation, _product(rotation, moments).T.copy())

    xx, xy, yy, tilt = moments[0, 0], moments[0, 1], moments[1, 1], _tilt(moments)
    mean, half = max((xx + yy) / 2, 0.0), math.hypot((xx - yy) / 2, xy)
    long = math.sqrt(mean + half)
    short = max(math.sqrt(max(mean - half, 0.0)), long / FLATTEST)
    length = max(math.sqrt(max(moments[2, 2], 0.0)), THINNEST * long)
    mean, half = (1 / long + 1 / short) / 2, (1 / long - 1 / short) / 2
    cos, sin = half * math.cos(2 * tilt), half * math.sin(2 * tilt)
    scaling = np.array(((mean + cos, sin, 0.0), (sin, mean - cos, 0.0), (0.0, 0.0, 1 / length)))
    return turn, _product(scaling, turn), (long, short, length), tilt


@inline
def _tilt(moments: Floats) -> float:
    return math.atan2(2 * moments[0, 1], moments[0, 0] - moments[1, 1]) / 2


@kernel
def _jacobi_rotation(moments: Floats, gamma: float, azimuth: float) -> Floats:
    """The least rotation at rest that frees z of its correlation with the axis at this azimuth.

    Its angle has tan 2α = 2·mixed/(along − across), and fades to zero for a sphere.
    """
    x, y = math.cos(azimuth), math.sin(azimuth)
    across = x * x * moments[0, 0] + 2 * x * y * moments[0, 1] + y * y * moments[1, 1]
    along, mixed = gamma**2 * moments[2, 2], gamma * (x * moments[0, 2] + y * moments[1, 2])
    doubt = _SPHERICAL**2 * max(across * along - mixed**2, 0.0)
    angle = math.atan2(2 * mixed * (along - across), (along - across) ** 2 + doubt) / 2
    less, sin = math.cos(angle) - 1, math.sin(angle)
    return np.array(
        (
            (1 + x * x * less, x * y * less, -x * sin * gamma),
            (x * y * less, 1 + y * y * less, -y * sin * gamma),
            (x * sin / gamma, y * sin / gamma, 1 + less),
        )
    )


@kernel
def _product(left: Floats, right: Floats) -> Floats:
    result = np.zeros((3, 3))  # `@` would make numba load SciPy's BLAS
    for i, j, k in np.ndindex(3, 3, 3):
        result[i, j] += left[i, k] * right[k, j]
    return result


@inline
def membership(window: Window, x: float, y: float, z: float, w: float) -> float:
    """From 0 to 1, at this position in m and this fourth coordinate."""
    a, b, c = mapped(window.affine, x, y, z, np.float64)
    return membership_at(window.limits, max(a * a + b * b, c * c), w)


@inline
def membership_at(limits: tuple[float, ...], square: float, w: float) -> float:
    """The same from the larger of r² and z² in the bunch's own coordinates."""
    lowest, low, high, highest = limits
    inside = (REACH**2 - square) / (REACH**2 - CORE**2)
    above, below = (w - lowest) / (low - lowest), (highest - w) / (highest - high)
    return max(min(min(inside, 1.0), min(above, below)), 0.0)


@kernel
def _memberships(window: Window, x: Floats, y: Floats, z: Floats, w: Floats) -> Floats:
    members = np.empty(len(x))
    for n in range(len(x)):
        members[n] = membership(window, x[n], y[n], z[n], w[n])
    return members
