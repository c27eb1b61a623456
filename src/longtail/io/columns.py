"""Choosing columns by name, by number or by range."""

import logging
import re
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple

logger = logging.getLogger(__name__)

# "id,3,5-7", or those items in a list.
Selection = str | int | Sequence[str | int]

_NUMBERS = re.compile(r"([0-9]+)|([0-9]*)-([0-9]*)")
_NAMES_SHOWN = 12
# An index with no name, as pandas stores it in Parquet and reads it back from CSV.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)*|#")


class TrainingColumns(tuple[str, ...]):
    """Columns that the user chose when a model was trained. This file need not have them."""


class InferredTrainingColumns(TrainingColumns):
    """Columns that the reader inferred then, so their absence here needs no warning."""


class Column(NamedTuple):
    position: int  # From 0.
    name: str  # As the user spelled it, or as the file does for a number or a range.


def selection_items(selection: Selection | None) -> list[str]:
    if selection is None:
        return []
    if isinstance(selection, str | int):
        selection = str(selection).split(",")
    return [str(item).strip() for item in selection]


def names_in(*selections: Selection | None) -> list[str]:
    """The items that are names. The row that holds them is the header."""
    return [
        item
        for each in selections
        for item in selection_items(each)
        if not _NUMBERS.fullmatch(item)
    ]


def normalize_name(name: str) -> str:
    """A name without its letter case and word separators: "User ID" is "user_id"."""
    return re.sub(r"[\s_]", "", name).casefold() or name


def format_names(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:_NAMES_SHOWN])
    return shown + (f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else "")


class Columns:
    """The columns of one table. With no header, each is named by its number.

    `index` holds the positions of pandas's named index. `row_labels` holds those of an index with
    no name, whose values may be ids or may only number the rows.
    """

    def __init__(
        self, file: str, names: Sequence[str], has_header: bool, index: Sequence[str] = ()
    ) -> None:
        self.file, self.names, self.has_header = file, list(names), has_header
        self.last = len(names) - 1  # Of those that the file stores.
        self.row_labels = [
            position
            for position, name in enumerate(names)
            if _UNNAMED_INDEX.fullmatch(name) or not (name or any(names[:position]))
        ]
        stored = (self.names.index(name) for name in index if name in names)
        self.index = [position for position in stored if position not in self.row_labels]

    def __len__(self) -> int:
        return len(self.names)

    def describe(self, position: int) -> str:
        name = self.names[position]
        return f"column {name!r}" if self.has_header and name else f"column {position + 1}"

    def describe_all(self, positions: Sequence[int]) -> str:
        if len(positions) == 1:
            return self.describe(positions[0])
        if self.has_header:
            return f"columns {format_names([self.names[position] for position in positions])}"
        runs = [list(run) for _, run in groupby(enumerate(positions), lambda p: p[1] - p[0])]
        ends = (sorted({run[0][1] + 1, run[-1][1] + 1}) for run in runs)
        return "columns " + ",".join("-".join(map(str, pair)) for pair in ends)

    def matched_to(self, names: Sequence[str], has_header: bool, other: str) -> list[int]:
        """Where each of another file's columns is in this one, which must have just those."""
        if has_header != self.has_header:
            state = "no header" if has_header else "a header"
            difference = f"it has {state} (--header or --no-header settles a wrong guess)"
        elif self.names == list(names):
            return list(range(len(self)))
        elif not has_header:
            difference = f"it has {len(self)}, not {len(names)}"
        else:
            found = [self.find(name) for name in names]
            lacking = [name for name, at in zip(names, found, strict=True) if at is None]
            extra = [name for index, name in enumerate(self.names) if index not in found]
            if not lacking and not extra and len(names) == len(self):
                return [position for position in found if position is not None]
            parts = [("it lacks", lacking), ("it adds", extra)]
            difference = "; ".join(f"{verb} {format_names(some)}" for verb, some in parts if some)
        raise ValueError(f"the columns of {self.file} differ from those of {other}: {difference}")

    def select(self, selection: Selection, flag: str) -> list[Column]:
        chosen = [
            column for item in selection_items(selection) for column in self._resolve(item, flag)
        ]
        if not chosen:
            raise ValueError(f"{flag} names no column")
        seen = set()
        for column in chosen:
            if column.position in seen:
                raise ValueError(f"{flag} names {self.describe(column.position)} twice")
            seen.add(column.position)
        return chosen

    def one(self, selection: Selection, flag: str) -> int:
        chosen = self.select(selection, flag)
        if len(chosen) != 1:
            raise ValueError(f"{flag} takes one column, but {selection!r} is {len(chosen)}")
        return chosen[0].position

    def applicable(self, selection: Selection | None, flag: str) -> Selection | None:
        """The selection; or None, if it comes from training and does not fit this file."""
        if not isinstance(selection, TrainingColumns):
            return selection
        as_typed = f"{flag} {','.join(selection)}"
        try:
            self.select(selection, flag)
        except ValueError:
            if not isinstance(selection, InferredTrainingColumns):
                logger.warning(
                    f"the model was trained with {as_typed}, which does not fit {self.file}"
                )
            return None
        if not isinstance(selection, InferredTrainingColumns):
            logger.info(f"As in training: {as_typed}")
        return selection

    def find_any(self, names: Collection[str], flag: str) -> int | None:
        """The column that goes by one of these normalized names, if there is exactly one."""
        found = [index for index, name in enumerate(self.names) if normalize_name(name) in names]
        if len(found) > 1:
            rivals = format_names([self.names[index] for index in found])
            raise ValueError(f"{self.file}: any of {rivals} could be meant; choose with {flag}")
        return found[0] if found else None

    def find(self, name: str) -> int | None:
        """The exact name, else the name in another letter case, else with other separators."""
        for spelling in (str, str.casefold, normalize_name):
            found = [i for i, column in enumerate(self.names) if spelling(column) == spelling(name)]
            if len(found) > 1:
                numbers = " and ".join(str(index + 1) for index in found)
                raise ValueError(
                    f"{self.file}: columns {numbers} are all named {name!r}; choose by number"
                )
            if found:
                return found[0]
        return None

    def _resolve(self, item: str, flag: str) -> list[Column]:
        if not item:
            raise ValueError(f"{flag} has an empty item; separate columns by single commas")
        numbers = _NUMBERS.fullmatch(item)
        if self.has_header and (position := self.find(item)) is not None:
            if item.isdecimal() and int(item) != position + 1:
                logger.warning(
                    f"{self.file}: {flag} {item} is taken as the column of that name; "
                    f"for the column in that place, write {item}-{item}"
                )
            return [Column(position, item)]
        if numbers:
            first = int(numbers[1] or numbers[2] or 1)
            last = int(numbers[1] or numbers[3] or max(first, len(self)))
        else:
            first, last = self._range_of_names(item, flag)
        if not 1 <= first <= last <= len(self):
            raise ValueError(
                f"{flag} {item} does not fit {self.file}, whose columns run from 1 to {len(self)}"
                + ("" if self.has_header else "; if its first row names them, pass --header")
            )
        return [Column(i, self.names[i] or str(i + 1)) for i in range(first - 1, last)]

    def _range_of_names(self, item: str, flag: str) -> tuple[int, int]:
        for dash in re.finditer("-", item):
            first, last = self.find(item[: dash.start()]), self.find(item[dash.end() :])
            if first is not None and last is not None:
                return first + 1, last + 1
        known = (
            f"its columns are {format_names(self.names)}"
            if self.has_header
            else f"it has no header, so choose by number, from 1 to {len(self)}"
        )
        raise ValueError(f"{flag}: {self.file} has no column {item!r}; {known}")
