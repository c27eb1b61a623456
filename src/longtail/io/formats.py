"""A file's format, from its first bytes. Those that would pass for a table are refused by name."""

import re
from collections.abc import Sequence

ZIP = b"PK\x03\x04"
NAMES = {
    "text": "delimited text",
    "parquet": "Parquet",
    "arrow": "Arrow",
    "jsonl": "JSON lines",
    "networkx": "a networkx edge list",
    "json": "JSON",
    "npy": "a NumPy array",
    "npz": "NumPy arrays",
    "mtx": "Matrix Market",
}

_MAGIC = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"\x93NUMPY": "npy",
    ZIP: "npz",
}
_OTHER_BINARY = {
    rb"(?s)ORC.{0,4096}\0": "ORC",
    rb"Obj\x01": "Avro",
    rb"\x89HDF": "HDF5",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded",
}
# Each is matched at the start of the text.
_OTHER_GRAPHS = {
    r"<(\?xml|graphml|gexf)\b": "XML, such as GraphML or GEXF",
    r"((Creator|Version) .*\n)*graph\s*\[": "GML",
    r"(?i:\*(vertices +\d|network\b))": "Pajek",
    r"(/\*.*\n)?(strict )?(di)?graph\b.*\{\s*\n": "Graphviz's DOT",
    r"(c( .*)?\n)*p \w+ \d+ \d+\s*\n": "DIMACS",
    r"#.*\n# GMT .*\n#": "a networkx adjacency list",
}
# Two nodes and a dict. Between spaces, more words are names with spaces, which are refused.
_NETWORKX = re.compile(
    r"(#.*\n)*([^{\n]+ |(?=[^{\n]+(?P<m>[^{\n\w\"])\{)(((?!(?P=m))[^{\n])+(?P=m)){2})"
    r"\{('.*)?\} *(\n|\Z)"
)
_NUMBER = r"[-+]?[\d.]+([eE][-+]?\d+)?"
# A label, then index:value pairs, which are not the hours and minutes of a time.
_LIBSVM = rf"{_NUMBER}(,\d+)*( qid:\d+)?(?!( \d\d?:\d\d(:\d\d)?)+$)( \d+(:\d+)?:{_NUMBER})+( #.*)?"
# Labels and a tag, then a bar with a namespace and its features, or with a valued feature.
_VOWPAL_WABBIT = rf"([-+\d.:e]+ )+('?\w+ ?)?\|([^\s|]+ +[^\s|].*| [^|]*[a-z]\w*:{_NUMBER}( .*)?)"
_SPARSE_LINES = {"libsvm": _LIBSVM, "Vowpal Wabbit": _VOWPAL_WABBIT}
_SPARSE_SUFFIXES = {".svm": "libsvm", ".libsvm": "libsvm", ".vw": "Vowpal Wabbit"}


def recognise(file: str, suffix: str, head: bytes, encoding: str) -> str:
    """A key of `NAMES`."""
    for magic, kind in _MAGIC.items():
        if head.startswith(magic):
            return kind
    for pattern, name in _OTHER_BINARY.items():
        if re.match(pattern, head):
            raise ValueError(f"{file} is {name}; save it as Parquet or CSV")
    text = head.decode(encoding, "replace").lstrip("\ufeff \t\r\n")
    start = text[:4096].replace("\r\n", "\n")
    if "\0" in start:
        raise ValueError(
            f"{file} is not text, Parquet, Arrow, .npy or .npz; "
            "if it is text, name its encoding with --encoding"
        )
    if re.match(r"(?i)%+matrixmarket", start):
        return "mtx"
    if suffix in (".jsonl", ".ndjson"):
        return "jsonl"
    if suffix == ".json" or re.match(r'(\[\s*)?\{\s*"|(\{\}\n)+\{', start):
        return "jsonl" if start[:1] == "{" and re.search(r"\}\s*\n\s*\{", text) else "json"
    return "networkx" if _NETWORKX.match(start) else "text"


def refuse_other_text(file: str, suffix: str, lines: Sequence[str]) -> None:
    """For text whose delimiter the user has not given."""
    start = "\n".join(lines[:20]).lstrip()[:4096]
    graphs = [name for pattern, name in _OTHER_GRAPHS.items() if re.match(pattern, start)]
    if graphs or suffix == ".lgl":
        name = graphs[0] if graphs else "LGL"
        raise ValueError(f"{file} is {name}, which is not read; save the graph as an edge list")
    rows = [" ".join(line.split()) for line in lines[:20] if line[:1] not in "#"]
    has_tabs = sum("\t" in line for line in lines[:20]) > len(rows) / 2
    for name, pattern in _SPARSE_LINES.items():
        matches = sum(bool(re.fullmatch(pattern, row)) for row in rows)
        if _SPARSE_SUFFIXES.get(suffix) == name or (2 * matches > len(rows) and not has_tabs):
            raise ValueError(
                f"{file} is in the {name} format, which is not read; save a table with a column "
                "or a list for each field, or if it is one, name its --delimiter"
            )
