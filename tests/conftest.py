import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

# Property tests are seeded and quick; a first call may compile, so there is no deadline.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def test_data():
    """The folder of measured scans and host-code output, which is not part of the project."""
    folder = os.environ.get("AXIKDE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("AXIKDE_TEST_DATA does not name the folder of external test data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def mpirun():
    """The path of the MPI launcher."""
    folders = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    found = shutil.which("mpirun", path=folders)
    if not (found and find_spec("mpi4py")):
        pytest.skip("needs mpirun and mpi4py: see .ci/install-hosts")
    return found


@pytest.fixture(scope="session")
def warpx_python():
    """The path of an interpreter that has WarpX."""
    return os.environ.get("AXIKDE_WARPX_PYTHON") or pytest.skip(
        "AXIKDE_WARPX_PYTHON does not name a Python with WarpX: see .ci/install-hosts"
    )
