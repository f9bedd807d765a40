"""Poisson's equation in open space, in the coordinates that make a bunch round.

With X = A·(x − centroid) and A = Σ^(−1/2), any bunch of nested ellipses is the single mode m = 0,
however flat it is, and so is as quiet as a round one. The flatness moves into the operator, which
is still diagonal in plane waves exp(ik·X) of direction ψ:

    (k²·|A e_ψ|² − ∂²/∂z²/γ²)·φ̂ = ρ̂/ε₀.

A Hankel transform takes each mode to k, and a sum over the modes to ψ:

    ρ̂(k, ψ) = Σ_m (−i)^m·(cos mψ or sin mψ)·∫ ρ_m(r)·J_m(kr)·2πr dr.

Each wave is solved exactly along z, and the same steps in reverse give the modes of −∇φ. As φ is
real, half a turn of ψ is enough, and the real and imaginary parts are kept side by side.
"""

import math
from bisect import bisect
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from ..arrays import Floats
from ..constants import epsilon_0
from ..grid import Grid
from ..mesh.harmonics import harmonics, orders
from .axial import falling_slope, mirrored, sharpened, solve_open
from .bunch import Bunch

# Wavenumbers are evenly spaced, but below a few steps they fall by this factor of e each.
_LOG_STEP = 0.8
_LOWEST = 1e-14
# Waves this much longer than the bunch in its rest frame add nothing to the field.
_LONGEST = 50.0
# At each of these aspect ratios the field needs two more modes.
_OVALITIES = (1.02, 1.3, 2.2, 5.0)
# Linear binning, and likewise linear interpolation, adds this much of the second difference.
_BLUR = 1 / 12


class Quadrature(NamedTuple):
    """How many terms each of the solver's sums has."""

    components: int  # of the field
    wavenumbers: int
    even: int  # directions in a quadrant that resolve the harmonics
    peaked: int  # and those that resolve the operator of a flat bunch


class BunchSolver:
    """The linear map from the modes of a bunch's density to the modes of −∇φ in the lab frame.

    `grid` is in the bunch's own coordinates, and −∇φ along its turned axes. The density is in C per
    unit volume of the grid, with `components` components. `gap` is the distance in m from the grid
    to a cathode. A coasting beam has the `length` in m that its charge fills.
    """

    def __init__(
        self,
        grid: Grid,
        bunch: Bunch,
        gamma: float,
        components: int,
        gap: float | None = None,
        length: float | None = None,
        quadrature: Quadrature | None = None,
    ) -> None:
        long, short, self._length = bunch.sizes
        self._coasting = length is not None
        self._length = length or self._length
        self._grid, self._gap = grid, gap
        # The transverse field of a longer bunch is that of an endless one.
        extent = _LONGEST if length else max(gamma * (self._length + (gap or 0.0)) / long, 1.0)
        self.quadrature = terms = quadrature or _quadrature(grid, bunch.aspect, extent, components)
        self.components, kept = terms.components, terms.wavenumbers
        k, to_waves, from_waves = _hankel(grid.nr, grid.r_max, components, self.components)
        self._to_waves, self._from_waves = to_waves[..., :kept], from_waves[..., :kept]

        psi, steps = _directions(bunch.aspect, terms.even, terms.peaked)
        angles = psi + bunch.tilt
        wave = np.exp(1j * bunch.tilt) * (np.cos(psi) / long + 1j * np.sin(psi) / short)  # A e_ψ
        stretch = 1.0 if length else gamma * self._length * grid.dz
        self._k = stretch * np.outer(k[:kept], np.tile(np.abs(wave), 2)).ravel()

        # From the modes to the directions, and back to the modes of the three slopes.
        m = orders(self.components)
        phases = 1j ** m[:, None] * harmonics(angles, self.components)
        scale = stretch**2 / (epsilon_0 * long * short * self._length)
        self._to_angles = scale * np.hstack([phases.real, -phases.imag])[:components]
        back = np.array([-1j * wave.real, -1j * wave.imag, np.ones(len(psi))])[:, None] * phases
        back *= steps * np.where(m, 2, 1)[:, None] / (2 * np.pi**2)
        back = back.reshape(-1, len(psi))
        self._from_angles = np.hstack([back.real, -back.imag])

    def __call__(self, density: Floats) -> list[Floats]:
        """−∇φ in V/m, (3, components, nr, nz), of the bunch and then of any image."""
        grid = self._grid
        waves = sharpened(density.transpose(0, 2, 1) @ self._to_waves, 2 * _BLUR)
        source = (waves.reshape(len(waves), -1).T @ self._to_angles).reshape(grid.nz, -1)
        if self._coasting:
            return [self._field(source / self._k**2)]
        potential, _, at_lower_end = solve_open(source, self._k, 0.0)
        fields = [self._field(potential)]
        if self._gap is not None:
            distance = 2 * self._gap / (self._length * grid.dz)
            fields.append(self._field(mirrored(at_lower_end, self._k, distance, grid.nz)))
        return fields

    def transposed(self, field: Floats) -> Floats:
        """The transpose of the map, but for the image and the two points at each end of z."""
        nz = self._grid.nz
        waves = field.transpose(0, 1, 3, 2) @ self._from_waves
        waves[2] = falling_slope(waves[2]) / (-self._length * self._grid.dz)
        source = (waves.reshape(len(self._from_angles), -1).T @ self._from_angles).reshape(nz, -1)
        potential = source / self._k**2 if self._coasting else solve_open(source, self._k, 0.0)[0]
        waves = self._to_angles @ potential.reshape(-1, self._to_angles.shape[1]).T
        waves = sharpened(waves.reshape(len(waves), nz, -1), 2 * _BLUR)
        return self._to_waves @ waves.transpose(0, 2, 1)

    def _field(self, potential: Floats) -> Floats:
        waves = self._from_angles @ potential.reshape(-1, self._from_angles.shape[1]).T
        waves = waves.reshape(3, self.components, self._grid.nz, -1)
        np.divide(falling_slope(waves[2]), self._length * self._grid.dz, out=waves[2])
        return self._from_waves @ waves.transpose(0, 1, 3, 2)


