from typing import Annotated

from typer import Option

from longtail.cli import flags
from longtail.cli.console import progress


def command(
    edges: flags.Edges,
    model: Annotated[str, Option(metavar="FILE", help="From `longtail train --task links`.")],
    output: flags.RankingOutput = "-",
    k: flags.RowsEach = 10,
    sources: flags.Sources = None,
    device: flags.Device = "cpu",
    formula_guard: flags.FormulaGuard = True,
    features: flags.Features = None,
    bipartite: flags.Bipartite = None,
    directed: flags.Directed = None,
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
    """List each source's best destinations, other than those that it already has."""
    arguments = dict(locals())
    from longtail.workflows.device import running_on
    from longtail.workflows.ranking.recommend import recommend
    from longtail.workflows.ranking.search import Request

    read_options = {name: arguments[name] for name in flags.READ_OPTIONS if name != "keep_repeats"}
    with running_on(device, ["lower -k"]) as on, progress(output) as report:
        recommend(
            model, edges, read_options, Request(output, k, sources, formula_guard, on, report)
        )
