"""The model that `longtail train` saves: a saved model, with what its inputs mean as metadata."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from longtail.io.feature_column import check_encoding
from longtail.models import load_model, save_model
from longtail.models.stack import Stack
from longtail.models.storage import Model
from longtail.runtime.arrays import as_input
from longtail.runtime.backend import Backend, Dense
from longtail.runtime.dispatch import host
from longtail.workflows.node_features import SCALINGS, Scaling

_FORMAT, _VERSION = "longtail.classifier", 2


@dataclass(frozen=True)
class Inputs:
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
class Head:
    weight: np.ndarray  # [classes, width], as in torch.
    bias: np.ndarray
    classes: list[str]

    def log_probabilities(self, embeddings: np.ndarray, on: Backend | None = None) -> np.ndarray:
        on = on or host()
        x, weight, bias = map(on.upload, (as_input(embeddings, "x"), self.weight, self.bias))
        scores = on.download(on.product(x, Dense(weight.T, None, bias), None))
        scores -= scores.max(axis=1, keepdims=True)
        return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class NodeModel:
    """An encoder that somebody saved from Python has no head, and no record of its inputs."""

    encoder: Stack
    head: Head | None = None
    inputs: Inputs | None = None
    scaling: Scaling = field(default_factory=Scaling)


def save_node_model(model: NodeModel, path: str, training: dict[str, Any]) -> None:
    assert model.head is not None
    assert model.inputs is not None
    head, scaling = model.head, model.scaling
    parts = {"encoder": model.encoder, "head": {"weight": head.weight, "bias": head.bias}}
    if scaling.kind == "columns":
        parts["scaling"] = {"mean": scaling.mean, "deviation": scaling.deviation}
    metadata = {
        "format": _FORMAT,
        "version": _VERSION,
        "classes": head.classes,
        "inputs": asdict(model.inputs),
        "scaling": scaling.kind,
        "training": training,
    }
    save_model(parts, path, metadata=metadata)


def load_node_model(path: str) -> NodeModel:
    model = load_model(path)
    if model.metadata.get("format") != _FORMAT:
        encoders = [part for part in model.values() if isinstance(part, Stack)]
        if len(model) != 1 or not encoders:
            raise ValueError(
                f"{path} is neither a model from `longtail train` nor one GraphSAGE, GCN, GAT or "
                "GIN alone; run its parts from Python, with lt.load_model. A model of PyG's must "
                "pass through longtail.pyg.accelerate before it is saved"
            )
        return NodeModel(encoders[0])
    if (version := model.metadata.get("version")) not in (1, _VERSION):
        raise ValueError(f"{path} has the classifier format version {version!r}; upgrade longtail")
    try:
        return _checked(model)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged model: {error}") from error


def _checked(model: Model) -> NodeModel:
    def array(name: str, dtype: type, *shape: int) -> np.ndarray:
        if model[name].shape != shape:
            raise ValueError(f"{name} has the shape {model[name].shape}, not {shape}")
        return model[name].astype(dtype)

    metadata, encoder = model.metadata, model["encoder"]
    classes, kind = [str(name) for name in metadata["classes"]], metadata["scaling"]
    weight = array("head.weight", np.float32, len(classes), encoder.out_channels)
    head = Head(weight, array("head.bias", np.float32, len(classes)), classes)
    if kind not in SCALINGS:
        raise ValueError(f"the scaling is {kind!r}")
    names = ("scaling.mean", "scaling.deviation") if kind == "columns" else ()
    scaling = Scaling(kind, *(array(name, np.float64, encoder.in_channels) for name in names))
    inputs = Inputs(**metadata["inputs"])
    check_encoding(inputs.feature_encoding)
    return NodeModel(encoder, head, inputs, scaling)
