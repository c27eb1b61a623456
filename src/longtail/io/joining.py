"""Which nodes a graph has, and which row of a file of features or labels belongs to each."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.ambiguity import ROWS_BEYOND_CHANCE, refuse_or_warn
from longtail.io.cells import first_true
from longtail.io.node_rows import Features, Labels
from longtail.io.nodes import distinct, format_ids, positions
from longtail.runtime.capacity import check_fits_memory

logger = logging.getLogger(__name__)


def choose_nodes(
    file: str, edge_nodes: pa.Array, declared: range | None, first_id: int | None,
    features: Features | None, labels: Labels | None,
) -> pa.Array:  # fmt: skip
    """Ids in ascending order. A node with features and no edges is kept."""
    files = [rows for rows in (features, labels) if rows is not None]
    _check_first_rows(files, edge_nodes, declared, first_id or 0)
    counts = [] if declared is None else [(file, len(declared))]
    if features is not None and features.keys is None:
        counts.append((features.file, features.values.shape[0]))
    if labels is not None and labels.keys is None:
        counts.append((labels.file, len(labels.codes)))
    if not counts:
        return edge_nodes if features is None else distinct([edge_nodes], [features.keys])
    counted, count = counts[0]
    for other, rows in counts[1:]:
        if rows != count:
            raise ValueError(
                f"{counted} has {count:,} nodes, but {other} has {rows:,} rows; rows with no id "
                "go by number, so they must agree (--id-column names a column of ids)"
                + "".join(f". {each.header_warning}" for each in files if each.header_warning)
            )
    first = (first_id or 0) if declared is None else declared.start
    nodes = pa.array(np.arange(first, first + count))
    if len(strays := edge_nodes.filter(positions([edge_nodes], nodes) < 0)):
        one_based = strays.to_pylist() == [count] and first == 0 and edge_nodes[0].as_py() == 1
        advice = (
            "if its ids count from 1, pass --first-id 1"
            if one_based
            else "to join by id, give the rows a column of ids and name it with --id-column"
        )
        raise ValueError(
            f"{file} has the node {strays[0].as_py()!r}, but the rows of {counted} stand for "
            f"the nodes {first} to {first + count - 1}; {advice}"
        )
    return nodes


def _check_first_rows(
    files: list[Features | Labels], edge_nodes: pa.Array, declared: range | None, first: int
) -> None:
    """A header that is read as data leaves one node over, with no edges."""
    is_counted = declared is not None or any(f.keys is None and not f.header_warning for f in files)
    for file in files:
        if not file.header_warning or (file.keys is None and is_counted):
            continue
        if isinstance(file, Features):
            rows, is_odd = file.values.shape[0], file.values.shape[1] > 2
        else:  # Its first label is then a class of one.
            rows, is_odd = len(file.codes), bool(np.count_nonzero(file.codes == file.codes[0]) == 1)
        spare = pa.array([first + rows - 1]) if file.keys is None else file.keys[:1]
        if positions([spare], edge_nodes)[0] < 0:
            refuse_or_warn(file.header_warning, refuse=rows >= ROWS_BEYOND_CHANCE and is_odd)


def join_features(features: Features, nodes: pa.Array, edge_nodes: pa.Array) -> Any:
    """[nodes, width]. A node with no row gets zeros."""
    if features.keys is None:
        _report_by_row(features.file, len(nodes), len(edge_nodes))
        return features.values
    _report_matches(features.file, features.keys, edge_nodes, "get zeros", logging.WARNING)
    rows = positions([nodes], features.keys)
    if np.array_equal(rows, np.arange(len(features.keys))):
        return features.values
    if isinstance(features.values, np.ndarray):
        values = features.values[rows]
        values[rows < 0] = 0
        return values
    from scipy import sparse

    empty_row = sparse.csr_array((1, features.values.shape[1]), dtype=features.values.dtype)
    return sparse.vstack([features.values, empty_row], format="csr")[rows]


def has_features(features: Features, nodes: pa.Array) -> np.ndarray:
    if features.keys is None:
        return np.ones(len(nodes), bool)
    return positions([nodes], features.keys) >= 0


def join_labels(
    labels: Labels, nodes: pa.Array, edge_nodes: pa.Array
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each node's class or -1, and the labelled nodes of each split."""
    if labels.keys is None:
        _report_by_row(labels.file, len(nodes), len(edge_nodes))
        node_of_row = np.arange(len(nodes))
    else:
        _report_matches(labels.file, labels.keys, nodes, "have no label", logging.INFO)
        node_of_row = positions([labels.keys], nodes).astype(np.int64)
    usable = (node_of_row >= 0) & (labels.codes >= 0)
    codes = np.full(len(nodes), -1, np.int64)
    codes[node_of_row[usable]] = labels.codes[usable]
    return codes, {name: np.sort(node_of_row[r[usable[r]]]) for name, r in labels.splits.items()}


def join_targets(labels: Labels, nodes: pa.Array) -> np.ndarray | None:
    """[nodes, targets], if the labels are such. A node with no row gets NaN."""
    if labels.values is None or labels.keys is None:
        return labels.values
    rows = positions([nodes], labels.keys)
    what = f"{len(labels.classes):,} labels for each of {len(nodes):,} nodes"
    check_fits_memory(
        len(nodes) * labels.values[0].nbytes, what, "choose fewer with --label-column"
    )
    values = labels.values[rows]
    values[rows < 0] = np.nan
    return values


def warn_of_odd_ids(file: str, edge_nodes: pa.Array) -> None:
    if pa.types.is_integer(edge_nodes.type):
        return
    plain = pc.utf8_trim_whitespace(pc.utf8_normalize(edge_nodes, "NFKD"))
    counts = pc.value_counts(plain)
    if (index := first_true(pc.greater(counts.field("counts"), 1))) is not None:
        twins = edge_nodes.filter(pc.equal(plain, counts.field("values")[index])).to_pylist()
        logger.warning(
            f"{file}: {twins[0]!a} and {twins[1]!a} look alike, but ids are taken as written, "
            "so they are two nodes"
        )
    # A few words among integer ids are often a second header or a row of units.
    words = edge_nodes.filter(pc.invert(pc.match_substring_regex(edge_nodes, r"^-?\d+$")))
    if 0 < len(words) <= max(2, len(edge_nodes) // 100) and 2 * len(words) < len(edge_nodes):
        logger.warning(
            f"{file}: the ids are integers, except {format_ids(words)}; "
            "if a row is no edge, remove it"
        )


def _report_by_row(file: str, rows: int, with_edges: int) -> None:
    isolated = f", of which {rows - with_edges:,} have no edges" if rows > with_edges else ""
    logger.info(f"{file}: matched {rows:,} nodes by row number{isolated}")


def _report_matches(file: str, keys: pa.Array, nodes: pa.Array, fate: str, level: int) -> None:
    matched = int(np.count_nonzero(positions([keys], nodes) >= 0))
    if not matched:
        raise ValueError(
            f"{file}: none of its ids ({format_ids(keys)}) is a node of the graph "
            f"({format_ids(nodes)}); name the right column with --id-column, or pass --by-row"
        )
    message = f"{file}: matched {matched:,} of {len(nodes):,} nodes by id"
    if matched < len(nodes):
        message += f"; the other {len(nodes) - matched:,} {fate}"
    if matched < len(keys):
        message += f"; {len(keys) - matched:,} of its rows are in no edge"
    logger.log(level if matched < len(nodes) else logging.INFO, message)
