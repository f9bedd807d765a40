"""The sum of the fields of all sources of a beam, at its particles."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, plain, require_finite
from ..blas import one_blas_thread
from ..jit import chunks, parallel_map
from .bunch_field import BunchField, solved
from .checks import finite_columns
from .groups import Macroparticles, Options
from .sources import find_sources

_CHUNK = 2**14  # the fields of so many particles stay in the cache
_NAMES = "x", "y", "z", "px", "py", "pz", "weight"


class BeamField:
    """Solves for the fields of `particles`, and refuses any that are not finite."""

    def __init__(self, particles: Macroparticles, options: Options) -> None:
        x, y, z = particles.positions
        named = dict(zip(_NAMES, (x, y, z, *particles.momenta, particles.weight), strict=True))
        if options.coasting_length:
            particles = replace(particles, positions=(x, y, plain(np.zeros(len(z)))))
        self.particles, self._present = particles, _present(x, y, z, options)

        # The moments of the sources test their other columns, which saves a pass over the memory.
        finite_columns(px=named["px"], py=named["py"])
        if self._present is not None or options.coasting_length:
            finite_columns(**named)
        charged = particles if self._present is None else particles.part(self._present)
        try:
            with one_blas_thread():
                sources = find_sources(charged, options) if particles.charge else ()
                self.parts: list[BunchField] = [f for s in sources for f in solved(s, options)]
        except FloatingPointError as error:
            require_finite(**named)
            raise ValueError(f"{error}: a position, momentum or weight overflows") from None
        if not self.parts:
            finite_columns(**named)

    def fields(self) -> Floats:
        """E (V/m) and B (T) at the particles, (6, n)."""
        fields = np.empty((6, len(self.particles.weight)))

        def fill(chunk: slice) -> None:
            x, y, z = (column[chunk] for column in self.particles.positions)
            total = np.zeros((6, len(x)))
            for part in self.parts:
                part.add_fields(total, x, y, z)
            fields[:, chunk] = total if self._present is None else total * self._present[chunk]

        parallel_map(fill, chunks(fields.shape[1], _CHUNK))
        return fields

    def force(self, which: slice | NDArray[np.intp] = slice(None)) -> Floats:
        """The Lorentz force on some of the particles, N, (3, n)."""
        x, y, z = (column[which] for column in self.particles.positions)
        momenta = np.array([column[which] for column in self.particles.momenta])
        force = np.zeros_like(momenta)
        for part in self.parts:
            part.add_force(force, x, y, z, momenta, self.particles.mc)
        force *= self.particles.charge * (1.0 if self._present is None else self._present[which])
        return force

    def kick(self, out: tuple[Floats, ...], dt: float, factors: Floats | None = None) -> None:
        """Write the momenta after `dt` s to `out`, with the fields times `factors`, (n,)."""
        particles = self.particles

        def kick(which: slice | NDArray[np.intp]) -> None:
            change = dt * self.force(which) * (1.0 if factors is None else factors[which])
            for new, old, step in zip(out, particles.momenta, change, strict=True):
                new[which] = old[which] + step

        def kick_in_one_pass(chunk: slice) -> None:
            if len(off_mesh := self.parts[0].kick_on_mesh(particles, chunk, dt, out)):
                kick(chunk.start + off_mesh)

        one_mesh = len(self.parts) == 1 and not self.parts[0].induced
        if one_mesh and factors is None and self._present is None:
            parallel_map(kick_in_one_pass, chunks(len(particles.weight)))
        else:
            parallel_map(kick, chunks(len(particles.weight), _CHUNK))


def _present(x: Floats, y: Floats, z: Floats, options: Options) -> NDArray | None:
    """Which particles are inside the pipe and ahead of the cathode, or None if all are."""
    present = np.ones((), bool)
    if options.pipe_radius is not None:
        present = x**2 + y**2 <= options.pipe_radius**2
    if options.cathode_z is not None:
        present = present & (z >= options.cathode_z)
    return None if present.all() else present
