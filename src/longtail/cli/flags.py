"""Flags that several commands share."""

import re
from typing import Annotated

from typer import Argument, BadParameter, Option

Device = Annotated[
    str, Option(metavar="NAME", help="Where to compute: cpu, cuda, npu or one like cuda:1.")
]

# Reading text
Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header", help="Whether the first row names the columns. [default: guess]"
    ),
]
Delimiter = Annotated[
    str | None,
    Option(metavar="CHAR", help="One character, or comma, tab, semicolon, pipe, space or ctrl-a."),
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of text that is not Unicode, such as cp1252.")
]
SkipRows = Annotated[
    int | None, Option(metavar="N", min=0, help="Lines above the table; 0 keeps a first row of #.")
]
Quotes = Annotated[bool, Option("--quotes/--no-quotes", help='Whether " encloses a cell.')]

# Writing text
FormulaGuard = Annotated[
    bool,
    Option(
        "--formula-guard/--no-formula-guard",
        help="Put ' before a CSV cell that a spreadsheet would run.",
    ),
]

# Ranking
RankingOutput = Annotated[
    str,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help=".csv, .tsv, .parquet or .arrow; - is standard output.",
    ),
]
RowsEach = Annotated[int, Option("-k", metavar="N", min=1, help="The most rows for each source.")]
Sources = Annotated[
    str | None,
    Option(metavar="IDS", help="Only these: ids such as 1,7,42, or a file of them. [default: all]"),
]

# Hashing
Tables = Annotated[
    list[str],
    Argument(
        metavar="FILE...",
        help="CSV, TSV, JSON lines, Parquet or Arrow, or folders or globs of them; "
        "- is standard input.",
    ),
]
Slots = Annotated[
    str | None,
    Option(
        metavar="N", help="The number of slots; a column may have its own: 1048576,country=256."
    ),
]
Recipe = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="fmix64 (the default), xxh64, murmur3, tensorflow, sklearn, spark, spark-xxhash64, "
        "spark-ml, or identity for ids that are their own slots.",
    ),
]
HashSeed = Annotated[int | None, Option(metavar="N", help="For fmix64, xxh64 and murmur3.")]
PerField = Annotated[bool, Option("--per-field", help="Give each column a hash of its own.")]
Integers = Annotated[
    str | None,
    Option(metavar="COLUMNS", help="Hash these as integers, not text: user,item:int32."),
]


def slot_counts(text: str | None) -> tuple[int | None, dict[str, int]]:
    """`--slots` as the count for any column, and those for the columns that it names."""
    counts: dict[str, int] = {}
    for item in () if text is None else text.split(","):
        name, _, count = (part.strip() for part in item.rpartition("="))
        if not re.fullmatch(r"\+?\d(_?\d){0,30}", count) or not int(count) or name in counts:
            raise BadParameter(
                "give one count from 1 to 2^63 for all columns, or one for each, "
                "as in 1048576,country=256",
                param_hint="'--slots'",
            )
        counts[name] = int(count)
    return counts.pop("", None), counts


# Reading a graph
Edges = Annotated[
    str,
    Argument(
        metavar="EDGES", help="An edge list, a sparse matrix, a saved Graph or an OGB folder."
    ),
]
Features = Annotated[
    str | None, Option(metavar="FILE", help="A table, .npy, .npz, Matrix Market or JSON.")
]
Directed = Annotated[
    bool | None,
    Option(
        "--directed/--undirected",
        help="Keep the edges as listed, or add their reverses and merge duplicates. "
        "Needed unless the list is symmetric.",
    ),
]
KeepRepeats = Annotated[
    bool | None,
    Option("--keep-repeats/--merge-repeats", help="With --undirected. [default: merge]"),
]
Bipartite = Annotated[
    bool | None,
    Option(
        "--bipartite/--no-bipartite",
        help="Whether the two ends are two kinds of node, so that user 1 is not item 1.",
    ),
]
Reverse = Annotated[bool, Option("--reverse", help="Swap the two ends of every edge.")]
ReverseOrNot = Annotated[
    bool | None, Option("--reverse/--no-reverse", help="Swap the two ends of every edge.")
]
EdgeColumns = Annotated[str | None, Option(metavar="SRC,DST", help="The ends of an edge.")]
WeightColumn = Annotated[str | None, Option(metavar="COLUMN", help="The weight of an edge.")]
IdColumn = Annotated[str | None, Option(metavar="COLUMN", help="The node id in a table of nodes.")]
LabelColumn = Annotated[str | None, Option(metavar="COLUMN", help="The label, never a feature.")]
FeatureColumns = Annotated[
    str | None, Option(metavar="COLUMNS", help="The features. [default: all other columns]")
]
Categories = Annotated[
    str | None, Option(metavar="COLUMNS", help="Features that are categories, though like numbers.")
]
ByRow = Annotated[bool, Option("--by-row", help="Join tables to nodes by row number, not by id.")]
FirstId = Annotated[
    int | None, Option(metavar="N", help="The node of the first row, when rows go by number.")
]
FeaturesHeader = Annotated[
    bool | None,
    Option("--features-header/--no-features-header", help="--header, for the features."),
]
DecimalComma = Annotated[bool, Option("--decimal-comma", help="Numbers are written as 1,5.")]
# The flags above that go to `read_graph` as they are.
READ_OPTIONS = (
    "features", "directed", "reverse", "edge_columns", "weight_column", "id_column",
    "label_column", "feature_columns", "by_row", "first_id", "header", "features_header",
    "delimiter", "encoding", "skip_rows", "quotes", "decimal_comma", "bipartite", "keep_repeats",
    "categories",
)  # fmt: skip
