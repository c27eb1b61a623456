"""`longtail embed --model` for a model of links."""

import logging
from dataclasses import replace
from typing import Any

from longtail.io.nodes import as_arrow, format_ids
from longtail.io.progress import Report
from longtail.runtime.backend import Backend
from longtail.workflows import torchrun
from longtail.workflows.embed import write_embeddings
from longtail.workflows.links.serving import link_vectors

logger = logging.getLogger(__name__)


def embed_with_links(
    path: str, edges: str, read_options: dict[str, Any], output: str, *, predict: bool,
    guard_formulas: bool, report: Report, on: Backend,
) -> None:  # fmt: skip
    if predict:
        raise ValueError(f"{path} predicts links, not labels; run `longtail recommend` for those")
    found = link_vectors(path, edges, read_options, report, on)
    if not torchrun.is_rank_zero():
        return
    data = replace(found.data, files=[*found.data.files, path])
    if len(lacking := as_arrow(data.node_ids[~found.has_vector[found.in_file]])):
        logger.warning(
            f"{len(lacking):,} id(s) ({format_ids(lacking)}) have no neighbour that the model "
            "knows, and get zeros"
        )
    vectors = found.vectors[found.in_file]
    write_embeddings(data, vectors, output, guard_formulas=guard_formulas, report=report)
