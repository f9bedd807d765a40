"""Smoothing azimuthal modes, each by its own ring kernel.

Mode m of the ring kernel, exp(−(r² + R²)/2h²)·I_m(rR/h²)/2πh², is the heat kernel of
∇⊥² − m²/r². In that operator's eigenmodes on the mesh, and in cosines along z, it is the factor
K = exp(−(k_r²h_r² + k_z²h_z²)/2), and the shot noise of every coefficient is known from Σq².
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ..arrays import Floats
from ..grid import Grid
from ..mesh.harmonics import orders
from ..mesh.laplacian import Laplacian, unit_mesh

# A mode fades in from this significance on, which noise reaches in one of a few hundred modes.
SIGNIFICANT = 4.0
# The noise is counted this many times, or the search would favour bandwidths that fit it.
_NOISE_PENALTY = 1.5
# Bandwidths whose significance differs by less than this are averaged.
_TEMPERATURE = 0.3


def smooth_modes(
    charge: Floats, squares: Floats, grid: Grid, bandwidth: tuple[float, float] | None
) -> Floats:
    """The density's components from m = 1 on, C/m³, with (h_r, h_z) in m or each mode's best.

    `charge` and `squares` are as `ModeSums.charges` gives them.
    """
    spectrum, density = Spectrum(charge, squares, grid), np.zeros_like(charge[1:])
    if bandwidth is not None:
        return spectrum.ring_kernel_density(bandwidth)
    kept = spectrum.best_density([_rms_sizes(squares, grid)] * 2)
    density[: len(kept)] = kept
    return density


def fade_in(value: float, start: float) -> float:
    """0 up to `start`, then rising linearly to 1 at twice that."""
    return min(max(value / start - 1, 0.0), 1.0)


def _rms_sizes(weights: Floats, grid: Grid) -> tuple[float, float]:
    across, along = weights.sum(axis=1) / weights.sum(), weights.sum(axis=0) / weights.sum()
    return np.sqrt(grid.r**2 @ across / 2), np.sqrt((grid.z - grid.z @ along) ** 2 @ along)


class Spectrum:
    """The modes `first`, `first` + 1, … of binned charge in the eigenmodes of the mesh.

    `charge` (all components from m = 0 on) and `squares` are as `ModeSums.charges` gives them,
    and not zero. Only the longest radial `waves` are kept, if that is given.

    A mode's kernel is chosen by an unbiased estimate of the squared error of its field. A gain g
    lowers that by Σ (2g·(P − N) − g²·P)/k_r², where P is the power of a coefficient and N that of
    its noise. The candidates are the bias-corrected kernels 1 − (1 − K)³ of a ladder of bandwidths
    in r and in z. Every choice is continuous in the charge.
    """

    def __init__(
        self, charge: Floats, squares: Floats, grid: Grid, first: int = 1, waves: int | None = None
    ) -> None:
        self._grid = grid
        self._basis = basis = _basis(grid, first, len(charge), waves)
        self._coefficients = self._transform(charge[max(2 * first - 1, 0) :])

        # The benefit of each pair of bandwidths, (modes, h_r, h_z).
        power = basis.pairs @ np.square(self._coefficients).reshape(len(basis.shapes), -1)
        power = power.reshape(*basis.across.shape, -1) * basis.field[..., None]
        across, along = squares.sum(axis=1), squares.sum(axis=0)
        noise = across @ basis.noise_across
        radial_noise = basis.ladder_r @ noise[..., None]
        benefit = 2 * basis.ladder_r @ (power @ basis.ladder_z.T)
        benefit -= basis.ladder_r**2 @ (power @ basis.ladder_z.T**2)
        benefit -= radial_noise * (2 * _NOISE_PENALTY * basis.ladder_z @ basis.noise_along)
        # A beam that fills a share of the mesh's length has that many fewer degrees of freedom.
        unit = noise.sum(axis=1) * ((along / along.sum()) ** 2 @ (1 / grid.lengths))
        unit = np.maximum(unit, 1e-12 * unit.max() + 1e-300)
        self._noise, self._line = (unit, noise), along
        self._scores = benefit / unit[:, None, None]
        # What each mode's best kernel gains, over the noise of one degree of freedom along z.
        self.significance = self._scores.max(axis=(1, 2))

    def _transform(self, charge: Floats) -> Floats:
        """The coefficients of components from the first mode on."""
        basis = self._basis
        radial = basis.shapes[: len(charge)].transpose(0, 2, 1) @ charge
        if len(basis.roots) < self._grid.nz:  # the end nodes of a period are one point
            radial[..., 0] += radial[..., -1]
            radial = radial[..., :-1]
        radial /= basis.roots
        return _along_z(radial, self._grid)

    def ring_kernel_density(self, bandwidth: tuple[float, float]) -> Floats:
        """The components in C/m³, (components, nr, nz), by the kernel with (h_r, h_z) in m."""
        across = self._basis.across[..., None] * bandwidth[0] ** 2
        exponent = np.minimum(across + self._basis.along * bandwidth[1] ** 2, 100) / 2
        return self._transform_back(self._coefficients * np.exp(-exponent)[self._basis.modes])

    def best_density(
        self, widest: Sequence[tuple[float, float]], scales: Floats | float = 1.0
    ) -> Floats:
        """The same by the best kernels, times each mode's scale, up to the last that is not noise.

        The first modes are given their `widest` (h_r, h_z) in m. Those never fade, and so follow
        the smallest change of the beam on that scale.
        """
        basis, scores = self._basis, self._scores.copy()
        presence = np.array([fade_in(value, SIGNIFICANT) for value in self.significance])
        for mode, (h_r, h_z) in enumerate(widest[: len(scores)]):
            presence[mode] = 1
            scores[mode, max(basis.widths_r.searchsorted(h_r), 1) :] = -np.inf
            scores[mode, :, max(basis.widths_z.searchsorted(h_z), 1) :] = -np.inf
        # The kernels are averaged with the weights softmax(score / temperature).
        scores -= scores.max(axis=(1, 2), keepdims=True)
        chance = np.exp(np.maximum(scores / _TEMPERATURE, -50))
        chance /= chance.sum(axis=(1, 2), keepdims=True)
        strength = presence * scales
        kept = np.flatnonzero(strength)[-1] + 1
        chance, strength = chance[:kept], strength[:kept, None, None]
        gains = basis.ladder_r[:kept].swapaxes(1, 2) @ (chance * strength @ basis.ladder_z)
        self._choice = chance, presence[:kept], strength, gains
        which = basis.modes[basis.modes < kept]
        return self._transform_back(self._coefficients[: len(which)] * gains[which])

    def pull_back(self, density_bar: Floats) -> tuple[Floats, Floats]:
        """The adjoint of the last `best_density`, which includes its choice of kernels.

        It takes the gradient by the density to those by the charge and by the squares. A name that
        ends in `_bar` is the gradient with respect to that quantity.
        """
        chance, presence, strength, gains = self._choice
        basis, modes, count = self._basis, len(gains), len(density_bar)
        which, across, along = basis.modes[:count], basis.ladder_r[:modes], basis.ladder_z
        coefficients, smoothed_bar = self._coefficients[:count], self._transform(density_bar)
        gains_bar = np.tensordot(basis.pairs[:modes, :count], smoothed_bar * coefficients, 1)
        chance_bar = across @ gains_bar @ along.T * strength

        # Through the softmax of the scores, and the fade-in by the best of them.
        mean = (chance * chance_bar).sum(axis=(1, 2))
        scores, line = self._scores[:modes], self._line
        unit, noise = (part[:modes] for part in self._noise)
        scores_bar = chance * (chance_bar - mean[:, None, None]) / _TEMPERATURE
        for mode in np.flatnonzero((presence > 0) & (presence < 1)):
            best = scores[mode].argmax()
            scores_bar[mode].flat[best] += mean[mode] / presence[mode] / SIGNIFICANT

        # To the power of the coefficients.
        benefit_bar = scores_bar / unit[:, None, None]
        across = across.swapaxes(1, 2)
        power_bar = 2 * across @ benefit_bar @ along - across**2 @ benefit_bar @ along**2
        power_bar *= basis.field[:modes, :, None]
        charge_bar = gains[which] * smoothed_bar + 2 * coefficients * power_bar[which]

        # To the noise, which depends on Σq² of each ring and of each slice.
        log_unit_bar = -(scores_bar * scores).sum(axis=(1, 2))
        noise_bar = across @ benefit_bar @ (-2 * _NOISE_PENALTY * along @ basis.noise_along)
        noise_bar += (log_unit_bar / noise.sum(axis=1))[:, None]
        rings_bar = np.einsum("mik,mk->i", basis.noise_across[:modes], noise_bar)
        peaked = line / self._grid.lengths
        line_bar = 2 * log_unit_bar.sum() * (peaked / (peaked @ line) - 1 / line.sum())
        return self._transform_back(charge_bar), rings_bar[:, None] + line_bar

    def _transform_back(self, coefficients: Floats) -> Floats:
        basis = self._basis
        radial = _along_z(coefficients, self._grid, inverse=True)
        rho = basis.shapes[: len(radial)] @ (radial / basis.roots)
        if len(basis.roots) < self._grid.nz:
            rho = np.concatenate([rho, rho[..., :1]], axis=2)
        return rho


class _Basis(NamedTuple):
    """What a Spectrum needs that depends on the grid alone."""

    shapes: Floats  # (components, nr, nr): radial eigenmodes in columns, orthonormal by area
    modes: NDArray[np.intp]  # the mode of each component, counted from the first
    pairs: Floats  # (modes, components): 1 where a component belongs to a mode
    roots: Floats  # √length of each distinct point along z
    across: Floats  # k_r², (modes, nr)
    along: Floats  # k_z², (nz,)
    field: Floats  # the field energy of a unit coefficient, (modes, nr)
    noise_across: Floats  # from Σq² of each ring to the field energy of its noise, (modes, nr, nr)
    noise_along: Floats  # (nz,)
    widths_r: Floats  # the ladder of bandwidths, m
    widths_z: Floats
    ladder_r: Floats  # their gains, (modes, bandwidths, nr)
    ladder_z: Floats  # (bandwidths, nz)


@lru_cache(maxsize=16)
def _basis(grid: Grid, first: int, components: int, waves: int | None) -> _Basis:
    m = orders(components)
    m, modes = m[m >= first], np.arange(first, m[-1] + 1)
    across, shapes = _radial_modes(grid.nr, grid.centering[0], first, int(m[-1]))
    across, shapes = across[:, :waves] / grid.dr**2, shapes[..., :waves] / grid.dr
    length = grid.z_max - grid.z_min
    if grid.periodic_z:
        lengths = np.full(grid.z_period, grid.dz)
        along = (2 * np.pi * fft.fftfreq(grid.z_period, grid.dz)) ** 2
    else:
        lengths, along = grid.lengths, (np.pi * np.arange(grid.nz) / length) ** 2
    # The mean over θ of a mode's square is half the sum of the squares of its two components.
    field = np.where(modes, 0.5, 1.0)[:, None] / (across + (np.pi / grid.r_max) ** 2)
    # Linear binning has already damped the noise of the shortest waves, down to a third.
    damping = np.maximum(1 - across * grid.dr**2 / 6, 1 / 3)
    noise_across = np.where(modes, 4, 1)[:, None, None] * shapes**2 * (field * damping)[:, None]
    noise_along = (2 + np.cos(np.sqrt(along) * grid.dz)) / (3 * length)
    widths_r, widths_z = _ladder(grid.dr, grid.r_max), _ladder(grid.dz, length)
    return _Basis(
        shapes[m - first],
        m - first,
        (modes[:, None] == m).astype(float),
        np.sqrt(lengths),
        across,
        along,
        field,
        noise_across,
        noise_along,
        widths_r,
        widths_z,
        _corrected_kernel(across[:, None] * widths_r[:, None] ** 2),
        _corrected_kernel(along * widths_z[:, None] ** 2),
    )


def _ladder(step: float, length: float) -> Floats:
    """Bandwidths a factor of √2 apart, from half a step to a quarter of the length."""
    return step * np.sqrt(2) ** np.arange(-2, 2 * np.log2(max(length / step / 4, 1)))


def _corrected_kernel(squares: Floats) -> Floats:
    """1 − (1 − K)³ at these k²h²."""
    return 1 + np.expm1(-squares / 2) ** 3


@lru_cache(maxsize=8)
def _radial_modes(count: int, centering: str, first: int, last: int) -> tuple[Floats, Floats]:
    """k_r², (modes, nr), and the eigenmodes, (modes, nr, nr), for a radial step of 1."""
    mesh = unit_mesh(count, centering)
    found = (Laplacian.of(mesh, m).eigenmodes() for m in range(first, last + 1))
    squares, shapes = zip(*found, strict=True)
    return np.array(squares), np.array(shapes)


def _along_z(values: Floats, grid: Grid, inverse: bool = False) -> Floats:
    """An orthonormal transform to waves: Hartley's on a ring, else to cosines."""
    if grid.periodic_z:
        waves = fft.fft(values, norm="ortho")
        return waves.real - waves.imag
    kind = 1 if grid.centering[1] == "node" else 2
    return (fft.idct if inverse else fft.dct)(values, kind, norm="ortho", overwrite_x=True)
