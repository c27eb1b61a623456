"""The integer hashes in plain torch operations, to the bit.

torch has no unsigned arithmetic, so a hash is the int64 or int32 that has its bits. Sums and
products wrap alike in both.
"""

from collections.abc import Callable, Sequence
from typing import SupportsInt

import numpy as np
import torch
from torch import Tensor

from longtail.embedding.addressing import Addressing
from longtail.frontends.torch.decompositions import segments
from longtail.frontends.torch.tensors import type_name
from longtail.hashing import Hasher
from longtail.hashing.algorithms import fmix, murmur3, xxh64
from longtail.hashing.algorithms.xxh64 import _P1, _P2, _P3, _P4, _P5
from longtail.hashing.recipes import (
    IDENTITY,
    RECIPES,
    Helper,
    cross_start,
    hashes_four_bytes,
    integer_hash,
)

_Key = Tensor | int  # A number, a key for each field, or the hash that seeds the next in a cross.
_Hash = Callable[[Tensor, _Key], Tensor]  # Of int64 ids.


def hash_columns(hasher: Hasher, columns: Sequence[Tensor], output: str) -> Tensor:
    """The "slots", "fingerprints" or "signs" of one column, or the slots of a cross of several."""
    if hasher.recipe == IDENTITY:
        return _identity_slots(hasher, columns[0], None).to(getattr(torch, hasher._slot_type.name))
    rules = RECIPES[hasher.recipe]
    key = _signed(hasher._hashing.keys[0], rules.bits)
    h = _hash(hasher, columns[0], key) if len(columns) == 1 else _cross(hasher, columns, key)
    if output == "signs":
        return (1 - 2 * (h < 0).int()).to(torch.int8)
    if output == "fingerprints":
        return _right(h if rules.bits == 64 else _fmix64(columns[0].long()), 48).to(torch.uint16)
    return _reduce(hasher, h).to(getattr(torch, hasher._slot_type.name))


def slots(addressing: Addressing, ids: Tensor) -> Tensor:
    """Each id's row under a Hasher as int64, or -1 for padding."""
    hasher, hashing = addressing.hasher, addressing.hashing
    assert hashing is not None
    addressing.check_columns(ids.shape)
    if hasher.recipe == IDENTITY:
        return _identity_slots(hasher, ids, hashing.padding)
    bits = RECIPES[hasher.recipe].bits
    dtype = torch.int64 if bits == 64 else torch.int32
    # The exporter loses a `torch.tensor` made in a decomposition. It folds these into one constant.
    keys = torch.cat([ids.new_full((1,), _signed(key, bits), dtype=dtype) for key in hashing.keys])
    key = keys if addressing.fields else keys[0]
    rows = _reduce(hasher, _hash(hasher, ids, key))
    return rows if hashing.padding is None else rows.masked_fill(ids.long() == hashing.padding, -1)


def seeded_hashes(ids: Tensor, seed: Tensor) -> Tensor:
    """`hashing.reference.hashes`, for int64 tensors."""
    return _fmix64(ids ^ _fmix64(_times(seed, fmix.GOLDEN)))


def _checked_type(hasher: Hasher, ids: Tensor) -> np.dtype:
    name = type_name(ids)
    if not name.startswith(("int", "uint")):
        raise TypeError(f"ids must be integers, not {name}")
    hasher._check_integers(np.dtype(name), "ids")
    return np.dtype(name)


def _identity_slots(hasher: Hasher, ids: Tensor, padding: int | None) -> Tensor:
    """A bad id makes the run fail: each id fetches a zero to add, from a bad index if it is bad."""
    _checked_type(hasher, ids)
    ids = ids.long()
    is_out_of_range = (ids < 0) | (ids > hasher.num_slots - 1)
    if padding is not None:
        is_out_of_range = is_out_of_range & (ids != padding)
        ids = ids.masked_fill(ids == padding, -1)
    places = segments.failing_where(torch.zeros_like(ids), is_out_of_range).reshape(-1)
    return ids + ids.new_zeros(2).index_select(0, places).reshape(ids.shape)


def _hash(hasher: Hasher, ids: Tensor, key: _Key) -> Tensor:
    if RECIPES[hasher.recipe].of_integer not in _HASHES:
        raise ValueError(
            f"the recipe {hasher.recipe!r} hashes text, which ONNX's standard operators cannot; "
            "hash the ids before the model, and pass them as ready slots (hashed=True)"
        )
    four_bytes = hashes_four_bytes(hasher.recipe, _checked_type(hasher, ids))
    return _HASHES[integer_hash(hasher.recipe, four_bytes)](ids.long(), key)


