"""Random programs in the SIMT language, inputs for them, and their meaning in plain Python."""

import random
import types
from contextlib import ExitStack, contextmanager

import numpy as np

from longtail import simt

FLOATS = ("float32", "float16")
INTEGERS = ("int32", "uint32", "int64", "uint64")
TYPES = FLOATS + INTEGERS
SIZES = {"SMALL": (5,), "GRID": (3, 4), "LARGE": (40,)}
# It never ends for 0, so a lane that runs it without needing it reaches the cap.
TWOS = """\
@simt.function
def twos(n):
    count = np.int32(0)
    while n % np.uint32(2) == 0:
        n, count = n // np.uint32(2), count + np.int32(1)
    return count"""


class Program:
    """Writes a helper and a main function, each of one variable of every type. All loops end."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.helper = None
        self.lines = ["import numpy as np", "from longtail import simt", TWOS]
        for type in TYPES:
            for name, shape in SIZES.items():
                values = np.reshape(self.chance.choices(range(99), k=np.prod(shape)), shape)
                self.lines.append(f"{name}_{type} = np.array({values.tolist()}, np.{type})")
        self.function("helper", TYPES[seed % 5], 2)
        self.helper = self.result
        self.function("main", TYPES[seed % 6], 4)
        self.text = "\n".join(self.lines) + "\n"

    def pick(self, *options):
        return self.chance.choice(options)

    def function(self, name, result, length):
        self.result, self.names = result, {type: [f"x_{type}"] for type in TYPES}
        self.lines += ["@simt.function", f"def {name}({', '.join(f'x_{t}' for t in TYPES)}):"]
        self.block(1, length, loops=0, may_leave=False)
        # Every variable reaches the result, so that no wrong assignment goes unseen.
        words = [f"np.uint64({self.bits(type, f'x_{type}')})" for type in TYPES]
        self.lines += [f"    total = {' ^ '.join(words)}", "    total ^= total >> 32"]
        self.lines.append(f"    return np.{result}(total % 2039)")

    def bits(self, type, value):
        if type in INTEGERS:
            return value
        return f"(np.{type}(7) if np.isnan({value}) else {value}).view(np.uint{type[-2:]})"

    def block(self, depth, length, loops, may_leave=True):
        outer = {type: list(names) for type, names in self.names.items()}
        margin = "    " * depth
        for _ in range(length):
            kind = self.pick(
                "assign", "local", "tuple", *["if", "if", "for", "while"] * (depth < 4)
            )
            type = self.pick(*TYPES)
            if kind == "assign":
                sign = self.pick("=", "=", "+=", "*=")
                self.lines.append(f"{margin}x_{type} {sign} {self.value(type, 3)}")
            elif kind == "local":
                name = f"local{len(self.lines)}"
                self.lines.append(f"{margin}{name} = {self.value(type, 2)}")
                self.lines.append(f"{margin}x_{type} -= {name}")
                self.names[type].append(name)
            elif kind == "tuple":
                self.lines.append(margin + self.several_at_once(type, self.pick(*TYPES)))
            elif kind in ("for", "while"):
                self.loop(kind, depth, loops)
            else:
                heads = ["if", *self.pick([], [], ["elif"], ["else"], ["elif", "else"])]
                stays = self.pick(*heads) if "else" in heads else None
                for head in heads:
                    test = "" if head == "else" else f" {self.condition(1)}"
                    self.lines.append(f"{margin}{head}{test}:")
                    self.block(depth + 1, 1, loops, may_leave=head != stays)
        if may_leave and self.chance.random() < 0.4:
            returned = f"return {self.value(self.result, 1)}"
            self.lines.append(margin + self.pick(returned, *["break", "continue"] * loops))
        self.names = outer

    def several_at_once(self, first, second):
        a, b = f"x_{first}", f"x_{second}"
        return self.pick(
            f"{a}, {b} = np.{first}({b}), np.{second}({a}) + {self.value(second, 1)}",
            f"{a}, {b} = {self.value(first, 1)}, {self.value(second, 1)}",
            f"{a} = spare{len(self.lines)} = {a} + {self.value(first, 1)}",
        )

    def loop(self, kind, depth, loops):
        margin, few = "    " * depth, f"np.int32({self.value(self.pick(*INTEGERS), 1)} & 3)"
        # One name serves many loops, unless it is read after its loop.
        is_kept = kind == "while" or self.chance.random() < 0.3
        k = f"kept{len(self.lines)}" if is_kept else f"k{depth}"
        if kind == "for":
            step = f"(2 if {self.condition(0)} else -1)"
            run_time = few, f"1, {few}", f"{few}, -3, -2", f"{few}, 2, {step}"
            head = [f"for {k} in range({self.pick('0', '3', '1, 5', '4, -3, -2', *run_time)}):"]
        else:
            count = f"    {k} += 1"
            head = self.pick(
                [f"while {k} < {few}:", count],
                [f"while {k} < 4 and ({self.condition(1)}):", count],
                ["while True:", count, f"    if {k} > {few}:", "        break"],
            )
        self.lines += [margin + line for line in [f"{k} = 0"] * is_kept + head]
        self.names["int32"].append(f"np.int32({k})")
        self.block(depth + 1, self.pick(1, 2), loops + 1)
        self.names["int32"].pop()
        if head[0] != "while True:" and self.chance.random() < 0.3:
            self.lines.append(f"{margin}else:")
            self.block(depth + 1, 1, loops, may_leave=False)
        self.lines += [f"{margin}x_int32 += np.int32({k})"] * is_kept

    def condition(self, depth):
        type = self.pick(*TYPES)
        kind = self.pick("compare", "compare", "test", *["and", "or", "not", "loop"] * (depth > 0))
        if kind == "loop":
            n = self.value("uint32", 0)
            return self.pick(f"({n} != 0 and twos({n}) > 0)", f"({n} == 0 or twos({n}) < 1)")
        if kind == "compare":
            sign = self.pick("<", "<=", ">", ">=", "==", "!=")
            return f"{self.pick(*self.names[type])} {sign} {self.value(type, depth)}"
        if kind == "test" and type in FLOATS:
            return f"np.{self.pick('isnan', 'isinf', 'isfinite')}({self.value(type, depth)})"
        if kind == "test":
            return f"{self.value(type, depth)} & 1"
        if kind == "not":
            return f"not ({self.condition(depth - 1)})"
        return f"({self.condition(depth - 1)}) {kind} ({self.condition(depth - 1)})"

    def value(self, type, depth):
        if depth == 0:
            return self.pick(*self.names[type])

        def sub(of=type):
            return self.value(of, self.pick(0, depth - 1))

        is_float = type in FLOATS
        signs = ("/",) if is_float else ("&", "|", "^", "<<", ">>", "//", "%")
        literal = self.pick("0.5", "-3.25", "2", "np.inf") if is_float else self.pick(0, 1, 7, 70)
        options = [
            lambda: f"({sub()} {self.pick('+', '-', '*', *signs)} {sub()})",
            lambda: f"({sub()} {self.pick('+', '-', '*', *signs)} {sub()})",
            lambda: f"({sub()} {self.pick('+', '*', *signs)} {literal})",
            lambda: f"{self.pick('-', 'abs', '-' if is_float else '~')}({sub()})",
            lambda: f"{self.pick('min', 'max')}({sub()}, {sub()})",
            lambda: f"({sub()} if {self.condition(0)} else {sub()})",
            lambda: f"np.{type}({sub(self.pick(*TYPES))})",
            lambda: f"np.{type}({sub()} < {sub()})",
            lambda: f"{self.pick('SMALL', 'LARGE')}_{type}[{sub(self.pick(*INTEGERS))}]",
            lambda: f"GRID_{type}[{self.pick(-1, sub('int32'))}, {sub('uint32')} & 3]",
        ]
        if is_float:
            functions = ("sqrt", "log", "floor", "ceil", "trunc", "rint")
            options.append(lambda: f"np.{self.pick(*functions)}({sub()})")
            options.append(lambda: f"simt.fma({sub()}, {sub()}, {sub()})")
            options.append(lambda: f"np.copysign({sub()}, np.{type}({sub('int32')}))")
            options.append(lambda: f"np.sign({sub()})")
        else:
            n = self.value("uint32", 0)
            options.append(lambda: f"(np.{type}(twos({n})) if {n} else {sub()})")
            options.append(lambda: f"({sub()} if {n} == 0 else np.{type}(twos({n})))")
        if type == "float32":
            options.append(lambda: f"({sub(self.pick('int32', 'uint32'))}).view(np.float32)")
        if type == self.helper:
            options += [lambda: f"helper({', '.join(self.value(t, 0) for t in TYPES)})"] * 2
        return self.pick(*options)()


class Saturating:
    """An integer type whose conversion from floats is the language's: NumPy's is undefined."""

    def __init__(self, name):
        self.dtype, self.limits = np.dtype(name), np.iinfo(name)

    def __call__(self, value):
        if isinstance(value, np.floating):
            whole = 0 if np.isnan(value) else int(np.clip(float(value), -1e30, 1e30))
            value = min(max(whole, self.limits.min), self.limits.max)
        return self.dtype.type(value)


class Clamped:
    def __init__(self, values, dtype):
        self.values = np.array(values, dtype)

    def __getitem__(self, index):
        pairs = zip(index if isinstance(index, tuple) else [index], self.values.shape, strict=True)
        at = (i if isinstance(i, int) else min(max(int(i), 0), size - 1) for i, size in pairs)
        return self.values[tuple(at)]


@simt.function
def compiled_log(x):
    return np.log(x)


@contextmanager
def _promotion_of_numpy_2():
    """The language follows it under every NumPy."""
    with ExitStack() as stack:
        if np.__version__ < "2":
            stack.callback(np._set_promotion_state, np._get_promotion_state())
            np._set_promotion_state("weak")
        yield


@_promotion_of_numpy_2()
def evaluate_scalars(text, inputs):
    changed = {**{name: Saturating(name) for name in INTEGERS}, "array": Clamped}
    names = {
        "np": types.SimpleNamespace(**{**vars(np), **changed, "log": compiled_log}),
        "simt": types.SimpleNamespace(function=lambda scalar: scalar, fma=simt.fma),
    }
    exec(text.split("\n", 2)[2], names)
    with np.errstate(all="ignore"):
        return np.array([names["main"](*row) for row in zip(*inputs, strict=True)])


def draw_inputs(seed):
    """Warps of one value, of small values and of any bits, and then part of a warp."""
    rng = np.random.default_rng(seed)
    columns = []
    for type in map(np.dtype, TYPES):
        if type.kind == "f":
            edges = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 65504, 6e-8]
        else:
            edges = [0, 1, np.iinfo(type).min, np.iinfo(type).max, -1 * (type.kind == "i")]
        small = rng.uniform(0 if type.kind == "u" else -9, 9, 66).astype(type)
        parts = [
            small[:2].repeat(32),
            small[2:],
            np.frombuffer(rng.bytes(32 * type.itemsize), type),
        ]
        columns.append(np.concatenate([*parts, rng.choice(np.array(edges, type), 45)]))
    return columns
