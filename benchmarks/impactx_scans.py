"""Scans with space charge whose truth ImpactX tracked.

    python benchmarks/impactx_scans.py [CASE ...]

tracks the cases anew, in a minute or two each, and stores histograms in tests/scans/data/impactx.
The case "line" is also written out as examples/scan. Nothing here uses our own tracking.
"""

import contextlib
import json
import math
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy import constants
from scipy.special import ndtri
from scipy.stats import qmc

from openpmd_axikde.species import find_species

ROOT = Path(__file__).parents[1]
STORE = ROOT / "tests/scans/data/impactx"
ANGLES = {"x": 0.0, "y": np.pi / 2, "u": np.pi / 4}
COUNT = 2**17
BINS, PIXELS, REACH = 61, 45, 5.0  # the windows span ±REACH rms sizes


def gaussian(uniform):
    return ndtri(uniform)


def waterbag(uniform):
    """A filled 4D ball."""
    radius = np.sqrt(np.sqrt(uniform[:, :1]) * np.c_[uniform[:, 1], 1 - uniform[:, 1]])
    angle = 2 * np.pi * uniform[:, 2:]
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=2).reshape(-1, 4)


def flat_top(uniform):
    """A uniform disc with thermal slopes, as a cathode gives."""
    radius, angle = np.sqrt(uniform[:, 0]), 2 * np.pi * uniform[:, 1]
    slopes = ndtri(uniform[:, 2:]) / 2
    return np.c_[radius * np.cos(angle), slopes[:, 0], radius * np.sin(angle), slopes[:, 1]]


def twisted(uniform):
    """A Gaussian after a nonlinear lens."""
    x, xp, y, yp = ndtri(uniform).T
    lens = 0.9 * np.tanh((x**2 + y**2) / 6)
    return np.c_[x, xp * 0.6 - lens * x, y, yp * 0.6 - lens * y]


def hollow(uniform):
    """A ring after a nonlinear lens."""
    radius = np.abs(1.6 + 0.45 * ndtri(uniform[:, 0]))
    x, y = radius * np.cos(2 * np.pi * uniform[:, 1]), radius * np.sin(2 * np.pi * uniform[:, 1])
    xp, yp = 0.6 * ndtri(uniform[:, 2:]).T - 0.1 * radius**2 * np.array([x, y])
    return np.c_[x, xp, y, yp]


@dataclass(frozen=True, kw_only=True)
class Case:
    """A beam, and a line of (type, length in m, name) with each named magnet's settings."""

    title: str
    species: str
    energy: float  # eV, kinetic
    shape: object
    norm_emittance: float  # m
    twiss: tuple  # β and α of x, then of y
    line: tuple
    settings: dict  # k in 1/m², or the field in T
    charge: float = 0.0  # C
    sigma_z: float = 0.0  # m
    current: float = 0.0  # A
    sigma_delta: float = 1e-3
    dispersion: float = 0.0  # m
    spin: float = 0.0  # the correlation of x with y′, and of y with −x′
    planes: str = "xy"  # or "" for screens
    fit: dict = field(default_factory=dict)
    cells: tuple = (64, 64, 32)  # of ImpactX's mesh
    slices: int = 28

    @property
    def rest_energy(self):
        return find_species(self.species).mass * constants.c**2 / constants.e

    @property
    def beta_gamma(self):
        return math.sqrt((1 + self.energy / self.rest_energy) ** 2 - 1)

    @property
    def rows(self):
        return [
            dict(zip(self.settings, row, strict=True))
            for row in zip(*self.settings.values(), strict=True)
        ]

    def betatron(self, count=COUNT):
        """(count, 4), with exactly the stated emittances and Twiss values."""
        points = self.shape(qmc.Sobol(6, seed=1).random(count)[:, :4])
        points -= points.mean(axis=0)
        correlation = np.eye(4) + self.spin * np.fliplr(np.diag([1, -1, -1, 1]))
        values, vectors = np.linalg.eigh(correlation)
        for plane in (slice(0, 2), slice(2, 4)):
            factor = np.linalg.cholesky(np.cov(points[:, plane].T))
            points[:, plane] = np.linalg.solve(factor, points[:, plane].T).T
        points = points @ (vectors * np.sqrt(values)) @ vectors.T
        for plane in range(2):
            beta, alpha = self.twiss[2 * plane : 2 * plane + 2]
            factor = math.sqrt(self.norm_emittance / self.beta_gamma / beta) * np.array(
                [[beta, 0], [-alpha, 1]]
            )
            points[:, 2 * plane : 2 * plane + 2] = points[:, 2 * plane : 2 * plane + 2] @ factor.T
        return points

    def beam(self, count=COUNT):
        """(count, 6): x, x′, y, y′, z and δ."""
        z, delta = ndtri(qmc.Sobol(6, seed=1).random(count)[:, 4:]).T
        points = np.c_[self.betatron(count), (self.sigma_z or 0.01) * z, self.sigma_delta * delta]
        points[:, 0] += self.dispersion * points[:, 5]
        return points


