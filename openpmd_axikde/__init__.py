"""Axisymmetric kernel density estimation, charge deposition and tomography for openPMD beams."""

import lazy_loader

from openpmd_axikde.extras import installed_names

# Names are listed in __init__.pyi and load on first use, so importing the package costs nothing.
_load, _, _NAMES = lazy_loader.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    # help() and `import *` load every listed name, so those of a missing extra are left out.
    return installed_names(_NAMES, _load)


def __getattr__(name: str) -> object:
    return __dir__() if name == "__all__" else _load(name)
