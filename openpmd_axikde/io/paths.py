"""From what a user types, a file, a %T pattern or a folder, to the files of a series."""

import operator
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from string import digits

ITERATION_MARK = re.compile(r"%(\d*)T(?![^\W\d_])")  # not the start of a word, as in 100%Test
ADIOS2_SUFFIXES = (".bp", ".bp4", ".bp5")
_SUFFIXES = (".h5", ".hdf5", ".json", *ADIOS2_SUFFIXES)
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_ANY_MARK = re.compile(r"%(\d*)T")


def is_pattern(path: Path) -> bool:
    """Whether the name of an output holds %T, or a padded form such as %06T."""
    return bool(ITERATION_MARK.search(path.name))


def with_iteration(path: Path, label: int) -> Path:
    """The path with %T, or a padded form such as %06T, replaced by the iteration number."""
    name = ITERATION_MARK.sub(lambda mark: str(label).zfill(int(mark[1] or 0)), path.name)
    return path.with_name(name)


def find_files(path: Path) -> dict[int, Path]:
    """The files that `path` stands for, by the number in their names."""
    if _ANY_MARK.search(path.name) and not path.exists():
        return _matching(path)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if not path.is_dir() or path.suffix in ADIOS2_SUFFIXES:
        return {0: path}
    choices = _series_in(path, depth=2)
    if not choices:
        raise FileNotFoundError(f"{path} holds no openPMD file ({', '.join(_SUFFIXES)})")
    if len(choices) > 1:
        raise ValueError(f"{path} holds several series; choose {', '.join(map(str, choices))}")
    return find_files(choices[0])


def series_names(files: Sequence[Path]) -> re.Pattern[str]:
    """The names that would be taken for further iterations of the series of these files."""
    names = [file.name for file in files]
    if len(names) > 1:
        before = _common_start(*names[:2]).rstrip(digits)
        after = _common_start(names[0][::-1], names[1][::-1])[::-1].lstrip(digits)
    elif number := _LAST_NUMBER.search(files[0].stem):
        before, after = names[0][: number.start()], names[0][number.end() :]
    else:
        return re.compile(re.escape(names[0]))
    return re.compile(rf"{re.escape(before)}\d+{re.escape(after)}")


def _common_start(one: str, other: str) -> str:
    return one[: sum(takewhile(bool, map(operator.eq, one, other)))]


def _matching(pattern: Path) -> dict[int, Path]:
    before, padding, after = _ANY_MARK.split(pattern.name, maxsplit=1)
    name = re.compile(rf"{re.escape(before)}(\d{{{int(padding or 1)},}}){re.escape(after)}")
    files: dict[int, Path] = {}
    for file in pattern.parent.iterdir() if pattern.parent.is_dir() else ():
        if match := name.fullmatch(file.name):
            other = files.setdefault(int(match[1]), file)
            if other != file:
                raise ValueError(f"{other} and {file} are both iteration {int(match[1])}")
    if not files:
        raise FileNotFoundError(f"no file matches {pattern}")
    return dict(sorted(files.items()))


def _series_in(folder: Path, depth: int) -> list[Path]:
    """The files and patterns in the folder or else below it, where codes keep their `hdf5/`."""
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    groups = defaultdict(list)
    for entry in entries:
        if entry.suffix.lower() in _SUFFIXES:
            groups[entry.with_stem(_LAST_NUMBER.sub("%T", entry.stem))].append(entry)
    if groups or not depth:
        return [pattern if len(files) > 1 else files[0] for pattern, files in groups.items()]
    return [found for entry in entries if entry.is_dir() for found in _series_in(entry, depth - 1)]
