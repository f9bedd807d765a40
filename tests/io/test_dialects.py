"""What each code means by its records, on files that these tests write."""

import re

import h5py
import numpy as np
import pytest
from particle_files import gaussian, write_series, write_species
from scipy.constants import c, e, m_e, m_p, m_u

import openpmd_axikde as ak
from openpmd_axikde.io import NoLiveParticles

EV = e / c


def close(found, expected, scale, rtol=1e-13):
    np.testing.assert_allclose(found, expected, rtol=0, atol=rtol * scale)


@pytest.mark.parametrize("suffix", [".h5", ".bp", ".json"])
def test_offsets_units_and_macro_weighting(tmp_path, suffix):
    plain = gaussian(100)
    weight = plain["weighting"]
    cell = np.arange(100, dtype=np.int32) + 12_000_000
    inside = np.linspace(0, 1, 100, dtype=np.float32)
    columns = plain | {
        "position/z": (inside, 1e-6),
        "positionOffset/z": (cell, 1e-6),
        "positionOffset/x": (2.0, 1e-3),
        "momentum/z": (plain["momentum/z"] * weight / 1e-22, 1e-22),
        "charge": (-weight, e),
    }
    weighted = {"macroWeighted": np.uint32(1), "weightingPower": 1.0}
    attributes = dict.fromkeys(("momentum", "charge", "weighting"), weighted)
    beam = ak.read_beam(
        write_species(tmp_path / f"a{suffix}", columns, record_attributes=attributes)
    )
    close(beam.z, (cell + inside.astype(float)) * 1e-6, 0.1)
    close(beam.x, plain["position/x"] + 2e-3, 1e-3)
    close(beam.pz, plain["momentum/z"], m_e * c)
    close(beam.weight, weight, 1)
    assert isinstance(beam.charge, float)
    close(beam.charge, -e, e)


def test_missing_records(tmp_path):
    columns = gaussian(10, momentum=None, weighting=None, charge=None, mass=None)
    named = ak.read_beam(write_species(tmp_path / "named.h5", columns, "protons"))
    assert (named.px, named.mass) == (None, m_p)
    close(named.total_charge, 10 * e, e)
    path = write_species(tmp_path / "unnamed.h5", columns)
    with pytest.raises(ValueError, match="--particle"):
        _ = ak.read_beam(path).total_charge
    close(ak.read_beam(path, particle="H-").total_charge, -10 * e, e)


def test_charge_states(tmp_path):
    level = np.arange(10) % 3
    for name, changes in (
        ("a", {"charge": e * level}),
        ("b", {"charge": e, "ionizationLevel": level}),
    ):
        columns = gaussian(10, **changes)
        beam = ak.read_beam(write_species(tmp_path / f"{name}.h5", columns))
        close(beam.q, e * level * columns["weighting"], e)


def test_constant_records_of_length_one(tmp_path):
    path = write_species(tmp_path / "a.h5", gaussian(10))
    with h5py.File(path, "r+") as file:
        file["data/0/particles/beam/charge"].attrs["shape"] = np.array([1], np.uint64)
    assert len(ak.read_beam(path)) == 10


@pytest.mark.parametrize("column", ["weighting", "position/y", "momentum/x"])
def test_a_record_that_openpmd_api_skips_is_not_lost_silently(tmp_path, column):
    path = write_species(tmp_path / "a.h5", gaussian(10))
    with h5py.File(path, "r+") as file:
        del file[f"data/0/particles/beam/{column}"].attrs["unitSI"]
    with pytest.raises(ValueError, match=f"{column} .*unitSI"):
        ak.read_beam(path)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (gaussian(10, weighting=np.ones(9)), "weighting has 9"),
        (gaussian(10, weighting=np.ones(10, complex)), "not real numbers"),
        (gaussian(10, weighting=np.ones((10, 2))), "shape"),
        ({"position/x": np.ones(3), "position/z": np.ones(3)}, "no position/y"),
        (gaussian(0), "no live particle"),
    ],
)
def test_bad_species_are_refused(tmp_path, columns, message):
    path = write_species(tmp_path / "a.h5", columns, options={"verify_homogeneous_extents": False})
    with pytest.raises(ValueError, match=message):
        ak.read_beam(path)


