"""Compiling, loading and launching the kernels on one NPU."""

import struct
import threading
from ctypes import c_void_p
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from longtail.backends.ascendc import cann
from longtail.backends.ascendc.sources import source_of
from longtail.backends.tensors.device import Device
from longtail.runtime import profiling
from longtail.runtime.chips import Chip

_C_TYPES = {torch.float32: "float", torch.float16: "half", torch.bfloat16: "bfloat16_t"}
_compiling = threading.Lock()  # For all devices: aclrtc sets itself up without a lock.

# A tensor is passed as its address, and a tuple as a struct of 64-bit fields.
Argument: TypeAlias = Tensor | tuple[int, ...] | None


class Program(NamedTuple):
    """A source file of `kernels/`, with the element types that it is compiled for."""

    file: str
    reads: torch.dtype | None = None
    writes: torch.dtype | None = None

    def source(self) -> str:
        types = {"LONGTAIL_IN": self.reads, "LONGTAIL_OUT": self.writes}
        return source_of(self.file, **{macro: _C_TYPES[t] for macro, t in types.items() if t})


@dataclass(frozen=True, eq=False)
class Launcher(Device):
    chip: Chip = field()
    _loaded: dict[Program, c_void_p] = field(default_factory=dict, repr=False)
    _functions: dict[tuple[Program, str], c_void_p] = field(default_factory=dict, repr=False)

    def launch(self, program: Program, kernel: str, blocks: int, *arguments: Argument) -> None:
        """Queue a kernel on torch_npu's current stream of this device."""
        profiling.ran_in("ascendc")
        with self.current():
            function = self._functions.get((program, kernel)) or self._prepare(program, kernel)
            cann.installed().launch(function, blocks, self.stream(), list(map(_packed, arguments)))

    def stream(self) -> int:
        """Reading it first sends what waits in torch_npu's own queue, so it is never kept."""
        return int(getattr(torch, self.device.type).current_stream(self.device).npu_stream)

    def _prepare(self, program: Program, kernel: str) -> c_void_p:
        toolkit = cann.installed()
        with _compiling:
            if program not in self._loaded:
                binary = toolkit.binary(program.file, program.source(), self.chip.architecture)
                self._loaded[program] = toolkit.load(binary)
            function = toolkit.function(self._loaded[program], f"longtail_{kernel}")
            return self._functions.setdefault((program, kernel), function)


def _packed(argument: Argument) -> bytes:
    if not isinstance(argument, tuple):
        argument = (0 if argument is None else argument.data_ptr(),)
    return struct.pack(f"<{len(argument)}Q", *(value % 2**64 for value in argument))
