"""`train --task links` against an SVD and popularity on ml-latest-small, for docs/links.md."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy import sparse
from scipy.sparse.linalg import svds
from training_run import run

K, RANK = 20, 32


def write(edges: np.ndarray, path: Path) -> Path:
    users, films = np.nonzero(edges)
    csv.write_csv(pa.table({"user": users, "film": films}), path)
    return path


def best(scores: np.ndarray, had: np.ndarray) -> np.ndarray:
    chosen = np.zeros_like(had)
    np.put_along_axis(chosen, np.argsort(np.where(had, np.inf, -scores))[:, :K], True, axis=1)
    return chosen


def recall(chosen: np.ndarray, wanted: np.ndarray) -> float:
    asks = wanted.any(axis=1)
    return float(((chosen & wanted)[asks].sum(axis=1) / wanted[asks].sum(axis=1)).mean())


def compare(ratings: np.ndarray, seed: int, new_share: float, flags: list[str]) -> list[float]:
    """Recall of ours, the SVD and popularity, and the seconds that ours took to train."""
    rng = np.random.default_rng(seed)
    wanted = ratings & (rng.random(ratings.shape) < 0.2)
    had, is_new = ratings & ~wanted, rng.random((len(ratings), 1)) < new_share
    taught = had & ~is_new
    if new_share:
        wanted &= is_new
    with tempfile.TemporaryDirectory() as name:
        model, top, started = Path(name, "m"), Path(name, "top.csv"), time.perf_counter()
        edges = write(taught, Path(name, "taught.csv"))
        run("train", edges, "--bipartite", "--task", "links", "-o", model, *flags)
        seconds = time.perf_counter() - started
        run("recommend", write(had, Path(name, "had.csv")), "--model", model, "-k", K, "-o", top)
        rows, ours = csv.read_csv(top), np.zeros_like(had)
    ours[rows["source"].to_numpy(), rows["destination"].to_numpy()] = True
    films = svds(sparse.csr_array(taught, dtype=np.float64), RANK, random_state=0)[2]
    others = (best(scores, had) for scores in (had @ films.T @ films, had.sum(axis=0)))
    return [*(recall(chosen, wanted) for chosen in (ours, *others)), seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `train`.")
    parser.add_argument("--data", type=Path, required=True, help="Holds ml-latest-small/.")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument(
        "--new-users",
        type=float,
        default=0,
        help="Keep this share out of training, and score them.",
    )
    options, flags = parser.parse_known_args()
    table = csv.read_csv(options.data / "ml-latest-small" / "ratings.csv")
    users, films = (np.unique(table[end].to_numpy(), return_inverse=True)[1] for end in (0, 1))
    ratings = np.zeros((users.max() + 1, films.max() + 1), bool)
    ratings[users, films] = True
    print(f"Recall at {K}\nsplit    ours     SVD popular seconds")
    rows, line = [], "{:<5} {:7.4f} {:7.4f} {:7.4f} {:7.0f}".format
    for seed in range(options.splits):
        rows.append(compare(ratings, seed, options.new_users, flags))
        print(line(seed, *rows[-1]), flush=True)
    print(line("mean", *np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
