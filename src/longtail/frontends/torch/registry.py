"""Registering an operator with torch, so that its compiler, tracers and exporters can name it.

Saved programs hold these names and schemas: neither may change.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, _decomp
from torch._subclasses.functional_tensor import FunctionalTensor

from longtail.frontends.torch.tools import any_requires_grad, has_tangent

_library = torch.library.Library("longtail", "FRAGMENT")
# Inductor's own rule for outside operators, which it drops for those in `_keep_whole`'s list.
_STRIDES = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)


class Gradient(NamedTuple):
    save: Callable[[Any, tuple[Any, ...], Any], None]  # (context, arguments, output)
    differentiate: Callable[..., tuple[Any, ...]]  # (context, *the outputs' gradients)


def define(
    schema: str, run: Callable[..., Any], fake: Callable[..., Any], *,
    gradient: Gradient | None = None, decomposition: Callable[..., Any] | None = None,
    changes: int | None = None, mapped: Callable[..., Any] | None = None,
) -> Any:  # fmt: skip
    """`fake` gives empty outputs of the right shapes, and `decomposition` the values for ONNX.

    An operator with an effect names the argument whose holder it `changes`: see `_in_order`.
    `mapped` is its rule under vmap, if it has a better one than a loop.
    """
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag, _STRIDES))
    _library.impl(name, run, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.longtail, name).default
    if decomposition is not None:
        fake = _keep_whole(operator, fake)
        # The ONNX exporter reads the first table. The second keeps fake tensors from using it.
        _decomp.decomposition_table[operator], _decomp.meta_table[operator] = decomposition, fake
    torch.library.register_fake(operator, fake, lib=_library)
    torch.library.register_vmap(operator, mapped or functools.partial(_map, operator), lib=_library)
    if gradient is None:
        torch.library.register_autograd(operator, _refuse_gradient, lib=_library)
    else:
        record = functools.partial(_record, operator, gradient)
        if changes is not None:
            record = functools.partial(_in_order, record, changes)
        _library.impl(name, record, "Autograd", with_keyset=True)
    return operator


def _keep_whole(operator: Any, fake: Callable[..., Any]) -> Callable[..., Any]:
    """Where the variable CI is set, Inductor refuses an unlisted operator with a decomposition.

    Inductor is slow to import, so we list it from `fake`, which Inductor calls before it lowers.
    """

    def listing(*arguments: Any) -> Any:
        if lowering := sys.modules.get("torch._inductor.lowering"):
            lowering.FALLBACK_ALLOW_LIST.add(operator.name())
        return fake(*arguments)

    return listing


def _map(operator: Any, info: Any, dims: Any, *arguments: Any) -> tuple[Any, int]:
    """vmap, as a loop."""

    def pick(value: Any, dim: Any, index: int) -> Any:
        if isinstance(dim, (tuple, list)):
            return [pick(*pair, index) for pair in zip(value, dim, strict=True)]
        return value if dim is None else value.select(dim, index)

    found = [operator(*pick(arguments, dims, index)) for index in range(info.batch_size)]
    if not found:
        raise ValueError(f"torch.vmap cannot map {operator} over an empty batch")
    if isinstance(found[0], Tensor):
        return torch.stack(found), 0
    return type(found[0])(map(torch.stack, zip(*found, strict=True))), 0


def _refuse_gradient(*unused: Any) -> NoReturn:
    raise ValueError(
        "a backward pass that make_fx or a compiler has traced has no derivative of its own; "
        "take higher derivatives of the model itself"
    )


def _record(operator: Any, gradient: Gradient, keys: Any, *arguments: Any) -> Any:
    """`torch.library.register_autograd` would take a derivative in forward mode for zero."""
    # Autograd does not look into a list, so a first one is spread, for `gradient` too.
    spread = (*arguments[0], *arguments[1:]) if isinstance(arguments[0], list) else arguments
    if any(map(has_tangent, spread)):
        raise ValueError(
            "forward-mode differentiation does not pass through a traced, exported or compiled "
            f"{operator}; call the model itself"
        )

    def run() -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

    if torch.is_grad_enabled() and any_requires_grad(*spread):
        return _Recorded.apply(*spread, run, gradient)
    return run()


def _in_order(record: Callable[..., Any], changes: int, keys: Any, *arguments: Any) -> Any:
    """Pass each call the last output of the one before, so that the compiler keeps their order.

    It would also merge equal calls. torch's own ordered effects fail inside a checkpoint.
    """
    if not isinstance(changed := arguments[changes], FunctionalTensor):
        return record(keys, *arguments)
    outputs = record(keys, *arguments[:-1], vars(changed).get("_longtail_after"))
    vars(changed)["_longtail_after"] = outputs[-1]
    return outputs


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *passed: Any) -> Any:
        *arguments, run, ctx.gradient = passed
        ctx.gradient.save(ctx, arguments, output := run())
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Any, ...]:
        found = ctx.gradient.differentiate(ctx, *gradients)
        return *found, *[None] * (len(ctx.needs_input_grad) - len(found))
