import os
from pathlib import Path

import pytest


@pytest.fixture
def public():
    if not os.environ.get("ACCEL_TEST_DATA"):
        pytest.skip("set ACCEL_TEST_DATA to the folder of public data sets")
    return Path(os.environ["ACCEL_TEST_DATA"])


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file, and gives its name."""

    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return save
