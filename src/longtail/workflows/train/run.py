"""Train, score and save."""

import logging
from typing import Any

from longtail.io.graphs import files_known_early, read_graph
from longtail.io.progress import Report, silent
from longtail.runtime.backend import Backend
from longtail.workflows import torchrun
from longtail.workflows.inference import embed_nodes
from longtail.workflows.large_arrays import spill_folder
from longtail.workflows.node_model import NodeModel, save_node_model
from longtail.workflows.train.checkpoint import Checkpoint, defaults_version_of_run
from longtail.workflows.train.objectives.objective import EmbeddedSplit
from longtail.workflows.train.outcome import Outcome
from longtail.workflows.train.plot import plot as draw_curves
from longtail.workflows.train.preparation import (
    check_outputs,
    for_this_process,
    inputs_of,
    require_torch,
)
from longtail.workflows.train.problem import DEFAULTS_VERSION, Problem, build_problem
from longtail.workflows.train.settings import Settings

logger = logging.getLogger(__name__)


def train(
    edges: str, read_options: dict[str, Any], output: str, settings: Settings, *,
    plot: str | None = None, restart: bool = False, checkpoint_seconds: float = 10,
    report: Report = silent, on: Backend | None = None,
) -> Outcome | None:  # fmt: skip
    """Under torchrun, only rank 0 has an outcome."""
    named = (edges, read_options.get("features"), read_options.get("labels"))
    check_outputs(output, plot, files_known_early(*named))
    if settings.model == "gat" and read_options.get("weight_column"):
        raise ValueError("--model gat learns its edges' weights; leave out --weight-column")
    require_torch()
    from longtail.workflows.train.loop import fit
    from longtail.workflows.train.node_batches import NodeBatches
    from longtail.workflows.train.node_learner import NodeLearner

    data = read_graph(edges, **read_options, task=settings.task, report=report)
    check_outputs(output, plot, data.files)
    report("Preparing the features", 0, None)
    defaults_version = (
        DEFAULTS_VERSION if restart else defaults_version_of_run(output) or DEFAULTS_VERSION
    )
    problem, folder = build_problem(data, settings, defaults_version, on), spill_folder(output)
    inputs = inputs_of(data, read_options)
    del data  # Its features are the unscaled ones.
    logger.info(_describe(problem))

    checkpoint = for_this_process(Checkpoint)(output, problem.identity, checkpoint_seconds)
    if restart:
        checkpoint.remove()
    learner = for_this_process(NodeLearner)(problem)
    batches = for_this_process(NodeBatches)(problem, folder)
    history = fit(learner, batches, problem.settings, checkpoint, report)
    del batches  # It may hold a scaled copy of the features.

    # The figures are the saved model's: every neighbour, by the code that `embed` runs.
    encoder, head = learner.for_serving()
    embeddings = embed_nodes(encoder, problem.graph, problem.features, folder, report, on)
    if not torchrun.is_rank_zero():
        return None
    objective, splits = problem.objective, problem.splits.items()
    scored = {
        name: EmbeddedSplit(name, nodes, embeddings, on) for name, nodes in splits if nodes.size
    }
    if settings.tune_threshold:
        head = objective.tuned(head, scored["val"])
    metrics = {name: objective.measure(head, split) for name, split in scored.items()}
    outcome = Outcome(problem.settings, history, metrics, objective.conclude(head, metrics))
    save_node_model(NodeModel(encoder, head, inputs, problem.scaling), output, outcome.record())
    logger.info(f"Wrote the model of epoch {history.best_epoch} to {output}")
    if plot:
        draw_curves(outcome, plot, objective.panels(head, [*scored.values()][-1]))
    checkpoint.remove()
    return outcome


def _describe(problem: Problem) -> str:
    graph, settings = problem.graph, problem.settings
    how = settings.describe_steps()
    return (
        f"Training {how}: {graph.num_nodes:,} nodes, {graph.num_edges:,} edges, "
        f"{problem.features.shape[1]:,} features (--scale {settings.scale}), "
        f"{len(problem.objective.names):,} {problem.objective.noun}"
    )
