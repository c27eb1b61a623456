"""Importing this tells MindSpore's compiler what to read in place of each public function."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mindspore
from mindspore._c_expression import pi_jit_set_context

from longtail import hashing, models, special
from longtail.embedding import embedding_bag
from longtail.frontends.mindspore.compiling import compilable
from longtail.frontends.mindspore.tools import keep_whole
from longtail.graph import Block, Graph, NeighborSampler, aggregate, attention, sage
from longtail.hashing import Hasher
from longtail.models.kinds import KINDS
from longtail.models.storage import Model
from longtail.retrieval import top_k
from longtail.simt import Function

_COMPILED: list[Any] = [
    aggregate,
    attention,
    sage,
    top_k,
    embedding_bag,
    special.j0,
    special.j1,
    special.log10,
]
_HASHES: list[Any] = [Hasher.__call__, Hasher.with_fingerprints, Hasher.with_signs, Hasher.cross]
_REFUSED: list[Any] = [hashing.as_ids, hashing.inspect_ids, hashing.unique, models.save_model]
_CLASSES: list[Any] = [
    Hasher, hashing.SlotTable, Graph, Block, NeighborSampler, Function, Model, *KINDS.values(),
]  # fmt: skip


def _methods(kind: type) -> Iterator[Callable[..., Any]]:
    for name, member in vars(kind).items():
        function = getattr(member, "__func__", member)
        if inspect.isfunction(function) and (name == "__call__" or not name.startswith("_")):
            yield function


def _substitute(function: Any, stand_in: Callable[..., Any]) -> None:
    """The compiler reads the source at the end of `__wrapped__`. Python still runs `function`."""
    function.__signature__ = inspect.signature(function)
    function.__wrapped__ = stand_in
    keep_whole(function)


@mindspore.constexpr
def _refuse(name: str) -> None:
    raise ValueError(
        f"mindspore.jit and graph mode cannot compile {name}; call it outside, and pass its result"
    )


def _refusal(name: str) -> Callable[..., None]:
    def call(*arguments: Any, **options: Any) -> None:
        return _refuse(name)

    return call


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **options: Any) -> Any:  # The compiler binds by name.
        return function(self, *arguments, **options)

    return method


def _register() -> None:
    for function in (*_REFUSED, *(method for kind in _CLASSES for method in _methods(kind))):
        _substitute(function, _refusal(function.__qualname__))
    for method in _HASHES:
        _substitute(method, _as_method(compilable(method, method.__qualname__)))
    for function in _COMPILED:
        _substitute(function, compilable(function, function.__qualname__))
    for kind in (Graph, Block):  # Or they could not be arguments of a differentiated function.
        mindspore.jit_class(kind)
    # Or bytecode capture would start again in each function that those call.
    pi_jit_set_context(skip_files=(str(Path(__file__).parents[2]),))


_register()
