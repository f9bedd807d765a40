"""The current profile and the slice emittance, beside openpmd-beamphysics's histograms.

python benchmarks/slices.py [--seeds N]
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from beamphysics import ParticleGroup
from scipy import stats
from scipy.constants import c, e, m_e
from timing import print_table, published

import openpmd_axikde as ak

LENGTH, SIZE, EMITTANCE, CHARGE, MOMENTUM = 1e-3, 1e-4, 1e-6, 1e-10, 1e8  # m, C and eV/c
BIN_COUNTS = (5, 7, 10, 14, 20, 28, 40, 56, 100, 200, 400)


class Case(NamedTuple):
    """A bunch along s = z/LENGTH."""

    parts: list[tuple[float, stats.rv_continuous]]  # shares of the charge, and their distributions
    emittance: Callable[[np.ndarray], np.ndarray]  # over EMITTANCE
    twist: float = 0.0  # of the slices' ellipses, rad per unit of s
    weighted: bool = False

    def current(self, z: np.ndarray) -> np.ndarray:
        return CHARGE * c / LENGTH * sum(share * part.pdf(z / LENGTH) for share, part in self.parts)

    def group(self, count: int, seed: int) -> ParticleGroup:
        rng = np.random.default_rng(seed)
        counts = rng.multinomial(count, [share for share, _ in self.parts])
        s = np.concatenate(
            [part.rvs(n, rng) for n, (_, part) in zip(counts, self.parts, strict=True)]
        )
        a, b, y, uy, spread = rng.standard_normal((5, count))
        cos, sin = np.cos(self.twist * s), np.sin(self.twist * s)
        x, ux = np.sqrt(self.emittance(s)) * (cos * a * 2 + sin * b / 2, cos * b / 2 - sin * a * 2)
        weight = rng.exponential(1, count) if self.weighted else np.ones(count)
        kick = EMITTANCE / SIZE * m_e * c**2 / e
        data = {"x": SIZE * x, "y": SIZE * y, "z": LENGTH * s, "t": np.zeros(count)}
        data |= {"px": kick * ux, "py": kick * uy, "pz": MOMENTUM * (1 + 0.01 * s + 1e-4 * spread)}
        data |= {"weight": CHARGE * weight / weight.sum(), "status": np.ones(count, int)}
        return ParticleGroup(data=data | {"species": "electron"})


CASES = {
    "Gaussian, even emittance": Case([(1, stats.norm())], np.ones_like),
    "Gaussian, weighted, emittance least in the core": Case(
        [(1, stats.norm())], lambda s: 1 + 0.25 * s**2, weighted=True
    ),
    "parabolic, twisted, emittance peaked": Case(
        [(1, stats.beta(2, 2, -2, 4))], lambda s: 0.5 + np.exp(-(s**2)), twist=0.7
    ),
    "skewed, emittance rising": Case([(1, stats.gamma(5, -2, 0.45))], lambda s: np.exp(0.3 * s)),
    "two humps, emittance waving": Case(
        [(0.6, stats.norm(-1, 0.5)), (0.4, stats.norm(1, 0.6))], lambda s: 1 + 0.3 * np.sin(2 * s)
    ),
    "a spike of σ/30 with a tenth of the charge": Case(
        [(0.9, stats.norm()), (0.1, stats.norm(0.7, 1 / 30))],
        lambda s: 1 + np.exp(-0.5 * ((s - 0.7) / 0.06) ** 2),
    ),
}


def errors(case: Case, count: int, seed: int, bin_counts: tuple[int, ...]) -> np.ndarray:
    """Squared relative errors, (2, 1 + len(bin_counts)): current and emittance, ours first."""
    group = case.group(count, seed)
    ours = ak.slices(group)
    z = np.linspace(group.z.min(), group.z.max(), 4000)
    truth = case.current(z)
    currents = [np.interp(z, ours.position, ours.current)]
    # The emittance is judged where the central 98% of the particles are.
    places = np.quantile(group.z, np.linspace(0.01, 0.99, 500))
    known = np.isfinite(ours.emittance_x)
    emittances = [np.interp(places, ours.position[known], ours.emittance_x[known])]
    for bins in bin_counts:
        charge, edges = np.histogram(group.z, bins, weights=group.weight)  # as its density_plot
        currents.append((c * charge / np.diff(edges))[np.digitize(z, edges[1:-1])])
        sliced = group.slice_statistics("mean_z", "norm_emit_x", n_slice=min(bins, 100))
        emittances.append(np.interp(places, sliced["mean_z"], sliced["norm_emit_x"]))
    relative = np.array(emittances) / (EMITTANCE * case.emittance(places / LENGTH)) - 1
    return np.array(
        [np.sum((currents - truth) ** 2, 1) / np.sum(truth**2), np.mean(relative**2, 1)]
    )


def row(name: str, seeds: int) -> list[object]:
    squares = np.mean([errors(CASES[name], 10_000, seed, BIN_COUNTS) for seed in range(seeds)], 0)
    cells: list[object] = [name]
    for (ours, *theirs), default in zip(100 * np.sqrt(squares), (100, 40), strict=True):
        cells += [ours, theirs[BIN_COUNTS.index(default)], min(theirs)]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = parser.parse_args().seeds
    with published("slices"):
        print(
            "## Current profile and slice emittance\n\n"
            "`python benchmarks/slices.py`: rms errors in percent at 10,000 particles, over "
            f"{seeds} seeds, beside openpmd-beamphysics with its default bins (100 for the "
            "current, 40 for the emittance) and with the best number of bins, which only the "
            "truth reveals."
        )
        header = ["bunch", "current", "default", "best", "emittance", "default", "best"]
        print_table(header, (row(name, seeds) for name in CASES))


if __name__ == "__main__":
    main()
