"""A table's keys, rows, gradients and optimizer state change together or not at all."""

import copy
import gc
import signal
import sys
import threading
import weakref
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)
from torch.distributed._composable import checkpoint as composable_checkpoint
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.utils.checkpoint import checkpoint

import longtail as lt
from longtail.runtime.concurrency import uninterrupted
from support import is_torch_before, run_python

CAPACITY, EVERYONE = 4, list(range(8))
IDS = st.lists(st.sampled_from(EVERYONE), min_size=1, max_size=6)
LAYERS, LINES = st.sampled_from([0, 1]), st.none() | st.integers(0, 500)


@contextmanager
def ctrl_c_at(line):
    """A real signal, as our code reaches its `line`th line."""
    seen = iter(range(10**9))

    def trace(frame, event, argument):
        if event == "line" and next(seen) == line:
            signal.raise_signal(signal.SIGINT)
        return trace if "longtail" in frame.f_globals.get("__name__", "") else None

    try:
        with suppress(KeyboardInterrupt):
            sys.settrace(None if line is None else trace)
            yield
    finally:
        sys.settrace(None)


@dataclass
class Row:
    """One id's, in one layer."""

    value: float = 0
    gradient: float | None = None
    momentum: float = 0


class Tables(RuleBasedStateMachine):
    """Two layers on one table, against a dict of ids in the order that they were last seen."""

    @initialize(store_grad=st.booleans())
    def build(self, store_grad):
        self.table = lt.SlotTable(CAPACITY, evict="lru")
        options = {"mode": "sum", "init_std": 0, "dtype": torch.float64}
        self.layers = [lt.nn.HashedEmbeddingBag(self.table, 1, **options) for _ in "ab"]
        self.model = torch.nn.ModuleList(self.layers)
        self.optimizer = lt.optim.SGD(self.model.parameters(), 1, 0.5, store_grad=store_grad)
        self.known, self.losses, self.capacity = {}, [], CAPACITY
        self.save()

    def admit(self, ids):
        newcomers = [i for i in dict.fromkeys(ids) if i not in self.known]
        leaving = max(0, len(self.known) + len(newcomers) - self.capacity)
        for i in [i for i in self.known if i not in ids][:leaving]:
            del self.known[i]
        for i in ids:
            self.known[i] = self.known.pop(i, None) or (Row(), Row())

    @rule(ids=IDS, line=LINES)
    def insert(self, ids, line):
        clock = self.table._occupancy.clock
        with suppress(ValueError), ctrl_c_at(line):
            self.table.insert(ids)
        fits, is_done = len(set(ids)) <= self.capacity, self.table._occupancy.clock != clock
        assert is_done == fits or (fits and line is not None)
        if is_done:
            self.admit(ids)

    @rule(ids=IDS, line=LINES)
    def remove(self, ids, line):
        with ctrl_c_at(line):
            self.table.remove(ids)
        is_done = self.table.lookup(ids).max() < 0
        assert is_done or line is not None
        if is_done:
            self.known = {i: rows for i, rows in self.known.items() if i not in ids}

    @precondition(lambda self: self.capacity < len(EVERYONE) - 2)
    @rule(at=LAYERS, line=LINES)
    def resize(self, at, line):
        with ctrl_c_at(line):
            self.layers[at].resize(self.capacity + 1)
        if self.table.capacity > self.capacity or line is None:
            self.capacity += 1
            self.save()

    @rule(ids=IDS.filter(lambda ids: len(set(ids)) <= CAPACITY), at=LAYERS, learns=st.booleans())
    def forward(self, ids, at, learns):
        factors = torch.ones(1, len(ids), dtype=torch.float64, requires_grad=learns)
        loss = self.layers[at]([ids], per_sample_weights=factors).sum()
        self.admit(ids)
        rows = [self.known[i][at] for i in ids]
        self.losses.append((loss, factors, rows, [row.value for row in rows]))
        assert loss.item() == pytest.approx(sum(row.value for row in rows))

    @precondition(lambda self: self.losses)
    @rule(which=st.integers(0, 9))
    def backward(self, which):
        loss, factors, rows, seen = self.losses.pop(which % len(self.losses))
        loss.backward()
        for row in rows:  # An evicted id's Row is no longer in the dict.
            row.gradient = (row.gradient or 0) + 1
        assert not factors.requires_grad or factors.grad[0].tolist() == pytest.approx(seen)

    @rule(line=LINES)
    def step(self, line):
        def counts():
            return [state["step"] for state in self.optimizer.state.values() if state]

        before = counts()
        with ctrl_c_at(line):
            self.optimizer.step()
        if counts() != before:
            self.optimizer.zero_grad()
            for row in (row for rows in self.known.values() for row in rows):
                if row.gradient is not None:
                    row.momentum = 0.5 * row.momentum + row.gradient
                    row.value, row.gradient = row.value - row.momentum, None

    @rule()
    def save(self):
        self.saved = copy.deepcopy(
            (self.model.state_dict(), self.optimizer.state_dict(), self.known)
        )

    @rule(optimizer_first=st.booleans())
    def reload(self, optimizer_first):
        *states, self.known = copy.deepcopy(self.saved)
        self.optimizer.zero_grad()
        pairs = list(zip((self.model, self.optimizer), states, strict=True))
        for part, state in pairs[:: -1 if optimizer_first else 1]:
            part.load_state_dict(state)
        self.losses.clear()
        for row in (row for rows in self.known.values() for row in rows):
            row.gradient = None

    @rule(line=LINES)
    def reload_one_layer(self, line):
        """The other's ids keep their values. So does the optimizer's state, once it has stepped."""
        self.optimizer.zero_grad()
        self.optimizer.step()
        self.losses.clear()
        saved, _, known = copy.deepcopy(self.saved)
        index = self.table._occupancy.index
        with ctrl_c_at(line):
            self.layers[0].load_state_dict({k[2:]: v for k, v in saved.items() if k[0] == "0"})
        if self.table._occupancy.index is not index:
            values = {i: rows[0].value for i, rows in known.items()}
            self.known = {i: self.known.get(i) or (Row(), Row()) for i in known}
            for i, (first, _) in self.known.items():
                first.value = values[i]
        for row in (row for rows in self.known.values() for row in rows):
            row.gradient = None

    @rule(
        name=st.sampled_from(["weight", "hasher", "table.ids", "table.counts", "table.capacity"]),
        is_missing=st.booleans(),
    )
    def refuse_a_load(self, name, is_missing):
        state = {k[2:]: v for k, v in self.saved[0].items() if k[0] == "0"}
        state[name] = torch.ones(CAPACITY, 2)
        if is_missing:
            del state[name]
        with pytest.raises((ValueError, RuntimeError)):
            self.layers[0].load_state_dict(state)

    @invariant()
    def agrees_with_the_dict(self):
        rows = self.table.lookup(EVERYONE)
        assert set(np.flatnonzero(rows >= 0)) == set(self.known)
        assert len(set(rows[rows >= 0])) == len(self.known) == len(self.table)
        for at, layer in enumerate(self.layers):
            expected = np.zeros((2, self.capacity))
            for i, both in self.known.items():
                expected[:, rows[i]] = both[at].value, both[at].momentum
            state = self.optimizer.state.get(layer.weight, {})
            momentum = state.get("momentum_buffer", torch.zeros(self.capacity, 1))
            np.testing.assert_allclose(torch.cat([layer.weight.detach(), momentum], 1).T, expected)


