"""A user's values from a column of a table. NaN and infinities are welcome here."""

import logging

import numpy as np

from longtail.io import cells
from longtail.io.columns import format_names, names_in
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.tables import TableReader
from longtail.runtime.saving import PathLike

logger = logging.getLogger(__name__)

_MOST_VALUES = 1 << 22


def read_values(path: PathLike, column: str | None, text: TextOptions) -> np.ndarray:
    with Input(path, encoding=text.encoding) as source:
        reader = TableReader(source, text, expected=names_in(column))
        if column is None and len(reader.columns) > 1:
            names = format_names(reader.columns.names)
            raise ValueError(f"{source.name} has the columns {names}; choose one with --column")
        position = 0 if column is None else reader.columns.one(column, "--column")
        logger.info(f"{source.name}: the values are {reader.columns.describe(position)}")
        parts, count, missing = [], 0, 0
        for chunk in reader.chunks():
            count += chunk.num_rows
            if count > _MOST_VALUES:
                raise ValueError(
                    f"{source.name} has over {_MOST_VALUES:,} values; pass a stretch of them"
                )
            found, place = chunk.columns[position], reader.place(chunk, position)
            missing += found.null_count
            advice = "write a missing value as nan, or leave its cell empty"
            parts.append(
                cells.numbers(
                    found, place, decimal_comma=text.decimal_comma, advice=advice, gaps=True
                )
            )
    if not count:
        raise ValueError(f"{source.name} holds no values")
    if missing:
        logger.warning(f"{source.name}: {missing:,} missing value(s) are taken as NaN")
    return np.concatenate(parts)
