"""What every task does before it trains. Importing this needs no torch."""

import os
from collections.abc import Sequence
from typing import Any, TypeVar

from longtail._extras import needs_extra
from longtail.io.columns import selection_items
from longtail.io.graphs import GraphData
from longtail.runtime.saving import check_output
from longtail.workflows import torchrun
from longtail.workflows.figures import check_plot
from longtail.workflows.model_inputs import file_kind
from longtail.workflows.node_model import TrainingInputs
from longtail.workflows.train.checkpoint import SUFFIX

_Class = TypeVar("_Class", bound=type)


def check_outputs(output: str, plot: str | None, inputs: Sequence[str]) -> None:
    if output == "-":
        raise ValueError("a model cannot go to standard output; name a file with -o")
    for path in (output, output + SUFFIX):
        check_output(path, inputs)
    if plot:
        check_plot(plot, inputs)
        if os.path.realpath(plot) == os.path.realpath(output):
            raise ValueError(f"--plot and -o are both {output}; give each its own file")


def require_torch() -> None:
    with needs_extra("torch", "training", "`longtail embed --model` runs a model without it"):
        import torch  # noqa: F401


def inputs_of(data: GraphData, read_options: dict[str, Any]) -> TrainingInputs:
    """`read_graph` gave `data` with these `read_options`."""
    is_bags = file_kind(read_options.get("features"), read_options.get("encoding")) == "json"
    kind = "bags" if is_bags else "matrix"
    return TrainingInputs(
        directed=data.directed,
        reverse=read_options.get("reverse", False),
        weighted=data.graph.weights is not None,
        weight_column=read_options.get("weight_column"),
        features="ids" if data.features is None else kind,
        feature_names=data.feature_names,
        feature_encoding=data.feature_encoding,
        edge_columns=selection_items(read_options.get("edge_columns")),
        id_column=selection_items(read_options.get("id_column")),
        bipartite=read_options.get("bipartite"),
        keep_repeats=read_options.get("keep_repeats"),
        by_row=bool(read_options.get("by_row")),
        edge_names=selection_items(data.edge_names),
    )


def for_this_process(part: _Class) -> _Class:
    """A class of `Batches`, `Learner` or `Checkpoint`; under torchrun, one that shares the work."""
    if not torchrun.has_peers():
        return part
    from longtail.workflows.torchrun.training import on_ranks

    return on_ranks(part)
