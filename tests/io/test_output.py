"""Meshes as other programs open them, and writing on awkward disks and to awkward names."""

import errno
import fcntl
import os
from pathlib import Path

import h5py
import numpy as np
import openpmd_api
import pytest
from particle_files import gaussian, read_mesh, write_series

import openpmd_axikde as ak
from openpmd_axikde.io import MeshWriter, OutputGuard, rz_mesh

GRID = ak.Grid(1.0, 0.0, 1.0, 33, 4)
SUFFIXES = [".h5", ".bp", ".json"]


def write(path, value=1.0, labels=(0,), inputs=()):
    with MeshWriter(path, OutputGuard(inputs)) as writer:
        for label in labels:
            writer.write(label, [rz_mesh("rho", np.full(GRID.shape, value), GRID, {}, {})])


@pytest.mark.parametrize("backend", ["h5py", "openpmd-api"])
def test_the_viewer_draws_modes_and_constant_components(tmp_path, backend):
    """rho = 1 + x + 2y + 3xy, and a uniform field along x beside one along z."""
    viewer = pytest.importorskip("openpmd_viewer")
    r = np.broadcast_to(GRID.r[:, None], GRID.shape)
    one = np.ones(GRID.shape)
    rho = np.array([one, r, 2 * r, 0 * r, 1.5 * r**2])
    field = {"r": np.array([0 * r, one, 0 * r]), "t": np.array([0 * r, 0 * r, -one])}
    field["z"] = np.array([5 * one, 0 * r, 0 * r])
    with MeshWriter(tmp_path / "a_%T.h5") as writer:
        writer.write(0, [rz_mesh("rho", rho, GRID, {}, {}), rz_mesh("E", field, GRID, {}, {})])
    series = viewer.OpenPMDTimeSeries(str(tmp_path), backend=backend)
    values, info = series.get_field("rho", iteration=0, theta=0.7)
    x, y = info.r * np.cos(0.7), info.r * np.sin(0.7)
    np.testing.assert_allclose(values[:, 0], 1 + x + 2 * y + 3 * x * y, rtol=0, atol=1e-12)
    for axis, expected in {"x": 1, "y": 0, "z": 5}.items():
        values, _ = series.get_field("E", axis, iteration=0, theta=None)
        np.testing.assert_allclose(values[40:50, 20:30], expected, rtol=0, atol=1e-12)
    assert read_mesh(tmp_path / "a_0.h5").attributes["geometryParameters"] == "m=3;imag=+"
    validator = pytest.importorskip("openpmd_validator.check_h5")
    assert list(validator.check_file(str(tmp_path / "a_0.h5"))) == [0, 0]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("mark", "stored"), [("%T", "%T"), ("%06T", "%06T"), ("%3T", "%03T")])
def test_a_file_for_each_iteration_is_file_based(tmp_path, suffix, mark, stored):
    write(tmp_path / f"a_{mark}{suffix}", labels=(5, 1000))
    series = openpmd_api.Series(str(tmp_path / f"a_%T{suffix}"), openpmd_api.Access.read_only)
    assert list(series.iterations) == [5, 1000]
    assert series.get_attribute("iterationEncoding") == "fileBased"
    assert series.get_attribute("iterationFormat").startswith(f"a_{stored}")
    series.close()


def test_a_percent_sign_in_a_word_is_no_pattern(tmp_path):
    path = tmp_path / "50%Tune" / "100%Test.h5"
    ak.write_beam(ak.read_beam(write_series(tmp_path / "in.h5", {0: {"e": gaussian(9)}})), path)
    assert (list(path.parent.iterdir()), len(ak.read_beam(path))) == ([path], 9)
    with pytest.raises(ValueError, match="would take the %T"):
        write(path.with_suffix(".bp"))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("system", ["glibc", "musl", "windows"])
