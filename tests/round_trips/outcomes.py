"""Reading a file as a user would, and judging the result."""

import io
import logging
import warnings
from contextlib import redirect_stderr
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
from pyarrow import parquet
from scipy import sparse

import longtail as lt
from longtail.cli.main import main

SLOTS = 2**20
# "crashed" is any failure but a refusal. Like "misread", it is never expected.
OUTCOMES = ("right", "refused", "warned", "misread", "crashed")


def read_clicks(path, columns, flags=()):
    """Rows of slots. Those from several files are sorted, as the order of parts is not defined."""
    output, chosen = str(Path(path).with_name("slots.parquet")), ",".join(columns)
    with redirect_stderr(io.StringIO()) as errors:
        status = main(["hash", path, "-c", chosen, "--slots", str(SLOTS), "-o", output, *flags])
    if status:
        raise (ValueError if status == 1 else RuntimeError)(errors.getvalue().split("error: ")[-1])
    table = parquet.ParquetFile(output).read()
    table = table.select([int(c) - 1 for c in columns] if "--no-header" in flags else columns)
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    return rows if Path(path).is_file() else sorted(rows)


def read_edges(path, **options):
    data = lt.io.read_graph(path, directed=True, **options)
    graph, ids = data.graph, data.node_ids
    columns = [ids[graph.indices], ids.repeat(np.diff(graph.indptr))]
    columns += [] if graph.weights is None else [graph.weights]
    return [*ids.tolist(), *sorted(zip(*(column.tolist() for column in columns), strict=True))]


def read_nodes(path, role, edges):
    """Each node's id, with its features or its class."""
    edge_file = Path(path).with_name("edges.csv")
    edge_file.write_text(edges)
    data = lt.io.read_graph(edge_file, directed=True, **{role: path})
    ids = data.node_ids.tolist()
    if role == "labels":
        classes = [data.classes[code] if code >= 0 else None for code in data.labels]
        return [*zip(ids, classes, strict=True), *sorted(data.classes)]
    rows = data.features.toarray() if sparse.issparse(data.features) else data.features
    return list(zip(ids, rows.tolist(), strict=True))


def _difference(found, clean):
    sizes = "" if len(found) == len(clean) else f"{len(found)} entries for {len(clean)}; "
    for got, wanted in zip(found, clean, strict=False):
        if wanted != got:
            return f"{sizes}{got!r:.120} for {wanted!r:.120}"
    return sizes


def run(case, folder):
    """The outcome and its message, without the file's name, which could pass for a cause."""
    path = str(Path(folder, case.file))
    with warnings.catch_warnings(action="ignore"):
        case.write(case.value, path)
    logger, log = logging.getLogger("longtail"), BufferingHandler(10_000)
    log.setLevel(logging.WARNING)
    logger.addHandler(log)
    try:
        found = case.read(path)
    except (ValueError, TypeError, OSError) as error:
        outcome, message = "refused" if str(error) else "crashed", str(error)
    except Exception as error:
        outcome, message = "crashed", repr(error)
    else:
        # The runtime's warnings, such as that a kernel is being compiled, say nothing of the file.
        told = [r.getMessage() for r in log.buffer if Path(r.pathname).parent.name != "runtime"]
        difference = _difference(found, case.clean())
        outcome = "right" if not difference else "warned" if told else "misread"
        message = " | ".join([difference, *told])
    finally:
        logger.removeHandler(log)
    return outcome, message.replace(path, "FILE").replace(f"{folder}/", "").replace(
        case.file, "FILE"
    ).strip()
