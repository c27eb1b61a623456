"""`longtail warm`."""

from typing import Annotated

from typer import Argument, Option

from longtail.cli.console import out, plain


def command(
    model: Annotated[str, Argument(metavar="MODEL", help="A saved model.")],
    max_size: Annotated[
        int, Option(min=4, help="The most ids for one layer, or nodes, in a request.")
    ] = 100_000,
    mmap: Annotated[
        bool, Option("--mmap", help="Map the model, as load_model(mmap=True) does.")
    ] = False,
) -> None:
    """Compile all that a saved model's requests need, so that a service compiles nothing."""
    from longtail.runtime import host
    from longtail.workflows.warm.run import warm

    folder = warm(model, max_size, mmap)
    count = len(list(folder.glob("*.o")))
    out.print(plain(f"{count:,} kernels for {host.CPU} are in {folder}"), soft_wrap=True)
    if not host.IS_PORTABLE:
        out.print(
            "They serve only this model of processor. For others, set NUMBA_CPU_NAME to "
            f"{'generic' if host.IS_ARM else 'x86-64-v3'} here and in the service.",
            soft_wrap=True,
        )
