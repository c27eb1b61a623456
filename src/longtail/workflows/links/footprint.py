"""The memory that learning links takes, so that a run that cannot fit is refused at once."""

from longtail.runtime.backend import Backend
from longtail.runtime.capacity import check_fits_memory
from longtail.workflows.device import check_fits_device, is_host
from longtail.workflows.links.settings import LinkSettings

# The weights and Adam's two moments; a full batch has their gradient among its step's arrays.
_COPIES_IN_A_STEP = 3
# On the host: the best epoch's, and those through which an epoch's vectors are found.
_COPIES_TO_SCORE = 6
_VALUES_IN_A_PAIR = 32  # Three stages' lists, one's graphs, and an epoch's order.


def check_links_fit(
    on: Backend, settings: LinkSettings, nodes: int, pairs: int, features: int, stored_values: int
) -> None:
    hidden, layers = settings.hidden, settings.layers or 1
    weights, edges = (nodes + features) * hidden, 2 * settings.pairs_in_a_step(pairs)
    pool = settings.pool_size(pairs, nodes)
    rows = min(edges + pool, nodes) if settings.fanouts else nodes
    for fanout in settings.fanouts or ():
        degree = 2 * pairs // nodes + 1
        rows = min(rows * (1 + (degree if fanout < 0 else min(fanout, degree))), nodes)
    # Each layer's output and the gradients; each source's scores of the pool, and their gradient.
    step = _COPIES_IN_A_STEP * weights + rows * hidden * (layers + 5) + 2 * min(edges, nodes) * pool
    step += 4 * edges * hidden  # Both ends of the step's edges, and their gradients.
    kept = _COPIES_TO_SCORE * weights + _VALUES_IN_A_PAIR * pairs
    what = f"learning a row of --hidden {hidden:,} for each of {nodes:,} nodes"
    way_out = f"lower --hidden, or {'--batch-size' if settings.sampled else 'pass --sampled'}"
    if is_host(on):
        return check_fits_memory(4 * (step + kept), what, way_out)
    check_fits_memory(4 * kept, what, "lower --hidden")
    inputs = 0 if settings.sampled else stored_values + 8 * pairs
    check_fits_device(on, 4 * (step + inputs), what, way_out)
