"""The steps that a function takes, noted while it runs on placeholders for MindSpore's compiler."""

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from mindspore import Tensor
from mindspore.ops import Primitive


class Program:
    """Values are numbered: a constant for unused inputs, the arguments, and each step's result."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.padding = Tensor([0])
        self.values = [self.padding, *arguments]
        self.steps: list[tuple[Primitive, tuple[int, ...]]] = []

    def add(self, primitive: Primitive, inputs: Sequence[Tensor], result: Tensor) -> Tensor:
        self.steps.append((primitive, self.numbers(inputs)))
        self.values.append(result)
        return result

    def numbers(self, values: Sequence[Tensor]) -> tuple[int, ...]:
        known = [id(value) for value in self.values]
        return tuple(known.index(id(value)) for value in values)


current: ContextVar[Program | None] = ContextVar("program", default=None)


def holds_tensor(values: Iterable[Any]) -> bool:
    return any(
        holds_tensor(value.values() if isinstance(value, dict) else value)
        if isinstance(value, tuple | list | dict)
        else isinstance(value, Tensor)
        for value in values
    )


def is_placeholder(value: Any) -> bool:
    """Whether it stands for a tensor whose values only the compiled graph will have."""
    if (program := current.get()) is None or not isinstance(value, Tensor):
        return False
    return any(value is known for known in program.values)
