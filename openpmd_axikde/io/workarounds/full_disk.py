"""Claiming room before a write. On a full disk HDF5 loses data silently, and ADIOS2 aborts."""

import os
from pathlib import Path

from ...files import FULL_DISK

_BLOCK = 2**20  # bytes written at a time


def claim_room(path: Path, size: int) -> None:
    """Lengthen the file by `size` bytes that really exist on the disk, or raise OSError."""
    path.touch()
    # Not in append mode, which glibc refuses where it emulates fallocate (NFSv3, sshfs).
    with path.open("r+b") as file:
        end = file.seek(0, os.SEEK_END)
        if hasattr(os, "posix_fallocate"):
            try:
                return os.posix_fallocate(file.fileno(), end, size)
            except OSError as error:
                if error.errno in FULL_DISK:  # other errors mean that it is not supported here
                    raise
        for start in range(0, size, _BLOCK):
            file.write(bytes(min(_BLOCK, size - start)))


def release_room(hdf5_file: Path) -> None:
    """Cut off what was claimed and not used. This also checks that the file is whole."""
    import h5py

    h5py.h5f.open(os.fsencode(hdf5_file), h5py.h5f.ACC_RDWR).close()
