"""Written beams, as each real code loads them."""

import json
import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
from particle_files import EXAMPLES, gaussian, run, write_species
from scipy.constants import c, e

import openpmd_axikde as ak
from openpmd_axikde.io.stored import CHUNK_SIZE
from openpmd_axikde.species import find_species

COUNT = 1500


def make_beam(particle="electron", beta_gamma=20.0):
    kind = find_species(particle)
    rng = np.random.default_rng(1)
    x, y, z = rng.normal([[1e-4], [0], [0.3]], [[1e-3], [5e-4], [2e-3]], (3, COUNT))
    slopes = rng.normal([0.2 * x, -0.1 * y, 1 + 0.5 * (z - 0.3)], 1e-3)
    px, py, pz = slopes * beta_gamma * kind.mass * c
    weight = rng.uniform(1e4, 3e4, COUNT)
    return ak.Beam(
        x=x, y=y, z=z, t=2e-9, weight=weight, px=px, py=py, pz=pz,
        charge=kind.charge, mass=kind.mass, species=kind.name,
    )  # fmt: skip


def summary(x, y, length, ux, uy, kinetic, q):
    """Charge, sizes, normalised emittances and γ − 1, with momenta in units of m·c."""
    x, y, length, ux, uy, kinetic, q = map(np.asarray, (x, y, length, ux, uy, kinetic, q))
    cov = np.cov([x, ux, y, uy, length, kinetic], aweights=np.abs(q), ddof=0)
    emittances = np.sqrt([np.linalg.det(cov[:2, :2]), np.linalg.det(cov[2:4, 2:4])])
    sizes = np.sqrt(cov.diagonal()[[0, 2, 4, 5]])
    chirp = cov[4, 5] / (sizes[2] * sizes[3])
    return [q.sum(), *sizes, *emittances, np.average(kinetic, weights=np.abs(q)), chirp]


def assert_same(beam, x, y, length, ux, uy, kinetic, q, at_plane=False, rtol=1e-7):
    beam = beam.at_z() if at_plane else beam
    px, py = beam.px / (beam.mass * c), beam.py / (beam.mass * c)
    own = summary(
        beam.x, beam.y, c * beam.t if at_plane else beam.z, px, py, beam.gamma - 1, beam.q
    )
    np.testing.assert_allclose(summary(x, y, length, ux, uy, kinetic, q), own, rtol=rtol, atol=0)


def kinetic(ux, uy, uz):
    return np.sqrt(1 + ux**2 + uy**2 + uz**2) - 1


@pytest.fixture(params=[("electron", 20.0), ("proton", 0.073), ("H-", 1.7)], ids=lambda p: p[0])
def beam(request):
    return make_beam(*request.param)


@pytest.fixture
def path(beam, tmp_path):
    ak.write_beam(beam, tmp_path / "beam" / "beam.h5")
    return tmp_path / "beam" / "beam.h5"


@pytest.mark.parametrize("code", ["openpmd", "impactx", "cheetah"])
def test_round_trip(beam, tmp_path, code):
    ak.write_beam(beam, tmp_path / "a.h5", code)
    back = ak.read_beam(tmp_path / "a.h5")
    delay = 0.0 if code != "cheetah" else beam.mean(beam.at_z().t)
    back = back.at_time(2e-9 - delay)
    for name, scale in {"x": 1e-3, "z": 1e-3, "px": beam.pz[0], "pz": beam.pz[0], "q": e}.items():
        np.testing.assert_allclose(getattr(back, name), getattr(beam, name), 0, 1e-10 * scale)


@pytest.mark.parametrize("code", ["openpmd", "cheetah"])
def test_validator(tmp_path, code):
    validator = pytest.importorskip("openpmd_validator.check_h5")
    ak.write_beam(make_beam("H-"), tmp_path / "a.h5", code, {"note": "µm", "settings": {"a": 1}})
    assert list(validator.check_file(str(tmp_path / "a.h5"))) == [0, 0]


