"""Dataclasses whose fields say how they are read from TOML and shown in the template."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator
from difflib import SequenceMatcher
from typing import Any, TypeVar

from .units import parse_quantity

Parser = Callable[[Any], Any]
Section = TypeVar("Section")


def key(parse: Parser, example: Any, comment: str, default: Any = dataclasses.MISSING) -> Any:
    """A field that is one key. Without a default it is required."""
    metadata = {"parse": parse, "example": example, "comment": comment}
    return dataclasses.field(default=default, metadata=metadata)


def table(section: type, comment: str, default: Any = dataclasses.MISSING) -> Any:
    """A field that is a [table], or an array of [[tables]] if its default is ()."""
    return dataclasses.field(default=default, metadata={"section": section, "comment": comment})


def suggest(word: str, known: Iterable[str]) -> str:
    """The nearest of `known` as a question, or else a list of them."""
    names = list(known)
    if close := nearest(word, names):
        return f"did you mean {close}?"
    return "expected one of " + ", ".join(names[:20]) + ", …" * (len(names) > 20)


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The first of the names that are most like `word`, if any is."""
    likeness = {
        name: SequenceMatcher(None, name.casefold(), word.casefold()).ratio() for name in known
    }
    return max(
        (name for name in likeness if likeness[name] >= 0.6), key=likeness.__getitem__, default=None
    )


def quantity(target: str, usual: str, sign: str = "any") -> Parser:
    """A parser of quantities to `target` units; `sign` is any, positive or non-negative."""

    def parse(value: Any) -> float:
        number = parse_quantity(value, target, usual)
        if (sign != "any" and number < 0) or (sign == "positive" and number == 0):
            raise ValueError(f"must be {sign}")
        return number

    return parse


def choice(*options: str) -> Parser:
    """A parser of one of several words, in any letter case."""

    def parse(value: Any) -> str:
        if (word := str(value).strip().lower()) not in options:
            raise ValueError(suggest(word, options))
        return word

    return parse


def integer(low: int, high: int) -> Parser:
    """A parser of whole numbers from `low` to `high`; 1e5 is one."""

    def parse(value: Any) -> int:
        if type(value) not in (int, float) or not low <= value <= high or value != int(value):
            raise ValueError(f"expected a whole number from {low:,} to {high:,}, without quotes")
        return int(value)

    return parse


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false, without quotes")
    return value


def text(value: Any) -> str:
    if type(value) not in (str, int, float) or not str(value).strip():
        raise ValueError("expected a name in quotes")
    return str(value).strip()


def several(parse: Parser) -> Parser:
    """A parser of one value or a list of them, to a tuple."""
    return lambda value: tuple(map(parse, value if isinstance(value, list) else [value]))


def parse_section(section: type[Section], values: Any, name: str = "") -> Section:
    """Build the dataclass `section` from a TOML table, called `name` in errors."""
    where = f" in [{name}]" if name else ""
    if not isinstance(values, dict):
        raise ValueError(f"{name} must be a table of keys, such as [{name}] opens")
    fields = _fields(section)
    parsed = {}
    for typed, value in values.items():
        field = fields.get(typed.strip().lower().replace("-", "_"))
        if field is None:
            raise UnknownKeyError(typed, f"unknown key {typed}{where}", fields)
        if field.name in parsed:
            raise ValueError(f"{field.name} is given twice{where}")
        if inner := field.metadata.get("section"):
            parse = functools.partial(parse_section, inner, name=field.name)
            parsed[field.name] = several(parse)(value) if field.default == () else parse(value)
            continue
        try:
            parsed[field.name] = field.metadata["parse"](value)
        except ValueError as error:
            raise ValueError(f"{typed} = {_as_toml(value)[:60]}{where}: {error}") from None
    for field in fields.values():
        if field.default is dataclasses.MISSING and field.name not in parsed:
            line = f"[{field.name}]" if "section" in field.metadata else _example(field)
            raise ValueError(f"{field.name} is missing{where}; add for example {line}")
    return section(**parsed)


class UnknownKeyError(ValueError):
    """A key that its table does not have."""

    def __init__(self, typed: str, problem: str, known: Iterable[str]) -> None:
        super().__init__(f"{problem}; {suggest(typed, known)}")
        self.typed, self.problem, self.known = typed, problem, list(known)


def homes(section: type) -> dict[str, list[str]]:
    """Where each key of `section` and of its tables belongs, in words."""
    places = {name: ["above the first [table]"] for name in _fields(section)}
    for field in _fields(section).values():
        for name in _fields(field.metadata["section"]) if "section" in field.metadata else ():
            places.setdefault(name, []).append(f"under [{field.name}]")
    return places


def template_lines(section: type, active: bool = True) -> Iterator[str]:
    """Every key of `section` with an example and a comment; optional ones are commented out."""
    for field in _fields(section).values():
        needed = field.default is dataclasses.MISSING or field.name in getattr(section, "usual", ())
        mark = "" if active and needed else "# "
        if inner := field.metadata.get("section"):
            title = f"[[{field.name}]]" if field.default == () else f"[{field.name}]"
            mark = "# " if field.default in (None, ()) else ""
            yield from ("", f"# {field.metadata['comment']}", mark + title)
            yield from template_lines(inner, active=not mark)
        else:
            yield f"{mark + _example(field):<33} # {field.metadata['comment']}"


def _fields(section: Any) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(section) if field.metadata}


def _example(field: dataclasses.Field) -> str:
    return f"{field.name} = {_as_toml(field.metadata['example'])}"


def _as_toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
