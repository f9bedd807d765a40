"""The sum of the fields of all sources of a beam, at its particles."""

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, plain, require_finite
from ..blas import one_blas_thread
from ..jit import parallel_map
from .bunch import chunks
from .groups import Particles, Settings
from .moving import MovingField, solved
from .push import Triple, finite_columns
from .sources import find_sources

_CHUNK = 2**14  # the fields of so many particles stay in the cache
_LONG_CHUNK = 2**16


class Solution:
    """Solves for the fields of `particles`, and refuses any that are not finite.

    `present` marks those inside the pipe and ahead of the cathode, or is None for all.
    """

    def __init__(self, particles: Particles, settings: Settings) -> None:
        named = dict(zip(Particles._fields[:7], particles[:7], strict=True))
        self.present: NDArray[np.bool_] | None = None
        self.parts: list[MovingField] = []
        if settings.coasting_length:
            particles = particles._replace(z=plain(np.zeros(len(particles.z))))
        self.particles = sources = particles
        present = np.ones((), bool)
        if settings.pipe_radius is not None:
            present = ~(particles.x**2 + particles.y**2 > settings.pipe_radius**2)
        if settings.cathode_z is not None:
            present = present & ~(particles.z < settings.cathode_z)
        if not present.all():
            self.present = present
            kept = (plain(column[present]) for column in particles[:7])
            sources = Particles._make([*kept, *particles[7:]])

        # The moments of the sources test their other columns, which saves a pass over the memory.
        finite_columns(px=particles.px, py=particles.py)
        try:
            if len(sources.x) and particles.charge:
                with one_blas_thread():
                    for source in find_sources(sources, settings):
                        self.parts += solved(source, settings)
        except FloatingPointError as error:
            require_finite(**named)
            raise ValueError(f"{error}: a position, momentum or weight overflows") from None
        if self.present is not None or settings.coasting_length or not self.parts:
            finite_columns(**named)

    def fill(self, fields: Floats) -> None:
        """Write E and B at the particles to `fields`, (6, n)."""

        def fill(chunk: slice) -> None:
            x, y, z = (column[chunk] for column in self.particles[:3])
            total = np.zeros((6, len(x)))
            for part in self.parts:
                part.add_fields(total, x, y, z)
            fields[:, chunk] = total if self.present is None else total * self.present[chunk]

        parallel_map(fill, chunks(fields.shape[1], _CHUNK))

    def force(self, which: slice | NDArray[np.intp] = slice(None)) -> Floats:
        """The Lorentz force on some of the particles, N, (3, n)."""
        x, y, z = (plain(column[which]) for column in self.particles[:3])
        momenta = np.array([column[which] for column in self.particles[3:6]])
        force = np.zeros_like(momenta)
        for part in self.parts:
            part.add_force(force, x, y, z, momenta, self.particles.mc)
        force *= self.particles.charge * (1.0 if self.present is None else self.present[which])
        return force

    def kick(self, out: Triple, dt: float, factors: Floats | None = None) -> None:
        """Write the momenta after `dt` s to `out`, with the fields times `factors`, (n,)."""
        particles = self.particles
        impulse, mc = particles.charge * dt, particles.mc
        simple = len(self.parts) == 1 and not self.parts[0].induced
        simple &= factors is None and self.present is None

        def kick(chunk: slice) -> None:
            which: slice | NDArray[np.intp] = chunk
            if simple:
                pieces = (particles[:3], particles[3:6], out)
                at, old, new = (tuple(column[chunk] for column in each) for each in pieces)
                which = chunk.start + self.parts[0].kick_on_mesh(at, old, new, impulse, mc)
                if not len(which):
                    return
            change = dt * self.force(which) * (1.0 if factors is None else factors[which])
            for new_column, old_column, step in zip(out, particles[3:6], change, strict=True):
                new_column[which] = old_column[which] + step

        parallel_map(kick, chunks(len(particles.x), _LONG_CHUNK if simple else _CHUNK))
