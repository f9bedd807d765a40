"""Phase space tomography: from measured profiles to a beam. Torch loads only where it is needed."""

from .detectors import ProfileFit
from .ellipse import Twiss, twiss
from .longitudinal import Longitudinal
from .measurements import Profile, Screen
from .methods import ContradictionWarning, fit_moments, reconstruct
from .result import Reconstruction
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
    "fit_moments",
    "reconstruct",
    "twiss",
]
