"""Linear beam lines with positions, and a beam's passage through them under its own field.

Matrices act on (x, x′, y, y′, z, δ), with δ = Δp/p and the head of the bunch at z > 0.
"""

from .elements import Beamline, Element, magnet
from .envelope import Intensity, SlicedLine, effective_matrices
from .tracking import track

__all__ = [
    "Beamline",
    "Element",
    "Intensity",
    "SlicedLine",
    "effective_matrices",
    "magnet",
    "track",
]
