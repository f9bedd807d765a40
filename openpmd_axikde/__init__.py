"""Axisymmetric kernel density estimation, charge deposition and tomography for openPMD beams."""

import lazy_loader

# Names are listed in __init__.pyi and load on first use, so importing the package costs nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
