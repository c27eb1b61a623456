"""The means of writing LLVM IR for a warp: types, constants, masks, loops and stack memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from longtail.runtime import host
from longtail.simt.tree import BOOL, F16, F32, I32, Type

WORD, BYTE, POINTER = ir.IntType(64), ir.IntType(8), ir.PointerType()


def element(type: Type) -> Any:
    """float16 is held as its bits."""
    return ir.FloatType() if type == F32 else ir.IntType(1 if type == BOOL else 8 * type.itemsize)


class Module(ir.Module):
    """Code in which every variable has `width` lanes: a warp, or several in step."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def vector(self, type: Type, lanes: int | None = None) -> Any:
        return ir.VectorType(element(type), lanes or self.width)


class Splat(ir.Constant):
    """llvmlite would spell out every lane, and every process builds the text to find its cache."""

    def __init__(self, scalar: Any, lanes: int) -> None:
        self.type, self.constant = ir.VectorType(scalar.type, lanes), scalar

    def _get_reference(self) -> str:
        return f"splat ({self.constant})"


class WarpBuilder(ir.IRBuilder):
    def __init__(self, function: Any) -> None:
        super().__init__(function.append_basic_block())
        self.width, self.vector = function.module.width, function.module.vector

    def constant(self, type: Type, value: Any) -> Any:
        if type == F16:
            value = np.float16(value).view(np.uint16)
        return Splat(element(type)(float(value) if type == F32 else int(value)), self.width)

    def intrinsic(self, name: str, result: Any, *args: Any) -> Any:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.call(function, args)

    def _alloca(self, type: Any) -> Any:
        here = self.block
        self.position_at_start(self.function.entry_basic_block)
        pointer = self.alloca(type)
        self.position_at_end(here)
        return pointer

    def memory(self, type: Any) -> Any:
        """Room on the stack, aligned to a cache line."""
        pointer = self._alloca(type)
        pointer.align = host.LINE_BYTES
        pointer.type = POINTER  # llvmlite's is typed, and would not pass for a plain pointer
        return pointer

    def slot(self, type: Any) -> Any:
        """A variable, zero at the function's entry."""
        here, slot = self.block, self._alloca(type)
        self.position_after(slot)
        self.store(type(None), slot)
        self.position_at_end(here)
        return slot

    @contextmanager
    def counting(self, stop: Any, step: int, start: Any = None, hints: Any = None) -> Iterator[Any]:
        """A loop over range(start, stop, step)."""
        before = self.block
        test, body, done = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        index = self.phi(stop.type)
        index.add_incoming(start or stop.type(0), before)
        self.cbranch(self.icmp_signed("<", index, stop), body, done)
        self.position_at_end(body)
        yield index
        index.add_incoming(self.add(index, stop.type(step)), self.block)
        self.hint(self.branch(test), hints or {})
        self.position_at_end(done)

    def keep_apart(self) -> None:
        """Costs no instruction, but stops LLVM from turning this block's branch into selects."""
        self.intrinsic("llvm.sideeffect", ir.VoidType())

    def hint(self, back_edge: Any, hints: Mapping[str, int | None]) -> None:
        module = self.module
        nodes = [
            module.add_metadata([f"llvm.loop.{name}", *([ir.IntType(32)(value)] if value else [])])
            for name, value in hints.items()
        ]
        loop = ir.MDValue(module, [], name=str(len(module.metadata)))
        loop.operands = (loop, *nodes)  # a loop's node must refer to itself
        back_edge.set_metadata("llvm.loop", loop)

    def spread(self, scalar: Any) -> Any:
        one = self.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, ir.IntType(32)(0))
        return self.shuffle_vector(one, one, self.vector(I32)(None))

    def any(self, mask: Any) -> Any:
        bits = self.bitcast(mask, ir.IntType(self.width))
        return self.icmp_unsigned("!=", bits, bits.type(0))

    def leading(self, count: Any) -> Any:
        """The mask of the first `count` lanes, or of all."""
        count = self.trunc(
            self.intrinsic("llvm.smin.i64", WORD, count, WORD(self.width)), ir.IntType(32)
        )
        return self.icmp_signed("<", self.lane_numbers(), self.spread(count))

    def lane_numbers(self) -> Any:
        return self.vector(I32)([*range(self.width)])

    def population(self, mask: Any) -> Any:
        bits = self.zext(self.bitcast(mask, ir.IntType(mask.type.count)), WORD)
        return self.intrinsic("llvm.ctpop.i64", WORD, bits)
