"""The plugins in Cheetah, ImpactX and Ocelot, against exact fields and each host's own kick."""

from importlib.util import find_spec

import numpy as np
import pytest
from lattice_cases import (
    CHANNELS,
    cheetah_beam,
    cheetah_kick,
    cold,
    electrons,
    envelope,
    gaussian_kick,
    impactx_kick,
    impactx_simulation,
    impactx_track,
    load_ocelot,
    ocelot_kick,
    protons,
)

CHARGE, LENGTH, SIZES = 1e-11, 0.01, np.array([2e-3, 1e-3, 1.5e-3])
POSITION = SIZES[:, None] * np.random.default_rng(0).normal(size=(3, 40_000))
species = pytest.mark.parametrize("reference", [electrons(5.0), protons(1e6)], ids=["e", "ion"])


def errors(actual, expected):
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def exact_errors(kick, reference):
    exact = gaussian_kick(POSITION[:, :3000], CHARGE, SIZES, reference, LENGTH)
    return errors(kick[:, :3000], exact)


@pytest.fixture
def torch():
    pytest.importorskip("cheetah")
    return pytest.importorskip("torch")


@pytest.fixture
def element(torch):
    from axikde_plugins.cheetah import SpaceChargeKick

    return SpaceChargeKick


@pytest.fixture
def ocelot():
    if not find_spec("ocelot"):
        pytest.skip("Ocelot is not installed")
    return load_ocelot()


@pytest.fixture
def install(tmp_path, monkeypatch):
    pytest.importorskip("impactx")
    from axikde_plugins.impactx import install

    monkeypatch.chdir(tmp_path)
    return install


@species
def test_cheetah_kicks_as_its_own_element_and_the_exact_field(torch, element, reference):
    import cheetah

    length, coordinates = torch.tensor(LENGTH, dtype=torch.float64), cold(POSITION, reference)
    # Cheetah sizes its grid in τ but fills it in z = βτ.
    options = {"grid_extent_tau": torch.tensor(3 * reference.beta), "dtype": torch.float64}
    ours, theirs = (
        cheetah_kick(kind(length, **options), coordinates, CHARGE, reference)[1]
        for kind in (element, cheetah.SpaceChargeKick)
    )
    assert exact_errors(ours, reference).max() < 0.035
    assert errors(theirs, ours).max() < 0.2  # its field is shifted by half of its coarse cells


def test_cheetah_doubles_a_cold_ball_in_single_precision(torch, element):
    import cheetah

    channel = CHANNELS["expanding"]
    unit = POSITION[:, :8000] / SIZES[:, None]
    unit *= np.random.default_rng(1).random(8000) ** (1 / 3) / np.linalg.norm(unit, axis=0)
    coordinates = np.zeros((6, 8000))
    coordinates[::2] = unit * (channel.sizes / unit.std(axis=1))[:, None]
    beam = cheetah_beam(coordinates, -channel.charge, channel.reference, torch.float32)
    drift = cheetah.Drift(torch.tensor(0.375))
    line = cheetah.Segment([drift, element(torch.tensor(0.75)), drift] * 8).clone()
    final = line.track(beam).particles
    assert final.dtype == torch.float32
    np.testing.assert_allclose(final[:, :6:2].std(0) / torch.tensor(channel.sizes), 2, 0.01, 0)


def test_cheetah_batches_are_separate_beams(torch, element):
    reference = electrons(5.0)
    beam = cheetah_beam(cold(POSITION[:, :2000], reference), CHARGE, reference)
    lengths, energies = torch.tensor([[0.1], [0.2], [0.3]]), beam.energy * torch.tensor([1.0, 2.0])
    batch = beam.clone()
    batch.energy = energies
    batch.survival_probabilities = torch.stack([torch.ones(2000), torch.arange(2000) % 2]).double()
    together = element(lengths).track(batch).particles
    assert together.shape == (3, 2, 2000, 7)

    survivors = cheetah_beam(cold(POSITION[:, 1:2000:2], reference), CHARGE / 2, reference)
    survivors.energy = energies[1]
    for alone, index in ((beam, (1, 0)), (survivors, (1, 1, slice(1, None, 2)))):
        expected = element(lengths[1, 0]).track(alone).particles[:, 1:6:2].T
        assert errors(together[index][:, 1:6:2].T.numpy(), expected.numpy()).max() < 1e-6


