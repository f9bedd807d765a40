"""SI prefixes, for pictures and printed text alike. It loads neither matplotlib nor NumPy."""

import math

_PREFIXES = dict(zip(range(-6, 7), [*"afpnµm", "", *"kMGTPE"], strict=True))


def prefixed(size: float, unit: str) -> tuple[float, str]:
    """The factor and prefixed unit that bring `size` between 1 and 1000, if there is a prefix."""
    power = math.floor(math.log10(size) / 3) if 0 < size < math.inf else 0
    return (1000.0**-power, _PREFIXES[power] + unit) if power in _PREFIXES else (1.0, unit)


def quantity(value: float, unit: str) -> str:
    """The value to four digits with a prefixed unit, such as "-20 pC"."""
    if math.isnan(value):
        return "unknown"
    value = float(f"{value:.4g}")
    factor, unit = prefixed(abs(value), unit)
    return f"{value * factor:.4g} {unit}"
