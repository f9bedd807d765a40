"""`ak.deposit`, which loads the readers only if it is not given plain arrays."""

from typing import TYPE_CHECKING, Any, Unpack, overload

from numpy.typing import ArrayLike

from .. import deposition
from ..arrays import Floats
from ..beam import Particles, is_particles
from ..deposition.bandwidth import Bandwidth
from ..grid import Grid

if TYPE_CHECKING:
    from .inputs import Choice


@overload
def deposit(
    x: ArrayLike,
    y: ArrayLike | None,
    z: ArrayLike,
    q: ArrayLike,
    grid: Grid,
    scheme: str = "axikde",
    bandwidth: Bandwidth = "auto",
) -> Floats: ...


@overload
def deposit(
    particles: Particles,
    grid: Grid | tuple[int, int] | None = None,
    scheme: str = "axikde",
    bandwidth: Bandwidth = "snapshot",
    *,
    r_max: float | None = None,
    z_range: tuple[float, float] | None = None,
    fields: bool = False,
    modes: int | None = None,
    center: bool | None = None,
    comm: Any = None,
    **choice: "Unpack[Choice]",
) -> Any: ...


def deposit(*arguments: Any, **options: Any) -> Any:
    """The charge density on an r–z mesh, of plain arrays or of any particles.

    `deposit(x, y, z, q, grid)` returns it in C/m³, (nr, nz), for particles at x, y, z (m) with
    charges q (C), each (n,). Particles outside the grid are left out, with a warning. Its default
    bandwidth, "auto", is the one for simulation loops.

    `deposit(particles)` is `axikde deposit`. It takes what `as_beam` takes and the keywords of
    `Choice`, and returns a `Deposit`, or `Frames` of them. Its default bandwidth, "snapshot", is
    the one for pictures. Particles recorded at one plane are drifted to their mean time.

    `grid` is a Grid or the numbers of points (nr, nz); `r_max` and `z_range` are limits in m. What
    is not given fits the beam: 129 × 257 points, or up to 513 × 4097 where a halo or a second
    bunch would cost the main bunch its resolution. The mesh leaves out only outliers, which lie
    2.5 widths beyond the central 99% of the weight, and satellites too distant for that many
    points. They are counted in the report. For particles on a lattice, the steps are multiples of
    its pitch.

    `center` takes the axis through the centroid. By default that is done unless the radius is
    given, for a beam over 0.3 rms sizes off the axis, and for fields. `modes` is the number of
    azimuthal modes: one, or for fields as many as the beam needs. `fields` adds the self-fields in
    open space, summed over groups of one energy. With `comm`, an mpi4py communicator, the ranks
    share the reading, and each gets the result.

    >>> x, y, z = np.random.default_rng(0).normal(0, 1e-3, (3, 5000))
    >>> beam = ak.Beam(x=x, y=y, z=z, t=0, weight=1e4, charge=-1.6e-19, mass=9.1e-31)
    >>> result = ak.deposit(beam)
    >>> print(f"{(result.rho * result.grid.volumes).sum():.3g} C")
    -8e-12 C
    """
    count = len(arguments)
    if count > 4 or "q" in options or (count == 4 and not is_particles(arguments[0])):
        return deposition.deposit(*arguments, **options)
    from .deposit import deposit_particles

    return deposit_particles(*arguments, **options)
