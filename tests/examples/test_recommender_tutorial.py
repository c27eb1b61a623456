"""The recommender tutorial as the two programs that it describes. It has assertions of its own."""

import re

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

from support import ROOT, run_python

BLOCKS = re.findall(
    r"^```python\n(.*?)^```", (ROOT / "docs/tutorial-recommender.md").read_text(), re.M | re.S
)
NO_TORCH = 'import sys; sys.modules["torch"] = None  # Importing it now fails.'
RECORD = """
rows = model["columns"]["user"].hasher.lookup(["u7", *sample["user"].to_pylist()])
np.savez(f"served-{model.metadata['day']}", scores=serve(sample), rows=rows)
"""


def test_from_a_click_log_to_an_updated_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = [block for block in BLOCKS if block.startswith("# Server")]
    trainer = {}
    exec("\n".join(block for block in BLOCKS if block not in server), trainer)
    base = (tmp_path / "day-1.safetensors").read_bytes()
    run_python("\n".join([NO_TORCH, *(block + RECORD for block in server)]))

    clicked = pq.read_table("logs/day-2.parquet")["clicked"].to_numpy()
    before, after = np.load("served-1.npz"), np.load("served-2.npz")
    expected = np.load("expected-1.npy"), np.load("expected-2.npy")
    assert roc_auc_score(clicked, before["scores"]) > 0.88
    assert np.abs(before["scores"] - expected[0]).mean() < 0.001
    assert np.abs(after["scores"] - expected[1]).mean() < 0.001
    assert np.abs(after["scores"] - expected[0]).mean() > 0.005

    # The delta took one user away and brought the new ones, and left the mapped file as it was.
    assert before["rows"][0] >= 0 > after["rows"][0]
    assert (before["rows"] < 0).sum() > 100
    assert (after["rows"][1:] >= 0).all()
    assert (tmp_path / "day-1.safetensors").read_bytes() == base
    assert len(base) < 0.4 * sum(weight.nbytes for weight in trainer["net"].parameters())
