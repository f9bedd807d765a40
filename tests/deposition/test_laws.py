"""What holds for every registered scheme."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import openpmd_axikde as ak
from openpmd_axikde import jit

SETTINGS = [(name, "auto") for name in ak.scheme_names()]
SETTINGS += [
    ("axikde", h) for h in ("snapshot", "scott", (0.0, 0.0), (0.04, 0.07), (0.5, 0.3), (40.0, 1e9))
]
every_scheme = pytest.mark.parametrize(("scheme", "bandwidth"), SETTINGS)
CENTERINGS = ["node", "cell", ("node", "cell"), ("cell", "node")]
GRID = ak.Grid(3.0, -2.0, 4.0, 33, 50)


def gaussian(count, seed=0):
    random = np.random.default_rng(seed)
    return *random.normal(size=(3, count)), random.uniform(0.5, 2, count) * 1e-15


@every_scheme
@given(
    nr=st.integers(2, 40),
    nz=st.integers(2, 40) | st.just(331),
    centering=st.sampled_from(CENTERINGS),
    periodic=st.booleans(),
    count=st.sampled_from([0, 1, 2, 9, 700]),
    offset=st.sampled_from([0.0, -1.2e-15, -3e-15]),
)
def test_the_mesh_holds_the_charge_inside(
    scheme, bandwidth, nr, nz, centering, periodic, count, offset
):
    grid = ak.Grid(2.0, -1.0, 2.0, nr, nz, centering, periodic)
    x, y, z, q = gaussian(count, seed=nr * nz)
    q += offset
    inside = (np.hypot(x, y) <= 2) & (periodic | (z >= -1) & (z <= 2))
    step = ak.Depositor(grid, scheme, bandwidth)
    rho = step(x, y, z, q)
    tolerance = 1e-13 * np.abs(q).sum()
    assert rho.shape == (nr, nz)
    assert (rho * grid.volumes).sum() == pytest.approx(q[inside].sum(), abs=tolerance)
    assert step.report.outside_count == count - inside.sum()
    assert step.report.outside_charge == pytest.approx(q[~inside].sum(), abs=tolerance)
    if count and np.ptp(np.sign(q)) == 0:
        assert (rho * np.sign(q[0])).min() >= 0
    if periodic and grid.centering[1] == "node":
        np.testing.assert_allclose(rho[:, 0], rho[:, -1], atol=1e-13 * np.abs(rho).max())


@every_scheme
@pytest.mark.parametrize("centering", ["node", "cell"])
@pytest.mark.parametrize(
    "kind", ["on the axis", "flat disc", "on the edges", "neutral", "no charge"]
)
def test_degenerate_beams(scheme, bandwidth, centering, kind):
    grid = ak.Grid(3.0, -2.0, 4.0, 33, 50, centering)
    x, y, z, q = (np.clip(a, -2, 2) for a in gaussian(500))
    angle = np.arctan2(y, x)
    x, y, z, q = {
        "on the axis": (0 * x, 0 * y, z, q),
        "flat disc": (x, y, 0 * z, q),
        "on the edges": (3 * np.cos(angle), 3 * np.sin(angle), np.where(z > 0, 4.0, -2.0), q),
        "neutral": (*(np.tile(a, 2) for a in (x, y, z)), np.concatenate([q, -q])),
        "no charge": (x, y, z, 0 * q),
    }[kind]
    rho = ak.deposit(x, y, z, q, grid, scheme, bandwidth)
    assert (rho * grid.volumes).sum() == pytest.approx(q.sum(), abs=1e-13 * np.abs(q).sum())


@every_scheme
def test_array_layout_and_type_do_not_matter(scheme, bandwidth):
    table = np.column_stack(gaussian(70_000)).astype(np.float32)
    step = ak.Depositor(GRID, scheme, bandwidth)
    expected = step(*table.T.astype(float, order="C"))
    for columns in (table.T, table.astype(">f8").T, table[::-1].T, table.T.tolist()):
        np.testing.assert_allclose(step(*columns), expected, rtol=0, atol=1e-6 * expected.max())


@every_scheme
def test_chunks_radii_and_scale_give_the_same(scheme, bandwidth):
    x, y, z, q = gaussian(5000)
    step = ak.Depositor(GRID, scheme, bandwidth)
    expected, report = step(x, y, z, q), step.report
    step.add(x[:77], y[:77], z[:77], q[:77])
    step.add(np.hypot(x, y)[77:], None, z[77:], q[77:] / 4, scale=4)
    out = np.full(GRID.shape, np.nan)
    assert step.finish(out) is out
    np.testing.assert_allclose(out, expected, rtol=0, atol=1e-6 * expected.max())
    assert step.report.count == report.count


@every_scheme
def test_the_same_bits_on_any_number_of_threads(scheme, bandwidth, monkeypatch):
    particles = gaussian(300_000)
    results = []
    for threads in (1, 2, 5):
        monkeypatch.setattr(jit, "thread_count", lambda threads=threads: threads)
        results.append(ak.Depositor(GRID, scheme, bandwidth)(*particles).tobytes())
    assert len(set(results)) == 1


@every_scheme
def test_a_micron_bunch_at_twelve_metres(scheme, bandwidth):
    x, y, z, q = gaussian(5000)
    expected = ak.Depositor(GRID, scheme, bandwidth)(x, y, z, q)
    grid = ak.Grid(3e-6, 12 - 2e-6, 12 + 4e-6, *GRID.shape)
    scaled = bandwidth if isinstance(bandwidth, str) else np.multiply(bandwidth, 1e-6)
    rho = ak.Depositor(grid, scheme, scaled)(x * 1e-6, y * 1e-6, 12 + z * 1e-6, q)
    np.testing.assert_allclose(rho * 1e-18, expected, rtol=0, atol=1e-6 * expected.max())


@pytest.mark.parametrize("scheme", ak.scheme_names())
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("name", "xyzq")
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("radius", [0.0, 50.0])
def test_values_that_are_not_finite_are_named(scheme, periodic, name, value, word, radius):
    columns = dict(zip("xyzq", gaussian(1000), strict=True))
    columns["x"][613] = radius
    columns[name][613] = value
    step = ak.Depositor(ak.Grid(3.0, -2.0, 4.0, 9, 9, periodic_z=periodic), scheme)
    step.add(*gaussian(10))
    with pytest.raises(ValueError, match=f"^{name} .*{word} at index 613"):
        step(**columns)
    assert not step.finish().any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"z": np.zeros(4)}, "unequal lengths.*z has 4"),
        ({"x": np.zeros((3, 1))}, "x must be one-dimensional"),
        ({"q": np.ones(3, complex)}, "q must hold real"),
        ({"scheme": "kde"}, "unknown scheme 'kde'.*axikde"),
        ({"grid": (1, 2)}, "grid"),
        *(
            ({"bandwidth": bad}, "bandwidth")
            for bad in ("best", None, (1, -1), (1, np.nan), (np.inf, 1), (1, 2, 3), ("1", "2"))
        ),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = dict.fromkeys("xyzq", np.ones(3)) | {"grid": GRID}
    with pytest.raises(ValueError, match=message):
        ak.deposit(**good | change)


def test_a_wrong_out_is_refused():
    for out in (np.zeros((50, 33)), np.zeros(GRID.shape, int)):
        with pytest.raises(ValueError, match="out must"):
            ak.Depositor(GRID)(*gaussian(5), out=out)


def test_particles_outside_are_reported_and_not_piled_on_the_edge():
    with pytest.warns(UserWarning, match="3 of 4 particles"):
        rho = ak.deposit([0, 3.001, 0, 1e200], 0, [1, 1, 4.001, 1], 1.0, GRID, "cic")
    np.testing.assert_array_equal(rho, ak.deposit(0, 0, 1, 1.0, GRID, "cic"))


def _deposit(seed):
    return ak.Depositor(GRID)(*gaussian(200_000, seed))


def test_threads_and_forked_processes_agree_with_a_plain_loop():
    expected = [_deposit(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(_deposit, range(4))), expected)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(_deposit(0)))
    child.start()
    np.testing.assert_array_equal(results.get(timeout=300), expected[0])
    child.join()