def quadrupole_scan(length, drift):
    return (("quadrupole", length, "Q"), ("drift", drift, None), ("detector", 0, "W"))


def solenoid_scan(length, drift):
    return (("solenoid", length, "S"), ("drift", drift, None), ("detector", 0, "W"))


CASES = {
    "h_minus": Case(
        title="H⁻, 3 MeV, 110 pC, one quadrupole",
        species="H-",
        energy=3e6,
        shape=waterbag,
        norm_emittance=0.25e-6,
        twiss=(1.0, -0.6, 0.8, 0.4),
        charge=110e-12,
        sigma_z=2.5e-3,
        sigma_delta=2e-3,
        line=quadrupole_scan(0.1, 0.7),
        settings={"Q": np.linspace(-40, 40, 11)},
    ),
    "electrons": Case(
        title="electrons, 5 MeV, 100 pC, one quadrupole",
        species="electron",
        energy=5e6,
        shape=twisted,
        norm_emittance=0.8e-6,
        twiss=(15.0, -1.0, 13.0, 0.5),
        charge=100e-12,
        sigma_z=0.7e-3,
        line=quadrupole_scan(0.1, 1.0),
        settings={"Q": [-15, -12.5, -11, -10, -8.5, -5, 5, 9.5, 11, 12, 13.5, 16]},
        cells=(96, 96, 64),  # coarser meshes are 2% low in the size at its waists
        slices=14,
    ),
    "solenoid": Case(
        title="flat-topped electrons, 0.75 MeV, 5 pC, a solenoid",
        species="electron",
        energy=0.75e6,
        shape=flat_top,
        norm_emittance=0.6e-6,
        twiss=(3.5, -2.0, 3.5, -2.0),
        charge=5e-12,
        sigma_z=2e-3,
        line=solenoid_scan(0.15, 0.8),
        settings={"S": np.linspace(0.018, 0.038, 9).round(4)},
    ),
    "line": Case(
        title="hollow protons, 2.5 MeV, 50 pC, a doublet and three scanners",
        species="proton",
        energy=2.5e6,
        shape=hollow,
        norm_emittance=0.25e-6,
        twiss=(1.2, 0.0, 1.2, 0.0),
        charge=50e-12,
        sigma_z=3e-3,
        sigma_delta=2e-3,
        dispersion=0.15,
        line=(
            *(("quadrupole", 0.1, "Q1"), ("drift", 0.3, None), ("quadrupole", 0.1, "Q2")),
            *(("drift", 0.15, None), ("detector", 0, "WS1"), ("drift", 0.75, None)),
            *(("detector", 0, "WS2"), ("drift", 1.5, None), ("detector", 0, "WS3")),
        ),
        settings={"Q1": [0, 11, -12, 17], "Q2": [0, -9, 10, -17]},
        planes="xyu",
        fit={"axisymmetric": True},
    ),
    "unbunched": Case(
        title="unbunched protons, 50 keV, 1 mA, a solenoid",
        species="proton",
        energy=50e3,
        shape=waterbag,
        norm_emittance=0.15e-6,
        twiss=(1.5, -1.5, 1.5, -1.5),
        current=1e-3,
        sigma_delta=1e-4,
        line=solenoid_scan(0.2, 0.6),
        settings={"S": np.linspace(0.16, 0.32, 9).round(4)},
    ),
    "spinning": Case(
        title="spinning electrons, 2 MeV, 20 pC, a solenoid, a quadrupole and screens",
        species="electron",
        energy=2e6,
        shape=flat_top,
        norm_emittance=2e-6,
        twiss=(3.0, 0.0, 3.0, 0.0),
        spin=0.6,
        charge=20e-12,
        sigma_z=1.5e-3,
        line=(("solenoid", 0.15, "S"), ("drift", 0.1, None), *quadrupole_scan(0.1, 0.8)),
        settings={"S": [0.02, 0.04, 0.05, 0.06, 0.035, 0.04, 0.02], "Q": [0, 0, 0, 0, 6, -6, 12]},
        planes="",
    ),
}
CASES["dominated"] = replace(
    CASES["h_minus"],
    title="H⁻, 3 MeV, 300 pC, a fifth of the emittance",
    norm_emittance=0.05e-6,
    twiss=(5.0, -3.0, 4.0, 2.0),
    charge=300e-12,
    settings={"Q": np.linspace(-21, 21, 7)},
)


