"""What a model is made of, with each layer, array and SlotTable once, under one name."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from longtail.embedding.quantized import BITS, Quantized
from longtail.hashing import SlotTable

EMBEDDINGS = ("HashedEmbedding", "HashedEmbeddingBag")


@dataclass
class Contents:
    """A layer's tensor is named `<layer>.<tensor>`. All but `arrays` and `tables` is JSON."""

    metadata: str
    # Each has its `kind`, `config`, `tensors` and perhaps `layers`, and is `inner` if it is only a
    # member of others. A layer's second name has just `same`, which is its first.
    layers: dict[str, dict[str, Any]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # To the names of arrays and tables.
    quantized: dict[str, dict[str, Any]] = field(default_factory=dict)  # `kind` and `dim`.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    tables: dict[str, SlotTable] = field(default_factory=dict)

    @classmethod
    def of_header(cls, header: Mapping[str, str]) -> "Contents":
        more = (json.loads(header.get(key, "{}")) for key in ("aliases", "quantized"))
        return cls(header["metadata"], json.loads(header["layers"]), *more)

    def header(self) -> dict[str, str]:
        more = {"aliases": self.aliases, "quantized": self.quantized}
        header = {"layers": json.dumps(self.layers), "metadata": self.metadata}
        return header | {key: json.dumps(value) for key, value in more.items() if value}

    def stored(self, name: str) -> str:
        return self.aliases.get(name, name)

    def distinct_layers(self) -> dict[str, dict[str, Any]]:
        return {name: layer for name, layer in self.layers.items() if "same" not in layer}

    def layer_tensors(self) -> list[str]:
        layers = self.distinct_layers().items()
        return [f"{name}.{key}" for name, layer in layers for key in layer["tensors"]]

    def embeddings(self) -> list[str]:
        return [n for n, layer in self.distinct_layers().items() if layer["kind"] in EMBEDDINGS]

    def value(self, name: str) -> Any:
        if (name := self.stored(name)) in self.tables:
            return self.tables[name]
        if (form := self.quantized.get(name)) is not None:
            return Quantized(self.arrays[name], BITS[form["kind"]], form["dim"])
        return self.arrays[name]
