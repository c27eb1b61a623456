"""The model that `longtail train` saves: a saved model, with what its inputs mean as metadata."""

import os
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from longtail.io.feature_column import check_encoding
from longtail.io.saved_graphs import is_safetensors
from longtail.models import load_model, save_model
from longtail.models.stack import Stack
from longtail.models.storage import Model
from longtail.workflows.heads import ClassHead, Head, LabelHead, NumberHead
from longtail.workflows.node_features import SCALINGS, Scaling

_CLASSIFIER, _MULTILABEL, _REGRESSOR = (
    f"longtail.{kind}" for kind in ("classifier", "multilabel", "regressor")
)
# A classifier is of version 3 only if it has a threshold, which older code would pass over.
_VERSIONS = {_CLASSIFIER: (1, 2, 3), _MULTILABEL: (1,), _REGRESSOR: (1,)}


@dataclass(frozen=True)
class TrainingInputs:
    """How the training graph was read, so that another is read the same way."""

    directed: bool | None = None  # None if the edges were taken as they stood.
    reverse: bool = False
    weighted: bool = False
    weight_column: str | None = None
    features: str = "matrix"  # Or "bags" of ids, whose width is open; or the hashes of the "ids".
    feature_names: list[str] | None = None
    # Version 1 of the format lacks the rest.
    feature_encoding: list[dict[str, Any]] | None = None
    edge_columns: list[str] | None = None
    id_column: list[str] | None = None
    bipartite: bool | None = False
    keep_repeats: bool | None = None
    by_row: bool = False
    edge_names: list[str] | None = None


@dataclass(frozen=True)
class NodeModel:
    """An encoder that somebody saved from Python has no head, and no record of its inputs."""

    encoder: Stack
    head: Head | None = None
    inputs: TrainingInputs | None = None
    scaling: Scaling = field(default_factory=Scaling)


def save_node_model(model: NodeModel, path: str, training: dict[str, Any]) -> None:
    assert model.head is not None
    assert model.inputs is not None
    head, scaling = model.head, model.scaling
    described, arrays = _describe(head)
    parts = {"encoder": model.encoder, "head": {"weight": head.weight, "bias": head.bias, **arrays}}
    if scaling.kind == "columns":
        parts["scaling"] = {"mean": scaling.mean, "deviation": scaling.deviation}
    metadata = {
        **described,
        "inputs": asdict(model.inputs),
        "scaling": scaling.kind,
        "training": training,
    }
    save_model(parts, path, metadata=metadata)


def _describe(head: Head) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A head's metadata, and its arrays beside the weights."""
    if isinstance(head, NumberHead):
        arrays = {"mean": head.mean, "deviation": head.deviation}
        return {"format": _REGRESSOR, "version": 1, "targets": head.names}, arrays
    if isinstance(head, LabelHead):
        arrays = {"thresholds": head.thresholds}
        return {"format": _MULTILABEL, "version": 1, "classes": head.names}, arrays
    assert isinstance(head, ClassHead)
    metadata = {"format": _CLASSIFIER, "version": 2, "classes": head.names}
    if head.threshold is not None:
        metadata |= {"version": 3, "rare_class": head.names[head.rare], "threshold": head.threshold}
    return metadata, {}


def check_model_file(path: str) -> None:
    """Refuse a `--model` that is no safetensors file. It is often an output of `embed`."""
    if os.path.isfile(path) and not is_safetensors(path):
        raise ValueError(
            f"--model: {path} is not a saved model, which `longtail train` writes; "
            f"if it holds vectors, `longtail similar {path}` lists each one's nearest"
        )


def load_node_model(path: str) -> NodeModel:
    model = load_model(path)
    if (format := str(model.metadata.get("format"))) not in _VERSIONS:
        encoders = [part for part in model.values() if isinstance(part, Stack)]
        if len(model) != 1 or not encoders:
            raise ValueError(
                f"{path} is neither a model from `longtail train` nor one GraphSAGE, GCN, GAT or "
                "GIN alone; run its parts from Python, with lt.load_model. A model of PyG's must "
                "pass through longtail.pyg.accelerate before it is saved"
            )
        return NodeModel(encoders[0])
    if (version := model.metadata.get("version")) not in _VERSIONS[format]:
        kind = format.removeprefix("longtail.")
        raise ValueError(f"{path} has the {kind} format version {version!r}; upgrade longtail")
    try:
        return _checked(model)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged model: {error}") from error


def _checked(model: Model) -> NodeModel:
    metadata, encoder = model.metadata, model["encoder"]
    head, scaling = _head(model), saved_scaling(model, encoder.in_channels)
    inputs = TrainingInputs(**metadata["inputs"])
    check_encoding(inputs.feature_encoding)
    return NodeModel(encoder, head, inputs, scaling)


def saved_scaling(model: Model, features: int) -> Scaling:
    if (kind := model.metadata["scaling"]) not in SCALINGS:
        raise ValueError(f"the scaling is {kind!r}")
    names = ("scaling.mean", "scaling.deviation") if kind == "columns" else ()
    return Scaling(kind, *(saved_array(model, name, np.float64, features) for name in names))


def _head(model: Model) -> Head:
    metadata, format = model.metadata, model.metadata["format"]
    names = [str(name) for name in metadata["targets" if format == _REGRESSOR else "classes"]]
    weight = saved_array(
        model, "head.weight", np.float32, len(names), model["encoder"].out_channels
    )
    linear = weight, saved_array(model, "head.bias", np.float32, len(names)), names

    def vector(name: str) -> np.ndarray:
        return saved_array(model, f"head.{name}", np.float64, len(names))

    if format == _REGRESSOR:
        return NumberHead(*linear, vector("mean"), vector("deviation"))
    if format == _MULTILABEL:
        return LabelHead(*linear, _probabilities(vector("thresholds")))
    if metadata["version"] < 3:
        return ClassHead(*linear)
    if len(names) != 2:
        raise ValueError(f"it has a threshold, and {len(names):,} classes")
    threshold = float(_probabilities(np.array(float(metadata["threshold"]))))
    return ClassHead(*linear, names.index(metadata["rare_class"]), threshold)


def _probabilities(thresholds: np.ndarray) -> np.ndarray:
    if not ((thresholds >= 0) & (thresholds <= 1)).all():
        raise ValueError("a threshold is not from 0 to 1")
    return thresholds


def saved_array(model: Model, name: str, dtype: type, *shape: int) -> np.ndarray:
    if model[name].shape != shape:
        raise ValueError(f"{name} has the shape {model[name].shape}, not {shape}")
    return np.asarray(model[name].astype(dtype))
