"""The kernels' cache never matters to a result, and their threads leave the process as it was."""

import errno
import os
import runpy
import threading

import pytest
from numba.core.caching import IndexDataCacheFile

from openpmd_axikde import jit


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Define a kernel anew, as a new process does, from a file in which it adds `step`."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    source = tmp_path / "module.py"

    def load(step=None):
        if step is not None:
            source.write_text(f"def add(x):\n    return x + {step}\n")
        return jit.kernel(runpy.run_path(str(source), run_name=__name__)["add"])

    return load


def test_a_full_disk_does_not_bring_back_an_older_kernel(load, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert load(1)(0) == 1
    with monkeypatch.context() as disk:
        disk.setattr(IndexDataCacheFile, "_save_data", full)
        assert load(20)(0) == 20
    assert load()(0) == 20


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_mends_itself(load, tmp_path, suffix):
    load(1)(0)
    os.truncate(next(tmp_path.rglob(f"*.{suffix}")), 30)
    assert load()(0) == 1
    again = load()
    assert (again(0), sum(again.stats.cache_hits.values())) == (1, 1)


@pytest.mark.parametrize("missing", [b"cos\nrenamed\n.", b"cmoved_module\nname\n."])
def test_a_cache_that_names_what_an_upgrade_removed_mends_itself(load, tmp_path, missing):
    load(1)(0)
    next(tmp_path.rglob("*.nbi")).write_bytes(missing)  # a pickle of a class by its name
    assert load()(0) == 1


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux has affinities")
def test_threads_keep_their_affinity(monkeypatch):
    monkeypatch.setattr(jit, "thread_count", lambda: 2)
    both = threading.Barrier(2, timeout=120)

    def affinity(item):
        both.wait()
        return os.sched_getaffinity(0)

    for _ in range(2):
        assert jit.parallel_map(affinity, range(2)) == [os.sched_getaffinity(0)] * 2
