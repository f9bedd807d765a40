"""ADIOS2 files, and the two things about them that openpmd-api does not tell."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import openpmd_api

from .api import ApiFile

_INDEX_HEADER = 64  # bytes
# How BP5 and BP4 mark compression in their metadata. A wrong guess costs only time.
_OPERATOR = re.compile(rb"MetaArrayOp|blosc|bzip2|zfp|mgard")


class Adios2File(ApiFile):
    """A .bp folder."""

    def __init__(self, path: Path) -> None:
        _require_whole(path)
        super().__init__(path)
        with (path / ("mmd.0" if (path / "mmd.0").exists() else "md.0")).open("rb") as metadata:
            self._is_compressed = bool(_OPERATOR.search(metadata.read(2**22)))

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
    data = sum(size for name, size in sizes.items() if name.startswith("data."))
    written_data, written_metadata = _bytes_written(path / "profiling.json")
    if data < max(written_data, 1) or sizes["md.0"] < max(written_metadata, 1):
        raise OSError(
            f"the ADIOS2 file {path} is truncated: it holds {data + sizes['md.0']} bytes, and its "
            f"profiling.json records {written_data + written_metadata}"
        )


def _bytes_written(profile: Path) -> tuple[int, int]:
    """Lower bounds on the bytes of data and of metadata, from the writer's optional profile."""
    try:
        ranks = json.loads(profile.read_bytes())
        bp5 = sum(rank.get("transport_0", {}).get("wbytes", 0) for rank in ranks)
        bp4 = max(rank.get("bytes", 0) for rank in ranks)
        return max(bp4, bp5), ranks[0].get("transport_1", {}).get("wbytes", 0)
    except (OSError, ValueError):
        return 0, 0
