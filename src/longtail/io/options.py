"""What the user says about a text file, where a guess will not do."""

from dataclasses import dataclass

_DELIMITER_WORDS = {
    "comma": ",",
    "tab": "\t",
    "\\t": "\t",
    "semicolon": ";",
    "pipe": "|",
    "space": " ",
    "ctrl-a": "\x01",
}


@dataclass(frozen=True)
class TextOptions:
    """None leaves a choice to the reader."""

    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    quotes: bool = True
    decimal_comma: bool = False
    # The rest is set by the code that knows what kind of table it is reading.
    header_is_usual: bool = True  # The guess when nothing speaks for or against a header.
    trailing_delimiter: bool = False  # With no header, an empty last column is no column.
    header_flag: str = "header"  # How messages spell the flag that settles this file's header.
    usual_names: frozenset[str] = frozenset()  # Normalized names that mark a comment as the header.
    is_later_part: bool = False  # Its header must be as the first part's, so no guess is logged.
    unnamed_range_index: bool = False  # Whether that of pandas, unless 0, 1, 2..., is a column.
    most_chunks: int | None = None  # For a look at the start alone.
    arrow_threads: bool = True  # Whether Arrow's own threads decode Parquet's columns.

    def __post_init__(self) -> None:
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError(f"skip_rows is {self.skip_rows}; it must be 0 or more")
        if self.delimiter is None:
            return
        delimiter = _DELIMITER_WORDS.get(self.delimiter.lower(), self.delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise ValueError(
                f"delimiter is {self.delimiter!r}; give one ASCII character other than a quote, "
                "or one of comma, tab, semicolon, pipe, space and ctrl-a"
            )
        object.__setattr__(self, "delimiter", delimiter)


def delimiter_name(delimiter: str) -> str:
    return next((word for word, mark in _DELIMITER_WORDS.items() if mark == delimiter), delimiter)


def flag_name(argument: str) -> str:
    """As it is typed: "--skip-rows" for "skip_rows"."""
    return "--" + argument.replace("_", "-")
