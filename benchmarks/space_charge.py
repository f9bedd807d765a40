"""A whole space-charge kick beside those of ImpactX, Cheetah and Ocelot, and the r–z solver.

Name the parts to run, or none for all: kick, beamlets, hosts, envelopes, solver.
"""

import sys
from contextlib import chdir
from tempfile import TemporaryDirectory

import lattice_cases as cases
import numpy as np
from exact_fields import ellipsoid_gradient, gaussian_density, gaussian_fields, gaussian_gradient
from scipy.constants import c, e
from timing import best_times, print_table, published, threads

import openpmd_axikde as ak
from openpmd_axikde.spacecharge.radial import radial_modes

CHARGE, SIGMA, LENGTH, REFERENCE = 1e-10, 1e-3, 1e-3, cases.electrons(10.0)
CHECKED = 10_000  # particles at which the exact field is worked out
# The aspect ratio, the tilt in rad, and whether the edge is hard.
BEAMS = {
    "round, 2σ off axis": (1, 0.0, False),
    "2:1, tilted": (2, 0.5, False),
    "4:1": (4, 0.0, False),
    "10:1": (10, 0.0, False),
    "hard edge, round": (1, 0.0, True),
    "hard edge, 4:1": (4, 0.5, True),
}


def bunch(count, aspect, tilt, hard, seed=0):
    """Positions, and the exact change of px, py and δ of the first particles."""
    random, sizes = np.random.default_rng(seed), SIGMA * np.array([aspect, 1, 1])
    own = random.normal(size=(3, count))
    if hard:
        own *= random.random(count) ** (1 / 3) / np.linalg.norm(own, axis=0)
    own *= sizes[:, None]
    exact = ellipsoid_gradient if hard else gaussian_gradient
    gradient = exact(own[:, :CHECKED], CHARGE, sizes, REFERENCE.gamma)
    cos, sin = np.cos(tilt), np.sin(tilt)
    turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    position = turn @ own + [[2 * SIGMA], [0], [0]]
    return position, cases.kick_from_gradient(turn @ gradient, REFERENCE, LENGTH)


def percent(kick, exact):
    """The rms error of the transverse and of the longitudinal kick."""
    wrong = kick[:, :CHECKED] - exact
    return [
        100 * np.linalg.norm(wrong[part]) / np.linalg.norm(exact[part]) for part in (np.s_[:2], 2)
    ]


def our_kick(position):
    momentum, count = REFERENCE.beta * REFERENCE.gamma * REFERENCE.mass * c, position.shape[1]
    x, y, z = position
    t, px, py = np.zeros((3, count))
    pz, weight = np.full(count, momentum), np.full(count, CHARGE / e / count)
    beam = ak.Beam(
        x=x, y=y, z=z, t=t, px=px, py=py, pz=pz, weight=weight, charge=-e, mass=REFERENCE.mass
    )
    solver, dt = ak.SpaceCharge(), LENGTH / (REFERENCE.beta * c)
    change = np.array(solver.kick(beam, dt).momenta) - beam.momenta
    return lambda: solver.kick(beam, dt), change / momentum * [[1], [1], [REFERENCE.beta]]


def kick_row(name, count):
    position, exact = bunch(count, *BEAMS[name])
    ours, change = our_kick(position)
    with cases.impactx_simulation(REFERENCE, 64) as sim, threads(1):
        coordinates = cases.cold(position, REFERENCE)
        theirs, their_change = cases.impactx_kick(sim, coordinates, CHARGE, REFERENCE, LENGTH)
        peer = best_times({"ImpactX": theirs}, 2)["ImpactX"]
        time = best_times({"ours": ours}, 15)["ours"]
    with threads(2):
        two = best_times({"ours": ours}, 8)["ours"]
    errors = percent(change, exact)
    if count < 10**6:  # one sample's error scatters by a quarter
        others = (bunch(count, *BEAMS[name], seed) for seed in range(1, 6))
        errors = np.mean([errors, *(percent(our_kick(at)[1], true) for at, true in others)], axis=0)
    pairs = ("{:.2f}, {:.2f}".format(*each) for each in (errors, percent(their_change, exact)))
    return [name, f"{count:,}", *pairs, 1e3 * time, 1e3 * two, 1e3 * peer, peer / time]


