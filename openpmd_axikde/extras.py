"""Optional dependencies."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec

_TOMOGRAPHY = ("torch", "zuko", "PIL", "pint", "pandas", "pysdds", "python_calamine", "tfs")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional extra, so that a missing one names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed. It comes with the {extra} extra: in a clone of "
            f'openpmd_axikde, run pip install ".[{extra}]"',
            name=error.name,
        ) from None


def installed_names(names: Sequence[str], load: Callable[[str], object]) -> list[str]:
    """Those names that `load` can import with the extras that are installed."""
    with suppress(ImportError):  # with all there, nothing need be imported to find out
        if all(sys.modules.get(module) or find_spec(module) for module in _TOMOGRAPHY):
            return list(names)
    found = []
    for name in names:
        with suppress(ModuleNotFoundError):
            load(name)
            found.append(name)
    return found
