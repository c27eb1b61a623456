"""From Python objects to a kernel's argument words, and into the kernel, in two native builtins.

In Python, packing a layer's forty arguments takes longer than running it on a small graph.
"""

import ctypes
from array import array
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from longtail.runtime import native

_HEAD = object.__basicsize__
# Offsets in NumPy's array and dtype structs, which its ABI fixes. The dtype's word holds its kind,
# byte order and type number.
_DATA, _DTYPE, _FLAGS, _DTYPE_WORD = _HEAD, _HEAD + 40, _HEAD + 48, _HEAD + 8
_MOST_ARGUMENTS = 128
_ONE_ARGUMENT, _FAST_CALL = 0x08, 0x80  # CPython's METH_O and METH_FASTCALL.
_IS_TUPLE, _IS_PLAIN = 1 << 26, 0x101  # A type's flag, and an array's: contiguous and aligned.

_PYTHON = {
    "PyBytes_AsString": "ptr (ptr)",
    "PyBytes_FromStringAndSize": "ptr (ptr, i64)",
    "PyErr_Occurred": "ptr ()",
    "PyErr_SetString": "void (ptr, ptr)",
    "PyEval_RestoreThread": "void (ptr)",
    "PyEval_SaveThread": "ptr ()",
    "PyFloat_AsDouble": "double (ptr)",
    "PyLong_AsUnsignedLongLongMask": "i64 (ptr)",
    "PyLong_FromLong": "ptr (i64)",
    "PyTuple_GetItem": "ptr (ptr, i64)",
    "PyTuple_New": "ptr (i64)",
    "PyTuple_SetItem": "i32 (ptr, i64, ptr)",
    "PyTuple_Size": "i64 (ptr)",
    "PyType_GetFlags": "i64 (ptr)",
    "PyType_IsSubtype": "i32 (ptr, ptr)",
}
_KNOWN = (np.ndarray, int, type(None), float, BufferError)
_REFUSAL = f"a kernel takes up to {_MOST_ARGUMENTS} arguments, and only contiguous, aligned arrays"