def kick():
    print(
        "## A whole space-charge kick\n\n`python benchmarks/space_charge.py kick` times "
        "`SpaceCharge().kick` beside one slice of ImpactX with its FFT solver on 64³ cells, for "
        "electrons with γ = 10 and σy = σz. The errors are the rms over the particles of the "
        "transverse and of the longitudinal kick, in %. Ours at 100,000 are means of six samples."
    )
    header = [
        "Beam",
        "Particles",
        "Error",
        "ImpactX's",
        "ms",
        "Two threads",
        "ImpactX, ms",
        "Ratio",
    ]
    print_table(header, (kick_row(name, count) for count in (10**5, 10**6) for name in BEAMS))


def beamlet_row(name, centres, count=100_000, checked=500):
    """`centres` are complex, in rms sizes of a beamlet."""
    random, sizes = np.random.default_rng(0), SIGMA * np.array([0.1, 0.1, 0.5])
    centres = sizes[0] * np.array([centres.real, centres.imag, 0 * centres.real]).reshape(3, -1)
    position = random.normal(size=(3, count)) * sizes[:, None]
    position += centres[:, random.permutation(count) % centres.shape[1]]
    offsets = (position[:, :checked, None] - centres[:, None]).reshape(3, -1)
    each = gaussian_gradient(offsets, CHARGE, sizes, REFERENCE.gamma).reshape(3, checked, -1)
    exact = cases.kick_from_gradient(each.mean(axis=2), REFERENCE, LENGTH)[:2]
    run, change = our_kick(position)
    (seconds,) = best_times({"kick": run}, repeats=1).values()
    return name, 100 * np.linalg.norm(change[:2, :checked] - exact) / np.linalg.norm(exact), seconds


def beamlets():
    print(
        "## Space charge of beamlets\n\n`python benchmarks/space_charge.py beamlets` gives the rms "
        "error of the transverse kick of 100,000 particles in Gaussian beamlets, against the sum "
        "of their exact fields. The spacing is in rms sizes of a beamlet."
    )
    patterns = {
        f"ring of {n}, spacing {gap}": n * gap / (2 * np.pi) * np.exp(2j * np.pi * np.arange(n) / n)
        for n, gap in ((20, 4), (20, 12), (40, 8))
    } | {
        f"{n} × {n}, spacing {gap}": gap * np.add.outer(np.arange(n), 1j * np.arange(n))
        for n, gap in ((5, 7), (5, 50), (10, 7), (10, 14))
    }
    print_table(["Pattern", "Error, %", "Time, s"], map(beamlet_row, patterns, patterns.values()))


def host_rows(count):
    import cheetah
    import torch

    ocelot = cases.load_ocelot()
    from axikde_plugins import cheetah as in_cheetah
    from axikde_plugins import impactx as in_impactx
    from axikde_plugins import ocelot as in_ocelot

    torch.set_num_threads(1)
    position, exact = bunch(count, *BEAMS["2:1, tilted"])
    beam = cases.cold(position, REFERENCE), CHARGE, REFERENCE

    def in_impactx_simulation(hooked):
        with cases.impactx_simulation(REFERENCE, None if hooked else 64) as sim:
            if hooked:
                in_impactx.install(sim)
            return measured(cases.impactx_kick(sim, *beam, LENGTH))

    def measured(result):
        return "{:.2f}, {:.2f}".format(*percent(result[1], exact)), 1e3 * best_times(
            {0: result[0]}, 2
        )[0]

    length = torch.tensor(LENGTH, dtype=torch.float64)
    elements = (code.SpaceChargeKick(length, dtype=length.dtype) for code in (in_cheetah, cheetah))
    pairs = {
        "Cheetah, 32³": [measured(cases.cheetah_kick(each, *beam)) for each in elements],
        "ImpactX, 64³": [in_impactx_simulation(hooked) for hooked in (True, False)],
        "Ocelot, 63³": [
            measured(cases.ocelot_kick(code.SpaceCharge(), *beam, LENGTH))
            for code in (in_ocelot, ocelot)
        ],
    }
    for name, (ours, theirs) in pairs.items():
        yield [name, f"{count:,}", ours[0], theirs[0], ours[1], theirs[1], theirs[1] / ours[1]]


