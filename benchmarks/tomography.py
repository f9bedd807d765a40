"""Accuracy and speed of the tomography, on one thread.

python benchmarks/tomography.py [flow] [ment] [binning] [noise] [bound] [coverage] [networks]
"""

import argparse
import time
from functools import cache, partial
from itertools import combinations_with_replacement

import numpy as np
import tomography_problems as problems
import torch
import zuko
from scipy import stats
from timing import print_table, published, threads
from tomography_problems import rotations

import openpmd_axikde as ak
from openpmd_axikde.tomography import twiss

PROBLEMS = {
    "A: 2D spiral, 6 profiles": problems.problem_a,
    "B: 4D coupled, 36": problems.problem_b,
    "C: 6D mixture, 25": problems.problem_c,
    "4D beamlets, 1e-13 m, 36": partial(problems.beamlets, 1e-13),
    "4D beamlets, 1e-4 m, 36": partial(problems.beamlets, 1e-4),
    "4D beamlets with gaps, 36": partial(problems.beamlets, mode_size=0.2),
    "2D eight beamlets with gaps, 7": problems.necklace,
    "4D hard-edged (KV), 36": problems.hard_edged,
    "6D rings, 25": problems.rings,
    "6D mixture, 100": partial(problems.problem_c, 100),
}
SAMPLES = 1_000_000
HEADINGS = {
    "flow": (
        "Tomography by the default flow",
        "The fit is the mean KL divergence from the profiles to histograms of a million samples; "
        "the true beam scores 4e-5. −H is the divergence from the prior. A step of the paper's "
        "flow is that of zuko's NSF at batch 25,000, of which the paper takes up to 8,000.",
    ),
    "ment": ("Tomography by MENT", "The beams and the columns are those of the default flow."),
    "networks": ("Tomography by networks and penalties", "The columns are the default flow's."),
    "binning": ("Tomography from coarse steps", "The profiles are exact."),
    "noise": ("Tomography from noisy profiles", "The fit is not told the noise."),
    "bound": ("The least error that noise allows", "This is Cramér and Rao's bound for beam B."),
    "coverage": ("How often the tomography's intervals hold", "Chance moves a count by 3."),
}


@cache
def paper_step(dimension):
    """The CPU seconds of one step of the paper's flow at batch 25,000, without projections."""
    flow = zuko.flows.NSF(dimension, transforms=5, bins=20, hidden_features=(64, 64, 64))
    batch = torch.randn(2500, dimension)

    flow().log_prob(batch).mean().backward()
    start = time.process_time()
    for _ in range(10):
        flow().log_prob(batch).mean().backward()
    return time.process_time() - start


def solve(problem, **options):
    """The result, and the CPU seconds that it took."""
    profiles, start = problem.profiles(), time.process_time()
    result = ak.reconstruct(profiles, prior=problem.prior, progress=False, **options)
    return result, time.process_time() - start


def accuracy(problem, result):
    """The fit, −H, the worst emittance error in percent, and the seconds for a million samples."""
    start = time.process_time()
    samples = result.sample(SAMPLES)
    seconds = time.process_time() - start
    entropy = "–" if result.relative_entropy is None else -result.relative_entropy
    worst = 100 * np.abs(problem.emittance_error(result.covariance)).max()
    return f"{problem.fit(samples):.1e}", entropy, f"{worst:.2f}", seconds


COLUMNS = ("fit", "−H", "emittance error, %", "1e6 samples, s", "CPU, s")


def flow():
    def row(name):
        problem = PROBLEMS[name]()
        result, seconds = solve(problem)
        return name, *accuracy(problem, result), seconds, seconds / paper_step(result.dimension)

    print_table(("ment-flow", *COLUMNS, "in steps of the paper's flow"), map(row, PROBLEMS))


def others(title, cases):
    def row(case):
        name, options = case
        problem = PROBLEMS[name]()
        result, seconds = solve(problem, **options)
        label = ", ".join(f"{key}={value!r}" for key, value in options.items())
        return label, name[0], *accuracy(problem, result), seconds

    print_table((title, "problem", *COLUMNS), map(row, cases))


def ment():
    others("method", [(name, {"method": "ment"}) for name in list(PROBLEMS)[:3]])


def networks():
    first, second = list(PROBLEMS)[:2]
    settings = [
        {"schedule": "penalty"},
        {"method": "gpsr"},
        {"flow": "nsf"},
        {"flow": "nsf", "schedule": "penalty"},
    ]
    others("settings", [(first, s) for s in settings] + [(second, s) for s in settings[:2]])