TestTables = Tables.TestCase
TestTables.settings = settings(max_examples=60, stateful_step_count=40)


def keyed(capacity=9, **options):
    return lt.nn.HashedEmbeddingBag(lt.SlotTable(capacity, **options), 3, mode="sum")


@pytest.mark.parametrize("evict", ["lru", "lfu"])
def test_ctrl_c_at_every_line_of_an_insertion(evict):
    start = keyed(3, min_count=2, evict=evict)
    start([[1, 1, 2, 2, 3, 3, 4]])
    start.weight.data += 1
    finished = copy.deepcopy(start)
    finished([[4, 5, 5, 6]])
    found = set()
    for line in range(600):
        layer = copy.deepcopy(start)
        with ctrl_c_at(line):
            layer.hasher.insert([4, 5, 5, 6])
        whole = finished if layer.hasher.lookup([4]) >= 0 else start
        torch.testing.assert_close(layer.state_dict(), whole.state_dict(), rtol=0, atol=0)
        found.add(whole)
    assert found == {start, finished}


def test_every_handler_waits_and_is_put_back():
    events = []
    before = signal.signal(signal.SIGUSR1, handler := lambda *_: events.append("handler"))
    try:
        with uninterrupted():
            with uninterrupted():
                signal.raise_signal(signal.SIGUSR1)
            events.append("end")
        assert events == ["end", "handler"]
        assert signal.getsignal(signal.SIGUSR1) is handler
    finally:
        signal.signal(signal.SIGUSR1, before)


