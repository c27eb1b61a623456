"""The manual's snippet needs several ranks, so it runs here and not with the other pages'."""

import os
import re

import torch.distributed as dist

from distributed.ranks import launch
from support import ROOT


def run_twice(rank, size, folder, code):
    os.chdir(folder)
    dist.init_process_group = dist.destroy_process_group = lambda *unused: None  # `launch` does it.
    first, second = {}, {}
    exec(code, first)
    exec(code, second)
    return first["start"], second["start"], first["table"].weight.equal(second["table"].weight)


def test_the_snippet_trains_and_resumes(tmp_path):
    page = (ROOT / "docs" / "distributed.md").read_text()
    (code,) = re.findall(r"^```python torchrun\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert launch(2, run_twice, tmp_path, code) == [(0, 100, True)] * 2