def _quadrature(grid: Grid, aspect: float, extent: float, components: int) -> Quadrature:
    """Enough terms for about 0.1% of the field. `extent` is the length at rest over the width."""
    highest = components // 2 + 1 + 2 * bisect(_OVALITIES, aspect)
    wavenumbers = np.count_nonzero(_wavenumbers(grid.nr, grid.r_max)[0] > 1 / (extent * _LONGEST))
    even = (components // 2 + highest + 1) // 4 + 1
    peaked = math.ceil(1.6 * math.log(aspect) - 0.05)
    return Quadrature(2 * highest + 1, int(wavenumbers), even, peaked)


def _directions(aspect: float, even: int, peaked: int) -> tuple[Floats, Floats]:
    """Nodes and weights on 0 < ψ < π for harmonics over cos²ψ + aspect²·sin²ψ.

    It is the midpoint rule in a·ψ + b·F(ψ | 1 − aspect²), with F the elliptic integral. The first
    term resolves the harmonics, and the second the peak of width 1/aspect at ψ = 0.
    """
    if not peaked:
        return (np.arange(2 * even) + 0.5) * (np.pi / 2 / even), np.full(2 * even, np.pi / 2 / even)
    parameter = 1 - aspect**2
    a, b = even / (np.pi / 2), peaked / special.ellipk(parameter)
    targets = np.arange(even + peaked) + 0.5
    psi = np.sinh(np.linspace(0, math.asinh(aspect * np.pi / 2), 24)) / aspect
    psi = np.interp(targets, a * psi + b * special.ellipkinc(psi, parameter), psi)
    for _ in range(3):  # Newton's method
        slope = a + b / np.sqrt(1 - parameter * np.sin(psi) ** 2)
        psi = psi - (a * psi + b * special.ellipkinc(psi, parameter) - targets) / slope
    return np.concatenate([psi, np.pi - psi]), np.tile(1 / slope, 2)


@lru_cache(maxsize=12)
def _hankel(nr: int, r_max: float, sources: int, fields: int) -> tuple[Floats, Floats, Floats]:
    """Falling wavenumbers, the transform to them, (sources, nr, k), and back, (3, fields, nr, k).

    The way back holds the quadrature of k·dk, and for the transverse field one more factor k.
    """
    k, weights = _wavenumbers(nr, r_max)
    bessel = _bessel(k, nr, r_max, fields // 2)[orders(fields)]
    areas = Grid(r_max, 0, 1, nr, 2).areas
    back = np.array([k, k, np.ones_like(k)])[:, None, None] * (bessel * k * weights)
    return k, bessel[:sources] * areas[:, None], back


@lru_cache(maxsize=16)
def _wavenumbers(nr: int, r_max: float) -> tuple[Floats, Floats]:
    """Nodes and weights for ∫ dk: the trapezoidal rule in t, where k ∝ ln(1 + exp t)."""
    step = np.pi / r_max
    t = _LOG_STEP * np.arange(nr - 1, math.log(_LOWEST) / _LOG_STEP, -1)
    k = step / _LOG_STEP * np.logaddexp(0, t)
    # A sharp cut at the mesh's shortest wave would ring.
    return k, step * special.expit(t) * np.exp(-3 * (k / k[0]) ** 16)


def _bessel(k: Floats, nr: int, r_max: float, highest: int) -> Floats:
    """J_m(kr) at the points, (m, nr, k), corrected for linear binning or interpolation."""
    x = np.outer(np.arange(-1, nr + 1) * (r_max / (nr - 1)), k)
    values = np.empty((highest + 1, *x.shape))
    values[0], values[1] = special.j0(x), special.j1(x)
    for m in range(2, highest + 1):
        # The recurrence is a hundred times faster than `jv`, but stable only where x > m.
        small = x <= m
        values[m] = 2 * (m - 1) / np.where(small, 1, x) * values[m - 1] - values[m - 2]
        values[m, small] = special.jv(m, x[small])
    values = sharpened(values, _BLUR)[:, 1:-1]
    values[1:, 0] = 0
    return np.where(np.abs(values) > 1e-18, values, 0.0)  # denormal products are slow
