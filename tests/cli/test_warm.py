"""tests/warm does the same for every kind of layer, which takes much longer."""

import logging
import platform

import pytest

import longtail as lt
from longtail.runtime import cache, native
from support import run_python
from warming import fill, serve

REQUESTS = """
import numpy as np, pandas as pd, polars as pl
users = lt.load_model({path!r})["users"]
for ids in ([7], ["ann", None], [2**63 + 5, 1], np.arange(300, dtype=np.int32),
            pd.Series(["bo", "cy"] * 9, dtype="category"), pl.Series(["di"] * 999)):
    assert users(ids).shape == (len(ids), 4)
"""


def test_a_warmed_service_compiles_and_writes_nothing(tmp_path):
    users = lt.nn.HashedEmbedding(lt.SlotTable(64), 4)
    users.hasher.insert([7, 1])
    lt.save_model({"users": users}, path := tmp_path / "model")
    fill(folder := tmp_path / "new" / "kernels", path, "--max-size", "1000")
    assert serve(folder, REQUESTS.format(path=str(path))) == ""


def test_a_kernel_that_is_compiled_is_named_in_the_log(caplog):
    with caplog.at_level(logging.DEBUG, "longtail"):
        native.load("the key", lambda: native.parse(""), keep=False)
    assert "Not in the cache: 'the key'" in caplog.text


def test_a_cache_that_cannot_be_filled_is_an_error(longtail, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LONGTAIL_CACHE_DIR", str(tmp_path / "file"))
    assert "Not a directory" in longtail("warm model", status=1).err

    monkeypatch.setenv("LONGTAIL_CACHE_DIR", str(tmp_path))
    cache._path("key").mkdir(parents=True)
    with pytest.raises(OSError, match=r"1 kernel\(s\) could not be stored"), cache.filling():
        cache.write("key", b"code")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86's levels")
def test_a_target_beyond_this_processor_is_refused():
    code = """
import llvmlite.binding as llvm
features = llvm.get_host_cpu_features()
features["avx512f"] = False
llvm.get_host_cpu_features = lambda: features
try:
    import longtail.runtime.host
except ValueError as error:
    print(error)
"""
    said = run_python(code, env={"NUMBA_CPU_NAME": "x86-64-v4"}).stdout
    assert "NUMBA_CPU_NAME is x86-64-v4, but this processor lacks avx" in said


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86's levels")
def test_a_target_gets_no_instruction_that_only_this_processor_has():
    """Numba optimises for this processor's features, whatever the name."""
    code = """
import numpy as np
from longtail.runtime.kernel import kernel
@kernel
def double(start, stop, worker, x):
    for i in range(start, stop):
        x[i] += x[i]
print(double.assembly(np.ones(1, np.float32)))
"""
    assembly = run_python(code, env={"NUMBA_CPU_NAME": "x86-64-v2"}).stdout
    assert "\taddps" in assembly
    assert "\tv" not in assembly  # As all of AVX's start.
