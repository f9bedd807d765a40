import errno

import pytest

from openpmd_axikde.files import atomic_path


def test_a_failed_write_names_the_target_and_keeps_the_earlier_file(tmp_path):
    target = tmp_path / "result.txt"
    target.write_text("earlier")
    with pytest.raises(OSError, match=r"No space.*result\.txt"), atomic_path(target) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
