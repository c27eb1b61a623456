"""Updates among threads, forks and signals."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import longtail as lt
from longtail.hashing.occupancy import Occupancy
from longtail.models import guard
from models.recommender import WIDTH

DAYS, ROWS = 8, 600
WAIT = 60  # Only a failure takes this long.


def ids_of(day):
    return np.arange(ROWS // 2) + day * ROWS


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """On each day, half of the rows pass to new ids and hold the day's number, as the bias does."""
    paths = [tmp_path_factory.mktemp("days") / str(day) for day in range(DAYS)]
    table = lt.SlotTable(ROWS)
    parts = {name: lt.nn.HashedEmbedding(table, WIDTH) for name in "ab"}
    parts["both"] = lt.nn.EmbeddingCollection(dict(parts))
    for day, path in enumerate(paths):
        table.remove(ids_of(day - 1))
        rows, _ = table.insert(ids_of(day))
        for name in "ab":
            parts[name].weight.detach()[rows] = day + 1
        parts["bias"] = np.full(ROWS, day + 1)
        lt.save_model(parts, path, metadata={"day": day}, since=paths[day - 1] if day else None)
    return paths


EVERYONE = np.concatenate([ids_of(day) for day in range(DAYS)])


def day_in(*outputs):
    day = int(outputs[0].max()) - 1
    for out in outputs:
        assert (out == (day + 1) * np.isin(EVERYONE, ids_of(day))[:, None]).all()
    return day


def whole_request(model):
    with model:
        first = model["a"](EVERYONE)
        time.sleep(0)
        with model:
            day = day_in(first, model["b"](EVERYONE))
        assert (model["bias"] == day + 1).all()
        assert model.metadata["day"] == day
    return day


@pytest.fixture
def slowly(monkeypatch):
    """Calls a function in the middle of an update, after the rows and before the keys."""

    def install(function):
        reassign = Occupancy.reassign

        def interrupted(table, *change):
            if table.capacity == ROWS:
                function()
            reassign(table, *change)

        monkeypatch.setattr(Occupancy, "reassign", interrupted)

    return install


@pytest.mark.parametrize("mmap", [False, True])
def test_a_request_sees_all_of_an_update_or_none(days, slowly, mmap):
    model, stop = lt.load_model(days[0], mmap=mmap), threading.Event()
    layer, both = model["a"], model["both"]
    requests = [
        lambda: day_in(layer(EVERYONE)),
        lambda: day_in(*both(dict.fromkeys("ab", EVERYONE)).values()),
        lambda: whole_request(model),
    ]
    started = threading.Barrier(len(requests) + 1)

    def serve(request):
        try:
            seen = [request()]
        finally:
            started.wait(WAIT)
        while not stop.is_set():
            seen.append(request())
        return [*seen, request()]

    slowly(lambda: time.sleep(0.005))
    with ThreadPoolExecutor(len(requests)) as pool:
        futures = [pool.submit(serve, request) for request in requests]
        try:
            started.wait(WAIT)
            for path in days[1:]:
                model.update(path)
        finally:
            stop.set()
    for seen in (future.result() for future in futures):
        assert (seen[0], seen[-1], seen) == (0, DAYS - 1, sorted(seen))


def test_of_threads_with_one_delta_one_applies_it(days):
    model = lt.load_model(days[0])
    with ThreadPoolExecutor(4) as pool:
        errors = [f.exception() for f in [pool.submit(model.update, days[1]) for _ in range(4)]]
    assert sorted("already has" in str(error) for error in errors) == [False, True, True, True]
    assert whole_request(model) == 1


def test_update_inside_a_request_is_refused(days):
    with contextlib.ExitStack() as stack:
        model = stack.enter_context(lt.load_model(days[0]))
        with pytest.raises(ValueError, match="inside `with model:`"):
            model.update(days[1])
    model.update(days[1])


def test_a_model_inside_another_is_saved_as_of_one_moment(days, monkeypatch, tmp_path):
    model, items, guarded = lt.load_model(days[0]), Mapping.items, []

    def spy(self):
        guarded.append(self._guard.is_reading())
        return items(self)

    monkeypatch.setattr(type(model), "items", spy)
    lt.save_model({"inner": model}, tmp_path / "outer")
    assert guarded == [True]


def until_an_update_waits(model):
    deadline = time.monotonic() + WAIT
    while model._guard.entrance is model._guard.reader:
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_a_request_may_use_other_threads_while_an_update_waits(days, monkeypatch):
    monkeypatch.setattr(guard, "_FIRST_PATIENCE", 0.02)
    model = lt.load_model(days[0])
    with ThreadPoolExecutor(2) as pool:
        with model:
            update = pool.submit(model.update, days[1])
            until_an_update_waits(model)
            assert whole_request(model) == 0
            assert pool.submit(whole_request, model).result(WAIT) == 0
        update.result(WAIT)
    assert whole_request(model) == 1


def test_new_requests_queue_behind_an_update(days, monkeypatch):
    monkeypatch.setattr(guard, "_FIRST_PATIENCE", WAIT)
    model = lt.load_model(days[0])
    with ThreadPoolExecutor(2) as pool:
        with model:
            pool.submit(model.update, days[1])
            until_an_update_waits(model)
            later = pool.submit(whole_request, model)
            time.sleep(0.02)
        assert later.result(WAIT) == 1


def test_ctrl_c_waits_for_the_end_of_an_update(days, slowly):
    model = lt.load_model(days[0])
    slowly(lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.update(days[1])
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(whole_request, model).result(WAIT) == 1


def in_a_child(function):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(WAIT)
            os._exit(function())
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_finds_no_update_half_done_and_no_request_left_over(days, slowly):
    model, inside, done = lt.load_model(days[0]), threading.Event(), threading.Event()
    whole_request(model)

    def long_request():
        with model:
            inside.set()
            done.wait(WAIT)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(long_request)
        inside.wait(WAIT)
        try:
            assert in_a_child(lambda: model.update(days[1]) or whole_request(model)) == 1
        finally:
            inside.clear()
            done.set()
        slowly(lambda: (inside.set(), time.sleep(0.05)))
        pool.submit(model.update, days[1])
        inside.wait(WAIT)
        assert in_a_child(lambda: whole_request(model)) == 1
