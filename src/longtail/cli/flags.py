"""Flags that several commands share."""

from typing import Annotated

from typer import Argument, Option

# Reading text
Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header", help="Whether the first row names the columns. [default: guess]"
    ),
]
Delimiter = Annotated[
    str | None,
    Option(metavar="CHAR", help="One character, or comma, tab, semicolon, pipe or space."),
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

# Hashing
Tables = Annotated[
    list[str],
    Argument(metavar="FILE...", help="CSV, TSV, Parquet or Arrow; - is standard input."),
]
Recipe = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="fmix64 (the default), xxh64, murmur3, tensorflow, sklearn, spark, spark-xxhash64 "
        "or spark-ml.",
    ),
]
HashSeed = Annotated[int | None, Option(metavar="N", help="For fmix64, xxh64 and murmur3.")]
PerField = Annotated[bool, Option("--per-field", help="Give each column a hash of its own.")]
Integers = Annotated[
    str | None,
    Option(metavar="COLUMNS", help="Hash these as integers, not text: user,item:int32."),
]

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
Reverse = Annotated[bool, Option("--reverse", help="Swap the two ends of every edge.")]
EdgeColumns = Annotated[str | None, Option(metavar="SRC,DST", help="The ends of an edge.")]
WeightColumn = Annotated[str | None, Option(metavar="COLUMN", help="The weight of an edge.")]
IdColumn = Annotated[str | None, Option(metavar="COLUMN", help="The node id in a table of nodes.")]
LabelColumn = Annotated[str | None, Option(metavar="COLUMN", help="The label, never a feature.")]
FeatureColumns = Annotated[
    str | None, Option(metavar="COLUMNS", help="The features. [default: all other columns]")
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
READING = (
    "features", "directed", "reverse", "edge_columns", "weight_column", "id_column",
    "label_column", "feature_columns", "by_row", "first_id", "header", "features_header",
    "delimiter", "encoding", "skip_rows", "quotes", "decimal_comma",
)  # fmt: skip
