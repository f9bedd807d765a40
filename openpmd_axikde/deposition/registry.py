"""Schemes by name."""

import inspect
from importlib.metadata import entry_points

from .schemes import BUILT_IN, Assignment, Scheme

ENTRY_POINT_GROUP = "openpmd_axikde.schemes"
_schemes = dict(BUILT_IN)


def register_scheme(name: str, scheme: Scheme | Assignment) -> None:
    """Make `scheme` work wherever a scheme is named. A function stands for Scheme(assign=it).

    Registering a name again replaces its scheme, except for the built-in ones.
    """
    if not isinstance(name, str) or not name:
        raise ValueError(f"a scheme's name must be some text, not {name!r}")
    if name in BUILT_IN:
        raise ValueError(f"the scheme {name!r} is built in: choose another name")
    if not isinstance(scheme, Scheme):
        if not callable(scheme):
            raise ValueError(f"the scheme {name!r} must be a Scheme or a function, not {scheme!r}")
        scheme = Scheme(scheme, summary=(inspect.getdoc(scheme) or "").partition("\n")[0])
    _schemes[name] = scheme


def scheme_names() -> list[str]:
    """The names of all schemes: built in, registered, and offered by installed packages."""
    return sorted({*_schemes, *entry_points(group=ENTRY_POINT_GROUP).names})


def scheme_summary(name: str) -> str:
    """One line on what the scheme does."""
    return find_scheme(name).summary


def find_scheme(name: str) -> Scheme:
    """The scheme of that name. Another package is imported only when its scheme is asked for."""
    if isinstance(name, str) and name in _schemes:
        return _schemes[name]
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        if entry.name == name:
            try:
                scheme = entry.load()
            except Exception as error:
                message = f"the scheme {name!r} does not load from {entry.value}: {error}"
                raise ValueError(message) from error
            register_scheme(name, scheme)
            return _schemes[name]
    raise ValueError(f"unknown scheme {name!r}: choose from {', '.join(scheme_names())}")
