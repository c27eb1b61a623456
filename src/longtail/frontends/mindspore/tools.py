"""Which of MindSpore's tools is at work. All that asks MindSpore's internals is here."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType

import mindspore
from mindspore import Tensor
from mindspore.graph import api
from mindspore.graph._parse.parser import eval_script
from mindspore.graph._pijit import pijit_func_white_list as white_list
from mindspore.graph.jit_context import jit_context
from mindspore.rewrite.parsers import AssignParser

_COMPILERS = api._CellGraphExecutor.compile.__code__, api._JitExecutor.compile.__code__


def is_recording() -> bool:
    """Whether PyNative's autograd follows the operators that run now."""
    return bool(api._pynative_executor.requires_grad())


def is_differentiated(value: Tensor) -> bool:
    return bool(value._requires_grad) and is_recording()


def is_tracing() -> bool:
    """Whether `mindspore.jit(capture_mode="trace")` is at work."""
    return jit_context() is not None


def is_interpreted() -> bool:
    """Whether a compiled graph has handed this call to Python, which no gradient passes."""
    return any(frame.f_code is eval_script.__code__ for frame in _frames([sys._getframe()]))


def is_exporting() -> bool:
    # The compiler evaluates branches on threads of its own, so its caller may be on another.
    frames = _frames(sys._current_frames().values())
    return any(f.f_code in _COMPILERS and "export" in f.f_locals["phase"] for f in frames)


def caches_graphs() -> bool:
    """Whether MindSpore keeps compiled graphs on disk, for other processes."""
    setting = mindspore.get_context("enable_compile_cache")
    return os.environ.get("MS_COMPILER_CACHE_ENABLE") == "1" if setting is None else bool(setting)


def keep_whole(function: Callable[..., object]) -> None:
    """Bytecode capture then runs it between two graphs, and `amp` does not rewrite its source."""
    AssignParser._function_parse_black_list.append(function)
    white_list._func_map[white_list.function_id(function)] = white_list.FUNC_KEY_PIJIT_FORBIDDEN


def _frames(innermost: Iterable[FrameType | None]) -> Iterator[FrameType]:
    for frame in innermost:
        while frame is not None:
            yield frame
            frame = frame.f_back
