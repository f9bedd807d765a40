"""Deposit the charge of a WarpX RZ electrostatic run with any registered scheme.

from axikde_plugins import warpx
warpx.install(sim)
"""

from .hook import Hook, install

__all__ = ["Hook", "install"]
