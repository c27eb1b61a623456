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
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="random: GraphSAGE with random weights. spectral: from the edges alone. "
            "[default: random]",
        ),
    ] = None,
    features: flags.Features = None,
    model: Annotated[
        str | None,
        Option(metavar="FILE", help="From `longtail train`. [default: random weights]"),
    ] = None,
    predict: Annotated[
        bool, Option("--predict", help="Write the model's predictions, not its embeddings.")
    ] = False,
    dims: Annotated[
        str | None, Option(metavar="WIDTHS", help="Each layer's width: 128,64. [default: 128]")
    ] = None,
    seed: Annotated[
        int | None,
        Option(metavar="N", min=0, help="Of the random weights or first vectors. [default: 0]"),
    ] = None,
    device: flags.Device = "cpu",
    directed: flags.Directed = None,
    keep_repeats: flags.KeepRepeats = None,
    bipartite: flags.Bipartite = None,
    reverse: flags.ReverseOrNot = None,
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
    """Give each node of a graph a vector: from its edges, with GraphSAGE, or by a model."""
    arguments = dict(locals())
    from longtail.io.graphs import read_graph
    from longtail.io.saved_graphs import is_safetensors
    from longtail.workflows import torchrun
    from longtail.workflows.device import running_on
    from longtail.workflows.embed import check_embed_output, embed, parse_dims, write_embeddings

    read_options = {name: arguments[name] for name in flags.READ_OPTIONS}
    if method not in (None, "random", "spectral"):
        raise ValueError(f"--method is {method!r}; choose random or spectral")
    if model and method:
        raise ValueError(f"--method {method} needs no model, and --model no method; give one")
    if model and (dims is not None or seed is not None):
        raise ValueError("--dims and --seed are for random weights, and --model has its own")
    if predict and not model:
        raise ValueError("--predict needs a --model; `longtail train` makes one")
    widths = parse_dims("128" if dims is None else dims)
    if method == "spectral":
        _check_spectral(arguments, widths, torchrun.num_ranks())
    with running_on(device, [] if model else ["lower --dims"]) as on:
        check_embed_output(output, [edges, features, model])
        with torchrun.joined(), progress(output) as report:
            options: dict[str, Any] = {"guard_formulas": formula_guard, "report": report, "on": on}
            if model:
                from longtail.workflows.embed_model import embed_with_model
                from longtail.workflows.links.embedding import embed_with_links
                from longtail.workflows.links.model import is_link_model
                from longtail.workflows.node_model import check_model_file

                check_model_file(model)
                run = embed_with_links if is_link_model(model) else embed_with_model
                run(model, edges, read_options, output, predict=predict, **options)
                return
            read_options["reverse"] = bool(reverse)
            if method == "spectral" and directed is None and not is_safetensors(edges):
                read_options["directed"] = False  # Its edges count both ways in any case.
            data = read_graph(edges, **read_options, labels=False, report=report)
            if method == "spectral":
                from longtail.workflows.spectral.vectors import embed_edges

                vectors = embed_edges(data, widths[0], seed or 0, report)
                write_embeddings(data, vectors, output, guard_formulas=formula_guard, report=report)
            else:
                embed(data, output, dims=widths, seed=seed or 0, **options)


def _check_spectral(arguments: dict[str, Any], widths: list[int], ranks: int) -> None:
    from longtail.workflows.node_features import passed_feature_flag

    if flag := passed_feature_flag(arguments, "features"):
        raise ValueError(
            f"--method spectral reads only edges; leave out {flag}, or use --method random"
        )
    if len(widths) > 1:
        raise ValueError(
            f"--dims is {arguments['dims']!r}, but --method spectral has no layers; give one width"
        )
    if arguments["device"].partition(":")[0] != "cpu":
        raise ValueError(
            f"--device is {arguments['device']}, but --method spectral runs on the CPU only; "
            "leave out --device"
        )
    if ranks > 1:
        raise ValueError(
            f"torchrun started {ranks} ranks, but --method spectral runs in one process, on all "
            "its cores; run it without torchrun"
        )