def impactx_track(case, row, points, charged=True):
    """The particles at each detector, by name, with the magnets at the settings `row`."""
    from impactx import ImpactX, elements

    cells, slices = case.cells, case.slices
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sim = ImpactX()
        sim.verbose, sim.diagnostics, sim.tiny_profiler = 0, False, False
        sim.max_level, sim.particle_shape = 0, 1
        sim.n_cell = [2 * cells[0], 2 * cells[1], 1] if case.current else list(cells)
        sim.blocking_factor_z = [1 if case.current else 8]
        sim.space_charge = ("2D" if case.current else "3D") if charged else False
        sim.poisson_solver, sim.dynamic_size, sim.prob_relative = "fft", True, [1.1]
        sim.init_grids()
        sign = math.copysign(1, find_species(case.species).charge)
        reference = sim.beam.ref.set_charge_qe(sign).set_mass_MeV(case.rest_energy / 1e6)
        reference.set_kin_energy_MeV(case.energy / 1e6)
        x, xp, y, yp, z, delta = np.array(points.T)
        beta = reference.beta
        sim.beam.add_n_particles(
            *(x, y, -z / beta, xp, yp, -beta * delta),
            sign / case.rest_energy,
            bunch_charge=case.current or case.charge,
        )
        total, arrived = sum(length for _, length, _ in case.line), {}
        for kind, length, name in case.line:
            cut = {"ds": length, "nslice": max(2, round(slices * length / total))}
            if kind == "drift":
                sim.lattice.append(elements.Drift(**cut))
            elif kind == "quadrupole":
                sim.lattice.append(
                    elements.Quad(k=row[name], **cut) if row[name] else elements.Drift(**cut)
                )
            elif kind == "solenoid":
                sim.lattice.append(elements.Sol(ks=row[name] / reference.rigidity_Tm, **cut))
            else:
                sim.track_particles()
                sim.lattice.clear()
                frame = sim.beam.to_df(local=True)
                arrived[name] = frame[["position_x", "position_y"]].to_numpy(copy=True)
        sim.finalize()
    return arrived


def histograms(case, arrived, pitches=None):
    """Counts, and the widths of their bins in m, by "step plane"; `arrived` is by step."""
    counts, pitches = {}, dict(pitches or {})
    for step, points in arrived.items():
        for plane in case.planes or ["screen"]:
            name, bins = f"{step} {plane}", BINS if case.planes else PIXELS
            seen = points
            if case.planes:
                seen = points @ np.array([[np.cos(ANGLES[plane])], [np.sin(ANGLES[plane])]])
            pitch = pitches.setdefault(
                name, [float(f"{2 * REACH * one / bins:.2g}") for one in seen.std(axis=0)]
            )
            edges = [one * (np.arange(bins + 1) - bins / 2) for one in pitch]
            counts[name] = np.histogramdd(seen, edges)[0].astype(np.uint16)
    return counts, pitches


def track_all(case, points, **options):
    """The particles at the detectors, by step."""
    several = sum(kind == "detector" for kind, _, _ in case.line) > 1
    return {
        f"{step} {name}" if several else str(step): found
        for step, row in enumerate(case.rows, 1)
        for name, found in impactx_track(case, row, points, **options).items()
    }


def stored(name):
    """What `histograms` gave for a case."""
    with np.load(STORE / f"{name}.npz") as file:
        counts = dict(file)
    return counts, json.loads(str(counts.pop("pitches")))


