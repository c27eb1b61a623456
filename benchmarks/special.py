"""j0, j1 and log10 against torch, and against a copy of the same bytes."""

from collections.abc import Iterator

import numpy as np
import torch

import longtail as lt
from benchmarks.harness import Result, race

SIZE = 1 << 22
PEERS = {"j0": torch.special.bessel_j0, "j1": torch.special.bessel_j1, "log10": torch.log10}
# Function, type, the inputs' range, and the bar.
WORK = (
    ("j0", torch.float32, (-100, 100), 7),
    ("j0", torch.float32, (-8, 8), 10),
    ("j1", torch.float32, (-100, 100), None),
    ("log10", torch.float16, (0, 1000), 2.5),
    ("log10", torch.bfloat16, (0, 1000), None),
    ("log10", torch.float32, (0, 1000), None),
)


def run() -> Iterator[Result]:
    for name, dtype, (low, high), bar in WORK:
        x = torch.from_numpy(np.random.default_rng(0).uniform(low, high, SIZE)).to(dtype)
        yield from _compare(name, x, f"{low} to {high}", bar)


def _compare(name: str, x: torch.Tensor, span: str, bar: float | None) -> Iterator[Result]:
    ours, theirs = getattr(lt.special, name), PEERS[name]
    out = torch.empty_like(x)
    torch.testing.assert_close(ours(x), theirs(x), rtol=2 * torch.finfo(x.dtype).eps, atol=1e-5)
    # Both write into `out`, so that neither is charged for page faults.
    seconds = race(
        {
            "ours": lambda: ours(x, out=out),
            "torch": lambda: theirs(x, out=out),
            "copy": lambda: out.copy_(x),
        }
    )
    work = f"{name}, 2^22 {str(x.dtype).removeprefix('torch.')} from {span}"
    peer = "torch.log10" if name == "log10" else f"torch.special.bessel_{name}"
    yield Result(work, seconds["ours"], peer, seconds["torch"], bar)
    yield Result(work, seconds["ours"], "a copy", seconds["copy"], is_peer=False)
