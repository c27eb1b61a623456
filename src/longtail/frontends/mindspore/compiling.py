"""Functions of ours under `mindspore.jit` and in graph mode.

MindSpore compiles a subset of Python, which our checks and layers are not written in. So the
function runs once at compile time, on placeholders, and the graph gets the steps that it took.
"""

from collections.abc import Callable, Iterable
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, ops

from longtail.frontends.mindspore import program, tensors, tools


def compilable(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """`function` for both modes. It may use tensors only through `calls.call` and `run`."""
    expand = _Expansion(function, name)

    def call(*arguments: Any, **options: Any) -> Any:  # MindSpore compiles this.
        steps, padding, result = expand(tuple(options.keys()), *arguments, *options.values())
        if steps is None:
            return result
        values = _flat((padding, *arguments, *options.values()))
        for primitive, inputs in steps:
            # Through a comprehension, the compiler would not see that a later `+=` overwrites one.
            operands: Any = ()
            for number in inputs:
                operands += (values[number],)
            values += (primitive(*operands),)
        return values[result] if isinstance(result, int) else (values[result[0]], values[result[1]])

    tools.keep_whole(call)
    return call


def run(primitive: ops.Primitive, shape: tuple[int, ...], *inputs: Tensor) -> Tensor:
    """One of MindSpore's own primitives, whose result has this shape and the first input's type."""
    if (trace := program.current.get()) is None:
        return primitive(*inputs)
    return trace.add(primitive, inputs, _placeholder(shape, inputs[0].dtype))


def _flat(arguments: Any) -> Any:  # MindSpore compiles this too.
    """With the members of each pair or list in its place."""
    values: Any = ()
    for argument in arguments:
        values += tuple(argument) if isinstance(argument, (tuple, list)) else (argument,)
    return values


class _Expansion(ops.PrimitiveWithInfer):
    """Compiled, it is a constant: a Program's steps and padding, and the numbers of its results.

    Called, it has no steps or padding, and gives the function's result itself.
    """

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(name)
        self._function = function
        # As `mindspore.constexpr` marks its primitives, which are told values but not shapes.
        self.set_const_prim(True)
        self.add_prim_attr("constexpr_prim", True)
        self.add_prim_attr("forbid_reuse_result", True)

    def __call__(self, keywords: tuple[str, ...], *values: Any) -> tuple[None, None, Any]:
        count = len(values) - len(keywords)
        options = dict(zip(keywords, values[count:], strict=True))
        return None, None, self._function(*values[:count], **options)

    def __infer__(self, *described: dict[str, Any]) -> dict[str, Any]:
        _check_compiler(self.name)
        keywords, *values = (self._example(d["value"], d["dtype"], d["shape"]) for d in described)
        trace = program.Program(_flat(values))
        token = program.current.set(trace)
        try:
            result = self(keywords, *values)[-1]
        finally:
            program.current.reset(token)
        if not trace.steps:
            raise ValueError(
                f"no argument of {self.name} is a tensor of the compiled graph; call it outside "
                "mindspore.jit or the Cell's construct, and pass its result"
            )
        numbers = trace.numbers(result) if isinstance(result, tuple) else trace.numbers([result])[0]
        return {
            "dtype": None,
            "shape": None,
            "value": (tuple(trace.steps), trace.padding, numbers),
        }

    def _example(self, value: Any, dtype: Any, shape: Any, is_member: bool = False) -> Any:
        """A placeholder for a tensor, and a constant as it is."""
        if isinstance(dtype, tuple | list) and not (is_member or isinstance(value, dict)):
            members = zip(value or [None] * len(dtype), dtype, shape, strict=True)
            return type(dtype)(self._example(*member, True) for member in members)
        if isinstance(dtype, mindspore.TensorType) and min(shape, default=0) >= 0:
            return _placeholder(shape, dtype.element_type())
        if dtype is None or (value is not None and not program.holds_tensor([value])):
            return value
        raise ValueError(
            f"under mindspore.jit and in graph mode, {self.name} takes constants, and tensors of "
            "known shapes, alone or as a pair: no dynamic shape, mutable value, dict of tensors or "
            "result of Python's interpreter"
        )


def _placeholder(shape: Iterable[int], dtype: Any) -> Tensor:
    if dtype == mindspore.string:
        raise TypeError(
            "mindspore.jit and graph mode cannot pass longtail's operators a tensor of text; "
            "hash it outside, or use PyNative"
        )
    return mindspore.from_numpy(np.zeros(tuple(shape), str(dtype).lower()))


def _check_compiler(name: str) -> None:
    tensors.check_target()
    if tools.is_exporting():
        raise ValueError(
            f"mindspore.export cannot hold {name}, which calls into Python; use lt.save_model"
        )
    if tools.caches_graphs():
        raise ValueError(
            f"MindSpore's compile cache cannot hold {name}, which calls into this process's "
            "Python; unset MS_COMPILER_CACHE_ENABLE"
        )
