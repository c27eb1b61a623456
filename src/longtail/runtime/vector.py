"""Explicit SIMD values inside kernels.

A vector is `count` registers of `lanes` values each, both constants. Lanes are a power of two: LLVM
splits any other length into scalars when a loop carries it. `+ - * /` and the comparisons work on
two vectors of one shape, or on a vector and a scalar. The 16-bit floats become float32 when loaded
and are rounded to nearest even when stored.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from longtail.runtime import halves
from longtail.runtime.arrays import HALF_TYPES, accumulator
from longtail.runtime.memory import I32, call_llvm

Vector: TypeAlias = Any  # For annotations.

I64 = ir.IntType(64)


class VectorType(types.Type):
    def __init__(self, element: Any, lanes: int, count: int) -> None:
        assert lanes & (lanes - 1) == 0
        self.element, self.lanes, self.count = element, lanes, count
        super().__init__(f"Vector({element}, {lanes}, {count})")

    def of(self, element: Any) -> "VectorType":
        return VectorType(element, self.lanes, self.count)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        register = ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.lanes)
        super().__init__(manager, kind, ir.ArrayType(register, kind.count))


def registers(context: Any, builder: Any, value: Any, kind: Any, shape: VectorType) -> list[Any]:
    """The LLVM vectors of a value. A scalar is converted and spread over `shape`."""
    if isinstance(kind, VectorType):
        return [builder.extract_value(value, i) for i in range(kind.count)]
    scalar = context.cast(builder, value, kind, shape.element)
    empty = ir.VectorType(scalar.type, shape.lanes)(ir.Undefined)
    first = builder.insert_element(empty, scalar, I32(0))
    spread = builder.shuffle_vector(first, empty, ir.VectorType(I32, shape.lanes)(None))
    return [spread] * shape.count


def join(builder: Any, parts: list[Any]) -> Any:
    value = ir.ArrayType(parts[0].type, len(parts))(ir.Undefined)
    for i, part in enumerate(parts):
        value = builder.insert_value(value, part, i)
    return value


def _common_shape(*kinds: Any) -> VectorType | None:
    shapes = {kind for kind in kinds if isinstance(kind, VectorType)}
    return shapes.pop() if len(shapes) == 1 else None


def lanewise(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Code that applies `operation(builder, element type, *registers)` to each register."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shape = next(kind for kind in reversed(signature.args) if isinstance(kind, VectorType))
        pairs = zip(values, signature.args, strict=True)
        operands = zip(*(registers(context, builder, *pair, shape) for pair in pairs), strict=True)
        return join(builder, [operation(builder, shape.element, *parts) for parts in operands])

    return build


def _define_operator(function: Any, operation: Callable[..., Any], compares: bool = False) -> None:
    @type_callable(function)
    def _type(context: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            shape = _common_shape(left, right)
            return shape.of(types.boolean) if shape is not None and compares else shape

        return typer

    for pair in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *pair)(lanewise(operation))


def _comparison(symbol: str) -> Callable[..., Any]:
    def compare(builder: Any, element: Any, left: Any, right: Any) -> Any:
        if isinstance(element, types.Float):
            return builder.fcmp_ordered(symbol, left, right)
        return (builder.icmp_signed if element.signed else builder.icmp_unsigned)(
            symbol, left, right
        )

    return compare


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, element, left, right: getattr(builder, instruction)(left, right)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _arithmetic(_instruction))
    _define_operator(getattr(operator, f"i{_name}"), _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "eq": "=="}.items():
    _define_operator(getattr(operator, _name), _comparison(_symbol), compares=True)


def _suffix(element: Any, register: Any) -> str:
    return f"v{register.type.count}f{element.bitwidth}"


def multiply_add(builder: Any, element: Any, *parts: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.{_suffix(element, parts[0])}", parts[0].type, *parts)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""
    shape = _common_shape(a, b, c)
    return None if shape is None else (shape(a, b, c), lanewise(multiply_add))


@intrinsic
def sqrt(typing: Any, a: Any) -> Any:
    def root(builder: Any, element: Any, part: Any) -> Any:
        return call_llvm(builder, f"llvm.sqrt.{_suffix(element, part)}", part.type, part)

    return a(a), lanewise(root)


@intrinsic
def where(typing: Any, mask: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where a comparison held and `no` in the others. One may be a scalar."""
    select = lanewise(lambda builder, element, *parts: builder.select(*parts))
    shape = _common_shape(yes, no)
    return None if shape is None else (shape(mask, yes, no), select)


def _beats(symbol: str) -> Any:
    def test(builder: Any, element: Any, new: Any, best: Any) -> Any:
        better_or_nan = builder.fcmp_unordered(symbol, new, best)
        return builder.and_(better_or_nan, builder.fcmp_ordered("ord", best, best))

    @intrinsic
    def beats(typing: Any, new: Any, best: Any) -> Any:
        return best.of(types.boolean)(new, best), lanewise(test)

    return beats


# The lanes where `new` replaces `best` in a running max or min: the first NaN or winner stays.
beats_max, beats_min = _beats(">"), _beats("<")


