import os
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
