"""Numba's compiler, with LLVM's choices for Intel's AVX-512 cores overruled in our functions alone.

There LLVM vectorises loops at half the registers' width, and reads scattered words with gather
instructions. At full width and with plain loads, text hashes 1.8 times as fast on Ice Lake.
Numba's own setting for this would change everyone else's code in the process too.
"""

from typing import Any

from numba.core import compiler, lowering
from numba.core.compiler_machinery import register_pass
from numba.core.typed_passes import NativeLowering

from longtail.runtime import host

_ATTRIBUTES = (
    '"prefer-vector-width"="512"',
    f'"target-features"="{host.FEATURES},+prefer-no-gather"',
)


class _Lower(lowering.Lower):
    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        set.update(self.function.attributes, _ATTRIBUTES)  # llvmlite's `add` knows only keywords.


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "longtail_lowering"
    lowering_class = _Lower


class Compiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        if host.IS_INTEL_AVX512:
            steps = [step for step, _ in pipeline.passes]
            pipeline.passes[steps.index(NativeLowering)] = _Lowering, "lowering, tuned for Intel"
        return [pipeline]
