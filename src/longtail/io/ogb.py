"""The folder of an Open Graph Benchmark node data set, as it is downloaded."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from longtail.io.cells import integers
from longtail.io.columns import listing
from longtail.io.labels import SPLITS
from longtail.io.options import TextOptions
from longtail.io.source import Source
from longtail.io.tables import TableReader

OGB_TEXT = TextOptions(header=False, delimiter=",", skip_rows=0)


@dataclass(frozen=True)
class OgbFolder:
    raw: Path

    @classmethod
    def at(cls, folder: Path) -> "OgbFolder":
        for raw in (folder / "raw", folder):
            if _find(raw, "edge"):
                return cls(raw)
        raise ValueError(
            f"{folder} is a folder, but has no raw/edge.csv.gz as OGB's homogeneous graphs do; "
            "name the file of edges"
        )

    def file(self, stem: str) -> Path | None:
        return _find(self.raw, stem)

    def count(self, what: str) -> int | None:
        """The stated number of "node"s or "edge"s."""
        if (path := self.file(f"num-{what}-list")) is None:
            return None
        counts = _read_integers(path)
        if len(counts) != 1:
            raise ValueError(f"{path} lists {len(counts):,} graphs; a data set of one is needed")
        return int(counts[0])

    def splits(self, name: str | None, num_nodes: int) -> dict[str, np.ndarray]:
        root = self.raw.resolve().parent / "split"
        names = sorted(path.name for path in root.glob("*") if path.is_dir())
        if name is None and not names:
            return {}
        if (name is None and len(names) > 1) or (name is not None and name not in names):
            raise ValueError(f"{root} has the splits {listing(names)}; choose one with --split")
        splits = {}
        for part, spellings in SPLITS.items():
            for path in filter(None, (_find(root / (name or names[0]), s) for s in spellings)):
                nodes = splits[part] = _read_integers(path)
                if (wrong := (nodes < 0) | (nodes >= num_nodes)).any():
                    raise ValueError(
                        f"{path}, line {wrong.argmax() + 1:,}: there is no node "
                        f"{nodes[wrong.argmax()]}; they run from 0 to {num_nodes - 1}"
                    )
        return splits


def _find(folder: Path, stem: str) -> Path | None:
    paths = (folder / f"{stem}.csv.gz", folder / f"{stem}.csv")
    return next((path for path in paths if path.is_file()), None)


def _read_integers(path: Path) -> np.ndarray:
    with Source(path) as source:
        reader = TableReader(source, OGB_TEXT)
        parts = [integers(c.columns[0], pa.int64(), c.where).drop_null() for c in reader.chunks()]
    return np.array(pa.chunked_array(parts, pa.int64()))
