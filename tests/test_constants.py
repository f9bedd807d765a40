import pytest
import scipy.constants

from openpmd_axikde import constants


@pytest.mark.parametrize("name", ["c", "e", "epsilon_0", "m_e", "m_n", "m_p", "m_u"])
def test_constants_are_scipys(name):
    # SciPy before 1.15 has CODATA 2018, whose masses differ in the ninth digit.
    expected = getattr(scipy.constants, name)
    assert getattr(constants, name) == pytest.approx(expected, rel=2e-9, abs=0)