def test_viewer(beam, path):
    viewer = pytest.importorskip("openpmd_viewer")
    names = ["x", "y", "z", "ux", "uy", "uz", "w", "charge"]
    for backend in ("h5py", "openpmd-api"):
        series = viewer.OpenPMDTimeSeries(str(path.parent), backend=backend)
        x, y, z, ux, uy, uz, w, charge = series.get_particle(names, iteration=0)
        assert_same(beam, x, y, z, ux, uy, kinetic(ux, uy, uz), w * charge)


def test_particle_group(beam, path):
    group = pytest.importorskip("beamphysics").ParticleGroup(str(path))
    q = group.weight * np.sign(group.species_charge)
    ux, uy = group.px / group.mass, group.py / group.mass
    assert_same(beam, group.x, group.y, group.z, ux, uy, group.gamma - 1, q)


def test_wake_t(beam, path):
    generation = pytest.importorskip("wake_t.utilities.bunch_generation")
    b = generation.get_from_file(str(path), "openpmd")
    assert_same(beam, b.x, b.y, b.xi, b.px, b.py, kinetic(b.px, b.py, b.pz), b.q)


def test_fbpic(beam, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)  # it may be installed without an MPI
    simulation = pytest.importorskip("fbpic.main").Simulation
    load = pytest.importorskip("fbpic.lpa_utils.bunch").add_particle_bunch_openPMD
    sim = simulation(16, 0.02, 8, 0.01, 1, 1e-12, zmin=-0.02, verbose_level=0)
    b = load(
        sim, beam.charge, beam.mass, str(path.parent), iteration=0, initialize_self_field=False
    )
    assert_same(beam, b.x, b.y, b.z, b.ux, b.uy, 1 / b.inv_gamma - 1, b.q * b.w)


WARPX = """
import sys, numpy as np
from pywarpx import picmi
grid = picmi.Cartesian3DGrid(
    number_of_cells=[8] * 3, lower_bound=[-0.1, -0.1, 0], upper_bound=[0.1, 0.1, 0.6],
    lower_boundary_conditions=["periodic"] * 3, upper_boundary_conditions=["periodic"] * 3)
solver = picmi.ElectromagneticSolver(grid=grid, cfl=0.5)
sim = picmi.Simulation(solver=solver, particle_shape=1, verbose=0)
source = picmi.FromFileDistribution(file_path=sys.argv[1])
sim.add_species(picmi.Species(name="beam", initial_distribution=source), layout=None)
sim.initialize_inputs()
sim.initialize_warpx()
species = sim.particles.get("beam")
names = ["x", "y", "z", "ux", "uy", "uz", "w"]
table = np.hstack([[np.array(tile[n]) for n in names] for tile in species.iterator(level=0)])
table[6] *= species.sum_particle_charge(False) / table[6].sum()
np.save("loaded.npy", table)
"""


def test_warpx(beam, path, tmp_path, warpx_python):
    subprocess.run([warpx_python, "-c", WARPX, path], cwd=tmp_path, check=True, timeout=300)
    x, y, z, *momenta, q = np.load(tmp_path / "loaded.npy")
    ux, uy, uz = np.divide(momenta, c)
    assert_same(beam, x, y, z, ux, uy, kinetic(ux, uy, uz), q)


IMPACTX = """
import sys, numpy as np
from impactx import ImpactX, elements, push
sim = ImpactX()
sim.space_charge = sim.diagnostics = False
sim.init_grids()
push(sim.beam, elements.Source("openPMD", sys.argv[1]))
ref, table = sim.beam.ref, sim.beam.to_df()
x, y, t = (table[f"position_{axis}"] for axis in "xyt")
ux, uy, ut = (table[f"momentum_{axis}"] * ref.beta_gamma for axis in "xyt")
np.save("loaded.npy", [x, y, t, ux, uy, ref.gamma - 1 - ut, table["weighting"] * ref.charge])
sim.finalize()
"""


def test_impactx(beam, tmp_path):
    pytest.importorskip("impactx")
    ak.write_beam(beam, tmp_path / "a.h5", "impactx")
    subprocess.run([sys.executable, "-c", IMPACTX, "a.h5"], cwd=tmp_path, check=True, timeout=300)
    assert_same(beam, *np.load(tmp_path / "loaded.npy"), at_plane=True)


