"""Time every public function on a small and a large input, beside a NumPy or SciPy floor."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import tomography_problems
from scipy.constants import c, e, m_e
from scipy.special import i0e
from timing import best_times, print_table, threads

import openpmd_axikde as ak

SIZES = 10**4, 3 * 10**6


def particle_doors(count, folder):
    """Yield (door, call, peer or floor, its call) for a heavy-tailed, weighted beam."""
    random = np.random.default_rng(count)
    x, y, z, xp, yp = 1e-3 * random.standard_t(5, (5, count))
    weight, pz = random.uniform(1e3, 2e3, count), np.full(count, 30 * m_e * c)
    px, py, q = xp * pz, yp * pz, -e * weight
    beam = ak.Beam(x=x, y=y, z=z, t=0, px=px, py=py, pz=pz, weight=weight, charge=-e, mass=m_e)
    grid = ak.Grid(0.2, -0.2, 0.2, 75, 110)
    tight = ak.Grid(6e-3, -6e-3, 6e-3, 75, 110)
    r, rp = np.linspace(0, 4e-3, 50), np.linspace(-4e-3, 4e-3, 70)

    def r_z_histogram():
        return np.histogram2d(np.hypot(x, y), z, grid.shape, weights=q)

    def phase_histogram():
        radius = np.hypot(x, y)
        return np.histogram2d(radius, (x * xp + y * yp) / radius, (r, rp), weights=weight / radius)

    yield "deposit", lambda: ak.deposit(x, y, z, q, grid), "histogram2d", r_z_histogram
    step, single = ak.Depositor(tight), np.column_stack([x, y, z, q]).astype(np.float32).T
    yield "Depositor", lambda: step(x, y, z, q), "histogram2d", r_z_histogram
    yield "Depositor, strided float32", lambda: step(*single), "histogram2d", r_z_histogram
    fields = ak.space_charge_fields(step(x, y, z, q), tight, 30.0)
    momenta, columns = np.array([px, py, pz]), np.array([x, y, z])
    yield "Fields.gather", lambda: fields.gather(x, y, z), "copy", columns.copy
    yield (
        "Fields.kick",
        lambda: fields.kick(x, y, z, *momenta, charge=-e, mass=m_e, dt=1e-15),
        "copy",
        columns.copy,
    )
    yield (
        "radial_density",
        lambda: ak.radial_density(x, y, r, weight),
        "histogram",
        lambda: np.histogram(np.hypot(x, y), r, weights=weight),
    )
    for name, call in {
        "phase_space_density": lambda: ak.phase_space_density(x, y, xp, yp, r, rp, weight),
        "Density, 1e4 scattered points": lambda: ak.Density(beam, "r rp")(x[:10_000], xp[:10_000]),
        "histogram_density": lambda: ak.histogram_density(beam, r=r, rp=rp),
    }.items():
        yield name, call, "histogram2d", phase_histogram

    a, b, u, v, w = np.abs(random.normal(0, 2, (5, count // 10)))
    for name, call in {
        "radial_kernel": lambda: ak.radial_kernel(a, b),
        "full_kernel": lambda: ak.full_kernel(a, u, v, b, w, u),
        "reduced_kernel": lambda: ak.reduced_kernel(a, u, b, v, w),
        "generalized_bessel_i0": lambda: ak.generalized_bessel_i0(a, b, u),
    }.items():
        yield f"{name}, a tenth as many", call, "i0e", lambda: i0e(a * b)

    path, raw, table = folder / "beam.h5", folder / "beam.npy", np.array([*columns, *momenta, q])
    yield "write_beam", lambda: ak.write_beam(beam, path), "np.save", lambda: np.save(raw, table)
    yield "read_beam", lambda: ak.read_beam(path), "np.load", lambda: np.load(raw)


def mesh_doors(shape):
    grid = ak.Grid(1.0, -1.0, 1.0, *shape)
    rho = np.outer(np.exp(-20 * grid.r**2), np.exp(-20 * grid.z**2))
    yield (
        "space_charge_fields",
        lambda: ak.space_charge_fields(rho, grid, 5.0),
        "4 FFTs",
        lambda: np.fft.rfft2([rho] * 4),
    )


def tomography_doors(count):
    profiles = tomography_problems.beamlets().profiles()
    result = ak.reconstruct(profiles)
    points = result.sample(count)

    def normal():
        return np.random.default_rng(0).normal(size=(count, 4))

    for name, call in {
        "Reconstruction.sample": lambda: result.sample(count),
        "Reconstruction.log_prob": lambda: result.log_prob(points),
        "Reconstruction.to_beam": lambda: result.to_beam(
            "proton", 1e6, 1e-10, count=count, sigma_z=1e-3, sigma_delta=1e-3
        ),
    }.items():
        yield name, call, "normal draws", normal


def row(size, door, call, peer, peer_call):
    times = best_times({"ours": call, "peer": peer_call}, repeats=2)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    ms, ratio = 1e3 * times["ours"], times["ours"] / times["peer"]
    return [door, size, f"{ms:.{1 if ms < 100 else 0}f}", f"{peak / 1e6:.1f}", peer, f"{ratio:.2f}"]


def function_rows(folder):
    for count in SIZES:
        size = f"{count:.0e}".replace("+0", "")
        yield from (row(size, *door) for door in particle_doors(count, folder))
        yield from (row(size, *door) for door in tomography_doors(count))
    for shape in (37, 211), (500, 2000):
        yield from (row("{} × {}".format(*shape), *door) for door in mesh_doors(shape))


if __name__ == "__main__":
    header = ["function", "input", "ms", "peak MB", "peer or floor", "time ÷ its"]
    with tempfile.TemporaryDirectory() as folder, threads(1):
        print_table(header, function_rows(Path(folder)))
