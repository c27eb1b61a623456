"""What users stored with release 1 opens whole, and does what it did then."""

import json
import sys
from pathlib import Path

import pytest

from release.files import FILES, FOLDER
from release.results import assert_matches

RECORDED = json.loads(Path(__file__).with_name("stored.json").read_text())


def test_every_stored_file_is_opened():
    assert {path.name for path in FOLDER.iterdir()} == FILES.keys() == RECORDED.keys()


@pytest.mark.parametrize("name", RECORDED)
def test_a_stored_file_gives_what_it_gave(name):
    if name == "analysis.pickle" and sys.version_info >= (3, 15):
        pytest.xfail("Python 3.15 cannot unpickle the syntax trees that Python 3.11 pickled")
    assert_matches(FILES[name].use(FOLDER / name), RECORDED[name])
