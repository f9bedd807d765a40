"""Weighted quantiles."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats


def quantiles(values: Floats, weight: Floats, levels: ArrayLike) -> Any:
    """The values below which the shares `levels` of the weight lie; both arrays are (n,)."""
    equal = weight.min() == weight.max()  # then no sort is needed
    # The nudge keeps rounding from deciding between two particles.
    levels = np.minimum(np.add(levels, 1e-9), 1)
    return np.quantile(values, levels, weights=None if equal else weight, method="inverted_cdf")
