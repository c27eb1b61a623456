"""Each rank reads the files itself, so the ranks check that they have read the same."""

from typing import Any

from longtail.distributed.ranks import Ranks


def check_same(ranks: Ranks, facts: dict[str, Any]) -> None:
    everyone = ranks.gather(facts)
    for rank, theirs in enumerate(everyone):
        if differing := [name for name, value in everyone[0].items() if theirs[name] != value]:
            raise ValueError(
                f"ranks 0 and {rank} differ in {', '.join(differing)}; give every rank the same "
                "flags, and keep the inputs and the output on a file system that they share"
            )
