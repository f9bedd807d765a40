import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.constants import c, e, m_e, m_p, m_u

import openpmd_axikde as ak
from openpmd_axikde.species import KNOWN, find_species, identify_species


def make_beam(seed=0, beta_gamma=1.0, count=50, **changes):
    rng = np.random.default_rng(seed)
    x, y, z = rng.normal(0, 1e-3, (3, count))
    px, py, pz = rng.normal([[0], [0], [1]], 0.01, (3, count)) * beta_gamma * m_p * c
    given = {"x": x, "y": y, "z": z, "px": px, "py": py, "pz": pz, "t": 1e-9}
    given |= {"weight": rng.uniform(1, 2, count), "charge": e, "mass": m_p}
    return ak.Beam(**given | changes)


def test_drift_follows_the_velocity():
    beam = make_beam(px=0.0, py=0.0, pz=0.75 * m_p * c)  # β = 0.6, γ = 1.25
    np.testing.assert_allclose(beam.gamma, 1.25, rtol=1e-14, atol=0)
    np.testing.assert_allclose(beam.at_time(2e-9).z, beam.z + 0.6 * c * 1e-9, rtol=0, atol=1e-15)
    np.testing.assert_allclose(beam.at_z(1).t, 1e-9 + (1 - beam.z) / (0.6 * c), rtol=0, atol=1e-22)


@given(st.integers(0, 99), st.floats(1e-3, 1e4), st.floats(-1, 1))
def test_drifting_to_a_plane_and_back_changes_nothing(seed, beta_gamma, z):
    beam = make_beam(seed, beta_gamma)
    back = beam.at_z(z).at_time(1e-9)
    for name in "xyz":
        np.testing.assert_allclose(getattr(back, name), getattr(beam, name), rtol=0, atol=1e-14)


def test_only_what_needs_momenta_raises_without_them():
    beam = make_beam(px=None, py=None, pz=None)
    assert beam.at_time() is beam
    assert beam.total_charge == pytest.approx(e * beam.weight.sum(), rel=1e-14, abs=0)
    for use in (lambda: beam.gamma, lambda: beam.at_time(0.0), beam.at_z):
        with pytest.raises(ValueError, match="no momenta"):
            use()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.zeros(3)}, "unequal lengths"),
        ({"px": None}, "all of px, py and pz"),
        ({"mass": -1.0}, "mass"),
        ({"x": np.zeros((50, 2))}, "one-dimensional"),
    ],
)
def test_bad_beams_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        make_beam(**changes)


def test_a_beam_at_rest_has_no_plane():
    with pytest.raises(ValueError, match="same way"):
        make_beam(pz=0.0).at_z()


@pytest.mark.parametrize(
    ("name", "charge", "mass"),
    [
        ("Electrons", -e, m_e),
        ("e+", e, m_e),
        (" proton ", e, m_p),
        ("H⁻", -e, m_p + 2 * m_e),
        ("Hminus", -e, m_p + 2 * m_e),
        ("ion(q=6, m=11.997 u)", 6 * e, 11.997 * m_u),
    ],
)
def test_species_by_name(name, charge, mass):
    found = find_species(name)
    assert (found.charge, found.mass) == pytest.approx((charge, mass), rel=1e-12, abs=0)
    assert identify_species(charge, mass) == find_species(found.name)


def test_species_are_told_apart():
    charged = [kind for kind in KNOWN if kind.charge]
    assert [identify_species(kind.charge, kind.mass) for kind in charged] == charged
    with pytest.raises(ValueError, match="electron, positron"):
        find_species("electon")
