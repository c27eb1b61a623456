"""Random differentiable programs, and their derivatives by torch's autograd in float64."""

import random
import types

import numpy as np
import torch

NAMES = ("x", "y", "a", "b")
# Each keeps its result moderate and its argument away from any singularity.
SHAPES = (
    *("{} + {}", "{} - {}", "{} * {} / 4", "{} / (2 + abs({}))", "-{}", "0.5 * {}"),
    *("min({}, {})", "max({}, 0.25)", "np.copysign({}, {} - 0.37)", "simt.fma({}, 0.5, {})"),
    *("np.sqrt(1 + {} ** 2)", "np.log(1.5 + abs({}))", "np.floor({} + 0.37) * {} / 4"),
    *("({} + 0.37) % (1.3 + abs({}))", "np.minimum({}, {})", "np.clip({}, -0.6, abs({}))"),
    *("np.where({} > 0.43, {}, 0.5)", "(1.5 + abs({})) ** min({} / 4, 1)"),
    "TABLE[np.int32({} + 0.37) & 3] * {}",
    "np.sqrt(max({} - 0.37, 0))",  # An infinite slope, which a constant often meets.
)


class SmoothProgram:
    """Writes `inner`, `outer` and `main`, of which each may call those before it."""

    def __init__(self, seed):
        self.chance, self.callees = random.Random(seed), []
        self.lines = ["import numpy as np", "from longtail import simt"]
        self.lines.append("TABLE = np.array([0.5, -1.25, 0.75, 1], np.float32)")
        for name, length in ("inner", 1), ("outer", 1), ("main", 3):
            self.lines += ["@simt.function", f"def {name}(x, y):"]
            self.lines += ["    a = np.float32(0.75)", "    b = y - 0.125"]
            self.block(1, length, loops=0, may_leave=False)
            self.lines.append(f"    return a * x / 4 + y / (2 + b * b) + {self.value(1)}")
            self.callees.append(name)
        self.text = "\n".join(self.lines) + "\n"

    def pick(self, *options):
        return self.chance.choice(options)

    def block(self, depth, length, loops, may_leave=True):
        margin = "    " * depth
        for _ in range(length):
            kind = self.pick(
                "assign", "assign", "tuple", *["if", "if", "for", "while"] * (depth < 3)
            )
            if kind == "assign":
                self.lines.append(f"{margin}{self.pick(*NAMES)} = {self.value(self.pick(0, 2, 2))}")
            elif kind == "tuple":
                first, second = self.chance.sample(NAMES, 2)
                self.lines.append(f"{margin}{first}, {second} = {self.value(1)}, {first}")
            elif kind == "if":
                self.lines.append(f"{margin}if {self.condition()}:")
                self.block(depth + 1, self.pick(1, 2), loops)
                if self.pick(False, True):
                    self.lines.append(f"{margin}else:")
                    self.block(depth + 1, 1, loops, may_leave=False)
            else:
                n = f"n{len(self.lines)}"
                few = f"np.int32({self.value(0)} + 0.37) & 3"
                head = [f"for {n} in range({self.pick(0, 1, 2, 3, 3, few, few)}):"]
                if kind == "while":
                    head = [f"{n} = 0", f"while {n} < 3 and {self.condition()}:", f"    {n} += 1"]
                self.lines += [margin + line for line in head]
                self.block(depth + 1, 2, loops + 1, may_leave=False)
        if may_leave and self.chance.random() < 0.5:
            returned = f"return {self.value(self.pick(0, 1))}"
            self.lines.append(margin + self.pick(returned, *["break", "continue"] * loops))

    def condition(self):
        return f"{self.value(self.pick(0, 1))} {self.pick('<', '>')} {self.pick(-0.31, 0.43, 1.17)}"

    def value(self, depth):
        if depth == 0:
            return self.pick(*NAMES, *NAMES, "np.float32(1.25)")
        calls = [f"{name}({{}}, {{}})" for name in self.callees]
        shape = self.pick(*SHAPES, *calls, "", "")
        shape = shape or f"{{}} if {self.condition()} else {{}}"
        return f"({shape.format(*(self.value(self.pick(0, depth - 1)) for _ in range(2)))})"


def _tensor(value):
    return torch.as_tensor(value, dtype=torch.float64)


def by_autograd(text, x, y):
    """Rows of the value, the derivatives by x and by y, and the second ones by x x and by x y.

    Python's own control flow runs on one pair of tensors at a time, so that an untaken branch or a
    constant is no part of the graph.
    """
    functions = {
        "float32": _tensor,
        "int32": lambda value: int(_tensor(value).detach()),
        "array": lambda values, _: _tensor(values),
        "floor": lambda value: value.detach().floor(),
        "sqrt": lambda value: _tensor(value).sqrt(),
        "log": lambda value: _tensor(value).log(),
        "minimum": min,
        "clip": lambda value, low, high: _tensor(min(max(value, low), high)),
        "where": lambda condition, a, b: _tensor(a if condition else b),
        "copysign": lambda a, b: torch.copysign(_tensor(a), _tensor(b).detach()),
    }
    names = {
        "np": types.SimpleNamespace(**functions),
        "simt": types.SimpleNamespace(function=lambda f: f, fma=lambda a, b, c: a * b + c),
        "max": lambda a, b: _tensor(max(a, b)),
    }
    exec(text.split("\n", 2)[2], names)

    def slopes(value, args):
        if not value.requires_grad:
            return _tensor([0, 0])
        return torch.autograd.grad(value, args, create_graph=True, materialize_grads=True)

    rows = []
    for pair in zip(x.tolist(), y.tolist(), strict=True):
        args = [_tensor(number).requires_grad_() for number in pair]
        first = slopes(value := names["main"](*args), args)
        rows.append([each.item() for each in (value, *first, *slopes(first[0], args))])
    return np.array(rows).T
