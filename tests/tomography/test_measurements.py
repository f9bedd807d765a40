"""Detectors, moment fits and bad input."""

from dataclasses import replace

import numpy as np
import pytest
import tomography_problems as problems
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag

import openpmd_axikde as ak
from openpmd_axikde.tomography import ContradictionWarning, Screen, fit_moments
from openpmd_axikde.tomography.detectors import build_detectors
from openpmd_axikde.tomography.problem import Problem

pytestmark = pytest.mark.filterwarnings("error")

NORMAL = stats.norm()
ROTATIONS = [problems.rotation(k * np.pi / 4) for k in range(4)]
U = np.linspace(-5, 5, 51)


def moment_fit(profiles):
    return Problem(build_detectors(profiles, None, None, False), None, False)


def detector_of(**fields):
    return build_detectors([ak.Profile(**fields, matrix=np.eye(2))], None, None, False)[0]


def gaussian_profiles(covariance, matrices, **options):
    sizes = [np.sqrt(matrix[0] @ covariance @ matrix[0]) for matrix in matrices]
    return [
        ak.Profile(size * U, NORMAL.pdf(U), matrix, sampling="point", **options)
        for size, matrix in zip(sizes, matrices, strict=True)
    ]


def emittance(position, signal, method="ment", **options):
    """Of a round beam in phase space, whose profiles are all alike."""
    profiles = [ak.Profile(position, signal, matrix, **options) for matrix in ROTATIONS]
    result = ak.reconstruct(profiles, method, steps=150)
    used = np.isfinite(result.fits[0].error)
    assert_allclose(
        result.fits[0].simulated[used], signal[used], rtol=0, atol=0.02 * signal[used].max()
    )
    return result.twiss().emittance


@pytest.mark.parametrize("method", ["ment-flow", "ment"])
@pytest.mark.parametrize("sampling", ["bin", "point"])
@pytest.mark.parametrize(("step", "phase"), [(1.0, 0.0), (1.0, 0.5), (0.5, 0.2)])
def test_coarse_steps_leave_no_bias(step, phase, sampling, method):
    u = np.arange(-6, 6.01, step) + phase * step
    signal = (
        NORMAL.pdf(u)
        if sampling == "point"
        else NORMAL.cdf(u + step / 2) - NORMAL.cdf(u - step / 2)
    )
    assert emittance(u, signal, method, sampling=sampling) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("kind", ["touching", "midway", "missing", "stated"])
def test_uneven_bins(kind):
    knots = np.cumsum(np.random.default_rng(0).uniform(0.15, 0.6, 32))
    knots -= knots.mean()
    centres, options = knots, {}
    if kind == "touching":
        centres, widths = (knots[1:] + knots[:-1]) / 2, np.diff(knots)
    elif kind == "midway":
        widths = np.gradient(knots)
    elif kind == "missing":
        centres, widths = np.delete(U, [10, 22, 23, 24, 31]), 0.2
    else:
        widths = options["bin_width"] = np.linspace(0.05, 0.15, 32)
    signal = NORMAL.cdf(centres + widths / 2) - NORMAL.cdf(centres - widths / 2)
    assert emittance(centres, signal, **options) == pytest.approx(1, abs=5e-3)


def test_a_thick_wire_and_a_known_spread_are_taken_out():
    blurred = stats.norm(0, np.hypot(1, 0.6))
    signal = blurred.cdf(1.3 * U + 0.75) - blurred.cdf(1.3 * U - 0.75)
    for method in ("ment", "ment-flow"):
        found = emittance(1.3 * U, signal, method, sampling="point", wire_width=1.5, spread=0.6)
        assert found == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("phase", [0.0, 0.3, 0.5])
def test_a_waist_of_half_a_step_is_still_resolved(phase):
    edges = np.arange(-20.5, 21) + phase
    signal = np.random.default_rng(0).normal(np.diff(NORMAL.cdf(2 * edges)), 0.003)
    profiles = [ak.Profile(edges[1:] - 0.5, signal, matrix) for matrix in ROTATIONS]
    assert_allclose(fit_moments(profiles), 0.25 * np.eye(2), rtol=0, atol=0.03)


def test_narrow_peaks_are_no_noise_and_leave_no_ripple_between_point_samples():
    peaks = stats.norm(np.array([[-2.0], [-0.1], [0.8], [1.7]]), 0.4)
    u, between = np.arange(-6, 6, 0.3), np.linspace(-3, 3, 200)
    signal = peaks.pdf(u).sum(axis=0)
    model = detector_of(position=u, signal=signal, sampling="point")
    assert model.error.max() < 2e-3 * signal.max()
    found, expected = (
        model.targets[0].reading(model.targets[0].mass, [between], np.zeros(1)),
        peaks.pdf(between).sum(axis=0),
    )
    assert_allclose(
        found / found.sum() * expected.sum(), expected, rtol=0, atol=0.02 * signal.max()
    )


