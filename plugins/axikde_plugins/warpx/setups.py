"""Which WarpX builds and set-ups the hook can serve."""

import io
import shlex
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

OLDEST_VERSION = (26, 9)


def refuse(cause: str) -> ValueError:
    return ValueError(f"the axikde hook for WarpX does not support {cause}")


def check_version() -> None:
    installed = version("pywarpx")
    if tuple(int(part) for part in installed.split(".")[:2]) < OLDEST_VERSION:
        raise refuse("WarpX {}: it needs {}.{:02} or later".format(installed, *OLDEST_VERSION))


def check_build(config: Any) -> None:
    """Check the loaded library's `Config`."""
    if config.have_gpu:
        raise refuse("GPU builds")
    if config.precision != "DOUBLE" or config.precision_particles != "DOUBLE":
        raise refuse("single-precision builds")


def communicator(library: Any) -> Any:
    """The mpi4py communicator of WarpX's ranks, or None if it runs on one.

    WarpX is asked, not the launcher: a serial build under mpirun runs whole, separate simulations.
    """
    ranks = library.amr.ParallelDescriptor
    if ranks.NProcs() == 1:
        return None
    try:
        from mpi4py.MPI import COMM_WORLD as comm
    except ImportError as error:
        raise refuse("several MPI ranks without mpi4py: install it") from error
    if (comm.rank, comm.size) != (ranks.MyProc(), ranks.NProcs()):
        raise refuse(
            f"WarpX on {ranks.NProcs()} ranks while mpi4py sees {comm.size}: "
            "they must use one MPI library"
        )
    return comm


def _inputs(library: Any) -> dict[str, str]:
    """WarpX's inputs as text. `ParmParse.to_dict` would evaluate them all, and aborts on some."""
    with redirect_stdout(io.StringIO()) as table:
        library.amr.ParmParse("").pretty_print_table()
    pairs = (line.partition(" = ") for line in table.getvalue().splitlines())
    return {name: value.strip() for name, _, value in pairs}


@dataclass(frozen=True)
class Setup:
    """The settings of a run that matter to the hook."""

    cylindrical: bool
    solver: str  # a value of warpx.do_electrostatic, in lower case and without dashes
    modes: int
    refined: bool
    r_min: float
    species: Sequence[str] | None  # None while more may be added
    embedded: bool = False  # whether there is an embedded boundary

    @classmethod
    def of_script(cls, sim: Any) -> Self:
        """Read a PICMI simulation that has not started, so that `install` can fail at once."""
        from pywarpx import picmi

        solver, grid = sim.solver, sim.solver.grid
        if not isinstance(solver, picmi.ElectrostaticSolver):
            name = "none"
        elif solver.relativistic:
            name = "relativistic"
        elif solver.magnetostatic:
            name = "labframeelectromagnetostatic"
        else:
            name = "labframeeffectivepotential" if solver.effective_potential else "labframe"
        return cls(
            cylindrical=isinstance(grid, picmi.CylindricalGrid),
            solver=name,
            modes=getattr(grid, "n_azimuthal_modes", None) or 1,
            refined=bool(grid.refined_regions),
            r_min=grid.lower_bound[0],
            species=None,
        )

    @classmethod
    def of_run(cls, library: Any) -> Self:
        """Read the running simulation, however it was described."""
        inputs, warpx = _inputs(library), library.warpx
        solver = inputs.get("warpx.do_electrostatic", "none").strip('"')
        field = warpx.multifab_register().get("Efield_fp", dir="z", level=0)
        return cls(
            cylindrical=library.geometry_dim == "rz",
            solver=solver.lower().replace("-", "").replace("_", ""),
            modes=(field.n_comp + 1) // 2,
            refined=warpx.max_level > 0,
            r_min=warpx.Geom(0).ProbLo()[0],
            species=shlex.split(inputs.get("particles.species_names", "")),
            embedded="warpx.eb_implicit_function" in inputs or "eb2.geom_type" in inputs,
        )

    def check(self) -> None:
        """Raise ValueError, naming the cause, unless the hook can serve this set-up."""
        if not self.cylindrical:
            raise refuse("Cartesian geometry: it needs RZ")
        if self.solver == "none":
            raise refuse(
                "electromagnetic solvers, whose currents would no longer match the charge: "
                "it needs an electrostatic solver"
            )
        if self.solver not in ("labframe", "relativistic"):
            raise refuse(f"the {self.solver} solver: it needs labframe or relativistic")
        if self.modes > 1:
            raise refuse(f"{self.modes} azimuthal modes: it needs one")
        if self.refined:
            raise refuse("mesh refinement")
        if self.r_min != 0:
            raise refuse(f"a mesh that starts at r = {self.r_min} m: it must start on the axis")
