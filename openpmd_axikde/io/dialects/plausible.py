"""Refusing values that no beam has, which show that a file's units were misunderstood.

The limits lie far beyond any accelerator or plasma stage. A few values stand for a column, and
their median decides, so that one stray particle refuses nothing. NaN is left to later checks.
"""

import math

import numpy as np

from ...constants import c, e, m_e, m_u
from ..columns import Values

MAX_CHARGE_STATE = 150
MAX_MASS = 1e6 * m_u
MAX_MOMENTUM = 1e17 * e / c  # 20 times that of a lead ion in a 100 TeV collider
MAX_BETA_GAMMA = 1e8  # an electron of 50 TeV
MAX_SIZE = 1e5  # m, between the quartiles
MAX_BUNCH_CHARGE = 1e3  # C

_LOOKED_AT = 9


def implausibility(quantity: str, values: Values) -> str | None:
    """What is absurd in a `Beam` attribute, "beta_gamma" or "total_charge", and why."""
    if isinstance(values, np.ndarray):
        few = sorted(values[:: max(1, len(values) // _LOOKED_AT)].tolist()) or [math.nan]
    else:
        few = [values]
    typical = abs(few[len(few) // 2])
    if quantity in ("x", "y", "z"):
        if math.inf > (size := few[3 * len(few) // 4] - few[len(few) // 4]) > MAX_SIZE:
            return (
                f"it is {size / 1e3:.3g} km wide in {quantity}. The run probably had normalised "
                "units, and no reference length or frequency from which to write unitSI"
            )
    elif not 0 < typical < math.inf:
        return None
    elif quantity in ("px", "py", "pz") and typical > MAX_MOMENTUM:
        return (
            f"a particle has a momentum of {typical:.3g} kg·m/s. It is probably stored as βγ, in "
            "eV/c or as a velocity, without the unitSI that turns it into kg·m/s"
        )
    elif quantity == "beta_gamma" and typical > MAX_BETA_GAMMA:
        return (
            f"a particle has βγ = {typical:.3g}. The momentum is probably that of a whole "
            "macroparticle, without the attribute macroWeighted"
        )
    elif quantity == "charge" and not 0.3 < typical / e < MAX_CHARGE_STATE:
        return (
            f"a particle has a charge of {typical:.3g} C, or {typical / e:.6g} e. It is probably "
            "in units of e without that unitSI, or the charge of a whole macroparticle. Such a "
            "record needs the attribute macroWeighted or, if there is no weighting, --particle"
        )
    elif quantity == "mass" and not 0.5 * m_e < typical < MAX_MASS:
        return (
            f"a particle has a mass of {typical:.3g} kg. It is probably in electron masses or "
            "eV/c² without that unitSI, or the mass of a macroparticle without macroWeighted"
        )
    elif quantity == "total_charge" and typical > MAX_BUNCH_CHARGE:
        return (
            f"its charge is {typical:.3g} C. Its weights probably count particles but are declared "
            "as coulombs, or are densities or in normalised units without their unitSI"
        )
    return None
