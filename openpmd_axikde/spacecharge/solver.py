"""Poisson's equation in the rest frame of a bunch, with the fields returned in the lab frame.

The lab potential obeys ∇⊥²φ + ∂²φ/∂z²/γ² = −ρ/ε₀. It is expanded in radial modes, which depend on
neither γ nor the size of the mesh, and each mode is solved exactly along z.
"""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, require_finite
from ..blas import product
from ..constants import c, epsilon_0
from ..grid import Grid
from ..mesh.harmonics import checked_modes, orders
from .axial import mirrored, solve_open, solve_periodic
from .fields import Fields
from .radial import radial_modes

MAX_RADIAL_POINTS = 4097
# The longest bunch in its rest frame, with its distance to the cathode, in units of r_max.
MAX_ASPECT = 1e10
# Open space is a wall this many bunch sizes away: it shifts φ by 1e-4, and the fields by far less.
_OPEN_WALL = 1e4


class FieldSolver:
    """Solves for the fields of charge densities on `grid`: `solver(rho, gamma)`.

    Space is open, but for these, in any mix other than a cathode with a periodic grid:

    - `pipe_radius`, m: a grounded pipe, at or beyond the grid's r_max;
    - `cathode_z`, m: a grounded plane, at or behind the grid's z_min;
    - `grid.periodic_z`: the charge repeats along z.

    The set-up is shared between solvers with equal nr, centring and pipe_radius / r_max, so a loop
    may make a new solver whenever its grid moves or stretches.
    """

    def __init__(
        self, grid: Grid, *, pipe_radius: float | None = None, cathode_z: float | None = None
    ) -> None:
        if not isinstance(grid, Grid):
            raise ValueError(f"grid must be a Grid, not {type(grid).__name__}")
        if grid.nr > MAX_RADIAL_POINTS:
            raise ValueError(
                f"nr = {grid.nr} is over the field solver's limit, {MAX_RADIAL_POINTS}"
            )
        # A boundary that misses the end of the mesh by rounding alone is on it.
        if pipe_radius is not None and not _at_least(pipe_radius, grid.r_max - 1e-6 * grid.dr):
            raise ValueError(
                f"pipe_radius must be finite and at least the grid's r_max ({grid.r_max} m), "
                f"not {pipe_radius!r}"
            )
        if cathode_z is not None:
            if grid.periodic_z:
                raise ValueError("cathode_z cannot be used with a grid that is periodic in z")
            if not _at_least(cathode_z, -math.inf) or cathode_z > grid.z_min + 1e-6 * grid.dz:
                raise ValueError(
                    f"cathode_z must be finite and at most the grid's z_min ({grid.z_min} m), "
                    f"not {cathode_z!r}"
                )
        self.grid = grid
        self._pipe = math.inf if pipe_radius is None else max(float(pipe_radius) / grid.r_max, 1.0)
        self._gap = None if cathode_z is None else max(grid.z_min - float(cathode_z), 0.0)

    def __call__(self, rho: ArrayLike, gamma: float = 1.0) -> Fields:
        """The fields of `rho` (C/m³ in the lab frame), moving toward +z with `gamma`.

        `rho` is (nr, nz), or (2·modes − 1, nr, nz) as a Depositor with modes gives it.
        """
        grid = self.grid
        rho = self._checked(rho)
        if not _at_least(gamma, 1):
            raise ValueError(f"gamma must be a finite number of at least 1, not {gamma!r}")
        gamma = float(gamma)

        components = rho.reshape(-1, *grid.shape)
        count, m = len(components) // 2 + 1, orders(len(components))
        eigenmodes = radial_modes(grid.nr, grid.centering[0], self._wall(gamma), count)
        stretch = gamma * grid.dz / grid.dr
        scale = (grid.areas * stretch**2 / epsilon_0)[:, None]
        solve = self._periodic if grid.periodic_z else self._bounded
        solutions = []
        for component, (k, shapes) in zip(components, (eigenmodes[i] for i in m), strict=True):
            solutions.append(solve(product((component * scale).T, shapes), k * stretch, shapes))
        phi, slope, *image = (
            np.array(part) if len(part) > 1 else part[0][None]  # one component needs no copy
            for part in zip(*solutions, strict=True)
        )
        if grid.periodic_z and self._pipe == math.inf:  # no zero of potential at infinity
            phi[0] -= phi[0, -1, : grid.z_period].mean()

        # The image moves the other way, so its magnetic field has the other sign.
        moving = phi - 2 * image[0] if image else phi
        beta = math.sqrt((gamma - 1) * (gamma + 1)) / gamma
        slope /= gamma**2 * grid.dz
        radial = _radial_field(phi, grid)
        magnetic = (_radial_field(moving, grid) if image else radial) * (beta / c)
        if rho.ndim == 2:
            return Fields(grid, phi[0], radial[0], slope[0], magnetic[0])
        around = _azimuthal_field(phi, grid), _azimuthal_field(moving, grid) * (-beta / c)
        return Fields(grid, phi, radial, slope, magnetic, *around)

    def _checked(self, rho: ArrayLike) -> Floats:
        density = np.asarray(rho)
        if density.dtype.kind not in "fiu":
            raise ValueError(f"rho must hold real numbers, not {density.dtype}")
        if density.shape[-2:] != self.grid.shape or density.ndim > 3:
            raise ValueError(f"rho has shape {density.shape}, but the grid's is {self.grid.shape}")
        if density.ndim == 3:
            if len(density) % 2 == 0:
                raise ValueError(f"rho needs 2·modes − 1 components, not {len(density)}")
            checked_modes(len(density) // 2 + 1, self.grid)
        require_finite(rho=density)
        return density.astype(float, copy=False)

    def _wall(self, gamma: float) -> float:
        """The radius of the wall, in units of r_max."""
        grid = self.grid
        aspect = gamma * (grid.z_max - grid.z_min + (self._gap or 0)) / grid.r_max
        if not 1 / MAX_ASPECT <= aspect <= MAX_ASPECT:
            raise ValueError(
                f"gamma × length / r_max is {aspect:.3g}, outside the field solver's range of "
                f"{1 / MAX_ASPECT:g} to {MAX_ASPECT:g}"
            )
        if grid.periodic_z and self._pipe < math.inf:  # an endless beam feels a pipe of any radius
            return min(self._pipe, _OPEN_WALL * MAX_ASPECT)
        # Rounded up, so that a changing γ or grid seldom needs new modes.
        return min(self._pipe, _OPEN_WALL * 100.0 ** math.ceil(math.log(max(aspect, 3), 100)))

    def _periodic(self, source: Floats, k: Floats, modes: Floats) -> list[Floats]:
        """φ and its fall over a z step."""
        doubled = self.grid.centering[1] == "node"
        if doubled:
            source[0] = (source[0] + source[-1]) / 2
        phi = product(modes, solve_periodic(source[:-1] if doubled else source, k).T)
        wrapped = phi.take(np.arange(-1, self.grid.nz + 1), axis=1, mode="wrap")
        return [wrapped[:, 1:-1].copy(), (wrapped[:, :-2] - wrapped[:, 2:]) / 2]

    def _bounded(self, source: Floats, k: Floats, modes: Floats) -> list[Floats]:
        """φ, its fall over a z step, and the part of φ that is due to the image, if any."""
        grid = self.grid
        inset = grid.offsets[1]
        potential, end_slopes, at_lower_end = solve_open(source, k, inset)
        phi, image = product(modes, potential.T), []
        if self._gap is not None:
            behind = mirrored(at_lower_end, k, 2 * self._gap / grid.dz + inset, grid.nz)
            end_slopes += k * behind[[0, -1]]
            image.append(product(modes, behind.T))
            phi += image[0]
        slope = np.zeros_like(phi)
        np.subtract(phi[:, :-2], phi[:, 2:], out=slope[:, 1:-1])
        slope /= 2
        slope[:, [0, -1]] = product(modes, end_slopes.T)
        return [phi, slope, *image]


def space_charge_fields(
    rho: ArrayLike,
    grid: Grid,
    gamma: float = 1.0,
    *,
    pipe_radius: float | None = None,
    cathode_z: float | None = None,
) -> Fields:
    """The lab-frame fields of a bunch that moves toward +z with the Lorentz factor `gamma`.

    `rho` is the lab-frame charge density at the points of `grid`, C/m³, (nr, nz) or with modes.
    Space is open by default; `FieldSolver` describes the other boundaries.
    """
    return FieldSolver(grid, pipe_radius=pipe_radius, cathode_z=cathode_z)(rho, gamma)


def _radial_field(phi: Floats, grid: Grid) -> Floats:
    """−∂φ/∂r of each component to second order. Across the axis mode m has the sign (−1)^m."""
    across = phi[:, int(grid.centering[0] == "node")] * (-1.0) ** orders(len(phi))[:, None]
    field = np.empty_like(phi)
    field[:, 0] = across - phi[:, 1]
    np.subtract(phi[:, :-2], phi[:, 2:], out=field[:, 1:-1])
    field[:, -1] = 4 * phi[:, -2] - 3 * phi[:, -1] - (phi[:, -3] if grid.nr > 2 else across)
    field /= 2 * grid.dr
    if grid.centering[0] == "node":
        field[3:, 0] = 0
    return field


def _azimuthal_field(phi: Floats, grid: Grid) -> Floats:
    """−∂φ/∂θ / r of each component."""
    m = orders(len(phi))[1::2, None, None]
    field = np.zeros_like(phi)
    field[1::2], field[2::2] = -m * phi[2::2], m * phi[1::2]
    field /= np.maximum(grid.r, grid.dr / 2)[:, None]
    if grid.centering[0] == "node":  # only m = 1 has a field on the axis
        field[1:3, 0] = field[1:3, 1]
    return field


def _at_least(value: object, lowest: float) -> bool:
    return isinstance(value, Real) and math.isfinite(value) and float(value) >= lowest
