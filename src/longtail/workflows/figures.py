"""Saving a plot."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from longtail.runtime.saving import PathLike, atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def save_figure(
    figure: "Figure", path: PathLike, inputs: Iterable[PathLike] = (), dpi: int | None = None
) -> None:
    image = io.BytesIO()  # After a failed write, Matplotlib's PDF writer fails in its own way.
    figure.savefig(image, format=Path(path).suffix.lower()[1:], dpi=dpi)
    with atomic_write(path, inputs=inputs) as temporary:
        temporary.write_bytes(image.getvalue())
