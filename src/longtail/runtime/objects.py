"""Kernels that read Python's objects, through the stable C API and with the GIL held.

An object is its int64 address there, and 0 is NULL. The C API's rules for references and errors
apply. An error that is still set when the kernel returns is raised.
"""

import ctypes
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba import types

from longtail.runtime import arguments
from longtail.runtime.kernel import Body, Kernel, _kind, helper
from longtail.runtime.memory import Pointer, PointerType, reinterpret
from longtail.runtime.unaligned import bytes_at

_TYPE = object.__basicsize__ - 8  # Where an object has its type.
_IS_BYTES, _IS_STR = 1 << 27, 1 << 28  # A type's flags.
_ENTRY = ctypes.PYFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int64] * 3)
_WORD, _WORDS = types.int64, PointerType(np.dtype(np.int64))


def _function(name: str, signature: Any) -> Any:
    # Under another name, since a plain kernel has no GIL and is refused CPython's.
    symbol = f"longtail_{name}"
    llvm.add_symbol(symbol, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    return types.ExternalFunction(symbol, signature)


Py_DecRef = _function("Py_DecRef", types.void(_WORD))  # Both take NULL too.
Py_IncRef = _function("Py_IncRef", types.void(_WORD))
PyByteArray_AsString = _function("PyByteArray_AsString", _WORD(_WORD))
PyByteArray_Resize = _function("PyByteArray_Resize", types.intc(_WORD, _WORD))
PyBytes_AsString = _function("PyBytes_AsString", _WORD(_WORD))
PyBytes_Size = _function("PyBytes_Size", _WORD(_WORD))
PyDict_Next = _function("PyDict_Next", types.intc(_WORD, _WORDS, _WORDS, _WORDS))
PyDict_Size = _function("PyDict_Size", _WORD(_WORD))
PyErr_CheckSignals = _function("PyErr_CheckSignals", types.intc())
PyErr_Occurred = _function("PyErr_Occurred", _WORD())
PyErr_SetObject = _function("PyErr_SetObject", types.void(_WORD, _WORD))
PyFloat_AsDouble = _function("PyFloat_AsDouble", types.float64(_WORD))
PyIter_Next = _function("PyIter_Next", _WORD(_WORD))
PyLong_AsDouble = _function("PyLong_AsDouble", types.float64(_WORD))
PyObject_GetIter = _function("PyObject_GetIter", _WORD(_WORD))
PyObject_Str = _function("PyObject_Str", _WORD(_WORD))
PyObject_Vectorcall = _function("PyObject_Vectorcall", _WORD(_WORD, _WORDS, _WORD, _WORD))
PyTuple_GetItem = _function("PyTuple_GetItem", _WORD(_WORD, _WORD))
PyTuple_Size = _function("PyTuple_Size", _WORD(_WORD))
PyType_GetFlags = _function("PyType_GetFlags", _WORD(_WORD))
PyUnicode_AsUTF8AndSize = _function("PyUnicode_AsUTF8AndSize", _WORD(_WORD, _WORDS))


@helper
def type_of(value: int) -> int:
    return reinterpret(bytes_at(value + _TYPE), np.int64)[0]


@helper
def is_str(value: int) -> bool:
    return PyType_GetFlags(type_of(value)) & _IS_STR != 0


@helper
def is_bytes(value: int) -> bool:
    return PyType_GetFlags(type_of(value)) & _IS_BYTES != 0


@helper
def call(function: int, argument: int, space: Pointer) -> int:
    """`function(argument)`, as a new reference. `space` is one word of scratch."""
    space[0] = argument
    return PyObject_Vectorcall(function, space, 1, 0)


class ObjectKernel(Kernel):
    """Decorates a body like `kernel`. Pass an object as its `id`, and keep it alive."""

    def __init__(self, body: Body) -> None:
        super().__init__(body, "", lambda: body)

    def __call__(self, *values: Any) -> None:
        """Run the body once, on this thread."""
        kinds, words = arguments.pack(values)
        if (code := self._entries.get(kinds)) is None:
            code = self._entries[kinds] = self._load(_kind(values)[1])
        _ENTRY(code)(words, 0, 1, 0)
