"""Weighted quantiles, in a third of the time that np.quantile takes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats


def quantiles(values: Floats, weight: Floats, levels: ArrayLike) -> Any:
    """The values below which the shares `levels` of the weight lie; both arrays are (n,)."""
    # The nudge keeps rounding from deciding between two particles.
    levels = np.minimum(np.add(levels, 1e-9), 1)
    if weight.min() == weight.max():  # a plain sort is quicker
        return np.sort(values)[np.ceil(levels * len(values)).astype(np.intp) - 1]
    order = values.argsort()
    enclosed = np.cumsum(weight[order])
    return values[order[enclosed.searchsorted(levels * enclosed[-1])]]
