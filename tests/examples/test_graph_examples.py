import runpy

from support import ROOT


def run_example(name, path):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"](str(path))


def test_tolokers(real_data):
    assert run_example("tolokers", real_data / "tolokers/tolokers.npz") >= 0.80


def test_gcn_as_published_learns_cora(real_data):
    main = runpy.run_path(str(ROOT / "examples/cora_papers.py"))["main"]
    assert main(real_data / "cora", seeds=1, models=("gcn",))[0] >= 0.79


def test_the_graph_helps_on_imdb(real_data):
    with_graph, without = run_example("imdb_hetero", real_data / "imdb_hetero/movie_metadata.csv")
    assert with_graph > without + 0.03


def test_hashed_ids_predict_links_better_than_popularity(real_data):
    model, popularity = run_example("movielens_links", real_data / "ml-latest-small/ratings.csv")
    assert model > 1.1 * popularity
