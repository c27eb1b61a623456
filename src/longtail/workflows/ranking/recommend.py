"""`longtail recommend`: each source's best destinations under a model of links."""

import logging
from typing import Any

from longtail.io.node_kinds import DESTINATIONS, SOURCES
from longtail.io.nodes import as_arrow
from longtail.workflows.links.serving import link_vectors
from longtail.workflows.ranking.groups import NO_VECTOR, NodeGroup
from longtail.workflows.ranking.search import Request, Search, write_best

logger = logging.getLogger(__name__)


def recommend(model: str, edges: str, read_options: dict[str, Any], request: Request) -> None:
    """The model settles the `read_options` that are None."""
    request.check(edges, read_options["features"], model)
    found = link_vectors(model, edges, read_options, request.report, request.on)
    ids, is_lacking = as_arrow(found.node_ids), ~found.has_vector
    sources, destinations = (
        NodeGroup.among(ids, found.kinds, end) for end in (SOURCES, DESTINATIONS)
    )
    if request.sources is None:
        sources = sources.within(found.in_file)
    else:
        sources = sources.chosen(request.sources, read_options["encoding"])
    if found.kinds:
        logger.info(f"Recommending {destinations.kind!r} to {sources.kind!r}")
    sources = sources.without(is_lacking, f"{NO_VECTOR}, so they get no rows")
    destinations = destinations.without(is_lacking, f"{NO_VECTOR}, so they are not recommended")
    search = Search(sources, destinations, found.queries, found.items, known=found.known)
    write_best(search, request, [*found.data.files, model])
