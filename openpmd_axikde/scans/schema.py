"""Pydantic's validation of the settings, put into the words of scan.toml, and their template."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from decimal import Decimal
from difflib import SequenceMatcher
from typing import Any, ClassVar, get_args

import pydantic
from pydantic_core import ErrorDetails

from .units import parse_quantity

_SYNONYMS = {"bunch_length": "sigma_z", "energy_spread": "sigma_delta", "particle": "species"}
_PHRASES = {
    "bool_type": "expected true or false, without quotes",
    "greater_than": "must be positive",
    "greater_than_equal": "must not be negative",
    "dataclass_type": "expected a table of keys",
}


class Section:
    """A table of scan.toml. Its keys may be in any letter case, and with - for _."""

    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")
    usual: ClassVar[tuple[str, ...]] = ()  # optional keys that the template switches on

    @pydantic.model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        names = [str(typed).strip().lower().replace("-", "_") for typed in values]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]} is given twice")
        return dict(zip(names, values.values(), strict=True))


def key(example: Any, comment: str, default: Any = dataclasses.MISSING) -> Any:
    """A field with its line in the template. A table has no example, and no default if required."""
    return dataclasses.field(default=default, metadata={"example": example, "comment": comment})


def quantity(target: str, usual: str) -> pydantic.BeforeValidator:
    """Reads text such as "0.6 mm" in `target` units. Errors suggest the unit `usual`."""
    return pydantic.BeforeValidator(lambda value: parse_quantity(value, target, usual))


def choice(*options: str) -> pydantic.BeforeValidator:
    """Reads one of several words, in any letter case."""

    def parse(value: Any) -> str:
        if (word := str(value).strip().lower()) not in options:
            raise ValueError(suggest(word, options))
        return word

    return pydantic.BeforeValidator(parse)


def whole(low: int, high: int) -> pydantic.BeforeValidator:
    """Reads whole numbers from `low` to `high`; 1e5 is one."""

    def parse(value: Any) -> int:
        is_number = type(value) in (int, float, Decimal) and value == value  # not NaN
        if not is_number or not low <= value <= high or value != int(value):
            raise ValueError(f"expected a whole number from {low:,} to {high:,}, without quotes")
        return int(value)

    return pydantic.BeforeValidator(parse)


def suggest(word: str, known: Iterable[str]) -> str:
    """The nearest of `known` as a question, or else a list of them."""
    names = list(known)
    if close := _nearest(word, names):
        return f"did you mean {close}?"
    return "expected one of " + ", ".join(names[:20]) + ", …" * (len(names) > 20)


def _nearest(word: str, known: Iterable[str]) -> str | None:
    """The first of the names that are most like `word`, if any is."""
    likeness = {
        name: SequenceMatcher(None, name.casefold(), word.casefold()).ratio() for name in known
    }
    return max(
        (name for name in likeness if likeness[name] >= 0.6), key=likeness.__getitem__, default=None
    )


def describe(error: ErrorDetails, root: type) -> str:
    """One of pydantic's errors about the table `root`, with the key as typed and a fix."""
    names = [part for part in error["loc"] if isinstance(part, str)]
    reason = _PHRASES.get(error["type"], error["msg"].removeprefix("Value error, "))
    if not names:
        return reason
    table = _inner(_fields(root)[names[0]].type) if len(names) > 1 else root
    name, where = names[-1], f" in [{names[0]}]" * (len(names) > 1)
    if error["type"] == "unexpected_keyword_argument":
        return f"unknown key {name}{where}; {_hint(name, table, root)}"
    if error["type"] == "missing":
        return f"{name} is missing{where}; add for example {_line(_fields(table)[name])}"
    if isinstance(error["input"], dict) and name in reason:  # a check of the whole table
        return reason
    return f"{name} = {_as_toml(error['input'])[:60]}{where}: {reason}"


def _hint(typed: str, table: Any, root: type) -> str:
    """The key that was meant, and its table if that is another one."""
    homes = {name: ["above the first [table]"] for name in _fields(root)}
    for field in _fields(root).values():
        for name in _fields(_inner(field.type)) if field.metadata["example"] is None else ():
            homes.setdefault(name, []).append(f"under [{field.name}]")
    meant = _SYNONYMS.get(typed) or _nearest(typed, [*_fields(table), *homes])
    if meant is None or meant in _fields(table):
        return suggest(meant or typed, _fields(table))
    places = " or ".join(homes[meant])
    return f"it belongs {places}" if meant == typed else f"did you mean {meant}, {places}?"


def template_lines(table: Any, active: bool = True) -> Iterator[str]:
    """Every key of `table` with an example and a comment; optional ones are commented out."""
    for field in _fields(table).values():
        if field.metadata["example"] is None:
            mark = "# " if field.default in (None, ()) else ""
            yield from ("", f"# {field.metadata['comment']}", mark + _line(field))
            yield from template_lines(_inner(field.type), active=not mark)
        else:
            needed = field.default is dataclasses.MISSING or field.name in table.usual
            mark = "" if active and needed else "# "
            yield f"{mark + _line(field):<33} # {field.metadata['comment']}"


def _inner(annotation: Any) -> Any:
    """The table inside an annotation such as `tuple[Section, ...] | None`."""
    if dataclasses.is_dataclass(annotation):
        return annotation
    return _inner(get_args(annotation)[0])


def _fields(table: Any) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(table)}


def _line(field: dataclasses.Field) -> str:
    if field.metadata["example"] is None:
        return f"[[{field.name}]]" if field.default == () else f"[{field.name}]"
    return f"{field.name} = {_as_toml(field.metadata['example'])}"


def _as_toml(value: Any) -> str:
    if isinstance(value, Decimal):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)
