"""A density's result as a mesh, printed lines and a picture."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from scipy.constants import c, e

from ..io import Mesh
from ..postprocess.bunch import Bunch, sampled_roundness
from ..postprocess.density import DensityChoice, MeshDensity, density_of_bunches
from .descriptions import bandwidth_rule, describe_placement, describe_roundness, joined_names
from .messages import quantity
from .series import Estimator, Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_OPTIONS = {"r": "--r-max", "rp": "--rp-max", "z": "--z-range"}


def estimator(choice: DensityChoice) -> Estimator:
    """The estimator for these options."""

    def estimate(bunches: list[Bunch]) -> Result:
        density = density_of_bunches(bunches, choice)
        rule, title = bandwidth_rule(choice.bandwidth), joined_names(bunches)
        lines = list(_describe(density, bunches, title, rule))
        return Result([_mesh(density, rule)], lines, lambda: _draw(density, title))

    return estimate


def _mesh(density: MeshDensity, rule: str) -> Mesh:
    axes = {
        name: (points[0], (points[-1] - points[0]) / (len(points) - 1), len(points))
        for name, points in density.axes.items()
    }
    dimension = {"L": -2.0 - ("z" in axes)}
    if density.momenta:
        dimension = {"L": dimension["L"] - 1, "M": -1, "T": 1}
    units = {"r": "m", "rp": "kg m/s" if density.momenta else "rad", "z": "m"}
    attributes: dict[str, object] = {
        "axisUnits": ",".join(units[name] for name in axes),
        "bandwidthRule": rule,
        "realParticles": density.real_particles,
        "shareOutside": density.outside_share,
    }
    if density.bandwidth:
        attributes["bandwidth"] = density.bandwidth
    name = "phase_space_density" if "rp" in axes else "radial_density"
    geometry = "thetaMode" if list(axes) == ["r", "z"] else "cartesian"
    return Mesh(name, density.values, axes, dimension, attributes, geometry)


def _describe(
    density: MeshDensity, bunches: Sequence[Bunch], title: str, rule: str
) -> Iterator[str]:
    def shown(name: str, value: float) -> str:
        if name != "rp":
            return quantity(value, "m")
        return quantity(value * c / e, "eV/c") if density.momenta else quantity(value, "rad")

    count, outside = density.counts
    yield f"{title}: {density.real_particles:.4g} real particles in {count} macroparticles"
    if outside:
        yield (
            f"  left out: {outside} outside the mesh, {100 * density.outside_share:.3g}% of the "
            f"beam; see {', '.join(_OPTIONS[name] for name in density.axes)}"
        )
    if "rp" in density.axes:
        slopes = "the slope p_r/p_z of the particles with p_z > 0"
        yield f"  rp is {'the radial momentum' if density.momenta else slopes}"
    yield from describe_placement(bunches[0])
    if density.bandwidth is None:
        yield "  bandwidth auto: it varies over the beam"
    else:
        pairs = zip(density.axes, density.bandwidth, strict=True)
        yield f"  bandwidth {rule}: " + ", ".join(f"h_{n} = {shown(n, h)}" for n, h in pairs)
    yield from describe_roundness(bunches[0], sampled_roundness(bunches))
    ranges = (
        f"{name} from {shown(name, points[0])} to {shown(name, points[-1])}"
        for name, points in density.axes.items()
    )
    yield f"mesh: {' × '.join(map(str, density.values.shape))} points, {', '.join(ranges)}"


def _draw(density: MeshDensity, title: str) -> "Figure":
    from ..plot.density import plot_density

    return plot_density(density.values, **density.axes, momenta=density.momenta, title=title)
