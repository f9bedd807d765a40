"""Track two beams whose exact evolution is known, and compare the deposits.

(a) A cold, uniform electron bunch, round in its rest frame, expands in free space.
(b) A proton bunch in thermal equilibrium sits in constant focusing.

Neither has any true emittance growth, so all that is seen comes from the macroparticles.
A third, lopsided bunch (c) shows whether a deposit lets a beam push itself along.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.constants import c, e, epsilon_0, m_e, m_p
from scipy.integrate import solve_ivp

import openpmd_axikde as ak
from openpmd_axikde.plot.style import new_figure, save_figure

SCHEMES = ["cic", "cic-filtered", "axikde"]
# (a)
GAMMA, RADIUS, CHARGE, GROWTH = 10.0, 1e-3, -1e-12, 2.0
# (b): the plasma frequency and Debye length at the centre; focusing over space charge there.
PLASMA_FREQUENCY, DEBYE_LENGTH, FOCUSING = 1e8, 5e-4, 1.02
STEPS_A_PERIOD = 10


@dataclass
class Bunch:
    position: np.ndarray  # m, (3, n), with z measured from the reference particle
    momentum: np.ndarray  # kg·m/s, (3, n)
    total_charge: float
    charge: float
    mass: float
    gamma: float = 1.0

    def drift(self, dt):
        p = self.momentum
        self.position += dt * p / np.sqrt(self.mass**2 + np.einsum("in,in->n", p, p) / c**2)
        self.position[2] -= dt * c * np.sqrt(1 - self.gamma**-2)

    def emittance(self):
        """The normalised rms emittance, m, averaged over x and y."""
        x, p = self.position[:2].ravel(), self.momentum[:2].ravel() / (self.mass * c)
        return np.sqrt(max((x @ x) * (p @ p) - (x @ p) ** 2, 0)) / len(x)


def track(bunch, grid, scheme, dt, steps, stiffness=0.0) -> Iterator[float]:
    """Drift, kick, drift. After each step, yield the net self-force over the sum of its sizes."""
    deposit, solve = ak.Depositor(grid, scheme), ak.FieldSolver(grid)
    q = bunch.total_charge / bunch.position.shape[1]
    for _ in range(steps):
        bunch.drift(dt / 2)
        fields = solve(deposit(*bunch.position, q), bunch.gamma)
        before = bunch.momentum[2].copy()
        fields.kick(*bunch.position, *bunch.momentum, charge=bunch.charge, mass=bunch.mass, dt=dt)
        kicks = bunch.momentum[2] - before
        bunch.momentum -= stiffness * dt * bunch.position
        bunch.drift(dt / 2)
        yield kicks.sum() / np.abs(kicks).sum()


def directions(random, count):
    vectors = random.normal(size=(3, count))
    return vectors / np.linalg.norm(vectors, axis=0)


def expansion_time(growth):
    """The lab time, s, at which the cold bunch has grown by this factor."""
    rate = np.sqrt(-e * CHARGE / (2 * np.pi * epsilon_0 * m_e * RADIUS**3))
    return GAMMA / rate * (np.sqrt(growth * (growth - 1)) + np.arccosh(np.sqrt(growth)))


def expand(scheme, count, seed, cells, steps=60):
    """Case (a): the rms radius over its first value at each step, and the last emittance."""
    random = np.random.default_rng(seed)
    position = RADIUS * random.random(count) ** (1 / 3) * directions(random, count)
    position[2] /= GAMMA
    momentum = np.outer([0, 0, m_e * c * np.sqrt(GAMMA**2 - 1)], np.ones(count))
    bunch = Bunch(position, momentum, CHARGE, -e, m_e, GAMMA)
    size = 1.2 * GROWTH * RADIUS
    grid = ak.Grid(size, -size / GAMMA, size / GAMMA, cells + 1, 2 * cells + 1)
    first = np.linalg.norm(position[:2])
    loop = track(bunch, grid, scheme, expansion_time(GROWTH) / steps, steps)
    return [np.linalg.norm(bunch.position[:2]) / first for _ in loop], bunch.emittance()


def thermal_bunch(count, seed):
    """A sample of the equilibrium, and a radius in m that holds all of it."""

    def poisson_boltzmann(s, state):  # s is the radius in Debye lengths; the density is exp(−ψ)
        psi, slope, _ = state
        return slope, FOCUSING - np.exp(-psi) - 2 * slope / s, s**2 * np.exp(-psi)

    s = np.linspace(1e-4, 20, 2000)
    psi, _, inside = solve_ivp(
        poisson_boltzmann, s[[0, -1]], [0, 0, 0], t_eval=s, rtol=1e-9, atol=1e-12
    ).y
    random = np.random.default_rng(seed)
    radii = DEBYE_LENGTH * np.interp(random.random(count), inside / inside[-1], s)
    momentum = random.normal(0, m_p * PLASMA_FREQUENCY * DEBYE_LENGTH, (3, count))
    central_density = epsilon_0 * m_p * PLASMA_FREQUENCY**2 / e
    total = central_density * 4 * np.pi * DEBYE_LENGTH**3 * inside[-1]
    bunch = Bunch(radii * directions(random, count), momentum, total, e, m_p)
    return bunch, DEBYE_LENGTH * np.interp(20, psi, s)


def hold(scheme, count, seed, cells, periods):
    """Case (b): the relative growth of the emittance, and the rms and mean net self-force."""
    bunch, size = thermal_bunch(count, seed)
    grid = ak.Grid(size, -size, size, cells + 1, 2 * cells + 1)
    dt = 2 * np.pi / (PLASMA_FREQUENCY * STEPS_A_PERIOD)
    stiffness = m_p * PLASMA_FREQUENCY**2 * FOCUSING / 3
    loop = track(bunch, grid, scheme, dt, periods * STEPS_A_PERIOD, stiffness)
    force, emittance = np.array([(force, bunch.emittance()) for force in loop]).T
    # A straight line through all steps, because the emittance of a finite sample fluctuates.
    growth, start = np.polyfit(np.linspace(0, 1, len(emittance)), emittance, 1)
    return growth / start, np.sqrt(np.mean(force**2)), force.mean()


def self_push(scheme, count, seed, cells, steps=60):
    """Case (c): net over rms momentum, for a cold bunch with a sharp head and a long tail."""
    random = np.random.default_rng(seed)
    position = (
        RADIUS / 2 * np.vstack([random.normal(size=(2, count)), 2 - random.exponential(size=count)])
    )
    bunch = Bunch(position, np.zeros((3, count)), CHARGE, -e, m_e)
    grid = ak.Grid(4 * RADIUS, -5 * RADIUS, 3 * RADIUS, cells + 1, 2 * cells + 1)
    for _ in track(bunch, grid, scheme, expansion_time(GROWTH) / GAMMA / steps, steps):
        pass
    return bunch.momentum[2].mean() / bunch.momentum[2].std()


def show_expansion(axes, count, seeds, cells):
    print(f"\n(a) A cold bunch of {count} particles doubles its size\n")
    print("| scheme | largest envelope error, % | emittance, nm |\n|---|---|---|")
    sizes = np.linspace(1, GROWTH, 400)
    axes.plot(expansion_time(sizes) * 1e9, sizes, color="black", linewidth=1, label="exact")
    for index, scheme in enumerate(SCHEMES):
        envelopes, emittances = zip(
            *(expand(scheme, count, seed, cells) for seed in seeds), strict=True
        )
        envelope = np.mean(envelopes, axis=0)
        times = expansion_time(GROWTH) * np.arange(1, len(envelope) + 1) / len(envelope)
        error = np.abs(envelope / np.interp(times, expansion_time(sizes), sizes) - 1).max()
        print(f"| {scheme} | {100 * error:.2f} | {np.mean(emittances) * 1e9:.1f} |")
        shown = slice(2 * index + 1, None, 6)
        axes.plot(times[shown] * 1e9, envelope[shown], "o", markersize=4, label=scheme)
    axes.set(title="(a) Cold bunch", xlabel="time (ns)", ylabel="rms radius / first value")
    axes.legend()


def show_heating(axes, counts, seeds, cells, periods):
    print(f"\n(b) A matched bunch is held for {periods} plasma periods\n")
    print("| scheme | particles | emittance growth, % | net self-force: rms | mean |")
    print("|---|---|---|---|---|")
    for scheme in SCHEMES:
        runs = np.array([[hold(scheme, n, seed, cells, periods) for seed in seeds] for n in counts])
        growth, force, drift = runs.mean(axis=1).T
        spread = runs[..., 0].std(axis=1, ddof=1) / np.sqrt(len(seeds))
        for i, count in enumerate(counts):
            measured = f"{100 * growth[i]:.2f} ± {100 * spread[i]:.2f}"
            print(f"| {scheme} | {count} | {measured} | {force[i]:.0e} | {drift[i]:.0e} |")
        axes.errorbar(counts, 100 * growth, 100 * spread, marker="o", markersize=4, label=scheme)
    axes.set(title=f"(b) Matched bunch, {periods} plasma periods", xscale="log")
    axes.set_yscale("symlog", linthresh=0.1, linscale=0.3)  # the growth may be zero or below
    axes.set_ylim(-0.3, 50)
    axes.set(xlabel="macroparticles", ylabel="spurious emittance growth (%)")
    axes.legend()


def show_self_push(counts, seeds, cells):
    print("\n(c) A lopsided bunch expands: its net momentum over its momentum spread\n")
    print("| scheme | " + " | ".join(f"{n} particles" for n in counts) + " |")
    print("|---" * (1 + len(counts)) + "|")
    for scheme in SCHEMES:
        means = [np.mean([self_push(scheme, n, seed, cells) for seed in seeds]) for n in counts]
        print(f"| {scheme} | " + " | ".join(f"{mean:.0e}" for mean in means) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer particles, periods and seeds")
    parser.add_argument("--cells", type=int, default=64, help="radial cells; z has twice as many")
    parser.add_argument("-o", "--output", type=Path, default="out", help="folder for the picture")
    options = parser.parse_args()
    counts, periods = ([500, 2000], 30) if options.quick else ([1000, 4000, 16000], 100)
    seeds = range(2 if options.quick else 6)

    figure = new_figure(10, 4)
    left, right = figure.subplots(1, 2)
    show_expansion(left, 10_000, seeds, options.cells)
    show_heating(right, counts, seeds, options.cells, periods)
    show_self_push(counts, seeds, options.cells)
    save_figure(figure, options.output / "tracking_loop.png")
    print(f"\nWrote {options.output / 'tracking_loop.png'}")


if __name__ == "__main__":
    main()