@contextmanager
def in_threads(work, count):
    stop, errors = threading.Event(), []

    def loop():
        try:
            while not stop.is_set():
                work()
        except Exception as error:
            errors.append(error)

    threads, interval = (
        [threading.Thread(target=loop) for _ in range(count)],
        sys.getswitchinterval(),
    )
    sys.setswitchinterval(1e-5)
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
        sys.setswitchinterval(interval)
    assert errors == []


def test_threads_that_serve_see_a_reload_whole():
    ids, states, served = torch.arange(5000), [], []
    for order in (ids, ids.flip(0)):  # The same vectors, on other rows.
        layer = keyed(len(ids))
        layer.weight.data[layer.hasher.insert(order)[0]] = order[:, None].float()
        states.append(copy.deepcopy(layer.state_dict()))
    layer.eval()
    with in_threads(lambda: served.append(layer(ids[:100, None])[:, 0].tolist()), 2):
        for turn in range(60):
            layer.load_state_dict(states[turn % 2])
    assert {tuple(values) for values in served} == {tuple(range(100))}


@pytest.mark.parametrize("store_grad", [True, False])
def test_threads_that_train_and_evict_never_mix_two_ids(store_grad):
    layer = lt.nn.HashedEmbeddingBag(lt.SlotTable(16, evict="lru"), 64, mode="sum", init_std=0)
    optimizer = lt.optim.SGD(layer.parameters(), 1, store_grad=store_grad)

    def train():  # Id i has a gradient in column i alone.
        ids = torch.randint(64, (6, 1))
        out = layer(ids)
        assert not out.detach().scatter(1, ids, 0).any()
        out.gather(1, ids).sum().backward()
        optimizer.step()

    with in_threads(train, 3):
        for _ in range(150):
            train()


def test_a_child_finds_a_table_whole_and_free():
    code = """
import itertools, os, signal, threading, torch, longtail as lt
torch.set_num_threads(1)
layer = lt.nn.HashedEmbedding(lt.SlotTable(30_000, evict="lru"), 2)
optimizer = lt.optim.SGD(layer.parameters(), store_grad=False)
# Drawn beforehand: torch's generator has a lock of its own.
batches = itertools.cycle([torch.randperm(60_000)[:20_000] for _ in range(3)])
def work():
    ids = next(batches)
    lt.Hasher(9).for_field("a")(ids)
    layer(ids).sum().backward()
    optimizer.step()
def loop():
    while True:
        work()
work(), work()
threading.Thread(target=loop, daemon=True).start()
for _ in range(12):
    threading.Event().wait(0.007)
    if not (child := os.fork()):
        signal.alarm(60)
        ids = layer.hasher.export()["ids"]
        is_whole = layer.hasher.lookup(ids).tolist() == list(range(len(ids)))
        work()
        os._exit(not is_whole)
    print(os.waitpid(child, 0)[1], flush=True)
os._exit(0)
"""
    assert run_python(code).stdout.split() == ["0"] * 12


