from typing import Annotated

from typer import Option

from longtail.cli import flags
from longtail.cli.console import progress
from longtail.cli.inspect_tables import print_inspection


def command(
    files: flags.Tables,
    columns: Annotated[
        str | None,
        Option(
            "--columns", "-c", metavar="COLUMNS", help="Names, numbers or ranges. [default: all]"
        ),
    ] = None,
    slots: flags.Slots = None,
    budget: Annotated[
        float, Option(metavar="SHARE", help="Recommend slots for this share of ids to collide.")
    ] = 0.01,
    dim: Annotated[int, Option(metavar="N", min=1, help="Floats in a row of the table.")] = 64,
    top: Annotated[int, Option(metavar="N", min=0, help="How many hot ids to list.")] = 3,
    json: Annotated[bool, Option("--json", help="Print JSON, not tables.")] = False,
    plot: Annotated[str | None, Option(metavar="FILE", help="Draw a .png, .svg or .pdf.")] = None,
    recipe: flags.Recipe = None,
    seed: flags.HashSeed = None,
    per_field: flags.PerField = False,
    integers: flags.Integers = None,
    hasher: Annotated[
        str | None, Option(metavar="FILE", help="Measure a hasher that `hash` saved.")
    ] = None,
    bipartite: flags.Bipartite = None,
    header: flags.Header = None,
    delimiter: flags.Delimiter = None,
    encoding: flags.Encoding = None,
    skip_rows: flags.SkipRows = None,
    quotes: flags.Quotes = True,
) -> None:
    """Show how a file is read, describe its ids, and what hashing them would cost."""
    from longtail.io.options import TextOptions
    from longtail.workflows import inspect_plot
    from longtail.workflows.figures import check_plot
    from longtail.workflows.hash_flags import HashFlags
    from longtail.workflows.inspect import inspect_files

    if plot:
        check_plot(plot, files)
    count, counts = flags.slot_counts(slots)
    hash_flags = HashFlags(
        columns, (), count, recipe, seed, per_field, False, integers, hasher, counts
    )
    text = TextOptions(header, delimiter, encoding, skip_rows, quotes)
    with progress() as report:
        inspection = inspect_files(
            files, hash_flags, text=text, budget=budget, dim=dim, top=top, report=report,
            bipartite=bipartite,
        )  # fmt: skip
    if json:
        print(inspection.to_json())
    else:
        print_inspection(inspection)
    if plot:
        inspect_plot.plot(inspection, plot, files)
