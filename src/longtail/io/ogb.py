"""The folder of an Open Graph Benchmark node data set, as it is downloaded.

It has one kind of node or several, and CSV files or NumPy archives.
"""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.io.arrays import NpzArchive
from longtail.io.cells import Chunk, integers, numbers
from longtail.io.columns import format_names
from longtail.io.edges import declared_nodes, from_pairs
from longtail.io.features import checked_matrix
from longtail.io.labels import SPLITS, labels_of
from longtail.io.node_kinds import with_kind
from longtail.io.node_rows import Features, Labels
from longtail.io.node_tables import ColumnRoles
from longtail.io.nodes import EdgeList
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.progress import Report
from longtail.io.source import Source
from longtail.io.tables import TableReader
from longtail.runtime.capacity import check_fits_memory

logger = logging.getLogger(__name__)

_TEXT = TextOptions(header=False, delimiter=",", skip_rows=0)
_ONE_KIND = ""
_SIGNS = ("edge", "triplet-type-list", "edge_index_dict.npz", "data.npz")


def find_ogb_folder(folder: Path) -> Path | None:
    """The folder of raw files, if `folder` is that or holds it."""
    for raw in (folder / "raw", folder):
        if any(_find(raw, sign) for sign in _SIGNS):
            return raw
    return None


