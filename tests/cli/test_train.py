import gzip
import json
import shutil
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from pyarrow import csv
from scipy import sparse

import longtail as lt
from longtail.workflows import large_arrays, layerwise
from longtail.workflows.train.learner import Learner
from longtail.workflows.train.splits import choose_splits
from support import run_python

NODES, CLASSES = 120, ["=cat", "dog", "émeu"]
FILES = "edges.csv --features nodes.csv --labels nodes.csv --undirected"
ARRAYS = "--features x.npy --labels y.npy"


@pytest.fixture(autouse=True)
def graph(tmp_path, monkeypatch):
    """Three communities, whose own features are noisy. The last ten nodes have no label."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    y = np.arange(NODES) % 3
    x = (np.eye(3)[y] + rng.normal(0, 0.5, (NODES, 3))) * [1, 100, 0.01] + [0, 1e4, 0]
    src = np.repeat(np.arange(NODES), 4)
    dst = (src + 3 * rng.integers(1, NODES // 3, src.size)) % NODES
    edges = np.stack([src, dst], axis=1)
    np.savetxt("edges.csv", edges, "%d", ",", header="src,dst", comments="")
    labels = [CLASSES[label] for label in y[:-10]] + [""] * 10
    rows = [f"{i},{a},{b},{c},{labels[i]}" for i, (a, b, c) in enumerate(x.astype("f").tolist())]
    Path("nodes.csv").write_text("\n".join(["id,a,b,c,label", *rows]), encoding="utf-8")
    np.save("x.npy", x.astype("f"))
    np.save("y.npy", np.append(y[:-10], [-1] * 10))
    return edges, x, y


def weights(path):
    model = lt.load_model(path)
    return {**model["encoder"]._saved().tensors, "head": model["head.weight"]}


def planetoid(real_data, name):
    files = (real_data / name / file for file in ("edges.csv", "features.npz", "nodes.csv"))
    return [
        word for pair in zip(("", "--features", "--labels"), files, strict=True) for word in pair
    ]


def test_cora_reaches_its_accuracy_with_the_defaults(longtail, real_data):
    files, accuracies = planetoid(real_data, "cora"), []
    for seed in range(5):
        done = json.loads(longtail("train", *files, "-o m --json --seed", seed).out)
        accuracies.append(done["metrics"]["test"]["accuracy"])
        losses = [epoch["val_loss"] for epoch in done["epochs"]]
        assert done["best_epoch"] == np.argmin(losses) + 1
        assert len(losses) == min(done["best_epoch"] + 100, 500)
        # NumPy's run of the saved model gives what torch gave in that epoch.
        assert done["metrics"]["val"]["loss"] == pytest.approx(min(losses), abs=1e-5)
    assert np.mean(accuracies) >= 0.80
    longtail("embed", *files[:4], "--model m --predict -o p.npy")
    nodes = csv.read_csv(files[-1])
    is_right = np.load("p.npy").argmax(axis=1) == nodes["label"].to_numpy()
    assert is_right[nodes["split"].to_numpy() == "test"].mean() == accuracies[-1]


@pytest.mark.parametrize(
    ("folder", "files", "flags", "nodes"),
    [
        ("cora_raw", ["cora.cites", "cora.content.gz", "cora.content.gz"], "--undirected", 2708),
        ("tolokers", ["tolokers.npz"], "--undirected --split 3", 11758),
        (
            "musae_facebook",
            ["facebook_edges.csv", "facebook.json", "facebook_target.csv"],
            "--undirected --label-column page_type",
            22470,
        ),
        ("snap_astroph", ["ca-AstroPh.txt"], "--labels few.csv", 18772),
        ("mtx_caltech36", ["socfb-Caltech36.mtx"], "--labels few.csv", 769),
    ],
)
def test_real_graphs_as_they_lie(longtail, real_data, folder, files, flags, nodes):
    Path("few.csv").write_text("id,label\n" + "".join(f"{i},{i % 2}\n" for i in range(1, 700)))
    named = zip(("", "--features", "--labels"), files, strict=False)
    words = [word for flag, file in named for word in (flag, real_data / folder / file)]
    longtail("train", *words, flags, "--epochs 1 -o m")
    longtail("embed", *words[:4], "--model m -o z.npy")
    assert np.load("z.npy").shape == (nodes, 64)
    assert np.load("z.npy").std(axis=0).all()


@pytest.mark.parametrize("flags", ["", "--fanouts 3,3 --batch-size 32"])
def test_unlabelled_nodes_get_their_classes(longtail, graph, flags):
    done = longtail("train", FILES, flags, "--epochs 40 -o m")
    assert [line.split()[:2] for line in done.out.splitlines()[1:]] == [
        ["train", "66"], ["val", "23"], ["test", "21"]
    ]  # fmt: skip
    longtail("embed edges.csv --features nodes.csv --model m --predict -o p.npz")
    assert np.load("p.npz")["label"][-10:].tolist() == [CLASSES[y] for y in graph[2][-10:]]
    longtail("embed edges.csv --features nodes.csv --model m --predict -o p.csv")
    table = csv.read_csv("p.csv")
    assert table.column_names == ["id", "label", *(f"p_{name}" for name in CLASSES)]
    assert table["label"][-3:].to_pylist() == ["'=cat", "dog", "émeu"]
    np.testing.assert_allclose(table["p_dog"], np.load("p.npz")["probability"][:, 1], rtol=1e-6)


@pytest.mark.parametrize(
    "flags",
    [
        "--model gcn --jk max --fanouts -1,-1",
        "--model gat --heads 2 --norm none",
        "--model gin --jk cat --act tanh",
        "--norm batch --act gelu --jk last",
    ],
)
def test_each_model_learns_and_embeds_alike_in_little_memory(longtail, monkeypatch, graph, flags):
    done = json.loads(longtail("train", FILES, flags, "--dropout 0.2 --epochs 20 --json -o m").out)
    assert done["metrics"]["test"]["accuracy"] > 0.9
    best = done["epochs"][done["best_epoch"] - 1]  # torch's figure, against the saved model's.
    assert done["metrics"]["val"]["loss"] == pytest.approx(best["val_loss"], abs=1e-5)
    command = "embed edges.csv --features x.npy --model m"
    longtail(command, "-o whole.npy")
    monkeypatch.setattr(large_arrays, "_LARGEST_IN_MEMORY", 1000)
    monkeypatch.setattr(large_arrays, "_VALUES_IN_A_CHUNK", 1000)
    monkeypatch.setattr(layerwise, "_BYTES_IN_A_BLOCK", 40_000)
    with lt.profile() as profile:
        longtail(command, "-o parts.npy")
    assert len(profile.calls) > 10 or "--model" not in flags  # SAGEConv needs no blocks.
    np.testing.assert_allclose(np.load("parts.npy"), np.load("whole.npy"), 1e-4, 1e-4)


def test_a_checkpoint_of_another_model_is_of_version_2(longtail, monkeypatch):
    for flags, version in (("", 1), ("--act tanh", 2)):
        with monkeypatch.context() as patches:
            interrupt_after(patches, 1)
            longtail("train", FILES, flags, "--checkpoint-every 0 --restart -o m", status=130)
        assert lt.load_model("m.checkpoint").metadata["version"] == version


def test_a_model_remembers_how_to_read_a_new_graph(longtail):
    Path("new.csv").write_text("src,dst,w\nann,bob,2\nbob,cy,3\n")
    Path("who.csv").write_text("note,C,id,b,a\nx,0,ann,9000,1\ny,.1,bob,1e4,2\nz,0,cy,1e4,3\n")
    lines = Path("edges.csv").read_text().split()
    Path("edges.csv").write_text("\n".join([lines[0] + ",w", *(f"{e},2" for e in lines[1:])]))
    flags = "--directed --reverse --weight-column w --epochs 2 -o m"
    longtail("train edges.csv --features nodes.csv --labels nodes.csv", flags)
    done = longtail("embed new.csv --features who.csv --model m -o z.npy")
    assert "As in training: --directed --reverse --weight-column w" in done.err
    model, x = lt.load_model("m"), np.array([[1, 9000, 0], [2, 1e4, 0.1], [3, 1e4, 0]])
    np.testing.assert_allclose(model["scaling.mean"], np.load("x.npy").mean(0, "d"))
    np.testing.assert_allclose(model["scaling.deviation"], np.load("x.npy").std(0, "d"))
    x = (x - model["scaling.mean"]) / model["scaling.deviation"]
    expected = model["encoder"](x, lt.Graph.from_edges([1, 2], [0, 1], weights=[2, 3]))
    np.testing.assert_allclose(np.load("z.npy"), expected, atol=1e-4)
    done = longtail("embed new.csv --features who.csv --model m --no-reverse -o z.npy")
    assert "warning: the model was trained with --reverse" in done.err


def test_bags_of_ids_may_be_narrower_or_wider_later(longtail):
    def write(extra):
        Path("x.json").write_text(json.dumps({i: [i % 3, *extra] for i in range(NODES)}))

    write([20])
    longtail("train edges.csv --undirected --features x.json --labels y.npy --epochs 2 -o m")
    write([])
    narrower = longtail("embed edges.csv --features x.json --model m -o -")
    write([21])
    wider = longtail("embed edges.csv --features x.json --model m -o -")
    assert narrower.out == wider.out
    assert "120 feature ids above 20" in wider.err


def interrupt_after(monkeypatch, count):
    step, taken = Learner.step, []

    def limited(*arguments):
        if len(taken) == count:
            raise KeyboardInterrupt
        taken.append(None)
        return step(*arguments)

    monkeypatch.setattr(Learner, "step", limited)


@pytest.mark.parametrize(
    "flags",
    [
        "--epochs 20",
        "--epochs 7 --batch-size 24",
        "--epochs 7 --batch-size 24 --model gat --heads 2 --norm batch",
    ],
)
def test_an_interrupted_run_ends_with_the_same_model(longtail, monkeypatch, flags):
    whole = longtail("train", FILES, flags, "--json -o whole")
    for _ in range(2):
        with monkeypatch.context() as patches:
            interrupt_after(patches, 8)
            longtail("train", FILES, flags, "--checkpoint-every 0 -o m", status=130)
    assert not Path("m").exists()
    with monkeypatch.context() as patches:
        interrupt_after(patches, 5)  # Enough only if the first 16 steps are not taken again.
        assert longtail("train", FILES, flags, "--json -o m").out == whole.out
    np.testing.assert_equal(weights("m"), weights("whole"))
    assert not list(Path().glob("*.checkpoint"))


def test_another_runs_checkpoint_is_refused_and_kept(longtail, monkeypatch):
    with monkeypatch.context() as patches:
        interrupt_after(patches, 2)
        longtail("train", FILES, "--checkpoint-every 0 -o m", status=130)
    assert "--lr 0.01" in longtail("train", FILES, "--lr 0.1 -o m", status=1).err
    assert "in --model sage." in longtail("train", FILES, "--model gat -o m", status=1).err
    assert "--act relu" in longtail("train", FILES, "--act elu -o m", status=1).err
    other = FILES.replace("undirected", "directed")
    assert "differs in the edges" in longtail("train", other, "-o m", status=1).err
    saved = lt.load_model("m.checkpoint")
    lt.save_model(saved, "m.checkpoint", metadata={**saved.metadata, "version": 4})
    assert "upgrade" in longtail("train", FILES, "-o m", status=1).err
    Path("m.checkpoint").write_bytes(b"cut short")
    assert "--restart" in longtail("train", FILES, "-o m", status=1).err
    longtail("train", FILES, "--restart --epochs 1 -o m")


@pytest.mark.parametrize("flags", ["", "--fanouts 3,3"])
def test_the_last_graph_layer_can_give_the_classes(longtail, monkeypatch, flags):
    command = f"train {FILES} --output-layer graph --aggr gcn --epochs 20 {flags}"
    done = json.loads(longtail(command, "--json -o whole").out)
    assert done["metrics"]["test"]["accuracy"] > 0.8
    for output in ("scores.npy", "p.npy --predict"):
        longtail("embed edges.csv --features nodes.csv --model whole -o", output)
    odds = np.exp(np.load("scores.npy"), dtype=float)
    np.testing.assert_allclose(np.load("p.npy"), odds / odds.sum(axis=1)[:, None], atol=1e-6)
    with monkeypatch.context() as patches:
        interrupt_after(patches, 2)
        longtail(command, "--checkpoint-every 0 -o m", status=130)
    assert lt.load_model("m.checkpoint").metadata["version"] == 3
    assert "--output-layer graph" in longtail(command, "--output-layer linear -o m", status=1).err
    longtail(command, "-o m")
    np.testing.assert_equal(weights("m"), weights("whole"))


def test_an_ogb_folder_and_a_saved_graph_give_the_same_model(longtail, graph):
    edges, x, y = graph
    parts = dict(zip(("train", "valid", "test"), np.split(np.arange(NODES), 3), strict=True))
    files = {"raw/edge": edges, "raw/node-feat": x.astype("f"), "raw/node-label": y}
    files |= {"raw/num-node-list": [NODES], "raw/num-edge-list": [len(edges)]}
    for name, values in (files | {f"split/time/{k}": v for k, v in parts.items()}).items():
        Path("ogb", name).parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(f"ogb/{name}.csv.gz", "wt") as file:
            np.savetxt(file, values, "%.9g", ",")
    longtail("train ogb --undirected --epochs 3 -o first")
    lt.io.read_graph("ogb", directed=False).graph.save("graph")
    masks = {f"{name}_mask": np.isin(np.arange(NODES), ids) for name, ids in parts.items()}
    np.savez("y.npz", labels=y, **masks)
    longtail("train graph --features x.npy --labels y.npz --epochs 3 -o second")
    np.testing.assert_equal(weights("first"), weights("second"))
    longtail("embed ogb --model first -o a.npy")
    longtail("embed graph --features x.npy --model first -o b.npy")
    np.testing.assert_allclose(np.load("a.npy"), np.load("b.npy"), atol=1e-5)
    done = longtail("embed graph --features x.npy --model first --reverse -o -", status=1)
    assert "leave out --reverse" in done.err


@pytest.mark.parametrize(("dtype", "scale"), [("f4", "none"), ("f2", "columns")])
def test_mapped_features_are_never_copied_whole(longtail, monkeypatch, dtype, scale):
    nodes, rng = 20_000, np.random.default_rng(0)
    lt.Graph.from_edges(*rng.integers(nodes, size=(2, 4 * nodes)), num_nodes=nodes).save("graph")
    np.save("x.npy", rng.random((nodes, 256), "f").astype(dtype))
    np.save("y.npy", np.where(np.arange(nodes) < 100, np.arange(nodes) % 3, -1))
    flags = f"--scale {scale} --fanouts 2,2 --batch-size 32 --epochs 1 -o m"
    longtail("train graph", ARRAYS, flags)
    longtail("embed graph --features x.npy --model m -o in-memory.npy")
    monkeypatch.setattr(large_arrays, "_LARGEST_IN_MEMORY", 1 << 20)
    monkeypatch.setattr(large_arrays, "_VALUES_IN_A_CHUNK", 1 << 15)
    monkeypatch.setattr("longtail.io.features._VALUES_CHECKED_AT_ONCE", 1 << 15)
    for warm in (False, True):  # Compiling takes memory too.
        if warm:
            tracemalloc.start()
        longtail("train graph", ARRAYS, flags)
        longtail("embed graph --features x.npy --model m -o spilled.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < nodes * 64 * 4  # Below even one layer's output, a quarter of the features.
    np.testing.assert_allclose(np.load("spilled.npy"), np.load("in-memory.npy"), atol=1e-4)


def test_sparse_dense_and_mapped_features_give_one_result(longtail):
    x = np.random.default_rng(0).poisson(0.1, (NODES, 30))
    np.save("x.npy", x)
    np.savez("dense.npz", x=x.astype(np.float16))
    sparse.save_npz("sparse.npz", sparse.csr_array(x))
    for scale in ("", "--scale columns"):
        longtail("train edges.csv --undirected", ARRAYS, scale, "--epochs 2 -o m")
        assert lt.load_model("m").metadata["scaling"] == ("columns" if scale else "rows")
        for name in ("x.npy", "dense.npz", "sparse.npz"):
            longtail(f"embed edges.csv --model m --features {name} -o z-{name}.npy")
            np.testing.assert_allclose(np.load(f"z-{name}.npy"), np.load("z-x.npy.npy"), atol=1e-5)


def test_a_graph_sage_saved_from_python(longtail, graph):
    model = lt.nn.GraphSAGE(3, 64, 2, update="mlp").eval()
    lt.save_model({"net": model}, "m")
    np.save("x.npy", x := np.random.default_rng(0).random((NODES, 3)))
    command = "embed edges.csv --directed --features x.npy --model m -o z.npy"
    longtail(command)
    expected = model.inference(x.astype("f"), lt.Graph.from_edges(*graph[0].T))
    np.testing.assert_allclose(np.load("z.npy"), expected, atol=1e-5)
    assert "longtail train" in longtail(command, "--predict", status=1).err


def test_a_model_of_the_first_version_predicts_without_torch(graph):
    shutil.copy(Path(__file__).with_name("classifier-v1.safetensors"), "m")
    run_python("""
