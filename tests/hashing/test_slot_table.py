import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from safetensors.numpy import load, save

import longtail as lt
from longtail.hashing import key_index, occupancy, reference


class PlainTable:
    """The rules, with dictionaries."""

    def __init__(self, capacity, min_count, evict):
        self.capacity, self.min_count, self.evict = capacity, min_count, evict
        self.rows, self.counts, self.seen, self.clock = {}, Counter(), {}, 0

    def insert(self, ids):
        for i in ids:
            self.counts[i] += 1
            self.seen[i] = self.clock = self.clock + 1
        changed = []
        for i in dict.fromkeys(ids):
            if i in self.rows or self.counts[i] < self.min_count:
                continue
            row = min({*range(len(self.rows) + 1)} - {*self.rows.values()})
            if row == self.capacity:
                victim = min(self.rows.keys() - ids, key=self.standing)
                row = self.rows.pop(victim)
                del self.counts[victim]
            self.rows[i] = row
            changed.append(row)
        return [self.rows.get(i, -1) for i in ids], changed

    def remove(self, ids):
        found = [i in self.counts for i in ids]
        for i in ids:
            del self.counts[i]
        return found, sorted(self.rows.pop(i) for i in self.rows.keys() & ids)

    def standing(self, i):
        return self.counts[i] if self.evict == "lfu" else 0, self.seen[i]


@pytest.mark.parametrize("min_count", [1, 3])
@pytest.mark.parametrize(
    ("capacity", "evict"), [(4000, None), (32, "lru"), (32, "lfu"), (1, "lfu")]
)
def test_it_follows_the_rules_through_exports(capacity, evict, min_count):
    random = np.random.default_rng(0)
    table = lt.SlotTable(capacity, min_count=min_count, evict=evict)
    plain = PlainTable(capacity, min_count, evict)
    everyone = np.arange(3000)
    for step in range(300):
        size = random.integers(min(capacity, 32) + 1)
        ids = random.zipf(1.1, size) % (90 if step % 2 else 3000)
        rows, changed = table.insert(ids)
        assert (rows.tolist(), changed.tolist()) == plain.insert(ids.tolist())
        if step % 3 == 2:
            found, freed = table.remove(ids := random.integers(90, size=4))
            assert (found.tolist(), freed.tolist()) == plain.remove(ids.tolist())
        if step % 70 == 69:
            table = lt.SlotTable.from_export(load(save(table.export())))
        if step % 20 == 0:
            assert table.lookup(everyone).tolist() == [plain.rows.get(i, -1) for i in range(3000)]
    state = pickle.loads(pickle.dumps(table)).export()
    assert dict(zip(state["ids"], state["rows"], strict=True)) == plain.rows
    assert state["counts"].tolist() == [plain.counts[i] for i in state["ids"]]
    assert len(table) == len(plain.rows)


IDS = st.lists(st.integers(0, 9), max_size=3)


class Lifetime(RuleBasedStateMachine):
    """A table against the rules, and against a twin restored from its export at each step."""

    @initialize(min_count=st.integers(1, 2), evict=st.sampled_from(["lru", "lfu"]))
    def build(self, min_count, evict):
        self.table = lt.SlotTable(3, min_count=min_count, evict=evict)
        self.plain = PlainTable(3, min_count, evict)
        self.call("insert", [0, 1, 2] * 2)

    def call(self, name, ids):
        twin = lt.SlotTable.from_export(self.table.export())
        expected = getattr(self.plain, name)(ids)
        for table in (self.table, twin):
            assert tuple(part.tolist() for part in getattr(table, name)(ids)) == expected
        np.testing.assert_equal(twin.export(), self.table.export())

    @rule(batches=st.lists(IDS, max_size=4))
    def insert(self, batches):
        for ids in batches:
            self.call("insert", ids)

    @rule(ids=IDS)
    def remove(self, ids):
        self.call("remove", ids)

    @rule(size=st.integers(0, 5))
    def grow(self, size):
        self.plain.capacity = max(size, self.plain.capacity)
        self.table._grow(self.plain.capacity)

    @invariant()
    def agrees(self):
        state, rows = self.table.export(), self.plain.rows
        assert dict(zip(state["ids"], state["rows"], strict=True)) == rows
        assert set(state["waiting_ids"]) == self.plain.counts.keys() - rows
        assert len(self.table) == len(rows)
        assert state["version"] == (1 if set(rows.values()) == set(range(len(rows))) else 2)


TestLifetime = Lifetime.TestCase
TestLifetime.settings = settings(max_examples=20, stateful_step_count=25)


