import numpy as np
import pytest
from axikde_plugins import wake_t as plugin
from scipy.constants import e

wake_t = pytest.importorskip("wake_t")
ion = wake_t.physics_models.plasma_wakefields.qs_rz_baxevanis_ion
NATIVE = ion.b_theta_bunch.deposit_bunch_charge
SIGMA_R, SIGMA_Z = 4e-6, 8e-6


def driver(count, seed=0):
    random = np.random.default_rng(seed)
    x, y, xi = random.normal(size=(3, count)) * [[SIGMA_R], [SIGMA_R], [SIGMA_Z]]
    weight, rest = np.full(count, 50e-12 / e / count), np.zeros(count)
    return wake_t.ParticleBunch(weight, x, y, xi, rest, rest.copy(), rest + 2000, name="driver")


def wakefield(bunch, model="quasistatic_2d", **options):
    """Ez and the focusing force on the base grid."""
    mesh = {"r_max": 60e-6, "xi_min": -120e-6, "xi_max": 40e-6, "n_r": 60, "n_xi": 120}
    if model != "cold_fluid_1d":
        options = {"p_shape": "linear", "ppc": 2} | options
    stage = wake_t.PlasmaStage(1e-6, 1e23, model, n_out=1, **mesh | options)
    stage.track(bunch, show_progress_bar=False)
    wake = stage.wakefield
    return np.array([wake.e_z, wake.e_r - 299792458 * wake.b_t])[:, 2:-2, 2:-2]


def difference(actual, expected):
    return max(
        np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(actual, expected, strict=True)
    )


ADAPTIVE = {"use_adaptive_grids": True, "adaptive_grid_nr": 32}


@pytest.mark.parametrize(
    ("options", "grids"), [({}, 1), (ADAPTIVE, 1), (ADAPTIVE | {"adaptive_grid_r_lim": 6e-6}, 2)]
)
def test_cic_gives_the_native_wakefield(options, grids):
    native = wakefield(driver(20_000), **options)
    with plugin.install("cic") as hook:
        hooked = wakefield(driver(20_000), **options)
    assert hook.deposits >= grids
    assert 0 < difference(hooked, native) < 3e-3


@pytest.mark.parametrize("options", [{}, ADAPTIVE])
def test_the_bandwidth_reaches_every_grid(options):
    native = wakefield(driver(2000), **options)
    with plugin.install(bandwidth=(SIGMA_R, 2 * SIGMA_Z)):
        assert difference(wakefield(driver(2000), **options), native) > 0.05


def test_the_default_lowers_the_noise_of_the_focusing_force_at_the_axis():
    exact = wakefield(driver(500_000), n_r=240)[1, :, :2]

    def error():
        return np.linalg.norm(
            [wakefield(driver(500, n), n_r=240)[1, :, :2] - exact for n in range(1, 9)]
        )

    native = error()
    with plugin.install():
        assert error() < 0.8 * native


def test_a_uniform_beam_is_flat_and_a_thin_one_keeps_its_charge():
    points = np.arange(8.0)
    mesh = (1e24, 8, 8, points + 0.5, points, 1.0, 1.0, "linear")

    def deposited(r, deposit):
        array = np.zeros((12, 12))
        assert deposit(r, 0 * r, 0 * r + 3, r / r.sum(), *mesh, array)
        return array[5, 2:-2]

    wide, thin = (np.arange(8000) + 0.5) / 1000, np.full(10, 0.2)
    with plugin.install("cic"):
        flat = deposited(wide, ion.wakefield.deposit_bunch_charge) / (points + 0.5)
        line = deposited(thin, ion.wakefield.deposit_bunch_charge)
    np.testing.assert_allclose(flat, deposited(wide, NATIVE)[3] / 3.5, rtol=1e-5, atol=0)
    np.testing.assert_allclose(line, deposited(thin, NATIVE), rtol=1e-9, atol=0)


def test_hooks_nest_and_are_undone_after_an_error():
    with pytest.raises(KeyError), plugin.install():
        outer = ion.adaptive_grid.deposit_bunch_charge
        plugin.install("cic").uninstall()
        assert ion.adaptive_grid.deposit_bunch_charge is outer is not NATIVE
        raise KeyError
    assert ion.wakefield.deposit_bunch_charge is ion.adaptive_grid.deposit_bunch_charge is NATIVE


@pytest.mark.parametrize(
    ("model", "options"),
    [("quasistatic_2d_legacy", {}), ("cold_fluid_1d", {"beam_wakefields": True})],
)
def test_other_models_are_refused(model, options):
    with plugin.install(), pytest.raises(ValueError, match=model):
        wakefield(driver(100), model, **options)


def doubled(*arguments):
    NATIVE(*arguments)
    NATIVE(*arguments)


doubled.__wrapped__ = NATIVE


@pytest.mark.parametrize(
    ("module", "function", "cause"),
    [
        ("solver", NATIVE, "is used in"),
        ("b_theta_bunch", lambda bunch, array: None, "other arguments"),
        ("b_theta_bunch", doubled, "another way"),
    ],
)
def test_an_unknown_layout_is_refused(monkeypatch, module, function, cause):
    monkeypatch.setattr(getattr(ion, module), "deposit_bunch_charge", function, raising=False)
    with pytest.raises(ValueError, match=f"layout of Wake-T.*{cause}"):
        plugin.install()
    assert ion.wakefield.deposit_bunch_charge is NATIVE


def test_an_unknown_scheme_is_refused_before_tracking():
    with pytest.raises(ValueError, match="unknown scheme"):
        plugin.install("cloud")
