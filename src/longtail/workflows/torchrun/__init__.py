"""What `train` and `embed` do differently when torchrun starts them on several ranks.

This module needs no torch, so that a single process can ask whether it is one.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager


def num_ranks() -> int:
    """WORLD_SIZE alone would not do: a scheduler may set it for every command of a job."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def has_peers() -> bool:
    return num_ranks() > 1


def is_rank_zero() -> bool:
    """Whether this is the process that reports and writes."""
    return not has_peers() or os.environ["RANK"] == "0"


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


@contextmanager
def joined() -> Iterator[None]:
    """Under torchrun, meet the other ranks for as long as a command runs, and share errors."""
    if not has_peers():
        yield
        return
    import torch.distributed as dist

    # Imported any later, as torch's optimizers would, this keeps the group in default arguments.
    # The group's threads would then outlive `destroy_process_group`, and can abort the exit.
    import torch.distributed.nn.functional  # noqa: F401

    from longtail.distributed.ranks import Ranks

    logger, is_ours = logging.getLogger("longtail"), not dist.is_initialized()
    level = logger.level
    try:
        if is_ours:
            with _stdout_to_stderr():  # Some builds of Gloo greet there, which would spoil --json.
                dist.init_process_group("gloo")
        if not is_rank_zero():
            logger.setLevel(logging.ERROR)
        with Ranks.of().reporting("a command"):
            yield
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise ConnectionError(
            f"rank {os.environ['RANK']} lost touch with the others: {error}"
        ) from error
    finally:
        logger.setLevel(level)
        if is_ours and dist.is_initialized():
            dist.destroy_process_group()
