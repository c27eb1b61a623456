"""A stand-in of the ACL runtime libraries, which runs kernels on the host model of Ascend C.

The shared library has the real C signatures and hands each call to a `Model`, which checks it.
A launch runs at once, in a sanitised child process, on copies of the allocations that it names.
"""

import contextlib
import ctypes
import itertools
import json
import shutil
import struct
import subprocess
import tempfile
import traceback
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ascendc.model.toolchain import (
    ARCHITECTURES,
    CompileError,
    Kernel,
    build_kernels,
    build_sample,
    runtime,
)

__all__ = ["POISON", "Launch", "Model", "build_sample"]

POISON = 0xFFA5FFA5

INVALID_PARAMETER = 100000
COMPILE_ERROR = 176003
INTERNAL_ERROR = 500000
KERNEL_FAULT = 507015

MAGIC_OPTION = 2
# The kinds of kernel that each magic number fits. Huawei's samples give the first to vector
# kernels too.
MAGICS = {
    0x43554245: {"Vector", "Cube", "Mixed"},
    0x41415246: {"Vector"},
    0x41494343: {"Cube"},
}
HARMLESS_OPTIONS = {"-O2", "-O3", "-std=c++17"}
LAUNCH_SECONDS = 120

Handler = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64), ctypes.c_size_t
)
# A library is never unloaded, so what it calls and the file that it came from must stay too.
CONNECTIONS = []
HANDLES = itertools.count(0x7A00_0000_0000, 64)


@dataclass(frozen=True)
class Launch:
    """What a launch that passed did, summed over its cores."""

    kernel: str
    blocks: int
    bytes_in: int
    bytes_out: int
    vector_instructions: int
    vector_elements: int
    copies: int
    cube_multiplies: int
    barriers: frozenset[tuple[str, int]]


class Refusal(Exception):
    def __init__(self, message: str, code: int = INVALID_PARAMETER):
        super().__init__(message)
        self.code = code


@dataclass
class Program:
    source: dict
    data: bytes | None = None
    log: bytes = b"\0"
    asked_sizes: set[str] = field(default_factory=set)


@dataclass
class Binary:
    kernels: dict[str, Kernel]
    magic: int


@dataclass
class Function:
    binary: int
    kernel: Kernel


@dataclass
class Arguments:
    function: Function
    values: list[bytes] = field(default_factory=list)
    finalized: bool = False


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refusal(message)


def read(address: int, size: int = -1) -> bytes:
    require(address, "a pointer is null")
    return ctypes.string_at(address, size)


def unpack(layout: str, address: int) -> tuple:
    return struct.unpack(layout, read(address, struct.calcsize(layout)))


def read_texts(address: int, count: int) -> list[str]:
    require(count >= 0, "a count is negative")
    return [read(item).decode() for item in unpack(f"{count}Q", address)] if count else []


def write(address: int, value: bytes | int) -> None:
    require(address, "a pointer is null")
    data = struct.pack("Q", value) if isinstance(value, int) else value
    ctypes.memmove(address, data, len(data))