def write_beamphysics(path, groups, status=(1, 1, 0, 3), species="proton"):
    """As Bmad does: attributes in arrays of length 1, eV/c, and offsets."""
    with h5py.File(path, "w") as file:
        file.attrs.update(openPMD="2.0.0", openPMDextension="BeamPhysics;SpeciesType")
        for number, name in enumerate(groups):
            group = file.require_group(name)
            group.attrs["speciesType"] = np.array([species.encode()])
            columns = {
                **{f"position/{axis}": ([1.0, 2, 3, 4], 1e-3) for axis in "xy"},
                **{f"momentum/{axis}": ([10.0, 20, 30, 40], EV) for axis in "xyz"},
                "position/z": (float(number), 1.0),
                "momentumOffset/z": (1e8, EV),
                "time": ([1.0, 3, 5, 7], 1e-12),
                "timeOffset": (1.0, 1e-9),
                "weight": ([1.0, 3, 5, 7], 1e-12),
                "particleStatus": (list(status), 1.0),
            }
            for column, (values, unit) in columns.items():
                if isinstance(values, list):
                    group[column] = values
                else:
                    group.create_group(column).attrs.update(value=[values], shape=[4])
                group[column].attrs["unitSI"] = [unit]
    return path


@pytest.mark.parametrize("group", ["/", "/data/00001/particles", "/screen/7", "/particles/proton"])
def test_beamphysics_layouts(tmp_path, group):
    beam = ak.read_beam(write_beamphysics(tmp_path / "a.h5", [group]))
    assert (beam.species, beam.charge, beam.mass) == ("proton", e, m_p)
    close(beam.x, [1e-3, 2e-3], 1e-3)
    close(beam.pz / EV, [1e8 + 10, 1e8 + 20], 1e8)
    close(beam.t, [1.001e-9, 1.003e-9], 1e-9)
    close(beam.q, [1e-12, 3e-12], 1e-12)


@pytest.mark.parametrize("unit", [h5py.Empty(float), "mm"])
def test_a_unit_that_is_no_number(tmp_path, unit):
    path = write_beamphysics(tmp_path / "a.h5", ["/"])
    with h5py.File(path, "r+") as file:
        file["position/x"].attrs["unitSI"] = unit
    with pytest.raises(OSError, match=r"a\.h5"):
        ak.read_beam(path)


def test_screens_are_iterations(tmp_path):
    path = write_beamphysics(tmp_path / "a.h5", ["screen/2", "screen/10"])
    assert (ak.read_beam(path, iteration=2).z[0], ak.read_beam(path).z[0]) == (0, 1)


def test_cathode_distributions(tmp_path):
    beam = ak.read_beam(write_beamphysics(tmp_path / "a.h5", ["/"], status=(0, 0, 2, 0)))
    assert beam.at_cathode
    close(beam.t, [1.001e-9, 1.003e-9, 1.007e-9], 1e-9)
    close(beam.total_charge, 11e-12, 1e-12)
    with pytest.raises(ValueError, match="cathode"):
        ak.write_beam(beam, tmp_path / "b.h5")
    with pytest.raises(NoLiveParticles, match="lost"):
        ak.read_beam(write_beamphysics(tmp_path / "c.h5", ["/"], status=(2, 2, 3, 2)))


def test_one_emitted_particle_ends_the_cathode_distribution(tmp_path):
    status = (np.arange(3000) == 2999).astype(int)
    beam = ak.read_beam(write_species(tmp_path / "a.h5", gaussian(3000, particleStatus=status)))
    assert (len(beam), beam.at_cathode) == (1, False)


# Masses in u of the neutral atoms, from NIST's table of atomic weights and isotopic compositions.
@pytest.mark.parametrize(
    ("species", "state", "mass"),
    [
        ("H", -1, 1.007825),
        ("H", 1, 1.007825),
        ("#12C", 6, 12.0),
        ("P", 1, 30.973762),
        ("Ar", 8, 39.948),
        ("#238U", 33, 238.050788),
        ("#2H2O", 1, 2 * 2.014102 + 15.999),
        ("CH2@M37.5", -1, 37.5),
    ],
)
def test_bmad_ions(tmp_path, species, state, mass):
    path = write_beamphysics(tmp_path / "a.h5", ["/data/00001/particles/ion"], species=species)
    with pytest.raises(ValueError, match=re.escape(f'--particle "{species}+1"')):
        ak.read_beam(path)
    named = ak.read_beam(path, particle=f"{species}{state:+d}")
    with h5py.File(path, "r+") as file:
        file["/data/00001/particles/ion/chargeState"] = np.full(4, state)
    for beam in (named, ak.read_beam(path)):
        assert beam.charge == state * e
        close(beam.mass, mass * m_u - state * m_e, mass * m_u, 1e-4)
        close(beam.total_charge, np.sign(state) * 4e-12, 1e-12)
    for particle in ("alpha", "electron"):
        with pytest.raises(ValueError, match="contradicts"):
            ak.read_beam(path, particle=particle)


