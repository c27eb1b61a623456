"""What the user says about a text file, where a guess will not do."""

from dataclasses import dataclass

_DELIMITER_WORDS = {
    "comma": ",",
    "tab": "\t",
    "\\t": "\t",
    "semicolon": ";",
    "pipe": "|",
    "space": " ",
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

    def __post_init__(self) -> None:
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError(f"skip_rows is {self.skip_rows}; it must be 0 or more")
        if self.delimiter is None:
            return
        delimiter = _DELIMITER_WORDS.get(self.delimiter.lower(), self.delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise ValueError(
                f"delimiter is {self.delimiter!r}; give one ASCII character other than a quote, "
                "or one of comma, tab, semicolon, pipe and space"
            )
        object.__setattr__(self, "delimiter", delimiter)


def delimiter_name(delimiter: str) -> str:
    return next((word for word, mark in _DELIMITER_WORDS.items() if mark == delimiter), delimiter)
