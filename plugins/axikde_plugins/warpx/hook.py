"""The callbacks that put a scheme's deposit around each of WarpX's field solves."""

import warnings
from collections.abc import Iterable
from typing import Any

import openpmd_axikde as ak

from .setups import Setup, check_build, check_version, communicator, refuse
from .stand_ins import StandIns


def install(
    sim: Any,
    scheme: str = "axikde",
    bandwidth: ak.Bandwidth = "auto",
    species: Any = None,
) -> "Hook":
    """Make WarpX solve for its fields from the charge as `scheme` deposits it.

    `sim` is a PICMI Simulation, or `pywarpx.warpx` for a run from an inputs file. `species` is a
    name, a PICMI Species or a list of them, all by default; the others keep WarpX's deposit.
    `bandwidth` is as for `Depositor`. A set-up that the hook cannot serve is refused. Under MPI
    every rank calls this, and mpi4py must be built on the same MPI library as WarpX.
    """
    import pywarpx

    check_version()
    ak.Depositor(ak.Grid(1, 0, 1, 2, 2), scheme, bandwidth)  # a mistake shows before WarpX starts
    library = pywarpx.libwarpx
    if sim is not pywarpx.warpx:
        if getattr(sim, "solver", None) is None:
            raise ValueError("sim must be a PICMI Simulation with a solver, or pywarpx.warpx")
        Setup.of_script(sim).check()
    if not library.libwarpx_so_loaded:
        pywarpx.geometry.dims = "RZ"  # callbacks need the library, which is chosen by geometry
    check_build(library.libwarpx_so.Config)
    if species is not None:
        single = isinstance(species, str) or not isinstance(species, Iterable)
        species = [species] if single else list(species)
        if not species:
            raise ValueError("species is empty: leave it out to deposit every species")

    hook = Hook(library, scheme, bandwidth, species)
    if library.initialized:
        hook.start()
        warnings.warn(
            "WarpX has already solved for the fields of its next step with its own deposit. "
            "Call install before WarpX is initialised to cover that step too.",
            stacklevel=2,
        )
    hook.attach()
    return hook


class Hook:
    """An installed hook. `solves` counts the field solves that it has served."""

    def __init__(
        self, library: Any, scheme: str, bandwidth: ak.Bandwidth, species: list | None
    ) -> None:
        from pywarpx.callbacks import callback_instances

        self.solves = 0
        self._library, self._lists = library, callback_instances
        self._scheme, self._bandwidth, self._species = scheme, bandwidth, species
        self._stand_ins: dict[str, StandIns] | None = None
        self._solves_before_step = 0
        # WarpX's lists take functions and bound methods, and store the latter as [object, name].
        self._callbacks = {
            "allocdata": self._wrap_solve_tightly,
            "beforestep": self._wrap_solve_tightly,
            "beforeInitEsolve": self._swap_in,
            "beforeEsolve": self._swap_in,
            "afterInitEsolve": self._swap_out,
            "afterEsolve": self._swap_out,
            "afterstep": self._require_solve,
        }

    @property
    def reports(self) -> dict[str, ak.DepositReport]:
        """The last deposit of each species, over all ranks, with charges in C."""
        deposited = self._stand_ins if self._stand_ins and self.solves else {}
        return {name: each.report for name, each in deposited.items()}

    def attach(self) -> None:
        """Add the callbacks to WarpX's lists."""
        if any(_is_ours(entry) for entry in self._lists["beforeEsolve"].funcs):
            raise ValueError("the axikde hook is already installed: uninstall it first")
        for name, callback in self._callbacks.items():
            self._lists[name].installfuncinlist(callback)

    def uninstall(self) -> None:
        """Return to WarpX's own deposit from the next field solve on. Call it between steps."""
        for name, callback in self._callbacks.items():
            self._lists[name].uninstallfuncinlist(callback)

    def start(self) -> dict[str, StandIns]:
        """Check the running simulation, and make a depositor for each species."""
        library = self._library
        setup = Setup.of_run(library)
        setup.check()
        comm = communicator(library)
        known = list(setup.species or [])
        names = [getattr(each, "name", each) for each in self._species or known]
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"the simulation has no species {unknown[0]!r}: it has {known}")

        # The grid starts at z = 0, so that one depositor serves a moving window.
        geometry = library.warpx.Geom(0)
        (_, z_min), (r_max, z_max) = geometry.ProbLo(), geometry.ProbHi()
        nr, nz = (cells + 1 for cells in geometry.domain.size)
        grid = ak.Grid(r_max, 0, z_max - z_min, nr, nz, periodic_z=geometry.isPeriodic(1))
        particles = library.warpx.multi_particle_container()
        self._stand_ins = {
            name: StandIns(
                particles.get(name),
                ak.Depositor(grid, self._scheme, self._bandwidth, comm),
                moving=setup.solver == "relativistic",
                embedded=setup.embedded,
            )
            for name in names
        }
        return self._stand_ins

    def _wrap_solve_tightly(self) -> None:
        """Swap after the user's callbacks and back before them: they must see real particles."""
        for solve in ("InitEsolve", "Esolve"):
            self._lists[f"before{solve}"].funcs.sort(key=_is_ours)
            self._lists[f"after{solve}"].funcs.sort(key=_is_ours, reverse=True)
        self._solves_before_step = self.solves

    def _swap_in(self) -> None:
        stand_ins = self.start() if self._stand_ins is None else self._stand_ins
        warpx = self._library.warpx
        z_min, owners = warpx.Geom(0).ProbLo()[1], list(warpx.DistributionMap(0).ProcessorMap())
        for each in stand_ins.values():
            each.swap_in(z_min, owners)
        self.solves += 1

    def _swap_out(self) -> None:
        for each in (self._stand_ins or {}).values():
            each.swap_out()

    def _require_solve(self) -> None:
        if self.solves == self._solves_before_step:
            Setup.of_run(self._library).check()
            raise refuse("this run: WarpX took a step without calling it")


def _is_ours(entry: Any) -> bool:
    """Whether an entry of one of WarpX's callback lists belongs to a Hook."""
    return isinstance(entry, list) and isinstance(entry[0], Hook)
