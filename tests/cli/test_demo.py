import numpy as np
import pytest

from longtail.cli.main import main
from longtail.workflows import demo


@pytest.mark.parametrize("clicks", [1, 20_000])
def test_prints_a_checked_row_for_each_step(capsys, clicks):
    assert main(["demo", "--clicks", str(clicks)]) == 0
    rows = capsys.readouterr().out
    assert all(words in rows for words in ("ids equal", "degrees equal", "rows within"))


def test_a_wrong_layer_is_caught(capsys, monkeypatch):
    sage = demo.sage
    monkeypatch.setattr(demo, "sage", lambda *args, **options: sage(*args, **options) * 1.01)
    assert main(["demo", "--clicks", "2000"]) == 1
    assert "differ from the reference" in capsys.readouterr().err


def test_the_log_is_seeded_and_long_tailed():
    log, again = (demo.click_log(80_000, np.random.default_rng(1)) for _ in range(2))
    np.testing.assert_array_equal(log, again)
    counts = np.unique(log[0], return_counts=True)[1]
    assert counts.max() > 1000 * np.median(counts)
