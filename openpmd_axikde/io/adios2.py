"""Spotting a truncated ADIOS2 file, on which the library would wait for a writer or crash."""

import json
from pathlib import Path

_INDEX_HEADER = 64  # bytes


def require_whole(path: Path) -> None:
    """Raise OSError if the parts of a .bp folder are shorter than its writer recorded."""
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
