"""Train, score and save."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from longtail.io.columns import items
from longtail.io.graphs import files_known_early, read_graph
from longtail.io.progress import Report, silent
from longtail.runtime.backend import Backend
from longtail.runtime.saving import check_output
from longtail.workflows import torchrun
from longtail.workflows.embed_model import file_kind
from longtail.workflows.inference import embed_nodes
from longtail.workflows.inspect_plot import check_plot
from longtail.workflows.large_arrays import folder_of
from longtail.workflows.node_model import Inputs, NodeModel, save_node_model
from longtail.workflows.train.checkpoint import SUFFIX, Checkpoint, rules_of_run
from longtail.workflows.train.metrics import measure
from longtail.workflows.train.outcome import Outcome
from longtail.workflows.train.plot import plot as draw_curves
from longtail.workflows.train.problem import RULES, Problem, pose_problem
from longtail.workflows.train.settings import Settings

if TYPE_CHECKING:
    from longtail.workflows.train.batches import Batches
    from longtail.workflows.train.learner import Learner

logger = logging.getLogger(__name__)


def train(
    edges: str, reading: dict[str, Any], output: str, settings: Settings, *,
    plot: str | None = None, restart: bool = False, checkpoint_seconds: float = 10,
    report: Report = silent, on: Backend | None = None,
) -> Outcome | None:  # fmt: skip
    """`reading` holds the keywords of `read_graph`. Under torchrun, only rank 0 has an outcome."""
    named = (edges, reading.get("features"), reading.get("labels"))
    _check_outputs(output, plot, files_known_early(*named))
    if settings.model == "gat" and reading.get("weight_column"):
        raise ValueError("--model gat learns its edges' weights; leave out --weight-column")
    _require_torch()
    make_batches, make_learner, make_checkpoint = _parts()
    from longtail.workflows.train.loop import fit

    data = read_graph(edges, **reading, report=report)
    _check_outputs(output, plot, data.files)
    report("Preparing the features", 0, None)
    rules = RULES if restart else rules_of_run(output) or RULES
    problem, folder = pose_problem(data, settings, rules, on), folder_of(output)
    is_bags = file_kind(reading.get("features"), reading.get("encoding")) == "json"
    kind = "bags" if is_bags else "matrix"
    inputs = Inputs(
        directed=data.directed, reverse=reading.get("reverse", False),
        weighted=data.graph.weights is not None, weight_column=reading.get("weight_column"),
        features="ids" if data.features is None else kind, feature_names=data.feature_names,
        feature_encoding=data.feature_encoding, edge_columns=items(reading.get("edge_columns")),
        id_column=items(reading.get("id_column")), bipartite=reading.get("bipartite"),
        keep_repeats=reading.get("keep_repeats"), by_row=bool(reading.get("by_row")),
        edge_names=items(data.edge_names),
    )  # fmt: skip
    del data  # Its features are the unscaled ones.
    logger.info(_describe(problem))

    checkpoint = make_checkpoint(output, problem.identity, checkpoint_seconds)
    if restart:
        checkpoint.remove()
    learner = make_learner(problem)
    history = fit(learner, make_batches(problem, folder), problem.settings, checkpoint, report)

    # The figures are the saved model's: every neighbour, by the code that `embed` runs.
    encoder, head = learner.for_serving()
    embeddings = embed_nodes(encoder, problem.graph, problem.features, folder, report, on)
    if not torchrun.is_first():
        return None
    metrics = {
        name: measure(head, embeddings, problem.labels, nodes, on)
        for name, nodes in problem.splits.items()
        if nodes.size
    }
    outcome = Outcome(problem.settings, history.best_epoch, metrics, history.epochs)
    training = {key: value for key, value in asdict(outcome).items() if key != "epochs"}
    save_node_model(NodeModel(encoder, head, inputs, problem.scaling), output, training)
    logger.info(f"Wrote the model of epoch {history.best_epoch} to {output}")
    if plot:
        draw_curves(outcome, plot)
    checkpoint.remove()
    return outcome


def _parts() -> tuple[type["Batches"], type["Learner"], type[Checkpoint]]:
    if torchrun.has_peers():
        from longtail.workflows.torchrun.training import RankBatches, RankCheckpoint, RankLearner

        return RankBatches, RankLearner, RankCheckpoint
    from longtail.workflows.train.batches import Batches
    from longtail.workflows.train.learner import Learner

    return Batches, Learner, Checkpoint


def _check_outputs(output: str, plot: str | None, inputs: Sequence[str]) -> None:
    if output == "-":
        raise ValueError("a model cannot go to standard output; name a file with -o")
    for path in (output, output + SUFFIX):
        check_output(path, inputs)
    if plot:
        check_plot(plot, inputs)
        if os.path.realpath(plot) == os.path.realpath(output):
            raise ValueError(f"--plot and -o are both {output}; give each its own file")


def _require_torch() -> None:
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ImportError(
            "training needs PyTorch: pip install 'longtail[torch]'. "
            "`longtail embed --model` runs a trained model without it"
        ) from None


def _describe(problem: Problem) -> str:
    graph, settings = problem.graph, problem.settings
    how = "on the whole graph"
    if settings.fanouts:
        fanouts = ",".join(map(str, settings.fanouts))
        how = f"on samples (--fanouts {fanouts} --batch-size {settings.batch_size})"
    return (
        f"Training {how}: {graph.num_nodes:,} nodes, {graph.num_edges:,} edges, "
        f"{problem.features.shape[1]:,} features (--scale {settings.scale}), "
        f"{len(problem.classes):,} classes"
    )