@pytest.mark.parametrize(
    ("species", "state", "mev"),  # the PDG's masses
    [
        ("anti-proton", -1, 938.272),
        ("anti-muon", 1, 105.658),
        ("anti-deuteron", -1, 1875.613),
        ("pion-", -1, 139.570),
        ("anti-tau", 1, 1776.9),
        ("H2+", 1, 1877.055),
    ],
)
def test_the_standards_spellings(tmp_path, species, state, mev):
    beam = ak.read_beam(write_beamphysics(tmp_path / "a.h5", ["/"], species=species))
    assert beam.charge == state * e
    close(beam.mass * c**2 / e, mev * 1e6, mev * 1e6, 1e-4)


def test_names_that_are_not_guessed(tmp_path):
    with pytest.raises(ValueError, match=r"ambiguous: write C\+6 .* C6\+1"):
        ak.find_species("C6+")
    for name in ("Xx+2", "#400C+1", "C", "+"):
        with pytest.raises(ValueError, match="unknown particle"):
            ak.find_species(name)
    path = write_beamphysics(tmp_path / "a.h5", ["/electrons"], species="other:cherry")
    with pytest.raises(ValueError, match="other:cherry"):
        ak.read_beam(path)


@pytest.mark.parametrize(
    ("record", "dimension", "each"),
    [
        ("weight", [0] * 7, 1e6),  # Smilei
        ("weight", [0, 0, 1, 1, 0, 0, 0], 1e6 * e),
        ("weight", [0] * 7, 1e6 * e),  # openpmd-api's default dimension
        ("weighting", [0, 0, 1, 1, 0, 0, 0], 1e6 * e),
    ],
)
@pytest.mark.parametrize("charge", [None, -e])
def test_weights_are_counts_or_charges(tmp_path, record, dimension, each, charge):
    columns = gaussian(10, weighting=None, charge=charge) | {record: (np.full(10, 2.0), each / 2)}
    declared = {record: {"unitDimension": np.array(dimension, float)}}
    path = write_species(tmp_path / "a.h5", columns, "electron", record_attributes=declared)
    close(ak.read_beam(path).q, -1e6 * e, 1e6 * e)


@pytest.mark.parametrize("count", [0.4, 50, np.linspace(1e5, 3e5, 10)], ids=["0.4", "50", "many"])
@pytest.mark.parametrize(
    ("name", "sign", "particle", "right"),
    [
        ("Electrons", 1, None, -e),
        ("beam", -1, None, -e),
        ("beam", 1, "positron", e),
        ("beam", 1, "electron", -e),
    ],
)
def test_charge_and_mass_of_macroparticles(tmp_path, count, name, sign, particle, right):
    columns = gaussian(10, weighting=None, charge=sign * e * count, mass=m_e * count)
    path = write_species(tmp_path / "a.h5", columns, name)
    beam = ak.read_beam(path, particle=particle)
    close(beam.q, right * count, e * np.max(count))
    close(beam.gamma, 10.05, 10, 1e-3)
    with pytest.raises(ValueError, match="'proton' contradicts"):
        ak.read_beam(path, particle="proton")


def test_an_unweighted_ion_is_no_macroparticle(tmp_path):
    columns = gaussian(10, weighting=None, charge=6 * e, mass=12 * m_u)
    beam = ak.read_beam(write_species(tmp_path / "a.h5", columns))
    assert (beam.charge, beam.weight.sum()) == (6 * e, 10)


def test_the_named_particle_must_agree_with_the_records(tmp_path):
    path = write_species(tmp_path / "a.h5", gaussian(10))
    assert ak.read_beam(path, particle="electrons").charge == -e
    for particle in ("positron", "muon"):
        with pytest.raises(ValueError, match=r"contradicts.*\(electron\)"):
            ak.read_beam(path, particle=particle)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mass": 1.0}, "mass of 1 kg.*electron masses"),
        ({"mass": 510998.95}, "eV/c²"),
        ({"charge": -1.0}, "units of e"),
        ({"charge": -1e-13}, "macroWeighted"),
        ({"charge": 1e-13, "mass": 1e-13 / e * m_e, "weighting": None}, "--particle"),
        ({"momentum/z": np.full(10, 2000.0)}, "βγ"),
        ({"momentum/z": np.full(10, 3e5 * 1000 * m_e * c)}, "βγ = 3e.08.*macroWeighted"),
        ({"weighting": np.full(10, 1e24)}, r"charge is 1.6e\+06 C"),
        ({"position/x": (np.arange(10.0), c)}, "km wide"),
    ],
)
def test_the_absurd_is_refused_with_its_likely_cause(tmp_path, changes, cause):
    with pytest.raises(ValueError, match=cause):
        ak.read_beam(write_species(tmp_path / "a.h5", gaussian(10, **changes)))


