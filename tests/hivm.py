"""Runs a hash kernel as Huawei's compiler has lowered it for the 910B.

The Unified Buffer is an array of bytes, so a buffer that is reused too early gives a wrong result
here as on the chip. Pipes and flags are left out: instructions run in the order they are written.
"""

import operator
import re

import numpy as np
from numpy.lib.stride_tricks import as_strided

_TYPES = {"i64": np.int64, "i32": np.int32, "i16": np.int16, "i8": np.int8}
_SYNCHRONISATION = re.compile(r"hivm\.hir\.(set_flag|wait_flag|pipe_barrier|set_mask_norm)|return")
_COMPARISONS = {"eq": "eq", "ne": "ne", "slt": "lt", "sle": "le", "sgt": "gt", "sge": "ge"}
_SCALAR = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": operator.lshift,
    "shrsi": operator.rshift,
    "divsi": operator.floordiv,  # Only sizes are divided, and they are not negative.
    "remsi": operator.mod,
    "minsi": min,
    "maxsi": max,
}
_VECTOR = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vmul": np.multiply,
    "vand": np.bitwise_and,
    "vor": np.bitwise_or,
    "vshl": np.left_shift,
    "vshr": np.right_shift,
}


class Machine:
    def __init__(self, module, buffer_bytes):
        module = re.sub(r", #hivm.address_space<\w+>", "", module)
        self.maps = dict(re.findall(r"(#map\d*) = affine_map<\(\)\[.*?\] -> (.*)>", module))
        lines = [line.strip() for line in module.splitlines()]
        start = next(i for i, line in enumerate(lines) if re.match(r"func.func @\w+\(%arg", line))
        self.parameters = re.findall(r"(%arg\d+): ", lines[start])
        self.body = _nest(iter(lines[start + 1 :]))
        self.buffer = np.full(buffer_bytes, 0x55, np.uint8)
        self.scalar_accesses = 0

    def run(self, blocks, *arguments):
        for self.block in range(blocks):
            # Three that the runtime fills come first, and the grid comes last.
            given = [0, None, None, *arguments, blocks, 1, 1]
            self.values = dict(zip(self.parameters, given, strict=True))
            self._run(self.body)

    def _run(self, body):
        for line, inner in body:
            result, _, text = line.partition(" = ") if line.startswith("%") else ("", "", line)
            names = re.findall(r"%[\w-]+", text)
            if text.startswith("scf.for"):
                for index in range(*[self.values[name] for name in names[1:]]):
                    self.values[names[0]] = index
                    self._run(inner)
            elif text.startswith("scf.if"):
                self._run(inner if self.values[names[0]] else [])
            elif not _SYNCHRONISATION.match(text):
                self.values[result] = self._evaluate(text, [self.values[name] for name in names])

    def _evaluate(self, text, operands):
        name = re.match(r"[\w.]+", text)[0]
        dialect, _, operation = name.rpartition(".")
        if operation == "call":
            return _call(re.search(r"@(\w+)", text)[1], *operands)
        if dialect == "arith":
            return _arithmetic(operation, text, operands)
        if dialect == "affine":
            formula = self.maps[re.search(r"#map\d*", text)[0]]
            formula = formula.replace("floordiv", "//").replace("mod", "%")
            found = eval(formula, {f"s{i}": value for i, value in enumerate(operands)})
            return {"apply": int, "min": min, "max": max}[operation](found)
        if operation == "get_block_idx":
            return self.block
        if operation == "pointer_cast":
            *shape, dtype = re.search(r"memref<(\w+)>", text)[1].split("x")
            return np.ndarray(tuple(map(int, shape)), _TYPES[dtype], self.buffer, operands[0])
        assert dialect == "memref", text
        return self._memory(operation, text, *operands)

    def _memory(self, operation, text, array, *rest):
        if operation == "cast":
            return array
        if operation == "collapse_shape":
            return array.reshape(-1)
        if operation in ("load", "store"):
            self.scalar_accesses += 1
            return int(array[rest]) if operation == "load" else rest[0].__setitem__(rest[1:], array)
        if operation == "expand_shape":
            return array.reshape(self._lists(text.partition("output_shape")[2])[0])
        offsets, sizes, strides = self._lists(text)
        if operation == "reinterpret_cast":
            return as_strided(array[offsets[0] :], sizes, np.multiply(strides, array.itemsize))
        assert operation == "subview", text
        return array[tuple(map(lambda o, n, s: slice(o, o + n * s, s), offsets, sizes, strides))]

    def _lists(self, text):
        groups = re.findall(r"\[(.*?)\]", text.partition(" : ")[0])
        return [[self.values[v] if "%" in v else int(v) for v in g.split(", ")] for g in groups]


def _nest(lines):
    body = []
    for line in lines:
        if line.startswith("}"):
            assert "else" not in line
            break
        body.append((line, _nest(lines) if line.endswith("{") else None))
    return body


def _arithmetic(operation, text, operands):
    if operation == "constant":
        word = text.split()[1]
        return int(word == "true") if word in ("true", "false") else int(word)
    if operation == "select":
        return operands[1] if operands[0] else operands[2]
    if operation == "cmpi":
        return int(getattr(operator, _COMPARISONS[text.split()[1].rstrip(",")])(*operands))
    first, *_, last = [64 if t == "index" else int(t[1:]) for t in _types(text)] * 2
    if operation in ("extui", "shrui"):
        value = operands[0] % 2**first >> (operands[1] if operation == "shrui" else 0)
    elif operation in ("extsi", "trunci", "index_cast"):
        (value,) = operands
    else:
        value = _SCALAR[operation](*operands)
    return value & 1 if last == 1 else (value + 2 ** (last - 1)) % 2**last - 2 ** (last - 1)


def _types(text):
    return text.partition(" : ")[2].split(" to ")


def _call(name, first, second, *rest):
    """The library's routines. Any operand after the result is scratch space or a mode."""
    assert "uint" not in name, name
    if name.startswith(("broadcast_scalar", "load_gm", "store_ubuf", "copy_ubuf", "vcast")):
        second[...] = first
    elif channel := re.match(r"deinterleave_channel_(\d)", name):
        second[...] = first.reshape(-1)[int(channel[1]) :: 2]
    elif name.startswith("interleave"):
        rest[0][...] = np.stack([first, second], -1).reshape(rest[0].shape)
    elif name.startswith("vnot"):
        second[...] = ~first
    else:
        rest[0][...] = _VECTOR[re.match("|".join(_VECTOR), name)[0]](first, second)
