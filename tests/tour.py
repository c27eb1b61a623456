"""Public calls that between them launch every kernel, and every branch within one."""

import re
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import longtail as lt
from graphs import random_edges, with_own_rows
from longtail.backends.triton.shapes import PREDICTED
from longtail.embedding import rules
from longtail.runtime.backend import Rates
from simulation import Recording

NVIDIAS_ALONE = {"find_slots", "count_rows", "place_rows", "add_chunks", "add_rows", "scan_spans"}


def kernel_names():
    """The package's kernels: those of its Triton functions that no other one calls."""
    sources = [path.read_text() for path in Path(lt.__file__).parent.glob("backends/triton/*.py")]
    everything = "".join(source for source in sources if "@triton.jit" in source)
    names = re.findall(r"@triton\.jit.*\ndef (\w+)", everything)
    return {name for name in names if len(re.findall(rf"\b{name}\(", everything)) == 1}


def launches(chip=None):
    """The distinct `(kernel, blocks, arguments, constants and options)` of the tour."""
    with Recording.like(chip).installed() as on:
        if not chip:  # A record may choose the kernel where the prediction does not.
            fused = PREDICTED["wide TF32 layer"]
            on.shapes.update({name: shape or fused for name, shape in on.shapes.items()})
        for part in (_hashing, _graphs, _attention, _retrieval, _embeddings):
            part(on)
    return _distinct(on.launches)


def launches_of_contenders(decision, scale=2**-10):
    """What `make check-gpu` launches to choose one of the shapes."""
    from benchmarks import device_work
    from benchmarks.device_check.contenders import CONTENDERS, calls

    with (
        Recording.like().installed() as on,
        mock.patch.object(device_work, "check"),  # Nothing has run.
    ):
        for shape in CONTENDERS[decision]:
            on.shapes[decision] = shape
            list(calls(device_work.Bench(on, scale), decision))
    return _distinct(on.launches)


def _distinct(launches):
    return {describe(launch): launch for launch in launches}


def describe(launch):
    kernel, _, args, named = launch
    types = [str(a.dtype)[6:] if torch.is_tensor(a) else "-" if a is None else "n" for a in args]
    constants = [f"{name}={value}" for name, value in named.items() if name.isupper()]
    constants.insert(0, f"warps={named.get('num_warps')}")
    return f"{kernel.__name__}({' '.join(types)}; {' '.join(constants)})"


def _hashing(on):
    ids = torch.arange((1 << 20) + 3)
    lt.Hasher(1 << 24)(ids)
    lt.Hasher(10**6 + 3).with_fingerprints(ids)
    lt.Hasher(10**12, recipe="xxh64").cross(ids, ids)
    lt.Hasher(10**6, recipe="murmur3").with_fingerprints(ids.int())
    lt.Hasher(1 << 20, recipe="murmur3").with_signs(ids.to(torch.uint32))
    lt.Hasher(10**12).cross(ids.int(), ids)


def _leaf(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype, requires_grad=True)


def _graphs(on):
    nodes, edges = 200, 2400
    with_hub = lt.Graph.from_edges(*random_edges(nodes, nodes, edges, hub=400), num_nodes=nodes)
    even = lt.Graph.from_edges(np.arange(edges) % nodes, np.arange(edges) // 12)
    rooted = with_own_rows(even, np.arange(nodes)).to(on.name)
    with_hub, even = with_hub.to(on.name), even.to(on.name)
    lt.aggregate(with_hub, _leaf(nodes, 100))
    lt.aggregate(even, _leaf(nodes, 64), reduce="max", edge_weights=_leaf(edges)).sum().backward()
    lt.aggregate(rooted, _leaf(nodes, 5000, dtype=torch.bfloat16), reduce="gcn")
    if not on.is_ascend:
        lt.aggregate(even, _leaf(nodes, 7, dtype=torch.float64), reduce="min")
    lt.sage(with_hub, _leaf(nodes, 100), _leaf(100, 256), reduce="gcn")
    for dtype, inputs, outputs in [(torch.float32, 128, 128), (torch.float16, 128, 47)]:
        x, bias = _leaf(nodes, inputs, dtype=dtype), _leaf(outputs, dtype=dtype)
        weight = _leaf(inputs, outputs, dtype=dtype)
        lt.sage(even, x, weight, self_weight=weight, bias=bias, activation="relu")
    with mock.patch.object(Recording, "allows_tf32", return_value=True):
        lt.sage(even, _leaf(nodes, 100), _leaf(100, 256), reduce="gcn")
        if not on.is_ascend:
            weight = _leaf(128, 128)
            lt.sage(even, _leaf(nodes, 128), weight, self_weight=weight, bias=_leaf(128))
            x, weight = _leaf(nodes, 100).bfloat16(), _leaf(100, 256).bfloat16()
            lt.sage(even, x, weight, self_weight=weight)
    x, weight = _leaf(nodes, 127), _leaf(127, 47)
    lt.sage(rooted, x, weight, self_weight=weight, reduce="max", edge_weights=_leaf(edges))


def _attention(on):
    def attend(graph, heads, width, dtype=torch.float32, **options):
        scores = _leaf(graph.num_nodes, heads, dtype=dtype)
        x = _leaf(graph.num_nodes, heads, width, dtype=dtype)
        return lt.attention(graph.to(on.name), x, scores, scores, **options)

    with_hub = lt.Graph.from_edges(*random_edges(200, 200, 2400, hub=400), num_nodes=200)
    even = lt.Graph.from_edges(np.arange(2400) % 200, np.arange(2400) // 12)
    attend(with_hub, 4, 64, dropout=0.5, seed=0)
    attend(even, 4, 64, dropout=0.5, seed=0).sum().backward()
    attend(even, 3, 5000, torch.bfloat16)
    if not on.is_ascend:
        attend(even, 3, 7, torch.float64)


def _retrieval(on):
    """The search is torch's operators, and its gradient a weighted gather."""
    lt.top_k(_leaf(12, 64), _leaf(30, 64), 12)[1].sum().backward()


def _embeddings(on):
    ids = torch.arange(26 * 64).view(64, 26)
    out = lt.nn.HashedEmbeddingBag(lt.Hasher(1000), 64, fields=26, padding_id=0)(ids)
    if not on.is_ascend:
        out.sum().backward()
    table = torch.zeros(1024, 24, dtype=torch.float16)
    lt.embedding_bag(table, ids, hasher=lt.Hasher(1024, recipe="xxh64"), mode="sum")
    lt.embedding_bag(table, ids.int() % 7, mode="max", per_sample_weights=torch.ones(64, 26))
    for optimizer, options, width in [
        (lt.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}, 64),
        (lt.optim.Adagrad, {}, 24),
        (lt.optim.RowwiseAdagrad, {}, 64),
        (lt.optim.AdamW, {}, 5000),
    ]:
        weight = _leaf(50, width)
        weight.grad = torch.ones(50, width).to_sparse(1)
        optimizer([weight], **options).step()
    for rule, dtype, width, state in [
        (rules.ADAMW, torch.float16, 5000, [torch.zeros(50, 5000)] * 2),
        (rules.ROWWISE_ADAGRAD, torch.bfloat16, 64, [torch.zeros(50)]),
    ]:
        weight, rates = torch.zeros(50, width, dtype=dtype), Rates(1.0, rounding_key=2**31)
        on.update_rows(rule, rates, weight, torch.arange(50), weight, state)
    if not on.is_ascend:
        weight = _leaf(50, 3, dtype=torch.float64)
        weight.grad = torch.ones_like(weight)
        lt.optim.AdamW([weight]).step()
