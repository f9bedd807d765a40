"""Phase space tomography: from measured profiles to a beam. Torch loads only where it is needed."""

from .detectors import ProfileFit
from .longitudinal import Longitudinal
from .measurements import Profile, Screen
from .methods import ContradictionWarning, reconstruct
from .result import Reconstruction
from .ellipse import Twiss, twiss
from .uncertainty import DensityBand, Uncertainty

__all__ = [
    "ContradictionWarning",
    "DensityBand",
    "Longitudinal",
    "Profile",
    "ProfileFit",
    "Reconstruction",
    "Screen",
    "Twiss",
    "Uncertainty",
    "reconstruct",
    "twiss",
]
