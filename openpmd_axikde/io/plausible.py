"""Refusing values that no beam has, which show that a file's units were misunderstood.

The limits lie far beyond any accelerator or plasma stage. A few values stand for a column, and
their median decides, so that one stray particle refuses nothing. NaN is left to later checks.
"""

import math
from typing import Any

import numpy as np

from ..constants import c, e, m_e, m_u
from .records import Values

MAX_CHARGE_STATE = 150
MAX_MASS = 1e6 * m_u
MAX_MOMENTUM = 1e17 * e / c  # 20 times that of a lead ion in a 100 TeV collider
MAX_BETA_GAMMA = 1e8  # an electron of 50 TeV
MAX_SIZE = 1e5  # m, between the quartiles
MAX_BUNCH_CHARGE = 1e3  # C

_LOOKED_AT = 9


def implausibility(name: str, chunk: Any, count: int) -> str | None:
    """What is absurd in an attribute of a `Chunk` from a species of `count` rows, and why."""
    values = getattr(chunk, name)
    if values is None or name in ("t", "id", "live"):
        return None
    few = _sorted_few(values)
    typical = abs(few[len(few) // 2])
    if name in ("x", "y", "z"):
        if MAX_SIZE < (size := few[3 * len(few) // 4] - few[len(few) // 4]) < math.inf:
            return (
                f"it is {size / 1e3:.3g} km wide in {name}. The run probably had normalised "
                "units, and no reference length or frequency from which to write unitSI"
            )
    elif name == "weight":
        total = float(abs(values.sum())) * float(np.max(np.abs(chunk.charge))) * count / len(chunk)
        if MAX_BUNCH_CHARGE < total < math.inf:
            return (
                f"its charge is {total:.3g} C. Its weights probably count particles but are "
                "declared as coulombs, or are densities or in normalised units without their unitSI"
            )
    elif not 0 < typical < math.inf:
        return None
    elif name in ("px", "py", "pz") and typical > MAX_MOMENTUM:
        return (
            f"a particle has a momentum of {typical:.3g} kg·m/s. It is probably stored as βγ, in "
            "eV/c or as a velocity, without the unitSI that turns it into kg·m/s"
        )
    elif name == "pz" and 0 < (mc := c * np.max(chunk.mass)) < typical / MAX_BETA_GAMMA:
        return (
            f"a particle has βγ = {typical / mc:.3g}. The momentum is probably that of a whole "
            "macroparticle, without the attribute macroWeighted"
        )
    elif name == "charge" and not 0.3 < typical / e < MAX_CHARGE_STATE:
        return (
            f"a particle has a charge of {typical:.3g} C, or {typical / e:.6g} e. It is probably "
            "in units of e without that unitSI, or the charge of a whole macroparticle. Such a "
            "record needs the attribute macroWeighted or, if there is no weighting, --particle"
        )
    elif name == "mass" and not 0.5 * m_e < typical < MAX_MASS:
        return (
            f"a particle has a mass of {typical:.3g} kg. It is probably in electron masses or "
            "eV/c² without that unitSI, or the mass of a macroparticle without macroWeighted"
        )
    return None


def _sorted_few(values: Values) -> list[float]:
    column = np.ravel(values)
    return sorted(column[:: max(1, len(column) // _LOOKED_AT)].tolist())
