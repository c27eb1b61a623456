"""Reading a graph and its features for a trained model, as they were read in training."""

import logging
from typing import Any

import numpy as np

from longtail.io.columns import InferredTrainingColumns, TrainingColumns, format_names
from longtail.io.features import MATRIX_KINDS
from longtail.io.graphs import GraphData, read_graph
from longtail.io.parts import Input, can_read_twice, find_parts
from longtail.io.progress import Report, silent
from longtail.io.saved_graphs import is_safetensors
from longtail.io.source import plain_suffix
from longtail.workflows.embed import id_features
from longtail.workflows.node_features import NodeFeatures
from longtail.workflows.node_model import NodeModel, TrainingInputs

logger = logging.getLogger(__name__)

_DIRECTIONS = {True: "--directed", False: "--undirected"}


def read_for_model(
    model: NodeModel, edges: str, read_options: dict[str, Any], report: Report = silent
) -> tuple[GraphData, NodeFeatures]:
    inputs, data = model.inputs, read_as_trained(model.inputs, edges, read_options, report)
    if inputs and inputs.features == "ids" and data.kinds:
        trained, current = (
            names or ("src", "dst") for names in (inputs.edge_names, data.edge_names)
        )
        if set(trained) != set(current):
            raise ValueError(
                f"the model knows nodes by ids that start with {format_names(trained)}; "
                "give the edges' two columns those names, as in training"
            )
    matrix = features_for_model(inputs, model.encoder.in_channels, data, read_options)
    return data, NodeFeatures(matrix, model.scaling)


def read_as_trained(
    inputs: TrainingInputs | None, edges: str, read_options: dict[str, Any], report: Report
) -> GraphData:
    read_options, kind = (
        dict(read_options),
        file_kind(read_options.get("features"), read_options.get("encoding")),
    )
    if inputs:
        # A saved graph has had its direction settled, unless it lists edges between two kinds.
        if not is_safetensors(edges) or (inputs.bipartite and not inputs.edge_names):
            read_options |= _edge_choices(inputs, read_options)
        if kind not in (*MATRIX_KINDS, None) and read_options.get("feature_columns") is None:
            read_options["feature_columns"] = inputs.feature_names
        read_options["feature_encoding"] = inputs.feature_encoding
        if (
            inputs.by_row
            and read_options.get("id_column") is None
            and not read_options.get("by_row")
        ):
            read_options["by_row"] = True
            logger.info("As in training: --by-row")
        for name in ("id_column",) if is_safetensors(edges) else ("id_column", "edge_columns"):
            if read_options.get(name) is None and (chosen := getattr(inputs, name)):
                read_options[name] = TrainingColumns(chosen)
        if (
            read_options.get("edge_columns") is None
            and inputs.edge_names
            and not is_safetensors(edges)
        ):
            read_options["edge_columns"] = InferredTrainingColumns(inputs.edge_names)
    read_options["reverse"] = bool(read_options.get("reverse"))
    data = read_graph(edges, **read_options, labels=False, report=report)
    if inputs and inputs.weighted != (data.graph.weights is not None):
        had, has = ("with", "none") if inputs.weighted else ("without", "them")
        logger.warning(f"the model was trained {had} edge weights, and this graph has {has}")
    return data


def file_kind(path: str | None, encoding: str | None) -> str | None:
    """`Input.kind`. A pipe can be read only once, so all that counts there is its name."""
    if path is None or not can_read_twice(find_parts(path)):
        return "json" if path and plain_suffix(path) == ".json" else None
    with Input(path, encoding=encoding) as input:
        return input.kind


def _edge_choices(inputs: TrainingInputs, read_options: dict[str, Any]) -> dict[str, Any]:
    remembered = {
        "directed": (inputs.directed, _DIRECTIONS.get(bool(inputs.directed))),
        "reverse": (inputs.reverse, "--reverse" if inputs.reverse else "--no-reverse"),
        "weight_column": (inputs.weight_column, f"--weight-column {inputs.weight_column}"),
        "bipartite": (inputs.bipartite, "--bipartite" if inputs.bipartite else "--no-bipartite"),
        "keep_repeats": (inputs.keep_repeats or None, "--keep-repeats"),
    }
    choices, flags = {}, []
    for name, (value, flag) in remembered.items():
        if value is not None and read_options.get(name) is None:
            choices[name] = value
            flags += [] if str(flag).startswith("--no-") else [str(flag)]
        elif value is not None and read_options[name] != value and name != "weight_column":
            logger.warning(f"the model was trained with {flag}; the edges are read as you asked")
    if flags:
        logger.info(f"As in training: {' '.join(flags)}")
    return choices


def features_for_model(
    inputs: TrainingInputs | None, width: int, data: GraphData, read_options: dict[str, Any]
) -> Any:
    matrix, trained_on = data.features, inputs.features if inputs else "matrix"
    if trained_on == "ids":
        if matrix is not None:
            raise ValueError("the model was trained without features; leave out --features")
        return id_features(data.node_ids)
    if matrix is None:
        raise ValueError(f"the model needs {width:,} features a node; pass --features")
    if not (inputs and inputs.feature_encoding):
        for number, column in enumerate(data.feature_encoding or (), start=1):
            if "categories" in column or column.get("marked"):
                raise ValueError(
                    f"the feature {column['name'] or number!r} has words or empty cells, and the "
                    "model was trained on numbers alone; give every cell a number"
                )
    path = read_options.get("features")
    # The width of bags is only the largest id that occurs.
    if trained_on == "bags" and file_kind(path, read_options.get("encoding")) == "json":
        if unknown := np.count_nonzero(matrix.indices >= width):
            logger.warning(f"{unknown:,} feature ids above {width - 1:,} are new, and are left out")
        matrix.resize(matrix.shape[0], width)
    if matrix.shape[1] != width:
        raise ValueError(
            f"the model takes {width:,} features a node, but there are {matrix.shape[1]:,}; "
            "in a table, choose them with --feature-columns, or name the label with --label-column"
        )
    return matrix
