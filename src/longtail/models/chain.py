"""The state that a whole model and its deltas lead to, read from their files."""

import os
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.models import model_file, whole_model
from longtail.models.deltas import DAMAGED, Delta, Patch, SavedState, folder_of
from longtail.models.row_blocks import BYTE, RowBlocks
from longtail.runtime.saving import PathLike, check_output

_NAME_THEM = "pass the whole model and each delta, in order: since=[model, delta, ...]"


def read_state(since: Any, output: PathLike) -> SavedState:
    """`since` is a file, whose earlier files are found, or a list of them all."""
    paths = list(since) if isinstance(since, list | tuple) else [since]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise TypeError(
            f"since must be the path of a saved file, or a list of them, not {since!r:.60}"
        )
    chain = [_header(path) for path in paths]
    while chain[0].is_delta:
        chain.insert(0, _header(_parent(chain)))
    check_output(output, [file.path for file in chain])
    base, *deltas = chain
    with model_file.blaming(base.path):
        base.check_all()
        contents, arrays = whole_model.outline(base, base.load)
        owners = whole_model.owners_of(contents)
        known = base.header.get("fingerprint") or whole_model.fingerprint(contents, arrays, owners)
    state = SavedState([base.path], known, contents, arrays, owners)
    patches: dict[str, list[Patch]] = {}
    for file in deltas:
        if not file.is_delta or _delta(file).before != state.fingerprint:
            raise ValueError(
                f"{file.path} was not saved since {state.paths[-1]} as that file is now; "
                f"{_NAME_THEM}, or save the whole model, without since"
            )
        with model_file.blaming(file.path, DAMAGED):
            file.check_all()
            _advance(state, Delta(file), patches)
    for name, rows in state.arrays.items():
        if name in patches:
            state.arrays[name] = _patched(rows, patches[name])
    return state


def _header(path: PathLike) -> model_file.ModelFile:
    """Closed again, since a chain may have more files than a process may hold open."""
    with model_file.opened(path) as file:
        return file


def _delta(file: model_file.ModelFile) -> Delta:
    with model_file.blaming(file.path, DAMAGED):
        return Delta(file)


def _parent(chain: Sequence[model_file.ModelFile]) -> PathLike:
    """Where it lay as seen from its child, or beside its child."""
    child = chain[0]
    named, folder = _delta(child).parent, folder_of(child.path)
    places = os.path.normpath(folder / named), folder / os.path.basename(named)
    for place in filter(os.path.exists, places):
        if not any(os.path.samefile(place, file.path) for file in chain):
            return place
    raise ValueError(
        f"since needs the files before it: {child.path} is a delta of {places[0]}, which is no "
        f"longer there; {_NAME_THEM}"
    )


def _advance(state: SavedState, delta: Delta, patches: dict[str, list[Patch]]) -> None:
    """`state.arrays` keeps each array's latest whole form, and `patches` what came after that."""
    arrays = {}
    for name in delta.arrays:
        if delta.is_replaced(name):
            arrays[name] = delta.file.tensors[f"whole/{name}"]
            patches.pop(name, None)
            continue
        arrays[name] = rows = state.arrays[name]
        if patch := delta.patch(name, _patched(rows, patches[name]) if name in patches else rows):
            patches.setdefault(name, []).append(patch)
    for name, capacity in delta.capacities.items():
        state.owners[name] = is_used, ids = state.owners[name].grown(capacity)
        change = delta.reassignment(name)
        is_used[change.freed], ids[change.freed] = False, 0
        is_used[change.rows], ids[change.rows] = True, change.ids
    state.paths.append(delta.file.path)
    state.fingerprint, state.contents, state.arrays = delta.after, delta.contents, arrays


def _patched(first: RowBlocks, patches: Sequence[Patch]) -> RowBlocks:
    def read(start: int, stop: int) -> np.ndarray:
        block = first.read(min(start, first.length), min(stop, first.length))
        if len(block) < stop - start:  # It has grown, and the patches hold every new row.
            block = np.concatenate(
                [block, np.empty((stop - start - len(block), first.row_bytes), BYTE)]
            )
        for _, numbers, values in patches:
            if (low := bisect_left(numbers, start)) < (high := bisect_left(numbers, stop)):
                block[numbers[low:high] - start] = values.read(low, high)
        return block

    return RowBlocks(first.dtype, (patches[-1].length, *first.shape[1:]), read)
