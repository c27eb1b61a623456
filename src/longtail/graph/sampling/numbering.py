"""Giving the nodes of a sample their places in it."""

from typing import Any

import numpy as np
from numpy import int64, uint64

from longtail.graph.sampling.kernels import AHEAD, take
from longtail.hashing.algorithms.fmix import GOLDEN, fmix64
from longtail.runtime.arrays import index_type
from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer, prefetch
from longtail.runtime.tiling import plan


@kernel
def _number(
    start: int, stop: int, worker: int,
    ids: Pointer, table: Pointer, nodes: Pointer, size: Pointer, places: Pointer,
) -> None:  # fmt: skip
    count = size[0]
    for i in range(start, stop):
        prefetch(table + ids[min(i + 2 * AHEAD, stop - 1)])
        node = ids[i]
        entry = table[node]
        # No branch: whether a node is new is as good as random.
        is_new = int64(entry == 0)
        nodes[count] = node
        count += is_new
        entry += count & -is_new
        table[node], places[i] = entry, entry - 1
    size[0] = count


@kernel
def _forget(start: int, stop: int, worker: int, nodes: Pointer, table: Pointer) -> None:
    for i in range(start, stop):
        prefetch(table + nodes[min(i + 2 * AHEAD, stop - 1)])
        table[nodes[i]] = 0


class Numbering:
    """Numbers the nodes of one type in order of first appearance."""

    groups: Any = None

    def __init__(self, num_nodes: int) -> None:
        self._table = np.zeros(num_nodes, np.int32 if num_nodes < 1 << 31 else np.int64)
        self.nodes = np.empty(0, np.int64)  # The table holds each one's place here, plus one.

    def add(self, ids: np.ndarray, groups: Any = None) -> np.ndarray:
        """The place of each id in `nodes`, which becomes a new array."""
        known = self.nodes.size
        nodes = np.empty(known + min(ids.size, self._table.size + 1), np.int64)
        nodes[:known] = self.nodes
        size, places = np.array([known]), np.empty(ids.size, self._table.dtype)
        in_order = plan(ids.size, item_ns=3, align=1 << 22, cores=1)
        _number.run(in_order, ids, self._table, nodes, size, places)
        self.nodes = nodes[: size[0]]
        self.nodes.flags.writeable = False
        return places

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The place of each id, or -1."""
        return take(self._table, ids) - 1

    def repeat(self, ids: np.ndarray) -> None:
        """Give each of the only ids added so far a place, repeats too. Edges lead to the first."""
        distinct, firsts = np.unique(ids, return_index=True)
        self._table[distinct], self.nodes = firsts + 1, ids
        self.nodes.flags.writeable = False

    def clear(self) -> None:
        _forget.run(plan(self.nodes.size, item_ns=2, align=1 << 22), self.nodes, self._table)
        self.nodes = np.empty(0, np.int64)


@helper
def _home(node: int64, group: int64, mask: int) -> int64:
    return int64(fmix64(uint64(node) + uint64(group) * GOLDEN)) & mask


@kernel
def _number_pairs(
    start: int, stop: int, worker: int,
    ids: Pointer, id_groups: Pointer, table: Pointer, mask: int, keeps_repeats: bool,
    nodes: Pointer, groups: Pointer, size: Pointer, places: Pointer,
) -> None:  # fmt: skip
    count = size[0]
    for i in range(start, stop):
        soon = min(i + AHEAD, stop - 1)
        prefetch(table + _home(ids[soon], id_groups[soon], mask))
        node, group = ids[i], id_groups[i]
        slot = _home(node, group, mask)
        entry = table[slot]
        while entry != 0 and (nodes[entry - 1] != node or groups[entry - 1] != group):
            slot = (slot + 1) & mask
            entry = table[slot]
        if entry == 0 or keeps_repeats:
            nodes[count], groups[count] = node, group
            count += 1
        if entry == 0:
            table[slot] = count
        places[i] = table[slot] - 1
    size[0] = count


class GroupNumbering:
    """As `Numbering`, but a node has a place for each group that finds it: a time, or a seed.

    It starts with a place for each of `seeds`, repeats too.
    """

    def __init__(self, seeds: np.ndarray, groups: np.ndarray) -> None:
        self.nodes, self.groups = seeds, groups
        self._table = np.empty(0, np.int32)  # By hash; at most half full.

    def add(self, ids: np.ndarray, groups: Any) -> np.ndarray:
        known, most = self.nodes.size, self.nodes.size + ids.size
        (all_nodes, all_groups), size = np.empty((2, most), np.int64), np.array([known])

        def enter(ids: np.ndarray, groups: np.ndarray, keeps_repeats: bool) -> np.ndarray:
            table, places = self._table, np.empty(ids.size, self._table.dtype)
            _number_pairs.run(
                plan(ids.size, item_ns=8, align=1 << 20, cores=1), ids, groups, table,
                table.size - 1, keeps_repeats, all_nodes, all_groups, size, places,
            )  # fmt: skip
            return places

        if 2 * most > self._table.size:
            self._table, size[0] = np.zeros(2 << most.bit_length(), index_type(4 * most)), 0
            enter(self.nodes, self.groups, True)
        else:
            all_nodes[:known], all_groups[:known] = self.nodes, self.groups
        places = enter(ids, groups, False)
        self.nodes, self.groups = all_nodes[: size[0]], all_groups[: size[0]]
        self.nodes.flags.writeable = self.groups.flags.writeable = False
        return places
