"""Builds the host model, and kernels and samples on it, through a cache shared by processes."""

import fcntl
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent
CACHE = Path(tempfile.gettempdir()) / f"longtail-ascendc-model-{os.getuid()}"
ARCHITECTURES = {"910B": 2201, "950": 3510}

COMPILER = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++17", f"-I{FOLDER / 'include'}"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
# Huawei's compiler is a Clang, to which narrowing in braces is an error.
STRICTNESS = ["-Werror=narrowing", "-Werror=return-type", "-Werror=vla"]
KEYWORDS = ["__global__", "__aicore__", "__gm__", "__vector__", "__cube__", "__mix__(c,v)"]

KINDS = {"__vector__": "Vector", "__cube__": "Cube", "__mix__(1,2)": "Mixed"}
ENTRY_POINT = re.compile(r'(extern\s*"C"\s+)?\b__global__\b(.*?)\bvoid\s+(\w+)\s*\(', re.S)
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"](.+?)[>"]', re.M)
VISIBLE_HEADERS = {"kernel_operator.h", "cstdint", "cstddef"}


class CompileError(Exception):
    """Carries the compiler's log."""


@dataclass(frozen=True)
class Kernel:
    name: str
    kind: str
    parameters: list[int | None]  # Sizes in bytes; None for a pointer.
    executable: Path


def run_compiler(*arguments: str | Path, folder: Path) -> str:
    done = subprocess.run([*COMPILER, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise CompileError(done.stderr)
    return done.stdout


def cached(key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills, once for each key."""
    folder = CACHE / hashlib.sha256(repr(key).encode()).hexdigest()[:24]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            build(folder)
            (folder / "built").touch()
    return folder


@functools.cache
def runtime() -> Path:
    """The folder of libmodel.so, which serves both chips, and of libstand_in.so."""

    def build(folder: Path) -> None:
        def compile_part(source: Path) -> str:
            options = ["-O1", "-fPIC", "-fno-semantic-interposition", "-fno-exceptions"]
            run_compiler(*options, *SANITIZERS, "-c", source, folder=folder)
            return f"{source.stem}.o"

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_part, FOLDER.glob("*.cpp")))
        run_compiler("-shared", "-pthread", *SANITIZERS, *objects, "-olibmodel.so", folder=folder)
        library = FOLDER / "stand_in" / "library.cpp"
        run_compiler("-shared", "-fPIC", library, "-olibstand_in.so", folder=folder)

    sources = sorted(path for path in FOLDER.rglob("*") if path.suffix in {".h", ".cpp", ".py"})
    version = run_compiler("--version", folder=FOLDER)
    return cached((COMPILER, version, [path.read_bytes() for path in sources]), build)


def entry_points(source: Path, defines: list[str]) -> dict[str, str]:
    """Each kernel's kind, read after preprocessing so that `#if` counts."""
    text = run_compiler("-E", "-P", "-xc++", *defines, source, folder=source.parent)
    kinds = {}
    for linkage, marks, name in ENTRY_POINT.findall(text):
        mark = re.sub(r"\s|__aicore__", "", marks)
        if not linkage or mark not in KINDS:
            raise CompileError(f'{name} must be extern "C" and one of {", ".join(KINDS)}')
        kinds[name] = KINDS[mark]
    return kinds


def link_with_model(source: Path, defines: list[str], executable: Path) -> None:
    keywords = [f"-D{keyword}=" for keyword in KEYWORDS]
    model = runtime() / "libmodel.so"
    options = [*SANITIZERS, *STRICTNESS, *keywords, *defines, "-g1"]
    run_compiler(*options, source, model, "-o", executable, folder=source.parent)


def described(name: str, kind: str) -> tuple[str, str]:
    """A kernel's Signature in C++, and the arguments that its functions start with."""
    return f"::ascend_model::Signature<{name}>", f'"{name}", ::ascend_model::Kind::{kind}'


def build_kernels(
    text: str, name: str, headers: dict[str, str], defines: list[str], chip: str
) -> dict[str, Kernel]:
    """Compiles device code to an executable that runs one launch of any of its kernels."""
    defines = [*defines, f"-D__NPU_ARCH__={ARCHITECTURES[chip]}"]

    def build(folder: Path) -> None:
        included = set(INCLUDE.findall("\n".join([text, *headers.values()])))
        if hidden := included - VISIBLE_HEADERS - headers.keys():
            raise CompileError(f"a kernel cannot include {', '.join(sorted(hidden))}")
        for header, contents in headers.items():
            (folder / Path(header).name).write_text(f'#line 1 "{header}"\n{contents}')
        source = folder / "kernels.cpp"
        body = f'#line 1 "{name}"\n{text}\n'
        source.write_text(body)
        kinds = entry_points(source, defines)
        entries = "".join("{}::entry({}), ".format(*described(*item)) for item in kinds.items())
        source.write_text(
            f'{body}#line 1 "entry points"\n#include "model/entry.h"\n'
            f"int main(int argc, char** argv) {{\n"
            f"    const ::ascend_model::Entry entries[] = {{{entries}{{}}}};\n"
            f"    return ::ascend_model::serve(argc, argv, __NPU_ARCH__, entries);\n}}\n"
        )
        link_with_model(source, defines, folder / "kernels")
        listing = subprocess.check_output([folder / "kernels"], text=True)
        table = [
            (kernel, kinds[kernel], [None if size == "*" else int(size) for size in sizes])
            for kernel, *sizes in map(str.split, listing.splitlines())
        ]
        (folder / "kernels.json").write_text(json.dumps(table))

    folder = cached((runtime(), text, name, headers, defines), build)
    table = json.loads((folder / "kernels.json").read_text())
    return {row[0]: Kernel(*row, folder / "kernels") for row in table}


def build_sample(text: str, chip: str, folder: Path) -> Path:
    """Builds a whole .asc program, kernels and main, as one sanitised executable."""
    defines = [f"-D__NPU_ARCH__={ARCHITECTURES[chip]}"]
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    source, executable = folder / f"sample_{chip}.cpp", folder / f"sample_{chip}"
    source.write_text(text)
    kinds = entry_points(source, defines)

    def rewrite(launch: re.Match[str]) -> str:
        name, configuration = launch.groups()
        if name not in kinds:
            raise CompileError(f"{name} is launched, but is no kernel")
        return "{}::launch({}, {})".format(*described(name, kinds[name]), configuration)

    body = re.sub(r"(\w+)\s*<<<(.*?)>>>", rewrite, text, flags=re.S)
    source.write_text(
        '#include "model/entry.h"\n'
        "static const bool device_chosen = ::ascend_model::choose_device(__NPU_ARCH__, 4);\n"
        f'#line 1 "sample.asc"\n{body}'
    )
    link_with_model(source, defines, executable)
    return executable
