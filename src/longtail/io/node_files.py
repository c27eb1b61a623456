"""The features, labels and split of a graph's nodes, read and joined."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from longtail.io.arrays import NpzArchive
from longtail.io.features import FEATURE_ARRAYS, archive_keys, read_features
from longtail.io.joining import choose_nodes, has_features, join_features, join_labels, join_targets
from longtail.io.labels import LABEL_ARRAYS, masked_rows, read_labels
from longtail.io.leaks import warn_of_leak, warn_of_target_leak
from longtail.io.node_kinds import require_kinds
from longtail.io.node_rows import Features, Labels
from longtail.io.node_tables import ColumnRoles
from longtail.io.nodes import positions
from longtail.io.ogb import OgbFolder
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.progress import Report
from longtail.runtime.saving import PathLike


@dataclass
class NodeFiles:
    """The features, labels and split: from their own files, or else from beside the edges."""

    features: PathLike | None
    features_text: TextOptions
    labels: PathLike | Literal[False] | None
    labels_text: TextOptions
    roles: ColumnRoles
    split: str | None
    first_id: int | None
    report: Report
    ogb: OgbFolder | None = None
    archive: NpzArchive | None = None
    files: list[str] = field(default_factory=list)

    def add_edge_file(self, input: Input) -> None:
        self.files += [part.path for part in input.parts]
        if input.kind == "npz" and input.source.size is not None:
            self.archive = NpzArchive(input.source)
            if self.features is None and self.archive.find_any(FEATURE_ARRAYS):
                self.features = input.source.path
            if self.labels is None and self.archive.find_any(LABEL_ARRAYS):
                self.labels = input.source.path

    def join(
        self, name: str, edge_nodes: pa.Array, declared: range | None
    ) -> tuple[pa.Array, dict[str, Any]]:
        """Every node, and the fields of `GraphData` that are about nodes."""
        before = len(self.files)
        labels = self._read_labels(edge_nodes)
        label_files = self.files[before:]  # They are read first, but listed last.
        del self.files[before:]
        features = self._read_features(edge_nodes, labels)
        for rows in (features, labels):
            if rows and self.roles.sides:
                require_kinds(rows.file, rows.keys, self.roles.sides)
        nodes = choose_nodes(name, edge_nodes, declared, self.first_id, features, labels)
        matrix = join_features(features, nodes, edge_nodes) if features else None
        codes, splits = join_labels(labels, nodes, edge_nodes) if labels else (None, {})
        # The labels' own split comes first, unless --split asks for another.
        if self.labels is not False and (
            not splits or (self.split is not None and labels and labels.columns)
        ):
            splits = {}
            for part, ids in self._splits_beside_edges(name, labels).items():
                found = positions([ids], nodes).astype(np.int64)
                found = found[found >= 0]
                splits[part] = np.sort(found if codes is None else found[codes[found] >= 0])
        targets = join_targets(labels, nodes) if labels else None
        if features and labels and targets is not None:
            warn_of_target_leak(features, matrix, targets, labels.classes)
        elif features and codes is not None:
            warn_of_leak(features, matrix, codes)
        return nodes, {
            "node_ids": nodes.to_numpy(zero_copy_only=False),
            "features": matrix,
            "feature_names": features.names if features else None,
            "feature_encoding": features.encoding if features else None,
            "has_features": has_features(features, nodes) if features else None,
            "labels": codes if targets is None else targets,
            "classes": labels.classes if labels else [],
            "splits": splits,
            "files": self.files + label_files,
        }

    def _read_labels(self, edge_nodes: pa.Array) -> Labels | None:
        if not self.labels:
            return self.ogb.labels(self.roles) if self.ogb and self.labels is None else None
        if self.split is not None and not self.ogb and self._mask() is None:
            raise ValueError(
                f"--split is {self.split!r}; outside an OGB folder it is a number, from 0"
            )
        with Input(self.labels, encoding=self.labels_text.encoding) as input:
            self.files += [part.path for part in input.parts]
            return read_labels(input, self.labels_text, self.roles, edge_nodes, self._mask())

    def _mask(self) -> int | None:
        return int(self.split) if self.split and self.split.isdecimal() else None

    def _read_features(self, edge_nodes: pa.Array, labels: Labels | None) -> Features | None:
        if self.features is None:
            return self.ogb.features() if self.ogb else None
        is_shared = self.labels and os.path.realpath(self.labels) == os.path.realpath(self.features)
        roles = replace(self.roles, label_elsewhere=labels is not None and not is_shared)
        with Input(self.features, encoding=self.features_text.encoding) as input:
            self.files += [part.path for part in input.parts]
            return read_features(input, self.features_text, roles, edge_nodes, labels, self.report)

    def _splits_beside_edges(self, name: str, labels: Labels | None) -> dict[str, pa.Array]:
        """The ids in each part."""
        if self.ogb:
            return self.ogb.splits(self.split)
        if labels is None:
            return {}
        rows = masked_rows(name, self.archive, self._mask(), None) if self.archive else {}
        if not rows and self.split is not None:
            raise ValueError(
                f"--split chooses among an .npz file's masks, and {labels.file} has none"
            )
        keys = archive_keys(name, self.archive, None) if self.archive and rows else None
        first = self.first_id or 0
        return {
            part: pa.array(at + first) if keys is None else keys.take(at)
            for part, at in rows.items()
        }
