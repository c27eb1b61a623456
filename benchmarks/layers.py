"""A GAT and a GCN layer on the real graphs, forward and backward: 128 inputs to 128 outputs."""

import copy
import ctypes
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_remaining_self_loops, to_torch_csr_tensor

import longtail as lt
from benchmarks import limits, matmul, workloads
from benchmarks.harness import Result, peak_bytes, race, start_peak
from benchmarks.processes import apart
from longtail.pyg import accelerate

WIDTH = 128
GAT_SIZES = WIDTH, 32, 4  # Inputs, a head's width, heads.
GRAPHS = ("tolokers", "musae_facebook")
OURS, PYG, DGL, BAG = "ours", "PyG", "DGL", "`F.embedding_bag` and matmul"
ACCELERATED = "after `accelerate`"
BARS = {"GAT": {PYG: 10, DGL: 3}, "GCN": {PYG: 1.3, DGL: 1.3, BAG: None}}

# A module with its parameters, and a call of it on the features.
Form = tuple[torch.nn.Module, Callable[[Tensor], Tensor]]


class Forms:
    """One layer's weights in each library. The peers' graphs have their loops added beforehand."""

    def __init__(self, kind: str, graph: lt.Graph) -> None:
        torch.manual_seed(0)
        self.kind, self.graph, self.nodes = kind, graph, graph.num_nodes
        self.conv = pyg.GATConv(*GAT_SIZES) if kind == "GAT" else pyg.GCNConv(WIDTH, WIDTH)
        self.edges = torch.stack([torch.tensor(ids).long() for ids in workloads.edges_of(graph)])
        self.looped = add_remaining_self_loops(self.edges, num_nodes=self.nodes)[0]

    def of(self, contender: str, library: str = matmul.TORCH) -> Form:
        if contender == OURS:
            own = lt.nn.GATConv(*GAT_SIZES) if self.kind == "GAT" else lt.nn.GCNConv(WIDTH, WIDTH)
            own.load_state_dict(self.conv.state_dict())
            return own, lambda x: own(x, self.graph)
        if contender == ACCELERATED:
            conv = accelerate(copy.deepcopy(self.conv))
            return conv, lambda x: conv(x, self.edges)
        module, call = {PYG: self._pyg, DGL: self._dgl, BAG: self._bag}[contender]()
        return matmul.using(library, module), call

    def _normalized(self) -> Tensor:
        edges, weights = gcn_norm(self.edges, num_nodes=self.nodes)
        return to_torch_csr_tensor(edges.flip(0), weights, self.nodes)

    def _linear(self) -> torch.nn.Linear:
        linear = torch.nn.Linear(WIDTH, WIDTH)
        linear.load_state_dict({"weight": self.conv.lin.weight, "bias": self.conv.bias})
        return linear

    def _pyg(self) -> Form:
        conv = copy.deepcopy(self.conv)
        conv.add_self_loops = conv.normalize = False
        edges = self.looped if self.kind == "GAT" else self._normalized()
        return conv, lambda x: conv(x, edges)

    def _dgl(self) -> Form:
        dgl, by_destination = workloads.import_dgl(), self.looped[1].argsort(stable=True)
        layers, graph = dgl.nn, dgl.graph(tuple(self.looped[:, by_destination].int()))
        graph.create_formats_()
        if self.kind == "GCN":  # Its own order, with a product whose library can be chosen.
            gather = layers.GraphConv(
                WIDTH, WIDTH, weight=False, bias=False, allow_zero_in_degree=True
            )
            linear = self._linear()
            return linear, lambda x: linear(gather(graph, x))
        conv, own = layers.GATConv(*GAT_SIZES, allow_zero_in_degree=True), self.conv
        names = {"fc.weight": own.lin.weight, "attn_l": own.att_src, "attn_r": own.att_dst}
        conv.load_state_dict(names | {"bias": own.bias})
        return conv, lambda x: conv(graph, x).flatten(1)

    def _bag(self) -> Form:
        matrix, linear = self._normalized(), self._linear()
        ids, offsets = matrix.col_indices().int(), matrix.crow_indices().int()
        options = {
            "mode": "sum",
            "per_sample_weights": matrix.values(),
            "include_last_offset": True,
        }
        return linear, lambda x: linear(functional.embedding_bag(ids, x, offsets, **options))


def step_of(form: Form, x: Tensor, gradient: Tensor) -> Callable[[], list[Tensor]]:
    """The output, and the gradients of the weight matrix and of `x`, if it needs one."""
    module, call = form
    wanted = [x] * x.requires_grad + sorted(module.parameters(), key=Tensor.numel, reverse=True)

    def step() -> list[Tensor]:
        out = call(x)
        return [out.detach(), *torch.autograd.grad(out, wanted, gradient)[: 1 + x.requires_grad]]

    return step


