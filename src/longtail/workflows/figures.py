"""The file that `--plot` names."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from longtail._extras import needs_extra
from longtail.runtime.saving import PathLike, atomic_write, check_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_plot(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse, before the long work, a plot that could not be made."""
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot is {path}; end its name with .png, .svg or .pdf")
    check_output(path, inputs)
    with needs_extra("plot", "--plot"):
        import matplotlib  # noqa: F401


def save_figure(
    figure: "Figure", path: PathLike, inputs: Iterable[PathLike] = (), dpi: int | None = None
) -> None:
    image = io.BytesIO()  # After a failed write, Matplotlib's PDF writer fails in its own way.
    figure.savefig(image, format=Path(path).suffix.lower()[1:], dpi=dpi)
    with atomic_write(path, inputs=inputs) as temporary:
        temporary.write_bytes(image.getvalue())
