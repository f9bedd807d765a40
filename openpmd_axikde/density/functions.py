"""One-call estimators on a grid of points."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..beam import Beam, as_beam, is_particles
from .estimate import Bandwidth, Density, checked_axes, require_few_points
from .frame import NoSpread


def radial_density(
    x: ArrayLike | Beam,
    y: ArrayLike | None = None,
    r: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    bandwidth: Bandwidth = "auto",
) -> Floats:
    """The density in the x–y plane at the radii `r`, in 1/m², (len(r),); ∫ 2πr dr = 1.

    x and y are in m, (n,). A Beam takes the place of both: `radial_density(beam, r)`. `bandwidth`
    is "auto", "scott" or h_r in m.

    >>> x, y = np.random.default_rng(0).normal(0, 1e-3, (2, 20_000))
    >>> ak.radial_density(x, y, np.linspace(0, 4e-3, 64)).shape
    (64,)
    """
    return _on_grid({"x": x, "y": y}, {"r": r}, weights, bandwidth)


def phase_space_density(
    x: ArrayLike | Beam,
    y: ArrayLike | None = None,
    xp: ArrayLike | None = None,
    yp: ArrayLike | None = None,
    r: ArrayLike | None = None,
    rp: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    bandwidth: Bandwidth = "auto",
) -> Floats:
    """The density in (x, y, r′) at `r` and `rp`, (len(r), len(rp)); ∫ 2πr dr dr′ = 1.

    x and y are in m and xp and yp in the unit of `rp`, each (n,). A Beam takes the place of all
    four: `phase_space_density(beam, r, rp)`, with slopes or momenta as `Density` chooses them.
    `bandwidth` is "auto", "scott" or (h_r, h_rp).

    >>> x, y, xp, yp = np.random.default_rng(0).normal(0, 1e-3, (4, 20_000))
    >>> r, rp = np.linspace(0, 4e-3, 32), np.linspace(-4e-3, 4e-3, 65)
    >>> ak.phase_space_density(x, y, xp, yp, r, rp).shape
    (32, 65)
    """
    return _on_grid({"x": x, "y": y, "xp": xp, "yp": yp}, {"r": r, "rp": rp}, weights, bandwidth)


def _on_grid(
    columns: Mapping[str, Any],
    points: Mapping[str, ArrayLike | None],
    weights: ArrayLike | None,
    bandwidth: Bandwidth,
) -> Floats:
    particles, *others = columns.values()
    if not is_particles(particles):
        particles, others = {**columns, "weights": weights}, []
    elif weights is not None:
        raise ValueError("a Beam has its own weights")
    else:
        particles = as_beam(particles)
    # After a Beam, the points may stand in the places of the arrays that it replaces.
    given = [values for values in (*others, *points.values()) if values is not None]
    if len(given) != len(points):
        raise ValueError(f"give the points {' and '.join(points)} after the particles")
    axes = checked_axes(dict(zip(points, given, strict=True)))
    require_few_points([len(axis) for axis in axes.values()])

    # A cold beam suggests no width, so it gets that of the points' spacing.
    resolution: dict[str, float] = {}
    while True:
        try:
            return Density(particles, list(axes), bandwidth, resolution=resolution).on_grid(
                *axes.values()
            )
        except NoSpread as error:
            name = list(axes)[error.row]
            steps = np.diff(np.unique(axes[name]))
            if not len(steps):
                raise
            resolution[name] = float(np.median(steps))
