import logging

import pytest


@pytest.fixture
def write(tmp_path, caplog):
    """Make a file of this text or these bytes. Notices are captured too."""
    caplog.set_level(logging.INFO, "longtail")

    def make(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return make
