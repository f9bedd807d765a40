"""The one model of a wire's trace or a screen's image: beam, halo, background and noise.

reading = clip(gain · ((shape + halo) ⊗ response) + baseline + pedestal + noise)

The shape is smooth and positive. The halo and the pedestals are told apart by all profiles at once.
"""

from .images import ImageModel, fit_image
from .mixture import Clipping
from .samples import Readout, Samples
from .tails import Tails, find_tails
from .targets import Target
from .wires import ProfileModel, fit_profile

__all__ = [
    "Clipping",
    "ImageModel",
    "ProfileModel",
    "Readout",
    "Samples",
    "Tails",
    "Target",
    "find_tails",
    "fit_image",
    "fit_profile",
]
