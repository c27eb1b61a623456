"""A container's limits, on made-up cgroup files."""

import os
import sys
import types

import numpy as np
import pytest

import longtail as lt
from longtail import _limits
from longtail.runtime import capacity, threads
from support import run_python

GIB = 2**30
NO_LIMIT = 2**63 - 4096
V1 = "5:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n1:name=systemd:/docker/a\n0::/\n"


def v1(folder, quota, memory, inherited=NO_LIMIT):
    return {
        f"cpu/{folder}/cpu.cfs_quota_us": quota,
        f"cpu/{folder}/cpu.cfs_period_us": 100_000,
        f"memory/{folder}/memory.limit_in_bytes": memory,
        f"memory/{folder}/memory.stat": f"cache 0\nhierarchical_memory_limit {inherited}",
    }


def v2(folder, quota, memory):
    return {f"{folder}/cpu.max": f"{quota} 100000", f"{folder}/memory.max": memory}


@pytest.fixture
def confine(tmp_path, monkeypatch):
    """Put the process in these cgroups, on a machine of 64 cores and 256 GiB."""
    caches = [_limits.cpu_quota, _limits.memory_limit]
    caches += [capacity.machine_memory, capacity.usable_memory]
    monkeypatch.setattr(_limits, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(_limits, "_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: types.SimpleNamespace(total=256 * GIB))
    monkeypatch.setattr("psutil.swap_memory", lambda: types.SimpleNamespace(total=0))
    monkeypatch.setattr(threads, "_chosen", None)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def write(memberships, files):
        for name, text in {"memberships": memberships.strip(), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n" if text != "" else "")
        for cache in caches:
            cache.cache_clear()

    yield write
    for cache in caches:
        cache.cache_clear()


CASES = {
    "v2": ("0::/", v2(".", 200_000, 4 * GIB), 2, 4),
    "v2, part of a core": ("0::/", v2(".", 10_000, "max"), 1, 256),
    "v2, rounded up": ("0::/", v2(".", 250_000, "max"), 3, 256),
    "v2, no limits": ("0::/", v2(".", "max", "max"), 64, 256),
    "v2, above the machine": ("0::/", v2(".", 10**7, 999 * GIB), 64, 256),
    "v2, nested": ("0::/a/b:c", v2("a", 300_000, 9 * GIB) | v2("a/b:c", "max", 5 * GIB), 3, 5),
    "v2, beside another": ("0::/a", v2("a", "max", "max") | v2("b", 100_000, GIB), 64, 256),
    "v1, mounted at the top": (V1, v1(".", 200_000, 4 * GIB), 2, 4),
    "v1, nested": (V1, v1("docker", 400_000, 2 * GIB) | v1("docker/a", -1, NO_LIMIT), 4, 2),
    "v1, limited from out of sight": (V1, v1(".", -1, NO_LIMIT, 3 * GIB), 64, 3),
    "v1, no limits": (V1, v1(".", -1, NO_LIMIT), 64, 256),
    "no cgroups": ("", {}, 64, 256),
}


@pytest.mark.parametrize(("memberships", "files", "cores", "memory"), CASES.values(), ids=CASES)
def test_the_tightest_limit_holds(confine, memberships, files, cores, memory):
    confine(memberships, files)
    assert (lt.get_num_threads(), capacity.usable_memory()) == (cores, memory * GIB)
    limit = "machine has" if memory == 256 else r"container \(cgroup\) is limited to"
    with pytest.raises(ValueError, match=f"it would take 300.0 GiB, and this {limit} {memory}.0"):
        capacity.check_fits_memory(300 * GIB, "it")


def test_later_settings_count_under_a_quota(confine, monkeypatch):
    confine("0::/", v2(".", 400_000, "max"))
    for allowed, expected in ((1, 1), (64, 4), (3, 3)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, allowed=allowed: range(allowed))
        assert lt.get_num_threads() == expected
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert lt.get_num_threads() == 2
    lt.set_num_threads(9)
    assert lt.get_num_threads() == 9


def test_what_is_too_large_for_the_container_is_refused(confine):
    confine("0::/", v2(".", "max", GIB))
    with pytest.raises(ValueError, match=r"2 GiB of row pointers, and this container .* 1\.0 GiB"):
        lt.Graph.from_edges(np.array([2**28]), np.array([0]))
    with pytest.raises(ValueError, match=r"use fewer slots \(this container"):
        lt.nn.HashedEmbedding(lt.Hasher(2**23), 64)


def test_a_table_may_reach_into_swap(confine, monkeypatch):
    confine("0::/", v2(".", "max", 2**24))
    monkeypatch.setattr("psutil.swap_memory", lambda: types.SimpleNamespace(total=2**24))
    assert lt.nn.HashedEmbedding(lt.Hasher(2**17), 64).weight.nbytes == 2**25
    with pytest.raises(ValueError, match="use fewer slots"):
        lt.nn.HashedEmbedding(lt.Hasher(2**17 + 1), 64)


def test_a_container_does_not_limit_a_graphs_sources(confine, tmp_path):
    confine("0::/", v2(".", "max", GIB))
    lt.Graph.from_edges([2**28 - 1], [0], num_nodes=(2**28, 1)).save(tmp_path / "graph")
    assert lt.Graph.load(tmp_path / "graph").num_sources == 2**28
    assert lt.Graph.from_csr([0, 1], [5], num_sources=2**28).num_sources == 2**28
    with pytest.raises(ValueError, match="row pointers"):
        lt.Graph.from_csr([0, 1], [5], num_sources=2**36)


@pytest.mark.parametrize(
    ("team", "workers", "is_used"), [(64, 2, False), (4, 2, True), (8, 8, True)]
)
def test_a_torch_team_beyond_the_quota_sleeps_on(confine, monkeypatch, team, workers, is_used):
    confine("0::/", v2(".", 400_000, "max"))
    woken = []
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(get_num_threads=lambda: team))
    monkeypatch.setattr(threads, "_torch_parallel", lambda: lambda *call: woken.append(call[2]))
    assert threads.run_on_torch_team(0, 0, workers) == is_used
    assert woken == [team] * is_used


def test_a_command_holds_other_libraries_to_the_quota(confine, tmp_path):
    confine("0::/", v2(".", 100_000, "max"))
    code = f"""
import pathlib, sys
from longtail import _limits
_limits._MOUNT = pathlib.Path({str(tmp_path)!r})
_limits._MEMBERSHIPS = _limits._MOUNT / "memberships"
import longtail.cli
assert "numpy" not in sys.modules
import pyarrow
print(pyarrow.cpu_count())
"""
    assert run_python(code).stdout.split() == ["1"]