def test_a_hard_edge_is_no_noise():
    rng, ratios = np.random.default_rng(0), []
    for reach in np.linspace(1.3, 1.7, 12):
        edges = np.linspace(-reach, reach, 65)
        counts = rng.poisson(3e6 * np.diff(stats.semicircular.cdf(edges)))
        model = detector_of(position=(edges[1:] + edges[:-1]) / 2, signal=1.0 * counts)
        ratios.append(model.error.max() / np.sqrt(counts.max()))
    assert 0.6 < np.median(ratios) < 1.6


@pytest.mark.parametrize("height", [0.01, 0.02])
def test_a_high_last_sample_is_no_flank_of_a_peak_outside_the_window(height):
    signal = np.exp(-(U**2) / 2) + np.random.default_rng(0).normal(0, 1e-3, len(U))
    signal[-1] += height
    (target,) = detector_of(position=U, signal=signal, sampling="point").targets
    assert target.sizes(target.mass) == pytest.approx(1, abs=5 * height)


def test_a_second_peak_that_the_window_cuts_is_continued():
    u = np.linspace(-5, 3.6, 80)
    signal = 0.8 * NORMAL.pdf(u) + 0.2 * stats.norm.pdf(u, 4, 0.7)
    (target,) = detector_of(position=u, signal=signal, sampling="point").targets
    assert target.sizes(target.mass) ** 2 == pytest.approx(0.8 + 0.2 * 0.49 + 0.16 * 16, rel=0.1)


def test_points_with_large_errors_count_for_little():
    signal, error = NORMAL.pdf(U), np.full(51, 1e-3)
    signal[[5, 30]], error[[5, 30]] = (7.0, 0.0), (np.inf, 10.0)
    profiles = [ak.Profile(U, signal, m, error=error, sampling="point") for m in ROTATIONS]
    assert ak.reconstruct(profiles, "ment").twiss().emittance == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("method", ["ment-flow", "ment"])
@pytest.mark.parametrize(
    "u", [np.linspace(-1.8, 1.8, 30), np.linspace(-5, 1.2, 30), U[[19, 26, 32]]]
)
def test_cut_off_windows_and_three_points(u, method):
    assert emittance(u, NORMAL.pdf(u), method, sampling="point") == pytest.approx(1, abs=0.015)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([2, 4, 6]))
def test_the_moment_fit_recovers_any_gaussian_through_any_matrices(seed, dimension):
    rng = np.random.default_rng(seed)
    units = 10 ** rng.uniform(-7, -2, dimension)
    factor = np.eye(dimension) + 0.25 * rng.standard_normal((dimension, dimension))
    covariance = np.outer(units, units) * (factor @ factor.T + 0.1 * np.eye(dimension))
    mean = 3 * units * rng.standard_normal(dimension)
    matrices = 1e-3 * rng.standard_normal((dimension**2 + 6, dimension, dimension)) / units
    order = rng.permutation(len(U))
    profiles = [
        replace(p, position=p.position[order] + p.matrix[0] @ mean, signal=p.signal[order])
        for p in gaussian_profiles(covariance, matrices)
    ]
    frame = moment_fit(profiles).frame
    assert_allclose((frame.covariance - covariance) / np.outer(units, units), 0, rtol=0, atol=0.01)
    assert_allclose((frame.mean - mean) / units, 0, rtol=0, atol=0.01)


def quadrupole_scan(angles):
    """A thick quadrupole and a drift."""

    def matrix(k):
        def plane(k):
            root = np.sqrt(complex(k))
            cos, sin = np.cos(0.1 * root), np.sin(0.1 * root)
            return np.array([[cos, sin / root], [-root * sin, cos]]).real

        return problems.drift(2.2) @ block_diag(plane(k), plane(-k))

    return [problems.roll(angle) @ matrix(k) for k in np.linspace(-9, 9, 6) for angle in angles]


BEAM = block_diag(*(f @ f.T for f in (problems.twiss_factor(a, 4, 1e-9) for a in (1, -0.5))))


def test_couplings_that_no_wire_sees_are_zero_and_named():
    coupled = problems.roll(0.3) @ BEAM @ problems.roll(0.3).T
    fit = moment_fit(gaussian_profiles(coupled, quadrupole_scan([0, np.pi / 2])))
    assert fit.agreement.undetermined == ("<x y>", "<x y'>", "<x' y>", "<x' y'>")
    expected = coupled * np.kron(np.eye(2), np.ones((2, 2)))
    assert_allclose(fit.prior.covariance, expected, rtol=2e-3, atol=1e-20)