def test_a_disk_without_fallocate(tmp_path, monkeypatch, suffix, system):
    def fallocate(descriptor, start, size):
        # As posix_fallocate(3) describes the two C libraries.
        if system == "musl":
            raise OSError(errno.EOPNOTSUPP, "Operation not supported")
        assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_APPEND | os.O_WRONLY) == 0
        os.pwrite(descriptor, bytes(size), start)

    monkeypatch.setattr(os, "posix_fallocate", fallocate)
    if system == "windows":
        monkeypatch.delattr(os, "posix_fallocate")
    write(tmp_path / f"a{suffix}", 3.0, labels=(0, 1))
    assert (read_mesh(tmp_path / f"a{suffix}").values == 3).all()


def test_claimed_room_is_given_back(tmp_path):
    write(tmp_path / "a.h5", labels=range(20))
    with h5py.File(tmp_path / "a.h5") as file:
        assert len(file["data"]) == 20
    assert (tmp_path / "a.h5").stat().st_size < 20 * 10_000


def test_a_full_disk_elsewhere_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(OSError) as caught, MeshWriter(tmp_path / "a.h5"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert "a.h5" not in str(caught.value)


def test_replacing_a_bp_folder_keeps_the_users_files(tmp_path, monkeypatch):
    path = tmp_path / "r.bp"
    (path / "pictures").mkdir(parents=True)
    own = [path / "pictures" / "rho.png", path / "data.txt"]
    for file in own:
        file.write_text("mine")
    write(path, 1.0)
    (path / "data.7").write_text("of an earlier run on more ranks")
    write(path, 2.0)
    assert not (path / "data.7").exists()

    def interrupted(source, destination, rename=Path.rename):
        if source.parent.name == "draft.bp" and source.name == "md.idx":
            raise KeyboardInterrupt
        return rename(source, destination)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(path, 3.0)
    assert (read_mesh(path).values == 2).all()
    assert [file.read_text() for file in own] == ["mine"] * 2


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_linked_output_updates_its_target(tmp_path, suffix):
    target, link = tmp_path / "store" / f"a{suffix}", tmp_path / f"link{suffix}"
    write(target, 1.0)
    link.symlink_to(target)
    write(link, 2.0)
    assert link.is_symlink()
    assert (read_mesh(target).values == 2).all()


@pytest.mark.parametrize(
    ("source", "output", "is_refused"),
    [
        ("d", "d/run2_%T.h5", True),
        ("d", "d/run2_7.h5", True),
        ("d", "alias/run2_%03T.h5", True),
        ("d/run2_000010.h5", "d/run2_%T.h5", True),
        ("d/run2_000010.h5", "d/run2_11.h5", False),
        ("d", "d/run3_%T.h5", False),
        ("d", "d/out/run2_%T.h5", False),
    ],
)
def test_an_output_may_not_join_the_input_series(tmp_path, source, output, is_refused):
    write_series(tmp_path / "d/run2_%06T.h5", {label: {"e": gaussian(9)} for label in (10, 20)})
    (tmp_path / "alias").symlink_to(tmp_path / "d")
    with ak.BeamSeries(tmp_path / source) as series:
        inputs = series.files
    if is_refused:
        with pytest.raises(ValueError, match="overwrite the input series"):
            write(tmp_path / output, inputs=inputs)
    else:
        write(tmp_path / output, inputs=inputs)
        assert len(ak.read_beam(tmp_path / "d/run2_%06T.h5")) == 9


def test_guarding_an_output_does_not_look_at_every_input(tmp_path, monkeypatch):
    inputs = [tmp_path / f"in_{label}.h5" for label in range(300)]
    for file in inputs:
        file.touch()
    looked_at, stat = [], os.stat
    with MeshWriter(tmp_path / "out_%T.h5", OutputGuard(inputs)) as writer:
        monkeypatch.setattr(os, "stat", lambda *a, **k: looked_at.append(a) or stat(*a, **k))
        writer.write(0, [rz_mesh("rho", np.ones(GRID.shape), GRID, {}, {})])
    assert 0 < len(looked_at) < 50
