"""Hashing an iterable of dicts, pairs or strings in one native pass over the objects.

Each sample is used up before the next is drawn, since a generator may refill one dict.
"""

from collections import Counter, defaultdict
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy import float64, int32, int64, uint64

from longtail.hashing.algorithms import murmur3
from longtail.hashing.recipes import RECIPES
from longtail.hashing.reduction import reciprocal_of, reducer
from longtail.runtime import objects as py
from longtail.runtime.kernel import helper
from longtail.runtime.memory import Pointer, reinterpret, stack_array
from longtail.runtime.unaligned import bytes_at, read64, write64
from longtail.sklearn.matrix import Entries

_slot_of = reducer(RECIPES["sklearn"].bits, RECIPES["sklearn"].reads_hash_as)
_EQUALS = ord("=")
_NO_NAME = "feature names must be strings"
_CHANGED = "dictionary changed size during iteration"


def _items(mapping: Any) -> Any:
    return iter(mapping.iteritems() if hasattr(mapping, "iteritems") else mapping.items())


def _as_tuple(pair: Any) -> tuple[Any, Any]:
    name, value = pair
    return name, value


class _Known(NamedTuple):
    """The ids of objects that the kernel needs. They differ by process, so are not in the code."""

    str_type: int = id(str)
    int_type: int = id(int)
    float_type: int = id(float)
    tuple_type: int = id(tuple)
    # Other subclasses of dict may have `items` of their own, as OrderedDict has.
    dict_types: tuple[int, ...] = (id(dict), id(Counter), id(defaultdict))
    items: int = id(_items)
    as_tuple: int = id(_as_tuple)
    type_error: int = id(TypeError)
    no_name: int = id(_NO_NAME)
    runtime_error: int = id(RuntimeError)
    changed: int = id(_CHANGED)


_KNOWN = _Known()


@helper
def _resize(array: int, size: int) -> int:
    """A bytearray's address at its new size; 0 if there is no memory."""
    return 0 if py.PyByteArray_Resize(array, size) else py.PyByteArray_AsString(array)


@helper
def _copy(source: Pointer, length: int, target: Pointer) -> None:
    at = 0
    while at + 8 <= length:
        write64(target + at, read64(source + at))
        at += 8
    while at < length:
        target[at] = source[at]
        at += 1


@helper
def _join(name: int, value: int, joined: int, room: Pointer, size: Pointer) -> int:
    """Two strs as "name=value", in the bytearray whose address and size are in `room`."""
    left = py.PyUnicode_AsUTF8AndSize(name, size) if name and value else 0
    right = py.PyUnicode_AsUTF8AndSize(value, size + 1) if left else 0
    if not right:
        return 0
    split, length = size[0], size[0] + 1 + size[1]
    if length > room[1]:
        room[0], room[1] = _resize(joined, 2 * length), 2 * length
    if room[0]:
        text = bytes_at(room[0])
        _copy(bytes_at(left), split, text)
        text[split] = _EQUALS
        _copy(bytes_at(right), size[1], text + (split + 1))
    size[0] = length
    return room[0]


@helper
def _read(
    name: int, value: int, known: _Known, joined: int, room: Pointer, size: Pointer
) -> tuple[int, float]:
    """A feature's text, whose length is then in `size`, and its number; `value` 0 stands for 1.

    Without text, there was an error, unless the number is 0: such a name is never looked at.
    """
    kind, number = py.type_of(value) if value else 0, 1.0
    if kind == known.str_type and py.type_of(name) == known.str_type:
        return _join(name, value, joined, room, size), number
    if kind == known.int_type:
        number = py.PyLong_AsDouble(value)
    elif kind == known.float_type or (value and not py.is_str(value)):
        number = py.PyFloat_AsDouble(value)
    elif value:
        left = py.PyObject_Str(name)
        right = py.PyObject_Str(value) if left else 0
        text = _join(left, right, joined, room, size)
        py.Py_DecRef(left)
        py.Py_DecRef(right)
        return text, number
    if number == 0 or (number == -1 and py.PyErr_Occurred()):
        return 0, number
    if py.type_of(name) == known.str_type or py.is_str(name):
        return py.PyUnicode_AsUTF8AndSize(name, size), number
    if py.is_bytes(name):
        size[0] = py.PyBytes_Size(name)
        return py.PyBytes_AsString(name), number
    py.PyErr_SetObject(known.type_error, known.no_name)
    return 0, number


