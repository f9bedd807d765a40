"""Pydantic's validation of the settings, put into the words of scan.toml, and their template."""

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from difflib import SequenceMatcher
from importlib.resources import files
from itertools import chain
from typing import Any

import pydantic
from pydantic_core import ErrorDetails

from .units import parse_quantity

_SYNONYMS = {"bunch_length": "sigma_z", "energy_spread": "sigma_delta", "particle": "species"}
# Of an entry in `profiles` or `optics`, which the template does not show as a table.
_FILE_KEYS = {"file": 'file = "ws1.csv"', "sheet": "", "step": "", "shot": "", "plane": ""}
_PHRASES = {
    "bool_type": "expected true or false, without quotes",
    "greater_than": "must be positive",
    "greater_than_equal": "must not be negative",
    "dataclass_type": "expected a table of keys",
}


class Section:
    """A table of scan.toml. Its keys may be in any letter case, and with - for _."""

    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        names = [str(typed).strip().lower().replace("-", "_") for typed in values]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]} is given twice")
        return dict(zip(names, values.values(), strict=True))


def template() -> str:
    """A scan.toml that shows every key."""
    return files(__package__).joinpath("template.toml").read_text(encoding="utf-8")


def examples() -> dict[str, dict[str, str]]:
    """The template's line for each key of each table. The top level is the table ""."""
    found: dict[str, dict[str, str]] = {"": {}}
    table = ""
    for line in template().splitlines():
        line = line.removeprefix("# ").partition(" # ")[0].strip()
        if line.startswith("["):
            table = line.strip("[]")
            found[""][table], found[table] = line, {}
        elif re.match(r"\w+ = ", line):
            found[table][line.split()[0]] = line
    return found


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


def describe(error: ErrorDetails) -> str:
    """One of pydantic's errors, with the key as typed and a fix."""
    names = [part for part in error["loc"] if isinstance(part, str)]
    reason = _PHRASES.get(error["type"], error["msg"].removeprefix("Value error, "))
    if not names:
        return reason
    name, table = names[-1], names[0] if len(names) > 1 else ""
    where = f" in [{table}]" if table else ""
    tables = examples()
    own = tables.get(table, _FILE_KEYS)
    if error["type"] == "unexpected_keyword_argument":
        return f"unknown key {name}{where}; {_hint(name, list(own), tables)}"
    if error["type"] == "missing":
        return f"{name} is missing{where}; add for example {own[name]}"
    if isinstance(typed := error["input"], dict) and name in reason:  # a check of the whole table
        return reason
    shown = (
        str(typed)
        if isinstance(typed, Decimal)
        else json.dumps(typed, ensure_ascii=False, default=str)
    )
    return f"{name} = {shown[:60]}{where}: {reason}"


def _hint(typed: str, own: list[str], tables: dict[str, dict[str, str]]) -> str:
    """The key that was meant, and its table if it is none of its `own` table's."""
    meant = _SYNONYMS.get(typed) or _nearest(typed, chain(own, *tables.values()))
    if meant is None or meant in own:
        return suggest(meant or typed, own)
    homes = [table for table, keys in tables.items() if meant in keys]
    places = " or ".join(f"under [{one}]" if one else "above the first [table]" for one in homes)
    return f"it belongs {places}" if meant == typed else f"did you mean {meant}, {places}?"
