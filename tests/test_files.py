import errno
import os

import pytest

from openpmd_axikde.files import atomic_path


def test_a_failed_write_names_the_target_and_keeps_the_earlier_file(tmp_path):
    target = tmp_path / "result.txt"
    target.write_text("earlier")
    with pytest.raises(OSError, match=r"No space.*result\.txt"), atomic_path(target) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_another_files_error_is_not_blamed_on_the_target(tmp_path):
    with pytest.raises(OSError, match=r"picture\.png"), atomic_path(tmp_path / "result.txt"):
        raise OSError(errno.ENOSPC, "No space left on device", "picture.png")


def test_links_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "elsewhere" / "data.txt", tmp_path / "link.txt"
    link.symlink_to(target)
    for text in ("first", "second"):
        with atomic_path(link) as draft:
            draft.write_text(text)
        assert (link.is_symlink(), target.read_text()) == (True, text)
        assert text == "first" or target.stat().st_mode & 0o777 == 0o640
        target.chmod(0o640)


def test_only_files_are_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, kind in ((tmp_path / "pipe", "a pipe"), (tmp_path, "a folder")):
        with pytest.raises(ValueError, match=kind), atomic_path(path):
            pass