@helper
def _next_feature(
    sample: int, features: int, takes_pairs: int, known: _Known, cursor: Pointer
) -> tuple[int, int]:
    """New references to a name and its value, from an iterator or else from a dict's `cursor`.

    That is a place, a name, a value and the dict's first size. The name is 0 at the end, and after
    an error.
    """
    pair = 0
    if not features:
        if py.PyDict_Size(sample) != cursor[3]:
            py.PyErr_SetObject(known.runtime_error, known.changed)
            return 0, 0
        if not py.PyDict_Next(sample, cursor, cursor + 1, cursor + 2):
            return 0, 0
        name, value = cursor[1], cursor[2]
    else:
        pair = py.PyIter_Next(features)
        if not (pair and takes_pairs):
            return pair, 0
        if py.type_of(pair) != known.tuple_type or py.PyTuple_Size(pair) != 2:
            other, pair = pair, py.call(known.as_tuple, pair, cursor)
            py.Py_DecRef(other)
            if not pair:
                return 0, 0
        name, value = py.PyTuple_GetItem(pair, 0), py.PyTuple_GetItem(pair, 1)
    # A `__float__` or `__str__` can run any code, and so take them out of their container.
    py.Py_IncRef(name)
    py.Py_IncRef(value)
    if pair:
        py.Py_DecRef(pair)
    return name, value


@py.ObjectKernel
def _walk(
    start: int, stop: int, worker: int,
    samples: int, takes_dicts: int, takes_pairs: int, known: _Known,
    n_features: uint64, reciprocal: uint64, signed: int,
    ends: int, slots: int, values: int, joined: int, counts: Pointer,
) -> None:  # fmt: skip
    """Fills three bytearrays, which it grows, and counts the samples and entries that are done."""
    cursor, room, size = stack_array(int64, 4), stack_array(int64, 2), stack_array(int64, 2)
    rows = count = most_rows = most = ends_at = slots_at = values_at = room[1] = 0
    while not py.PyErr_CheckSignals():
        sample, features = py.PyIter_Next(samples), 0
        if not sample:
            break
        if not takes_dicts:
            features = py.PyObject_GetIter(sample)
        elif py.type_of(sample) not in known.dict_types:
            features = py.call(known.items, sample, cursor)
        else:
            cursor[3] = py.PyDict_Size(sample)
        cursor[0], is_open = 0, not py.PyErr_Occurred()
        while is_open:
            if count == most:
                most = 2 * most + 256
                slots_at = _resize(slots, 4 * most)
                values_at = _resize(values, 8 * most) if slots_at else 0
                if not values_at:
                    break
            name, value = _next_feature(sample, features, takes_pairs, known, cursor)
            if not name:
                break
            text, number = _read(name, value, known, joined, room, size)
            if text:
                h = murmur3.of_text(bytes_at(text), size[0], uint64(0))
                sign = 1 - 2 * (int64(h >> 31) & signed)
                reinterpret(bytes_at(slots_at), int32)[count] = _slot_of(h, n_features, reciprocal)
                reinterpret(bytes_at(values_at), float64)[count] = number * sign
                count += 1
            is_open = text != 0 or number == 0
            py.Py_DecRef(name)
            py.Py_DecRef(value)
        py.Py_DecRef(features)
        py.Py_DecRef(sample)
        if py.PyErr_Occurred():
            break
        if rows == most_rows:
            most_rows = 2 * most_rows + 16
            ends_at = _resize(ends, 8 * (most_rows + 1))
            if not ends_at:
                break
        rows += 1
        reinterpret(bytes_at(ends_at), int64)[rows] = count
    counts[0], counts[1] = rows, count


def hash_samples(raw_X: Any, input_type: str, n_features: int, signed: bool) -> Entries:
    samples = iter(raw_X)
    if input_type == "string":
        first = list(islice(samples, 1))
        if first and isinstance(first[0], str):
            raise ValueError(
                "Samples can not be a single string. The input must be an iterable over iterables "
                "of strings."
            )
        samples = chain(first, samples)
    ends, slots, values, joined = bytearray(8), bytearray(), bytearray(), bytearray()
    counts = np.zeros(2, int64)
    try:
        _walk(
            id(samples), input_type == "dict", input_type != "string", _KNOWN,
            uint64(n_features), reciprocal_of(n_features), signed,
            id(ends), id(slots), id(values), id(joined), counts,
        )  # fmt: skip
    except Exception as error:
        error.add_note(f"In sample {counts[0]} of raw_X, with input_type={input_type!r}")
        raise
    rows, count = counts.tolist()
    del ends[8 * (rows + 1) :], slots[4 * count :], values[8 * count :]
    return Entries(*map(np.frombuffer, (ends, slots, values), (int64, int32, float64)))
