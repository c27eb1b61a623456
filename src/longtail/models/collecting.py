"""From a dict, a module or a Cell to its `Contents`."""

import json
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from longtail.embedding.quantized import Quantized, quantize
from longtail.hashing import SlotTable
from longtail.models.contents import EMBEDDINGS, Contents
from longtail.models.layer import Guarded
from longtail.models.safetensors_file import METADATA
from longtail.runtime.arrays import BFLOAT16, as_input, view
from longtail.runtime.dispatch import front_end


def is_layer(value: Any) -> bool:
    return hasattr(type(value), "_saved")


def members(value: Any) -> list[tuple[Any, Any]] | None:
    """What a dict, a torch module or a MindSpore Cell holds, by name. None for anything else."""
    if _is_instance(value, "torch.nn", "Module"):
        getters = (value.named_parameters, value.named_buffers)
        held = [dict(named(recurse=False, remove_duplicate=False)) for named in getters]
        held.append(value._modules)
    elif _is_instance(value, "mindspore.nn", "Cell"):
        held = [value._params, value._buffers, value._cells]
    else:
        return list(value.items()) if isinstance(value, Mapping) else None
    return [pair for group in held for pair in group.items() if pair[1] is not None]


def collect(
    model: Any, metadata: Any, reading: ExitStack,
    kind_of: Callable[[str], str | None] = lambda _: None,
) -> tuple[Contents, dict[str, Any]]:  # fmt: skip
    """The contents, and each of their layers by name.

    Nothing is copied that lies in host memory already. Served layers stay as they are for as
    long as `reading` lasts. `kind_of` says how to quantize an embedding's weight, given its name.

    What is shared goes under the name that sorts first, layers' before plain tensors'. So a model
    has the same contents before it is saved and after it is loaded.
    """
    found = _Collector(Contents(as_json(metadata)), kind_of)
    parts = list(_parts(model, "", reading))
    for name, _ in parts:
        found.claim_name(name)
    layers = {name: part for name, part in parts if is_layer(part)}
    for name in sorted(layers):
        found.layer_names.setdefault(id(layers[name]), name)
    for name in sorted(layers):
        found.add_layer(name, layers[name])
    for name, part in sorted(parts, key=lambda pair: pair[0]):
        if name not in layers:
            found.add_array(name, part)
    described = found.contents.layers
    found.contents.layers = json.loads(json.dumps({n: described[n] for n in layers} | described))
    return found.contents, found.layers


class _Collector:
    def __init__(self, contents: Contents, kind_of: Callable[[str], str | None]) -> None:
        self.contents, self._kind_of = contents, kind_of
        self.layers: dict[str, Any] = {}
        self.layer_names: dict[int, str] = {}
        self._names: dict[Hashable, str] = {}
        self._taken = {METADATA}
        self._alive: list[Any] = []  # Kept, or a later value could reuse an address.

    def claim_name(self, name: str) -> None:
        if name in self._taken:
            raise ValueError(f"the name {name!r} is taken; give each part its own")
        self._taken.add(name)

    def add_layer(self, name: str, layer: Any, **more: bool) -> None:
        self.layers[name] = layer
        if (first := self.layer_names[id(layer)]) != name:
            self.contents.layers[name] = {"same": first}
            return
        self._alive.append(saved := layer._saved())
        entry = {"kind": saved.kind, "config": saved.config, "tensors": [*saved.tensors], **more}
        self.contents.layers[name] = entry
        for key, value in saved.tensors.items():
            self.claim_name(full := f"{name}.{key}")
            if not isinstance(value, SlotTable):
                is_table = saved.kind in EMBEDDINGS and key == "weight"
                (self._add_weight if is_table else self.add_array)(full, value)
            elif self._is_first(full, id(value)):
                self.contents.tables[full] = value
        for index, (key, member) in enumerate(saved.layers.items()):
            if id(member) not in self.layer_names:
                self.claim_name(inner := f"{name}.{index}")  # A key could hold a dot.
                self.layer_names[id(member)] = inner
                self.add_layer(inner, member, inner=True)
            entry.setdefault("layers", {})[key] = self.layer_names[id(member)]

    def add_array(self, name: str, value: Any, kind: str | None = None) -> None:
        self._alive.append(values := _on_host(value, name))
        if self._is_first(name, *((place, kind) for place in _places(value, values))):
            if kind is None:
                self.contents.arrays[name] = as_input(values, name)
            else:
                self._add_quantized(name, quantize(values, kind, name=name))
        else:
            self._alive.pop()

    def _add_weight(self, name: str, weight: Any) -> None:
        kind = self._kind_of(name)
        if not isinstance(weight, Quantized):
            self.add_array(name, weight, kind)
        elif kind not in (None, f"int{weight.bits}"):
            raise ValueError(
                f"{name} is int{weight.bits} already, and cannot become {kind}; quantize the model "
                "that was trained"
            )
        elif self._is_first(name, (id(weight.rows), Quantized)):
            self._add_quantized(name, weight)

    def _add_quantized(self, name: str, table: Quantized) -> None:
        self.contents.arrays[name] = table.rows
        self.contents.quantized[name] = {"kind": f"int{table.bits}", "dim": table.dim}

    def _is_first(self, name: str, *identities: Hashable) -> bool:
        if firsts := [self._names[each] for each in identities if each in self._names]:
            self.contents.aliases[name] = firsts[0]
        else:
            self._names |= dict.fromkeys(identities, name)
        return not firsts


def _places(value: Any, values: np.ndarray) -> Iterator[Hashable]:
    """What two values that are one array have in common. `values` is its view or copy here."""
    if not isinstance(value, np.generic):
        yield id(value)
    if values.size:
        yield values.ctypes.data, values.shape, values.strides, values.dtype
        if _is_instance(value, "torch", "Tensor") and not value.is_cpu:
            yield value.device, value.data_ptr(), value.shape, value.stride(), value.dtype


def _on_host(value: Any, name: str) -> np.ndarray:
    if (tensors := front_end("tensors", value)) or isinstance(value, np.ndarray | np.generic):
        values = view(tensors.to_host(value, name) if tensors else value, name)
        if values.dtype == BFLOAT16 or (values.dtype.kind in "biuf" and values.itemsize <= 8):
            return values
    raise TypeError(
        f"{name} must be a longtail layer, or a tensor or array of real numbers, not "
        f"{getattr(value, 'dtype', type(value).__name__)}; other values go in metadata"
    )


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _parts(value: Any, name: str, reading: ExitStack) -> Iterator[tuple[str, Any]]:
    """Each layer and each plain tensor, under its dotted name."""
    if isinstance(value, Guarded):
        reading.enter_context(value._reading)
    if is_layer(value) or (held := members(value)) is None:
        yield name, value
        return
    for key, member in held:
        if not isinstance(key, str) or not key:
            raise TypeError(f"the names of a model's parts must be text, not {key!r}")
        yield from _parts(member, f"{name}.{key}" if name else key, reading)


def as_json(metadata: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise TypeError(f"metadata holds {value!r:.60}, which JSON cannot; convert it first")

    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}")
    return json.dumps(dict(metadata), default=plain)
