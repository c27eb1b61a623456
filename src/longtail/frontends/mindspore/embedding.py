"""Lookups on tensors. MindSpore's optimizers take dense gradients, so the table's is one."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from mindspore import Tensor

from longtail.embedding.gradients import RowGradient, backward
from longtail.embedding.operators import ARGUMENTS, Bags, Lookup, forward
from longtail.frontends.mindspore import program
from longtail.frontends.mindspore.calls import call
from longtail.frontends.mindspore.operation import Operation, Values
from longtail.runtime.dispatch import host, refuse_mixing


def traces_python() -> bool:
    """MindSpore's compiler never reads `embedding_bag`: see `compiling`."""
    return False


def look_up(lookup: Lookup, weight: Any, ids: Any, offsets: Any, sample_weights: Any) -> Tensor:
    arguments = weight, ids, offsets, sample_weights
    refuse_mixing(arguments)
    if lookup.addressing.has_table and program.current.get() is not None:
        raise ValueError(
            "mindspore.jit and graph mode cannot follow a SlotTable; find the rows outside, with "
            "table.lookup(ids), and pass them without a hasher"
        )
    return call(_LookUp(lookup), dict(zip(ARGUMENTS, arguments, strict=True)))


@dataclass
class _LookUp(Operation):
    lookup: Lookup

    groups = ("weight",), ("per_sample_weights",)

    def forward(self, values: Values, for_backward: bool) -> tuple[np.ndarray, Bags | None]:
        weight, ids, offsets, factors = map(values.get, ARGUMENTS)
        return forward(host(), self.lookup, weight, ids, offsets, factors, for_backward)

    def backward(
        self, values: Values, out: np.ndarray, memo: Any, gradient: np.ndarray,
        wanted: Collection[str],
    ) -> Values:  # fmt: skip
        bags: Any = memo or self.forward(values, True)[1]
        weight, factors = values["weight"], values["per_sample_weights"]
        needed = "weight" in wanted, "per_sample_weights" in wanted
        rows, shares = backward(bags, weight, factors, gradient, *needed, False)
        if not isinstance(rows, RowGradient):
            return {"per_sample_weights": shares}
        dense = np.zeros(weight.shape, weight.dtype)
        dense[rows.rows] = rows.values
        return {"weight": dense, "per_sample_weights": shares}

    def examples(self, values: Values, placeholders: Collection[str]) -> Values:
        if "offsets" not in placeholders or not self.lookup.include_last_offset:
            return {}
        offsets = values["offsets"].copy()
        offsets.flat[1:] = np.size(values["ids"])
        return {"offsets": offsets}
