"""Whole programs: the manual, the example, and the order of imports."""

import re
import runpy
import sys
from pathlib import Path

import mindspore
import pytest

from support import ROOT, run_python

COMPILE = """
{imports}
import sys
import numpy as np

graph = lt.Graph.from_edges([0], [1])

@mindspore.jit
def mean(x):
    return lt.aggregate(graph, x)

print(mean(mindspore.Tensor(np.float32([[3], [4]])) + 1).tolist(), "torch" in sys.modules)
"""


@pytest.mark.parametrize("step", [1, -1], ids=["longtail first", "MindSpore first"])
def test_importing_both_is_enough_to_compile(step):
    imports = ["import longtail as lt", "import mindspore"][::step]
    Path("program.py").write_text(COMPILE.format(imports="\n".join(imports)))
    done = run_python("import program")
    assert done.stdout.splitlines()[-1] == "[[0.0], [4.0]] False"
    assert "NumPy" not in done.stderr


def test_the_manual_runs():
    page = (ROOT / "docs" / "mindspore.md").read_text()
    snippets = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    Path("page.py").write_text("\n".join(snippets))
    names = runpy.run_path(str(Path("page.py").resolve()))
    assert names["accuracy"] > 0.9
    assert "torch" not in sys.modules


def test_cora(mode, real_data, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from cora_mindspore import main

    assert main(real_data / "cora", mindspore.get_context("mode") == mindspore.GRAPH_MODE) >= 0.79
