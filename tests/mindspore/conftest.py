import mindspore
import pytest
from mindspore.graph.api import _pynative_executor


@pytest.fixture(autouse=True)
def fresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MindSpore writes a report there of each failed compilation.
    mindspore.set_seed(0)
    yield
    _pynative_executor.clear_res()  # After an error, MindSpore thinks that it is still in `grad`.
    mindspore.set_context(mode=mindspore.PYNATIVE_MODE)


@pytest.fixture(params=["PyNative", "graph"])
def mode(request):
    if request.param == "graph":
        mindspore.set_context(mode=mindspore.GRAPH_MODE)
    return request.param