@pytest.mark.parametrize("evict", ["lru", "lfu"])
def test_a_queue_that_lives_through_many_removals(evict):
    random, table = np.random.default_rng(1), lt.SlotTable(5, evict=evict)
    plain = PlainTable(5, 1, evict)
    for _ in range(500):
        ids = random.integers(9, size=random.integers(5)).tolist()
        name = "remove" if random.random() < 0.2 else "insert"
        found = getattr(table, name)(ids)
        assert tuple(part.tolist() for part in found) == getattr(plain, name)(ids)


def test_a_time_that_comes_again_after_a_removal_counts_as_a_sighting():
    table = lt.SlotTable(3, evict="lru")
    table.insert([1, 2, 3, 3, 3])
    table.insert([4])
    table.remove([3, 4])
    table.insert([5, 5, 6])  # 6 has the row and the time that 3 had.
    assert table.insert([7, 8])[0].tolist() == [1, 0]


def test_removal_takes_any_ids_and_leaves_no_trace():
    table, secret = lt.SlotTable(3, min_count=2), 0x5EC12E7_5EC12E7
    table.insert([secret, secret, "film", "film", 0, 0, secret + 1])
    found, freed = table.remove([[secret, None], ["film", 8], [secret, secret + 1]])
    assert found.tolist() == [[True, False], [True, False], [True, True]]
    assert (freed.tolist(), len(table), table.lookup([0]).tolist()) == ([0, 1], 1, [2])
    held = table._occupancy.index.keys, table._occupancy._waiting._index.keys
    assert not any(keys.any() for keys in held)
    assert table.insert([secret + 1])[0].tolist() == [-1]  # Its count starts again.
    assert [part.size for part in table.remove([])] == [0, 0]
    found, freed = table.remove(torch.tensor([0, 0]))
    assert (found.dtype, found.tolist(), freed.tolist()) == (torch.bool, [True, True], [2])
    with pytest.raises(TypeError, match="float"):
        table.remove([1.5])


def test_a_table_without_eviction_is_full_only_without_gaps():
    table = lt.SlotTable(3)
    table.insert([1, 2, 3])
    table.remove([2, 1])
    with pytest.raises(ValueError, match="full: 1 of its 3 rows"):
        table.insert([4, 5, 6])
    assert table.insert([4, 5])[0].tolist() == [0, 1]


def test_a_served_table_follows_reassignments():
    ids = np.array([5, 6, 7])
    table = lt.SlotTable._to_serve(
        {"version": 1, "capacity": 3, "min_count": 2, "evict": 0, "ids": ids}
    )
    assert np.shares_memory(table._occupancy.index.keys, ids)
    table._grow(5)
    table._reassign(np.array([0, 4]), np.array([6, 5]), np.array([1, 3]))
    for rows, ids, freed in [([3], [7], [1]), ([5], [9], [1]), ([3], [9], [3]), ([3], [9], [-1])]:
        with pytest.raises(ValueError, match="SlotTable"):
            table._reassign(*map(np.array, (rows, ids, freed)))
    with pytest.raises(ValueError, match=r"loaded model's.*since="):
        table.remove([5])
    table = lt.SlotTable.from_export(table.export())
    assert (table.lookup([5, 6, 7, 9]).tolist(), len(table)) == ([4, 0, 2, -1], 3)


def test_every_64_bit_id_is_a_key_and_a_missing_one_is_not():
    table, ids = lt.SlotTable(6), [0, -1, -(2**63), 2**63 - 1, None, "film", "-1"]
    assert table.lookup(ids).tolist() == [-1] * 7
    assert table.insert(ids)[0].tolist() == table.lookup(ids).tolist() == [0, 1, 2, 3, -1, 4, 1]
    rows, changed = table.insert(torch.tensor([[9], [0]]))
    assert (rows.tolist(), changed.tolist(), rows.dtype) == ([[5], [0]], [5], torch.int32)


def test_the_full_key_decides_between_equal_fingerprints(monkeypatch):
    monkeypatch.setattr(key_index, "TABLE_KEY", np.uint64(0))
    ids = np.random.default_rng(0).integers(2**63, size=5_000_000)
    # The last of 8 slots, so that probing wraps, and the fingerprint that an empty slot has.
    twins = ids[reference.hashes(ids) & np.uint64(0xFFFF000000000007) == 7][:4]
    table = lt.SlotTable(3, evict="lru")
    table.insert(twins[:3])
    assert table.lookup(twins).tolist() == [0, 1, 2, -1]
    table.insert(twins[3:])
    assert table.lookup(twins).tolist() == [-1, 1, 2, 0]


