"""Checking a JSON file first. openpmd-api reads stray memory where it looks up an absent key."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# The records that some dialect reads. Damage to any other is harmless.
_RECORDS = (
    "(?:position|momentum|time)(?:Offset)?|weight(?:ing)?|charge(?:State)?|mass|ionizationLevel"
    "|particleStatus|id|particleId|s_lost|(?:time|step|deltaTime)Scraped"
)


def checked_columns(path: Path) -> dict[str, list[tuple[str, str]]]:
    """Check the file, and return the species and path of each column, by label or "" for all.

    openpmd-api skips a column that it cannot parse, and a lost weighting would go unnoticed.
    """
    try:
        root = json.loads(path.read_bytes())
        groups = dict(_groups(root, ""))
    except (ValueError, RecursionError) as error:
        raise OSError(f"cannot read {path} as JSON: {error}") from error
    if not _is_sound(root) or "openPMD" not in root["attributes"]:
        raise ValueError(f"{path} is a JSON file, but not an openPMD file")

    one_step = _text(root, "iterationEncoding") == "variableBased"
    iteration = "/data()" if one_step else "/data/([^/]+)"
    meshes = f"{iteration}/{re.escape(_text(root, 'meshesPath'))}"
    species = f"{iteration}/{re.escape(_text(root, 'particlesPath'))}/([^/]+)"
    described = re.compile(f"{iteration}|{meshes}/.+|{species}/(?!particlePatches$).+")
    column = re.compile(f"{species}/(({_RECORDS})(/[^/]+)?)")
    columns = defaultdict(list)
    for place, group in groups.items():
        if (group.get("attributes") or described.fullmatch(place)) and not _is_sound(group):
            raise ValueError(f"{path}: the attributes of {place} are missing or damaged")
        is_leaf = not any(f"{place}/{name}" in groups for name in group)
        if is_leaf and (match := column.fullmatch(place)):
            columns[match[1]].append((match[2], match[3]))
    return columns


def _groups(node: Any, place: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(node, dict):
        yield place, node
        for name in sorted(node.keys() - {"attributes"}):
            yield from _groups(node[name], f"{place}/{name}")


def _is_sound(group: Any) -> bool:
    """Whether there are attributes, each a bare value or a value with its type."""
    attributes = group.get("attributes") if isinstance(group, dict) else None
    return isinstance(attributes, dict) and all(
        {"datatype", "value"} <= entry.keys()
        for entry in attributes.values()
        if isinstance(entry, dict)
    )


def _text(group: dict[str, Any], name: str) -> str:
    entry = group["attributes"].get(name, "")
    return str(entry["value"] if isinstance(entry, dict) else entry).strip("/")
