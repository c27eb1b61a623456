from typing import Annotated, Any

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
    model: Annotated[
        str | None,
        Option(metavar="FILE", help="From `longtail train`. [default: random weights]"),
    ] = None,
    predict: Annotated[
        bool, Option("--predict", help="Write the model's classes, not its embeddings.")
    ] = False,
    dims: Annotated[
        str | None, Option(metavar="WIDTHS", help="Each layer's width: 128,64. [default: 128]")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="Of the random weights. [default: 0]")
    ] = None,
    device: flags.Device = "cpu",
    directed: flags.Directed = None,
    keep_repeats: flags.KeepRepeats = None,
    bipartite: flags.Bipartite = None,
    reverse: Annotated[
        bool | None, Option("--reverse/--no-reverse", help="Swap the two ends of every edge.")
    ] = None,
    edge_columns: flags.EdgeColumns = None,
    weight_column: flags.WeightColumn = None,
    id_column: flags.IdColumn = None,
    label_column: flags.LabelColumn = None,
    feature_columns: flags.FeatureColumns = None,
    categories: flags.Categories = None,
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
    """Give each node of a graph a vector, with GraphSAGE or a trained model."""
    given = dict(locals())
    from longtail.io.graphs import read_graph
    from longtail.workflows import torchrun
    from longtail.workflows.device import running_on
    from longtail.workflows.embed import check_embed_output, embed, parse_dims

    reading = {name: given[name] for name in flags.READING}
    if model and (dims is not None or seed is not None):
        raise ValueError("--dims and --seed are for random weights, and --model has its own")
    if predict and not model:
        raise ValueError("--predict needs a --model; `longtail train` makes one")
    widths = parse_dims("128" if dims is None else dims)
    with running_on(device, [] if model else ["lower --dims"]) as on:
        check_embed_output(output, [edges, features, model])
        with torchrun.joined(), progress(output) as report:
            options: dict[str, Any] = {"guard_formulas": formula_guard, "report": report, "on": on}
            if model:
                from longtail.workflows.embed_model import embed_with_model

                embed_with_model(model, edges, reading, output, predict=predict, **options)
            else:
                reading["reverse"] = bool(reverse)
                data = read_graph(edges, **reading, labels=False, report=report)
                embed(data, output, dims=widths, seed=seed or 0, **options)
