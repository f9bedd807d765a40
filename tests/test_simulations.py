"""The default deposit in whole simulations; benchmarks/simulated_beams.py has the references."""

import pytest
import simulated_beams as beams
from numpy.testing import assert_allclose


def test_a_warm_langmuir_wave_oscillates_and_damps_as_with_cic():
    cic, default = (beams.plasma_wave(scheme) for scheme in ("cic", "axikde"))
    assert abs(default.error) < 0.04  # the mesh alone lowers the frequency by 3%
    assert_allclose(default.value, cic.value, rtol=0.01, atol=0)
    assert_allclose(default.extra, cic.extra, rtol=0.1, atol=0)


@pytest.mark.parametrize(("quiet", "count", "tolerance"), [(1, 32_768, 0.012), (0, 200_000, 0.04)])
def test_a_faint_modulation_oscillates_as_longitudinal_space_charge_says(quiet, count, tolerance):
    outcome = beams.modulated_beam("axikde", count, (33, 129), quiet)
    assert abs(outcome.error) < tolerance
    assert_allclose(outcome.extra, 1, rtol=5 * tolerance, atol=0)


@pytest.mark.parametrize("seed", range(3))
def test_the_photoguns_emittance_from_two_thousand_quiet_particles(seed):
    assert abs(beams.photogun("axikde", 2000, seed=seed).error) < 0.01


def test_a_mismatched_bunch_forms_the_halo_that_gausss_law_gives():
    growth, share = beams.halo_by_gauss_law(20_000)
    assert_allclose(growth, beams.HALO_GROWTH, rtol=0.01, atol=0)
    outcome = beams.halo("axikde", 16_000, (65, 129))
    assert_allclose(outcome.extra, share, rtol=0.15, atol=0)
    assert abs(outcome.error) < 0.03