def test_one_quadrupole_cannot_fix_the_coupling_even_with_a_diagonal_wire():
    fit = moment_fit(gaussian_profiles(BEAM, quadrupole_scan([0, np.pi / 2, -np.pi / 4])))
    assert fit.agreement.undetermined
    assert all("x" in name and "y" in name for name in fit.agreement.undetermined)


def test_the_angle_of_a_wire_is_a_roll_of_its_matrix():
    rolled = gaussian_profiles(BEAM, problems.wire_matrices())
    angles = np.tile([0, np.pi / 2, np.pi / 4], 12)
    angled = [
        replace(p, matrix=problems.roll(-a) @ p.matrix, angle=a)
        for p, a in zip(rolled, angles, strict=True)
    ]
    assert_allclose(fit_moments(angled), BEAM, rtol=0, atol=2e-12)


@pytest.mark.parametrize(
    ("matrices", "message"),
    [
        ([np.eye(2)] * 3, "<x'\\^2>"),
        ([problems.rotation(a) for a in (0, 1e-4, 2e-4)], "<x'\\^2>"),
        (quadrupole_scan([0]), "<y\\^2>, <y'\\^2>"),
        ([block_diag(m, np.eye(2)) for m in problems.wire_matrices()], "<z\\^2>, <delta\\^2>"),
    ],
)
def test_an_undetermined_size_is_named(matrices, message):
    with pytest.raises(ValueError, match=f"do not determine {message}"):
        ak.reconstruct(gaussian_profiles(np.eye(len(matrices[0])), matrices))


def test_sizes_that_no_real_beam_has_still_give_a_beam():
    matrices = [np.array([[1.0, length], [0, 1]]) for length in (-2, -1, 1, 2)]
    sizes = np.sqrt([4.4, 0.8, 0.8, 4.4])  # the parabola through their squares dips below zero
    profiles = [ak.Profile(s * U, NORMAL.pdf(U), m) for s, m in zip(sizes, matrices, strict=True)]
    with pytest.warns(ContradictionWarning):
        result = ak.reconstruct(profiles, steps=150)
    assert np.linalg.eigvalsh(result.covariance)[0] > 0
    assert result.covariance[1, 1] == pytest.approx(0.9, abs=0.2)


@pytest.mark.parametrize(("method", "noise"), [("ment-flow", 0), ("ment", 0.01)])
def test_screens_show_what_their_marginals_hide(method, noise):
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 1_000_000)
    beam = rng.normal(0, [0.3, 0.6, 0.3, 0.6], (len(angle), 4))
    beam[:, [0, 2]] += 1.5 * np.c_[np.cos(angle), np.sin(angle + 0.4)]
    beam *= 1e-3
    screens = []
    lenses = [problems.drift(2) @ problems.lens(strength) for strength in (0.7, -0.7)]
    for matrix in (np.eye(4), problems.drift(1), *lenses):
        arrived = beam @ matrix[[0, 2]].T
        x, y = (
            s * np.linspace(-5, 5, n + 1)
            for s, n in zip(arrived.std(axis=0), (70, 50), strict=True)
        )
        image = np.histogram2d(*arrived.T, [x, y])[0]
        image += noise * image.max() * rng.standard_normal(image.shape)
        centres = [(edges[1:] + edges[:-1]) / 2 for edges in (x, y)]
        screens.append(Screen(centres[0], centres[1][::-1], image[:, ::-1], matrix))
    result = ak.reconstruct(screens, method, steps=400)
    assert_allclose(result.covariance, np.cov(beam.T), rtol=0, atol=0.03e-6)
    samples = result.sample(200_000)
    hole = [np.mean(np.hypot(b[:, 0], b[:, 2]) < 0.8e-3) for b in (samples, beam)]
    assert hole[0] == pytest.approx(hole[1], abs=0.008)
    image = screens[0].image
    assert np.std(result.fits[0].simulated - image) < (noise + 0.015) * image.max()


@pytest.mark.parametrize("method", ["ment-flow", "ment"])
def test_one_plane_gives_a_round_beam(method):
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 1_000_000)
    beam = rng.normal(0, 0.4, (len(angle), 4))
    beam[:, [0, 2]] += 1.5 * np.c_[np.cos(angle), np.sin(angle)]
    beam = 1e-3 * beam @ problems.drift(0.5).T
    matrices = np.array(
        [problems.rotation(a) @ [[1, -0.5], [0, 1]] for a in np.arange(5) * np.pi / 5]
    )
    problem = problems.from_samples(beam[:, :2], matrices, problems.windows([4e-3] * 5))
    result = ak.reconstruct(problem.profiles(), method, axisymmetric=True, steps=300)
    samples = result.sample(150_000)
    assert_allclose(result.covariance, np.kron(np.eye(2), problem.covariance), rtol=0, atol=1e-8)
    for turn in (0, 0.4, np.pi / 2):
        assert problem.fit((samples @ problems.roll(turn).T)[:, :2]) < 6e-4
    inside = [np.mean(np.hypot(b[:, 0], b[:, 2]) < 0.8e-3) for b in (samples, beam)]
    assert inside[0] == pytest.approx(inside[1], abs=0.015)
    turned = samples[:200] @ problems.roll(1.0).T
    assert_allclose(result.log_prob(turned), result.log_prob(samples[:200]), rtol=0, atol=0.05)


