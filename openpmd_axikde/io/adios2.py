"""ADIOS2 files, and what openpmd-api does not tell about them."""

import json
import re
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import openpmd_api

from .api import ApiFile

_INDEX_HEADER = 64  # bytes
_VERSION, _WRITER_ACTIVE = 37, {4: 38, 5: 39}  # places in it; the flag's is by version
_LENGTHS = struct.Struct("<2Q")
# How BP5 and BP4 mark compression in their metadata. A wrong guess costs only time.
_OPERATOR = re.compile(rb"MetaArrayOp|blosc|bzip2|zfp|mgard")


class Adios2File(ApiFile):
    """A .bp folder."""

    def __init__(self, path: Path) -> None:
        _require_whole(path)
        self._cleanup = ExitStack()
        super().__init__(path, self._as_finished(path))
        with (path / ("mmd.0" if (path / "mmd.0").exists() else "md.0")).open("rb") as metadata:
            self._is_compressed = bool(_OPERATOR.search(metadata.read(2**22)))

    def _as_finished(self, path: Path) -> Path:
        """The file, or a view of its whole steps if its writer still runs or was killed.

        openpmd-api would wait for that writer's next step, for ever and deaf to Ctrl-C.
        """
        index = bytearray((path / "md.idx").read_bytes())
        flag = _WRITER_ACTIVE.get(index[_VERSION])
        if flag is None or not index[flag]:
            return path
        index[flag] = 0
        view = Path(self._cleanup.enter_context(TemporaryDirectory()), path.name)
        view.mkdir()
        (view / "md.idx").write_bytes(index)
        for part in path.iterdir():
            if part.name != "md.idx":
                (view / part.name).symlink_to(part.absolute())
        return view

    def close(self) -> None:
        with self._cleanup:
            super().close()

    def _block_edges(self, column: openpmd_api.Record_Component) -> Sequence[int]:
        if not self._is_compressed:
            return ()
        starts = (block.offset[0] for block in column.available_chunks())
        return sorted({0, *starts, column.shape[0]})


def _require_whole(path: Path) -> None:
    """On a truncated file, ADIOS2 would wait for a writer or crash."""
    sizes = {part.name: part.stat().st_size for part in path.iterdir()} if path.is_dir() else {}
    if sizes.get("md.idx", 0) < _INDEX_HEADER or "md.0" not in sizes:
        raise OSError(f"{path} is not a whole ADIOS2 file: it lacks a sound md.idx or md.0")
    if "mmd.0" in sizes and not _has_whole_records((path / "mmd.0").read_bytes()):
        raise OSError(f"the ADIOS2 file {path} is truncated: its mmd.0 ends within a record")
    data = sum(size for name, size in sizes.items() if name.startswith("data."))
    written_data, written_metadata = _bytes_written(path / "profiling.json")
    if data < max(written_data, 1) or sizes["md.0"] < max(written_metadata, 1):
        raise OSError(
            f"the ADIOS2 file {path} is truncated: it holds {data + sizes['md.0']} bytes, and its "
            f"profiling.json records {written_data + written_metadata}"
        )


def _has_whole_records(formats: bytes) -> bool:
    """Each record of BP5's mmd.0 is two lengths, then a name and a format of those lengths."""
    end = 0
    while end + _LENGTHS.size <= len(formats):
        end += _LENGTHS.size + sum(_LENGTHS.unpack_from(formats, end))
    return 0 < end == len(formats)


def _bytes_written(profile: Path) -> tuple[int, int]:
    """Lower bounds on the bytes of data and of metadata, from the writer's optional profile."""
    try:
        ranks = json.loads(profile.read_bytes())
        bp5 = sum(rank.get("transport_0", {}).get("wbytes", 0) for rank in ranks)
        bp4 = max(rank.get("bytes", 0) for rank in ranks)
        return max(bp4, bp5), ranks[0].get("transport_1", {}).get("wbytes", 0)
    except (OSError, ValueError):
        return 0, 0
