"""Refusing an output before the work starts: one that cannot be written, or would harm an input."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path

from ..files import check_writable, real_path
from .paths import ADIOS2_SUFFIXES, ITERATION_MARK, is_pattern, series_names, with_iteration

_OPENPMD_SUFFIXES = (".h5", *ADIOS2_SUFFIXES, ".json")


class OutputGuard:
    """Checks outputs against the files of an input series, at a cost that ignores their number."""

    def __init__(self, inputs: Iterable[Path] = ()) -> None:
        self._inputs: dict[Hashable, Path] = {}
        folders = defaultdict(list)
        for file in inputs:
            self._inputs |= dict.fromkeys(_identities(file), file)
            folders[file.parent, file.suffix].append(file)
        self._series = [
            (real_path(folder), series_names(files), files)
            for (folder, _), files in folders.items()
        ]

    def check(self, path: str | os.PathLike[str]) -> None:
        """Raise ValueError or OSError unless a file, or with %T a series, may be written there."""
        path = Path(path).expanduser()
        if ITERATION_MARK.search(str(path.parent)):
            raise ValueError(f"%T belongs in the name of the file, not of its folder: {path}")
        if len(ITERATION_MARK.findall(path.name)) > 1:
            raise ValueError(f"%T may stand only once in {path}")
        first = with_iteration(path, 0)
        self.protect(first)
        for folder, names, files in self._series:
            # One numbered file beside another, as beam_2.h5 from beam_1.h5, is no series yet.
            is_series = is_pattern(path) or len(files) > 1
            if is_series and names.fullmatch(first.name) and real_path(path.parent) == folder:
                raise ValueError(
                    f"{path} would overwrite the input series of {files[0]}, or be taken for a "
                    "part of it: choose another name or folder"
                )
        check_writable(first, folder_allowed=path.suffix in ADIOS2_SUFFIXES)

    def check_openpmd(self, path: str | os.PathLike[str]) -> None:
        """The same for an openPMD file, whose suffix chooses its format."""
        self.check(path := Path(path))
        if path.suffix not in _OPENPMD_SUFFIXES:
            suffixes = ", ".join(_OPENPMD_SUFFIXES)
            raise ValueError(f"the name of the output {path} must end in one of {suffixes}")
        if path.suffix != ".h5" and "%T" in ITERATION_MARK.sub("", path.name):
            raise ValueError(
                f"openPMD's readers would take the %T in {path} for the iteration: choose another "
                "name, or put _ after %T to write a series"
            )

    def protect(self, path: Path) -> None:
        """Raise ValueError if writing the one file `path` would replace or alter an input."""
        if not self._inputs:
            return
        target = real_path(path)
        for identity in (*_identities(target), *_identities(target.parent)):
            if file := self._inputs.get(identity):
                raise ValueError(f"{path} would overwrite the input {file}: choose another output")


def _identities(path: Path) -> list[Hashable]:
    """Its real path, and its inode, which also covers file systems that ignore letter case."""
    try:
        status = path.stat()
    except OSError:
        return []
    return [os.path.realpath(path), *([(status.st_dev, status.st_ino)] if status.st_ino else [])]
