"""C as text: identifiers that are safe to use, parentheses, and wrapped definitions."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from longtail.simt import tree
from longtail.simt.rewriting import fresh

WIDTH = 100
INDENT = "    "
_UNBROKEN = "\N{NO-BREAK SPACE}"
MATH = {"abs": "fabsf", **{name: name for name in ("isnan", "isinf", "isfinite")}}
MATH |= {name: f"{name}f" for name in ("sqrt", "fma", "floor", "ceil", "trunc", "rint", "copysign")}
# How tightly an operator binds. Parentheses are dropped only where no reader could doubt.
_RANKS = {"*": 4, "/": 4, "%": 4, "+": 3, "-": 3, **dict.fromkeys(tree.COMPARISONS, 2)}
_RANKS |= {"&&": 1, "||": 1}
_RESERVED = re.compile(
    r"alignas|alignof|asm|auto|bitand|bitor|bool|case|catch|char|compl|concept|const\w*|decltype|"
    r"default|delete|do|double|enum|explicit|export|extern|false|float|friend|goto|half|inline|int|"
    r"long|mutable|namespace|new|noexcept|nullptr|operator|private|protected|public|register|"
    r"requires|restrict|short|signed|sizeof|static|struct|switch|template|this|throw|true|typedef|"
    r"typeid|typename|typeof|union|unsigned|using|virtual|void|volatile|xor|linux|unix|errno|"
    r"static_assert|thread_local|typeof_unqual|co_(await|return|yield)|\w+_(t|eq|cast)|"
    r"asc_\w+|atomic(Add|Min)|(thread|block)Idx|(block|grid)Dim|(_[_A-Z]|lt_)\w*|"
    # The headers' macros.
    r"S?NAN|INFINITY|NULL|EOF|BUFSIZ|MAXFLOAT|MAX_INPUT|math_errhandling|"
    r"(HUGE|M|MATH|FP|FLT|U?INT\d*)_[A-Z0-9]\w*|[A-Z][A-Z_]+_(MAX|MIN|WIDTH|BIT|ENDIAN)|"
    + "|".join(MATH.values())
)

Code = tuple[str, str | None]  # C text, and its outermost operator if it has a binary one


class Names:
    """Gives each thing a C identifier of its own, as close to its Python name as C allows."""

    def __init__(self, prefix: str = "", taken: Iterable[str] = ()) -> None:
        self.prefix, self.taken = prefix, set(taken)
        self.identifiers: dict[Any, str] = {}

    def __call__(self, key: Any, wanted: str) -> str:
        if key not in self.identifiers:
            stem = re.sub(r"[^A-Za-z0-9_]", "u", wanted)
            if self.prefix:
                stem = self.prefix + stem.lstrip("_")
            elif _RESERVED.fullmatch(stem):
                stem = f"the_{stem.strip('_')}"
            self.identifiers[key] = fresh(stem, self.taken)
        return self.identifiers[key]


def call(function: str, args: Sequence[Code]) -> Code:
    return f"{function}({', '.join(text for text, _ in args)})", None


def atom(code: Code) -> str:
    text, operator = code
    return f"({text})" if operator or text[0] == "-" else text


def operand(code: Code, parent: str, *, first: bool = False) -> str:
    text, operator = code
    if operator is None:
        return text
    inner, outer = _RANKS.get(operator, 0), _RANKS.get(parent, 0)
    tighter = inner > outer and (outer > 0 or parent == "?")
    chained = first and (inner == outer > 2 or operator == parent in ("&&", "||", "&", "|", "^"))
    return text if tighter or chained else f"({text})"


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line for line in lines]


def definition(head: str, parameters: list[str], body: list[str]) -> str:
    listed = ", ".join(parameter.replace(" ", _UNBROKEN) for parameter in parameters)
    lines = [f"{head}({listed or 'void'}) {{", *indented(body)]
    wrapped = []
    for line in lines:
        margin = " " * (len(line) - len(line.lstrip())) + INDENT
        width = len(line) if "//" in line else WIDTH  # A comment cannot go on in the next line.
        wrapped += textwrap.wrap(
            line, width, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
        )
    return "\n".join([*wrapped, "}\n"]).replace(_UNBROKEN, " ")
