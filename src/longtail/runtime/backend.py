"""What operators ask of a device: its memory, and a few primitives.

Operators have checked every argument, so a back end checks none. It may decline a call that it
cannot run, with `unsupported`.

A slot is the row of a table that an id hashes to. Ready slots are ids that are slots already.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from longtail.runtime.id_columns import Column

# A contiguous array on a back end's device, outside autograd. Operators use only what NumPy arrays
# and tensors share: shapes, indexing, arithmetic, `reshape` and `cumsum(0)`.
Buffer: TypeAlias = Any


class Segments:
    """Segment v gathers the rows `columns[indptr[v]:indptr[v + 1]]` of a matrix.

    A graph's rows and an embedding's bags are both segments. Kernels trust these arrays.
    """

    __slots__ = "columns", "derived", "indptr", "num_edges", "num_rows", "num_sources", "root_rows"

    def __init__(
        self, indptr: Buffer, columns: Buffer, num_sources: int, root_rows: Buffer | None = None
    ) -> None:
        self.indptr = indptr  # int64 [rows + 1]
        self.columns = columns  # int32 or int64 [edges], each below num_sources
        # [rows], distinct: where each segment's root lies among the sources. Without it, the roots
        # are a matrix of their own, in order.
        self.root_rows = root_rows
        self.num_sources: int = num_sources
        self.num_rows: int = len(indptr) - 1
        self.num_edges: int = len(columns)
        self.derived: dict[Any, Any] = {}  # What is worked out from the arrays and wanted again.


class Aggregation(NamedTuple):
    """The rows of `x` that each segment lists, weighted and reduced to one."""

    segments: Segments
    x: Buffer
    reduce: str = "sum"  # Or "mean", "max", "min", or "gcn", which averages the root in.
    weights: Buffer | None = None  # [edges], in the accumulator's type
    roots: Buffer | None = None  # The segments' own features. It may be `x` itself.


class Dense(NamedTuple):
    """`relu(normalize(rows @ weight + roots @ self_weight + bias))`. A weight may be a `.T`."""

    weight: Buffer
    self_weight: Buffer | None = None
    bias: Buffer | None = None
    normalize: bool = False
    relu: bool = False


NORMALIZE_EPS = 1e-12  # The least length that a row is divided by, as in torch's `normalize`.
DRAWS = 1 << 24  # The values that attention's dropout draws among: see `Softmax`.


def scale_of_kept(threshold: int) -> float:
    return DRAWS / (DRAWS - threshold) if threshold < DRAWS else 0.0


class Softmax(NamedTuple):
    """A weight for each edge and head: a segment's softmax of `leaky_relu(the scores' sum)`.

    Where all of them are -inf, the weights are 0. Dropout follows: edge e and head h have the draw
    `fmix64((e * heads + h) ^ key) % DRAWS`, and one below `threshold` makes the weight 0.
    """

    segments: Segments
    source_scores: Buffer  # [sources, heads], in the accumulator's type
    destination_scores: Buffer  # [rows, heads]
    negative_slope: float
    key: int = 0
    threshold: int = 0

    @property
    def scale_of_kept(self) -> float:
        return scale_of_kept(self.threshold)


class Exclusions(NamedTuple):
    """Query q skips item i if `q * items + i` is among `keys[indptr[q]:indptr[q + 1]]`."""

    indptr: Buffer
    keys: Buffer  # int64, in rising order


class Search(NamedTuple):
    """Each query's score for each item: their rows' dot product, or their cosine."""

    queries: Buffer  # [queries, width], in the accumulator's type of `items`
    items: Buffer  # [items, width]
    is_cosine: bool  # A row of zeros has the cosine 0 with every row.
    excluded: Exclusions | None


class Hashing(NamedTuple):
    """Id i is hashed with `keys[i % len(keys)]`. The id `padding`, as an int64, gets slot -1."""

    recipe: str
    keys: tuple[int, ...]
    num_slots: int
    padding: int | None = None


class Rates(NamedTuple):
    """An optimizer step's numbers. `embedding.reference.update` says how each rule uses them."""

    lr: float
    decay: float = 0.0  # The share of a weight that is added to its gradient; AdamW removes it.
    eps: float = 0.0
    beta1: float = 0.0  # Or the momentum.
    beta2: float = 0.0
    correction: float = 1.0  # What AdamW multiplies the root of its second moment by.
    # Below 2^32, for `reference.round_stochastically`. None rounds 16-bit weights to the nearest.
    rounding_key: int | None = None


class BagGradients(NamedTuple):
    """Each id of bag b adds `gradient[b]`, times its factor, to its slot's row of a gradient."""

    bounds: Buffer | None  # On the host, None if each bag has one slot, and the slots rise.
    slots: Buffer
    factors: Buffer | None
    # [bags, dim], in the accumulator's type. On the host it may be some columns of a wider matrix.
    gradient: Buffer
    num_rows: int


class Pool(Protocol):
    def __call__(
        self, table: Buffer, ids: Buffer, bounds: Buffer, longest: int, factors: Buffer | None,
        out: Buffer, slots: Buffer | None, sizes: Buffer | None, /,
    ) -> bool:  # fmt: skip
        """Fill `out[b]` from the flat ids `bounds[b]:bounds[b + 1]`, at most `longest` of them.

        `slots` gets each id's row, and `sizes` each bag's count of ids that have one. They come
        together, unless `sort_slots` has found the slots already.
        False if a ready slot is neither a row nor -1.
        """


class Pooling(NamedTuple):
    """A call of a host's `Pool`, which fills `out` from `column` on."""

    pool: Pool
    table: np.ndarray
    ids: np.ndarray
    bounds: np.ndarray
    longest: int
    factors: np.ndarray | None
    out: np.ndarray
    column: int
    slots: np.ndarray | None
    sizes: np.ndarray | None


class SortedSlots(Protocol):
    @property
    def slots(self) -> Buffer:
        """Each id's row, or -1, in the ids' order."""

    def add_up(
        self, bounds: Buffer, factors: Buffer | None, divisors: Buffer | None, gradient: Buffer,
        dtype: np.dtype, /,
    ) -> tuple[Buffer, Buffer]:  # fmt: skip
        """The distinct rows as rising int64, and for each its sum as `dtype`.

        Id i of bag b adds `gradient[b] * factors[i] / max(divisors[b], 1)` to its row.
        """


class Elementwise(Protocol):
    def run(self, inputs: Sequence[Buffer], out: Buffer, /) -> int | None:
        """Each input has `out`'s size or one element. It may return a note of `simt.caps`."""


class Memory(Hashable, Protocol):
    """Types are always NumPy's, with `arrays.BFLOAT16`."""

    @property
    def name(self) -> str:
        """As torch spells it: "cpu", or one like "cuda:0"."""

    @property
    def float_types(self) -> tuple[np.dtype, ...]: ...

    def read(self, value: Any, name: str, /) -> Buffer:
        """A caller's array that lies on this device; copied only if it is not contiguous."""

    def target(self, out: Any, /) -> Buffer:
        """A caller's `out`, never copied. Refuses one that cannot be written in order."""

    def overlaps(self, target: Buffer, value: Any, /) -> bool: ...
    def dtype(self, values: Buffer, /) -> np.dtype: ...
    def empty(self, shape: tuple[int, ...], dtype: np.dtype, /) -> Buffer: ...
    def arange(self, size: int, dtype: np.dtype, /) -> Buffer: ...
    def upload(self, values: np.ndarray, /) -> Buffer: ...
    def download(self, values: Buffer, /) -> np.ndarray: ...

    def convert(self, values: Buffer, dtype: np.dtype, /) -> Buffer:
        """Not copied if the type is right. uint64 keeps its bits as int64."""

    def synchronize(self) -> None:
        """Wait for queued work, so that a result can be kept for any later call."""

    def record(self, name: str, nbytes: int, /) -> AbstractContextManager[None]:
        """`profiling.record`."""


class Backend(Memory, Protocol):
    """Results that a primitive allocates are in the accumulator's type, as gradients are."""

    @property
    def defers_gradients(self) -> bool:
        """Whether it is a `Host`, which can sum a table's gradient as it updates the rows."""

    # Integers: int32 or int64, but for `hash`.

    def range_and_order(self, values: Buffer, /) -> tuple[int, int, int]:
        """The lowest value, the highest, and a number that says how they are ordered.

        It is positive if they rise strictly, 0 if they never fall, and else negative.
        """

    def checksum(self, values: Buffer, /) -> object:
        """It depends on each value and on its place."""

    def sorted(self, values: Buffer, /) -> Buffer:
        """In rising order."""

    def hash(
        self, hashing: Hashing, columns: Sequence[Column], slots: Buffer,
        fingerprints: Buffer | None, signs: Buffer | None, is_reused: bool, /,
    ) -> None:  # fmt: skip
        """Fill flat outputs from one column, or several's cross. A caller's `out` `is_reused`."""

    # Building segments.

    def group_edges(
        self, src: Buffer, dst: Buffer, num_sources: int, num_rows: int, both_ways: bool, /
    ) -> tuple[Segments, Buffer]:
        """The edges by `dst`, each row in order, and each one's position in the input.

        With `both_ways`, each edge but a self loop is followed by its reverse.
        """

    def merge_duplicates(self, segments: Segments, /) -> tuple[Segments, Buffer]:
        """Keep the first of each row's equal edges, and say where each old edge went."""

    def edge_rows(self, segments: Segments, /) -> Buffer:
        """The segment of each edge."""

    def group_by_slot(
        self, slots: Buffer, num_rows: int, bounds: Buffer | None, /
    ) -> tuple[Buffer, Segments]:
        """The distinct slots as rising int64, and for each a segment of where it occurs, in order.

        An occurrence is its bag's number; without `bounds`, its position. Slot -1 is left out.
        """

    def sort_slots(
        self, ids: Buffer, hashing: Hashing | None, num_rows: int, /
    ) -> SortedSlots | None:
        """Begin a table's gradient without waiting. Ready slots may be out of range.

        None from a back end that gains nothing by it, and uses `group_by_slot` and `reduce`.
        """

    # Reducing segments.

    def reduce(self, a: Aggregation, out: Buffer, /) -> None: ...

    def add_by_key(
        self, keys: Buffer, values: Buffer, count: int, memo: dict[Any, Any], /
    ) -> Buffer:
        """[count]: the sum of each key's values. `memo` lasts as long as the keys."""

    def plan_pool(
        self, table: Buffer, hashing: Hashing | None, id_type: np.dtype, mode: str, /
    ) -> Pool:
        """For tables like this one, and ids that were `id_type`. Without `hashing`, ready slots."""

    def row_scales(self, segments: Segments, extra: int, dtype: np.dtype, /) -> Buffer:
        """For each segment, `1 / max(its length + extra, 1)`."""

    def winners(self, a: Aggregation, /) -> Buffer:
        """[rows, width]: the first edge that gives each value of a "max" or "min"."""

    def scatter_winners(
        self, transposed: Segments, positions: Buffer, gradient: Buffer, winners: Buffer,
        weights: Buffer | None, /,
    ) -> Buffer:  # fmt: skip
        """For each source, the sum of its edges' weighted rows of `gradient`, where they won."""

    def edge_dot(
        self, segments: Segments, x: Buffer, gradient: Buffer, scales: Buffer | None,
        winners: Buffer | None, /,
    ) -> Buffer:  # fmt: skip
        """For each edge, its source's row of `x` · its segment's scaled row of `gradient`."""

    # Several heads: features and their gradients are [rows, heads, width].

    def attend(self, softmax: Softmax, x: Buffer, out: Buffer, /) -> None:
        """For each segment, the sum of its rows of `x` under the softmax's weights."""

    def edge_dot_heads(self, segments: Segments, x: Buffer, gradient: Buffer, /) -> Buffer:
        """[edges, heads]: its source's row of `x` · its segment's row of `gradient`."""

    def softmax_backward(self, softmax: Softmax, gradient: Buffer, /) -> tuple[Buffer, Buffer]:
        """The [edges, heads] weights, and the gradient of the destinations' scores.

        `gradient` is the weights', and is overwritten with that of each edge's sum of scores.
        """

    def reduce_heads(
        self, segments: Segments, x: Buffer, weights: Buffer, positions: Buffer, /
    ) -> Buffer:
        """For each segment, the sum of its rows of `x`. Edge e has `weights[positions[e]]`."""

    # Dense rows.

    def layer(self, a: Aggregation, dense: Dense, out: Buffer, /) -> None: ...

    def product(self, x: Buffer, dense: Dense, roots: Buffer | None, /) -> Buffer:
        """The linear part of a layer, without a graph."""

    def outer(
        self, rows: Aggregation | Buffer | None, roots: Buffer | None, root_rows: Buffer | None,
        gradient: Buffer, gate: Buffer | None, /,
    ) -> tuple[Buffer, Buffer | None, Buffer | None]:  # fmt: skip
        """`gradient.sum(0)`, `rows.T @ gradient` and `roots[root_rows].T @ gradient`.

        Where `gate` is 0 or less, the gradient counts as 0.
        """

    def top_k(self, search: Search, k: int, /) -> tuple[Buffer, Buffer] | None:
        """The [queries, k] int64 indices and scores of `retrieval.reference.top_k`.

        There is a query, and k is from 1 to the number of items. None if any score is not finite,
        excluded or not.
        """

    def relu_backward(self, out: Buffer, gradient: Buffer, /) -> Buffer: ...

    def normalize_backward(self, rows: Buffer, gradient: Buffer, relu: bool, /) -> Buffer:
        """The gradient of unnormalised `rows`, which it may overwrite."""

    def add_rows(
        self, out: Buffer, index: Buffer | None, values: Buffer, scales: Buffer | None, /
    ) -> None:
        """`out[index] += values * scales[:, None]`, for an index without repeats."""

    def divide_rows(self, values: Buffer, divisors: Buffer | None, /) -> Buffer:
        """A new `values / divisors[:, None]`, or a copy."""

    def scatters_first(self, segments: Segments, inputs: int, outputs: int, uses: int, /) -> bool:
        """Whether it is cheaper to scatter a layer's gradient before its 1 or 2 products."""

    def update_rows(
        self, rule: str, rates: Rates, weight: Buffer, rows: Buffer | None,
        gradient: Buffer, state: Sequence[Buffer], /,
    ) -> None:  # fmt: skip
        """`embedding.reference.update` in place, on distinct `rows`, or without them on all."""

    def compile(self, routine: Any, stored: np.dtype | None, /) -> Elementwise:
        """A `simt.tree.Routine`, whose float32 values lie in memory as `stored`."""


class Host(Backend, Protocol):
    """The back end of everything that is no device's tensor. It alone reads text."""

    def factor(self, segments: Segments, /) -> object:
        """Find the shared sums of segments that are marked as factored, ahead of their use."""

    def digests(self, recipe: str, key: int, column: Column, /) -> np.ndarray:
        """A column's whole hashes, as flat uint64."""

    def plan_hash(self, hashing: Hashing, id_type: np.dtype, /) -> Callable[..., object]:
        """`hash(size, (ids, slots))` for a few contiguous integers."""

    def plan_fixed_bags(
        self, pool: Pool, table: np.ndarray, ids: np.ndarray, bounds: np.ndarray,
        shape: tuple[int, ...], dtype: np.dtype, /,
    ) -> Callable[[Any, Any], np.ndarray | None] | None:  # fmt: skip
        """`pool(table, ids)` for bags of one length, in arrays like these; None if they are large.

        It takes an address for an array too. It gives a new output of `shape`, or None for a slot
        out of range or an array that needs a copy.
        """

    def pool_columns(self, columns: Sequence[Pooling], num_bags: int, /) -> bool:
        """All the calls in one pass. False if any of them would give False."""

    def add_by_slot(
        self, tables: Sequence[Sequence[BagGradients]], dtype: np.dtype, /
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For equally wide tables: each one's distinct rows, as rising int64, and their sums."""

    def update_by_slot(
        self, rule: str, rates: Rates, weight: np.ndarray, parts: Sequence[BagGradients],
        state: Sequence[np.ndarray], /,
    ) -> None:  # fmt: skip
        """`update_rows` with one table's sums."""

    def hash_strings(self, hashing: Hashing, text: bytes, shape: tuple[int, ...], /) -> np.ndarray:
        """The int64 slots of texts that have a zero byte between each two."""

    def drop_out(self, x: np.ndarray, key: int, threshold: int, scale: float, /) -> np.ndarray:
        """`x * scale`, but 0 where a 16-bit draw from `key` and the place is below `threshold`."""


def unsupported(on: Memory, what: str, advice: str = "move the tensors with .cpu()") -> ValueError:
    return ValueError(f"{what} does not run on {on.name}; {advice}")
