"""Profiles along the bunch, against the analytic beams of benchmarks/slices.py."""

from dataclasses import replace

import numpy as np
import openpmd_api
import pytest
from numpy.testing import assert_allclose
from particle_files import EXAMPLES, run
from scipy.constants import c, e, m_e, m_p
from slices import CASES, CHARGE, EMITTANCE, LENGTH, MOMENTUM, SIZE, errors

import openpmd_axikde as ak

GAUSSIAN, WEIGHTED, *_, SPIKE = CASES.values()


@pytest.mark.parametrize("case", [GAUSSIAN, WEIGHTED])
def test_half_the_error_of_the_histograms_of_beamphysics(case):
    squares = np.mean([errors(case, 10_000, seed, (100, 40)) for seed in range(4)], axis=0)
    (current, histogram, _), (emittance, _, sliced) = np.sqrt(squares)
    assert current < histogram / 2
    assert emittance < sliced / 2


def test_unlike_species_share_a_current_but_no_slice_values():
    beam = ak.as_beam(GAUSSIAN.group(10_000, 0))
    factor = np.where(np.arange(len(beam)) % 2, m_p / m_e, 1)
    px, py, pz = (momentum * factor for momentum in beam.momenta)
    found = ak.slices(replace(beam, mass=m_e * factor, px=px, py=py, pz=pz))
    assert_allclose(found.current.max(), ak.slices(beam).current.max(), rtol=1e-6, atol=0)
    assert np.isnan([found.kinetic_energy, found.emittance_x]).all()
    assert "peak current" in str(found) and found.plot().axes


def test_a_spike_keeps_its_height_and_its_emittance():
    found = ak.slices(SPIKE.group(10_000, 0))
    peak = found.current.argmax()
    assert_allclose(found.current[peak], SPIKE.current(0.7 * LENGTH), rtol=0.1, atol=0)
    assert_allclose(found.emittance_x[peak], 2 * EMITTANCE, rtol=0.2, atol=0)


@pytest.mark.parametrize("count", [20_000, 600_000])
def test_chirp_and_tilt_add_nothing_to_a_weighted_slice(count):
    beam = ak.as_beam(WEIGHTED.group(count, 1))
    found = ak.slices(replace(beam, y=beam.y + beam.z))
    core = abs(found.position) < 1.5 * LENGTH
    z, close = found.position[core], 10 / np.sqrt(count)
    assert_allclose(np.trapezoid(found.current, found.position) / c, CHARGE, rtol=1e-4, atol=0)
    assert_allclose(found.energy_spread[core], 1e-4 * MOMENTUM * e, rtol=close, atol=0)
    assert_allclose(found.sigma_y[core], SIZE, rtol=close, atol=0)
    assert_allclose(found.emittance_y[core], EMITTANCE, rtol=close, atol=0)
    assert_allclose(found.mean_y[core], z, rtol=0, atol=close * SIZE)
    energy = np.hypot(MOMENTUM * e * (1 + 0.01 * z / LENGTH), m_e * c**2) - m_e * c**2
    assert_allclose(found.kinetic_energy[core], energy, rtol=2e-5, atol=0)


@pytest.mark.parametrize(("along", "way"), [("z", 1), ("z", -1), ("t", 1)])
def test_the_current_of_slow_protons(along, way):
    z = np.linspace(0, 1e-2, 5000)
    pz = way * 0.75 * m_p * c  # β = 0.6
    beam = ak.Beam(x=0, y=0, z=z, t=0, px=0, py=0, pz=pz, weight=1e4, charge=e, mass=m_p)
    found = ak.slices(beam, along=along)
    assert_allclose(np.median(found.current), 5e7 * e * 0.6 * c / 1e-2, rtol=0.01, atol=0)
    assert np.nanmax(found.emittance_x) == 0


def test_nothing_is_invented_between_two_bunches():
    first = ak.as_beam(GAUSSIAN.group(3000, 2))
    found = ak.slices(ak.Beam.join([first, replace(first, z=first.z + 0.1, y=3 * first.y)]))
    at = np.searchsorted(found.position, [0.0, 0.05, 0.1])
    assert_allclose(found.emittance_y[at], np.array([1, np.nan, 3]) * EMITTANCE, rtol=0.1, atol=0)


@pytest.mark.parametrize("count", [1, 2, 17, 40, 150])
def test_few_particles_keep_their_charge(count, tmp_path):
    found = ak.slices(GAUSSIAN.group(count, 3))
    assert_allclose(np.trapezoid(found.current, found.position) / c, CHARGE, rtol=1e-3, atol=0)
    found.plot(tmp_path / "slices.png")


def test_a_bunch_at_one_plane_is_sliced_in_time_as_beamphysics_does(tmp_path):
    path = EXAMPLES / "distgen_fixed_z.h5"
    theirs = pytest.importorskip("beamphysics").ParticleGroup(str(path))
    sliced = theirs.slice_statistics("mean_t", "norm_emit_x", "sigma_x", n_slice=5)
    assert not run("slices", path, "-o", tmp_path / "slices.csv").exit_code
    table = np.genfromtxt(tmp_path / "slices.csv", delimiter=",", names=True)
    assert_allclose(np.trapezoid(table["current_A"], table["t_s"]), theirs.charge, 1e-9, 0)
    for ours, name in (("emittance_x_m", "norm_emit_x"), ("sigma_x_m", "sigma_x")):
        values = np.interp(sliced["mean_t"], table["t_s"], table[ours])
        assert_allclose(values, sliced[name], rtol=0.08, atol=0)