def hosts():
    print(
        "## Space charge in the lattice codes\n\n`python benchmarks/space_charge.py hosts` runs "
        "each plugin beside its host's own kick on one thread, for the 2:1 beam. The errors are "
        "those of the transverse and of the longitudinal kick, in %."
    )
    header = ["Host", "Particles", "Error", "Host's", "ms", "Host's, ms", "Ratio"]
    with threads(1):
        print_table(header, (row for count in (10**5, 10**6) for row in host_rows(count)))


def envelope_row(name, channel):
    from axikde_plugins.impactx import install

    exact, errors = cases.envelope(channel), []
    for hooked in (True, False):
        with cases.impactx_simulation(channel.reference, None if hooked else 32) as sim:
            if hooked:
                install(sim)
            errors.append(cases.impactx_track(sim, channel, 20_000, 192) / exact - 1)
    errors.append(cases.envelope(channel, charge=0.0) / exact - 1)
    return [name, *(", ".join(f"{100 * value:+.2f}" for value in each) for each in errors)]


def envelopes():
    print(
        "## Envelopes with space charge\n\n`python benchmarks/space_charge.py envelopes` tracks "
        "20,000 particles of a uniform ellipsoid through 192 slices in ImpactX. It gives the "
        "errors of the final rms x, y and t against the envelope equations, in %."
    )
    header = ["Case", "Plugin", "ImpactX, 32³", "No space charge"]
    print_table(header, (envelope_row(*each) for each in cases.CHANNELS.items()))


def gaussian(nr, nz, sigma_z=SIGMA):
    grid = ak.Grid(5 * SIGMA, -5 * sigma_z, 5 * sigma_z, nr, nz)
    return gaussian_density(grid.r, grid.z, CHARGE, SIGMA, sigma_z), grid


def solver_errors(aspect, gamma):
    rho, grid = gaussian(97, 161, aspect * SIGMA)
    fields = ak.space_charge_fields(rho, grid, gamma)
    exact = gaussian_fields(grid.r, grid.z, CHARGE, SIGMA, aspect * SIGMA, gamma)
    pairs = zip((fields.phi, fields.Er, fields.Ez), exact, strict=True)
    return [aspect, gamma, *(100 * np.abs(a - b).max() / np.abs(b).max() for a, b in pairs)]


def solver_times(nr, nz):
    rho, grid = gaussian(nr, nz)
    gammas = iter(range(10, 100))

    def solve():
        ak.space_charge_fields(rho, grid, next(gammas))

    times = best_times({"first": lambda: (radial_modes.cache_clear(), solve()), "later": solve}, 3)
    return [f"{nr} × {nz}", times["first"] * 1e3, times["later"] * 1e3]


def solver():
    print(
        "## The r–z field solver\n\n`python benchmarks/space_charge.py solver` gives the largest "
        "error for a Gaussian bunch on 97 × 161 points over ±5σ, relative to the peak, and the "
        "time of `space_charge_fields` on one thread with a new γ at every call."
    )
    shapes = [(0.02, 1), (1, 1), (3, 40), (100, 10**6)]
    print_table(["σz/σr", "γ", "φ, %", "Er, %", "Ez, %"], (solver_errors(*each) for each in shapes))
    with threads(1):
        meshes = [(33, 65), (97, 161), (257, 513), (512, 2048)]
        print_table(["Points", "First call, ms", "Later, ms"], (solver_times(*m) for m in meshes))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (kick, beamlets, hosts, envelopes, solver)}
    with TemporaryDirectory() as folder, chdir(folder):  # ImpactX writes where it runs
        for name in sys.argv[1:] or parts:
            with published(f"space-charge-{name}"):
                parts[name]()
