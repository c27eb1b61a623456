"""Rare classes, regression and multilabel on real data, for docs/train.md."""

import argparse
import csv
import statistics
import tempfile
from collections import defaultdict
from itertools import combinations
from pathlib import Path

from training_run import metrics_of

REMEDIES = ("", "--class-weights", "--tune-threshold", "--class-weights --tune-threshold")
PEOPLE = ("director_name", "actor_1_name", "actor_2_name", "actor_3_name")
ABOUT_A_FILM = "duration,title_year,content_rating,num_voted_users,num_critic_for_reviews"
FILMS = f"edges.csv --undirected --features films.csv --feature-columns {ABOUT_A_FILM} "
FILMS += "--categories content_rating --labels films.csv"
# The files, each run's flags, and the figures.
STUDIES = {
    "tolokers": (
        "tolokers.npz --undirected",
        REMEDIES,
        ("recall", "precision", "macro_f1", "accuracy", "average_precision", "roc_auc"),
    ),
    "genres": (
        f"{FILMS} --task multilabel --label-column genres",
        REMEDIES,
        ("micro_f1", "macro_f1", "average_precision", "roc_auc"),
    ),
    "scores": (f"{FILMS} --task regress --label-column imdb_score", ("",), ("rmse", "mae", "r2")),
}


def write_films(table: Path, folder: Path) -> None:
    """Each film once, and an edge between any two that share a director or a leading actor."""
    with table.open(encoding="utf-8", newline="") as file:
        films = list({row["movie_imdb_link"]: row for row in csv.DictReader(file)}.values())
    works = defaultdict(set)
    for number, film in enumerate(films):
        film["id"] = number
        for person in filter(None, (film[role] for role in PEOPLE)):
            works[person].add(number)
    edges = {pair for numbers in works.values() for pair in combinations(sorted(numbers), 2)}
    with (folder / "edges.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("src", "dst"), *sorted(edges)])
    with (folder / "films.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([films[0].keys(), *(film.values() for film in films)])


def study(name: str, folder: Path) -> None:
    files, remedies, figures = STUDIES[name]
    words = [str(folder / word) if "." in word else word for word in files.split()]
    for remedy in remedies:
        runs = [metrics_of([*words, *remedy.split()], seed)["test"] for seed in range(5)]
        columns = {figure: [run[figure] for run in runs] for figure in figures}
        found = (
            f"{figure} {statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"
            for figure, values in columns.items()
        )
        print(f"{name}, {remedy or 'defaults'}: {', '.join(found)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}; default: all")
    parser.add_argument(
        "--data", type=Path, required=True, metavar="DIR", help="holds tolokers and imdb_hetero"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_films(arguments.data / "imdb_hetero" / "movie_metadata.csv", Path(scratch))
        for name in arguments.studies or STUDIES:
            folder = arguments.data / name if name == "tolokers" else Path(scratch)
            study(name, folder)