def test_the_longitudinal_density_of_a_chirped_gaussian(tmp_path):
    beam = ak.as_beam(WEIGHTED.group(20_000, 4))
    a, b = beam.z / LENGTH, beam.y / SIZE
    beam = replace(beam, pz=MOMENTUM * e / c * (1 + 0.01 * (a + b)))
    found = ak.longitudinal_density(beam)
    a = found.position[:, None] / LENGTH
    b = ((found.kinetic_energy + m_e * c**2) / (MOMENTUM * e) - 1) / 0.01 - a
    truth = CHARGE * np.exp(-(a**2 + b**2) / 2) / (2 * np.pi * LENGTH * 0.01 * MOMENTUM * e)
    assert np.linalg.norm(found.values - truth) < 0.08 * np.linalg.norm(truth)
    found.write(tmp_path / "density.h5")
    series = openpmd_api.Series(str(tmp_path / "density.h5"), openpmd_api.Access.read_only)
    mesh = series.iterations[0].meshes["longitudinal_density"]
    values = mesh.load_chunk()
    series.flush()
    assert_allclose(values.sum() * np.prod(mesh.grid_spacing), CHARGE, rtol=1e-3, atol=0)
    assert mesh.unit_dimension[:4] == [-3, -1, 3, 1]


def test_the_time_of_emission_stands_in_for_z():
    t, x, y = np.random.default_rng(5).normal(0, [[1e-12], [1e-3], [1e-3]], (3, 5000))
    still = {"z": 0, "px": 0, "py": 0, "pz": 1e-25, "charge": -e, "mass": m_e, "at_cathode": True}
    beam = ak.Beam(x=x, y=y, t=t, weight=1e5, **still)
    peak = 5e8 * e / (np.sqrt(2 * np.pi) * 1e-12)
    assert_allclose(ak.slices(beam).current.max(), peak, rtol=0.08, atol=0)
    assert list(ak.density_map(beam, "r z", (17, 17)).axes) == ["r", "t"]
    assert "in the cathode" in str(ak.info(beam))
    with pytest.raises(ValueError, match="still in the cathode"):
        ak.deposit(beam)


@pytest.mark.parametrize("planes", [30, 700])
def test_a_lattice_has_an_even_current(planes):
    beam = ak.as_beam(GAUSSIAN.group(30 * planes, 6))
    beam = replace(beam, z=np.repeat(np.arange(planes), 30) * (LENGTH / planes))
    found, deposit = ak.slices(beam), ak.deposit(beam, scheme="cic")
    inside = abs(found.position - LENGTH / 2) < 0.3 * LENGTH
    assert_allclose(found.current[inside], CHARGE * c / LENGTH, rtol=0.05, atol=0)
    assert_allclose(found.emittance_y[inside], EMITTANCE, rtol=0.15, atol=0)
    line = (deposit.grid.areas @ deposit.rho)[abs(deposit.grid.z - LENGTH / 2) < 0.3 * LENGTH]
    assert_allclose(line, -CHARGE / LENGTH, rtol=1e-6, atol=0)


def test_a_faint_ripple_of_the_current_is_kept():
    beam, k = ak.as_beam(GAUSSIAN.group(100_000, 7)), 60 / LENGTH
    rippled = replace(beam, weight=beam.weight * (1 + 0.04 * np.cos(k * beam.z)))  # 9σ of the noise
    plain, found = ak.slices(beam), ak.slices(rippled)
    waves = [np.sum(s.current * np.cos(k * s.position)) / s.current.sum() for s in (plain, found)]
    assert_allclose(2 * np.array(waves), [0, 0.04], rtol=0, atol=0.01)


def test_copies_of_particles_and_quiet_starts_give_a_smooth_current():
    beam = ak.as_beam(GAUSSIAN.group(3000, 8))
    single, copied = (ak.slices(ak.Beam.join([beam] * count)).current for count in (1, 8))
    assert_allclose(copied / 8, single, rtol=0, atol=0.05 * single.max())
    flat = ak.slices(EXAMPLES / "distgen_fixed_z.h5")  # 50 pC in 6.9 ps, from a Hammersley sequence
    middle = abs(flat.position - flat.position.mean()) < 2.5e-12
    assert_allclose(flat.current[middle], 7.26, rtol=0.05, atol=0)


def test_given_limits_cut_the_current_without_a_droop():
    found = ak.slices(GAUSSIAN.group(100_000, 9), 129, limits=(-0.3 * LENGTH, 0.3 * LENGTH))
    assert_allclose(found.current, GAUSSIAN.current(found.position), rtol=0.06, atol=0)
    assert found.count + found.outside_count == 100_000
