"""The memory that training takes, so that a run that cannot fit is refused before it starts."""

from typing import Any

from longtail.graph import Graph
from longtail.runtime.backend import Backend
from longtail.runtime.capacity import check_fits_memory
from longtail.workflows.device import check_fits_device, is_host
from longtail.workflows.train.settings import Settings

# The weights, their gradients, Adam's two moments, the best epoch's, and copies to save and serve.
_COPIES_OF_WEIGHTS = 8
# A device has the first four, and the host as many: a checkpoint's, and the best epoch's.
_COPIES_ON_A_DEVICE = 4


def check_training_fits(
    on: Backend, settings: Settings, graph: Graph, matrix: Any, classes: int, num_train: int
) -> None:
    """For `num_train` training nodes. Call it before scaling, which allocates by the width too."""
    settings, features = settings.for_graph(graph, matrix.size, "none", num_train), matrix.shape[1]
    hidden, layers = settings.hidden, settings.layers or 1
    weights = _count_weights(settings, features) + hidden * classes
    *rows, sources = _rows_in_a_step(settings, graph)
    # Each layer keeps its output, its neighbours' sum, and one more matrix for each further step.
    matrices = 2 + (settings.model == "gin") * (1 + bool(settings.norm))
    matrices += bool(settings.norm) + (settings.act != "relu") + (settings.jk in ("cat", "max"))
    # One gradient is in flight. The loss holds the scores, their logarithms and a gradient.
    activations = hidden * (matrices * sum(rows) + rows[-1]) + 3 * classes * min(rows[0], num_train)
    if settings.output_layer == "graph":  # Scores for every row, and a saved head that keeps them.
        activations += classes * (2 * (settings.heads or 1) * rows[0] + classes)
    edges = graph.num_edges * rows[-1] // graph.num_nodes  # Of the first layer.
    if settings.fanouts and settings.fanouts[-1] >= 0:
        edges = min(edges, rows[-1] * settings.fanouts[-1])
    if settings.model == "gat":  # It maps every source; backward, each head has two values an edge.
        activations += 2 * hidden * (sources - rows[-1]) + 2 * (settings.heads or 1) * edges
    if settings.model in ("gcn", "gat"):  # The edges again, with loops, in both directions.
        activations += 4 * edges
    what = (
        f"training {layers:,} layers of --hidden {hidden:,} on {features:,} features, "
        f"with {rows[-1]:,} nodes in a step,"
    )
    sizes = "--hidden or --heads" if settings.model == "gat" else "--hidden"
    way_out = f"lower {sizes}, or {'--batch-size' if settings.sampled else 'pass --sampled'}"
    if is_host(on):
        return check_fits_memory(4 * (_COPIES_OF_WEIGHTS * weights + activations), what, way_out)
    weights *= _COPIES_ON_A_DEVICE
    check_fits_memory(4 * weights, what, "lower --hidden")
    # A full batch also needs the features there, and the edges in both directions.
    inputs = 0 if settings.sampled else matrix.size + 2 * graph.num_edges
    check_fits_device(on, 4 * (weights + activations + inputs), what, way_out)


def _count_weights(settings: Settings, features: int) -> int:
    hidden, layers = settings.hidden, settings.layers or 1
    inputs = (features + (layers - 1) * hidden) * (2 if settings.model == "sage" else 1)
    inputs += layers * hidden * (settings.model == "gin")
    inputs += hidden * (layers if settings.jk == "cat" else bool(settings.jk))
    return hidden * inputs


def _rows_in_a_step(settings: Settings, graph: Graph) -> list[int]:
    """About how many rows each layer gives, from the last to the first, and that one reads."""
    nodes = graph.num_nodes
    if not (settings.fanouts and settings.batch_size):
        return [nodes] * ((settings.layers or 1) + 1)
    rows, degree = [min(settings.batch_size, nodes)], graph.num_edges // nodes
    for fanout in settings.fanouts:
        rows.append(min(rows[-1] * (1 + (degree if fanout < 0 else min(fanout, degree))), nodes))
    return rows
