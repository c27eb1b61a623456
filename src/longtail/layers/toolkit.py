"""What a layer's algebra needs of the library that holds its arrays."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from longtail.graph import Graph

Array: TypeAlias = Any  # A dense array of that library.
Features: TypeAlias = Any  # [nodes, width]: an Array, or sparse rows. Either has a `shape`.
Map: TypeAlias = Callable[[Array], Array]  # An inner layer that must be called, as for its hooks.


class Toolkit(Protocol):
    """A module of these functions: `nn.features` for torch, and `models.features` for NumPy."""

    TRANSPOSED: bool  # Whether weights are [out, in].

    def as_features(self, x: Any, name: str, /) -> Features: ...
    def is_dense(self, x: Features, /) -> bool: ...

    def as_graph(
        self, edges: Any, sources: int, destinations: int, edge_weight: Any, /
    ) -> tuple[Graph, Any]:
        """From a list of edges or a sparse matrix, with the weights that the call should use."""

    def cast(self, x: Features, weight: Array, name: str, /) -> Features:
        """`x` in the type that it meets the weight in."""

    def may_cast(self, x: Features, /) -> bool:
        """Whether `x` may be copied to another type, so that only the needed rows should be."""

    def take_rows(self, x: Features, ids: Any, /) -> Features: ...
    def first_rows(self, x: Features, count: int, /) -> Features: ...
    def project(self, x: Features, weight: Array, bias: Array | None, /) -> Array: ...

    def project_twice(self, x: Features, first: Array, second: Array, /) -> tuple[Array, Array]:
        """Sparse rows by two weights of one shape."""

    # These may overwrite their first argument.

    def add(self, x: Array, other: Array, /) -> Array: ...
    def maximum(self, x: Array, other: Array, /) -> Array: ...
    def minimum(self, x: Array, other: Array, /) -> Array: ...
    def normalize(self, x: Array, /) -> Array: ...
    def relu(self, x: Array, /) -> Array: ...


def fitted(kit: Toolkit, x: Features, weight: Array, name: str) -> Features:
    """`x`, once it is known to suit the weight."""
    if x.shape[1] != (width := weight.shape[1 if kit.TRANSPOSED else 0]):
        raise ValueError(f"{name} has {x.shape[1]} columns, but the layer's in_channels is {width}")
    return kit.cast(x, weight, name)


def call_map(kit: Toolkit, layer: Map, x: Features) -> Array:
    return layer(require_dense(kit, x))


def require_dense(kit: Toolkit, x: Features) -> Array:
    if not kit.is_dense(x):
        raise ValueError(
            "sparse features cannot pass an inner layer that has hooks or is no plain Linear; "
            "convert them with .to_dense()"
        )
    return x


def check_rows(x: Features, wanted: int, gathered: bool, name: str = "x") -> None:
    if x.shape[0] != wanted:
        rows = "the block's sources" if gathered else "the whole graph's nodes"
        raise ValueError(
            f"{name} has {x.shape[0]} rows, but with gathered={gathered} it needs {wanted}, one "
            f"for each of {rows}; change the one or the other"
        )
