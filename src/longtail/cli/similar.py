from typing import Annotated, Literal

from typer import Argument, Option

from longtail.cli import flags
from longtail.cli.console import progress


def command(
    input: Annotated[
        str,
        Argument(
            metavar="FILE",
            help="Vectors, such as `longtail embed` writes; or with --model, the edges.",
        ),
    ],
    model: Annotated[
        str | None, Option(metavar="FILE", help="From `longtail train`, to make the vectors.")
    ] = None,
    output: flags.RankingOutput = "-",
    k: flags.RowsEach = 10,
    sources: flags.Sources = None,
    metric: Annotated[
        Literal["cosine", "dot"], Option(help="How near two vectors are.")
    ] = "cosine",
    kind: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Of two kinds of node, the one to compare, by its column's name. "
            "[default: the destinations]",
        ),
    ] = None,
    device: flags.Device = "cpu",
    formula_guard: flags.FormulaGuard = True,
    features: flags.Features = None,
    bipartite: flags.Bipartite = None,
    directed: flags.Directed = None,
    keep_repeats: flags.KeepRepeats = None,
    reverse: flags.ReverseOrNot = None,
    edge_columns: flags.EdgeColumns = None,
    weight_column: flags.WeightColumn = None,
    id_column: flags.IdColumn = None,
    label_column: flags.LabelColumn = None,
    feature_columns: flags.FeatureColumns = None,
    categories: flags.Categories = None,
    by_row: flags.ByRow = False,
    first_id: flags.FirstId = None,
    header: flags.Header = None,
    features_header: flags.FeaturesHeader = None,
    delimiter: flags.Delimiter = None,
    encoding: flags.Encoding = None,
    skip_rows: flags.SkipRows = None,
    quotes: flags.Quotes = True,
    decimal_comma: flags.DecimalComma = False,
) -> None:
    """List each node's nearest nodes, from a file of vectors or from a model."""
    arguments = dict(locals())
    from longtail.workflows.device import running_on
    from longtail.workflows.ranking.search import Request
    from longtail.workflows.ranking.similar import similar

    read_options = {name: arguments[name] for name in flags.READ_OPTIONS}
    with running_on(device, ["lower -k"]) as on, progress(output) as report:
        request = Request(output, k, sources, formula_guard, on, report)
        similar(input, model, read_options, kind, metric, request)
