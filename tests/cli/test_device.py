"""A `--device` that cannot be used is refused before any file is touched."""

import builtins
import importlib.util
import os
import sys
from types import SimpleNamespace

import pytest
import torch

from longtail.runtime import dispatch
from support import run_python

# Neither the inputs nor the output's folder exist, so touching one would give another message.
COMMANDS = [
    "embed absent.csv -o nowhere/z.npy",
    "embed absent.csv --model absent --predict -o nowhere/p.csv",
    "recommend absent.csv --model absent -o nowhere/top.csv",
    "similar absent.npy -o nowhere/top.csv",
    "train absent.csv --labels absent.npy --restart -o nowhere/m",
]


@pytest.fixture
def refusal(longtail, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A GPU that another test opened would be remembered.
    monkeypatch.setattr(dispatch, "open_device", dispatch.open_device.__wrapped__)

    def message(name):
        (found,) = {longtail(command, "--device", name, status=1).err for command in COMMANDS}
        assert found.endswith("pass --device cpu\n")
        assert found.count("\n") == 1
        assert not os.listdir()
        return found

    return message


@pytest.fixture
def pretend(monkeypatch):
    def machine(gpus=0, cuda="13.0", hip=None, capability=(9, 0)):
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Some GPU")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)

    return machine


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "CUDA", "cuda:-1"])
def test_a_bad_name(refusal, name):
    assert f"must be cpu, cuda, npu or one like cuda:1, not '{name}'" in refusal(name)


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"cuda": None}, "is built for the CPU only; install a CUDA build of torch"),
        ({"cuda": None, "hip": "7.0", "gpus": 2}, "is built for AMD's GPUs"),
        ({}, "torch finds no NVIDIA GPU; check CUDA_VISIBLE_DEVICES"),
        ({"gpus": 1}, "there is no device cuda:1: torch finds 1 of that kind, numbered from 0"),
        ({"gpus": 2, "capability": (7, 5)}, "compute capability 8.0 or more"),
    ],
)
def test_no_such_gpu(refusal, pretend, machine, cause):
    pretend(**machine)
    assert cause in refusal("cuda:1")


@pytest.mark.parametrize(
    ("name", "advice"), [("cuda", "run pip install '.[cuda]'"), ("npu:0", "follow the steps")]
)
def test_no_torch(refusal, monkeypatch, name, advice):
    monkeypatch.setitem(sys.modules, "torch", None)
    cause = f"there is no device {name}: torch is not installed; {advice}"
    assert cause in refusal(name)


def test_a_broken_torch_is_not_called_absent(refusal, monkeypatch):
    def load(name, *rest, original=builtins.__import__, **options):
        if name == "torch":
            raise ImportError("libcudnn.so.9: cannot open shared object file")
        return original(name, *rest, **options)

    monkeypatch.setattr(builtins, "__import__", load)
    assert "torch does not load (libcudnn.so.9" in refusal("cuda")


def test_no_triton(refusal, pretend, monkeypatch):
    pretend(gpus=1)
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "triton" else find(n))
    assert "cuda:0 needs Triton; run pip install '.[cuda]' in a clone" in refusal("cuda:0")


def test_no_npu(refusal, monkeypatch):
    monkeypatch.delattr(torch, "npu", raising=False)
    assert "torch has not loaded torch_npu; follow the steps in docs/ascend.md" in refusal("npu")
    monkeypatch.setattr(torch, "npu", SimpleNamespace(is_available=bool), raising=False)
    assert "torch finds no NPU; check `npu-smi info`" in refusal("npu")


def test_an_npu_without_huaweis_triton(refusal, monkeypatch):
    from longtail.backends import npu

    chip = npu.Npu(torch.device("cpu"), "npu:0", "Ascend910B1")
    monkeypatch.setattr(npu, "has_triton", bool)
    monkeypatch.setattr(dispatch, "backend_named", lambda name: chip)
    assert "Triton is not installed; run pip install '.[ascend-triton]'" in refusal("npu")


def test_torchrun_is_refused_before_the_ranks_meet(refusal, pretend, monkeypatch):
    pretend(gpus=2)
    for name, value in {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "2", "RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.distributed, "init_process_group", pytest.fail)
    assert "run one process without torchrun" in refusal("cuda")


def test_the_cpu_does_not_load_torch(tmp_path):
    (tmp_path / "edges.csv").write_text("src,dst\n0,1\n1,0\n")
    run_python(f"""
import os, sys
from longtail.cli.main import main
os.chdir({str(tmp_path)!r})
assert main("embed edges.csv --device cpu -o z.csv".split()) == 0
assert "torch" not in sys.modules
""")
