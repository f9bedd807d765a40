"""From the file entries of scan.toml to files, with the labels that their names hold."""

import glob
import re
from dataclasses import replace
from pathlib import Path

from .schema import suggest
from .settings import FileEntry

MAX_FILES = 10_000
_WILDCARDS = {
    "{step}": r"(?P<step>[^/]+?)",
    "{shot}": r"(?P<shot>[^/]+?)",
    "{plane}": r"(?P<plane>[xyuXYU])",
    "*": r"[^/]*",
}


def expand(source: FileEntry, folder: Path) -> list[FileEntry]:
    """One source for each file that `source` names; `file` becomes a path to open.

    {step}, {plane} and {shot} in a name match any text and label the file; * matches any text.
    """
    name = Path(source.file.replace("\\", "/")).expanduser().as_posix()
    parts = re.split("(" + "|".join(map(re.escape, _WILDCARDS)) + ")", name)
    if len(parts) == 1:
        path = folder / name
        if not path.is_file():
            others = [other.name for other in path.parent.glob("*") if other.is_file()]
            hint = f"; {suggest(path.name, others)}" if others else ""
            raise FileNotFoundError(f"there is no file {path}{hint}")
        return [replace(source, file=str(path))]
    if any(parts.count(field) > 1 for field in _WILDCARDS if field != "*") or len(parts) > 13:
        raise ValueError(
            f"{name} may hold each of {{step}}, {{plane}} and {{shot}} once, and three *"
        )
    pattern = re.compile("".join(_WILDCARDS.get(part, re.escape(part)) for part in parts))
    wide = "".join("*" if part in _WILDCARDS else glob.escape(part) for part in parts)
    found = [
        replace(source, file=str(folder / file), **match.groupdict())
        for file in sorted(glob.glob(wide, root_dir=folder), key=_natural_order)  # noqa: PTH207
        if (match := pattern.fullmatch(Path(file).as_posix()))
    ]
    if not found:
        raise FileNotFoundError(f"no file in {folder.resolve()} matches {name}")
    if len(found) > MAX_FILES:
        raise ValueError(f"{name} matches more than the limit of {MAX_FILES:,} files")
    return found


def locate(name: str, folder: Path) -> Path:
    """The path of a file that scan.toml names."""
    return Path(expand(FileEntry(file=name), folder)[0].file)


def _natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts step 2 before step 10."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"(\d+)", name)]
