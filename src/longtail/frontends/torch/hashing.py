"""A Hasher as a registered operator."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from longtail.embedding.addressing import hasher_of_rule
from longtail.frontends.torch import tools
from longtail.frontends.torch.decompositions import hashing as decomposed
from longtail.frontends.torch.registry import define
from longtail.hashing import Hasher

_TYPES = {"fingerprints": torch.uint16, "signs": torch.int8}


def intercepts(columns: Iterable[Any]) -> bool:
    return tools.is_intercepted() and all(isinstance(ids, Tensor) for ids in columns)


def hash_columns(rule: str, columns: list[Tensor], extra: str) -> list[Tensor]:
    return [_hash(columns, rule, output) for output in ("slots", extra) if output]


def _run(columns: list[Tensor], rule: str, output: str) -> Tensor:
    extra = "" if output == "slots" else output
    return hasher_of_rule(rule)._compute(Hasher._named(columns), None, extra)[-1]


def _fake(columns: list[Tensor], rule: str, output: str) -> Tensor:
    slot_type = getattr(torch, hasher_of_rule(rule)._slot_type.name)
    return columns[0].new_empty(columns[0].shape, dtype=_TYPES.get(output, slot_type))


def _decompose(columns: list[Tensor], rule: str, output: str) -> Tensor:
    return decomposed.hash_columns(hasher_of_rule(rule), columns, output)


_hash = define(
    "hash(Tensor[] columns, str hasher, str output) -> Tensor",
    _run, _fake, decomposition=_decompose,
)  # fmt: skip
