"""Scalar Python functions, compiled to masked SIMD code, CUDA C, Ascend C and host C."""

from longtail.simt.analysis import Analysis
from longtail.simt.compiled import Function, function
from longtail.simt.scalar import fma
from longtail.simt.source import CompileError

__all__ = ["Analysis", "CompileError", "Function", "fma", "function"]
