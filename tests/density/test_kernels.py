import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import i0e, logsumexp

import openpmd_axikde as ak

ANGLES = np.linspace(0, 2 * np.pi, 2048, endpoint=False)
radii, speeds = st.floats(0.01, 6), st.floats(-6, 6)


def cartesian(r, rp, thetap, angle):
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([r * cos, r * sin, rp * cos - r * thetap * sin, rp * sin + r * thetap * cos])


def angle_average(point, sample, dimensions):
    """The Gaussian in the first few of (x, y, x′, y′), averaged over the sample's angle."""
    gaps = (cartesian(*point, np.zeros(1)) - cartesian(*sample, ANGLES))[:dimensions]
    return np.exp(-(gaps**2).sum(axis=0) / 2).mean() / (2 * np.pi) ** (dimensions / 2)


@given(radii, speeds, speeds, radii, speeds, speeds)
def test_kernels_are_angle_averages_of_the_cartesian_gaussian(r, rp, u, r0, rp0, u0):
    point, sample = (r, rp, u / r), (r0, rp0, u0 / r0)
    found = ak.radial_kernel(r, r0), ak.reduced_kernel(r, rp, *sample)
    found += (ak.full_kernel(*point, *sample),)
    expected = [angle_average(point, sample, dimensions) for dimensions in (2, 3, 4)]
    assert_allclose(found, expected, rtol=1e-11, atol=0)


@given(st.floats(-200, 200), st.floats(-200, 200), st.floats(-7, 7))
def test_generalized_bessel_function_is_its_integral(u, v, phi):
    expected = np.exp(u * np.cos(ANGLES) + v * np.cos(2 * ANGLES + phi)).mean()
    assert_allclose(ak.generalized_bessel_i0(u, v, phi), expected, rtol=1e-11, atol=0)


@given(radii, speeds, radii, speeds, speeds)
def test_reduced_kernel_is_equations_9_to_11(r, rp, r0, rp0, u0):
    k1, k2, k3, k4 = r * r0 + rp * rp0, -rp * u0, (u0**2 - rp0**2) / 4, rp0 * u0 / 2
    phase = np.arctan2(-k4, k3) - 2 * np.arctan2(-k2, k1)
    bessel = ak.generalized_bessel_i0(np.hypot(k1, k2), np.hypot(k3, k4), phase)
    factor = np.exp(-(2 * r**2 + 2 * r0**2 + rp0**2 + 2 * rp**2 + u0**2) / 4) / (2 * np.pi) ** 1.5
    assert_allclose(ak.reduced_kernel(r, rp, r0, rp0, u0 / r0), factor * bessel, rtol=1e-11, atol=0)


def test_reduced_kernel_is_the_full_one_integrated_over_tangential_velocity():
    r, rp, sample, tangential = 1.3, -0.4, (0.8, 1.1, 2.0), np.linspace(-15, 15, 601)
    integral = np.trapezoid(ak.full_kernel(r, rp, tangential / r, *sample), tangential)
    assert_allclose(ak.reduced_kernel(r, rp, *sample), integral, rtol=1e-12, atol=0)


@pytest.mark.parametrize("r0", [5.0, 50.0, 1e4])
def test_radial_kernel_tends_to_its_asymptote(r0):
    r = r0 + np.linspace(-2, 2, 9)
    asymptote = np.exp(-((r - r0) ** 2) / 2) / ((2 * np.pi) ** 1.5 * np.sqrt(r * r0))
    assert_allclose(ak.radial_kernel(r, r0) / asymptote - 1, 1 / (8 * r * r0), rtol=0.05, atol=0)


def test_log_forms_stay_finite_for_large_arguments():
    values = np.array([0, 1e-3, 1, 1e4, -1e4])
    assert np.isfinite(ak.log_radial_kernel(*np.ix_(values, values))).all()
    assert np.isfinite(ak.log_full_kernel(*np.ix_(*[values] * 6))).all()
    assert np.isfinite(ak.log_reduced_kernel(*np.ix_(*[values] * 5))).all()
    assert np.isfinite(ak.log_generalized_bessel_i0(*np.ix_(*[values] * 3))).all()


def test_log_forms_keep_their_digits_for_large_arguments():
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 2**13, endpoint=False)
    for u, v, phi in [(1e4, 2500, np.pi), (0, 1e4, 1), *rng.uniform(-1e4, 1e4, (20, 3))]:
        expected = logsumexp(u * np.cos(angles) + v * np.cos(2 * angles + phi % (2 * np.pi)))
        found = ak.log_generalized_bessel_i0(u, v, phi % (2 * np.pi)) + np.log(len(angles))
        assert_allclose(found, expected, rtol=0, atol=1e-10)
    # Without velocities the reduced kernel is the radial one times a Gaussian.
    expected = np.log(i0e(1e4 * 10001.0)) - 1 / 2 - 2 - 1.5 * np.log(2 * np.pi)
    assert_allclose(ak.log_reduced_kernel(1e4, 2, 10001, 0, 0), expected, rtol=0, atol=1e-10)
    with mpmath.workdps(40):
        r, rp, r0, rp0 = map(mpmath.mpf, (1e4, 5000, 10001, 5002))
        bessel = mpmath.log(mpmath.besseli(0, r * r0 + rp * rp0) / (4 * mpmath.pi**2))
        expected = float(bessel - (r**2 + rp**2 + r0**2 + rp0**2) / 2)
    assert_allclose(ak.log_full_kernel(1e4, 5000, 0, 10001, 5002, 0), expected, rtol=0, atol=1e-10)


def test_kernels_broadcast_and_pass_nan_on():
    assert ak.reduced_kernel(np.ones((3, 1)), np.ones(4), 1, 0, 0).shape == (3, 4)
    assert ak.reduced_kernel([], 0, 1, 0, 0).shape == (0,)
    assert isinstance(ak.generalized_bessel_i0(1, 2, 3), float)
    assert np.isnan(ak.reduced_kernel([np.nan, np.inf], 0, 1, 0, 0)).all()