class OgbFolder:
    """With several kinds of node, an id is text such as "paper:7"."""

    def __init__(self, raw: Path, report: Report) -> None:
        self._raw, self._report = raw, report
        self.files: list[str] = []
        self._counts = self._count_nodes()
        self._has_kinds = _ONE_KIND not in self._counts
        self._ends: list[np.ndarray] = []

    def edges(self) -> EdgeList:
        edges, relations = EdgeList([], []), []
        for (head, name, tail), file, ends, stated in self._relations():
            if stated not in (None, ends.shape[1]):
                raise ValueError(
                    f"{file} has {ends.shape[1]:,} edges, but its folder states {stated:,}"
                )
            pair = from_pairs(file, ends, by_row=False)
            edges.src.append(self._ids(head, pair.src[0], file))
            edges.dst.append(self._ids(tail, pair.dst[0], file))
            relations.append(name)
        if self._has_kinds:
            edges.isolated = [self._every(kind) for kind in self._counts]
            logger.info(
                f"{self._raw}: the relations {format_names(relations)} make one graph, whose nodes "
                f"are {format_names([f'{kind}:N' for kind in self._counts])}"
            )
        else:
            self._ends = [ids.to_numpy() for ids in (*edges.src, *edges.dst)]
            if (count := self._counts[_ONE_KIND]) is not None:
                edges.nodes = declared_nodes(str(self._raw), count)
        return edges

    def features(self) -> Features | None:
        found = {kind: each for kind in self._counts if (each := self._node_array(kind, "feat"))}
        if not self._has_kinds:
            file, values = found.get(_ONE_KIND) or self._means_of_edge_features() or ("", None)
            return None if values is None else Features(file, checked_matrix(file, values))
        if not found:
            return None
        # Each kind has columns of its own, since theirs mean different things.
        blocks = [checked_matrix(file, values) for file, values in found.values()]
        rows, width = (sum(block.shape[axis] for block in blocks) for axis in (0, 1))
        check_fits_memory(4 * rows * width, f"the features of {self._raw}")
        from scipy.linalg import block_diag

        keys = pa.concat_arrays([self._every(kind) for kind in found])
        return Features(str(self._raw), block_diag(*blocks), keys)

    def labels(self, roles: ColumnRoles) -> Labels | None:
        found = {kind: each for kind in self._counts if (each := self._node_array(kind, "label"))}
        if not found:
            return None
        if len(found) > 1:
            raise ValueError(
                f"{self._raw} has labels for {format_names(list(found))}; give --labels"
            )
        ((kind, (file, values)),) = found.items()
        values = values.reshape(len(values), -1)
        if (tasks := values.shape[1]) > 1 and roles.task == "classify":
            if roles.label_column is None:
                logger.warning(
                    f"{file} has {tasks:,} labels for each node, so none is read; choose one with "
                    f"--label-column, from 1 to {tasks}, or learn all with --task multilabel"
                )
                return None
            if str(roles.label_column) not in map(str, range(1, tasks + 1)):
                raise ValueError(f"--label-column is {roles.label_column}; {file} has 1 to {tasks}")
            values = values[:, int(roles.label_column) - 1]
        labels = labels_of(file, values, roles)
        labels.keys = self._every(kind) if self._has_kinds else None
        return labels

    def splits(self, name: str | None) -> dict[str, pa.Array]:
        """The ids of the nodes in each."""
        root = self._raw.resolve().parent / "split"
        names = sorted(path.name for path in root.glob("*") if path.is_dir())
        if name is None and not names:
            return {}
        if (name is None and len(names) > 1) or (name is not None and name not in names):
            raise ValueError(
                f"{root} has the splits {format_names(names)}; choose one with --split"
            )
        folder, splits = root / (name or names[0]), dict[str, pa.Array]()
        for part, spellings in SPLITS.items():
            ids = [
                self._ids(kind, pa.array(self._integers(path)[0]), str(path))
                for kind in self._counts
                for path in filter(None, (_find(folder / kind, each) for each in spellings))
            ]
            splits |= {part: pa.concat_arrays(ids)} if ids else {}
        if not splits:
            raise ValueError(
                f"{folder} has no train.csv.gz; a split_dict.pt is a pickle, which is never "
                "loaded, so save its nodes as train.csv, valid.csv and test.csv"
            )
        logger.info(f"{folder}: this split is used")
        return splits

    def _count_nodes(self) -> dict[str, int | None]:
        if path := _find(self._raw, "num-node-dict"):
            chunks = list(self._chunks(path))
            rows = [
                row
                for chunk in chunks
                for row in zip(*(c.to_pylist() for c in chunk.columns), strict=True)
            ]
            counts = {
                kind: _only(path, [int(n) for n in rest]) for kind, *rest in zip(*rows, strict=True)
            }
        elif path := _find(self._raw, "num_nodes_dict.npz"):
            counts = {kind: _only(path, n) for kind, n in self._archive(path).items()}
        elif path := _find(self._raw, "num-node-list"):
            counts = {_ONE_KIND: _only(path, self._integers(path)[0])}
        elif (path := _find(self._raw, "data.npz")) and "num_nodes_list" in self._archive(path):
            counts = {_ONE_KIND: _only(path, self._archive(path)["num_nodes_list"])}
        else:
            return {_ONE_KIND: None}
        declared_nodes(str(path), sum(counts.values()))
        return dict(counts)

    def _relations(self) -> Iterator[tuple[list[str], str, np.ndarray, int | None]]:
        """Each one's kinds and name, its file, its [2, edges] array and its stated size."""
        plain = [_ONE_KIND] * 3
        if _find(self._raw, "edge"):
            yield plain, *self._text_edges(self._raw)
        elif _find(self._raw, "triplet-type-list"):
            for chunk in self._chunks(self._need(self._raw, "triplet-type-list")):
                for names in zip(*(cells.to_pylist() for cells in chunk.columns), strict=True):
                    yield (
                        list(names),
                        *self._text_edges(self._raw / "relations" / "___".join(names)),
                    )
        elif path := _find(self._raw, "edge_index_dict.npz"):
            sizes = self._archive(self._need(self._raw, "num_edges_dict.npz"))
            for name, ends in self._archive(path, keep=True).items():
                yield name.split("___"), str(path), ends, _only(path, sizes.get(name, ()))
        else:
            data = self._archive(path := self._raw / "data.npz", keep=True)
            if "edge_index" not in data:
                raise ValueError(f"{path} has no array 'edge_index', as OGB's has; name the file")
            stated = _only(path, data["num_edges_list"]) if "num_edges_list" in data else None
            yield plain, str(path), data["edge_index"], stated

    def _text_edges(self, folder: Path) -> tuple[str, np.ndarray, int | None]:
        self.files.append(str(path := self._need(folder, "edge")))
        sizes = _find(folder, "num-edge-list")
        stated = _only(sizes, self._integers(sizes)[0]) if sizes else None
        return str(path), self._integers(path)[:2], stated

    def _node_array(self, kind: str, what: str) -> tuple[str, np.ndarray] | None:
        """The file and the array of a kind's "feat" or "label"."""
        folder = self._raw / f"node-{what}" / kind if self._has_kinds else self._raw
        if path := _find(folder, f"node-{what}"):
            self.files.append(str(path))
            values = np.concatenate(list(self._numbers(path, is_label=what == "label")))
        else:
            name = kind or f"node_{what}"
            paths = (
                _find(self._raw, f"{stem}.npz") for stem in (f"node_{what}", f"node-{what}", "data")
            )
            if not (path := next((p for p in paths if p and name in self._archive(p)), None)):
                return None
            values = self._archive(path, keep=True)[name]
        if self._has_kinds and len(values) != self._counts[kind]:
            raise ValueError(
                f"{path} has {len(values):,} rows for {self._counts[kind]:,} of {kind!r}"
            )
        return str(path), values

    def _means_of_edge_features(self) -> tuple[str, np.ndarray] | None:
        """As OGB's own baselines do where only the edges have features."""
        if not (path := _find(self._raw, "edge-feat")) or not (count := self._counts[_ONE_KIND]):
            return None
        self.files.append(str(path))
        sums, done = np.zeros((count, 1)), 0
        for values in self._numbers(path, is_label=False):
            rows, done = slice(done, done + len(values)), done + len(values)
            for ends in self._ends if done <= len(self._ends[0]) else ():
                added = [np.bincount(ends[rows], column, count)[:count] for column in values.T]
                sums = sums + np.column_stack(added)
        if done != len(self._ends[0]):
            raise ValueError(f"{path} has {done:,} rows for {len(self._ends[0]):,} edges")
        degrees = sum(np.bincount(ends, minlength=count)[:count] for ends in self._ends)
        logger.info(f"{path}: a node's features are the mean of its edges'")
        return str(path), (sums / np.maximum(degrees, 1)[:, None]).astype(np.float32)

    def _ids(self, kind: str, numbers: pa.Array, file: str) -> pa.Array:
        if kind not in self._counts:
            raise ValueError(
                f"{file} has nodes of the kind {kind!r}, which its folder does not count"
            )
        if (count := self._counts[kind]) is not None:
            values = numbers.to_numpy()
            if (wrong := (values < 0) | (values >= count)).any():
                raise ValueError(
                    f"{file}, line {wrong.argmax() + 1:,}: there is no node "
                    f"{values[wrong.argmax()]}; they run from 0 to {count - 1}"
                )
        return with_kind(kind, numbers) if self._has_kinds else numbers

    def _every(self, kind: str) -> pa.Array:
        return with_kind(kind, pa.array(np.arange(self._counts[kind] or 0)))

    def _archive(self, path: Path, keep: bool = False) -> NpzArchive:
        self.files += [str(path)] if keep else []
        with Source(path) as source:
            return NpzArchive(source)

    def _chunks(self, path: Path) -> Iterator[Chunk]:
        with Input(path) as input:
            reader = TableReader(input, _TEXT)
            for chunk in reader.chunks():
                yield chunk
                self._report(f"Reading {path.name}", reader.share_read(), 1)

    def _integers(self, path: Path) -> np.ndarray:
        """[columns, rows]."""
        parts = [
            np.stack(
                [
                    integers(cells.fill_null("").cast(pa.string()), pa.int64(), where)
                    for cells in columns
                ]
            )
            for columns, where in self._chunks(path)
        ]
        return np.concatenate(parts, axis=1)

    def _numbers(self, path: Path, *, is_label: bool) -> Iterator[np.ndarray]:
        kind, advice = pa.float64() if is_label else pa.float32(), "download it again"
        read = partial(numbers, decimal_comma=False, advice=advice, gaps=is_label, kind=kind)
        for columns, where in self._chunks(path):
            yield np.column_stack([read(cells, where) for cells in columns])

    @staticmethod
    def _need(folder: Path, stem: str) -> Path:
        if (path := _find(folder, stem)) is None:
            raise ValueError(f"{folder} lacks its file {stem}; download the data set again")
        return path


def _find(folder: Path, stem: str) -> Path | None:
    names = [stem] if stem.endswith(".npz") else [f"{stem}.csv.gz", f"{stem}.csv"]
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _only(path: Path, counts: Any) -> int:
    if len(counts) != 1:
        raise ValueError(f"{path} lists {len(counts):,} graphs; a data set of one is needed")
    return int(counts[0])
