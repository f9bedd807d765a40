"""The one model of a wire's trace or a screen's image: beam, halo, background and noise.

A `Readout` holds the samples. `fit_readouts` fits all those of one beam, and `model_of` turns each
fit into a `ProfileModel`, whose `Target`s the tomography aims at.
"""

from .fit import Fit
from .model import ProfileModel, fit_readouts, model_of
from .noise import Threshold
from .readout import Readout
from .targets import Target

__all__ = ["Fit", "ProfileModel", "Readout", "Target", "Threshold", "fit_readouts", "model_of"]