def _cross(hasher: Hasher, columns: Sequence[Tensor], key: int) -> Tensor:
    state: _Key = cross_start(hasher.recipe, key, len(columns))
    for ids in columns:
        if RECIPES[hasher.recipe].join is fmix.join:
            state = _fmix64(_hash(hasher, ids, key) + _wrapped(state * _signed(fmix.GOLDEN)))
        else:
            state = _hash(hasher, ids, state)
    assert isinstance(state, Tensor)
    return state


def _reduce(hasher: Hasher, h: Tensor) -> Tensor:
    rules, num_slots = RECIPES[hasher.recipe], hasher.num_slots
    is_unsigned = rules.reads_hash_as == "unsigned"
    if rules.bits == 32:
        h = h.long() & 0xFFFFFFFF if is_unsigned else h.long()
    if num_slots & (num_slots - 1) == 0:
        return h & (num_slots - 1)
    if is_unsigned and rules.bits == 64:
        # A negative h stands for h + 2^64. Taking num_slots away keeps the sum within int64.
        h = h % num_slots + (h < 0).long() * (2**64 % num_slots - num_slots)
    return h % num_slots


def _signed(value: SupportsInt, bits: int = 64) -> int:
    return (int(value) + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def _wrapped(key: _Key) -> _Key:
    """A tensor wraps by itself, and a Python integer does not."""
    return key if isinstance(key, Tensor) else _signed(key)


def _width(h: Tensor) -> int:
    return 8 * h.dtype.itemsize


def _times(h: Tensor, factor: SupportsInt) -> Tensor:
    return h * _signed(factor, _width(h))


def _right(h: Tensor, bits: int) -> Tensor:
    """A logical shift: torch's copies the sign."""
    return torch.bitwise_right_shift(h, bits) & (2 ** (_width(h) - bits) - 1)


def _fold(h: Tensor, bits: int) -> Tensor:
    return h ^ _right(h, bits)


def _rotate(h: Tensor, bits: int) -> Tensor:
    return _times(h, 2**bits) | _right(h, _width(h) - bits)


def _fmix64(h: Tensor) -> Tensor:
    return _fold(_times(_fold(_times(_fold(h, 33), fmix._FIRST), 33), fmix._SECOND), 33)


def _xxh64_of_integer(ids: Tensor, seed: _Key) -> Tensor:
    h = _times(_rotate(_times(ids, _P2), 31), _P1) ^ _wrapped(seed + (int(_P5) + 8))
    return _xxh64_avalanche(_times(_rotate(h, 27), _P1) + _signed(_P4))


def _xxh64_of_int32(ids: Tensor, seed: _Key) -> Tensor:
    h = _times(ids & 0xFFFFFFFF, _P1) ^ _wrapped(seed + (int(_P5) + 4))
    return _xxh64_avalanche(_times(_rotate(h, 23), _P2) + _signed(_P3))


def _xxh64_avalanche(h: Tensor) -> Tensor:
    return _fold(_times(_fold(_times(_fold(h, 33), _P2), 29), _P3), 32)


def _murmur3(blocks: Sequence[Tensor], seed: _Key) -> Tensor:
    """Of the low four bytes of each block."""
    h = seed
    for block in blocks:
        scrambled = _times(_rotate(_times(block.int(), 0xCC9E2D51), 15), 0x1B873593)
        h = _rotate(scrambled ^ h, 13) * 5 + _signed(0xE6546B64, 32)
    assert isinstance(h, Tensor)
    h = _times(_fold(h ^ (4 * len(blocks)), 16), 0x85EBCA6B)
    return _fold(_times(_fold(h, 13), 0xC2B2AE35), 16)


# Each kernel's hash, and its twin here.
_HASHES: dict[Helper, _Hash] = {
    fmix.of_integer: lambda ids, key: _fmix64(ids ^ key),
    xxh64.of_integer: _xxh64_of_integer,
    xxh64.of_int32: _xxh64_of_int32,
    murmur3.of_integer: lambda ids, seed: _murmur3([ids, _right(ids, 32)], seed),
    murmur3.of_int32: lambda ids, seed: _murmur3([ids], seed),
}
