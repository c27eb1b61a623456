"""Saving a model, loading it, and updating it while it serves."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from longtail.embedding.quantized import bits_of
from longtail.models import chain, collecting, deltas, model_file, updates, whole_model
from longtail.models.contents import Contents
from longtail.models.guard import Guard, bound_exit
from longtail.models.kinds import KINDS, build_layers
from longtail.models.layer import Guarded, Layer, UpdatedInPlace
from longtail.runtime.arrays import BFLOAT16, FLOAT32, convert
from longtail.runtime.saving import PathLike, check_output


class Model(Guarded, UpdatedInPlace, Mapping[str, Any]):
    """A loaded model: its layers and NumPy arrays by name, and its `metadata`.

    A call of a layer sees all of an update or none, and so does a block `with model:`.
    """

    _fingerprint: str | None = None  # Of what it holds. Where that is unknown, update computes it.
    _bfloat16_tensors: Mapping[str, np.ndarray] = {}  # Plain ones, as they were saved.

    def __init__(self, parts: dict[str, Any], metadata: dict[str, Any]) -> None:
        self._parts, self.metadata = parts, metadata
        self._guard_layers()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_fingerprint": None}  # An update may run meanwhile.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._guard_layers()

    def _guard_layers(self) -> None:
        layers = [part for part in self._parts.values() if isinstance(part, Layer)]
        for layer in layers:
            layers += layer._source.layers.values()
        self._guard = Guard()
        for layer in layers:
            layer._guard = self._guard

    def __getitem__(self, name: str) -> Any:
        if name not in (parts := self._parts):
            raise KeyError(f"the model has no {name!r}; it has {list(parts)}")
        return parts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return f"Model({', '.join(self._parts)})"

    def __enter__(self) -> "Model":
        lock = self._reading
        try:
            lock.acquire()
        except BaseException:  # Ctrl-C, which may have come just after it.
            if lock._is_owned():
                lock.release()
            raise
        return self

    __exit__ = bound_exit(attrgetter("_guard.reader.lock.__exit__"))

    def update(self, path: PathLike) -> None:
        """Apply a file that `save_model` wrote with `since`, while other threads go on serving.

        A delta that is damaged, or not the next for this model, is refused and changes nothing.
        """
        if self._guard.is_reading():
            raise ValueError(
                "update cannot run inside `with model:` or another request of its thread, whose "
                "end it would wait for; call it afterwards, or in another thread"
            )
        with model_file.opened(path) as file:
            if not file.is_delta:
                raise ValueError(
                    f"{path} is a whole model, and update takes a delta; open it with "
                    "lt.load_model, or save one with since="
                )
            with model_file.blaming(path, deltas.DAMAGED):
                delta = deltas.Delta(file)
            while not self._apply(delta):
                pass  # Another thread's update came first.

    def _apply(self, delta: deltas.Delta) -> bool:
        with self._reading, ExitStack() as reading:
            parts = self._parts
            old, layers = collecting.collect(self._to_save(), {}, reading)
            self._check_next(delta, old)
            with model_file.blaming(delta.file.path, deltas.DAMAGED):
                new, steps = updates.prepare(old, layers, delta)
                state = _state_of(new, layers, delta.after, self)

        def change() -> None:
            if self._parts is parts:
                for step in steps:
                    step()
                vars(self).update(state)
                state.clear()

        self._guard.write(change)
        return not state

    def _check_next(self, delta: deltas.Delta, contents: Contents) -> None:
        has_admitted = any(table._epoch for table in contents.tables.values())  # By `insert`.
        if self._fingerprint is None or has_admitted:
            contents = replace(contents, metadata=collecting.as_json(self.metadata))
            arrays, owners = whole_model.rows_of(contents), whole_model.owners_of(contents)
            self._fingerprint = whole_model.fingerprint(contents, arrays, owners)
        if self._fingerprint == delta.before:
            return
        if self._fingerprint == delta.after:
            raise ValueError(f"the model already has the changes in {delta.file.path}; skip it")
        raise ValueError(
            f"{delta.file.path} was saved since {delta.parent}, and this model is not in that "
            "file's state: the delta is for another base or out of order, or the model was "
            "written to. Load its base and apply each delta in turn"
        )

    def _to_save(self) -> dict[str, Any]:
        """With bfloat16 tensors as they were saved, unless the program has written to them."""
        return self._parts | {
            name: values
            for name, values in self._bfloat16_tensors.items()
            if np.array_equal(convert(values, FLOAT32), self._parts[name], equal_nan=True)
        }


def save_model(
    model: Any, path: PathLike, *, metadata: Mapping[str, Any] | None = None,
    quantize: str | None = None, since: PathLike | list[PathLike] | None = None,
) -> None:  # fmt: skip
    """Save longtail's layers and plain tensors by name, for `load_model`.

    `model` is a dict of layers, tensors, arrays, torch modules and MindSpore Cells, or one module
    or Cell, whose parts keep their dotted names. `metadata` is a dict of anything that JSON holds.
    `quantize` is "int8" or "int4", for the embedding layers' tables. With `since`, an earlier
    file, only what differs from it is saved, for `model.update`, and quantized as it is there.
    """
    if collecting.is_layer(model) or collecting.members(model) is None:
        raise TypeError(
            f"model must be a dict, or a torch module or Cell that holds layers, not a bare "
            f"{type(model).__name__}; give it a name, as in {{'name': layer}}"
        )
    if quantize is not None:
        bits_of(quantize)
    check_output(path)
    base = None if since is None else chain.read_state(since, path)

    def kind_of(name: str) -> str | None:
        if base is None or base.contents.stored(name) not in base.arrays:
            return quantize
        kind = base.contents.quantized.get(base.contents.stored(name), {}).get("kind")
        if quantize not in (None, kind):
            raise ValueError(
                f"quantize is {quantize!r}, but {name} is {kind or 'not quantized'} in "
                f"{base.paths[-1]}; omit quantize, since a delta is quantized as its base is"
            )
        return kind

    with ExitStack() as reading:
        if isinstance(model, Model):
            reading.enter_context(model)
            model, metadata = model._to_save(), model.metadata if metadata is None else metadata
        contents, _ = collecting.collect(
            model, {} if metadata is None else metadata, reading, kind_of
        )
        if quantize is not None and not contents.quantized:
            raise ValueError(
                f"quantize is {quantize!r}, but the model has no embedding layer, and only their "
                "tables are quantized; omit it"
            )
        if base is None:
            whole_model.write(contents, path)
        else:
            deltas.write(contents, path, base)


def load_model(path: PathLike, *, mmap: bool = False) -> Model:
    """Read what `save_model` wrote. Its layers take and give NumPy arrays, and need no torch.

    With `mmap`, large tensors stay on the file's pages, which processes share. They are read as
    requests need them, and their checksums are not checked.
    """
    if not isinstance(mmap, bool | np.bool_):
        raise TypeError(f"mmap must be True or False, not {mmap!r:.60}")
    with model_file.opened(path) as file:
        if file.is_delta:
            raise ValueError(
                f"{path} is a delta, which holds only what changed since an earlier file; load "
                "the whole model that it follows, and pass this to model.update"
            )
        with model_file.blaming(path):
            contents = whole_model.read(file, mmap=bool(mmap))
            kinds = [layer["kind"] for layer in contents.distinct_layers().values()]
            if not (unknown := [kind for kind in kinds if kind not in KINDS]):
                model = Model.__new__(Model)
                layers, fingerprint = build_layers(contents), file.header.get("fingerprint")
                model.__setstate__(_state_of(contents, layers, fingerprint))
                return model
    raise ValueError(f"{path} has a layer of the unknown kind {unknown[0]!r}; upgrade longtail")


def metadata_format(path: PathLike) -> object:
    """The `format` in a model's metadata, with no array read. `load_model` says what is wrong."""
    with suppress(OSError, ValueError), model_file.opened(path) as file, model_file.blaming(path):
        return json.loads(file.header["metadata"])["format"]
    return None


def _state_of(
    contents: Contents, layers: Mapping[str, Layer], fingerprint: str | None,
    earlier: Model | None = None,
) -> dict[str, Any]:  # fmt: skip
    """A Model's attributes."""
    names = sorted({*contents.arrays, *contents.aliases} - {*contents.layer_tensors()})
    plain = {name: contents.arrays[contents.stored(name)] for name in names}
    bfloat16 = {name: values for name, values in plain.items() if values.dtype == BFLOAT16}
    as_float32 = (
        {id(values): earlier[n] for n, values in earlier._bfloat16_tensors.items()}
        if earlier
        else {}
    )
    for name, values in bfloat16.items():
        if id(values) not in as_float32:
            as_float32[id(values)] = convert(values, FLOAT32)
        plain[name] = as_float32[id(values)]
    named = {name: layers[name] for name, layer in contents.layers.items() if "inner" not in layer}
    metadata = {**json.loads(contents.metadata)}
    return {
        "_parts": named | plain,
        "metadata": metadata,
        "_bfloat16_tensors": bfloat16,
        "_fingerprint": fingerprint,
    }
