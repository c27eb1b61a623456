from typing import Annotated

from typer import Option

from longtail.cli import flags
from longtail.cli.console import out, progress


def command(
    input: Annotated[
        str | None, Option(metavar="FILE", help="Run on your own values: a table or a .npy file.")
    ] = None,
    column: Annotated[
        str | None, Option(metavar="COLUMN", help="The values, if FILE has several columns.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Also draw a .png, .svg or .pdf.")
    ] = None,
    rounds: Annotated[int, Option(metavar="N", min=5, help="Timings of each case.")] = 101,
    device: Annotated[str, Option(metavar="NAME", help="cpu, cuda or one like cuda:1.")] = "cpu",
    header: flags.Header = None,
    delimiter: flags.Delimiter = None,
    encoding: flags.Encoding = None,
    skip_rows: flags.SkipRows = None,
    quotes: flags.Quotes = True,
    decimal_comma: flags.DecimalComma = False,
) -> None:
    """Time early return against predication, on log10 and j0."""
    from longtail.workflows.branches import batches, tables
    from longtail.workflows.branches.plot import save_plot
    from longtail.workflows.branches.study import run_study
    from longtail.workflows.figures import check_plot

    if plot is not None:
        check_plot(plot, [input] if input else [])
    if input is not None:
        from longtail.io.options import TextOptions
        from longtail.workflows.branches.values import read_values

        text = TextOptions(header, delimiter, encoding, skip_rows, quotes, decimal_comma)
        chosen = batches.batches_of(read_values(input, column, text))
    elif column is not None:
        raise ValueError("--column chooses from a file; give that with --input")
    else:
        chosen = batches.standard_batches()
    with progress() as report:
        study = run_study(chosen, rounds, report, device)
    if json:
        print(study.to_json())
    else:
        out.print(tables.render(study))
    if plot is not None:
        save_plot(study, plot)
    if wrong := sum(row.wrong for row in study.measurements):
        raise ValueError(f"{wrong:,} results were wrong, which is a bug in longtail")
