"""Accuracy and speed of the radial and phase-space densities.

python benchmarks/density.py [accuracy] [speed] [scaling] [--quick]
"""

import argparse
import math
from contextlib import nullcontext
from functools import partial

import numba
import numpy as np
from density_beams import BEAMS, SHEARED, relative_error
from KDEpy import FFTKDE
from timing import best_times, print_table, published, threads

import openpmd_axikde as ak

R, RP = SHEARED.r, SHEARED.rp
NAMES = "x", "y", "xp", "yp"


def mean_errors(beam, count, repeats, radial):
    """The mean relative errors of the histogram, Scott's KDE and "auto"."""
    points = {"r": R} if radial else {"r": R, "rp": RP}
    truth, errors = beam.radial() if radial else beam.phase_space(), np.zeros(3)
    for seed in range(repeats):
        particles = dict(zip(NAMES, beam.sample(count, seed), strict=True))
        estimates = [ak.histogram_density(particles, **points)] + [
            ak.Density(particles, list(points), rule).on_grid(*points.values())
            for rule in ("scott", "auto")
        ]
        errors += [relative_error(estimate, truth) / repeats for estimate in estimates]
    return errors.tolist()


def accuracy(quick):
    """The mean over 16 draws of Σ(estimate − truth)²/Σtruth² on 64 × 64 points in (r, r′), or on 64
    radii. The constants of `auto` were chosen on these kinds of beam, with other draws.
    """
    repeats, header = 2 if quick else 16, ["1/r histogram", "Scott", "auto"]
    counts = [100, 1000, 10_000] + [1_000_000] * (not quick)
    print_table(
        ["samples of the sheared beam", *header],
        ([count, *mean_errors(SHEARED, count, repeats, False)] for count in counts),
    )
    print_table(
        ["beam, 50,000 samples", *header, *(f"radial: {name}" for name in header)],
        (
            [name, *(e for radial in (0, 1) for e in mean_errors(beam, 50_000, repeats, radial))]
            for name, beam in BEAMS.items()
        ),
    )


def histogram2d(x, y, xp, yp, weights):
    r = np.sqrt(x * x + y * y)
    return np.histogram2d(
        r, (x * xp + y * yp) / r, 64, [R[[0, -1]], RP[[0, -1]]], weights=weights / r
    )


@numba.njit(fastmath=True)
def tabulated_sum(r, rp, samples, table, steps):
    """Eqs. 9 to 11, with log I0 − u − v interpolated linearly over (√u, √v, φ)."""
    total = np.zeros((len(r), len(rp)))
    for radius, radial, tangential in samples:
        k3, k4 = (tangential**2 - radial**2) / 4, radial * tangential / 2
        v, turn = math.hypot(k3, k4), math.atan2(-k4, k3)
        for i, j in np.ndindex(total.shape):
            k1, k2 = r[i] * radius + rp[j] * radial, -rp[j] * tangential
            u, phi = math.sqrt(k1 * k1 + k2 * k2), (turn - 2 * math.atan2(-k2, k1)) % (2 * math.pi)
            a, b, c = math.sqrt(u) / steps[0], math.sqrt(v) / steps[1], phi / steps[2]
            exponent = u - (r[i] ** 2 + radius**2 + rp[j] ** 2) / 2
            for da in range(2):
                for db in range(2):
                    for dc in range(2):
                        share = abs((1 - da - a % 1) * (1 - db - b % 1) * (1 - dc - c % 1))
                        exponent += share * table[int(a) + da, int(b) + db, int(c) + dc]
            total[i, j] += math.exp(exponent)
    return total / ((2 * math.pi) ** 1.5 * len(samples))


def papers_way(columns, h_r, h_rp):
    """A job that sums the paper's kernel directly, with its table already built."""
    x, y, xp, yp = columns
    radius = np.hypot(x, y)
    samples = np.column_stack([radius**2 / h_r, (x * xp + y * yp) / h_rp, (x * yp - y * xp) / h_rp])
    samples /= radius[:, None]
    speed = np.hypot(*samples.T[1:]).max()
    tops = (
        math.sqrt(R[-1] / h_r * samples[:, 0].max() + RP[-1] / h_rp * speed),
        speed / 2,
        2 * np.pi,
    )
    steps = np.array(tops) / (62, 30, 126)
    root_u, root_v, phi = np.ogrid[:64, :32, :128]
    u, v = (root_u * steps[0]) ** 2, (root_v * steps[1]) ** 2
    table = ak.log_generalized_bessel_i0(u, v, phi * steps[2]) - u - v
    return lambda: tabulated_sum(R / h_r, RP / h_rp, samples, table, steps) / (h_r**2 * h_rp)