class Model:
    """One NPU, "910B" or "950", with half as many cube cores as vector cores."""

    def __init__(self, chip: str, vector_cores: int = 4):
        self.chip = chip
        self.architecture = ARCHITECTURES[chip]
        self.vector_cores = vector_cores
        self.stream = next(HANDLES)
        self._regions: list[tuple[int, int]] = []
        self._objects: dict[int, object] = {}
        self._calls: list[str] = []
        self._launches: list[Launch] = []
        self._ignored_barrier = ("", 0)
        self._error: bytes | None = None
        self._reported_error = ctypes.create_string_buffer(0)

        # The loader shares a library between users of one file, so each model has a copy.
        folder = tempfile.TemporaryDirectory(prefix="longtail-stand-in-")
        self.library = Path(shutil.copy(runtime() / "libstand_in.so", folder.name))
        handler = Handler(self._answer)
        ctypes.CDLL(str(self.library)).stand_in_connect(handler)
        CONNECTIONS.append((handler, folder))

    def own(self, regions: list[tuple[int, int]]) -> None:
        """Replaces the known device allocations, each an address and a size in bytes."""
        self._regions = list(regions)

    def calls(self) -> list[str]:
        return list(self._calls)

    def launches(self) -> list[Launch]:
        return list(self._launches)

    def clear(self) -> None:
        self._calls.clear()
        self._launches.clear()

    @contextlib.contextmanager
    def without_barrier(self, file: str, line: int) -> Iterator[None]:
        """Makes every barrier and flag call written at that line do nothing."""
        before, self._ignored_barrier = self._ignored_barrier, (file, line)
        try:
            yield
        finally:
            self._ignored_barrier = before

    def _answer(self, name: bytes, arguments, count: int) -> int:
        call = name.decode()
        self._calls.append(call)
        try:
            getattr(self, f"_{call}")(*arguments[:count])
        except Refusal as refusal:
            self._error = f"{call}: {refusal}".encode()
            return refusal.code
        except BaseException:  # ctypes would print it and return an arbitrary status.
            self._error = traceback.format_exc().encode()
            return INTERNAL_ERROR
        return 0

    def _hand_out(self, address: int, thing: object) -> None:
        handle = next(HANDLES)
        write(address, handle)
        self._objects[handle] = thing

    def _find(self, handle: int, kind: type):
        thing = self._objects.get(handle)
        require(isinstance(thing, kind), f"unknown {kind.__name__.lower()} handle")
        return thing

    def _function(self, handle: int) -> Function:
        function = self._find(handle, Function)
        require(function.binary in self._objects, "the function's binary was unloaded")
        return function

    # Compiling

    def _aclrtcCreateProg(self, out, text, name, count, header_texts, header_names):
        names, texts = read_texts(header_names, count), read_texts(header_texts, count)
        source = {
            "text": read(text).decode(),
            "name": read(name).decode(),
            "headers": dict(zip(names, texts, strict=True)),
        }
        self._hand_out(out, Program(source))

    def _aclrtcCompileProg(self, handle, count, address):
        program = self._find(handle, Program)
        require(program.data is None, "the program is compiled already")
        options = read_texts(address, count)
        target = f"--npu-arch=dav-{self.architecture}"
        require(target in options, f"the {self.chip} needs {target}, not {options}")
        defines = [option for option in options if option.startswith("-D")]
        unknown = set(options) - {target, *defines} - HARMLESS_OPTIONS
        require(not unknown, f"unknown options {sorted(unknown)}")
        recipe = {**program.source, "defines": defines, "chip": self.chip}
        program.asked_sizes.clear()
        try:
            build_kernels(**recipe)
        except CompileError as error:
            program.log = f"{error}\0".encode()
            raise Refusal(str(error), COMPILE_ERROR) from None
        # The data is the recipe, so it outlives the cache of executables. It starts with a zero
        # byte, as real data holds some, to catch a caller that takes it for a string.
        program.data = b"\0" + zlib.compress(json.dumps(recipe).encode())

    def _output(self, handle: int, which: str) -> bytes:
        output = getattr(self._find(handle, Program), which)
        require(output is not None, "the program is not compiled")
        return output

    def _give_size(self, handle: int, which: str, out: int) -> None:
        write(out, len(self._output(handle, which)))
        self._objects[handle].asked_sizes.add(which)

    def _give_output(self, handle: int, which: str, out: int) -> None:
        output = self._output(handle, which)
        require(which in self._objects[handle].asked_sizes, "its size was never asked for")
        write(out, output)

    def _aclrtcGetBinDataSize(self, handle, out):
        self._give_size(handle, "data", out)

    def _aclrtcGetBinData(self, handle, out):
        self._give_output(handle, "data", out)

    def _aclrtcGetCompileLogSize(self, handle, out):
        self._give_size(handle, "log", out)

    def _aclrtcGetCompileLog(self, handle, out):
        self._give_output(handle, "log", out)

    def _aclrtcDestroyProg(self, address):
        require(address not in self._objects, "it takes the address of the handle")
        (handle,) = unpack("Q", address)
        self._find(handle, Program)
        del self._objects[handle]
        write(address, 0)

    # Loading

    def _aclrtBinaryLoadFromData(self, data, length, options, out):
        items, count = unpack("QQ", options)
        require(count == 1, "it needs one option, the magic number")
        option, magic = unpack("II", items)
        require(option == MAGIC_OPTION, f"option {option} is not the magic number")
        require(magic in MAGICS, f"unknown magic number {magic:#x}")
        try:
            recipe = json.loads(zlib.decompress(read(data, length)[1:]))
        except zlib.error:
            raise Refusal("the data is not a compiled binary") from None
        require(recipe["chip"] == self.chip, f"the binary is for the {recipe['chip']}")
        self._hand_out(out, Binary(build_kernels(**recipe), magic))

    def _aclrtBinaryGetFunction(self, handle, address, out):
        binary, name = self._find(handle, Binary), read(address).decode()
        require(name in binary.kernels, f"the binary has no kernel {name}")
        kernel = binary.kernels[name]
        require(
            kernel.kind in MAGICS[binary.magic],
            f"magic number {binary.magic:#x} does not fit a {kernel.kind.lower()} kernel",
        )
        self._hand_out(out, Function(handle, kernel))

    def _aclrtBinaryUnLoad(self, handle):
        self._find(handle, Binary)
        del self._objects[handle]

    # Launching

    def _aclrtKernelArgsInit(self, function, out):
        self._hand_out(out, Arguments(self._function(function)))

    def _aclrtKernelArgsAppend(self, handle, value, size, out):
        arguments = self._find(handle, Arguments)
        require(not arguments.finalized, "the arguments are finalized already")
        kernel, index = arguments.function.kernel, len(arguments.values)
        require(index < len(kernel.parameters), f"{kernel.name} takes only {index} arguments")
        expected = kernel.parameters[index] or 8
        require(
            size == expected, f"argument {index} of {kernel.name} has {expected} bytes, not {size}"
        )
        write(out, next(HANDLES))
        arguments.values.append(read(value, size))

    def _aclrtKernelArgsFinalize(self, handle):
        arguments = self._find(handle, Arguments)
        kernel, given = arguments.function.kernel, len(arguments.values)
        expected = len(kernel.parameters)
        require(given == expected, f"{kernel.name} takes {expected} arguments, not {given}")
        arguments.finalized = True

    def _aclrtLaunchKernelWithConfig(self, function, blocks, stream, config, handle, reserved):
        kernel, arguments = self._function(function).kernel, self._find(handle, Arguments)
        require(arguments.function.kernel == kernel, "the arguments are another function's")
        require(arguments.finalized, "the arguments are not finalized")
        require(stream == self.stream, "unknown stream")
        require(not config and not reserved, "the config and the reserved pointer must be null")
        cores = self.vector_cores if kernel.kind == "Vector" else self.vector_cores // 2
        require(1 <= blocks <= cores, f"{blocks} blocks do not fit {cores} cores")
        self._launches.append(self._run(kernel, blocks, arguments.values))

    def _region_of(self, address: int) -> tuple[int, int]:
        # An empty view may point just past its allocation.
        touched = [r for r in self._regions if r[0] <= address <= sum(r)]
        require(touched, f"pointer {address:#x} lies in no device allocation")
        return max(touched, key=sum)

    def _child_input(self, kernel: Kernel, values: list[bytes]) -> bytes:
        numbers: dict[tuple[int, int], int] = {}
        parameters = []
        for size, value in zip(kernel.parameters, values, strict=True):
            if size:
                parameters.append(value)
            elif address := struct.unpack("Q", value)[0]:
                region = self._region_of(address)
                number = numbers.setdefault(region, len(numbers) + 1)
                parameters.append(struct.pack("QQ", number, address - region[0]))
            else:
                parameters.append(struct.pack("QQ", 0, 0))
        copies = [struct.pack("QQ", *region) + read(*region) for region in numbers]
        return b"".join([struct.pack("Q", len(copies)), *copies, *parameters])

    def _run(self, kernel: Kernel, blocks: int, values: list[bytes]) -> Launch:
        """Speaks the protocol of model/child.cpp."""
        file, line = self._ignored_barrier
        done = subprocess.run(
            [kernel.executable, kernel.name, str(blocks), file, str(line)],
            input=self._child_input(kernel, values),
            capture_output=True,
            timeout=LAUNCH_SECONDS,
        )
        if done.returncode:
            raise Refusal(done.stderr.decode(errors="replace").strip(), KERNEL_FAULT)
        counts, sites, writes = done.stdout.split(b"\n", 2)
        at = 0
        while at < len(writes):
            address, size = struct.unpack_from("QQ", writes, at)
            at += 16 + size
            write(address, writes[at - size : at])
        places = (site.rpartition(":") for site in sites.decode().split("\t")[:-1])
        barriers = frozenset((file, int(line)) for file, _, line in places)
        return Launch(kernel.name, blocks, *map(int, counts.split()), barriers)

    # The device

    def _aclrtGetDeviceInfo(self, device, attribute, out):
        require(device == 0, f"unknown device {device}")
        facts = {
            101: self.vector_cores // 2,
            102: self.vector_cores // 2,
            201: self.vector_cores,
            204: {"910B": 192, "950": 248}[self.chip] * 1024,
            601: self.architecture,
        }
        require(attribute in facts, f"unknown attribute {attribute}")
        write(out, facts[attribute])

    def _aclGetRecentErrMsg(self, out):
        # As in the real library, reading the message clears it.
        error, self._error = self._error, None
        self._reported_error = ctypes.create_string_buffer(error or b"")
        write(out, ctypes.addressof(self._reported_error) if error else 0)