def _across_lanes(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, a: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value, *others = registers(context, builder, values[0], a, a)
            for other in others:
                value = combine(builder, value, other)
            while (half := value.type.count // 2) > 0:
                low, high = (
                    builder.shuffle_vector(value, value, ir.VectorType(I32, half)(list(lanes)))
                    for lanes in (range(half), range(half, 2 * half))
                )
                value = combine(builder, low, high)
            return builder.extract_element(value, I32(0))

        return a.element(a), build

    return reduce


# The sum of all lanes, in a fixed order; and the highest, where none is NaN.
total = _across_lanes(lambda builder, a, b: builder.fadd(a, b))
highest = _across_lanes(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _shape_at(pointer: Any, lanes: Any, count: Any) -> VectorType | None:
    if not (isinstance(lanes, types.IntegerLiteral) and isinstance(count, types.IntegerLiteral)):
        return None
    element = numba.from_dtype(accumulator(pointer.stored))
    return VectorType(element, lanes.literal_value, count.literal_value)


@intrinsic(prefer_literal=True)
def full(typing: Any, like: Any, value: Any, lanes: Any, count: Any) -> Any:
    """`value` in every lane of a vector of the type that a load from the pointer `like` gives."""
    if (shape := _shape_at(like, lanes, count)) is None:
        return None

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return join(builder, registers(context, builder, values[1], value, shape))

    return shape(like, value, lanes, count), build


@intrinsic(prefer_literal=True)
def spread(typing: Any, pointer: Any, lanes: Any, count: Any, each: Any) -> Any:
    """A vector in which each value from `pointer` on fills a constant `each` registers."""
    shape = _shape_at(pointer, lanes, count)
    if shape is None or not isinstance(each, types.IntegerLiteral) or not _fits(pointer, shape):
        return None

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = (
            builder.gep(values[0], [I64(i)]) for i in range(shape.count // each.literal_value)
        )
        filled = [
            registers(context, builder, builder.load(p), shape.element, shape) for p in places
        ]
        return join(builder, [part for parts in filled for part in parts[: each.literal_value]])

    return shape(pointer, lanes, count, each), build


def _places(builder: Any, pointer: Any, shape: VectorType, width: Any) -> list[Any]:
    """A pointer for each register; with a `width`, the last one ends where the row does."""
    offsets = [I64(i * shape.lanes) for i in range(shape.count)]
    if width is not None:
        offsets[-1] = builder.sub(width, I64(shape.lanes))
    return [builder.gep(pointer, [offset]) for offset in offsets]


def _load(context: Any, builder: Any, signature: Any, pointer: Any, width: Any) -> Any:
    source, shape = signature.args[0], signature.return_type
    register = ir.VectorType(context.get_data_type(source.dtype), shape.lanes)
    parts = [
        builder.load(builder.bitcast(place, register.as_pointer()), typ=register, align=1)
        for place in _places(builder, pointer, shape, width)
    ]
    if source.stored in HALF_TYPES:
        parts = [halves.widen(builder, part, source.stored) for part in parts]
    return join(builder, parts)


def _store(
    context: Any, builder: Any, signature: Any, values: Any, width: Any, streams: bool = False
) -> None:
    target, shape = signature.args[0], signature.args[-1]
    parts = registers(context, builder, values[-1], shape, shape)
    for place, part in zip(_places(builder, values[0], shape, width), parts, strict=True):
        if target.stored in HALF_TYPES:
            part = halves.narrow(builder, part, target.stored)
        align = shape.lanes * target.stored.itemsize if streams else 1
        stored = builder.store(part, builder.bitcast(place, part.type.as_pointer()), align=align)
        if streams:
            stored.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))


def _fits(pointer: Any, vector: Any) -> bool:
    return bool(accumulator(pointer.stored) == np.dtype(vector.element.name))


@intrinsic(prefer_literal=True)
def load(typing: Any, pointer: Any, lanes: Any, count: Any) -> Any:
    """`lanes * count` consecutive values, at any alignment."""
    if (shape := _shape_at(pointer, lanes, count)) is None:
        return None
    return shape(pointer, lanes, count), lambda c, b, s, values: _load(c, b, s, values[0], None)


@intrinsic
def store(typing: Any, pointer: Any, vector: Any) -> Any:
    if not _fits(pointer, vector):
        return None
    return types.none(pointer, vector), lambda c, b, s, values: _store(c, b, s, values, None)


@intrinsic
def stream(typing: Any, pointer: Any, vector: Any) -> Any:
    """A store past the caches, aligned for one register. End with `end_streaming`."""
    if not _fits(pointer, vector):
        return None
    return types.none(pointer, vector), lambda c, b, s, values: _store(c, b, s, values, None, True)


@intrinsic(prefer_literal=True)
def load_row(typing: Any, pointer: Any, width: Any, lanes: Any, count: Any) -> Any:
    """A row of `width` values: at least `lanes` and `lanes * (count - 1)`, at most `lanes * count`.

    The last register overlaps the one before it instead of being masked, which is free on every
    vector unit. So lanewise work is right, but a sum across lanes counts some twice.
    """
    if (shape := _shape_at(pointer, lanes, count)) is None:
        return None
    signature = shape(pointer, types.int64, lanes, count)
    return signature, lambda c, b, s, values: _load(c, b, s, values[0], values[1])


@intrinsic
def store_row(typing: Any, pointer: Any, width: Any, vector: Any) -> Any:
    """The reverse of `load_row`."""
    if not _fits(pointer, vector):
        return None
    signature = types.none(pointer, types.int64, vector)
    return signature, lambda c, b, s, values: _store(c, b, s, values, values[1])
