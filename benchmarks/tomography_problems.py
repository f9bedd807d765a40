"""Tomography problems with known answers, for the benchmark and the tests."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr

import openpmd_axikde as ak

BINS = 64


@dataclass
class Problem:
    matrices: np.ndarray  # (k, d, d)
    edges: np.ndarray  # (k, bins + 1)
    signals: np.ndarray  # (k, bins), each sums to 1
    covariance: np.ndarray  # of the true beam
    prior: np.ndarray | None = None

    def profiles(self, noise=0.0, seed=0, **options):
        """The profiles, with white noise of `noise` times each one's peak."""
        rng = np.random.default_rng(seed)
        return [
            ak.Profile(
                (edges[1:] + edges[:-1]) / 2,
                signal + noise * signal.max() * rng.standard_normal(len(signal)),
                matrix,
                **options,
            )
            for matrix, edges, signal in zip(self.matrices, self.edges, self.signals, strict=True)
        ]

    def fit(self, samples):
        """The mean KL divergence from the profiles to plain histograms of `samples`."""
        counts = _histograms(samples, self.matrices, self.edges)
        simulated = (counts + 0.5) / (len(samples) + 0.5 * counts.shape[1])
        ratio = np.where(self.signals > 0, self.signals / simulated, 1)
        return float((self.signals * np.log(ratio)).sum(axis=1).mean())

    def emittance_error(self, covariance):
        """The relative error of the emittance of each plane."""
        return emittances(covariance) / emittances(self.covariance) - 1


def emittances(covariance):
    planes = range(0, len(covariance), 2)
    return np.sqrt([np.linalg.det(covariance[i : i + 2, i : i + 2]) for i in planes])


def rotation(angle):
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def roll(angle):
    return np.kron(rotation(angle), np.eye(2))


def drift(length):
    return np.kron(np.eye(2), [[1, length], [0, 1]])


def lens(strength):
    return block_diag([[1, 0], [-strength, 1]], [[1, 0], [strength, 1]])


def twiss_factor(alpha, beta, emittance):
    """The matrix that turns unit normal coordinates into a beam with these Twiss values."""
    return np.sqrt(emittance / beta) * np.array([[beta, 0], [-alpha, 1]])


def along(directions):
    """Matrices whose first rows are the given directions."""
    matrices = np.zeros((*directions.shape, directions.shape[1]))
    matrices[:, 0] = directions
    return matrices


def windows(half_widths, bins=BINS):
    return np.outer(half_widths, np.linspace(-1, 1, bins + 1))


def _histograms(samples, matrices, edges):
    return np.array(
        [
            np.histogram(samples @ matrix[0], len(edge) - 1, (edge[0], edge[-1]))[0]
            for matrix, edge in zip(matrices, edges, strict=True)
        ]
    )


def from_samples(samples, matrices, edges, prior=None):
    counts = _histograms(samples, matrices, edges)
    signals = counts / counts.sum(axis=1, keepdims=True)
    return Problem(matrices, edges, signals, np.cov(samples.T), prior)


def from_modes(means, covariance, matrices, edges, prior=None):
    """Exact profiles of equal Gaussians with one `covariance`, at `means`."""
    rows = matrices[:, 0]
    sizes = np.sqrt(np.einsum("ki,ij,kj->k", rows, covariance, rows))
    scores = (edges[:, :, None] - (rows @ means.T)[:, None]) / sizes[:, None, None]
    signals = np.diff(ndtr(scores).mean(axis=2))
    signals /= signals.sum(axis=1, keepdims=True)
    return Problem(matrices, edges, signals, covariance + np.cov(means.T, bias=True), prior)


def problem_a():
    """A 2D double spiral from 6 angles."""
    t = np.sqrt((np.arange(200) + 0.5) / 200)
    arm = 2.4 * t[:, None] * np.c_[np.cos(2.5 * np.pi * t), np.sin(2.5 * np.pi * t)]
    return from_modes(
        np.r_[arm, -arm], 0.15**2 * np.eye(2), rotations(6), windows([3.5] * 6), np.eye(2)
    )


def coupled_beam(count):
    """Problem B's beam, in normalised coordinates: filamented, split, kicked and rolled."""
    random = np.random.RandomState(2)
    g, u = random.standard_normal((count, 4)), random.random_sample(count)
    a, b = 1.3 * g[:, 0], 0.6 * g[:, 1]
    phase = 0.3 * (a**2 + b**2)
    x, xp = a * np.cos(phase) + b * np.sin(phase), b * np.cos(phase) - a * np.sin(phase)
    y, yp = 0.5 * g[:, 2] + np.where(u < 0.6, 0.7, -1.05), 0.8 * g[:, 3]
    beam = np.c_[x, xp + 0.1 * (x**2 - y**2), y, yp - 0.2 * x * y]
    return beam @ (block_diag(np.eye(2), rotation(np.pi / 3)) @ roll(np.pi / 6)).T


