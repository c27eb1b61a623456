from typing import Annotated

from typer import Option

from longtail.cli import flags
from longtail.cli.console import progress
from longtail.cli.startup import importing


def command(
    files: flags.Tables,
    columns: Annotated[
        str | None,
        Option("--columns", "-c", metavar="COLUMNS", help="Names, numbers or ranges: id,3,15-40."),
    ] = None,
    slots: flags.Slots = None,
    output: Annotated[
        str,
        Option("--output", "-o", metavar="FILE", help="- is standard output."),
    ] = "-",
    recipe: flags.Recipe = None,
    seed: flags.HashSeed = None,
    per_field: flags.PerField = False,
    cross: Annotated[
        list[str] | None,
        Option(metavar="COLUMNS", help="Add one slot for these columns together. Repeatable."),
    ] = None,
    fingerprints: Annotated[
        bool, Option("--fingerprints", help="Add a 16-bit fingerprint for each column.")
    ] = False,
    integers: flags.Integers = None,
    hasher: Annotated[
        str | None, Option(metavar="FILE", help="Reuse the hasher and columns of an earlier run.")
    ] = None,
    save_hasher: Annotated[
        str | None, Option(metavar="FILE", help="[default: OUTPUT.hasher.json]")
    ] = None,
    format: Annotated[
        str | None, Option(metavar="NAME", help="csv, tsv, parquet or arrow. [default: by suffix]")
    ] = None,
    formula_guard: flags.FormulaGuard = True,
    header: flags.Header = None,
    delimiter: flags.Delimiter = None,
    encoding: flags.Encoding = None,
    skip_rows: flags.SkipRows = None,
    quotes: flags.Quotes = True,
) -> None:
    """Replace a table's ids by slots. Other columns pass through."""
    with importing():
        from longtail.io.options import TextOptions
        from longtail.workflows.hash import hash_files
        from longtail.workflows.hash_flags import HashFlags

    count, counts = flags.slot_counts(slots)
    hash_flags = HashFlags(
        columns, cross or (), count, recipe, seed, per_field, fingerprints, integers, hasher, counts
    )
    with progress(output) as report:
        hash_files(
            files, output, hash_flags,
            text=TextOptions(header, delimiter, encoding, skip_rows, quotes), format=format,
            save_hasher=save_hasher, guard_formulas=formula_guard, report=report,
        )  # fmt: skip
