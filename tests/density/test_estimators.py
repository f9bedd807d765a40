"""Laws and input checks that hold for every bandwidth."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numba
import numpy as np
import pytest
from density_beams import SHEARED, relative_error
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import openpmd_axikde as ak
from openpmd_axikde.density import Source

R, RP = SHEARED.r, SHEARED.rp
WIDE_R, WIDE_RP = np.linspace(0, 7, 141), np.linspace(-8, 8, 401)
COLUMNS = SHEARED.sample(2000, 0)
NAMED = dict(zip(["x", "y", "xp", "yp"], COLUMNS, strict=True))
every_bandwidth = pytest.mark.parametrize("bandwidth", ["auto", "scott", (0.2, 0.1)])


def integral(values):
    return np.trapezoid(2 * np.pi * WIDE_R * np.trapezoid(values, WIDE_RP), WIDE_R)


def beam_of(pz):
    x, y, xp, yp = COLUMNS
    momenta = {"px": 1e-25 * xp, "py": 1e-25 * yp, "pz": pz}
    return ak.Beam(x=x, y=y, z=x * y, t=0.0, weight=3.0, charge=-1.0, mass=1.0, **momenta)


@every_bandwidth
def test_integrates_to_one(bandwidth):
    found = ak.phase_space_density(*COLUMNS, WIDE_R, WIDE_RP, bandwidth=bandwidth)
    assert_allclose(integral(found), 1, rtol=0, atol=2e-3)
    width = bandwidth if isinstance(bandwidth, str) else bandwidth[0]
    found = ak.radial_density(*COLUMNS[:2], WIDE_R, bandwidth=width)
    assert_allclose(np.trapezoid(2 * np.pi * WIDE_R * found, WIDE_R), 1, rtol=0, atol=2e-3)


@pytest.mark.parametrize("rule", ["auto", "scott"])
@settings(max_examples=8)
@given(st.floats(-12, 6), st.floats(-28, 6), st.sampled_from([-1e-200, 1.0, 7e150]))
def test_units_do_not_matter(rule, length_power, slope_power, weight):
    length, slope = 10**length_power, 10**slope_power
    weights = np.linspace(1, 2, 2000)
    scaled = np.array(COLUMNS) * np.c_[[length, length, slope, slope]]
    found = ak.phase_space_density(*scaled, R * length, RP * slope, weight * weights, rule)
    expected = ak.phase_space_density(*COLUMNS, R, RP, weights, rule)
    assert_allclose(found * length**2 * slope, expected, rtol=0, atol=1e-8)


@every_bandwidth
def test_values_do_not_depend_on_the_other_points(bandwidth):
    whole = ak.phase_space_density(*COLUMNS, R, RP, bandwidth=bandwidth)
    rows, columns = [40, 11, 12], [50, 33]
    part = ak.phase_space_density(*COLUMNS, R[rows], RP[columns], bandwidth=bandwidth)
    assert_allclose(part, whole[np.ix_(rows, columns)], rtol=0, atol=1e-12)
    density = ak.Density(NAMED, "r rp", bandwidth)
    assert_allclose(density(-R, -RP), whole.diagonal(), rtol=0, atol=1e-12)


@every_bandwidth
def test_particles_without_weight_are_ignored(bandwidth):
    padded = [np.append(column, np.full(500, 1e3)) for column in COLUMNS]
    found = ak.phase_space_density(*padded, R, RP, 1.0 * (np.arange(2500) < 2000), bandwidth)
    expected = ak.phase_space_density(*COLUMNS, R, RP, bandwidth=bandwidth)
    assert_allclose(found, expected, rtol=0, atol=1e-9)


@every_bandwidth
def test_single_precision_and_strided_input(bandwidth):
    table = np.column_stack(COLUMNS).astype(np.float32)
    found = ak.phase_space_density(*table.T, R, RP, np.ones(2000, int), bandwidth)
    expected = ak.phase_space_density(*COLUMNS, R, RP, bandwidth=bandwidth)
    assert_allclose(found, expected, rtol=0, atol=1e-4)


@every_bandwidth
def test_chunks_and_threads_change_nothing(bandwidth, monkeypatch):
    named = dict(zip(NAMED, SHEARED.sample(400_000, 1), strict=True))
    results = []
    for count in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", count)
        results.append(ak.Density(named, "r rp", bandwidth).on_grid(R, RP))
    assert_array_equal(*results)

    def chunks():
        for start in range(0, 400_000, 150_000):
            yield {name: column[start : start + 150_000] for name, column in named.items()}

    found = ak.Density(Source(400_000, named, chunks), "r rp", bandwidth).on_grid(R, RP)
    assert_allclose(found, results[0], rtol=0, atol=1e-9)


@pytest.mark.parametrize("rule", ["auto", "scott"])
@pytest.mark.parametrize("kind", ["at rest", "laminar", "curved", "spinning", "lone", "on axis"])
def test_beams_without_spread_still_integrate_to_one(rule, kind):
    x, y, xp, yp = COLUMNS
    bend = np.tanh(np.hypot(x, y)) / np.hypot(x, y)
    columns = {
        "at rest": (x, y, 0, 0),
        "laminar": (x, y, 0.3 * x, 0.3 * y),
        "curved": (x, y, bend * x, bend * y),
        "spinning": (x, y, -y, x),
        "lone": (1, 0, 0.2, 0),
        "on axis": (0, 0, xp, yp),
    }[kind]
    found = ak.phase_space_density(*columns, WIDE_R, WIDE_RP, bandwidth=rule)
    # The trapezoid rule itself misses 9% of a peak on the axis that is one step wide.
    assert_allclose(integral(found), 1, rtol=0, atol=0.1 if kind == "on axis" else 0.02)


def test_a_beam_gives_slopes_when_it_moves_forwards():
    expected = ak.phase_space_density(*COLUMNS, R, RP)
    found = ak.phase_space_density(beam_of(1e-22), R, RP * 1e-3)
    assert_allclose(found * 1e-3, expected, rtol=0, atol=1e-9)
    expected = ak.radial_density(*COLUMNS[:2], R)
    assert_allclose(ak.radial_density(beam_of(1e-22), r=R), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("pz", [0.0, -1e-22, 1e-25 * np.abs(COLUMNS[2][::-1])])
def test_momenta_stand_in_for_slopes_otherwise(pz):
    density = ak.Density(beam_of(pz), "r rp")
    expected = ak.phase_space_density(*COLUMNS, R, RP)
    assert density.momenta
    assert_allclose(density.on_grid(R, RP * 1e-25) * 1e-25, expected, rtol=0, atol=1e-9)


def test_a_stray_moving_backwards_is_left_out_of_the_slopes():
    density = ak.Density(beam_of(np.append([-1e-22, 0], np.full(1998, 1e-22))), "r rp")
    expected = ak.phase_space_density(*(column[2:] for column in COLUMNS), R, RP)
    assert not density.momenta
    assert relative_error(density.on_grid(R, RP * 1e-3) * 1e-3, expected) < 1e-6


def test_a_beam_at_one_plane_is_drifted_to_one_time_for_slices():
    beam = replace(beam_of(1e-22), z=0.0, t=1e-12 * COLUMNS[2], mass=1e-30)
    found = ak.Density(beam, "r z", "scott").bandwidth[1]
    assert_allclose(found, beam.at_time().z.std() * 2000 ** (-1 / 7), rtol=1e-9, atol=0)


@every_bandwidth
def test_a_density_can_be_pickled_and_shared_between_threads(bandwidth):
    density = ak.Density(NAMED, "r rp", bandwidth)
    expected = pickle.loads(pickle.dumps(density))(R, RP)
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(density, R, RP)), expected, rtol=0, atol=1e-12)


@pytest.mark.filterwarnings("error")
@given(st.integers(0, 10**6), st.sampled_from(["r", "r rp", "r z"]))
def test_odd_particles_give_a_finite_density(seed, space):
    rng = np.random.default_rng(seed)
    count = rng.choice([1, 2, 5, 40, 3000])

    def odd_column():
        normal, cauchy = rng.normal(size=count), rng.standard_cauchy(count)
        kinds = normal, cauchy, cauchy**3, 0 * normal, normal.round(), 5 + 1e-9 * normal
        return kinds[rng.integers(len(kinds))] * 10.0 ** rng.choice([0, 0, -3, 3, -12])

    particles = {name: odd_column() for name in (*NAMED, "z")}
    density = ak.Density(particles, space, resolution=dict.fromkeys(space.split(), 0.1))
    found = density.on_grid(*[R] * len(density.coordinates))
    assert np.all((found >= 0) & (found < np.inf))


def test_histogram_matches_numpy():
    x, y, xp, yp = COLUMNS
    r, weights = np.hypot(x, y), np.linspace(1, 2, 2000)
    edges = np.linspace(0, 3, 13), np.linspace(-1, 1, 21)
    counts = np.histogram2d(r, (x * xp + y * yp) / r, edges, weights=weights / r)[0]
    points = {"r": edges[0][1:] - 0.1, "rp": edges[1][1:] - 0.03}
    found = ak.histogram_density(NAMED | {"weights": weights}, bin_widths=(0.25, 0.1), **points)
    assert_allclose(found, counts / (2 * np.pi * weights.sum() * 0.025), rtol=0, atol=1e-12)


def test_histogram_has_scotts_bins_by_default():
    width = 3.5 * np.hypot(*COLUMNS[:2]).std() * 2000 ** (-1 / 3)
    expected = ak.histogram_density(NAMED, r=R, bin_widths=[width])
    assert_allclose(ak.histogram_density(NAMED, r=R), expected, rtol=0, atol=1e-12)


def spoiled(name, value, index=1234):
    column = np.ones(2000) if name == "weights" else NAMED[name].copy()
    column[index] = value
    return {name: column}


@every_bandwidth
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoiled("x", np.nan), "x must be finite, but holds NaN at index 1234"),
        (spoiled("yp", np.inf), "yp must be finite, but holds infinity"),
        (spoiled("weights", np.nan), "weights must be finite"),
        (spoiled("weights", -1), "both signs"),
        (spoiled("y", 1e200), "too large"),
        ({"weights": np.zeros(2000)}, "all zero"),
        ({"y": np.ones(3)}, "unequal lengths"),
        ({"xp": None}, "needs xp"),
        ({name: [] for name in NAMED}, "no particles"),
        ({"r": [0, np.nan]}, "points in r must be finite"),
        ({"rp": np.ones((2, 2))}, "one-dimensional"),
        ({"rp": None}, "give the points r and rp"),
        ({"r": np.zeros(10**5), "rp": np.zeros(10**5)}, "over the limit"),
    ],
)
def test_bad_input_is_named(bandwidth, change, message):
    with pytest.raises(ValueError, match=message):
        ak.phase_space_density(**NAMED | {"r": R, "rp": RP} | change, bandwidth=bandwidth)


def test_a_bad_value_outside_the_pilot_is_found():
    x = np.ones(300_000)
    x[123_457] = np.nan
    with pytest.raises(ValueError, match="NaN at index 123457"):
        ak.radial_density(x, np.linspace(0, 1, len(x)), R)


@pytest.mark.parametrize("bandwidth", [0, -1, np.nan, (1, 2, 3), "silverman", None, (1, "a"), True])
def test_bad_bandwidths_are_refused(bandwidth):
    with pytest.raises(ValueError, match="bandwidth must be"):
        ak.phase_space_density(*COLUMNS, R, RP, bandwidth=bandwidth)


def test_bad_coordinates_and_cold_beams_are_named():
    with pytest.raises(ValueError, match="coordinates must be one of"):
        ak.Density(NAMED, "rp r")
    with pytest.raises(ValueError, match="no spread in rp"):
        ak.Density(NAMED | {"xp": 0, "yp": 0}, "r rp")
    with pytest.raises(ValueError, match="one array of points for each of r, rp"):
        ak.Density(NAMED, "r rp")(R)
