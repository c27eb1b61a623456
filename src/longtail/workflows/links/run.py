"""Train, score and save a model of links."""

import logging
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from longtail.io.columns import names_in, selection_items
from longtail.io.graphs import GraphData, files_known_early, read_graph
from longtail.io.nodes import as_arrow
from longtail.io.progress import Report, silent
from longtail.runtime.backend import Backend
from longtail.runtime.dispatch import host
from longtail.workflows import torchrun
from longtail.workflows.large_arrays import spill_folder
from longtail.workflows.links.data_warnings import warn_before_training, warn_if_popularity_wins
from longtail.workflows.links.evaluation import LinkMetrics
from longtail.workflows.links.model import LinkModel, save_link_model
from longtail.workflows.links.pairs import BOTH
from longtail.workflows.links.plot import against_popularity
from longtail.workflows.links.problem import LinkProblem, Stage, build_link_problem
from longtail.workflows.links.settings import LinkSettings, refuse_flags_of_features
from longtail.workflows.node_model import TrainingInputs
from longtail.workflows.train.checkpoint import Checkpoint
from longtail.workflows.train.history import History
from longtail.workflows.train.outcome import Outcome
from longtail.workflows.train.plot import plot as draw_curves
from longtail.workflows.train.preparation import (
    check_outputs,
    for_this_process,
    inputs_of,
    require_torch,
)

logger = logging.getLogger(__name__)


def train_links(
    edges: str, read_options: dict[str, Any], output: str, settings: LinkSettings, *,
    plot: str | None = None, restart: bool = False, checkpoint_seconds: float = 10,
    report: Report = silent, on: Backend | None = None,
) -> Outcome | None:  # fmt: skip
    """Under torchrun, only rank 0 has an outcome."""
    check_outputs(output, plot, files_known_early(edges, read_options.get("features")))
    require_torch()
    for_links: dict[str, Any] = {"labels": False, "keep_listed": True}
    data = read_graph(
        edges, **read_options | for_links, time_column=settings.time_column, report=report
    )
    check_outputs(output, plot, data.files)
    if data.features is None:
        refuse_flags_of_features(read_options | {"scale": settings.scale})
    report("Splitting the edges", 0, None)
    problem = build_link_problem(edges, data, settings, on or host())
    ids, kinds, inputs = as_arrow(data.node_ids), data.kinds, _inputs(data, read_options, problem)
    del data  # Its graph has the held-out edges.
    settings = problem.settings
    logger.info(_describe(problem))
    warn_before_training(problem, kinds)

    checkpoint = for_this_process(Checkpoint)(output, problem.identity, checkpoint_seconds)
    if restart:
        checkpoint.remove()
    history, stage, weights = _fit_in_stages(problem, checkpoint, spill_folder(output), report)
    if not torchrun.is_rank_zero():
        return None
    metrics = {name: LinkMetrics(**row) for name, row in (history.held_out_metrics or {}).items()}
    outcome = Outcome(settings, history, metrics, {"further_epochs": len(history.further_epochs)})
    model = LinkModel(
        ids, kinds, stage.rows(weights), stage.links, settings.layers or 1, problem.temperature,
        inputs, weights.get("projection"), problem.scaling,
    )  # fmt: skip
    save_link_model(model, output, outcome.record())
    logger.info(f"Wrote the model, which has learnt from every edge, to {output}")
    if metrics:
        logger.info(
            f"Recall and NDCG are at {settings.k}. Each row is of the model before it learnt "
            "those edges; 'popular' ranks by each destination's number of edges"
        )
    warn_if_popularity_wins(metrics)
    if plot:
        draw_curves(outcome, plot, against_popularity(metrics, settings.k))
    checkpoint.remove()
    return outcome


def _fit_in_stages(
    problem: LinkProblem, checkpoint: Checkpoint, folder: str, report: Report
) -> tuple[History, Stage, dict[str, np.ndarray]]:
    """Held-out edges are scored, and only then join in. A resumed run passes over what is done."""
    from longtail.workflows.links.batches import LinkBatches
    from longtail.workflows.links.learner import LinkLearner
    from longtail.workflows.train.loop import fit, fit_further

    learner, settings = for_this_process(LinkLearner)(problem), problem.settings
    for number, split in enumerate(problem.splits):
        batches = for_this_process(LinkBatches)(stage := Stage(problem, split), folder)
        if not number:
            history = fit(learner, batches, settings, checkpoint, report)
            if history.held_out_metrics is None:  # A lower --epochs may have cut an epoch short.
                history.held_out_metrics, history.steps, history.totals = (
                    {},
                    0,
                    learner.curves.no_totals(),
                )
            held_out_metrics = history.held_out_metrics
            if not history.is_over(settings.epochs or 1, settings.patience or 0):
                logger.warning(
                    f"the first stage ended after {len(history.epochs):,} epochs, so --epochs and "
                    "--patience no longer apply; pass --restart to train for longer"
                )
        else:
            each = -(-history.best_epoch // 2)
            last = len(history.epochs) + number * each
            added = problem.splits[number - 1].name
            logger.info(f"The {added} edges are scored, and now join in for {each:,} epoch(s)")
            learner.slow_down_over(range(last - each, last))
            fit_further(learner, batches, number * each, history, checkpoint, report)
        del batches
        if stage.name and stage.name not in held_out_metrics:
            vectors = stage.vectors(learner.weights())
            held_out_metrics[stage.name] = asdict(stage.full_evaluator().metrics(vectors, report))
    return history, stage, learner.weights()


def _inputs(data: GraphData, read_options: dict[str, Any], problem: LinkProblem) -> TrainingInputs:
    inputs, time = inputs_of(data, read_options), problem.settings.time_column
    if time and not inputs.edge_columns and not inputs.edge_names:
        inputs = replace(inputs, edge_columns=_ends_beside(time, inputs.weight_column))
    if data.directed is not None:
        return inputs
    # A later file of a few new edges need not list their reverses.
    return replace(inputs, directed=bool((problem.splits[-1].visible.directions != BOTH).any()))


def _ends_beside(time: str, weight: str | None) -> list[str]:
    """In a table with no header, where a later command would take the times for ids."""
    numbers = [
        item for item in selection_items(time) + selection_items(weight) if not names_in(item)
    ]
    taken = {int(item.partition("-")[0] or 1) for item in numbers}
    ends = [number for number in range(1, 5) if number not in taken][:2]
    return [] if names_in(time) or ends == [1, 2] else selection_items(ends)


def _describe(problem: LinkProblem) -> str:
    settings, features = problem.settings, ""
    if problem.features is not None:
        features = (
            f", {problem.features.shape[1]:,} features (--scale {settings.scale}) "
            f"for {np.count_nonzero(problem.has_features):,} of them"
        )
    return f"Training {settings.describe_steps()}: {problem.num_nodes:,} nodes{features}"