@species
@pytest.mark.parametrize("spread", [1e-3, 0.05])
def test_cheetah_gradients_match_finite_differences(torch, element, reference, spread):
    import cheetah

    random = np.random.default_rng(2)
    coordinates = cold(POSITION[:, :4000], reference)
    coordinates[1::2] = random.normal(size=(3, 4000)) * [[1e-4], [1e-4], [spread * reference.beta]]
    start = cheetah_beam(coordinates, CHARGE, reference)
    inputs = [start.particles, start.particle_charges, start.energy, torch.tensor(LENGTH).double()]

    def loss(particles, charges, energy, length):
        beam = cheetah.ParticleBeam(particles, energy, charges, species=start.species)
        change = element(length, dtype=torch.float64).track(beam).particles - particles
        return change.square().sum()

    leaves = [value.clone().requires_grad_() for value in inputs]
    gradients = torch.autograd.grad(loss(*leaves), leaves)
    scattered = torch.tensor(random.normal(size=(4000, 7))) * start.particles.std(0)
    one = scattered * (torch.arange(4000) == 9)[:, None]
    moves = [(0, scattered), (0, one), (0, start.particles * torch.eye(7)[2]), *enumerate(inputs)]
    for index, direction in moves[:3] + moves[4:]:
        ends = [
            loss(
                *(
                    value + step * direction if k == index else value
                    for k, value in enumerate(inputs)
                )
            )
            for step in (1e-6, -1e-6)
        ]
        slope = float((gradients[index] * direction).sum())
        assert slope == pytest.approx(float(ends[0] - ends[1]) / 2e-6, rel=0.03, abs=0)


def test_cheetah_has_a_gradient_at_zero_charge(torch, element):
    reference = electrons(5.0)
    beam = cheetah_beam(cold(POSITION[:, :2000], reference), CHARGE, reference)

    def virial(scale):
        charged = beam.clone()
        charged.particle_charges = scale * beam.particle_charges
        return (element(torch.tensor(LENGTH)).track(charged).px * beam.x).sum()

    zero = torch.zeros((), dtype=torch.float64, requires_grad=True)
    slope = float(torch.autograd.grad(virial(zero), zero)[0])
    assert slope == pytest.approx(float(virial(1.0)), rel=1e-6, abs=0)


@species
def test_impactx_kicks_once_as_its_own_solver_and_the_exact_field(install, reference):
    kicks = []
    for hooked, cells in ((True, None), (True, 32), (False, 32)):
        with impactx_simulation(reference, cells) as sim:
            calls = []
            sim.hook["before_slice"] = calls.append
            if hooked:
                install(sim)
            kicks.append(impactx_kick(sim, cold(POSITION, reference), CHARGE, reference, LENGTH)[1])
            assert len(calls) == 1
            calls.clear()
    assert exact_errors(kicks[0], reference).max() < 0.03
    assert errors(kicks[1], kicks[0]).max() < 1e-3
    assert errors(kicks[2], kicks[0]).max() < 0.1


def test_impactx_keeps_an_unbunched_beam_unbunched(install):
    kicks, reference, current = [], protons(1e6), 0.01
    for hooked in (True, False):
        with impactx_simulation(reference, 64, "2D") as sim:
            if hooked:
                install(sim)
            kicks.append(
                impactx_kick(sim, cold(POSITION, reference), current, reference, LENGTH)[1]
            )
    assert errors(kicks[1][:2], kicks[0][:2]).max() < 0.03


@pytest.mark.parametrize("name", CHANNELS)
def test_impactx_follows_the_envelope_equations(install, name):
    channel = CHANNELS[name]
    with impactx_simulation(channel.reference) as sim:
        install(sim)
        sizes = impactx_track(sim, channel, 10_000, 96)
    exact = envelope(channel)
    assert np.abs(envelope(channel, charge=0.0) / exact - 1).max() > 0.08
    np.testing.assert_allclose(sizes, exact, rtol=0.01, atol=0)


@species
def test_ocelot_kicks_as_its_own_process_and_the_exact_field(ocelot, reference):
    from axikde_plugins.ocelot import SpaceCharge

    process = SpaceCharge(mass=reference.mass, charge=reference.charge)
    ours = ocelot_kick(process, cold(POSITION, reference), CHARGE, reference, LENGTH)[1]
    assert exact_errors(ours, reference).max() < 0.03
    # Ocelot knows only electrons. At the same γ, their charge over their mass gives the same kick.
    like = electrons(reference.gamma)
    own = ocelot.SpaceCharge(nmesh_xyz=[31] * 3)
    theirs = ocelot_kick(
        own, cold(POSITION, like), CHARGE * like.mass / reference.mass, like, LENGTH
    )
    assert errors(theirs[1], ours).max() < 0.25


def test_ocelot_doubles_a_cold_ball(ocelot):
    from axikde_plugins.ocelot import SpaceCharge

    channel = CHANNELS["expanding"]
    unit = POSITION[:, :8000] / SIZES[:, None]
    unit *= np.random.default_rng(1).random(8000) ** (1 / 3) / np.linalg.norm(unit, axis=0)
    beam = ocelot.ParticleArray(8000)
    beam.rparticles[::2] = unit * (channel.sizes / unit.std(axis=1))[:, None]
    beam.q_array[:], beam.E = channel.charge / 8000, 0.250511
    lattice = ocelot.MagneticLattice([ocelot.Marker(), ocelot.Drift(l=6.0), ocelot.Marker()])
    navigator = ocelot.Navigator(lattice, unit_step=0.06)
    navigator.add_physics_proc(SpaceCharge(nmesh_xyz=[63] * 3), *lattice.sequence[::2])
    ocelot.track(lattice, beam, navigator, print_progress=False, calc_tws=False)
    np.testing.assert_allclose(beam.rparticles[::2].std(axis=1) / channel.sizes, 2, 0.012, 0)
