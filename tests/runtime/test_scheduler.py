import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from longtail.runtime import arguments, scheduler, threads
from longtail.runtime.kernel import kernel
from longtail.runtime.tiling import Plan, plan
from support import run_python


@kernel
def visit(start, stop, worker, visits, tiles, workers):
    for i in range(start, stop):
        visits[i] += 1
        tiles[i], workers[i] = start, worker


def assert_visits_once(tiling):
    visits, tiles, workers = np.zeros((3, tiling.size), np.int64)
    visit.run(tiling, visits, tiles, workers)
    assert (visits == 1).all()
    assert (tiles == np.arange(tiling.size) // tiling.tile * tiling.tile).all()
    assert (workers < tiling.workers).all()


@pytest.fixture(params=["torch's team", "own pool"])
def team(request, monkeypatch):
    import torch  # noqa: F401

    if request.param == "own pool":
        monkeypatch.setattr(threads, "run_on_torch_team", lambda *_: False)


@given(st.builds(Plan, st.integers(0, 5000), st.integers(1, 300), st.integers(1, 5), st.booleans()))
def test_every_item_is_visited_once(team, tiling):
    assert_visits_once(tiling)


@pytest.mark.parametrize("queued", [False, True])
def test_work_resumes_after_each_pause(team, monkeypatch, queued):
    monkeypatch.setattr(scheduler, "_SLICE_NS", 0)
    assert_visits_once(Plan(10_001, 10, 2, queued))


def test_many_python_threads_at_once(team):
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(assert_visits_once, [Plan(20_000, 100, 2, True)] * 200))


def test_small_work_starts_no_thread():
    before = threading.active_count()
    assert plan(1000, item_ns=1, item_bytes=8, cores=64).workers == 1
    assert_visits_once(plan(1000, item_ns=1, align=10, cores=64))
    assert threading.active_count() == before


def test_a_plan_fits_its_buffer_and_grows_with_the_work():
    tiling = plan(100_001, item_ns=2, item_bytes=24, align=8, buffer_bytes=1000, cores=48)
    assert (tiling.tile, tiling.workers, tiling.tiles) == (40, 5, 2501)
    assert plan(10**9, item_ns=2, item_bytes=24, cores=48).workers == 48


def test_default_threads_follow_affinity_and_omp_num_threads(monkeypatch):
    monkeypatch.setattr(threads, "_chosen", None)
    monkeypatch.setattr("longtail._limits.cpu_quota", lambda: None)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 3, 4, 9}, raising=False)
    for setting, expected in {"": 4, "2": 2, "3,1": 3, "99": 4, "0": 4, "many": 4}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert lt.get_num_threads() == expected


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (1.5, TypeError), (True, TypeError)])
def test_a_bad_thread_count_is_refused(n, error):
    with pytest.raises(error, match="n must be"):
        lt.set_num_threads(n)


FORKING = """
import multiprocessing, numpy as np, torch
def work(_=None):
    import longtail as lt
    lt.set_num_threads(2)
    return int(lt.Hasher(1000)(np.arange(1 << 20)).sum())
def in_children(method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        return pool.map_async(work, range(2)).get(60)
if __name__ == "__main__":
    torch.set_num_threads(2)
    torch.ones(1 << 22).exp()
    before_import = in_children("fork")
    assert [work()] * 2 == before_import == in_children("fork") == in_children("spawn")
"""


def test_forked_and_spawned_workers_after_openmp_has_run(tmp_path):
    (tmp_path / "main.py").write_text(FORKING)
    run_python(f"import runpy; runpy.run_path({str(tmp_path / 'main.py')!r}, run_name='__main__')")


INTERRUPTED = """
import os, signal, threading, numpy as np
from longtail.runtime.kernel import kernel
from longtail.runtime.tiling import Plan
@kernel
def count(start, stop, worker, done):
    done[16 * worker] += 1
done = np.zeros(32, np.int64)
count.run(Plan(2, 1, 2, True), done)
def interrupt_once_running():
    while done.sum() <= 2:
        threading.Event().wait(0.01)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt_once_running, daemon=True).start()
try:
    count.run(Plan(10**15, 1, 2, True), done)
except KeyboardInterrupt:
    stopped_at = done.sum()
    threading.Event().wait(0.15)
    print(done.sum() == stopped_at > 2)
"""


def test_ctrl_c_stops_an_endless_call_and_its_workers():
    assert run_python(INTERRUPTED, timeout=60).stdout.strip() == "True"


def test_arguments_are_packed_as_words_and_told_apart_by_type():
    values = np.zeros(3, np.int32)
    kinds, words = arguments.pack((values, (-1, np.uint64(2**63)), None, True, 1.5))
    one_and_a_half = int(np.float64(1.5).view(np.uint64))
    expected = [values.ctypes.data, 2**64 - 1, 2**63, 0, 1, one_and_a_half]
    assert np.frombuffer(words, np.uint64).tolist() == expected
    assert arguments.pack((values[1:], (5, np.uint64(0)), None, False, 0.0))[0] == kinds
    others = [(values,), (values.view(np.float32),), (values.view(">i4"),), ((1,), 2), ((1, 2),)]
    assert len({arguments.pack(other)[0] for other in others}) == len(others)


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (np.zeros(4)[::2], BufferError),
        (np.frombuffer(bytes(17), np.float64, 2, 1), BufferError),
        (tuple(range(200)), BufferError),
        ("text", TypeError),
    ],
)
def test_what_a_kernel_cannot_take_is_refused(value, error):
    with pytest.raises(error):
        arguments.pack((1, (value,), 2))
