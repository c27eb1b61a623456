"""The saved model of `train --task links`: a row for each node, and the edges that it learnt."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.io.feature_column import check_encoding
from longtail.io.node_kinds import DESTINATIONS, NEITHER, SOURCES, Kinds
from longtail.models import load_model, save_model
from longtail.models.storage import Model, metadata_format
from longtail.runtime.arrays import whole_number
from longtail.workflows.links.pairs import BOTH, UP, Links
from longtail.workflows.node_features import Scaling
from longtail.workflows.node_model import TrainingInputs, saved_array, saved_scaling

_FORMAT, _VERSION = "longtail.links", 1
_MOST_LAYERS = 1 << 20


@dataclass(frozen=True)
class LinkModel:
    ids: pa.Array  # As `GraphData.node_ids`.
    kinds: Kinds | None
    rows: np.ndarray  # [nodes, width]. What a node's features add is included.
    links: Links
    layers: int
    temperature: float
    inputs: TrainingInputs
    projection: np.ndarray | None  # [features, width]: gives a new node its row.
    scaling: Scaling


def is_link_model(path: str) -> bool:
    return metadata_format(path) == _FORMAT


def save_link_model(model: LinkModel, path: str, training: dict[str, Any]) -> None:
    links, scaling = model.links, model.scaling
    parts = {
        "rows": model.rows,
        **_id_arrays(model.ids),
        "kinds": model.kinds.of_node if model.kinds else None,
        **{f"links.{n}": getattr(links, n) for n in ("low", "high", "directions", "weights")},
        "projection": model.projection,
        "scaling.mean": scaling.mean,
        "scaling.deviation": scaling.deviation,
    }
    metadata = {
        "format": _FORMAT,
        "version": _VERSION,
        "layers": model.layers,
        "temperature": model.temperature,
        "kinds": model.kinds.names if model.kinds else None,
        "inputs": asdict(model.inputs),
        "scaling": scaling.kind,
        "training": training,
    }
    save_model({n: part for n, part in parts.items() if part is not None}, path, metadata=metadata)


def load_link_model(path: str) -> LinkModel:
    model = load_model(path)
    if model.metadata.get("format") != _FORMAT:
        raise ValueError(
            f"{path} is not a model of links; make one with `longtail train --task links`"
        )
    if (version := model.metadata.get("version")) != _VERSION:
        raise ValueError(f"{path} has the links format version {version!r}; upgrade longtail")
    try:
        return _checked(model)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged model: {error}") from error


def _id_arrays(ids: pa.Array) -> dict[str, np.ndarray]:
    if pa.types.is_integer(ids.type):
        return {"ids": ids.to_numpy()}
    _, offsets, text = ids.buffers()
    ends = np.frombuffer(offsets, np.int64, len(ids) + 1, 8 * ids.offset)
    return {"ids.offsets": ends, "ids.text": np.frombuffer(text, np.uint8, ends[-1])}


def _ids(model: Model, count: int) -> pa.Array:
    if "ids" in model:
        number = np.uint64 if model["ids"].dtype == np.uint64 else np.int64
        return pa.array(saved_array(model, "ids", number, count))
    offsets = saved_array(model, "ids.offsets", np.int64, count + 1)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(model["ids.text"])]
    ids = pa.Array.from_buffers(pa.large_string(), count, buffers)
    ids.validate(full=True)
    return ids


def _checked(model: Model) -> LinkModel:
    metadata, (count, width) = model.metadata, model["rows"].shape
    kinds, projection, features = None, None, 0
    if metadata["kinds"] is not None:
        sources, destinations = map(str, metadata["kinds"])
        of_node = _within(model, "kinds", count, NEITHER, max(SOURCES, DESTINATIONS))
        kinds = Kinds((sources, destinations), of_node)
    if "projection" in model:
        features = len(model["projection"])
        projection = saved_array(model, "projection", np.float32, features, width)
    if not 0 < (temperature := float(metadata["temperature"])) < np.inf:
        raise ValueError(f"the temperature is {temperature}")
    inputs = TrainingInputs(**metadata["inputs"])
    check_encoding(inputs.feature_encoding)
    return LinkModel(
        _ids(model, count), kinds, model["rows"].astype(np.float32, copy=False),
        _links(model, count), whole_number(metadata["layers"], "layers", 1, _MOST_LAYERS),
        temperature, inputs, projection, saved_scaling(model, features),
    )  # fmt: skip


def _links(model: Model, count: int) -> Links:
    pairs, weights = len(model["links.low"]), None
    low, high = (_within(model, f"links.{end}", pairs, 0, count - 1) for end in ("low", "high"))
    if "links.weights" in model:
        weights = saved_array(model, "links.weights", np.float32, pairs)
    return Links(count, low, high, _within(model, "links.directions", pairs, UP, BOTH), weights)


def _within(model: Model, name: str, size: int, least: int, most: int) -> np.ndarray:
    values = np.asarray(model[name])
    is_list = values.shape == (size,) and values.dtype.kind in "iu"
    if not is_list or not least <= values.min() <= values.max() <= most:
        raise ValueError(f"{name} is not {size:,} whole numbers from {least} to {most:,}")
    return values
