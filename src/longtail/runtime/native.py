"""From LLVM IR to machine code in this process, by way of the disk cache."""

import functools
import logging
from collections.abc import Callable

import llvmlite.binding as llvm
from llvmlite import ir

from longtail.runtime import cache, host
from longtail.runtime.concurrency import new_lock

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
# llvmlite fills its table of escapes on first use, and a second thread would read it half full.
str(ir.Constant(ir.ArrayType(ir.IntType(8), 1), bytearray(1)))

# A fork waits for a compile in another thread: the child would inherit LLVM's locks held.
_lock = new_lock()
_engines: list[llvm.ExecutionEngine] = []  # They own the code, for the life of the process.


def target_machine() -> llvm.TargetMachine:
    return llvm.Target.from_triple(host.TRIPLE).create_target_machine(
        cpu=host.CPU, features=host.FEATURES, opt=3, codemodel="jitdefault", jit=True
    )


def parse(text: str, *, optimize: bool = True) -> llvm.ModuleRef:
    """A module for the host from its text."""
    machine = target_machine()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = host.TRIPLE, str(machine.target_data)
    module.verify()
    if optimize:
        passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
        passes.getModulePassManager().run(module, passes)
    return module


def load(
    key: str, build: Callable[[], llvm.ModuleRef], *, keep: bool = True
) -> Callable[[str], int]:
    """Load the code that `key` names, building it on a miss. Gives a look-up of its functions."""
    with _lock:
        code = cache.read(key) if keep else None
        if code is None:
            _announce_compiling()
            logging.getLogger("longtail").debug("Not in the cache: %.300r", key)
            code = target_machine().emit_object(build())
            if keep:
                cache.write(key, code)
        engine = llvm.create_mcjit_compiler(parse("", optimize=False), target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        return engine.get_function_address


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("longtail").warning(
        "Compiling longtail's kernels for this processor; later runs reuse them."
    )