def binning():
    def bias(step, sampling, means):
        size = np.sqrt(1 - np.var(means))
        u = (np.arange(-6 // step, 6 // step + 1) + 0.3) * step
        profiles = []
        for matrix in rotations(6):
            modes = stats.norm(matrix[0, 0] * np.array(means)[:, None], size)
            binned = modes.cdf(u + step / 2) - modes.cdf(u - step / 2)
            signal = (binned if sampling == "bin" else modes.pdf(u)).sum(axis=0)
            profiles.append(ak.Profile(u, signal, matrix, sampling=sampling))
        return f"{100 * (ak.reconstruct(profiles).twiss().emittance / size - 1):+.3f}"

    beams = {"Gaussian": [0.0], "two modes": [-0.6, 0.6]}
    rows = (
        (name, sampling, *(bias(step, sampling, means) for step in (1, 0.5, 0.25)))
        for name, means in beams.items()
        for sampling in ("bin", "point")
    )
    print_table(("emittance bias, %", "sampling", "1 step a σ", "2", "4"), rows)


def scans_2d():
    edges, modes = problems.windows([5] * 8), np.array([[0.9, 0.4], [-0.9, -0.4]])
    return {
        "2D Gaussian, 8": problems.from_modes(np.zeros((1, 2)), np.eye(2), rotations(8), edges),
        "2D two modes, 8": problems.from_modes(modes, 0.36 * np.eye(2), rotations(8), edges),
    }


def noise():
    def row(name, problem):
        results = [
            ak.reconstruct(problem.profiles(0.01, seed), prior=problem.prior) for seed in range(8)
        ]
        errors = 100 * np.array([problem.emittance_error(r.covariance) for r in results])
        chi2 = np.mean([fit.chi2 for result in results for fit in result.fits])
        return (
            name,
            f"{errors.mean():+.2f}",
            f"{errors.std():.2f}",
            f"{abs(errors).max():.2f}",
            chi2,
        )

    cases = scans_2d() | {"4D beamlets, 36": problems.beamlets()}
    cases |= {name: PROBLEMS[name]() for name in list(PROBLEMS)[:2]}
    header = ("1% noise, 8 scans", "mean emittance error, %", "scatter", "worst", "χ² a point")
    print_table(header, (row(*case) for case in cases.items()))


def bound():
    """Cramér and Rao's bound for problem B with 1% noise and unknown gains.

    The beam is taken as known but for a factor exp(polynomial), whose coefficients are estimated.
    """
    problem, beam = problems.problem_b(), problems.coupled_beam(500_000)
    beam -= beam.mean(axis=0)
    bins = [
        np.digitize(beam @ matrix[0], edges)
        for matrix, edges in zip(problem.matrices, problem.edges, strict=True)
    ]
    planes = np.split(beam, 2, axis=1)
    actions = np.array([np.sum(u @ np.linalg.inv(np.cov(u.T)) * u, axis=1) / 2 for u in planes])
    shapes = problem.signals / np.linalg.norm(problem.signals, axis=1, keepdims=True)
    by_profiles, by_emittances, rows = [], [], []
    for degree in range(1, 7):
        for axes in combinations_with_replacement(range(4), degree):
            term = stats.zscore(beam[:, axes].prod(axis=1)) / len(beam)
            change = np.array([np.bincount(b, term, problems.BINS + 2)[1:-1] for b in bins])
            change -= shapes * np.sum(shapes * change, axis=1, keepdims=True)
            by_profiles.append(change / (0.01 * problem.signals.max(axis=1, keepdims=True)))
            by_emittances.append(actions @ term)
        response = np.linalg.pinv(np.reshape(by_profiles, (len(by_profiles), -1))) @ by_emittances
        rows.append((degree, len(by_profiles), *100 * np.linalg.norm(response, axis=0)))
    print_table(("degree", "unknowns", "least rms error of εx, %", "of εy"), rows[1::2])


def coverage():
    def row(name, problem):
        truth, held = np.array(twiss(problem.covariance)), []
        for seed in range(100):  # the moments do not depend on the method
            result = ak.reconstruct(problem.profiles(0.01, seed), "ment", seed=seed)
            low, high = result.uncertainty().interval("x", 0.9)
            held.append((low < truth) & (truth < high))
        return name, *map(str, np.sum(held, axis=0))

    header = ("90% intervals that hold the truth, in 100 scans", "emittance", "β", "α")
    print_table(header, (row(*case) for case in scans_2d().items()))


if __name__ == "__main__":
    jobs = flow, ment, binning, noise, bound, coverage, networks
    tables = {table.__name__: table for table in jobs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(tables))
    chosen = parser.parse_args().tables or ["flow", "ment"]
    if unknown := set(chosen) - set(tables):
        parser.error(f"no table is called {', '.join(unknown)}")
    torch.set_num_threads(1)
    with threads(1):
        for method in ("ment-flow", "ment"):  # compile, or load what is compiled
            solve(problems.problem_a(), method=method)[0].sample(1)
        for name in chosen:
            with published(f"tomography-{name}"):
                title, method = HEADINGS[name]
                command = f"`python benchmarks/tomography.py {name}`"
                print(f"## {title}\n\n{command}, on one thread. {method}")
                tables[name]()
