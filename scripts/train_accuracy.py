"""Accuracy of `longtail train` over several seeds. docs/train.md quotes it."""

import argparse
import statistics
from pathlib import Path

from training_run import metrics_of

PLANETOID = "{0}/edges.csv --features {0}/features.npz --labels {0}/nodes.csv"
GRAPHS = {
    "cora": PLANETOID,
    "citeseer": PLANETOID,
    "pubmed": PLANETOID,
    "musae_facebook": "{0}/facebook_edges.csv --features {0}/facebook.json --undirected "
    "--labels {0}/facebook_target.csv --label-column page_type",
    "tolokers": "{0}/tolokers.npz --undirected",
}


def train(data: Path, name: str, flags: list[str], seed: int) -> dict:
    words = [word.format(data / name) for word in GRAPHS[name].split()]
    return metrics_of(words + flags, seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "graphs", nargs="*", help=f"any of {', '.join(GRAPHS)}; default: all that DIR has"
    )
    parser.add_argument(
        "--data", type=Path, required=True, metavar="DIR", help="holds a folder for each graph"
    )
    parser.add_argument("--model", default="sage", help="sage, gcn, gat or gin")
    parser.add_argument("--flags", default="", help="more for train, as in --flags='--lr 0.1'")
    parser.add_argument("--seeds", type=int, default=5, help="how many, from 0; at least 2")
    arguments = parser.parse_args()
    flags = ["--model", arguments.model, *arguments.flags.split()]
    names = arguments.graphs or [name for name in GRAPHS if (arguments.data / name).is_dir()]
    if not names or set(names) - set(GRAPHS) or arguments.seeds < 2:
        parser.error(f"give at least 2 seeds, and a folder with any of {', '.join(GRAPHS)}")
    for name in names:
        runs = [train(arguments.data, name, flags, seed) for seed in range(arguments.seeds)]
        for measure in ("accuracy", "roc_auc"):
            for split in ("val", "test"):
                if None not in (values := [run[split][measure] for run in runs]):
                    mean, spread = statistics.mean(values), statistics.stdev(values)
                    print(f"{name}, {split} {measure}: {mean:.4f} ± {spread:.4f}", flush=True)