import sys
sys.modules["torch"] = None
from longtail.cli.main import main
sys.exit(main("embed edges.csv --features nodes.csv --model m --predict -o p.npz".split()))
""")
    assert np.load("p.npz")["label"].tolist() == [CLASSES[y] for y in graph[2]]


def test_a_sum_over_samples_is_warned_of(longtail):
    for flags, is_warned in (("--fanouts 2,2", True), ("--fanouts -1,-1", False), ("", False)):
        done = longtail("train", FILES, flags, "--aggr sum --epochs 1 -o m")
        assert ("sums over sampled neighbours" in done.err) == is_warned


def test_training_says_that_it_needs_torch(longtail, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install '.[torch]'" in longtail("train", FILES, "-o m", status=1).err


@pytest.mark.parametrize("flags", ["", "--val-share 0 --test-share 0"])
def test_the_plot_shows_the_saved_epoch(longtail, flags):
    done = json.loads(longtail("train", FILES, flags, "--epochs 5 --json --plot c.svg -o m").out)
    assert f"saved: epoch {done['best_epoch']}" in Path("c.svg").read_text()
    assert ("validation" in Path("c.svg").read_text()) == (not flags)
    assert done["best_epoch"] == 5 or not flags


def test_drawn_splits_divide_every_class_alike():
    labels = np.array([0] * 100 + [1] * 10 + [2] + [-1] * 5)
    splits, other = (choose_splits(labels, {}, 0.2, 0.1, seed) for seed in (0, 1))
    counts = [np.bincount(labels[nodes]).tolist() for nodes in splits.values()]
    assert counts == [[70, 7, 1], [20, 2], [10, 1]]
    assert sorted(np.concatenate(list(splits.values()))) == list(range(111))
    assert splits["val"].tolist() != other["val"].tolist()
    splits = choose_splits(labels, {"test": np.arange(50)}, 0.2, 0.1, 0)
    assert [len(nodes) for nodes in splits.values()] == [49, 12, 50]
    with pytest.raises(ValueError, match="both the train and the test"):
        choose_splits(labels, {"train": np.arange(9), "test": np.arange(8, 20)}, 0.2, 0.1, 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o m", "--labels"),
        ("--labels nodes.csv -o nodes.csv", "also an input"),
        ("--labels y.npy -o -", "standard output"),
        ("--labels y.npy -o m.png --plot m.png", "its own file"),
        ("--labels y.npy -o m --plot c.txt", ".png"),
        ("--labels y.npy -o m --fanouts 5,x", "--fanouts"),
        ("--labels y.npy -o m --fanouts 5 --layers 2", "one for each layer"),
        ("--labels y.npy -o m --fanouts 5 --full-batch", "--full-batch"),
        ("--labels y.npy -o m --dropout 1", "--dropout"),
        ("--labels y.npy -o m --lr nan", "--lr"),
        ("--labels y.npy -o m --lr 1e30", "lower --lr"),
        ("--labels y.npy -o m --aggr lstm", "mean, gcn, sum"),
        ("--labels y.npy -o m --model pna", "sage, gcn, gat, gin"),
        ("--labels y.npy -o m --model gat --aggr mean", "--aggr is for --model sage"),
        ("--labels y.npy -o m --heads 2", "--heads is for --model gat"),
        ("--labels y.npy -o m --model gat --heads 5", "--hidden 64"),
        ("--labels y.npy -o m --model gat --weight-column w", "leave out --weight-column"),
        ("--labels y.npy -o m --model gin --hidden 999999", "GiB"),
        ("--labels y.npy -o m --jk lstm", "last, cat, max"),
        ("--labels y.npy -o m --val-share .5 --test-share .5", "no nodes"),
        ("--labels y.npy -o m --hidden 99999999", "GiB"),
        ("--labels nodes.csv --label-column id --by-row -o m", "--label-column"),
        ("--output-layer none -o m", "--output-layer is 'none'"),
        ("--output-layer graph --jk cat -o m", "without --jk"),
        ("--output-layer graph --model gin -o m", "as narrow as the classes"),
        ("--output-layer graph --task regress -o m", "for --task classify"),
    ],
)
def test_refusals_write_nothing(longtail, flags, message):
    before = set(Path().iterdir())
    assert message in longtail("train edges.csv --undirected", flags, status=1).err
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model m -o z.npy", "pass --features"),
        ("--model m --features y.npy -o z.npy", "takes 3 features a node, but there are 1"),
        ("--model m --features x.npy -o m", "also an input"),
        ("--model m --dims 8 -o z.npy", "--dims"),
        ("--model x.npy -o z.npy", "x.npy is not a saved model"),
        ("--predict -o z.npy", "--model"),
    ],
)
def test_embed_refusals(longtail, flags, message):
    shutil.copy(Path(__file__).with_name("classifier-v1.safetensors"), "m")
    assert message in longtail("embed edges.csv", flags, status=1).err
