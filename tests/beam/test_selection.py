"""Conditions on particles. The expected masks are written out in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.constants import c, e, m_e, m_p

import openpmd_axikde as ak

x, y, z, ux, uy, uz, t, w = np.random.default_rng(0).normal(0, 1, (8, 500))
uz, gamma = 20 * uz, np.sqrt(1 + ux**2 + uy**2 + 400 * uz**2)
MEV = m_e * c**2 / e / 1e6
COLUMNS = {"x": x * 1e-6, "y": y * 1e-6, "z": z * 1e-3, "t": t * 1e-15, "weight": np.exp(w)}
MOMENTA = {"px": ux * m_e * c, "py": uy * m_e * c, "pz": uz * m_e * c}
BEAM = ak.Beam(**COLUMNS, **MOMENTA, charge=-e, mass=m_e, id=np.arange(500))


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ("uz > 10", uz > 10),
        ("UZ>=1E1", uz > 10),
        ("10 < u_z", uz > 10),
        ("\u00a0uz ≤ −10.\t", uz < -10),
        ("r < 1.5 µm", np.hypot(x, y) < 1.5),
        ("radius < 1.5 μm", np.hypot(x, y) < 1.5),
        ("r<1.5e-6", np.hypot(x, y) < 1.5),
        ("abs(x) < 500 nm", abs(x) < 0.5),
        ("|y| > 1um", abs(y) > 1),
        ("0 < z < 0.1 cm", (z > 0) & (z < 1)),
        ("1 mm > z > -.5 mm", (z > -0.5) & (z < 1)),
        ("t > 1 fs", t > 1),
        ("w > 2", np.exp(w) > 2),
        ("gamma > 12", gamma > 12),
        ("5 MeV < energy < 0.01 gev", (gamma * MEV > 5) & (gamma * MEV < 10)),
        ("kinetic energy > 900 keV", (gamma - 1) * MEV > 0.9),
        ("pz > 3 MeV/c", uz * MEV > 3),
        ("p < 3e-21 kg·m/s", np.sqrt(gamma**2 - 1) * m_e * c < 3e-21),
        ("xp > 20 mrad", ux / uz > 0.02),
        ("uz > 10 AND x < 0", (uz > 10) & (x < 0)),
        (["uz > 10", "x < 0 & y > 0"], (uz > 10) & (x < 0) & (y > 0)),
        ({"uz": [10, None], "x": [-1e-6, 1e-6]}, (uz > 10) & (abs(x) < 1)),
    ],
)
def test_conditions(conditions, expected):
    assert 0 < expected.sum() < len(expected)
    np.testing.assert_array_equal(BEAM.select(conditions).id, np.flatnonzero(expected))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("uz", "write it as"),
        ("uz == 10", "write it as"),
        ("uz > 10 or x < 0", "write it as"),
        ("x < y", "write it as"),
        ("r < 1,5 mm", "decimal point"),
        ("uz > 2*5", "write it as"),
        ("uz > 1 000", "write it as"),
        ("len('ab') > 1", "choose from"),
        ("vz > 1", "choose from"),
        ("uz > 10 MeV", "no unit"),
        ("z > 1 ps", "mm"),
        ("energy > 100", "MeV"),
        ("energy > 100 mev", "MeV"),
        ("10 < energy < 20 MeV", "both numbers"),
        ("energy > 100 keV", "kinetic_energy"),
    ],
)
def test_mistakes_name_their_cause(text, message):
    with pytest.raises(ValueError, match=message):
        BEAM.select(text)


def test_what_the_beam_lacks_is_named():
    with pytest.raises(ValueError, match="no momenta"):
        ak.Beam(**COLUMNS, charge=e, mass=m_p).select("uz > 1")
    with pytest.raises(ValueError, match="--particle"):
        ak.Beam(**COLUMNS, **MOMENTA, charge=e, mass=np.nan).select("gamma > 1")


@given(st.text("xuz<>=|.e-01 m()", max_size=12))
def test_any_text_selects_or_is_refused(text):
    try:
        mask = ak.Selection(text)(BEAM)
    except ValueError as error:
        assert "select" in str(error)
    else:
        assert (mask.dtype, mask.shape) == (bool, (500,))
