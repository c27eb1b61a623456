"""`longtail recommend`: each source's best destinations under a model of links."""

import logging
from typing import Any

from longtail.io.id_spaces import DESTINATIONS, SOURCES
from longtail.io.nodes import as_arrow
from longtail.workflows.links.serving import link_vectors
from longtail.workflows.ranking.groups import NO_VECTOR, Group
from longtail.workflows.ranking.search import Request, Search, write_best

logger = logging.getLogger(__name__)


def recommend(model: str, edges: str, reading: dict[str, Any], request: Request) -> None:
    """`reading` holds the keywords of `read_graph`; the model settles those that are None."""
    request.check(edges, reading["features"], model)
    found = link_vectors(model, edges, reading, request.report, request.on)
    ids, is_lacking = as_arrow(found.node_ids), ~found.has_vector
    sources, destinations = (Group.among(ids, found.kinds, end) for end in (SOURCES, DESTINATIONS))
    if request.sources is None:
        sources = sources.within(found.in_file)
    else:
        sources = sources.chosen(request.sources, reading["encoding"])
    if found.kinds:
        logger.info(f"Recommending {destinations.kind!r} to {sources.kind!r}")
    sources = sources.without(is_lacking, f"{NO_VECTOR}, so they get no rows")
    destinations = destinations.without(is_lacking, f"{NO_VECTOR}, so they are not recommended")
    search = Search(sources, destinations, found.queries, found.items, known=found.known)
    write_best(search, request, [*found.data.files, model])
