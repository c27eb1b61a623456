"""Mapped files, and what loading and saving hold in memory."""

import json
import os
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import longtail as lt
from longtail.models import model_file, row_blocks, safetensors_file
from models.recommender import IDS, answers, build
from support import run_python

ROWS = 1 << 15


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def large(hasher, dtype=torch.float32):
    layer = lt.nn.HashedEmbedding(hasher, 64, dtype=dtype)
    if isinstance(hasher, lt.SlotTable):
        hasher.insert(np.arange(ROWS))
    return {"rows": layer, "odd": np.ones(3, np.uint8), "also odd": np.ones(3)}


def peak_of(function):
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_nothing_holds_a_table_twice(monkeypatch, dtype):
    monkeypatch.setattr(row_blocks, "_BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(row_blocks, "get_num_threads", lambda: 1)
    parts = large(lt.Hasher(ROWS), dtype)
    size = parts["rows"].weight.nbytes
    assert peak_of(lambda: lt.save_model(parts, "0")) < size / 4
    assert size < peak_of(lambda: lt.load_model("0")) < 1.2 * size
    assert peak_of(lambda: lt.load_model("0", mmap=True)) < size / 4
    parts["rows"].weight.detach()[::4] += 1
    assert peak_of(lambda: lt.save_model(parts, "1", since="0")) < size / 2


@pytest.mark.parametrize("mmap", [False, True])
def test_large_tables_start_on_cache_lines(mmap):
    types = torch.float32, torch.float32, torch.bfloat16, torch.bfloat16
    tables = {
        f"{n}é\n": lt.nn.HashedEmbedding(lt.SlotTable(1301 + n), 7, dtype=dtype)
        for n, dtype in enumerate(types)
    }
    others = {f"0{kind}": np.ones(n % 5 + 1, kind) for n, kind in enumerate("?bBhHeiIfqQd")}
    for size in (1, 20):
        lt.save_model(tables | others, "model", metadata={"é": "x" * size})
        model = lt.load_model("model", mmap=mmap)
        assert set(model) == {*tables, *others}
        assert [model[name].weight.ctypes.data % 64 for name in tables] == [0] * 4
    lt.save_model(parts := {"a": tables["0é\n"], "a.spacer": np.ones(1, np.float32)}, "model")
    assert set(lt.load_model("model", mmap=mmap)) == set(parts)


def test_a_file_larger_than_memory_is_mapped():
    size = 2 * (psutil.virtual_memory().total + psutil.swap_memory().total)
    text = json.dumps({"x": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    Path("holes").write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate("holes", 8 + len(text) + size)
    with closing(safetensors_file.SafetensorsFile("holes")) as source:
        os.remove("holes")
        source.read_header()
        assert source.mapped(source.find_tensors())["x"][size - 1] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_update_copies_only_its_own_pages_and_leaves_the_file():
    lt.save_model(parts := large(lt.SlotTable(ROWS)), "0")
    before = Path("0").read_bytes()
    parts["rows"].weight.detach()[[5, 20_000]] += 1
    lt.save_model(parts, "1", since="0")
    model = lt.load_model("0", mmap=True)
    model.update("1")
    np.testing.assert_array_equal(model["rows"].weight, parts["rows"].weight.detach())
    (mapping,) = (m for m in psutil.Process().memory_maps() if m.path == os.path.realpath("0"))
    assert 0 < mapping.anonymous <= 4 * os.sysconf("SC_PAGE_SIZE") < mapping.rss
    assert Path("0").read_bytes() == before


def test_a_mapped_model_outlives_its_files_name():
    lt.save_model(build(), "model")
    model, expected = lt.load_model("model", mmap=True), answers(lt.load_model("model"))
    lt.save_model({}, "model")
    assert answers(model) == expected


def test_threads_that_come_first_together_build_one_index():
    lt.save_model(parts := large(lt.SlotTable(ROWS)), "model")
    table = lt.load_model("model", mmap=True)["rows"].hasher
    assert isinstance(table, lt.SlotTable)
    assert "_occupancy" not in vars(table)
    with ThreadPoolExecutor(4) as pool:
        for rows in pool.map(table.lookup, [IDS] * 8):
            np.testing.assert_array_equal(rows, parts["rows"].hasher.lookup(IDS))
    assert type(table) is lt.SlotTable


def test_what_a_mapped_file_has_checked_and_when(monkeypatch):
    monkeypatch.setattr(model_file, "_BYTES_CHECKED_WHEN_MAPPED", 1000)
    lt.save_model(parts := large(lt.SlotTable(ROWS)), "model")
    sound = Path("model").read_bytes()

    def damaged(values):
        at = sound.index(values.tobytes())
        Path("damaged").unlink(missing_ok=True)
        Path("damaged").write_bytes(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
        with pytest.raises(ValueError, match="checksum"):
            lt.load_model("damaged")
        return lt.load_model("damaged", mmap=True)

    with pytest.raises(ValueError, match=r"^damaged is a damaged model: its checksum"):
        damaged(parts["also odd"])
    model = damaged(np.arange(500, 505))
    for _ in range(2):
        with pytest.raises(ValueError, match=r"^damaged is a damaged model: its checksum"):
            model["rows"](IDS)
    weight = parts["rows"].weight.detach().numpy()
    assert (damaged(weight[7])["rows"].weight != weight).sum() == 1
    Path("short").write_bytes(sound[:-5000])
    with pytest.raises(ValueError, match="short is not a whole saved model"):
        lt.load_model("short", mmap=True)


def test_serving_needs_no_torch_and_saving_works_at_exit():
    lt.save_model(parts := build(), "0", quantize="int8")
    parts["head"].bias.detach().fill_(3)
    lt.save_model(parts, "1", since="0")
    code = """
import atexit, sys, numpy as np, longtail as lt
model = lt.load_model("0", mmap=True)
model.update("1")
atexit.register(lt.save_model, {"x": np.ones(1 << 20)}, "last")
print(model["head.bias"].tolist(), {"torch", "pyarrow"} & set(sys.modules))
"""
    assert run_python(code).stdout.strip() == "[3.0, 3.0] set()"
    assert lt.load_model("last")["x"].sum() == 1 << 20
