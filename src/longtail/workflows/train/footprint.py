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
    on: Backend, settings: Settings, graph: Graph, matrix: Any, classes: int, taught: int
) -> None:
    """For `taught` training nodes. Call it before scaling, which allocates by the width too."""
    settings, features = settings.for_graph(graph, matrix.size, "none", taught), matrix.shape[1]
    hidden, layers = settings.hidden, settings.layers or 1
    weights = hidden * (2 * features + 2 * (layers - 1) * hidden + classes)
    rows = _rows_in_a_step(settings, graph)
    # Each layer keeps its output and its neighbours' sum; one gradient is in flight. The loss
    # holds the scores, their logarithms and a gradient.
    activations = hidden * (2 * sum(rows) + rows[-1]) + 3 * classes * min(rows[0], taught)
    what = (
        f"training {layers:,} layers of --hidden {hidden:,} on {features:,} features, "
        f"with {rows[-1]:,} nodes in a step,"
    )
    way_out = f"lower --hidden, or {'--batch-size' if settings.sampled else 'pass --sampled'}"
    if is_host(on):
        return check_fits_memory(4 * (_COPIES_OF_WEIGHTS * weights + activations), what, way_out)
    weights *= _COPIES_ON_A_DEVICE
    check_fits_memory(4 * weights, what, "lower --hidden")
    # A full batch also needs the features there, and the edges in both directions.
    inputs = 0 if settings.sampled else matrix.size + 2 * graph.num_edges
    check_fits_device(on, 4 * (weights + activations + inputs), what, way_out)


def _rows_in_a_step(settings: Settings, graph: Graph) -> list[int]:
    """About how many rows each layer gives, from the last layer to the first."""
    nodes = graph.num_nodes
    if not (settings.fanouts and settings.batch_size):
        return [nodes] * (settings.layers or 1)
    rows, degree = [min(settings.batch_size, nodes)], graph.num_edges // nodes
    for fanout in settings.fanouts[:-1]:
        rows.append(min(rows[-1] * (1 + (degree if fanout < 0 else min(fanout, degree))), nodes))
    return rows