GOOD = ak.Profile(U, NORMAL.pdf(U), np.eye(2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"signal": np.where(U > 1, np.nan, 1)}, "signal must be finite"),
        ({"position": np.where(U > 1, np.inf, U)}, "position must be finite"),
        ({"signal": 0 * U}, "empty"),
        ({"signal": -NORMAL.pdf(U)}, "empty"),
        ({"signal": np.random.default_rng(1).standard_normal(51)}, "empty"),
        ({"signal": [], "position": []}, "empty"),
        ({"error": np.inf}, "empty"),
        ({"signal": np.ones(51)}, "flat"),
        ({"signal": np.random.default_rng(1).normal(1, 0.02, 51)}, "flat"),
        ({"signal": NORMAL.pdf(U - 6)}, "outside its window"),
        ({"signal": np.eye(51)[20]}, "spike"),
        ({"signal": np.random.default_rng(1).normal(np.eye(51)[20], 0.01)}, "spike"),
        ({"signal": U[1:]}, "shape"),
        ({"signal": ["a"] * 51}, "real numbers"),
        ({"signal": np.ma.masked_less(NORMAL.pdf(U), 0.1)}, "masked"),
        ({"position": np.round(U)}, "twice"),
        ({"matrix": np.eye(3)}, "2×2, 4×4 or 6×6"),
        ({"matrix": np.eye(4)}, "call for 2×2"),
        ({"matrix": [[1, np.nan], [0, 1]]}, "matrix must be finite"),
        ({"matrix": np.zeros((2, 2))}, "one point"),
        ({"angle": 1.0}, "sees y"),
        ({"error": -1.0}, "negative"),
        ({"sampling": "bins"}, "sampling"),
        ({"wire_width": -1}, "wire_width"),
        ({"bin_width": 0}, "bin_width"),
        ({"position": np.arange(10_001), "signal": np.ones(10_001)}, "limit"),
    ],
)
def test_a_bad_profile_is_named(change, message):
    with pytest.raises(ValueError, match=f"profile 1.*{message}"):
        ak.reconstruct([GOOD, replace(GOOD, **change), GOOD])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profiles": []}, "no profiles and no prior"),
        ({"profiles": GOOD}, "list"),
        ({"profiles": [(U, U, np.eye(2))]}, "must be a Profile"),
        ({"profiles": [GOOD] * 1001}, "limit"),
        ({"profiles": [Screen(U, U[:9], np.ones((9, 51)), np.eye(4))]}, "screen 0.*shape"),
        ({"profiles": [Screen(U**3, U, np.ones((51, 51)), np.eye(4))]}, "evenly"),
        ({"profiles": [replace(GOOD, spread=1.2)]}, "narrower than their known spread"),
        ({"method": "flow"}, "ment-flow"),
        ({"prior": np.ones((2, 2))}, "positive definite"),
        ({"prior": np.eye(4)}, "call for 4×4"),
        ({"prior": ([0, 0, 0], np.eye(2))}, "mean"),
        ({"prior": "gaussian"}, "covariance"),
        ({"seed": -1}, "seed"),
        ({"steps": 0}, "steps"),
        ({"device": "cuda"}, "device"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        ak.reconstruct(**{"profiles": [GOOD]} | options)


def test_an_emittance_does_not_collapse_for_one_size_that_is_slightly_off():
    drifts = np.array([1.0, 2.0, 3.0])
    sizes = np.hypot(1, drifts) * [1, 1.025, 1]  # no beam has these; the true emittance is 1
    profiles = [
        ak.Profile(size * U, stats.norm.pdf(U), problems.drift(length)[:2, :2])
        for size, length in zip(sizes, drifts, strict=True)
    ]
    square, cross, constant = np.polyfit(drifts, sizes**2, 2)
    assert square * constant < cross**2 / 4
    assert 0.4 < np.sqrt(np.linalg.det(fit_moments(profiles))) < 1.5


@pytest.mark.parametrize("wrong", [0, 3])
def test_one_size_that_is_far_too_small_does_not_draw_the_fit_to_itself(wrong):
    matrices = [problems.rotation(angle) for angle in np.linspace(0, 2 * np.pi / 3, 8)]
    profiles = gaussian_profiles(np.eye(2), matrices)
    profiles[wrong] = replace(profiles[wrong], position=0.6 * profiles[wrong].position)
    assert_allclose(fit_moments(profiles), np.eye(2), rtol=0, atol=0.03)