def test_the_extreme_is_read(tmp_path):
    """Lead at 3 PeV, 1e9 m down a ring, with one particle that has flown off."""
    columns = gaussian(10, charge=82 * e, mass=208 * m_u, **{"momentum/z": 3e15 * EV})
    columns["position/z"] += 1e9
    columns["position/x"][5] = 1e12
    assert len(ak.read_beam(write_species(tmp_path / "a.h5", columns))) == 10


@pytest.mark.parametrize("has_times", [True, False])
def test_warpx_screens_have_arrival_times(tmp_path, has_times):
    step, delta = np.arange(10, 20), np.linspace(0, 9e-13, 10)
    arrival = step * 1e-12 + delta
    columns = gaussian(10, stepScraped=step, deltaTimeScraped=delta)
    columns |= {"timeScraped": arrival} if has_times else {}
    close(ak.read_beam(write_series(tmp_path / "a.bp", {60: {"e": columns}})).t, arrival, 1e-11)


def test_a_time_declared_as_a_length_and_a_momentum_as_an_energy(tmp_path):
    declared = {
        "time": {"unitDimension": [1.0, 0, 0, 0, 0, 0, 0]},
        "momentum": {"unitDimension": [2.0, 1, -2, 0, 0, 0, 0]},
    }
    columns = gaussian(10, time=np.arange(10.0), **{"momentum/z": (5e6, e)})
    beam = ak.read_beam(write_species(tmp_path / "a.h5", columns, record_attributes=declared))
    close(beam.t, np.arange(10) / c, 1 / c)
    close(beam.pz, 5e6 * EV, 5e6 * EV)


def test_a_refusal_leaves_the_file_free_to_be_mended(tmp_path):
    path = write_species(tmp_path / "a.h5", gaussian(10, mass=1.0))
    with pytest.raises(ValueError) as kept:  # a notebook keeps its last traceback too
        ak.read_beam(path)
    with h5py.File(path, "r+") as file:
        file["data/0/particles/beam/mass"].attrs["unitSI"] = m_e
    assert (ak.read_beam(path).mass, "1 kg" in str(kept.value)) == (m_e, True)


def test_impactx_lost_particles(tmp_path):
    columns = {f"{name}/{a}": np.ones(3) for name in ("position", "momentum") for a in "xyt"}
    with pytest.raises(NoLiveParticles, match="lost particles"):
        ak.read_beam(write_species(tmp_path / "a.h5", columns | {"s_lost": np.ones(3)}))


def test_cheetah_bunch_keeps_its_length(tmp_path):
    cheetah = pytest.importorskip("cheetah")
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    sizes = {"sigma_tau": torch.tensor(1e-3), "total_charge": torch.tensor(1e-10)}
    source = cheetah.ParticleBeam.from_parameters(500, energy=torch.tensor(1e6), **sizes)
    source.save_as_openpmd_h5(str(tmp_path / "a.h5"))
    z = ak.read_beam(tmp_path / "a.h5").at_time().z
    close(z - z.mean(), -(source.relativistic_beta * (source.tau - source.mu_tau)), 1e-3, 1e-2)


def test_a_short_bunch_far_down_the_line_keeps_its_plane(tmp_path):
    time = 12 / c + np.linspace(-3e-15, 3e-15, 100)
    columns = gaussian(100, time=time, **{"position/z": 12.0})
    close(ak.read_beam(write_species(tmp_path / "a.h5", columns)).z, 12, 1)


@pytest.mark.parametrize("sign", [1, -1])
def test_weights_in_coulombs_may_be_signed(tmp_path, sign):
    columns = gaussian(10, weighting=None, charge=None, weight=np.full(10, sign * 1e-12))
    beam = ak.read_beam(write_species(tmp_path / "a.h5", columns, "electrons"))
    close(beam.total_charge, -1e-11, 1e-11)
