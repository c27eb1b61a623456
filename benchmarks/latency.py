"""Small calls on one thread, as a served model makes them: medians and 99th percentiles."""

import gc
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import longtail as lt
from benchmarks import matmul, workloads
from benchmarks.harness import Result

NODE_COUNTS, EDGES_PER_NODE, WIDTH = (30, 1000, 3300), 4.5, 64
BAG, HASHER = 26, lt.Hasher(2**16)
INPUTS = 64  # How many different graphs, batches or requests take turns.
SECONDS, LEAST_CALLS = 1.5, 300  # A comparison runs until it has had both.
UNTIMED_CALLS = 2  # At the start of each turn.


class Contender(NamedTuple):
    call: Callable[[Any], Any]
    next_input: Callable[[], Any]  # Is not timed.

    def once(self) -> Any:
        return self.call(self.next_input())


class Latency(NamedTuple):
    median: float
    tail: float  # The 99th percentile.


def run() -> Iterator[Result]:
    for nodes in NODE_COUNTS:
        yield from sage_conv(nodes)
    with torch.no_grad():
        yield from bags(1, "One bag of 26 ids", numpy_bar=2)
        yield from bags(128, "128 bags of 26 ids", numpy_bar=1)
        yield from requests()
        yield from bessel()


def time_calls(contenders: Mapping[str, Contender], calls_a_turn: int = 100) -> dict[str, Latency]:
    """Time each call on its own. The contenders take short turns, as a machine's speed drifts."""
    samples: dict[str, list[int]] = {name: [] for name in contenders}
    clock = time.perf_counter_ns
    gc.collect()
    end = clock() + SECONDS * 1e9
    while clock() < end or min(map(len, samples.values())) < LEAST_CALLS:
        for name, (call, next_input) in contenders.items():
            inputs, times = [next_input() for _ in range(UNTIMED_CALLS + calls_a_turn)], []
            while inputs:
                began = clock()
                call(inputs.pop())  # So that freeing what was cached on the input is timed too.
                times.append(clock() - began)
            samples[name] += times[UNTIMED_CALLS:]
    return {name: Latency(*np.percentile(times, [50, 99]) / 1e9) for name, times in samples.items()}


def compare(
    work: str, ours: Latency, against: str, theirs: Latency, bar: float | None, is_peer: bool = True
) -> Result:
    tails = ours.tail, theirs.tail
    return Result(work, ours.median, against, theirs.median, bar, "µs", is_peer, tails)


def in_turn(call: Callable[[Any], Any], inputs: Sequence[Any]) -> Contender:
    return Contender(call, itertools.cycle(inputs).__next__)


def assert_agree(*contenders: Contender, count: int = INPUTS) -> None:
    for _ in range(count):
        first, *others = (contender.once() for contender in contenders)
        for other in others:
            expected = torch.from_numpy(first) if isinstance(first, np.ndarray) else first
            found = torch.from_numpy(other) if isinstance(other, np.ndarray) else other
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)


def sage_conv(nodes: int) -> Iterator[Result]:
    from torch_geometric.nn import SAGEConv

    torch.manual_seed(0)
    ours = lt.nn.SAGEConv(WIDTH, WIDTH)
    twins = {library: matmul.using(library, SAGEConv(WIDTH, WIDTH)) for library in matmul.LIBRARIES}
    for twin in twins.values():
        twin.load_state_dict(ours.state_dict())
    graphs = torch.randint(nodes, (INPUTS, 2, round(EDGES_PER_NODE * nodes))).unbind()
    x, gradient = torch.randn(nodes, WIDTH, requires_grad=True), torch.randn(nodes, WIDTH)

    def forward(layer: torch.nn.Module) -> Callable[[torch.Tensor], object]:
        return partial(layer, x.detach())

    def with_backward(layer: torch.nn.Module) -> Callable[[torch.Tensor], object]:
        leaves = [x, *(weight for _, weight in sorted(layer.named_parameters()))]
        return lambda edge_index: torch.autograd.grad(layer(x, edge_index), leaves, gradient)

    for passes, form in {"forward": forward, "forward and backward": with_backward}.items():
        # Each call gets a new tensor on new storage, so no cache of graphs can hit.
        contenders = {
            name: Contender(form(layer), map(torch.clone, itertools.cycle(graphs)).__next__)
            for name, layer in {"ours": ours, **twins}.items()
        }
        with torch.set_grad_enabled(form is with_backward):
            assert_agree(*contenders.values(), count=4)
            library = matmul.fastest(lambda name, forms=contenders: forms[name].once())
            finalists = {name: contenders[name] for name in ("ours", library)}
            times = time_calls(finalists, calls_a_turn=50 if nodes < 1000 else 20)
        work = f"`SAGEConv` on a new graph of {nodes:,} nodes, {passes}"
        yield compare(work, times["ours"], matmul.named("PyG", library), times[library], 1.5)


