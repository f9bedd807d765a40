"""Particles in memory: the beam, its selections, and other packages' beams."""

from .beam import Beam
from .foreign import Particles, as_beam, is_particles
from .selection import Conditions, Selection
from .twiss import Twiss

__all__ = ["Beam", "Conditions", "Particles", "Selection", "Twiss", "as_beam", "is_particles"]
