"""Looking into a .bp folder before ADIOS2 does.

ADIOS2 takes missing bytes, or the flag of a killed writer, for data still to come, and waits for it
in native code, where no signal is heard. It also does not tell openpmd-api what is compressed. The
layouts are those of ADIOS2's BP5Writer and BP4Serializer.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

_HEADER = 64  # bytes, at the start of md.idx and of BP4's other files
_VERSION, _WRITER_ACTIVE = 37, {4: 38, 5: 39}  # places in md.idx; the flag's is by version
# How BP5 and BP4 mark compression in their metadata. A wrong guess costs only time.
_OPERATOR = re.compile(rb"MetaArrayOp|blosc|bzip2|zfp|mgard")


class _Truncated(Exception):
    """Its argument is the name of the part that is too short."""


@contextmanager
def whole_steps(path: Path) -> Iterator[Path]:
    """Yield the folder, or a finished view of it if its writer still runs or was killed.

    Raises OSError if some of the steps in its index are not all there.
    """
    index = bytearray((path / "md.idx").read_bytes() if (path / "md.idx").is_file() else b"")
    if len(index) < _HEADER or index[_VERSION] not in _WRITER_ACTIVE:
        raise OSError(f"{path} is not a whole ADIOS2 file: it lacks a sound md.idx")
    flag = _WRITER_ACTIVE[index[_VERSION]]
    try:
        check = _check_bp5 if index[_VERSION] == 5 else _check_bp4
        with (path / "md.0").open("rb") as metadata:
            indexed = check(path, bytes(index), metadata)
        if indexed > _size(path / "md.0"):
            raise _Truncated("md.0")
        if indexed < _size(path / "md.0") and not index[flag]:
            raise _Truncated("md.idx")
    except _Truncated as short:
        raise OSError(f"the ADIOS2 file {path} is truncated: its {short} is too short") from None
    except (struct.error, ValueError, OverflowError, FileNotFoundError) as error:
        raise OSError(f"the ADIOS2 file {path} is truncated or damaged: {error}") from error
    if not index[flag]:
        yield path
        return
    index[flag] = 0
    with TemporaryDirectory() as scratch:
        view = Path(scratch, path.name)
        view.mkdir()
        (view / "md.idx").write_bytes(index)
        for part in path.iterdir():
            if part.name != "md.idx":
                (view / part.name).symlink_to(part.absolute())
        yield view


def is_compressed(path: Path) -> bool:
    """Whether some array in the folder is compressed."""
    with (path / ("mmd.0" if (path / "mmd.0").exists() else "md.0")).open("rb") as metadata:
        return bool(_OPERATOR.search(metadata.read(2**22)))


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0


def _numbers(file: BinaryIO, place: int, count: int) -> tuple[int, ...]:
    file.seek(place)
    data = file.read(8 * count)
    if len(data) < 8 * count:
        raise _Truncated(Path(file.name).name)
    return struct.unpack(f"<{count}Q", data)


def _check_bp5(path: Path, index: bytes, metadata: BinaryIO) -> int:
    """Check mmd.0 and the data files, and return the length that md.0 should have."""
    with (path / "mmd.0").open("rb") as formats:
        end, size = 0, _size(path / "mmd.0")
        while end < size:  # a record is two lengths, then a name and a format of those lengths
            end += 16 + sum(_numbers(formats, end, 2))
        if not 0 < end == size:
            raise _Truncated("mmd.0")
    steps = list(_bp5_steps(index))
    unchecked = {subfile for subfiles in {step[0] for step in steps} for subfile in subfiles}
    for subfiles, record in reversed(steps):
        for subfile, end in _bp5_ends(subfiles, record, metadata) if unchecked else ():
            unchecked.discard(subfile)
            if _size(path / f"data.{subfile}") < end:
                raise _Truncated(f"data.{subfile}")
    return sum(struct.unpack_from("<2Q", steps[-1][1])) if steps else 0


def _bp5_steps(index: bytes) -> Iterator[tuple[tuple[int, ...], bytes]]:
    """The data file of each writer, and the record, of each step whose record is whole."""
    place = _HEADER
    subfiles: tuple[int, ...] = ()
    while place + 9 <= len(index):
        kind, length = struct.unpack_from("<cQ", index, place)
        record = index[place + 9 : place + 9 + length]
        place += 9 + length
        if len(record) == length and kind == b"w":
            subfiles = struct.unpack(f"<{length // 8}Q", record)[3:]
        elif len(record) == length and kind == b"s":
            yield subfiles, record


def _bp5_ends(
    subfiles: tuple[int, ...], record: bytes, metadata: BinaryIO
) -> Iterator[tuple[int, int]]:
    """Where the pieces of one step end, each with the number of its data file.

    The record lists each writer's pieces by start and size, but the last by its start alone. The
    size of all together is the third field of that writer's metadata, after a header of 24 bytes.
    """
    place, _, flushes, *pieces = struct.unpack(f"<{len(record) // 8}Q", record)
    lengths = _numbers(metadata, place + 8, len(subfiles))
    place += 8 + 16 * len(subfiles)
    for writer, (subfile, length) in enumerate(zip(subfiles, lengths, strict=True)):
        own = pieces[writer * (2 * flushes + 1) : (writer + 1) * (2 * flushes + 1)]
        sizes = own[1::2]
        # Older versions have a shorter header, and their last piece goes unchecked.
        if length and _numbers(metadata, place + 12, 1) == (length - 24,):
            sizes.append(_numbers(metadata, place + 40, 1)[0] - sum(sizes))
        place += length
        yield from ((subfile, at + size) for at, size in zip(own[::2], sizes, strict=False) if size)


def _check_bp4(path: Path, index: bytes, metadata: BinaryIO) -> int:
    """Check that the data files hold every block, and return the length that md.0 should have."""
    starts = range(_HEADER, len(index) - _HEADER + 1, _HEADER)
    steps = [struct.unpack_from("<6Q", index, start) for start in starts]
    listed = sum(_numbers(metadata, step[2], 1)[0] for step in steps)
    if sum(map(_bp4_blocks, path.glob("data.[0-9]*"))) < listed:
        raise _Truncated("data")
    return steps[-1][5] if steps else _HEADER


def _bp4_blocks(part: Path) -> int:
    """The number of whole blocks. Each is the mark "[PGI", then its length from there on."""
    count, end, size = 0, _HEADER, _size(part)
    with part.open("rb") as data:
        while end + 12 <= size and (length := _numbers(data, end + 4, 1)[0]):
            end += 4 + length
            count += end <= size
    return count
