import pytest


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file, and gives its name."""

    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return save
