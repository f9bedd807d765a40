"""Which WarpX builds and set-ups the hook can serve."""

from collections.abc import Sequence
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


@dataclass(frozen=True)
class Setup:
    """The settings of a run that matter to the hook."""

    cylindrical: bool
    solver: str  # a value of warpx.do_electrostatic, in lower case
    modes: int
    refined: bool
    r_min: float
    species: Sequence[str] | None  # None while more may be added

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
            name = "labframe-electromagnetostatic"
        else:
            name = "labframe-effective-potential" if solver.effective_potential else "labframe"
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
        inputs = library.amr.ParmParse("").to_dict()
        warpx, names = inputs["warpx"], inputs["particles"].get("species_names", [])
        return cls(
            cylindrical=library.geometry_dim == "rz",
            solver=warpx.get("do_electrostatic", "none").lower(),
            modes=int(warpx.get("n_rz_azimuthal_modes", 1)),
            refined=library.warpx.max_level > 0,
            r_min=library.warpx.Geom(0).ProbLo()[0],
            species=[names] if isinstance(names, str) else names,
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