def bags(count: int, work: str, numpy_bar: float) -> Iterator[Result]:
    weight = workloads.features(HASHER.num_slots, WIDTH)
    table, ids = weight.numpy(), np.random.default_rng(0).zipf(1.1, (INPUTS, count, BAG))
    id_tensors, slots = torch.from_numpy(ids).unbind(), torch.from_numpy(HASHER(ids)).long()
    flat_slots, offsets = slots.flatten(1).unbind(), torch.arange(count) * BAG
    our_layer = lt.nn.HashedEmbeddingBag(HASHER, WIDTH, mode="sum")
    # One table for all: the first to read another would fill the cache for its rival.
    our_layer.weight.data = weight
    their_layer = torch.nn.EmbeddingBag.from_pretrained(weight, mode="sum")
    ours, theirs = lt.embedding_bag, functional.embedding_bag
    # torch gets flat slots and ready offsets: from a matrix it would make them in every call.
    contenders = {
        "NumPy": in_turn(lambda batch: ours(table, batch, hasher=HASHER, mode="sum"), list(ids)),
        "tensors": in_turn(
            lambda batch: ours(weight, batch, hasher=HASHER, mode="sum"), id_tensors
        ),
        "torch": in_turn(lambda batch: theirs(batch, weight, offsets, mode="sum"), flat_slots),
        "our layer": in_turn(lambda batch: our_layer(batch), id_tensors),
        "their layer": in_turn(lambda batch: their_layer(batch, offsets), flat_slots),
    }
    assert_agree(*contenders.values())
    times, work = time_calls(contenders), f"{work}, hashed and summed"
    peer = "`F.embedding_bag` on ready slots", times["torch"]
    yield compare(f"{work}, from NumPy", times["NumPy"], *peer, numpy_bar)
    yield compare(f"{work}, from tensors", times["tensors"], *peer, 1)
    peer = "`nn.EmbeddingBag` on ready slots", times["their layer"]
    yield compare(f"{work}, by a layer", times["our layer"], *peer, None)


def requests() -> Iterator[Result]:
    fields = [f"C{number + 1}" for number in range(BAG)]
    layer = lt.nn.HashedEmbeddingBag(HASHER, WIDTH, mode="sum", fields=fields)
    with tempfile.TemporaryDirectory() as folder:
        lt.save_model({"bag": layer}, path := Path(folder) / "model.safetensors")
        served = lt.load_model(path)["bag"]
    codes = np.random.default_rng(0).integers(2**32, size=(INPUTS, BAG)).tolist()
    texts = [[f"{code:08x}" for code in row] for row in codes]
    integers = [lt.as_ids(row).tolist() for row in texts]  # So that the outputs are equal.

    def by_name(row: list[Any]) -> dict[str, list[Any]]:
        return {field: [value] for field, value in zip(fields, row, strict=True)}

    forms = {
        "text lists": [[row] for row in texts],
        "text dict": [by_name(row) for row in texts],
        "a list of lists": [[row] for row in integers],
        "an int64 array": [np.array([row], np.int64) for row in integers],
        "a dict of lists": [by_name(row) for row in integers],
    }
    contenders = {name: in_turn(served, inputs) for name, inputs in forms.items()}
    assert_agree(*contenders.values())
    times = time_calls(contenders, calls_a_turn=50)
    for ours, container, other in (
        ("text lists", "a list of lists", "a list of lists"),
        ("text lists", "a list of lists", "an int64 array"),
        ("text dict", "a dict of lists", "a dict of lists"),
    ):
        work = f"One request of 26 text fields to a loaded model, in {container}"
        yield compare(work, times[ours], f"integers in {other}", times[other], 1 / 3, is_peer=False)


def bessel() -> Iterator[Result]:
    values = 20 * workloads.features(INPUTS, 8)
    contenders = {
        "a tensor": in_turn(lt.special.j0, values.unbind()),
        "NumPy": in_turn(lt.special.j0, list(values.numpy())),
        "torch": in_turn(torch.special.bessel_j0, values.unbind()),
    }
    assert_agree(*contenders.values())
    times = time_calls(contenders)
    peer = "`torch.special.bessel_j0`", times.pop("torch")
    for source, ours in times.items():
        yield compare(f"`j0` of 8 float32 values, from {source}", ours, *peer, 1 / 4)
