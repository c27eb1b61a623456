"""Stores that go round the cache, for outputs too large to stay in it.

An ordinary store first reads the line that it will overwrite. These do not.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from longtail.runtime import host
from longtail.runtime.memory import I32, call_llvm

_LINE = ir.VectorType(ir.IntType(64), host.LINE_BYTES // 8)


@intrinsic
def stream_line(typing: Any, target: Any, source: Any) -> Any:
    """Copy one cache line. `target` must start on one. Call `end_streaming` before returning."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, origin = (builder.bitcast(value, _LINE.as_pointer()) for value in values)
        store = builder.store(builder.load(origin, typ=_LINE, align=1), to, align=host.LINE_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))

    return types.none(target, source), build


@intrinsic
def end_streaming(typing: Any) -> Any:
    """Make the streamed lines visible to other threads."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if host.has("sse"):  # LLVM's own fence does not promise to order these stores on x86.
            call_llvm(builder, "llvm.x86.sse.sfence", ir.VoidType())
        else:
            builder.fence("seq_cst")

    return types.none(), build