def test_many_ids_from_many_threads():
    ids = np.random.default_rng(0).permutation(400_000) << 20
    table = lt.SlotTable(300_000)
    with ThreadPoolExecutor(3) as pool:
        given = list(pool.map(lambda part: table.insert(part)[0], np.split(ids[:300_000], 3)))
    rows = table.lookup(ids)
    np.testing.assert_array_equal(rows, np.concatenate([*given, np.full(100_000, -1)]))
    np.testing.assert_array_equal(np.sort(rows[:300_000]), np.arange(300_000))


@pytest.mark.parametrize(("evict", "message"), [(None, "is full"), ("lru", "3 rows at once")])
def test_ids_that_do_not_fit_change_nothing(evict, message):
    table = lt.SlotTable(2, min_count=2, evict=evict)
    table.insert([1, 1, 2])
    before = table.export()
    with pytest.raises(ValueError, match=message):
        table.insert([1, 2, 3, 3, 4])
    np.testing.assert_equal(table.export(), before)


def test_the_waiting_list_forgets_the_least_seen(monkeypatch):
    monkeypatch.setattr(occupancy, "_LEAST_WAITING", 6)
    table = lt.SlotTable(1, min_count=3)
    table.insert([0, 0, 1, 2, 3, 4, 5])
    assert table.export()["waiting_ids"].size == 6
    table.insert([6])
    assert table.export()["waiting_ids"].tolist() == [0, 5, 6]
    assert table.insert([0, 1, 1])[0].tolist() == [0, -1, -1]


EXPORTED_BY_VERSION_1 = {
    "version": 1,
    "capacity": 2,
    "min_count": 2,
    "evict": 1,
    "ids": [-5, 9],
    "rows": [1, 0],
    "counts": [2, 4],
    "last_seen": [3, 6],
    "waiting_ids": [7],
    "waiting_counts": [1],
}


def test_the_first_exported_format_stays(tmp_path):
    np.savez(tmp_path / "table.npz", **EXPORTED_BY_VERSION_1)
    with np.load(tmp_path / "table.npz") as saved:
        table = lt.SlotTable.from_export(saved)
    assert repr(table) == "SlotTable(2, min_count=2, evict='lru')"
    assert table.export().keys() == EXPORTED_BY_VERSION_1.keys()
    assert table.lookup([-5, 9, 7]).tolist() == [1, 0, -1]
    assert table.insert([7])[0].tolist() == [1]


def test_the_exported_format_with_gaps_stays():
    stored = load((Path(__file__).parent / "table_with_gaps.safetensors").read_bytes())
    table = lt.SlotTable(5, min_count=2, evict="lfu")
    table.insert([10, 10, 20, 20, 30, 30, 30, 40])
    table.remove([20])
    np.testing.assert_equal(table.export(), stored)
    assert stored["version"] == 2
    table = lt.SlotTable.from_export(stored)
    assert table.insert([40, 50, 50, 30])[0].tolist() == [1, 3, 3, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "upgrade"),
        ({"capacity": 1}, "more ids than"),
        ({"capacity": 2**40}, "capacity must be"),
        ({"evict": -1}, "evict"),
        ({"rows": [0, 2]}, "rows must"),
        ({"version": 2, "rows": [0, 2]}, "rows must"),
        ({"version": 2, "rows": [-1, 1]}, "rows must"),
        ({"version": 2, "rows": [1, 1]}, "rows must"),
        ({"ids": [9, 9]}, "twice"),
        ({"waiting_ids": [9]}, "twice"),
        ({"ids": [1.0, 2.0]}, "int64"),
        ({"counts": [1]}, "length"),
        ({"counts": [0, 1]}, "count is out of range"),
        ({"last_seen": [0, 2**63 - 1]}, "last_seen"),
    ],
)
def test_a_damaged_export_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        lt.SlotTable.from_export(EXPORTED_BY_VERSION_1 | change)


def test_bad_settings_are_refused():
    for bad in ({"capacity": 0}, {"min_count": 0}, {"evict": "fifo"}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            lt.SlotTable(**{"capacity": 4} | bad)


def test_a_state_too_large_for_memory_is_refused_and_changes_nothing(monkeypatch):
    def no_memory(*sizes):
        raise MemoryError

    table = lt.SlotTable.from_export(EXPORTED_BY_VERSION_1)
    monkeypatch.setattr("longtail.hashing.occupancy.KeyIndex", no_memory)
    with pytest.raises(ValueError, match="capacity is 2,147,483,648"):
        table.__setstate__(EXPORTED_BY_VERSION_1 | {"capacity": 2**31})
    assert (table.capacity, table.lookup([-5, 9]).tolist()) == (2, [1, 0])
