"""SI prefixes, for pictures and printed text alike. It loads neither matplotlib nor NumPy."""

import math

_PREFIXES = dict(zip(range(-6, 7), [*"afpnµm", "", *"kMGTPE"], strict=True))


def prefixed(size: float, unit: str) -> tuple[float, str]:
    """The factor and prefixed unit that bring `size` between 1 and 1000, if there is a prefix."""
    power = math.floor(math.log10(size) / 3) if 0 < size < math.inf else 0
    return (1000.0**-power, _PREFIXES[power] + unit) if power in _PREFIXES else (1.0, unit)
