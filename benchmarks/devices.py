"""The bars of an H100, measured on the device that `--device` names."""

import torch

import longtail as lt
from benchmarks import harness, workloads
from benchmarks.harness import Result, optional, race
from longtail.runtime import dispatch
from longtail.workflows.doctor.examination import FAILED, examine


def run(scale: float = 1.0):
    with lt.use_backend(harness.backend()):
        yield from _run(dispatch.named(harness.device()), scale)


def _run(on, scale):
    for verdict in examine(on.name, harness.backend()):
        print(f"{verdict.operator}: {verdict.status}", flush=True)
        assert verdict.status != FAILED, verdict.detail
    size = round(2**28 * scale)
    ids = torch.randint(-(2**63), 2**63 - 1, (size,), device=on.device)
    seconds_per_byte = yield from _hashing(on, ids)
    del ids
    yield from _layer(on, workloads.products(scale).to(on.name), seconds_per_byte)


def _title(on):
    return f"{on.model}, in {harness.backend()}" if on.is_ascend else on.model


def _hashing(on, ids):
    hasher, copy = lt.Hasher(1 << 24), torch.empty_like(ids)
    slots = hasher(ids)
    assert (slots[:9999].cpu().numpy() == hasher(ids[:9999].cpu().numpy())).all()
    contenders = {"ours": lambda: hasher(ids, out=slots), "copy": lambda: copy.copy_(ids)}
    times = race(contenders, wait=on.synchronize)
    seconds_per_byte = times["copy"] / (2 * ids.nbytes)
    limit = seconds_per_byte * (ids.nbytes + slots.nbytes)
    work = f"fmix64 of {len(ids):,} ids on {_title(on)}"
    yield Result(work, times["ours"], "copy bandwidth", limit, bar=0.85, is_peer=False)
    return seconds_per_byte


def _layer(on, graph, seconds_per_byte):
    x = workloads.features(graph.num_nodes, 100).to(on.device)
    weight = workloads.features(100, 256).to(on.device)
    contenders = {"ours": lambda: lt.sage(graph, x, weight, reduce="gcn")}
    expected = contenders["ours"]()
    libraries = "torch's sparse and dense products" if on.is_ascend else "cuSPARSE and cuBLAS"
    for name, prepare in {libraries: _sparse, "PyG": _pyg}.items():
        with optional(name, NotImplementedError, torch.OutOfMemoryError):
            peer = prepare(graph, x, weight)
            torch.testing.assert_close(peer(), expected, rtol=1e-3, atol=1e-3)
            contenders[name] = peer
    del expected
    times = race(contenders, wait=on.synchronize)
    peaks = {name: on.peak_bytes(call) for name, call in contenders.items()}
    work = f"products, one `gcn` layer on {_title(on)}"
    for name in list(contenders)[1:]:
        yield Result(work, times["ours"], name, times[name], bar=1.5)
        yield Result(f"{work}, peak memory", peaks["ours"], name, peaks[name], bar=1, unit="B")
    limit = seconds_per_byte * graph.num_edges * x[0].nbytes
    against = "copy bandwidth, on the bytes gathered"
    yield Result(work, times["ours"], against, limit, bar=0.85, is_peer=False)


def _matrix(graph):
    """The adjacency matrix with 32-bit indices, and what `gcn` divides each row by."""
    indptr, indices = graph.indptr, graph.indices
    ones = torch.ones(graph.num_edges, device=indices.device)
    matrix = torch.sparse_csr_tensor(indptr.int(), indices, ones, (graph.num_nodes,) * 2)
    return matrix, (indptr.diff() + 1).float()[:, None]


def _sparse(graph, x, weight):
    """On CUDA this is cuSPARSE then cuBLAS, which is what DGL calls."""
    matrix, divisors = _matrix(graph)
    return lambda: torch.addmm(x, matrix, x).div_(divisors) @ weight


def _pyg(graph, x, weight):
    from torch_geometric.nn import SimpleConv

    (matrix, divisors), add_up = _matrix(graph), SimpleConv("sum")
    return lambda: add_up(x, matrix).add_(x).div_(divisors) @ weight
