"""`longtail similar` from files of vectors, against SciPy."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from scipy.spatial.distance import cdist

import longtail as lt
from longtail.io.node_output import write_node_vectors
from longtail.workflows.ranking import search

WIDTH = 8
IDS = np.arange(23) * 7 + 3
VECTORS = np.random.default_rng(0).normal(size=(len(IDS), WIDTH)).astype(np.float32)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(text):
    return pd.read_csv(
        io.StringIO(text), dtype={"source": str, "destination": str}, keep_default_na=False
    )


def check(found, ids, vectors, k):
    every = cdist(vectors, vectors, "cosine") + np.diag([np.inf] * len(ids))
    distances, nearest = np.sort(every)[:, :k], np.argsort(every)[:, :k]
    ids = np.array([str(each) for each in ids])
    assert list(found) == ["source", "destination", "rank", "score"]
    assert list(map(str, found["source"])) == ids.repeat(k).tolist()
    assert list(map(str, found["destination"])) == ids[nearest].ravel().tolist()
    assert found["rank"].tolist() == list(range(1, k + 1)) * len(ids)
    np.testing.assert_allclose(found["score"], 1 - distances.ravel(), atol=1e-5)


@pytest.mark.parametrize("suffix", ["npy", "npz", "parquet", "arrow", "csv", "tsv", "csv.gz"])
def test_every_file_that_embed_writes(suffix, longtail):
    words = np.array(sorted(["007", "7", "@ann", "NA", "a,b", "id", *"ghijklmnopqrstuvé"]), object)
    for ids in (IDS, IDS.astype(np.uint64) + np.uint64(2**63), words):
        write_node_vectors(f"z.{suffix}", ids, VECTORS)
        check(table(longtail(f"similar z.{suffix} -k 3 --no-formula-guard").out), ids, VECTORS, 3)


def _word2vec(path):
    rows = (f"{i} {' '.join(map(str, row))} \n" for i, row in zip(IDS, VECTORS, strict=True))
    Path(path).write_text(f"{len(IDS)} {WIDTH}\n{''.join(rows)}")


FRAME = pd.DataFrame(VECTORS, index=IDS).iloc[::-1]
NAMED = FRAME.rename_axis("movieId").add_prefix("dim")
LISTS = pd.DataFrame({"id": IDS, "price": 1.5, "vector": list(VECTORS)})
PLAIN_TABLES = {
    "index.csv": FRAME.to_csv,
    "bare.csv": lambda path: FRAME.to_csv(path, header=False),
    "named.csv": NAMED.to_csv,
    "both.csv": NAMED.reset_index().to_csv,
    "labelled.csv": NAMED.assign(label=np.arange(len(IDS)) % 2).to_csv,
    "index.parquet": NAMED.to_parquet,
    "last.csv": lambda path: NAMED.assign(id=IDS[::-1]).to_csv(path, index=False),
    "printed.csv": lambda path: LISTS.to_csv(path, index=False),
    "lists.jsonl": lambda path: LISTS.to_json(path, orient="records", lines=True),
    "node2vec.emb": _word2vec,
    "double.npz": lambda path: np.savez(path, ids=IDS, vectors=VECTORS.astype(">f8")),
}


@pytest.mark.parametrize("name", PLAIN_TABLES)
def test_tables_as_people_save_them(name, longtail):
    PLAIN_TABLES[name](name)
    check(table(longtail("similar", name, "-k 2").out), IDS, VECTORS, 2)


def test_ids_that_could_be_values_need_a_flag(longtail):
    np.savetxt("z.txt", np.c_[IDS, VECTORS])
    assert "--id-column" in longtail("similar z.txt", status=1).err
    check(table(longtail("similar z.txt --id-column 1 -k 2").out), IDS, VECTORS, 2)
    np.savetxt("z.txt", VECTORS)
    np.save("z.npy", VECTORS)
    for name in ("z.txt", "z.npy"):
        run = longtail("similar", name, "-k 2")
        assert "its row's number" in run.err
        check(table(run.out), range(len(IDS)), VECTORS, 2)


def test_outputs_keep_the_ids_types_across_batches(longtail, monkeypatch):
    monkeypatch.setattr(search, "_MOST_QUERIES", 5)
    write_node_vectors("z.npz", IDS, VECTORS)
    for name, read in (("o.parquet", parquet.read_table), ("o.arrow", feather.read_table)):
        assert "Wrote 92 rows for 23 source(s)" in longtail("similar z.npz -k 4 -o", name).err
        assert read(name).schema.types == [pa.int64()] * 3 + [pa.float32()]
        check(read(name).to_pandas(), IDS, VECTORS, 4)
    longtail("similar z.npz -k 4 -o o.tsv.gz")
    check(pd.read_csv("o.tsv.gz", sep="\t"), IDS, VECTORS, 4)


def test_a_large_k_is_not_padded(longtail):
    write_node_vectors("z.npz", IDS, VECTORS)
    run = longtail("similar z.npz -k 1000000000000")
    check(table(run.out), IDS, VECTORS, len(IDS) - 1)
    assert "no more were left" in run.err


def test_dot_and_ties(longtail):
    vectors = np.zeros((4, WIDTH), np.float32)
    vectors[:, 0] = [1, 2, 2, 0]
    write_node_vectors("z.npz", np.array([5, 10, 9, 1]), vectors)
    run = longtail("similar z.npz --metric dot --sources 5,1")
    assert run.out.splitlines()[1:] == ["5,9,1,2", "5,10,2,2", "5,1,3,0"]
    assert "1 id(s) (1) have a vector of zeros" in run.err
    assert set(table(longtail("similar z.npz").out)["destination"]) == {"5", "9", "10"}


@pytest.mark.parametrize("cell", ["", "nan", "-inf", "1e60"])
def test_a_vector_that_is_not_finite_is_named(cell, longtail):
    Path("z.csv").write_text(f"id,x,y\nann,1,2\nbob,{cell},1\ncy,3,1\n")
    assert "1 id(s) ('bob') have a vector with" in longtail("similar z.csv -o o.csv", status=1).err
    assert not Path("o.csv").exists()


def two_kinds(first, second):
    ids = [f"{first}:{i}" for i in range(12)] + [f"{second}:{i}" for i in range(11)]
    order = np.argsort(ids)
    write_node_vectors("z.csv", np.array(ids, object)[order], VECTORS[order])


@pytest.mark.parametrize("names", [("userId", "Id"), ("src", "dst"), ("basket", "product_id")])
def test_two_kinds_in_a_file(names, longtail):
    two_kinds(*names)
    run = longtail("similar z.csv -k 2 -o o.parquet")
    assert f"the kind {names[1]!r}; --kind {names[0]}" in run.err
    check(pd.read_parquet("o.parquet"), range(11), VECTORS[12:], 2)
    assert pd.read_parquet("o.parquet")["source"].dtype == np.int64
    check(table(longtail("similar z.csv -k 2 --kind", names[0]).out), range(12), VECTORS[:12], 2)


def test_a_classifier_gives_what_its_embeddings_give(longtail):
    src, dst = np.arange(40) % 9, np.arange(40) * 5 % 11
    lt.Graph.from_edges(src, dst, num_nodes=(11, 11)).save("g")
    Path("y.csv").write_text("src,label\n" + "".join(f"{i},{i % 2}\n" for i in range(9)))
    longtail("train g --bipartite --labels y.csv --epochs 1 -o m")
    longtail("embed g --model m -o z.npz")
    for flag, count in (("", 11), ("--kind src", 9)):
        found = longtail("similar g --model m -k 2", flag).out
        assert found == longtail("similar z.npz -k 2", flag).out
        assert table(found)["source"].unique().tolist() == list(map(str, range(count)))
    assert "EDGES --model MODEL" in longtail("similar m", status=1).err


def test_kinds_that_names_do_not_settle(longtail):
    two_kinds("fan", "star")
    assert "choose one with --kind" in longtail("similar z.csv", status=1).err
    assert "'fan', 'star'" in longtail("similar z.csv --kind moon", status=1).err
    assert "\nfan:0," in longtail("similar z.csv --no-bipartite").out
    two_kinds("http://a", "https://a")
    assert "\nhttp://a:0," in longtail("similar z.csv").out


@pytest.mark.parametrize(
    "text", ["10\n3\n10\n", "id\n3\n\n10\n", "age,source\n1,3\n2,10\n", ",movie\n0,3\n1,10\n"]
)
def test_sources_from_a_file(text, longtail):
    write_node_vectors("z.npz", IDS, VECTORS)
    Path("some.csv").write_text(text)
    typed = longtail("similar z.npz --sources 10,003,3,4")
    assert "2 id(s) ('003', '4') are not known" in typed.err
    assert table(typed.out)["source"].unique().tolist() == ["3", "10"]
    assert longtail("similar z.npz --sources some.csv").out == typed.out


TITLES = ['"Al" Smith', "Apollo 13 (1995)", "Matrix, The (1999)", "[REC] (2007)", "film:7"]


def chosen_titles(longtail, sources):
    ids = [*(f"film:{title}" for title in [*TITLES, "7", "Matrix"]), "user:7"]
    write_node_vectors("z.npz", np.array(ids, object), VECTORS[: len(ids)])
    run = longtail("similar z.npz -k 1 --sources", Path(sources))  # A path is not split.
    assert "not known" not in run.err
    return table(run.out)["source"].tolist()


def test_typed_sources_with_spaces_commas_and_kinds(longtail):
    for title in TITLES:
        assert chosen_titles(longtail, title) == [title]
    assert chosen_titles(longtail, "film:Matrix, The (1999)") == [TITLES[2]]
    assert chosen_titles(longtail, '"Matrix, The (1999)", film:Apollo 13 (1995)') == TITLES[1:3]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(TITLES[1:4]),
        "\r\n\r\n".join(TITLES[3:0:-1]),
        pd.DataFrame({"Film": TITLES[1:4]}).to_csv(index=False),
        pd.DataFrame({"id": [f"film:{each}" for each in TITLES[1:4]], "age": 1}).to_csv(),
    ],
)
def test_listed_sources_with_spaces_commas_and_kinds(text, longtail):
    Path("parts").mkdir()
    Path("parts/some.txt").write_text(text)
    assert chosen_titles(longtail, "parts/some.txt") == TITLES[1:4]
    Path("parts/a.txt").write_text("\n".join(text.splitlines()[:2]))
    assert chosen_titles(longtail, "parts") == TITLES[1:4]


def test_an_integer_source_with_its_kind(longtail):
    two_kinds("user", "movieId")
    found = table(longtail("similar z.csv --sources movieId:1,2").out)
    assert found["source"].unique().tolist() == ["1", "2"]


def test_a_first_source_is_not_lost_as_a_header(longtail):
    write_node_vectors("z.npz", np.array(["-a", "ann", "u1", "u2"], object), VECTORS[:4])
    Path("some.txt").write_text("ann\nu1\nu2\n")
    found = table(longtail("similar z.npz --sources some.txt").out)
    assert found["source"].unique().tolist() == ["ann", "u1", "u2"]
    assert "'-a" in set(found["destination"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("z.npy -o z.ids.csv", "also an input"),
        ("z.npy --sources edges.csv -o edges.csv", "also an input"),
        ("z.npy -o o.npy", "format of o.npy is unknown"),
        ("z.npy --sources absent.csv", "--sources: there is no file 'absent.csv'"),
        ("z.npy --sources ,", "give ids"),
        ("z.npy --sources bare.csv", "no list of known ids (3, 10, 17, ...)"),
        ("edges.csv --model z.npy", "z.npy is not a saved model"),
        ("z.npy --undirected", "--undirected is for edges"),
        ("z.npy --kind item", "of one kind"),
        ("z.npy --bipartite", "needs ids of two kinds"),
        ("short.npy", "short.ids.csv has 1 ids, but short.npy has 23 rows"),
        ("gap.csv", "column 'x' is all empty"),
        ("edges.csv", "pass a --model"),
        ("bare.csv", "pass a --model"),
        ("ratings.csv", "pass a --model"),
    ],
)
def test_refusals(arguments, cause, longtail):
    write_node_vectors("z.npy", IDS, VECTORS)
    np.save("short.npy", VECTORS)
    Path("short.ids.csv").write_text("id\n1\n")
    Path("gap.csv").write_text("id,x,y\n1,,2\n2,,3\n")
    for name, header in (("edges", "src,dst\n"), ("bare", ""), ("ratings", "userId,Id\n")):
        Path(f"{name}.csv").write_text(header + "3,10\n3,17\n10,17\n")
    assert cause in longtail("similar", arguments, status=1).err
