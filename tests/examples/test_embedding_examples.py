import runpy
import sys

import numpy as np
import pytest

from support import ROOT, run_python

SERVE = """
import runpy, sys
sys.modules["torch"] = None  # Importing it now fails.
sys.path.insert(0, {folder!r})
sys.argv = {argv!r}
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize(
    ("name", "data", "least_auc"),
    [("clicks", "criteo/train_10k.tsv", 0.69), ("ratings", "ml-latest-small/ratings.csv", 0.78)],
)
def test_an_example_trains_and_then_serves_without_torch(
    name, data, least_auc, real_data, tmp_path, monkeypatch, capsys
):
    def argv(job):
        paths = real_data / data, tmp_path / "model", "--scores", tmp_path / f"{job}.npy"
        return [str(ROOT / "examples" / f"{name}.py"), job, *map(str, paths)]

    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", argv("train"))
    runpy.run_path(sys.argv[0], run_name="__main__")
    trained = capsys.readouterr().out
    served = run_python(SERVE.format(folder=str(ROOT / "examples"), argv=argv("serve"))).stdout

    assert float(trained.split()[-1]) >= least_auc
    assert served == trained
    scores = [np.load(tmp_path / f"{job}.npy") for job in ("train", "serve")]
    np.testing.assert_allclose(*scores, atol=1e-6)  # NumPy and torch sum in different orders.
