"""Deposit the bunches of Wake-T's quasi-static model with any registered scheme.

    from axikde_plugins import wake_t
    wake_t.install()        # or: with wake_t.install(): ...

Wake-T has no callback, so the hook replaces its deposit in the modules that call it.
"""

import inspect
import sys
from contextlib import ExitStack
from functools import lru_cache, partial
from importlib import import_module
from importlib.metadata import version
from typing import NoReturn, Self

import numpy as np
from scipy.constants import c, e, epsilon_0, m_e

import openpmd_axikde as ak
from openpmd_axikde.arrays import Floats

_MODELS = "wake_t.physics_models.plasma_wakefields."
_DEPOSIT = "deposit_bunch_charge"
_DEFINED_IN = _MODELS + "qs_rz_baxevanis_ion.b_theta_bunch"
_CALLED_IN = [_MODELS + f"qs_rz_baxevanis_ion.{name}" for name in ("wakefield", "adaptive_grid")]
_OTHER_DEPOSIT = "deposit_3d_distribution"
_OTHER_MODELS = {
    "quasistatic_2d_legacy": _MODELS + "qs_rz_baxevanis.solver",
    "cold_fluid_1d": _MODELS + "qs_cold_fluid_1x3p",
}
_GUARDS = 2
_MOST_GRIDS = 16  # whose depositors are kept: the base grid, and an adaptive one for each bunch


class Hook:
    """An installed hook, and a context manager that uninstalls it."""

    def __init__(self, scheme: str, bandwidth: ak.Bandwidth) -> None:
        self.deposits = 0  # how many it has served

        @lru_cache(maxsize=_MOST_GRIDS)
        def depositor(
            r_max: float, xi_min: float, xi_max: float, n_r: int, n_xi: int
        ) -> ak.Depositor:
            grid = ak.Grid(r_max, xi_min, xi_max, n_r, n_xi, ("cell", "node"))
            return ak.Depositor(grid, scheme, bandwidth)

        self._depositor = depositor
        self._undo = ExitStack()
        _check_layout()
        depositor(1, 0, 1, 2, 2)  # a mistake shows before tracking
        for module in _CALLED_IN:
            self._replace(module, _DEPOSIT, self._deposit)
        for model, module in _OTHER_MODELS.items():
            self._replace(module, _OTHER_DEPOSIT, partial(_refuse_model, model))

    def uninstall(self) -> None:
        """Give Wake-T back the deposit that it had before."""
        self._undo.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.uninstall()

    def _replace(self, module: str, name: str, function: object) -> None:
        holder = sys.modules[module]
        self._undo.callback(setattr, holder, name, getattr(holder, name))
        setattr(holder, name, function)

    def _deposit(
        self,
        x: Floats,
        y: Floats,
        z: Floats,
        q: Floats,
        n_p: float,
        n_r: int,
        n_xi: int,
        r_grid: Floats,
        xi_grid: Floats,
        dr: float,
        dxi: float,
        p_shape: str,
        q_bunch: Floats,
        r_min_deposit: float = 0.0,
    ) -> bool:
        """Add the bunch to `q_bunch`, as Wake-T's function does; say if all of it was inside."""
        count = len(x)
        if r_min_deposit:  # the rest is on the bunch's adaptive grid
            beyond = np.hypot(x, y) >= r_min_deposit
            x, y, z, q = x[beyond], y[beyond], z[beyond], q[beyond]
        depositor = self._depositor(n_r * dr, xi_grid[0], xi_grid[n_xi - 1], n_r, n_xi)
        rho = depositor(x, y, z, q)
        if (slices := np.flatnonzero(rho.any(axis=0))).size:  # a bunch fills a small part of a wake
            part = slice(slices[0], slices[-1] + 1)
            charge = _ring_charges(rho[:, part], depositor.grid, part)
            charge /= _charge_unit(n_p, dr, dxi)
            q_bunch[_GUARDS:, _GUARDS:][part, :n_r] += charge.T
        self.deposits += 1
        return len(x) == count and not depositor.report.outside_count


def install(scheme: str = "axikde", bandwidth: ak.Bandwidth = "auto") -> Hook:
    """Make Wake-T's quasi-static model deposit its bunches with `scheme`, on every grid.

    `bandwidth` is as for `Depositor`. The plasma keeps Wake-T's own deposit.
    """
    return Hook(scheme, bandwidth)


def _ring_charges(rho: Floats, grid: ak.Grid, part: slice) -> Floats:
    """The charge in each of Wake-T's cells, C, from the density in this `part` of the slices.

    Those cells are geometric rings, while linear binning gives the first one 1/12 more. Handing
    that share outward from ring to ring keeps both the total charge and a uniform beam flat.
    """
    charge = rho * grid.volumes[:, part]
    # The smaller of two neighbours, so that no ring hands on charge that it does not have.
    shared = np.clip(rho[1:], np.minimum(rho[:-1], 0), np.maximum(rho[:-1], 0))
    handed = shared * (np.pi * grid.dr**2 / 12 * grid.lengths[part])
    charge[:-1] -= handed
    charge[1:] += handed
    return charge


def _charge_unit(n_p: float, dr: float, dxi: float) -> float:
    """The charge, C, that Wake-T's array holds as 1."""
    skin_depth = c / np.sqrt(n_p * e**2 / (m_e * epsilon_0))
    return 2 * np.pi * dr * dxi * skin_depth * n_p * e


def _check_layout() -> None:
    """Refuse a Wake-T that deposits elsewhere, or with other arguments, guard cells or units."""
    installed = version("wake-t")

    def unknown(cause: object) -> ValueError:
        return ValueError(
            f"the axikde hook does not know the layout of Wake-T {installed}: {cause}"
        )

    try:
        native = getattr(import_module(_DEFINED_IN), _DEPOSIT)
        for module in _OTHER_MODELS.values():
            getattr(import_module(module), _OTHER_DEPOSIT)
    except (ImportError, AttributeError) as error:
        raise unknown(error) from error
    holders = {
        name
        for name, module in list(sys.modules.items())
        if name.startswith("wake_t.") and hasattr(module, _DEPOSIT)
    }
    if holders != {_DEFINED_IN, *_CALLED_IN}:
        raise unknown(f"{_DEPOSIT} is used in {sorted(holders)}")
    _, *ours = inspect.signature(Hook._deposit).parameters
    if list(inspect.signature(native).parameters) != ours:
        raise unknown(f"{_DEPOSIT} has other arguments")

    # One unit of charge on the point i = 2, j = 3 of a mesh with unit steps.
    n_p, points, array = 1e24, np.arange(6.0), np.zeros((6 + 2 * _GUARDS, 6 + 2 * _GUARDS))
    particle = np.array([[2.5], [0], [3], [_charge_unit(n_p, 1, 1)]])
    native(*particle, n_p, 6, 6, points + 0.5, points, 1.0, 1.0, "linear", array)
    if abs(array[3 + _GUARDS, 2 + _GUARDS] - 1) > 1e-6:
        raise unknown(f"{_DEPOSIT} fills its array in another way")


def _refuse_model(model: str, *arguments: object, **options: object) -> NoReturn:
    raise ValueError(
        f'the axikde hook for Wake-T does not support the {model} model: use "quasistatic_2d", '
        "or uninstall the hook"
    )
