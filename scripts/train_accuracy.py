"""Accuracy of `longtail train` with its defaults, over five seeds. docs/train.md quotes it."""

import argparse
import contextlib
import io
import json
import statistics
import tempfile
from pathlib import Path

from longtail.cli.main import main

PLANETOID = "{0}/edges.csv --features {0}/features.npz --labels {0}/nodes.csv"
GRAPHS = {
    "cora": PLANETOID,
    "pubmed": PLANETOID,
    "musae_facebook": "{0}/facebook_edges.csv --features {0}/facebook.json --undirected "
    "--labels {0}/facebook_target.csv --label-column page_type",
    "tolokers": "{0}/tolokers.npz --undirected",
}


def train(data: Path, name: str, model: str, seed: int) -> dict:
    words = [word.format(data / name) for word in GRAPHS[name].split()] + ["--model", model]
    out, err = io.StringIO(), io.StringIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        status = main(["train", *words, "--seed", str(seed), "--json", "-o", f"{folder}/model"])
    if status:
        raise SystemExit(err.getvalue())
    return json.loads(out.getvalue())["metrics"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", help=f"any of {', '.join(GRAPHS)}; default: all")
    parser.add_argument(
        "--data", type=Path, required=True, metavar="DIR", help="holds a folder for each graph"
    )
    parser.add_argument("--model", default="sage", help="sage, gcn, gat or gin")
    arguments = parser.parse_args()
    for name in arguments.graphs or GRAPHS:
        runs = [train(arguments.data, name, arguments.model, seed) for seed in range(5)]
        for measure in ("accuracy", "roc_auc"):
            for split in ("val", "test"):
                if None not in (values := [run[split][measure] for run in runs]):
                    mean, spread = statistics.mean(values), statistics.stdev(values)
                    print(f"{name}, {split} {measure}: {mean:.4f} ± {spread:.4f}", flush=True)
