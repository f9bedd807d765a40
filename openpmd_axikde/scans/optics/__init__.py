"""The optics of a scan: from tables of matrices or strengths, and from lattice codes."""

from .places import ScanOptics
from .reading import read_optics
from .segments import find_segments

__all__ = ["ScanOptics", "find_segments", "read_optics"]
