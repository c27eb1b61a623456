"""Every snippet and `longtail` command in the manual runs, on small stand-ins for its files."""

import gzip
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from longtail.cli.main import main
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NODES = 60


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if re.match(r"(.*\| )?longtail ", line)]


def write(name, header, rows, delimiter=","):
    lines = [header] * bool(header) + [delimiter.join(map(str, row)) for row in rows]
    with (gzip.open if name.endswith(".gz") else open)(name, "wt") as file:
        file.write("\n".join(lines) + "\n")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = range(NODES)
    ring = [(i, (i + step) % NODES) for i in nodes for step in (3, -3)]
    x = np.eye(20, dtype=np.float32)[np.arange(NODES) % 3]
    for name in ("train.csv", "test.csv"):
        write(name, "id,click,device_ip", [(2**63 + i, i % 2, f"{i * 99991:08x}") for i in nodes])
    os.makedirs(day := "clicks/day=2026-01-31")
    clicks = [{"user": a, "item": b, "history": [a, b], "country": "is"} for a, b in ring]
    write(f"{day}/part-0.json", None, [[json.dumps(click)] for click in clicks])
    write("day_0.gz", None, [range(i, i + 40) for i in nodes], "\t")
    write("data.csv", "radius", [[i / 3] for i in nodes])
    for name in ("edges.csv", "new.csv"):
        write(name, "src,dst", ring)
    rated = [(i, (i + j * j) % 40, 1 + j % 5, i + 99 * j) for i in nodes for j in range(9)]
    write("ratings.csv", "userId,movieId,rating,timestamp", rated)
    write("new-ratings.csv", "userId,movieId", [(NODES, 1), (NODES, 2), (NODES + 1, 5)])
    write("nodes.csv", "id,label", [(i, "abc"[i % 3]) for i in nodes])
    write("books.csv", "id,price,genres", [(i, i / 4, ["a|b", "b", "c"][i % 3]) for i in nodes])
    write("ca-AstroPh.txt", "# Nodes: 60", ring, "\t")
    write("cora.cites", None, ring, "\t")
    write("cora.content.gz", None, [(i, *x[i], "abc"[i % 3]) for i in nodes], "\t")
    os.makedirs("ogbn_products/raw")
    for name, rows in {"edge": ring, "node-feat": x, "node-label": x.argmax(1)[:, None]}.items():
        write(f"ogbn_products/raw/{name}.csv.gz", None, rows)
    for name in ("features.npz", "new.npz"):
        scipy.sparse.save_npz(name, scipy.sparse.csr_array(x))


# tests/mindspore runs that page's, in its own environment.
WITH_SNIPPETS = [p for p in PAGES if blocks(p, "python") and p.name != "mindspore.md"]


@pytest.mark.parametrize("page", WITH_SNIPPETS, ids=lambda page: page.name)
def test_snippets_run(page, files):
    Path("page.py").write_text("\n".join(blocks(page, "python")))
    runpy.run_path(os.path.abspath("page.py"))


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_commands_run(page, files):
    for line in commands(page):
        if re.search("[|>]", line):
            script = f'set -o pipefail; longtail() {{ "$0" -m longtail "$@"; }}; {line}'
            assert subprocess.run(["bash", "-c", script, sys.executable]).returncode == 0, line
        else:
            assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
