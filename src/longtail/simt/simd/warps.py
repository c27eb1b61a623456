"""Between arrays and warps on the CPU: the entry for a tile, and the plain loop over its warps."""

from collections.abc import Mapping, Sequence
from typing import Any

from llvmlite import ir

from longtail.runtime import arrays, halves, host
from longtail.simt import caps
from longtail.simt.simd.builder import BYTE, POINTER, WORD
from longtail.simt.simd.lane_values import Context
from longtail.simt.simd.vectors import Builder
from longtail.simt.tree import BOOL, U16, Routine, Type

ENTRY = ir.FunctionType(ir.VoidType(), [POINTER, WORD, WORD, WORD])
_BYTES_AHEAD = 2048


def start_function(module: Any, signature: Any, name: str) -> tuple[Builder, Any]:
    function = ir.Function(module, signature, name)
    return Builder(function), function.args


def read_words(b: Builder, words: Any, types: Sequence[Any]) -> list[Any]:
    cells = [b.gep(words, [WORD(k)], source_etype=WORD) for k in range(len(types))]
    return [b.load(cell, typ=type) for cell, type in zip(cells, types, strict=True)]


class Warps:
    """The function `warps(size, counts, pointer, stride, ...)`, as it is written.

    It may touch a whole last warp. It returns the least note of a cap, or `caps.NONE`.
    """

    def __init__(self, module: Any, routine: Routine, in_memory: Sequence[Type]) -> None:
        self.routine, self.in_memory = routine, in_memory
        signature = ir.FunctionType(WORD, [WORD, POINTER, *[POINTER, WORD] * len(in_memory)])
        b, (self.size, self.counts, *operands) = start_function(module, signature, "warps")
        b.function.linkage = "internal"
        b.function.attributes.add("noinline")  # one copy of the routine serves the tail too
        self.builder, self._arrays = b, list(zip(operands[::2], operands[1::2], strict=True))
        self.capped = b.memory(WORD)
        b.store(WORD(caps.NONE), self.capped)

    def note(self) -> Any:
        return self.builder.load(self.capped, typ=WORD)

    def target(self, item: Any) -> Any:
        return _advance(self.builder, self._arrays[0][0], item, WORD(self.in_memory[0].itemsize))

    def load(self, first: Any) -> list[Any]:
        b, loaded = self.builder, []
        pointers = [_advance(b, pointer, first, stride) for pointer, stride in self._arrays]
        if host.IS_INTEL_AVX512:  # Its own prefetcher falls behind, which costs an eighth.
            for pointer, stored in zip(pointers, self.in_memory, strict=True):
                _prefetch_warp(b, pointer, stored)
        sources = zip(pointers[1:], self.routine.parameters, self.in_memory[1:], strict=True)
        for source, parameter, stored in sources:
            value = b.load(source, typ=_memory_type(b, stored), align=1)
            if stored == BOOL:
                value = b.icmp_unsigned("!=", value, value.type(None))
            loaded.append(value if parameter.type == stored else halves.widen(b, value, stored))
        return loaded

    def as_stored(self, result: Any) -> Any:
        b, stored = self.builder, self.in_memory[0]
        if stored == BOOL:
            return b.zext(result, _memory_type(b, BOOL))
        return result if stored == self.routine.type else halves.narrow(b, result, stored)

    def run_in_order(self, functions: Mapping[Routine, Any], is_counting: bool) -> None:
        b = self.builder
        with b.counting(self.size, b.width) as first:
            # The spare lanes of a last warp copy its first lane, so only counting masks them.
            mask = b.leading(b.sub(self.size, first)) if is_counting else b.constant(BOOL, True)
            context = Context(b.lane_numbers(), self.capped, self.counts)
            result = b.call(functions[self.routine], [mask, *context, *self.load(first)])
            with b.if_then(is_noted(b, note := self.note()), likely=False):
                b.ret(_shifted(b, note, first))
            b.store(WORD(caps.NONE), self.capped)  # which it was, but LLVM can now see so
            b.store(self.as_stored(result), self.target(first), align=1)
        b.ret(WORD(caps.NONE))


def is_noted(b: Builder, note: Any) -> Any:
    return b.icmp_signed("!=", note, WORD(caps.NONE))


def _shifted(b: Builder, note: Any, items: Any) -> Any:
    return b.add(note, b.shl(items, WORD(caps.BITS)))


def _advance(b: Builder, pointer: Any, items: Any, stride: Any) -> Any:
    return b.gep(pointer, [b.mul(items, stride)], source_etype=BYTE)


def _memory_type(b: Builder, stored: Type) -> Any:
    if stored == BOOL:
        return ir.VectorType(BYTE, b.width)
    return b.vector(U16 if stored in arrays.HALF_TYPES else stored)


def _prefetch_warp(b: Builder, pointer: Any, stored: Type) -> None:
    read_into_l1 = [ir.IntType(32)(value) for value in (0, 3, 1)]
    for offset in range(0, b.width * stored.itemsize, host.LINE_BYTES):
        line = _advance(b, pointer, WORD(_BYTES_AHEAD + offset), WORD(1))
        b.intrinsic("llvm.prefetch.p0", ir.VoidType(), line, *read_into_l1)


def define_entry(module: Any, warps: Any, in_memory: list[Type], has_caps: bool) -> None:
    b, (words, start, stop, _) = start_function(module, ENTRY, "entry")
    buffers = [b.memory(_memory_type(b, stored)) for stored in in_memory]
    types = [POINTER, POINTER, *[POINTER, WORD] * len(in_memory)]
    counts, capped, *operands = read_words(b, words, types)
    pointers, strides = operands[::2], operands[1::2]

    def launch(first: Any, size: Any, addresses: list[Any]) -> None:
        if has_caps:  # Earlier tiles still run, so the note is the same for any number of threads.
            noted = b.load_atomic(capped, "monotonic", 8, typ=WORD)
            with b.if_then(b.icmp_signed("<", noted, _shifted(b, WORD(0), first))):
                b.ret_void()
        pairs = zip(addresses, strides, strict=True)
        note = b.call(warps, [size, counts, *(word for pair in pairs for word in pair)])
        if has_caps:
            with b.if_then(is_noted(b, note)):
                b.atomic_rmw("min", capped, _shifted(b, note, first), "monotonic")

    def at(item: Any) -> list[Any]:
        return [_advance(b, p, item, stride) for p, stride in zip(pointers, strides, strict=True)]

    def copy(target: Any, source: Any, stored: Type) -> None:
        size, volatile = b.mul(tail, WORD(stored.itemsize)), ir.IntType(1)(0)
        b.intrinsic("llvm.memcpy.p0.p0.i64", ir.VoidType(), target, source, size, volatile)

    tail = b.urem(b.sub(stop, start), WORD(b.width))
    boundary = b.sub(stop, tail)
    launch(start, b.sub(boundary, start), at(start))
    with b.if_then(b.icmp_unsigned("!=", tail, WORD(0))):
        target, *sources = at(boundary)
        for buffer, source, stored in zip(buffers[1:], sources, in_memory[1:], strict=True):
            b.store(b.spread(b.load(source, typ=_memory_type(b, stored).element)), buffer)
            copy(buffer, source, stored)
        launch(boundary, tail, buffers)
        copy(target, buffers[0], in_memory[0])
    b.ret_void()
