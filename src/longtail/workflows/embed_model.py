"""`longtail embed --model`: a trained model's embeddings or predictions. The CPU needs no torch."""

from dataclasses import replace
from typing import Any

from longtail.io.progress import Report, silent
from longtail.runtime.backend import Backend
from longtail.workflows import torchrun
from longtail.workflows.embed import log_written, write_embeddings
from longtail.workflows.inference import embed_nodes
from longtail.workflows.large_arrays import spill_folder
from longtail.workflows.model_inputs import read_for_model
from longtail.workflows.node_model import load_node_model


def embed_with_model(
    path: str, edges: str, read_options: dict[str, Any], output: str, *, predict: bool = False,
    guard_formulas: bool = True, report: Report = silent, on: Backend | None = None,
) -> None:  # fmt: skip
    """The model settles the `read_options` that are None."""
    model = load_node_model(path)
    if predict and model.head is None:
        raise ValueError(f"--predict needs a model from `longtail train`, and {path} is not one")
    data, features = read_for_model(model, edges, read_options, report)
    folder = spill_folder(output)
    rows = embed_nodes(model.encoder, data.graph, features, folder, report, on)
    if not torchrun.is_rank_zero():
        return
    data = replace(data, files=[*data.files, path])
    if not (predict and (head := model.head)):
        write_embeddings(data, rows, output, guard_formulas=guard_formulas, report=report)
        return
    report("Writing", 0, None)
    predictions = head.predict_all(rows, folder, on)
    ids_file = head.write(
        output, data.node_ids, predictions, inputs=data.files, guard_formulas=guard_formulas
    )
    log_written(f"{len(rows):,} predictions", output, ids_file)