_SOURCE = "\n".join(f"declare {kind.replace(' ', f' @{n}', 1)}" for n, kind in _PYTHON.items())
_SOURCE += f"""
@refusal = private constant [{len(_REFUSAL) + 1} x i8] c"{_REFUSAL}\\00"

; Appends a kind for each item of a tuple, and a word for each but a nested tuple, or sets an error.
define internal void @flatten(ptr %known, ptr %tuple, ptr %kinds, ptr %words, ptr %counts) {{
start:
  %types = load [5 x ptr], ptr %known
  %ndarray = extractvalue [5 x ptr] %types, 0
  %int = extractvalue [5 x ptr] %types, 1
  %none = extractvalue [5 x ptr] %types, 2
  %float = extractvalue [5 x ptr] %types, 3
  %num.words.at = getelementptr i64, ptr %counts, i64 1
  %size = call i64 @PyTuple_Size(ptr %tuple)
  br label %next
next:
  %i = phi i64 [0, %start], [%following, %keep], [%following, %nested]
  %following = add i64 %i, 1
  %more = icmp slt i64 %i, %size
  br i1 %more, label %item, label %done
item:
  %value = call ptr @PyTuple_GetItem(ptr %tuple, i64 %i)
  %type.at = getelementptr i8, ptr %value, i64 {_HEAD - 8}
  %type = load ptr, ptr %type.at
  %type.word = ptrtoint ptr %type to i64
  %num.kinds = load i64, ptr %counts
  %fits = icmp slt i64 %num.kinds, {_MOST_ARGUMENTS}
  br i1 %fits, label %classify, label %refuse
classify:
  %kind.at = getelementptr i64, ptr %kinds, i64 %num.kinds
  store i64 %type.word, ptr %kind.at
  %more.kinds = add i64 %num.kinds, 1
  store i64 %more.kinds, ptr %counts
  %is.int = icmp eq ptr %type, %int
  br i1 %is.int, label %integer, label %maybe.none
maybe.none:
  %is.none = icmp eq ptr %type, %none
  br i1 %is.none, label %keep, label %maybe.array
maybe.array:
  %array.test = call i32 @PyType_IsSubtype(ptr %type, ptr %ndarray)
  %is.array = icmp ne i32 %array.test, 0
  br i1 %is.array, label %array, label %maybe.tuple
maybe.tuple:
  %type.flags = call i64 @PyType_GetFlags(ptr %type)
  %tuple.test = and i64 %type.flags, {_IS_TUPLE}
  %is.tuple = icmp ne i64 %tuple.test, 0
  br i1 %is.tuple, label %nested, label %maybe.float
maybe.float:
  %float.test = call i32 @PyType_IsSubtype(ptr %type, ptr %float)
  %is.float = icmp ne i32 %float.test, 0
  br i1 %is.float, label %real, label %integer
nested:
  %length = call i64 @PyTuple_Size(ptr %value)
  %length.bits = shl i64 %length, 56
  %tuple.kind = xor i64 %type.word, %length.bits
  store i64 %tuple.kind, ptr %kind.at
  call void @flatten(ptr %known, ptr %value, ptr %kinds, ptr %words, ptr %counts)
  br label %next
array:
  %data.at = getelementptr i8, ptr %value, i64 {_DATA}
  %data = load i64, ptr %data.at
  %dtype.at = getelementptr i8, ptr %value, i64 {_DTYPE}
  %dtype = load ptr, ptr %dtype.at
  %array.kind.at = getelementptr i8, ptr %dtype, i64 {_DTYPE_WORD}
  %array.kind = load i64, ptr %array.kind.at
  store i64 %array.kind, ptr %kind.at
  %flags.at = getelementptr i8, ptr %value, i64 {_FLAGS}
  %flags = load i32, ptr %flags.at
  %layout = and i32 %flags, {_IS_PLAIN}
  %is.plain = icmp eq i32 %layout, {_IS_PLAIN}
  br i1 %is.plain, label %keep, label %refuse
real:
  %number = call double @PyFloat_AsDouble(ptr %value)
  %bits = bitcast double %number to i64
  br label %keep
integer:
  %whole = call i64 @PyLong_AsUnsignedLongLongMask(ptr %value)
  br label %keep
keep:
  %word = phi i64 [0, %maybe.none], [%data, %array], [%bits, %real], [%whole, %integer]
  %num.words = load i64, ptr %num.words.at
  %word.at = getelementptr i64, ptr %words, i64 %num.words
  store i64 %word, ptr %word.at
  %more.words = add i64 %num.words, 1
  store i64 %more.words, ptr %num.words.at
  br label %next
refuse:
  %exception = extractvalue [5 x ptr] %types, 4
  call void @PyErr_SetString(ptr %exception, ptr @refusal)
  br label %done
done:
  ret void
}}

define internal void @put_bytes(ptr %pair, i64 %place, ptr %values, ptr %counts) {{
  %count.at = getelementptr i64, ptr %counts, i64 %place
  %count = load i64, ptr %count.at
  %size = shl i64 %count, 3
  %bytes = call ptr @PyBytes_FromStringAndSize(ptr %values, i64 %size)
  call i32 @PyTuple_SetItem(ptr %pair, i64 %place, ptr %bytes)
  ret void
}}

define ptr @pack(ptr %self, ptr %arguments) {{
  %kinds = alloca [{_MOST_ARGUMENTS} x i64]
  %words = alloca [{_MOST_ARGUMENTS} x i64]
  %counts = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %counts
  %known = call ptr @PyBytes_AsString(ptr %self)
  call void @flatten(ptr %known, ptr %arguments, ptr %kinds, ptr %words, ptr %counts)
  %unread = call ptr @PyErr_Occurred()
  %is.read = icmp eq ptr %unread, null
  br i1 %is.read, label %allocate, label %fail
allocate:
  %pair = call ptr @PyTuple_New(i64 2)
  %is.null = icmp eq ptr %pair, null
  br i1 %is.null, label %fail, label %fill
fill:
  call void @put_bytes(ptr %pair, i64 0, ptr %kinds, ptr %counts)
  call void @put_bytes(ptr %pair, i64 1, ptr %words, ptr %counts)
  %error = call ptr @PyErr_Occurred()
  %is.fine = icmp eq ptr %error, null
  %result = select i1 %is.fine, ptr %pair, ptr null
  ret ptr %result
fail:
  ret ptr null
}}

define ptr @call(ptr %self, ptr %arguments, i64 %count) {{
  %objects = load [3 x ptr], ptr %arguments
  %entry.object = extractvalue [3 x ptr] %objects, 0
  %words.object = extractvalue [3 x ptr] %objects, 1
  %size.object = extractvalue [3 x ptr] %objects, 2
  %address = call i64 @PyLong_AsUnsignedLongLongMask(ptr %entry.object)
  %entry = inttoptr i64 %address to ptr
  %words = call ptr @PyBytes_AsString(ptr %words.object)
  %size = call i64 @PyLong_AsUnsignedLongLongMask(ptr %size.object)
  %thread = call ptr @PyEval_SaveThread()
  call void %entry(ptr %words, i64 0, i64 %size, i64 0)
  call void @PyEval_RestoreThread(ptr %thread)
  %zero = call ptr @PyLong_FromLong(i64 0)
  ret ptr %zero
}}"""


class _Definition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p), ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int), ("doc", ctypes.c_char_p),
    )  # fmt: skip


def _load() -> None:
    """Put the native functions in the place of the two below."""
    for name in _PYTHON:
        llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    find = native.load("arguments", lambda: native.parse(_SOURCE))
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)
    new = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    known = array("Q", map(id, _KNOWN)).tobytes()  # They differ by process, so not in the code.
    for name, flags in (("call", _FAST_CALL), ("pack", _ONE_ARGUMENT)):
        definition = _Definition(name.encode(), find(name), flags, None)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # A builtin never lets go of it.
        globals()[name] = new(ctypes.addressof(definition), known, __name__)


def _on_first_use(name: str) -> Callable[..., Any]:
    def load_and_call(*arguments: Any) -> Any:
        _load()
        return globals()[name](*arguments)

    return load_and_call


# `kinds, words = pack(arguments)`. Equal kinds mean equal types, and so the same compiled code.
pack: Callable[[tuple[Any, ...]], tuple[bytes, bytes]] = _on_first_use("pack")
# `call(entry, words, size)` runs the code at that address on this thread, without the GIL.
call: Callable[[int, bytes, int], object] = _on_first_use("call")


def address(values: np.ndarray) -> int:
    """Where an array's data starts. `.ctypes.data` takes five times as long."""
    return ctypes.c_uint64.from_address(id(values) + _DATA).value
