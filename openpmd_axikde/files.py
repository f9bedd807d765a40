"""Writing files so that a failure loses nothing."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FULL_DISK = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


def real_path(path: str | os.PathLike[str]) -> Path:
    """Where `path` leads, through any links. It need not exist."""
    return Path(os.path.realpath(path))


def check_writable(path: str | os.PathLike[str], folder_allowed: bool = False) -> None:
    """Raise ValueError or OSError unless a file can be put at `path`. Nothing is created."""
    target = real_path(path)
    folder = next((folder for folder in target.parents if folder.exists()), target)
    if not folder.is_dir():
        raise ValueError(f"cannot write {path}: {folder} is a file, not a folder")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {path}: the folder {folder} is read-only")
    if not target.exists():
        return
    if not (target.is_file() or (folder_allowed and target.is_dir())):
        kind = "a folder" if target.is_dir() else "a device or a pipe"
        raise ValueError(f"cannot write {path}: it is {kind}, not a file")
    if not os.access(target, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")


@contextmanager
def naming_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Make the system's errors name `path`, not a scratch file or, on a full disk, no file."""
    try:
        yield
    except OSError as error:
        if ".axikde-" in str(error.filename) or (error.errno in FULL_DISK and not error.filename):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def scratch_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary folder from which a file can be renamed to `path`."""
    parent = real_path(path).parent
    with naming_errors(path):
        parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=".axikde-", dir=parent)
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def replace_file(draft: Path, path: str | os.PathLike[str]) -> None:
    """Rename `draft` to `path`. A link there stays a link, and a file keeps its permissions."""
    target = real_path(path)
    with suppress(OSError):  # there is no earlier file, or the file system has no permissions
        shutil.copymode(target, draft)
    draft.replace(target)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the name of `path`, and rename it to `path` on success.

    The block should do nothing but write that file, because a full disk is blamed on it.
    """
    check_writable(path)
    with scratch_folder(path) as folder, naming_errors(path):
        draft = folder / Path(path).name
        yield draft
        replace_file(draft, path)
