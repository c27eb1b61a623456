"""Hashing columns on the CPU: which kernels run, on which rows."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce

import numpy as np

from longtail.backends.cpu import hash_kernels as kernels
from longtail.hashing.recipes import RECIPES, cross_start, hashes_four_bytes
from longtail.hashing.reduction import Constants, constants_of
from longtail.runtime import arrays, host
from longtail.runtime.arguments import address
from longtail.runtime.backend import Hashing
from longtail.runtime.id_columns import Column, DictionaryEncoded, Piece, Text, Views
from longtail.runtime.tiling import plan

_BATCH_ROWS = 1 << 20  # Their hashes stay in the last cache between the two steps.
_STREAM_FROM_IDS = 1 << 23  # With their ids, so many slots outgrow the last cache.
_NO_BYTES, _NO_STATE = np.empty(0, np.uint8), np.empty(0, np.uint64)
_NO_SLOTS = np.empty(0, np.int32), np.uint64(0), np.uint64(0)


def hash_columns(
    hashing: Hashing, columns: Sequence[Column], slots: np.ndarray,
    fingerprints: np.ndarray | None, signs: np.ndarray | None, is_reused: bool,
) -> None:  # fmt: skip
    recipe, constants = hashing.recipe, constants_of(hashing)
    column, rules = columns[0], RECIPES[recipe]
    slots = slots.view(arrays.INT32) if slots.itemsize == 4 else slots  # uint32 shares its code.
    masks = [column.missing for column in columns if column.missing is not None]
    missing = (
        None if rules.skips_missing or not masks else reduce(np.logical_or, masks).view(np.uint8)
    )
    is_plain = len(columns) == 1 and column.missing is None
    if is_plain and column.dtype is not None:
        for first, ids in column.between(0, slots.size):
            assert isinstance(ids, np.ndarray)
            rows = slice(first, first + ids.size)
            extras = _part(fingerprints, rows), _part(signs, rows)
            _hash_integers(recipe, constants, _signed(ids), slots[rows], extras, is_reused)
        return
    wants_only_int32 = slots.itemsize == 4 and fingerprints is None and signs is None
    if is_plain and wants_only_int32 and all(isinstance(p, Text | Views) for p in column.pieces):
        key, num_slots, reciprocal = constants
        for first, text in column.between(0, slots.size):
            assert isinstance(text, Text | Views)
            target = slots[first:], num_slots, reciprocal or np.uint64(0)
            _absorb_text(recipe, False, text, _NO_STATE, (True, key, key), target)
        return
    space = arrays.empty((min(slots.size, _BATCH_ROWS),), arrays.UINT64)
    for start in range(0, slots.size, _BATCH_ROWS):
        rows = slice(start, start + _BATCH_ROWS)
        state = space[: slots.size - start]
        _absorb(recipe, int(constants.key), columns, start, state)
        tiles, gaps = plan(state.size, item_ns=0.4, item_bytes=8, align=64), _part(missing, rows)
        finish = kernels.finish(rules.bits, rules.reads_hash_as)
        finish.run(tiles, state, slots[rows], *constants[1:], gaps, _part(signs, rows))
        if fingerprints is not None:
            if rules.bits < 64:
                _absorb("fmix64", 0, columns, start, state)
            fingerprints[rows] = state.view(np.uint16)[3::4]
            if column.missing is not None:
                fingerprints[rows] *= ~column.missing[rows]


def _hash_integers(
    recipe: str, constants: Constants, ids: np.ndarray, slots: np.ndarray,
    extras: tuple[np.ndarray | None, np.ndarray | None], is_reused: bool,
) -> None:  # fmt: skip
    variant = recipe, hashes_four_bytes(recipe, ids.dtype)
    item_ns = kernels.integer_ns(recipe)
    tiling = partial(plan, item_ns=item_ns, item_bytes=4, align=kernels.STREAM_BLOCK)
    plainly = [slice(None)]
    # Not into fresh memory: clearing a new page has just brought it into the cache.
    if is_reused and slots.itemsize == 4 and slots.size >= _STREAM_FROM_IDS:
        head = -address(slots) % host.LINE_BYTES // 4
        lines = slice(head, slots.size - (slots.size - head) % kernels.STREAM_BLOCK)
        code = kernels.stream_integers(*variant)
        code.run(tiling(lines.stop - head), ids[lines], slots[lines], *constants)
        plainly = [slice(head), slice(lines.stop, None)]
    for rows in plainly:
        code = kernels.hash_integers(*variant)
        code.run(tiling(ids[rows].size), ids[rows], slots[rows], *constants, *extras)


def plan_hash(hashing: Hashing, id_type: np.dtype) -> Callable[..., object]:
    code = kernels.hash_integers(hashing.recipe, hashes_four_bytes(hashing.recipe, id_type))
    examples = _signed(np.empty(0, id_type)), np.empty(0, arrays.index_type(hashing.num_slots))
    return code.bind(examples, *constants_of(hashing), None, None)


@lru_cache(maxsize=256)
def _plan_strings(hashing: Hashing) -> Callable[..., object]:
    keys, examples = np.array(hashing.keys, np.uint64), (_NO_BYTES, 0, np.empty(0, arrays.INT64))
    rule = keys, keys.size, *constants_of(hashing)[1:], hashing.padding
    return kernels.hash_strings(hashing.recipe).bind(examples, *rule)


def hash_strings(hashing: Hashing, text: bytes, shape: tuple[int, ...]) -> np.ndarray:
    slots = np.empty(shape, arrays.INT64)
    _plan_strings(hashing)(slots.size, (np.frombuffer(text, _NO_BYTES.dtype), len(text), slots))
    return slots


def digests(recipe: str, key: int, column: Column) -> np.ndarray:
    state = arrays.empty((column.size,), arrays.UINT64)
    _absorb(recipe, key, [column], 0, state)
    return state


def _absorb(
    recipe: str, key: int, columns: Sequence[Column], start: int, state: np.ndarray
) -> None:
    """Fill `state` with the uint64 hashes of the rows from `start` on."""
    crossed, stop = len(columns) > 1, start + state.size
    initial = cross_start(recipe, key, len(columns)) if crossed else key
    skips_missing = recipe in RECIPES and RECIPES[recipe].skips_missing
    for index, column in enumerate(columns):
        skipped = None
        if skips_missing and column.missing is not None:
            skipped = np.flatnonzero(column.missing[start:stop])
            kept = state[skipped] if index else np.uint64(initial)
        for first, piece in column.between(start, stop):
            words = index == 0, np.uint64(initial), np.uint64(key)
            _absorb_piece(recipe, crossed, piece, state[first : first + len(piece)], words)
        if skipped is not None:
            state[skipped] = kept


def _absorb_piece(
    recipe: str, crossed: bool, piece: Piece, state: np.ndarray, words: tuple[object, ...]
) -> None:
    if isinstance(piece, np.ndarray):
        code = kernels.absorb_integers(recipe, hashes_four_bytes(recipe, piece.dtype), crossed)
        tiles = plan(piece.size, item_ns=kernels.integer_ns(recipe), item_bytes=8, align=64)
        code.run(tiles, state, *words, _signed(piece))
    elif not isinstance(piece, DictionaryEncoded):
        _absorb_text(recipe, crossed, piece, state, words)
    elif crossed or len(piece.dictionary) > len(piece):
        _absorb_text(recipe, crossed, piece.dictionary[piece.codes], state, words)
    else:
        hashes = np.empty(len(piece.dictionary), arrays.UINT64)
        _absorb_text(recipe, crossed, piece.dictionary, hashes, words)
        hashes.take(piece.codes.astype(np.intp, copy=False), out=state, mode="clip")


def _absorb_text(
    recipe: str, crossed: bool, text: Text | Views, state: np.ndarray, words: tuple[object, ...],
    target: tuple[object, ...] = _NO_SLOTS,
) -> None:  # fmt: skip
    if isinstance(text, Views):
        layout = text.views, text.buffers, _NO_BYTES, len(text.buffers)
    else:
        layout = text.starts, text.ends, text.data, text.data.size
    damaged = np.zeros(1, np.uint8)
    joins = crossed and RECIPES[recipe].join is not None
    code = kernels.absorb_text(recipe, isinstance(text, Views), joins)
    tiles = plan(len(text), item_ns=4, item_bytes=16, align=128)
    code.run(tiles, state, *words, *layout, damaged, *target)
    if damaged[0] and not (isinstance(text, Views) and text.are_sound()):
        raise ValueError("the ids are a damaged Arrow array: an offset lies outside its text")


def _signed(ids: np.ndarray) -> np.ndarray:
    """Both 64-bit types hash alike, so they share their code."""
    return ids.view(np.int64) if ids.itemsize == 8 else ids


def _part(values: np.ndarray | None, rows: slice) -> np.ndarray | None:
    return None if values is None else values[rows]
