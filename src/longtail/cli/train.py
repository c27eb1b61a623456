from collections.abc import Callable
from typing import Annotated, Any

from typer import Context, Option

from longtail.cli import flags
from longtail.cli.console import progress
from longtail.cli.train_table import print_metrics


def _count(help: str, least: int = 1) -> Any:
    return Option(metavar="N", min=least, help=help)


def _share(help: str) -> Any:
    return Option(metavar="SHARE", help=help)


def command(
    context: Context,
    edges: flags.Edges,
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="The model.")],
    task: Annotated[
        str, Option(metavar="NAME", help="What to learn: classify, regress, multilabel or links.")
    ] = "classify",
    features: flags.Features = None,
    labels: Annotated[
        str | None, Option(metavar="FILE", help="A table, .npy or .npz; it may be the features'.")
    ] = None,
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Draw the learning curves: .png, .svg or .pdf.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON, with every epoch.")] = False,
    model: Annotated[
        str, Option(metavar="NAME", help="The layers: sage, gcn, gat or gin.")
    ] = "sage",
    hidden: Annotated[int, _count("The width of each layer, and of an embedding.")] = 64,
    layers: Annotated[int | None, _count("[default: 2, or one for each fan-out]")] = None,
    aggr: Annotated[str, Option(metavar="NAME", help="For sage: mean, gcn or sum.")] = "mean",
    heads: Annotated[int | None, _count("For gat; they share --hidden. [default: 8]")] = None,
    norm: Annotated[
        str | None,
        Option(metavar="NAME", help="batch, layer or none. [default: none; for gin, layer]"),
    ] = None,
    act: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="relu, elu, gelu, leaky_relu, silu or tanh. [default: relu; for gat, elu]",
        ),
    ] = None,
    jk: Annotated[
        str | None,
        Option(metavar="HOW", help="Jumping knowledge: cat, max or last. [default: none]"),
    ] = None,
    output_layer: Annotated[
        str,
        Option(metavar="KIND", help="Gives the classes: a linear head, or the last graph layer."),
    ] = "linear",
    dropout: Annotated[
        float | None,
        _share("Between layers. [default: 0.5; below 1,000 training nodes 0.8, or 0.6 for gat]"),
    ] = None,
    input_dropout: Annotated[
        float | None, _share("Of the features. [default: --dropout if scaled by rows, else 0]")
    ] = None,
    scale: Annotated[
        str | None,
        Option(
            metavar="HOW",
            help="Features: rows, columns or none. [default: rows if mostly zeros, else columns]",
        ),
    ] = None,
    lr: Annotated[
        float, Option(metavar="X", help="Adam's step size; for links, by default 0.1.")
    ] = 0.01,
    weight_decay: Annotated[
        float | None, Option(metavar="X", help="[default: 0.6 / training nodes, at most 0.01]")
    ] = None,
    epochs: Annotated[int | None, _count("At most. [default: 500; sampled, down to 100]")] = None,
    patience: Annotated[
        int | None,
        _count(
            "Stop after this many epochs with no lower validation loss; 0 never stops. "
            "[default: 100; sampled, down to 10]",
            least=0,
        ),
    ] = None,
    class_weights: Annotated[
        bool, Option("--class-weights", help="Weigh the loss so that rare classes count equally.")
    ] = False,
    tune_threshold: Annotated[
        bool,
        Option(
            "--tune-threshold",
            help="Predict a rare class from the probability with the best validation F1.",
        ),
    ] = False,
    sampled: Annotated[
        bool | None, Option("--sampled/--full-batch", help="[default: by the graph's size]")
    ] = None,
    fanouts: Annotated[
        str | None,
        Option(metavar="COUNTS", help="Neighbours sampled at each hop. [default: 15,10]"),
    ] = None,
    batch_size: Annotated[
        int | None, _count("Nodes, or links, in a sampled step. [default: 1024; links, 8192]")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="Of an OGB folder, or a number in an .npz file.")
    ] = None,
    val_share: Annotated[
        float, _share("Drawn for validation, if the files name none; for links, by default 0.1.")
    ] = 0.2,
    test_share: Annotated[float, _share("Drawn for testing, if the files have no split.")] = 0.2,
    time_column: Annotated[
        str | None, Option(metavar="COLUMN", help="For links: hold out the latest edges by this.")
    ] = None,
    k: Annotated[
        int,
        Option("-k", metavar="N", min=1, help="For links: where recall and NDCG cut a ranking."),
    ] = 20,
    seed: Annotated[int, _count("Of the weights, the samples and a drawn split.", least=0)] = 0,
    restart: Annotated[
        bool, Option("--restart", help="Discard OUTPUT.checkpoint, and do not resume.")
    ] = False,
    checkpoint_every: Annotated[
        float, Option(metavar="SECONDS", min=0, help="Between saves of OUTPUT.checkpoint.")
    ] = 10,
    device: flags.Device = "cpu",
    directed: flags.Directed = None,
    keep_repeats: flags.KeepRepeats = None,
    bipartite: flags.Bipartite = None,
    reverse: flags.Reverse = False,
    edge_columns: flags.EdgeColumns = None,
    weight_column: flags.WeightColumn = None,
    id_column: flags.IdColumn = None,
    label_column: Annotated[
        str | None,
        Option(
            metavar="COLUMNS", help="The label, never a feature; several for regress or multilabel."
        ),
    ] = None,
    missing_label: Annotated[
        str | None, Option(metavar="TEXT", help="The label that means none, such as unknown.")
    ] = None,
    feature_columns: flags.FeatureColumns = None,
    categories: flags.Categories = None,
    by_row: flags.ByRow = False,
    first_id: flags.FirstId = None,
    header: flags.Header = None,
    features_header: flags.FeaturesHeader = None,
    labels_header: Annotated[
        bool | None, Option("--labels-header/--no-labels-header", help="--header, for the labels.")
    ] = None,
    delimiter: flags.Delimiter = None,
    encoding: flags.Encoding = None,
    skip_rows: flags.SkipRows = None,
    quotes: flags.Quotes = True,
    decimal_comma: flags.DecimalComma = False,
) -> None:
    """Train a model of a graph's nodes or links. A killed run resumes when run again."""
    arguments = dict(locals())
    from longtail.workflows import torchrun
    from longtail.workflows.device import running_on
    from longtail.workflows.train.run import train
    from longtail.workflows.train.settings import LABEL_FLAGS, Settings, parse_fanouts

    arguments["fanouts"] = parse_fanouts(fanouts)
    sources = {name: context.get_parameter_source(name) for name in arguments}
    passed = {name for name, source in sources.items() if source and source.name != "DEFAULT"}
    if model != "sage" and "aggr" not in passed:
        arguments["aggr"] = None
    run: Callable[..., Any] = train
    settings: Settings
    if task == "links":
        from longtail.workflows.links.run import train_links
        from longtail.workflows.links.settings import LinkSettings

        run, settings = train_links, LinkSettings.of(arguments, passed)
    elif passed & {"k", "time_column"}:
        flag = "-k" if "k" in passed else "--time-column"
        raise ValueError(f"{flag} is for --task links, not {task}; leave it out")
    else:
        settings = Settings(**{name: arguments[name] for name in Settings.__dataclass_fields__})
    read_options = {name: arguments[name] for name in (*flags.READ_OPTIONS, *LABEL_FLAGS)}
    memory_advice = ["lower --hidden", "sample with a small --batch-size"]
    with running_on(device, memory_advice) as on, torchrun.joined(), progress() as report:
        outcome = run(
            edges, read_options, output, settings, plot=plot, restart=restart,
            checkpoint_seconds=checkpoint_every, report=report, on=on,
        )  # fmt: skip
    if outcome is None:
        return
    if json:
        print(outcome.to_json())
    else:
        print_metrics(outcome.metrics)
