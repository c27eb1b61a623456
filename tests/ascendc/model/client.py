"""A bare ctypes caller of the stand-in, for the tests of the model and of the stand-in itself."""

import ctypes
import struct
from ctypes import byref, c_char_p, c_size_t, c_void_p

import numpy as np

from ascendc.stand_in import MAGIC_OPTION, POISON, Model

ANY_CORE, VECTOR_CORE, CUBE_CORE = 0x43554245, 0x41415246, 0x41494343


class AclError(Exception):
    def __init__(self, code: int, message: str):
        super().__init__(message)
        self.code = code


def unwritten(words: int, dtype=np.float32) -> np.ndarray:
    return np.full(words, POISON, np.uint32).view(dtype)


def texts(items) -> ctypes.Array:
    return (c_char_p * len(items))(*(item.encode() for item in items))


class Client:
    def __init__(self, chip: str, vector_cores: int = 4):
        self.model = Model(chip, vector_cores)
        self.library = ctypes.CDLL(str(self.model.library))
        self.library.aclGetRecentErrMsg.restype = c_char_p

    def call(self, name: str, *arguments) -> None:
        if code := getattr(self.library, name)(*arguments):
            raise AclError(code, self.library.aclGetRecentErrMsg().decode())

    def result(self, name: str, *arguments) -> c_void_p:
        """Makes a call whose last parameter receives a word."""
        word = c_void_p()
        self.call(name, *arguments, byref(word))
        return word

    def create(self, source: str, headers: dict[str, str] | None = None) -> c_void_p:
        program, headers = c_void_p(), headers or {}
        included = len(headers), texts(headers.values()), texts(headers)
        self.call("aclrtcCreateProg", byref(program), source.encode(), b"test.asc", *included)
        return program

    def compile(self, program: c_void_p, *options: str) -> None:
        options = options or (f"--npu-arch=dav-{self.model.architecture}",)
        self.call("aclrtcCompileProg", program, len(options), texts(options))

    def output(self, program: c_void_p, what: str) -> bytes:
        data = ctypes.create_string_buffer(self.result(f"aclrtcGet{what}Size", program).value)
        self.call(f"aclrtcGet{what}", program, data)
        return data.raw

    def build(self, source: str, headers: dict[str, str] | None = None) -> bytes:
        program = self.create(source, headers)
        self.compile(program)
        data = self.output(program, "BinData")
        self.call("aclrtcDestroyProg", byref(program))
        return data

    def load(self, data: bytes, magic: int = ANY_CORE, option: int = MAGIC_OPTION) -> c_void_p:
        item = ctypes.create_string_buffer(struct.pack("II12x", option, magic))
        options = struct.pack("QQ", ctypes.addressof(item), 1)
        return self.result("aclrtBinaryLoadFromData", data, c_size_t(len(data)), options)

    def function(self, binary: c_void_p, name: str) -> c_void_p:
        return self.result("aclrtBinaryGetFunction", binary, name.encode())

    def arguments(self, function: c_void_p, *values) -> c_void_p:
        """Appends arrays as pointers and NumPy scalars by value, and does not finalize."""
        handle = self.result("aclrtKernelArgsInit", function)
        for value in values:
            data = (np.uint64(value.ctypes.data) if value.ndim else value).tobytes()
            self.result("aclrtKernelArgsAppend", handle, data, c_size_t(len(data)))
        return handle

    def start(self, function, arguments, blocks: int = 1, stream=None, config=None) -> None:
        stream = c_void_p(self.model.stream if stream is None else stream)
        self.call("aclrtLaunchKernelWithConfig", function, blocks, stream, config, arguments, None)

    def launch(self, binary: c_void_p, name: str, *values, blocks: int = 1) -> None:
        self.model.own([(value.ctypes.data, value.nbytes) for value in values if value.ndim])
        function = self.function(binary, name)
        arguments = self.arguments(function, *values)
        self.call("aclrtKernelArgsFinalize", arguments)
        self.start(function, arguments, blocks)
