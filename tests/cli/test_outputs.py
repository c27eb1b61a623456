"""What the commands do when an output cannot or must not be written."""

import os
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from longtail.io import node_output, read_table
from longtail.io.prediction_output import write_classes, write_numbers
from longtail.runtime import capacity
from longtail.workflows import large_arrays
from longtail.workflows.figures import save_figure

FORMATS = ["z.npy", "z.npz", "z.csv.zst", "z.parquet"]
TRAIN = "train e.npy --directed --labels y.npy --epochs 1 -o m"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ring():
    np.save("e.npy", [np.arange(1000), np.roll(np.arange(1000), 1)])
    np.save("y.npy", np.arange(1000) % 2)


@contextmanager
def no_room(name):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="File too large") as caught:  # noqa: PT012
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (caught.value.filename, os.listdir()) == (name, [])


@pytest.mark.parametrize("name", FORMATS)
def test_a_failed_write_names_the_output(name):
    arrays = np.arange(99), np.ones((99, 99), np.float32)
    node_output.write_node_vectors("-", *(each[:1] for each in arrays))  # Compiles, with room.
    with no_room(name):
        node_output.write_node_vectors(name, *arrays)


def test_a_failed_plot_or_spill_names_its_place(monkeypatch):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    with no_room("p.pdf"):
        save_figure(figure, "p.pdf")
    monkeypatch.setattr(large_arrays, "_LARGEST_IN_MEMORY", 0)
    with no_room(os.getcwd()):
        large_arrays.allocate(99, 99, ".")


@pytest.mark.parametrize("name", FORMATS)
def test_values_that_are_not_finite_are_never_written(name, monkeypatch):
    monkeypatch.setattr(node_output, "_BYTES_IN_A_CHUNK", 16)
    ids, values = np.array(list("abcde"), object), np.ones((5, 2), np.float32)
    values[3:, 1] = np.inf, np.nan
    with pytest.raises(ValueError, match="embedding of node 'd' is not finite"):
        node_output.write_node_vectors(name, ids, values)
    with pytest.raises(ValueError, match="prediction of node 'd' is not finite"):
        write_classes(name, ids, values, ["x", "y"], lambda chances: chances > 0.5)
    with pytest.raises(ValueError, match="prediction of node 'd' is not finite"):
        write_numbers(name, ids, values, ["x", "y"])
    assert not os.listdir()


def test_weights_that_are_not_finite_are_never_saved(longtail, ring, monkeypatch):
    def spoil(optimizer):
        optimizer.param_groups[0]["params"][0].data[0] = np.nan

    monkeypatch.setattr(pytest.importorskip("torch").optim.Adam, "step", spoil)
    assert "became nan" in longtail(TRAIN, "--val-share 0", status=1).err
    assert not list(Path().glob("m*"))


def test_one_long_id_is_refused_in_npz_and_cuts_a_tables_chunk(monkeypatch):
    monkeypatch.setattr(node_output, "_BYTES_IN_A_CHUNK", 1 << 16)
    ids, values = np.arange(3000).astype(str).astype(object), np.ones((3000, 1), np.float32)
    ids[[5, 6]] = "x" * 100_000, "y" * 100_000
    with pytest.raises(ValueError, match=r"100,000 characters.*\.parquet or \.csv"):
        node_output.write_node_vectors("z.npz", ids, values)
    assert [rows.stop for rows in node_output._chunks(ids, 12)] == [5, 6, 3000]
    node_output.write_node_vectors("z.parquet", ids, values)
    assert read_table("z.parquet")["id"].to_pylist() == ids.tolist()


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("embed e.npy --directed -o z.npy --dims 500", "--dims"),
        (f"embed e.npy --directed -o z.npy --dims {10**400}", "--dims"),
        (f"{TRAIN} --hidden 64", "--sampled"),  # Its weights alone would fit.
        (f"{TRAIN} --layers {2**70}", "--layers"),
        (f"demo --clicks {10**400}", "--clicks"),
    ],
    ids=lambda text: text[:50],
)
def test_work_beyond_the_memory_is_refused(longtail, ring, monkeypatch, command, flag):
    if command.startswith("train"):
        pytest.importorskip("torch")
    monkeypatch.setattr(capacity, "usable_memory", lambda: 3 << 19)
    message = longtail(command, status=1).err.splitlines()[-1]
    assert "GiB" in message
    assert flag in message
