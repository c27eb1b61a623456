"""CANN's run-time compiler and its launcher, through their C interfaces."""

import ctypes
import functools
import os
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

from longtail.runtime import cache

CUBE_CORES, VECTOR_CORES, BUFFER_BYTES, ARCHITECTURE = 102, 201, 204, 601  # aclrtDevAttr
_COMPILER = "libacl_rtc.so"
_COMPILER_ERRORS = {576000: "most likely libasrtc.so, the BiSheng compiler, could not be loaded"}
_MAGIC_OPTION, _AI_CORE_BINARY = 2, 0x43554245


class _LoadOption(ctypes.Structure):
    _fields_ = (("type", c_int32), ("value", c_uint32 * 4))


class _LoadOptions(ctypes.Structure):
    _fields_ = (("options", ctypes.POINTER(_LoadOption)), ("count", c_size_t))


def installed() -> "_Cann":
    if not (home := os.environ.get("ASCEND_HOME_PATH")):
        raise ImportError(
            "Ascend C needs CANN's toolkit, but ASCEND_HOME_PATH is not set; source its set_env.sh"
        )
    return _opened(Path(home, "lib64"))


class _Cann:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._runtime = self._library("libascendcl.so")
        self._compiler = self._library(_COMPILER)
        self._runtime.aclGetRecentErrMsg.restype = c_char_p
        self._binaries: list[bytes] = []  # The runtime may go on reading them.

    def _library(self, name: str) -> Any:
        try:
            return ctypes.CDLL(str(self.folder / name))
        except OSError as error:
            raise ImportError(
                f"Ascend C needs {name}, of CANN 9.0 or later (9.1 for the 950): {error}"
            ) from None

    def _call(self, name: str, *arguments: Any) -> None:
        library = self._compiler if name.startswith("aclrtc") else self._runtime
        if not hasattr(library, name):
            raise ImportError(f"the CANN in {self.folder} lacks {name}; install 9.0 or later")
        if status := getattr(library, name)(*arguments):
            raise RuntimeError(f"{name} failed with error {status}: {self._cause(library, status)}")

    def _cause(self, library: Any, status: int) -> str:
        if library is self._compiler:  # It leaves no message.
            return _COMPILER_ERRORS.get(status, "see acl/acl_rt_compile.h")
        message = self._runtime.aclGetRecentErrMsg() or b"no cause given"
        return message.decode(errors="replace").strip()

    def device_info(self, device: int, attribute: int) -> int:
        value = c_int64()
        self._call("aclrtGetDeviceInfo", c_uint32(device), c_int32(attribute), byref(value))
        return value.value

    def binary(self, name: str, source: str, architecture: str) -> bytes:
        """From the kernel cache, where another CANN's binaries have other keys."""
        compiler = (self.folder / _COMPILER).resolve()
        found = compiler.stat()
        key = f"{compiler} {found.st_size} {found.st_mtime_ns} {architecture}\n{source}"
        if (binary := cache.read(key)) is None:
            cache.write(key, binary := self.compile(name, source, architecture))
        return binary

    def compile(self, name: str, source: str, architecture: str) -> bytes:
        program, options = c_void_p(), (c_char_p * 1)(f"--npu-arch={architecture}".encode())
        self._call(
            "aclrtcCreateProg", byref(program), source.encode(), name.encode(), 0, None, None
        )
        try:
            if status := self._compiler.aclrtcCompileProg(program, len(options), options):
                log = self._text_of(program, "CompileLog").rstrip(b"\0").decode(errors="replace")
                raise RuntimeError(
                    f"CANN cannot compile {name} for {architecture} (error {status}); please send "
                    f"us this, with the output of `longtail doctor`:\n{log}"
                )
            return self._text_of(program, "BinData")
        finally:
            self._call("aclrtcDestroyProg", byref(program))

    def _text_of(self, program: c_void_p, part: str) -> bytes:
        size = c_size_t()
        self._call(f"aclrtcGet{part}Size", program, byref(size))
        text = ctypes.create_string_buffer(size.value + 1)  # A log's size may leave out its zero.
        self._call(f"aclrtcGet{part}", program, text)
        return text.raw[: size.value]

    def load(self, binary: bytes) -> c_void_p:
        """Onto the current device, for the rest of the process."""
        loaded, option = c_void_p(), _LoadOption(_MAGIC_OPTION, (_AI_CORE_BINARY,))
        options = _LoadOptions(ctypes.pointer(option), 1)
        self._binaries.append(binary)
        size = c_size_t(len(binary))
        self._call("aclrtBinaryLoadFromData", binary, size, byref(options), byref(loaded))
        return loaded

    def function(self, loaded: c_void_p, name: str) -> c_void_p:
        function = c_void_p()
        self._call("aclrtBinaryGetFunction", loaded, name.encode(), byref(function))
        return function

    def launch(
        self, function: c_void_p, blocks: int, stream: int, arguments: Sequence[bytes]
    ) -> None:
        """These calls also fill in the hidden argument that a mixed kernel may have."""
        packed, place = c_void_p(), c_void_p()
        self._call("aclrtKernelArgsInit", function, byref(packed))
        for argument in arguments:
            size = c_size_t(len(argument))
            self._call("aclrtKernelArgsAppend", packed, argument, size, byref(place))
        self._call("aclrtKernelArgsFinalize", packed)
        self._call(
            "aclrtLaunchKernelWithConfig",
            function, c_uint32(blocks), c_void_p(stream), None, packed, None,
        )  # fmt: skip


_opened = functools.cache(_Cann)
