"""From finding the NPU to the C calls, and which kernels a call is given to."""

import contextlib
import os
import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

import longtail as lt
from ascendc.inputs import graph_of, normal
from ascendc.modelled import modelled_npu, new_ascendc, toolkit_of
from ascendc.stand_in import Model
from longtail.backends import discovery
from longtail.backends import npu as npu_module
from longtail.backends.ascendc import cann
from longtail.hashing import reference
from longtail.runtime.choice import chosen
from support import ROOT

IDS = torch.arange(5)
COMPILE = ["aclrtcCreateProg", "aclrtcCompileProg", "aclrtcGetBinDataSize", "aclrtcGetBinData"]
COMPILE += ["aclrtcDestroyProg"]
LOAD = ["aclrtBinaryLoadFromData", "aclrtBinaryGetFunction"]
LAUNCH = ["aclrtKernelArgsInit", *["aclrtKernelArgsAppend"] * 6, "aclrtKernelArgsFinalize"]
LAUNCH += ["aclrtLaunchKernelWithConfig"]


def calls_of_a_hash(ascendc):
    with modelled_npu("910B", ascendc=ascendc), lt.use_backend("ascendc"):
        assert lt.Hasher(9)(IDS).tolist() == reference.slots(IDS.numpy(), 9).tolist()
        return ascendc.hardware.calls()


def test_a_kernel_is_compiled_once_for_each_toolkit_and_loaded_once(tmp_path, monkeypatch):
    monkeypatch.setenv("LONGTAIL_CACHE_DIR", str(tmp_path))
    first = new_ascendc("910B")
    assert calls_of_a_hash(first) == COMPILE + LOAD + LAUNCH
    assert calls_of_a_hash(first) == LAUNCH

    def as_in_a_new_process():
        return calls_of_a_hash(new_ascendc("910B", hardware=first.hardware))

    assert as_in_a_new_process() == LOAD + LAUNCH
    (entry,) = tmp_path.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert as_in_a_new_process() == COMPILE + LOAD + LAUNCH
    os.utime(first.hardware.library, ns=(0, 0))  # As after an upgrade of CANN.
    assert as_in_a_new_process() == COMPILE + LOAD + LAUNCH


def test_a_compile_error_gives_the_compilers_words(npu):
    with pytest.raises(
        RuntimeError, match=r"(?s)cannot compile bad\.asc for dav-.*undeclared_name"
    ):
        cann.installed().compile("bad.asc", "int a = undeclared_name;", npu.chip.architecture)
    assert "aclrtcDestroyProg" in npu.ascendc.hardware.calls()


def test_a_failed_call_gives_the_runtimes_words(npu):
    with (
        mock.patch.object(type(npu.ascendc), "stream", return_value=5),
        pytest.raises(RuntimeError, match=r"aclrtLaunchKernelWithConfig failed.*unknown stream"),
    ):
        lt.Hasher(9)(IDS)


def test_a_missing_toolkit_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    with pytest.raises(ImportError, match=r"set_env\.sh"):
        cann.installed()
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    with pytest.raises(ImportError, match=r"libascendcl\.so, of CANN 9"):
        cann.installed()


def test_opening_asks_torch_npu_for_the_chip_and_for_each_launchs_stream():
    hardware, events = Model("950", 6), []
    device = SimpleNamespace(type="npu")

    @contextlib.contextmanager
    def current(chosen_device):
        events.append("enter")
        yield
        events.append("exit")

    def stream(chosen_device):
        events.append("stream")
        return SimpleNamespace(npu_stream=hardware.stream)

    torch_npu = SimpleNamespace(
        get_device_name=lambda _: "Ascend950PR_9599", device=current, current_stream=stream
    )
    with toolkit_of(hardware), mock.patch.object(torch, "npu", torch_npu, create=True):
        with mock.patch.object(torch, "device", return_value=device):
            on = discovery.open_device("npu:0")
        assert (on.ascendc.chip.name, on.ascendc.chip.vector_cores) == ("950", 6)
        assert on.triton is None  # NVIDIA's, which this environment may have, does not count.
        slots = torch.zeros(5, dtype=torch.int32)
        hardware.own([(values.data_ptr(), values.nbytes) for values in (IDS, slots)])
        events.clear()
        for _ in range(2):
            on.ascendc.hash_column("fmix64", 0, 9, IDS, None, slots)
    assert slots.tolist() == reference.slots(IDS.numpy(), 9).tolist()
    assert events == ["enter", "stream", "exit"] * 2