def inputs_for(graph: lt.Graph, is_hidden: bool) -> tuple[Tensor, Tensor]:
    x, gradient = (workloads.features(graph.num_nodes, WIDTH, seed) for seed in (0, 1))
    return x.requires_grad_(is_hidden), gradient


def timed(kind: str, name: str, is_hidden: bool, suffix: str = "") -> list[Result]:
    """With a `suffix` the rows are another form of the peers, and have no bars."""
    graph = workloads.real_graph(name)
    forms, inputs = Forms(kind, graph), inputs_for(graph, is_hidden)
    peers = [peer for peer in BARS[kind] if not (suffix and (kind, peer) == ("GAT", PYG))]

    def trial(library: str) -> None:
        linear = matmul.using(library, torch.nn.Linear(WIDTH, WIDTH))
        step_of((linear, linear), *inputs)()

    # A product is too small a part of a peer's GAT to choose its library by the whole.
    libraries = (matmul.fastest(trial),) if kind == "GAT" else matmul.LIBRARIES
    names = {peer: {matmul.named(peer, by) + suffix: by for by in libraries} for peer in peers}
    steps = {ours: step_of(forms.of(ours), *inputs) for ours in (OURS, ACCELERATED)} | {
        form: step_of(forms.of(peer, by), *inputs)
        for peer in peers
        for form, by in names[peer].items()
    }
    expected = steps[OURS]()

    def check(form: str, found: list[Tensor]) -> None:
        for theirs, ours in zip(found, expected, strict=True) if form in steps else ():
            assert (theirs - ours).norm() < 1e-3 * ours.norm(), f"{form} disagrees"

    # The passes that no form can do without: a gather for each product over the edges.
    gathers = 3 if kind == "GAT" else 1 + is_hidden
    gather = limits.row_gather(graph.indices, inputs[0].detach().numpy())
    products = limits.multiply_adds((2 + is_hidden) * graph.num_nodes * WIDTH**2)
    limit = {"limit": lambda: [products(), *(gather() for _ in range(gathers))]}
    times = race(steps | limit, rounds=3 if kind == "GAT" else 7, turn=0.15, check=check)
    work, results = f"{kind}, {name}, {'hidden' if is_hidden else 'first'} layer", []
    for peer in peers:
        best = min(names[peer], key=times.__getitem__)
        bar = None if suffix else BARS[kind][peer]
        results.append(Result(work, times[OURS], best, times[best], bar))
    if suffix:
        return results
    fastest = min((r for r in results if r.bar), key=lambda result: result.theirs)
    results.append(replace(fastest, work=f"{work}, {ACCELERATED}", ours=times[ACCELERATED]))
    alone = "its gathers and multiply-adds alone", times["limit"]
    return [*results, Result(work, times[OURS], *alone, is_peer=False)]


def memory(contender: str, name: str) -> int:
    """What two steps add to the process at most, with what we keep of the graph."""
    graph = workloads.real_graph(name)
    small = workloads.star(5000)  # Its steps load the code, a hub's too.
    step_of(Forms("GAT", small).of(contender), *inputs_for(small, True))()
    step = step_of(Forms("GAT", graph).of(contender), *inputs_for(graph, True))
    ctypes.CDLL(None).malloc_trim(0)  # Or the steps would reuse what is free, unseen.
    before = start_peak()
    step()
    step()
    return peak_bytes() - before


def on_new_graphs(nodes: int) -> list[Result]:
    """As for batches of small graphs: nothing that is kept of a graph is used again."""
    torch.manual_seed(0)
    x, gradient = torch.randn(nodes, 64, requires_grad=True), torch.randn(nodes, 64)
    edges, results = torch.randint(nodes, (2, round(4.5 * nodes))), []
    convs = pyg.GCNConv(64, 64), pyg.GATConv(64, 16, 4), pyg.GINConv(pyg.MLP([64] * 3, norm=None))
    for conv in convs:
        steps = {
            name: step_of((form, lambda x, form=form: form(x, edges.clone())), x, gradient)
            for name, form in ((OURS, accelerate(copy.deepcopy(conv))), (PYG, conv))
        }
        torch.testing.assert_close(steps[OURS](), steps[PYG](), rtol=1e-3, atol=1e-3)
        work, times = f"{type(conv).__name__[:3]}, a new graph of {nodes:,} nodes", race(steps)
        results.append(Result(work, times[OURS], matmul.named(PYG, matmul.TORCH), times[PYG]))
    return results


def run() -> Iterator[Result]:
    for kind in BARS:
        for name in GRAPHS:
            yield from timed(kind, name, False)
            yield from timed(kind, name, True)
            yield from apart(timed, kind, name, True, ", huge pages", huge_pages=True)
    for name in GRAPHS:
        ours, work = apart(memory, ACCELERATED, name), f"GAT, {name}: peak memory"
        for peer, bar in ((PYG, 5), (DGL, None)):
            yield Result(work, ours, peer, apart(memory, peer, name), bar, "B")
    for nodes in (30, 3300):
        yield from apart(on_new_graphs, nodes, threads=1)