def wire_matrices():
    """Three wires at each of four cells of a FODO line, for three settings."""
    return np.array(
        [
            roll(angle)
            @ np.linalg.matrix_power(drift(1) @ lens(-kd) @ drift(2) @ lens(kf) @ drift(1), cells)
            for kf, kd in ((0.30, 0.30), (0.42, 0.28), (0.28, 0.42))
            for cells in range(1, 5)
            for angle in (0, np.pi / 2, np.pi / 4)
        ]
    )


def problem_b(count=4_000_000):
    """A coupled 4D beam from 36 wires."""
    matrices = wire_matrices() @ block_diag(twiss_factor(-1.2, 8, 2), twiss_factor(0.6, 3, 2))
    edges = windows(5.5 * np.linalg.norm(matrices[:, 0], axis=1))
    return from_samples(coupled_beam(count), matrices, edges, np.eye(4))


def _directions(random, count):
    directions = random.standard_normal((count, 6))
    return along(directions / np.linalg.norm(directions, axis=1, keepdims=True))


def problem_c(projections=25):
    """A 6D mixture of seven modes from random directions."""
    random = np.random.RandomState(3)
    means = random.uniform(-3, 3, (7, 6))
    scale = np.sqrt(means.var(axis=0) + 0.75**2)
    return from_modes(
        (means - means.mean(axis=0)) / scale,
        np.diag((0.75 / scale) ** 2),
        _directions(random, projections),
        windows([4.5] * projections),
        9 * np.eye(6),
    )


def rings(projections=25, count=2_000_000):
    """Two concentric 6D shells from random directions."""
    random = np.random.RandomState(4)
    beam = random.standard_normal((count, 6))
    beam *= (random.choice([1.5, 3.0], count) / np.linalg.norm(beam, axis=1))[:, None]
    beam += 0.15 * random.standard_normal(beam.shape)
    return from_samples(
        beam, _directions(random, projections), windows([4.5] * projections), np.eye(6)
    )


def rotations(count):
    """Matrices for evenly spread phase advances in one plane."""
    return np.array([rotation(k * np.pi / count) for k in range(count)])


def necklace(count=8):
    """Narrow 2D beamlets on a circle, with empty gaps between them."""
    means = 2 * np.array([rotation(2 * np.pi * k / count)[0] for k in range(count)])
    return from_modes(means, 0.15**2 * np.eye(2), rotations(7), windows([4.3] * 7))


def hard_edged(count=2_000_000):
    """A Kapchinsky–Vladimirsky beam, whose projections are uniform discs, from 36 wires."""
    beam = np.random.RandomState(5).standard_normal((count, 4))
    beam *= 2 / np.linalg.norm(beam, axis=1, keepdims=True)
    matrices = wire_matrices() @ block_diag(twiss_factor(-1.5, 6, 1), twiss_factor(0.8, 4, 1))
    return from_samples(beam, matrices, windows(3 * np.linalg.norm(matrices[:, 0], axis=1)))


def in_si(means, mode_size, emittance=1e-9, bins=BINS, reach=5.0):
    """A 4D beam of Gaussian modes, given in normalised coordinates, seen by the 36 wires."""
    factor = block_diag(twiss_factor(-1.5, 6, emittance), twiss_factor(0.8, 4, 0.5 * emittance))
    means, mode = means @ factor.T, mode_size**2 * factor @ factor.T
    matrices = wire_matrices()
    total = mode + np.cov(means.T, bias=True)
    sizes = np.sqrt(np.einsum("ki,ij,kj->k", matrices[:, 0], total, matrices[:, 0]))
    return from_modes(means, mode, matrices, windows(reach * sizes, bins))


def beamlets(emittance=1e-9, mode_size=0.6, **options):
    """Three beamlets in SI, with no prior."""
    means = np.array([[1.0, 0.3, -0.4, 0.5], [-0.8, 0.7, 0.6, 0.2], [-0.2, -1.0, -0.2, -0.7]])
    return in_si(means, mode_size, emittance, **options)


def gaussian(emittance=1e-9, **options):
    """A Gaussian beam in SI, with no prior."""
    return in_si(np.zeros((1, 4)), 1.0, emittance, **options)
