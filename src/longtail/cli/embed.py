from typing import Annotated

from typer import Option

from longtail.cli import flags
from longtail.cli.console import progress


def command(
    edges: flags.Edges,
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help=".npy, .npz, .parquet, .arrow, .csv or .tsv; - is standard output.",
        ),
    ],
    features: flags.Features = None,
    dims: Annotated[str, Option(metavar="WIDTHS", help="Each layer's width: 128,64.")] = "128",
    seed: Annotated[int, Option(metavar="N", min=0, help="Of the random weights.")] = 0,
    directed: flags.Directed = None,
    reverse: flags.Reverse = False,
    edge_columns: flags.EdgeColumns = None,
    weight_column: flags.WeightColumn = None,
    id_column: flags.IdColumn = None,
    label_column: flags.LabelColumn = None,
    feature_columns: flags.FeatureColumns = None,
    by_row: flags.ByRow = False,
    first_id: flags.FirstId = None,
    formula_guard: flags.FormulaGuard = True,
    header: flags.Header = None,
    features_header: flags.FeaturesHeader = None,
    delimiter: flags.Delimiter = None,
    encoding: flags.Encoding = None,
    skip_rows: flags.SkipRows = None,
    quotes: flags.Quotes = True,
    decimal_comma: flags.DecimalComma = False,
) -> None:
    """Give each node of a graph a vector, with GraphSAGE."""
    from longtail.io.graphs import read_graph
    from longtail.workflows.embed import check_embed_output, embed, parse_dims

    widths = parse_dims(dims)
    check_embed_output(output, [edges, features])
    with progress(output) as report:
        data = read_graph(
            edges,
            features=features,
            labels=False,
            directed=directed,
            reverse=reverse,
            edge_columns=edge_columns,
            weight_column=weight_column,
            id_column=id_column,
            label_column=label_column,
            feature_columns=feature_columns,
            by_row=by_row,
            first_id=first_id,
            header=header,
            features_header=features_header,
            delimiter=delimiter,
            encoding=encoding,
            skip_rows=skip_rows,
            quotes=quotes,
            decimal_comma=decimal_comma,
            report=report,
        )
        embed(data, output, dims=widths, seed=seed, guard_formulas=formula_guard, report=report)
