"""Features and labels as a file has them, before its rows are joined to nodes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa


@dataclass
class Features:
    file: str
    values: Any  # [rows, width]: a NumPy array or a SciPy CSR array.
    keys: pa.Array | None = None  # None if rows go by number.
    # The rest is for tables, and has an item for each of their columns.
    names: list[str] | None = None
    encoding: list[dict[str, Any]] | None = None
    widths: list[int] | None = None
    header_warning: str | None = None  # What to say if the first row proves to be one too many.


@dataclass
class Labels:
    file: str
    codes: np.ndarray  # An index into `classes` for each row; -1 where there is no label.
    classes: list[str]
    splits: dict[str, np.ndarray] = field(default_factory=dict)  # Rows of this file.
    keys: pa.Array | None = None
    columns: list[int] = field(default_factory=list)  # Of a table.
    names: list[str] = field(default_factory=list)  # Theirs, if it has a header.
    header_warning: str | None = None
    # For --task regress and multilabel: [rows, targets], with NaN for a gap. `classes` then names
    # the targets, and a code is 0 where any is known.
    values: np.ndarray | None = None
