"""Signs that a file means something other than its plain reading."""

import logging

from longtail.io.cells import Chunk
from longtail.io.tables import TableReader

logger = logging.getLogger(__name__)

# In fewer rows, a column of features may well equal the nodes' ids by chance.
ROWS_BEYOND_CHANCE = 10


def refuse_or_warn(message: str, *, refuse: bool) -> None:
    """Callers only warn where the plain reading may still be the right one."""
    if refuse:
        raise ValueError(message)
    logger.warning(message)


def numbered_header_warning(reader: TableReader, first: Chunk) -> str | None:
    """What to say of a first row 0, 1, 2..., which is also how pandas heads unnamed columns."""
    if reader.delimiter is None or reader.columns.has_header or reader.options.header is not None:
        return None
    if any(cells[0].as_py() != str(number) for number, cells in enumerate(first.columns)):
        return None
    flag = reader.options.header_flag
    return (
        f"{first.where(0)} could be data, or the header that pandas gives columns with no names; "
        f"pass --no-{flag} or --{flag}"
    )