def test_triton_is_the_default_and_runs_what_ascendc_lacks():
    with modelled_npu("910B", has_triton=True), lt.profile() as profile:
        graph, table = graph_of([1, 2])[0], normal(9, 2)
        layer, weights = lt.nn.HashedEmbeddingBag(lt.Hasher(9), 2), normal(3).requires_grad_()
        first = layer(IDS[None])
        with lt.use_backend("ascendc"):
            torch.testing.assert_close(layer(IDS[None]), first)  # Its plan follows the choice.
            lt.Hasher(9, recipe="murmur3")(IDS)
            lt.Graph.from_edges(IDS, IDS)
            x = table[:2].requires_grad_()
            lt.aggregate(graph, x, edge_weights=weights).sum().backward()
        lt.Hasher(9)(IDS)
    assert [(call.name, call.backend) for call in profile.calls if call.backend != "cpu"] == [
        ("embedding_bag", "triton"),
        ("embedding_bag", "ascendc"),
        ("hash", "triton"),
        ("Graph.from_edges", "torch"),
        ("aggregate", "ascendc"),
        ("aggregate backward", "ascendc+triton"),
        ("hash", "triton"),
    ]
    assert "ascendc+triton" in str(profile)


def test_without_triton_each_refusal_names_the_way_out(npu):
    weight = normal(9, 2).requires_grad_()
    weight.grad = torch.ones(9, 2)
    graph, weights = graph_of([1, 2])[0], normal(3).requires_grad_()
    for call, words in [
        (lambda: lt.Hasher(9, recipe="murmur3")(IDS), "'murmur3' has no Ascend C kernel"),
        (lt.optim.SGD([weight], lr=1).step, r"lt\.optim has no Ascend C kernel"),
        (lt.aggregate(graph, normal(2, 2), edge_weights=weights).sum().backward, "edges' or"),
        (lambda: lt.attention(graph, normal(2, 1, 2), normal(2, 1), normal(2, 1)), "attention has"),
    ]:
        with pytest.raises(ImportError, match=f"{words}.*ascend-triton]' in a clone"):
            call()
    with pytest.raises(ValueError, match="'spark' does not run on npu:0"):
        lt.Hasher(9, recipe="spark")(IDS)
    with lt.use_backend("triton"), pytest.raises(ImportError, match=r'use_backend\("ascendc"\)'):
        lt.Hasher(9)(IDS)


def test_a_private_format_is_refused(npu):
    with (
        mock.patch.object(type(npu), "format_of", return_value=29),
        pytest.raises(ValueError, match=r"FRACTAL_NZ.*npu_format_cast\(ids, 2\)"),
    ):
        lt.Hasher(9)(IDS)


def test_huaweis_triton_is_told_from_nvidias():
    with mock.patch("importlib.util.find_spec", lambda name: name):
        assert npu_module.has_triton()
    with mock.patch("importlib.util.find_spec", lambda name: name == "triton"):
        assert not npu_module.has_triton()


def test_the_choice_holds_in_other_threads_as_a_backward_pass_needs():
    seen = []
    with lt.use_backend("ascendc"):
        (thread := threading.Thread(target=lambda: seen.append(chosen().name))).start()
        thread.join()
    assert [*seen, chosen().name] == ["ascendc", "triton"]


def test_blocks_may_end_in_any_order_and_be_used_again():
    outer, inner = lt.use_backend("ascendc"), lt.use_backend("ascendc", mixed=True)
    with outer:
        assert chosen() is outer._choice
        inner.__exit__()
        assert chosen() is outer._choice
    with outer:
        assert chosen() is outer._choice
    assert chosen().name == "triton"


def test_a_block_inside_a_compiled_function_holds():
    def slots(ids):
        with lt.use_backend("ascendc"):
            return lt.Hasher(9)(ids)

    with modelled_npu("950"), lt.profile() as profile:
        torch.compile(slots, backend="aot_eager")(IDS)
    assert ([call.backend for call in profile.calls], chosen().name) == (["ascendc"], "triton")


def test_the_choice_leaves_the_cpu_alone_and_refuses_unknown_names():
    with lt.use_backend("ascendc"), lt.profile() as profile:
        lt.Hasher(9)(np.arange(3))
    assert [call.backend for call in profile.calls] == ["cpu"]
    with pytest.raises(ValueError, match="'triton' or 'ascendc', not 'ascend'"):
        lt.use_backend("ascend")
    with pytest.raises(ValueError, match="mixed is an option of 'ascendc'"):
        lt.use_backend("triton", mixed=True)


def test_the_manuals_training_step_runs_in_ascendc_alone(npu):
    page, names = (ROOT / "docs" / "ascend.md").read_text(), {}
    with lt.use_backend("triton"):
        exec(page.partition("```python\n")[2].partition("```")[0], names)
    ran = {call.name: call.backend for call in names["profile"].calls}
    assert ran == dict.fromkeys(
        ["embedding_bag", "sage", "sage backward", "embedding backward"], "ascendc"
    )
