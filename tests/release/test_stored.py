"""What users stored with release 1 opens whole, and does what it did then."""

import json
import pickle
import pickletools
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


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="the migration needs an earlier Python")
def test_an_analysis_pickled_again_holds_no_syntax_tree(tmp_path):
    name = "analysis.pickle"
    again = pickle.dumps(pickle.loads((FOLDER / name).read_bytes()))
    assert "ast" not in [argument for _, argument, _ in pickletools.genops(again)]
    (tmp_path / name).write_bytes(again)
    assert_matches(FILES[name].use(tmp_path / name), RECORDED[name])
