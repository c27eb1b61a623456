"""A GAT and a GCN layer on a device, forward and backward, against PyG's with the same weights."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

import longtail as lt
from benchmarks import synthetic
from benchmarks.device_work import Bench
from benchmarks.harness import Result

WIDTH, HEADS = 128, 4
SHARE = 16  # On all of products, each of PyG's tensors of edges x features would take 32 GB.
_LEAST_SCALE = 2**-19  # Five nodes.


def _inputs_of_pyg(kind: str, edges: Tensor, nodes: int) -> dict[str, tuple[Tensor, ...]]:
    """Its loops and weights are made beforehand, as ours are kept with the graph."""
    from torch_geometric import utils
    from torch_geometric.nn.conv.gcn_conv import gcn_norm

    if kind == "GAT":
        return {"PyG": (utils.add_remaining_self_loops(edges, num_nodes=nodes)[0],)}
    edges, weights = gcn_norm(edges, num_nodes=nodes)
    matrix = utils.to_torch_csr_tensor(edges.flip(0), weights, nodes)
    return {"PyG": (edges, weights), "PyG on CSR": (matrix,)}


def step(bench: Bench, kind: str) -> Iterator[Result]:
    from torch_geometric import nn as pyg

    host, device = synthetic.products(max(bench.scale / SHARE, _LEAST_SCALE)), bench.on.device
    sizes = (WIDTH, WIDTH // HEADS, HEADS) if kind == "GAT" else (WIDTH, WIDTH)
    ours, theirs = (getattr(library, f"{kind}Conv")(*sizes).to(device) for library in (lt.nn, pyg))
    theirs.load_state_dict(ours.state_dict())
    theirs.add_self_loops = theirs.normalize = False
    x, gradient = bench.uniform(2, host.num_nodes, WIDTH)
    x.requires_grad_()

    def run(conv: torch.nn.Module, *edges: object) -> list[Tensor]:
        out = conv(x, *edges)
        wanted = [x, conv.lin.weight, *conv.parameters()]
        return [out.detach(), *torch.autograd.grad(out, wanted, gradient)[:2]]

    edges = torch.stack([torch.from_numpy(ids) for ids in synthetic.edges_of(host)])
    forms = _inputs_of_pyg(kind, edges.to(device).long(), host.num_nodes)
    calls = {peer: functools.partial(run, theirs, *inputs) for peer, inputs in forms.items()}
    calls["ours"] = functools.partial(run, ours, host.to(bench.on.name))
    for peer in forms:
        for found, expected in zip(calls["ours"](), calls[peer](), strict=True):
            assert (found - expected).norm() < 1e-3 * expected.norm(), f"{peer} disagrees"
    times, title = bench.race(calls), f"1/{SHARE} of products, a {kind} step"
    peer = min(forms, key=times.__getitem__)
    yield Result(title, times["ours"], peer, times[peer])
    peaks = [bench.on.peak_bytes(lambda who=who: calls[who]()[0]) for who in ("ours", peer)]
    yield Result(f"{title}, peak memory", peaks[0], peer, peaks[1], unit="B")
