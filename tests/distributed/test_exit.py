"""A rank aborts if one of gloo's threads is waiting for the GIL when Python shuts down.

These run in fresh interpreters: `launch` imports torch's modules early, and skips the shutdown.
"""

from distributed.ranks import LOOPBACK
from support import run_python

COMMAND = """
import weakref
from functools import partial

import torch
import torch.distributed as dist

from longtail.workflows import torchrun

alone = {"store": dist.HashStore(), "rank": 0, "world_size": 1}
dist.init_process_group = partial(dist.init_process_group, **alone)
with torchrun.joined():
    torch.optim.Adam([torch.ones(1)])  # The first one imports much of torch.distributed.
    group = weakref.ref(dist.group.WORLD)
print(group())
"""

SCRIPT = """
import sys
import time

import torch
import torch.distributed as dist

import longtail as lt

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
table = lt.distributed.ShardedEmbeddingBag(lt.Hasher(10), 4, device="meta")

# Keep the GIL from the thread that is left to free this tensor.
sys.setswitchinterval(1000)
dist.all_reduce(torch.ones(1 << 24), async_op=True)
until = time.monotonic() + 0.5
while time.monotonic() < until:
    pass
"""


def test_a_command_frees_its_group_and_so_ends_its_threads():
    launched = {"TORCHELASTIC_RUN_ID": "test", "RANK": "0", "WORLD_SIZE": "2"}
    assert run_python(COMMAND, env=LOOPBACK | launched).stdout.strip() == "None"


def test_a_script_exits_cleanly_straight_after_an_exchange():
    assert "terminate" not in run_python(SCRIPT, env=LOOPBACK).stderr
