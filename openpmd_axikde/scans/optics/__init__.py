"""The optics of a scan: from tables of matrices or strengths, and from lattice codes."""

from .places import Optics
from .reading import read_optics
from .segments import find_segments

__all__ = ["Optics", "find_segments", "read_optics"]