def write_scan(case, folder, counts, pitches, seed=0, noise=0.005, more=""):
    """Write the files of a scan, with gains, offsets, baselines and noise, and return its path."""
    folder, rng = Path(folder), np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    rows, screens = ["step,plane,position_mm,signal"], ""
    for name, count in counts.items():
        step, _, plane = name.rpartition(" ")
        signal = (
            count / count.max() + rng.uniform(-0.02, 0.02) + noise * rng.normal(size=count.shape)
        )
        signal *= rng.uniform(700, 1400)
        if plane == "screen":
            np.save(folder / f"screen_{step}.npy", signal.T[::-1])
            screens += f'[[screens]]\nfile = "screen_{step}.npy"\nstep = {step}\n'
            screens += 'pixel = "{} m"\npixel_y = "{} m"\n'.format(*pitches[name])
            continue
        position = 1e3 * pitches[name][0] * (np.arange(BINS) - BINS // 2) + round(
            rng.uniform(-3, 3), 1
        )
        rows += [f"{step},{plane},{x:.5g},{y:.0f}" for x, y in zip(position, signal, strict=True)]
    (folder / "profiles.csv").write_text("\n".join(rows) + "\n")
    kinds = {name: kind for kind, _, name in case.line}
    columns = [
        f"{name} ({'T' if kinds[name] == 'solenoid' else '1/m^2'})" for name in case.settings
    ]
    text = 'profiles = "profiles.csv"\n' * bool(case.planes) + 'optics = "optics.csv"\n'
    text += 'u_angle = "45 deg"\n' * ("u" in case.planes)
    if len(case.line) == 3:
        (kind, length, _), (_, drift, _), _ = case.line
        columns = ["k" if kind == "quadrupole" else "field_T"]
        text += f'\n[{kind}]\nlength = "{length} m"\ndrift = "{drift} m"\n'
    else:
        text += "elements = [\n"
        for kind, length, name in case.line:
            keys = f', name = "{name}"' * bool(name) + f', length = "{length} m"' * bool(length)
            text += f'  {{type = "{kind}"{keys}}},\n'
        text += "]\n"
    table = [["step", *columns], *([i, *row.values()] for i, row in enumerate(case.rows, 1))]
    (folder / "optics.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in table))
    text += f'\n[beam]\nspecies = "{case.species}"\nkinetic_energy = "{case.energy / 1e6:g} MeV"\n'
    if case.current:
        text += f'current = "{case.current * 1e3:g} mA"\n'
    else:
        text += f'charge = "{case.charge * 1e12:g} pC"\nsigma_z = "{case.sigma_z * 1e3:g} mm"\n'
    text += f"sigma_delta = {case.sigma_delta}\n"
    text += f'dispersion_x = "{case.dispersion} m"\n' * bool(case.dispersion) + screens
    text += "\n[fit]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in case.fit.items())
    (folder / "scan.toml").write_text(text + more, encoding="utf-8")
    return folder / "scan.toml"


def write_example():
    """The case "line", with a broken wire and a missed trigger."""
    counts, pitches = stored("line")
    path = write_scan(CASES["line"], ROOT / "examples/scan", counts, pitches, seed=7)
    rng, profiles = np.random.default_rng(7), path.with_name("profiles.csv")
    rows = [row.split(",") for row in profiles.read_text().splitlines()]
    for row in (row for row in rows if row[:2] == ["2 WS2", "u"]):
        row[3] = f"{5 * rng.normal():.0f}"
    [row for row in rows if row[:2] == ["3 WS2", "x"]][27][3] = "0"
    rows = [["step", "scanner", *rows[0][1:]], *([*row[0].split(), *row[1:]] for row in rows[1:])]
    profiles.write_text("".join(",".join(row) + "\n" for row in rows))
    head = (
        "# A scan of a hollow proton beam, which ImpactX tracked with space charge for\n"
        "# benchmarks/impactx_scans.py. In both planes the true beam has a normalised\n"
        "# emittance of 0.25 µm, β = 1.2 m and α = 0. `axikde template` shows every key.\n"
    )
    text = path.read_text(encoding="utf-8").rstrip() + "  # a round beam, ready for an r–z solver\n"
    path.write_text(head + text, encoding="utf-8")


if __name__ == "__main__":
    STORE.mkdir(exist_ok=True)
    for chosen in sys.argv[1:] or CASES:
        found, widths = histograms(CASES[chosen], track_all(CASES[chosen], CASES[chosen].beam()))
        np.savez_compressed(STORE / f"{chosen}.npz", pitches=json.dumps(widths), **found)
        if chosen == "line":
            write_example()
