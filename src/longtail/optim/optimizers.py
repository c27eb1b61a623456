"""torch's formulas, names and defaults, applied to the touched rows only."""

import math
from typing import Any

from longtail.embedding import rules
from longtail.optim.base import RowOptimizer, Step
from longtail.runtime.backend import Rates


class SGD(RowOptimizer):
    """Gradient descent. A row's momentum and decay act only on the steps that touch it."""

    def __init__(
        self, params: Any, lr: float = 1e-3, momentum: float = 0, *, weight_decay: float = 0,
        store_grad: bool = True, seed: int = 0,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, momentum=momentum, weight_decay=weight_decay, store_grad=store_grad,
            seed=seed,
        )  # fmt: skip

    def _plan(self, group: dict[str, Any], step: int) -> Step:
        rates = Rates(group["lr"], group["weight_decay"], beta1=group["momentum"])
        if group["momentum"]:
            return Step(rules.MOMENTUM, rates, ("momentum_buffer",))
        return Step(rules.SGD, rates)


class Adagrad(RowOptimizer):
    """Adagrad, with a sum of squared gradients for each weight."""

    def __init__(
        self, params: Any, lr: float = 1e-2, lr_decay: float = 0, weight_decay: float = 0,
        initial_accumulator_value: float = 0, eps: float = 1e-10, *,
        store_grad: bool = True, seed: int = 0,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, lr_decay=lr_decay, weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value, eps=eps, store_grad=store_grad,
            seed=seed,
        )  # fmt: skip

    def _plan(self, group: dict[str, Any], step: int) -> Step:
        lr = group["lr"] / (1 + (step - 1) * group["lr_decay"])
        rule = rules.ROWWISE_ADAGRAD if self._is_rowwise else rules.ADAGRAD
        return Step(rule, Rates(lr, group["weight_decay"], group["eps"]), ("sum",))


class RowwiseAdagrad(Adagrad):
    """Adagrad with one sum for each row, of its mean squared gradient, as in FBGEMM."""

    _is_rowwise = True


class AdamW(RowOptimizer):
    """AdamW. A row's moments and decay act only on the steps that touch it."""

    def __init__(
        self, params: Any, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8, weight_decay: float = 1e-2, *, store_grad: bool = True, seed: int = 0,
    ) -> None:  # fmt: skip
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, store_grad=store_grad,
            seed=seed,
        )  # fmt: skip

    def _plan(self, group: dict[str, Any], step: int) -> Step:
        lr, (beta1, beta2) = group["lr"], group["betas"]
        rates = Rates(
            lr=lr / (1 - beta1**step), decay=lr * group["weight_decay"], eps=group["eps"],
            beta1=beta1, beta2=beta2, correction=1 / math.sqrt(1 - beta2**step),
        )  # fmt: skip
        return Step(rules.ADAMW, rates, ("exp_avg", "exp_avg_sq"))
