"""The envelope equations and the tracker, against closed forms and ImpactX."""

import numpy as np
import pytest
from impactx_scans import CASES, stored, write_scan
from numpy.testing import assert_allclose
from scipy.constants import c, e, epsilon_0, m_p
from scipy.integrate import solve_ivp

from openpmd_axikde.beamline import (
    Beamline,
    Intensity,
    SlicedLine,
    effective_matrices,
    magnet,
    track,
)
from openpmd_axikde.scans import read_scan
from openpmd_axikde.species import find_species

BETA_GAMMA = 0.75
GAMMA = 1.25
PROTONS = {"species": find_species("proton"), "beta_gamma": BETA_GAMMA}


def final_covariance(line, covariance, intensity):
    (matrix,) = effective_matrices(SlicedLine.evenly([line], GAMMA), covariance, intensity)[-1]
    return matrix @ covariance @ matrix.T


def test_a_cold_sphere_doubles_its_radius_where_theory_says():
    # At rest, r″ = qQ/(4πε₀m·r²); the time to 2r is √(r³/2k)·(√2 + ln(1 + √2)).
    radius, charge = 1e-3, 1e-10
    k = e * charge / (4 * np.pi * epsilon_0 * m_p)
    time = np.sqrt(radius**3 / (2 * k)) * (np.sqrt(2) + np.log(1 + np.sqrt(2)))
    covariance = np.diag([1, 0, 1, 0, GAMMA**-2, 0]) * radius**2 / 5
    line = Beamline((magnet(BETA_GAMMA * c * time, GAMMA),))
    final = final_covariance(line, covariance, Intensity(**PROTONS, charge=charge))
    assert_allclose(np.diag(final)[::2] / np.diag(covariance)[::2], 4, rtol=0, atol=2e-3)


def test_an_unbunched_beam_follows_the_kv_equations_at_any_tilt():
    current, emittance, k = 20.0, 1e-6, 3.0
    perveance = e * current / (2 * np.pi * epsilon_0 * m_p * (c * BETA_GAMMA) ** 3)

    def rates(s, state):
        sizes, focusing = state[:2], np.array([k, -k]) * (s < 0.4)
        return [
            *state[2:],
            *(perveance / 2 / sizes.sum() + emittance**2 / sizes**3 - focusing * sizes),
        ]

    expected = solve_ivp(rates, (0, 2), [2e-3, 1e-3, 0, 0], rtol=1e-8, atol=1e-12).y[:2, -1]
    covariance = np.diag([2e-3, 5e-4, 1e-3, 1e-3, 0, 0]) ** 2
    intensity = Intensity(**PROTONS, current=current)
    line = Beamline((magnet(0.4, GAMMA, k), magnet(1.6, GAMMA)))
    found = np.sqrt(np.diag(final_covariance(line, covariance, intensity))[[0, 2]])
    assert_allclose(found, expected, rtol=1e-3, atol=0)

    turn, drift = np.eye(6), Beamline(line.elements[1:])
    turn[:4, :4] = np.kron([[0.8, 0.6], [-0.6, 0.8]], np.eye(2))
    turned = final_covariance(drift, turn @ covariance @ turn.T, intensity)
    upright = final_covariance(drift, covariance, intensity)
    assert_allclose(turned, turn @ upright @ turn.T, rtol=0, atol=1e-14)


def test_the_way_back_undoes_the_way_there():
    line = Beamline((magnet(0.3, GAMMA, larmor=1.0), magnet(0.2, GAMMA, 4.0), magnet(1, GAMMA)))
    back = Beamline(tuple(one.reversed() for one in line.elements[::-1]))
    points = np.random.default_rng(0).normal(0, [1e-3, 1e-4] * 3, (2**13, 6))
    intensity = Intensity(**PROTONS, charge=2e-10)
    there = track(line, points, intensity)
    effect = np.std(there - points @ line.matrix.T, axis=0)
    assert (np.std(track(back, there, intensity) - points, axis=0) < 0.1 * effect).all()


@pytest.mark.parametrize(
    ("name", "step"), [("electrons", "9"), ("solenoid", "5"), ("unbunched", "5"), ("line", "4 WS3")]
)
def test_tracking_gives_the_profiles_of_impactx(name, step, tmp_path):
    case, (counts, pitches) = CASES[name], stored(name)
    line = read_scan(write_scan(case, tmp_path, counts, pitches)).line(step)
    intensity = Intensity(
        species=find_species(case.species),
        beta_gamma=case.beta_gamma,
        charge=case.charge,
        current=case.current,
    )
    points, count = case.beam(2**15), counts[f"{step} x"]
    edges = pitches[f"{step} x"][0] * (np.arange(len(count) + 1) - len(count) / 2)

    def misplaced(arrived):
        return np.abs(np.histogram(arrived[:, 0], edges)[0] / len(points) - count / 2**17).sum() / 2

    assert misplaced(track(line, points, intensity)) < 0.02 < misplaced(points @ line.matrix.T) / 3
