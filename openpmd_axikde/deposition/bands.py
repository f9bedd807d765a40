"""One axis of the mesh, split into bands of detail an octave wide.

On the mesh's own eigenmodes the ring kernel (in z, the Gaussian) is exp(−x), x = (kh)²/2. Times the
first terms of exp(x) it is free of bias to that order. The differences of such kernels along a
ladder of bandwidths are the bands. Each is sampled no more finely than it needs, and together they
form a tight frame: `merge` undoes `split`, and only the last band carries charge.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.linalg import eigh_tridiagonal
from scipy.special import gammaincc

from ..arrays import Floats
from ..blas import product
from ..grid import Grid

MAX_RADIAL_POINTS = 4097
_ORDER = 5  # terms of the bias correction
_FIRST_CUT = 1.25  # wavenumber, in radians a cell, that parts the finest band from the next
_TAIL = 1e-4  # where a kernel's spectrum is cut off
_MATRIX_POINTS = 320  # up to here one matrix product is faster than an FFT for each band
_FFT_EFFORT = 400


@dataclass(frozen=True, eq=False)
class Bands:
    """The bands of one axis, finest first. They act on (r, z) arrays of density times √volume."""

    # From the points to the samples of all bands. In r, empty rows at the end may be left off.
    split: Callable[[Floats], Floats]
    # Its transpose and inverse, given only the samples at some indices; the others are zero.
    merge: Callable[[Floats, NDArray[np.intp]], Floats]
    effort: float  # the time to split a point, in multiplications of a matrix product
    samples: list[int]
    powers: Floats  # (bands, modes): each band's share of each mode
    noise: Floats  # (bands, n): each band's share of the shot noise of a point
    positions: Floats  # (n,): of the points, as fractions of the axis
    periodic: bool = False


def split_both(radial: Bands, axial: Bands, values: Floats) -> Floats:
    """The samples of all bands. The array grows with each axis, so the slower axis goes first."""
    if radial.effort > axial.effort:
        return axial.split(radial.split(values))
    return radial.split(axial.split(values))


def merge_both(
    radial: Bands, axial: Bands, details: Floats, rows: NDArray[np.intp], columns: NDArray[np.intp]
) -> Floats:
    """The points, from the samples in these rows and columns, in the faster order."""
    nr, nz = len(radial.positions), len(axial.positions)
    a_row = nz * min(len(columns), axial.effort)
    if len(rows) * (a_row + nr * nz) < nr * (a_row + details.size):
        return radial.merge(axial.merge(details, columns), rows)
    return axial.merge(radial.merge(details, rows), columns)


@lru_cache(maxsize=4)
def radial_bands(points: int, centering: str) -> Bands:
    if points > MAX_RADIAL_POINTS:
        raise ValueError(
            f'bandwidth "auto" takes nr up to {MAX_RADIAL_POINTS}, not {points}: '
            "use a coarser grid, or give a bandwidth"
        )
    grid = Grid(1.0, 0.0, 1.0, points, 2, centering)
    modes = _radial_modes(grid)
    wavenumbers: Floats = np.pi * grid.dr * np.arange(points, dtype=float)
    powers = _ladder(wavenumbers)
    rows = []
    for window in _windows(powers):
        count = max(len(window), 2)
        # Mode for mode, a coarser mesh has the same shapes, so its points sample the band.
        coarse = modes if count == points else _radial_modes(Grid(1.0, 0.0, 1.0, count, 2, "cell"))
        rows.append((coarse[:, : len(window)] * window) @ modes[:, : len(window)].T)
    noise = (powers * _binning_response(wavenumbers)) @ modes.T**2
    matrix, samples = np.vstack(rows), [len(row) for row in rows]

    def split(values: Floats) -> Floats:
        return product(matrix[:, : len(values)], values)

    def merge(details: Floats, given: NDArray[np.intp]) -> Floats:
        return product(matrix[given].T, details)

    return Bands(split, merge, len(matrix), samples, powers, noise, grid.r)


@lru_cache(maxsize=4)
def axial_bands(points: int, centering: str, periodic: bool) -> Bands:
    """For a periodic axis, the bands of its distinct points."""
    grid = Grid(1.0, 0.0, 1.0, 2, points, centering)
    if periodic:
        points = grid.z_period
        wavenumbers = 2 * np.pi * fft.rfftfreq(points)
        to_modes = from_band = partial(fft.rfft, norm="ortho")
        to_points = to_band = partial(fft.irfft, norm="ortho")
    else:
        wavenumbers = np.pi * grid.dz * np.arange(points)
        kind = 1 if centering == "node" else 2
        to_modes, to_points = (partial(f, type=kind, norm="ortho") for f in (fft.dct, fft.idct))
        from_band, to_band = (partial(f, norm="ortho") for f in (fft.dct, fft.idct))
    powers = _ladder(wavenumbers)
    windows = _windows(powers)
    samples = [fft.next_fast_len(len(window) * (1 + periodic), real=True) for window in windows]
    if periodic:  # an even mesh's last mode has no sine, so only that mesh can sample it
        samples = [min(count, points) for count in samples]

    def split(values: Floats) -> Floats:
        spectrum = to_modes(values)
        pairs = zip(windows, samples, strict=True)
        return np.hstack([to_band(spectrum[:, : len(w)] * w, n=count) for w, count in pairs])

    def merge(given_details: Floats, given: NDArray[np.intp]) -> Floats:
        details = np.zeros((len(given_details), sum(samples)))
        details[:, given] = given_details
        spectrum = np.zeros((len(details), len(wavenumbers)), complex if periodic else float)
        for window, band in zip(windows, np.hsplit(details, np.cumsum(samples[:-1])), strict=True):
            if band.any():
                spectrum[:, : len(window)] += from_band(band)[:, : len(window)] * window
        return to_points(spectrum, n=points)

    transforms: tuple[Callable, Callable, float] = split, merge, _FFT_EFFORT
    if points <= _MATRIX_POINTS:
        matrix = split(np.eye(points)).T.copy()
        transforms = (
            (lambda values: product(values, matrix.T)),
            (lambda part, given: product(part, matrix[given])),
            len(matrix),
        )
    noise = powers * _binning_response(wavenumbers)
    if periodic:  # a sine stands beside each cosine
        powers, noise = (np.repeat(a, 2, axis=1)[:, 1 : points + 1] for a in (powers, noise))
        noise = np.outer(noise.mean(axis=1), np.ones(points))
        return Bands(*transforms, samples, powers, noise, np.arange(points) / points, True)
    return Bands(*transforms, samples, powers, _sum_squared_cosines(noise, grid), grid.z)


def _sum_squared_cosines(amounts: Floats, grid: Grid) -> Floats:
    """amounts @ modes.T**2 for the cosine modes in z, without forming them: 2cos²a = 1 + cos 2a."""
    steps, index = grid.z_period, np.arange(grid.nz)
    amounts = np.where(index % steps, amounts, amounts / 2) / steps
    turned = amounts * np.exp(-2j * np.pi * index * grid.offsets[1] / steps)
    turned[:, 0] += turned[:, steps:].sum(axis=1)
    waves = fft.fft(turned[:, :steps]).real[:, index % steps]
    return np.maximum(amounts.sum(axis=1, keepdims=True) + waves, 0) * grid.lengths / grid.dz


def _ladder(wavenumbers: Floats) -> Floats:
    """Each band's share of each mode, (bands, modes); a column sums to one."""
    kernels, cut = [np.ones_like(wavenumbers)], _FIRST_CUT
    while len(wavenumbers) > 1 and cut > 0.75 * wavenumbers[1]:
        response = gammaincc(_ORDER, _ORDER * (wavenumbers / cut) ** 2)
        kernels.append(np.maximum(response - _TAIL, 0) / (1 - _TAIL))
        cut /= 2
    return -np.diff(kernels, axis=0, append=0.0)


def _windows(powers: Floats) -> list[Floats]:
    return [np.trim_zeros(np.sqrt(power), "b") for power in powers]


def _binning_response(wavenumbers: Floats) -> Floats:
    """The spectrum of white noise after linear binning."""
    return (2 + np.cos(wavenumbers)) / 3


def _radial_modes(grid: Grid) -> Floats:
    """Orthonormal eigenvectors of the finite-volume Laplacian with closed ends, in columns."""
    faces, roots = grid.r[1:] + grid.r[:-1], np.sqrt(grid.areas)
    diagonal = (np.append(faces, 0) + np.append(0, faces)) / grid.areas
    modes = eigh_tridiagonal(diagonal, -faces / (roots[1:] * roots[:-1]))[1]
    # The flat mode alone may carry charge, to more digits than the eigensolver gives.
    flat = roots / np.linalg.norm(roots)
    modes -= np.outer(flat, flat @ modes)
    modes[:, 0] = flat
    return modes * np.sign(modes[0])
