"""Weighted quantiles."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats


def quantiles(values: Floats, weight: Floats, levels: ArrayLike) -> Any:
    """The values below which the shares `levels` of the weight lie; both arrays are (n,)."""
    # The nudge keeps rounding from deciding between two particles.
    levels = np.minimum(np.add(levels, 1e-9), 1)
    if weight.min() == weight.max():  # a plain sort is quicker than np.quantile
        return np.sort(values)[np.ceil(levels * len(values)).astype(np.intp) - 1]
    return np.quantile(values, levels, weights=weight, method="inverted_cdf")