@pytest.mark.parametrize("beam", [make_beam(), make_beam("proton", 0.073)], ids=["e", "p"])
def test_cheetah(beam, tmp_path):
    cheetah, torch = pytest.importorskip("cheetah"), pytest.importorskip("torch")
    ak.write_beam(beam, tmp_path / "a.h5", "cheetah")
    energy = torch.tensor(beam.mean(beam.energy) / e)
    b = cheetah.ParticleBeam.from_openpmd_file(str(tmp_path / "a.h5"), energy, dtype=torch.float64)
    mass, sign = b.species.mass_eV, b.species.charge_coulomb.sign()
    ux, uy, q = b.px * b.p0c / mass, b.py * b.p0c / mass, b.particle_charges * sign
    assert_same(beam, b.x, b.y, b.tau, ux, uy, b.energies / mass - 1, q, at_plane=True, rtol=1e-5)
    assert abs(np.average(b.tau, weights=beam.weight)) < 1e-12


def test_attributes_stay_what_they_were(tmp_path):
    settings = {"sigma": "0.6 µm", "steps": [1, 2]}
    given = {"author": "Ünal", "seed": 7, "angle": -0.5, "digits": "007", "settings": settings}
    ak.write_beam(make_beam(), tmp_path / "a.h5", attributes=given | {"sizes": np.ones(2)})
    with h5py.File(tmp_path / "a.h5") as file:
        found = {k: v.decode() if isinstance(v, bytes) else v for k, v in file.attrs.items()}
    assert {name: found[name] for name in given} | {
        "settings": json.loads(found["settings"])
    } == given
    assert list(found["sizes"]) == [1, 1]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"x": np.full(COUNT, np.nan)}, {}, "x must be finite"),
        ({"px": None, "py": None, "pz": None}, {}, "no momenta"),
        ({"weight": -np.ones(COUNT)}, {}, "negative"),
        ({"charge": e * np.arange(COUNT)}, {}, "one charge"),
        ({"pz": np.zeros(COUNT)}, {"code": "impactx"}, r"toward \+z"),
        ({}, {"code": "elegant"}, "openpmd, warpx"),
        ({}, {"attributes": {"basePath": "/"}}, "basePath"),
        ({}, {"attributes": {"a/b": 1}}, "a/b"),
        ({}, {"attributes": {"log": "x" * 70_000}}, "bytes long"),
    ],
)
def test_a_refusal_leaves_the_earlier_file(tmp_path, changes, options, message):
    (tmp_path / "a.h5").write_text("earlier")
    with pytest.raises(ValueError, match=message):
        ak.write_beam(replace(make_beam(), **changes), tmp_path / "a.h5", **options)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("a.h5", "earlier")]


@pytest.mark.parametrize("code", ["openpmd", "impactx", "cheetah"])
def test_convert_in_pieces(tmp_path, code):
    count = 2 * CHUNK_SIZE + 5
    columns = gaussian(count, particleStatus=(np.arange(count) % 3 > 0).astype(int))
    columns["position/z"].sort()
    source = write_species(tmp_path / "a.h5", columns)
    assert run("convert", source, "-o", tmp_path / "b.h5", "--code", code).exit_code == 0
    expected, found = ak.read_beam(source).at_z(0.0), ak.read_beam(tmp_path / "b.h5").at_z(0.0)
    np.testing.assert_allclose(found.x, expected.x, rtol=0, atol=1e-15)
    np.testing.assert_allclose(found.t - found.t[0], expected.t - expected.t[0], rtol=0, atol=1e-22)
    np.testing.assert_allclose(found.q, expected.q, rtol=1e-14, atol=0)


def test_convert(tmp_path):
    source = EXAMPLES / "distgen_fixed_z.h5"
    assert run("convert", source, "-o", tmp_path / "a.h5", "--code", "ImpactX").exit_code == 0
    assert run("convert", tmp_path / "a.h5", "-o", tmp_path / "b.bp").exit_code == 0
    expected = ak.read_beam(source).at_time()
    np.testing.assert_allclose(ak.read_beam(tmp_path / "b.bp").z, expected.z, rtol=0, atol=1e-13)
    assert (
        "overwrite the input" in run("convert", tmp_path / "a.h5", "-o", tmp_path / "a.h5").stderr
    )
