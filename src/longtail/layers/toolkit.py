"""What a layer's algebra needs of the library that holds its arrays."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from longtail.graph import Graph

Array: TypeAlias = Any  # A dense array of that library.
Features: TypeAlias = Any  # [nodes, width]: an Array, or sparse rows. Either has a `shape`.
# An inner layer that must be called, as for its hooks.
Submodule: TypeAlias = Callable[[Array], Array]


class Affine(NamedTuple):
    """A plain linear layer, as its parameters."""

    weight: Array
    bias: Array | None

    def narrows(self, kit: "Toolkit") -> bool:
        """Whether it gives fewer columns than it takes."""
        rows, columns = self.weight.shape
        return bool(rows < columns if kit.TRANSPOSED else columns < rows)


class Toolkit(Protocol):
    """A module of these functions: `nn.toolkit`, `mindspore.toolkit` or `models.numpy_toolkit`."""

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

    def project_wide(self, x: Features, weight: Array, /) -> Array:
        """By an [out, in] weight, in float32 or wider even under autocast."""

    def unwrap_linear(self, layer: Any, width: int, /) -> Affine | Submodule:
        """A layer's parameters, or the layer if it must be called. A lazy one learns `width`."""

    def split_first_linear(self, layer: Any, width: int, /) -> tuple[Affine, Submodule] | None:
        """The linear map that a layer begins with and all the rest, if they can run apart."""

    def is_matrix(self, edges: Any, /) -> bool:
        """Whether they are a sparse matrix."""

    def coalesce(self, matrix: Any, /) -> Any: ...
    def needs_gradient(self, x: Any, /) -> bool: ...
    def detach(self, x: Array, /) -> Array: ...
    def draw_seed(self) -> Any: ...
    def drop_out(self, x: Features, share: float, /) -> Features: ...

    def as_indices(self, values: Any, /) -> Array: ...

    # New arrays have the type and the device of `like`.

    def as_values(self, values: Any, like: Array, /) -> Array: ...
    def arange(self, count: int, like: Array, /) -> Array: ...
    def eye(self, count: int, like: Array, /) -> Array: ...
    def zeros(self, shape: tuple[int, int], like: Array, /) -> Array: ...

    def concatenate(self, parts: list[Array], axis: int = 0, /) -> Array: ...
    def stack(self, parts: list[Array], axis: int = 0, /) -> Array: ...
    def halves(self, x: Array, /) -> Sequence[Array]:
        """The left and the right columns."""

    def exp(self, x: Array, /) -> Array: ...
    def leaky_relu(self, x: Array, slope: float, /) -> Array: ...

    # These may overwrite their first argument.

    def accumulate(self, x: Array, other: Array, /) -> Array:
        """`add` in the type of `x`, which no gradient may need."""

    def add_scaled(self, x: Array, other: Array, scale: Array, /) -> Array: ...
    def add(self, x: Array, other: Array, /) -> Array: ...
    def maximum(self, x: Array, other: Array, /) -> Array: ...
    def minimum(self, x: Array, other: Array, /) -> Array: ...
    def normalize(self, x: Array, /) -> Array: ...
    def relu(self, x: Array, /) -> Array: ...


def checked_input(kit: Toolkit, x: Features, weight: Array, name: str) -> Features:
    """`x`, with its width checked against the weight's, in the type that it is multiplied in."""
    if x.shape[1] != (width := weight.shape[1 if kit.TRANSPOSED else 0]):
        raise ValueError(f"{name} has {x.shape[1]} columns, but the layer's in_channels is {width}")
    return kit.cast(x, weight, name)


def apply_linear(kit: Toolkit, layer: Affine | Submodule, x: Features, name: str) -> Array:
    if isinstance(layer, Affine):
        return kit.project(checked_input(kit, x, layer.weight, name), layer.weight, layer.bias)
    return call_submodule(kit, layer, x)


def call_submodule(kit: Toolkit, layer: Submodule, x: Features) -> Array:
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