def test_a_maximums_gradient_uses_the_rows_that_it_saw():
    layer = lt.nn.HashedEmbeddingBag(lt.SlotTable(3, evict="lru"), 1, mode="max", init_std=0)
    layer([[1, 2, 3]])
    layer.weight.data[:, 0] = torch.tensor([5.0, 1, 7])
    loss = layer([[1, 2]]).sum()
    layer([[2, 3, 4]])  # Evicts the winner.
    loss.backward()
    assert not layer.weight.grad.to_dense().any()


def test_another_use_of_an_evicted_row_is_an_error():
    layer = keyed(1, evict="lru")
    loss = layer([[1]]).sum() + layer.weight.square().sum()
    layer([[2]])
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_torchs_optimizer_learns_of_evictions_before_its_first_step():
    layer, other = keyed(2, evict="lru"), keyed(2)
    first, resumed = (torch.optim.SparseAdam(m.parameters()) for m in (other, layer))
    other([[1, 2]]).sum().backward()
    first.step()
    resumed.load_state_dict(first.state_dict())
    layer.hasher.insert([1, 2])
    layer.hasher.insert([3])
    resumed.step()
    assert resumed.state[layer.weight]["exp_avg"].any(1).tolist() == [False, True]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_a_call_as_it_was(reentrant):
    def gradients(run):
        torch.manual_seed(0)
        layer, scale = keyed(min_count=2), torch.ones(3, requires_grad=True)
        for _ in range(2):  # The second call admits id 1, which the first saw as missing.
            outs = [run(lambda s, i=ids: s * layer([i]), scale) for ids in ([1, 2, 2], [1, 3])]
            sum(outs).square().sum().backward()
        return scale.grad, layer.weight.grad.to_dense(), layer.state_dict()

    found = gradients(lambda function, scale: checkpoint(function, scale, use_reentrant=reentrant))
    torch.testing.assert_close(found, gradients(lambda function, scale: function(scale)))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("mode", ["sum", "max"])
def test_checkpointing_repeats_a_call_whose_rows_were_evicted(reentrant, mode):
    def trained(run):
        torch.manual_seed(0)
        layer = lt.nn.HashedEmbeddingBag(lt.SlotTable(5, evict="lfu"), 3, mode=mode)
        scale = torch.ones(3, requires_grad=True)
        optimizer = lt.optim.SGD([scale, layer.weight], 0.05)
        for towers in torch.randint(30, (8, 3, 2, 2)):
            optimizer.zero_grad()
            sum(
                run(lambda s, i=i: (s * layer(i)).sin(), scale) for i in towers
            ).square().sum().backward()
            optimizer.step()
        return scale, layer.state_dict()

    found = trained(lambda function, scale: checkpoint(function, scale, use_reentrant=reentrant))
    torch.testing.assert_close(found, trained(lambda function, scale: function(scale)))


def test_checkpointing_remembers_the_calls_whose_graphs_live():
    layer, scale = keyed(99, min_count=2), torch.ones(3, requires_grad=True)

    def run(ids):
        return checkpoint(lambda s: s * layer([ids]), scale, use_reentrant=True).sum()

    with torch.no_grad():
        run([0])
    sum(run([i]) for i in range(40)).backward()
    assert layer.hasher.export()["counts"].tolist() == [2]
    with pytest.raises(ValueError, match="activation checkpointing"):
        (run([50]) + run([50])).backward()  # The second call admits it.


def test_composable_checkpointing_never_repeats_an_earlier_steps_call():
    layer, head = keyed(2, evict="lru"), torch.nn.Linear(3, 1)
    model, ids = torch.nn.Sequential(layer, head), torch.tensor([[1]])
    checkpoint(model, ids, use_reentrant=False).sum().backward()
    layer([[2]]), layer([[3]])
    model.zero_grad()
    loss = composable_checkpoint(model)(ids).sum()
    if is_torch_before(2, 8):
        with pytest.raises(ValueError, match=r"torch 2\.8 or later"):
            loss.backward()
    else:
        rows = layer.eval()(ids)
        loss.backward()
        assert torch.equal(head.weight.grad, rows)


