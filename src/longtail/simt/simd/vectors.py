"""Each operation of the language as LLVM IR on a whole warp. None can trap or give poison."""

from typing import Any

import numpy as np
from llvmlite import ir

from longtail.runtime import halves, host
from longtail.simt.simd.builder import Splat, WarpBuilder, element
from longtail.simt.tree import BOOL, COMPARISONS, F16, F32, I32, Type

_FLOAT_INSTRUCTIONS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "neg": "fneg"}
_INTEGER_INSTRUCTIONS = {
    **{"+": "add", "-": "sub", "*": "mul", "neg": "neg"},
    **{"&": "and_", "|": "or_", "^": "xor", "~": "not_"},
}
_FLOAT_INTRINSICS = {
    "abs": "fabs",
    **{name: name for name in ("sqrt", "fma", "floor", "ceil", "trunc", "rint", "copysign")},
}


class Builder(WarpBuilder):
    def operate(self, name: str, type: Type, result: Type, args: list[Any]) -> Any:
        """`type` is that of the first argument."""
        if name == "select":
            return self.select(*args)
        if name == "view":
            return self.bitcast(args[0], self.vector(result))
        if name == "convert":
            return self._convert(args[0], type, result)
        if name in COMPARISONS:
            return self._compare(name, type, *args)
        if name in ("min", "max"):  # Python's: the first, unless the second beats it
            first, second = args
            beats = self._compare("<" if name == "min" else ">", type, second, first)
            return self.select(beats, second, first)
        return self._float(name, args) if type == F32 else self._integer(name, type, args)

    def _compare(self, name: str, type: Type, a: Any, b: Any) -> Any:
        if type == F32:
            if name == "<" and isinstance(b, Splat) and b.constant.constant == np.inf:
                # LLVM would merge `0 < x < inf` into a class test, which takes thrice the time.
                name, b = "<=", self.constant(F32, np.finfo(F32).max)
            return (self.fcmp_unordered if name == "!=" else self.fcmp_ordered)(name, a, b)
        return (self.icmp_signed if type.kind == "i" else self.icmp_unsigned)(name, a, b)

    def _float(self, name: str, args: list[Any]) -> Any:
        if name in _FLOAT_INSTRUCTIONS:
            return getattr(self, _FLOAT_INSTRUCTIONS[name])(*args)
        if name in _FLOAT_INTRINSICS:
            return self.intrinsic(
                f"llvm.{_FLOAT_INTRINSICS[name]}.v{self.width}f32", self.vector(F32), *args
            )
        if name == "isnan":
            return self.fcmp_unordered("uno", args[0], args[0])
        relation = {"isinf": "==", "isfinite": "<"}[name]
        return self._compare(relation, F32, self._float("abs", args), self.constant(F32, np.inf))

    def _integer(self, name: str, type: Type, args: list[Any]) -> Any:
        if name in _INTEGER_INSTRUCTIONS:
            return getattr(self, _INTEGER_INSTRUCTIONS[name])(*args)
        if name == "abs":
            negative = self.icmp_signed("<", args[0], self.constant(type, 0))
            return self.select(negative, self.neg(args[0]), args[0])
        return (self._shift if name in ("<<", ">>") else self._divide)(name, type, *args)

    def _shift(self, name: str, type: Type, value: Any, count: Any) -> Any:
        last = self.constant(type, 8 * type.itemsize - 1)
        fits = self.icmp_unsigned("<=", count, last)
        if name == ">>" and type.kind == "i":
            return self.ashr(value, self.select(fits, count, last))
        shifted = (self.shl if name == "<<" else self.lshr)(value, count)
        return self.select(fits, shifted, self.constant(type, 0))

    def _divide(self, name: str, type: Type, a: Any, b: Any) -> Any:
        """Floored, and 0 for a zero divisor. The divisors that could trap are replaced by 1."""
        zero, one = self.constant(type, 0), self.constant(type, 1)
        by_zero = self.icmp_unsigned("==", b, zero)
        if type.kind == "u":
            result = (self.udiv if name == "//" else self.urem)(a, self.select(by_zero, one, b))
            return self.select(by_zero, zero, result)
        negates = self.icmp_signed("==", b, self.constant(type, -1))
        divisor = self.select(self.or_(by_zero, negates), one, b)
        rest = self.srem(a, divisor)
        overshot = self.and_(
            self.icmp_signed("!=", rest, zero), self.icmp_signed("<", self.xor(rest, b), zero)
        )
        if name == "%":
            return self.select(overshot, self.add(rest, b), rest)
        quotient = self.sub(self.sdiv(a, divisor), self.zext(overshot, self.vector(type)))
        return self.select(by_zero, zero, self.select(negates, self.neg(a), quotient))

    def _convert(self, value: Any, source: Type, target: Type) -> Any:
        to = self.vector(target)
        if source == F16:
            return halves.widen(self, value, F16)
        if target == F16:
            return halves.narrow(self, value, F16)
        if target == F32:
            return (self.sitofp if source.kind == "i" else self.uitofp)(value, to)
        if source == F32:
            return self._saturate(value, target)
        if target.itemsize <= source.itemsize:
            return self.trunc(value, to)
        return (self.sext if source.kind == "i" else self.zext)(value, to)

    def _saturate(self, value: Any, target: Type) -> Any:
        # By hand, because LLVM's saturating conversion goes lane by lane on x86.
        limits = np.iinfo(target)
        above = self.fcmp_ordered(">=", value, self.constant(F32, limits.max + 1))
        below = self.fcmp_ordered("<=", value, self.constant(F32, limits.min))
        unusable = self.or_(self.or_(above, below), self._float("isnan", [value]))
        safe = self.select(unusable, self.constant(F32, 0), value)
        result = (self.fptosi if target.kind == "i" else self.fptoui)(safe, self.vector(target))
        result = self.select(below, self.constant(target, limits.min), result)
        return self.select(above, self.constant(target, limits.max), result)

    def lookup(self, values: np.ndarray, indices: list[Any]) -> Any:
        """Read a table. An index is a vector, or a scalar if it is the same in every lane."""
        varying = [axis for axis, i in enumerate(indices) if isinstance(i.type, ir.VectorType)]
        type, lanes = values.dtype, host.VECTOR_BYTES // 4
        if not varying:
            return self.spread(self.load(self.address(values, indices), typ=element(type)))
        size = values.shape[varying[0]]
        if len(varying) == 1 and type.itemsize == 4 and size <= lanes and host.has("avx2"):
            # The choices fit one register, and a permutation is far quicker than a gather.
            rows = np.moveaxis(values, varying[0], -1)
            rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, lanes - size)])
            fixed = [i for axis, i in enumerate(indices) if axis not in varying]
            row = self.load(self.address(rows, fixed), typ=self.vector(F32, lanes), align=4)
            return self.bitcast(self._permute(row, indices[varying[0]]), self.vector(type))
        spread = [i if axis in varying else self.spread(i) for axis, i in enumerate(indices)]
        flat = spread[-1]
        if values.ndim == 2:
            flat = self.add(self.mul(spread[0], self.constant(I32, values.shape[1])), flat)
        return self._gather(values.ravel(), flat)

    def address(self, values: np.ndarray, indices: list[Any]) -> Any:
        data = bytearray(values.tobytes())
        type = ir.ArrayType(ir.IntType(8), len(data))
        table = ir.GlobalVariable(self.module, type, self.module.get_unique_name("table"))
        table.initializer, table.align, table.linkage = type(data), 64, "private"
        table.global_constant = table.unnamed_addr = True
        address = table
        for axis, index in enumerate(indices):
            step = ir.ArrayType(ir.IntType(8), values[(0,) * (axis + 1)].nbytes)
            address = self.gep(address, [index], source_etype=step)
        return address

    def _permute(self, row: Any, index: Any) -> Any:
        lanes = row.type.count
        name = {8: "llvm.x86.avx2.permps", 16: "llvm.x86.avx512.permvar.sf.512"}[lanes]
        parts = [
            self.intrinsic(name, row.type, row, self.lanes(index, index, first, lanes))
            for first in range(0, self.width, lanes)
        ]
        while len(parts) > 1:
            lanes *= 2
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.lanes(low, high, 0, lanes) for low, high in pairs]
        return parts[0]

    def lanes(self, low: Any, high: Any, first: int, count: int) -> Any:
        return self.shuffle_vector(
            low, high, self.vector(I32, count)([*range(first, first + count)])
        )

    def _gather(self, values: np.ndarray, index: Any) -> Any:
        type = values.dtype
        base = self.address(values, [])
        addresses = self.gep(base, [index], source_etype=element(type))
        addresses.type = ir.VectorType(ir.PointerType(), self.width)  # llvmlite assumes one pointer
        name = f"llvm.masked.gather.v{self.width}{element(type).intrinsic_name}.v{self.width}p0"
        alignment, every = ir.IntType(32)(type.itemsize), self.constant(BOOL, True)
        return self.intrinsic(
            name, self.vector(type), addresses, alignment, every, self.vector(type)(None)
        )