def speed(quick):
    """A million weighted particles on 64 × 64 points or 64 radii, beside NumPy's `histogram2d` and
    KDEpy's `FFTKDE` on one thread, and beside the paper's direct sum with a tabulated kernel.
    """
    count, rows = 100_000 if quick else 1_000_000, []
    weights = np.random.default_rng(0).uniform(0.5, 1.5, count)
    for name, rules in [
        ("sheared (the paper's)", ["auto", "scott"]),
        ("two streams", ["auto"]),
        ("heavy tails", ["auto"]),
    ]:
        columns = BEAMS[name].sample(count, 0)
        plane = np.column_stack(columns[:2])
        cases = [
            (
                "`phase_space_density`",
                partial(ak.phase_space_density, *columns, R, RP, weights),
                "`histogram2d`",
                partial(histogram2d, *columns, weights),
            ),
            (
                "`radial_density`",
                partial(ak.radial_density, *columns[:2], R, weights),
                "KDEpy",
                lambda plane=plane: FFTKDE(bw=0.1).fit(plane, weights).evaluate(128),
            ),
        ]
        for function, ours, peer, theirs in cases:
            with threads(1):
                one = best_times({rule: partial(ours, rule) for rule in rules} | {peer: theirs}, 3)
            with threads(2):
                two = best_times({rule: partial(ours, rule) for rule in rules}, 3)
            for rule in rules:
                times = 1e3 * one[rule], 1e3 * two[rule], peer, 1e3 * one[peer]
                rows.append([function, name, rule, *times, one[peer] / one[rule]])
    print_table(
        ["function", "beam", "bandwidth", "ms", "2 threads, ms", "peer", "its ms", "speed-up"], rows
    )

    columns = SHEARED.sample(count, 0)
    few = [column[:1000] for column in columns]
    widths = ak.Density(dict(zip(NAMES, few, strict=True)), "r rp", "scott").bandwidth
    direct = papers_way(few, *widths)  # its cost a particle does not depend on the bandwidth
    jobs = {
        "direct": direct,
        "ours": partial(ak.phase_space_density, *columns, R, RP, None, "scott"),
    }
    with threads(1):
        times = best_times(jobs, 2)
    expected = ak.phase_space_density(*few, R, RP, bandwidth=widths)
    each = times["direct"] / len(few[0]), times["ours"] / count
    print_table(
        ["direct sum, µs a particle", "its error ÷ peak", "ours, µs a particle", "speed-up"],
        [
            [
                1e6 * each[0],
                np.abs(direct() - expected).max() / expected.max(),
                1e6 * each[1],
                round(each[0] / each[1]),
            ]
        ],
    )


def scaling(quick):
    """Milliseconds on one thread, for a Gaussian beam and 16 slices."""

    def row(count):
        x, y, xp, yp, z = np.random.default_rng(0).standard_normal((5, count))
        particles, places = {"x": x, "y": y, "xp": xp, "yp": yp, "z": z}, np.linspace(-3, 3, 16)

        def estimate(space, rule):
            axes = {"r": R, "rp": RP, "z": places}
            ak.Density(particles, space, rule).on_grid(*(axes[name] for name in space.split()))

        with threads(1):
            times = best_times({case: partial(estimate, *case) for case in cases}, 1)
        return [f"{count:,}", *(round(1e3 * time, 1) for time in times.values())]

    cases = [(space, rule) for rule in ("auto", "scott") for space in ("r", "r rp", "r rp z")]
    counts = [1000, 100_000] + [1_000_000, 10_000_000] * (not quick)
    print_table(["particles", *(f"{space}, {rule}, ms" for space, rule in cases)], map(row, counts))


def main():
    tables = {table.__name__: table for table in (accuracy, speed, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--quick", action="store_true", help="fewer particles and repeats")
    arguments = parser.parse_args()
    for name in arguments.tables:
        with nullcontext() if arguments.quick else published(f"density-{name}"):
            print(f"## Densities: {name}\n\n`python benchmarks/density.py {name}`.", end=" ")
            print(" ".join(tables[name].__doc__.split()))
            tables[name](arguments.quick)


if __name__ == "__main__":
    main()