def reordered(tied):
    """Two layers on one table, and their state with the ids on other rows."""
    models = []
    for ids in ([1, 2, 3], [3, 1, 2]):
        table = lt.SlotTable(3)
        table.insert(ids)
        models.append(torch.nn.ModuleList(lt.nn.HashedEmbedding(table, 1) for _ in "ab"))
        for layer in models[-1]:
            layer.weight = models[-1][0].weight if tied else layer.weight
            layer.weight.data[:, 0] = torch.tensor(ids)
    return models[0], *(copy.deepcopy(model.state_dict()) for model in models)


def test_a_weight_that_two_layers_share_moves_once():
    model, _, state = reordered(tied=True)
    model.load_state_dict({k: v for k, v in state.items() if k[0] == "0"}, strict=False)
    assert model[1]([1, 2, 3]).view(-1).tolist() == [1, 2, 3]


def test_assigned_state_dicts_stay_as_they_are_and_are_served_whole():
    model, *states = reordered(tied=False)
    before, served, layer = copy.deepcopy(states), set(), model.eval()[0]
    with in_threads(lambda: served.add(layer([1]).item()), 1):
        for turn in range(100):
            model.load_state_dict(states[turn % 2], assign=True)
    assert served == {1}
    torch.testing.assert_close(states, before)


def test_writing_ids_into_a_state_dict_warns():
    _, *states = reordered(tied=False)
    with pytest.warns(UserWarning, match="load_state_dict"):
        states[0]["0.table.ids"].copy_(states[1]["0.table.ids"])


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_checkpoint_that_was_saved_in_the_background_loads(tmp_path):
    layer, fresh = keyed(), keyed()
    expected = layer([[1, 2]])
    dcp.async_save(layer.state_dict(), checkpoint_id=tmp_path).result()
    if is_torch_before(2, 9):  # Its staging fixes the entries' sizes; install.md has this way.
        dcp_to_torch_save(tmp_path, tmp_path / "whole.pt")
        state = torch.load(tmp_path / "whole.pt")
    else:
        dcp.load(state := fresh.state_dict(), checkpoint_id=tmp_path)
    fresh.load_state_dict(state)
    assert torch.equal(fresh.eval()([[1, 2]]), expected)


def test_an_average_forgets_a_rows_earlier_owner():
    layer = lt.nn.HashedEmbedding(lt.SlotTable(1, evict="lru"), 1, init_std=0)
    average = copy.deepcopy(torch.optim.swa_utils.AveragedModel(layer)).eval()
    for value in (8, 2):
        layer([value])
        layer.weight.data[:] = value
        average.update_parameters(layer)
    assert average.train()([8, 2]).tolist() == [[0], [1]]  # As `update_bn` runs it.


@pytest.mark.parametrize("store_grad", [True, False])
def test_only_a_pass_that_asks_for_the_tables_gradient_trains_it(store_grad):
    layer = lt.nn.HashedEmbeddingBag(lt.Hasher(9), 1, mode="sum", init_std=0)
    optimizer = lt.optim.SGD(layer.parameters(), 1, store_grad=store_grad)
    factors = torch.ones(1, 2, requires_grad=True)
    loss = layer([[1, 2]], per_sample_weights=factors).sum()
    torch.autograd.grad(loss, factors, retain_graph=True)
    assert torch.autograd.grad(loss, layer.weight, retain_graph=True)[0].sum() == 2
    loss.backward()
    optimizer.step()
    assert layer.weight.sum() == -2


def test_a_trained_table_is_freed_without_the_collector():
    gc.disable()
    try:
        layer = keyed(2, evict="lru")
        layer([[1, 2]]).sum().backward()
        layer([[3]]).sum().backward()
        held = [weakref.ref(part) for part in (layer.weight, layer.hasher)]
        del layer
        assert [reference() for reference in held] == [None, None]
    finally:
        gc.enable()
