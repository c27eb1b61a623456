"""Training steps and sampling, against DGL and PyG.

Every contender trains the same model from the same weights with fused Adam. The larger races run
in processes of their own: peak memory belongs to a process, and so does torch's choice of pages.
"""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from torch.nn import functional

import longtail as lt
from benchmarks import matmul, real_data, workloads
from benchmarks.harness import Result, optional, peak_bytes, race, start_peak
from benchmarks.processes import apart

WIDTHS = (100, 256, 256, 47)  # ogbn-products has 100 features and 47 classes.
FANOUTS, SEEDS = [15, 10, 5], 1024
HUGE = " with `THP_MEM_ALLOC_ENABLE=1`"


class DGLModel(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        conv = workloads.import_dgl().nn.SAGEConv
        self.layers = torch.nn.ModuleList(
            conv(*pair, "mean") for pair in itertools.pairwise(WIDTHS)
        )

    def forward(self, x, graphs):
        graphs = graphs if isinstance(graphs, list) else [graphs] * len(self.layers)
        for layer, graph in zip(self.layers, graphs, strict=True):
            x = layer(graph, x)
            x = x if layer is self.layers[-1] else x.relu_()
        return x


def products_model(contender: str, library: str = matmul.TORCH) -> torch.nn.Module:
    """The same weights in each contender's model. A peer multiplies matrices with `library`."""
    sizes = WIDTHS[0], WIDTHS[1], len(WIDTHS) - 1, WIDTHS[-1]
    torch.manual_seed(0)
    ours = lt.nn.GraphSAGE(*sizes)
    if contender == "longtail":
        return ours
    if contender == "PyG":
        return pyg_twin(ours, library)
    theirs = DGLModel()
    # The converter only renames, so its values are DGL's own tensors.
    for name, weight in lt.nn.from_dgl_state_dict(
        theirs.state_dict(), rename={"layers": "convs"}
    ).items():
        weight.copy_(ours.state_dict()[name])
    return matmul.using(library, theirs)


def pyg_twin(ours: lt.nn.GraphSAGE, library: str) -> torch.nn.Module:
    from torch_geometric.nn import GraphSAGE

    sizes = ours.in_channels, ours.hidden_channels, ours.num_layers, ours.out_channels
    theirs = GraphSAGE(*sizes, ours.dropout, torch.nn.ReLU(inplace=True))
    theirs.load_state_dict(ours.state_dict())
    return matmul.using(library, theirs)


def trainer(model: torch.nn.Module, rows: torch.Tensor | slice = slice(None)) -> Callable:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003, fused=True)

    def step(x, graph, labels) -> float:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x, graph)[rows], labels[rows])
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def products_data(path: Path) -> tuple[lt.Graph, torch.Tensor, torch.Tensor]:
    graph = lt.Graph.load(path)
    x = workloads.features(graph.num_nodes, WIDTHS[0])
    return graph, x, x[:, : WIDTHS[-1]].argmax(1)


def products_seconds(rows: list[int], passes: list[int]) -> float:
    """The time of a step's matrix products alone, at the rate of BLAS on operands in the cache."""
    a = torch.ones(1024, 1024)
    products = {library: partial(matmul.product, library, a, a) for library in matmul.LIBRARIES}
    times = race(products, rounds=3, turn=0.2)
    shapes = zip(rows, passes, itertools.pairwise(WIDTHS), strict=True)
    # Each layer has two weights.
    return sum(2 * n * count * i * o for n, count, (i, o) in shapes) * min(times.values()) / 1024**3


def as_graph_of(contender: str, graph: lt.Graph):
    if contender == "DGL":
        theirs = workloads.dgl_graph(graph).formats(["csr", "csc"])
        theirs.create_formats_()
        return theirs
    # With 32-bit indices torch's sparse product gives wrong gradients on a graph this large.
    return workloads.torch_csr(graph, torch.int64) if contender == "PyG" else graph


def full_batch_library() -> str:
    """The fastest at the model's linear layers, forward and backward. Whole steps take too long."""
    x = workloads.features(matmul.TRIAL_ROWS, WIDTHS[0])
    gradient = workloads.features(matmul.TRIAL_ROWS, WIDTHS[-1])

    def trial(library: str) -> None:
        layers = itertools.starmap(torch.nn.Linear, itertools.pairwise(WIDTHS))
        matmul.using(library, torch.nn.Sequential(*layers))(x).backward(gradient)

    return matmul.fastest(trial)


def full_batch_step(
    contender: str, path: Path, library: str = matmul.TORCH
) -> tuple[float, int, list[float]]:
    """One step's seconds, the process's peak memory during it, and its loss and gradient norm."""
    graph, x, labels = products_data(path)
    graph = as_graph_of(contender, graph)
    # Warm on the whole graph, with another model so that the timed step starts from equal weights.
    trainer(products_model(contender, library))(x, graph, labels)
    model = products_model(contender, library)
    step = trainer(model)
    start_peak()
    began = time.perf_counter()
    loss = step(x, graph, labels)
    seconds = time.perf_counter() - began
    peak = peak_bytes()
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters()])
    return seconds, peak, [loss, norm.item()]


def full_batch(folder: Path, scale: float = 0.25) -> Iterator[Result]:
    graph, path = workloads.products(scale), folder / "quarter.safetensors"
    graph.save(path)
    work = "Full-batch step, a quarter of products"
    libraries = {huge: apart(full_batch_library, huge_pages=huge) for huge in (False, True)}
    ours, our_peak, our_outcome = apart(full_batch_step, "longtail", path)
    for peer, bar in (("DGL", 1.7), ("PyG", 2.5)):
        for huge_pages, library in libraries.items():
            name = matmul.named("PyG on CSR" if peer == "PyG" else peer, library)
            seconds, peak, outcome = apart(
                full_batch_step, peer, path, library, huge_pages=huge_pages
            )
            np.testing.assert_allclose(outcome, our_outcome, rtol=1e-3)
            if huge_pages:
                yield Result(work, ours, name + HUGE, seconds)
            else:
                yield Result(work, ours, name, seconds, bar)
                memory_bar = 1 / 0.8 if peer == "DGL" else None
                yield Result(f"{work}: peak memory", our_peak, name, peak, memory_bar, "B")
    limit = products_seconds([graph.num_nodes] * 3, [2, 3, 3])
    yield Result(work, ours, "its matrix products alone", limit, is_peer=False)


def dgl_samplers(graph: lt.Graph) -> dict[str, Callable]:
    """DGL's sampler in each of its forms. It lists fan-outs from the input layer."""
    dgl, forms = workloads.import_dgl(), {}
    narrow, wide = (workloads.dgl_graph(graph, kind) for kind in (torch.int32, torch.int64))
    # Its fused sampler gives wrong blocks on a 32-bit graph.
    for theirs, fused in ((narrow, False), (wide, False), (wide, True)):
        sampler = dgl.dataloading.NeighborSampler(FANOUTS[::-1], fused=fused)
        forms[f"{theirs.idtype} {fused=}"] = lambda nodes, g=theirs, s=sampler: s.sample_blocks(
            g, nodes.to(g.idtype)
        )
    return forms


def as_dgl_blocks(blocks: list) -> list:
    create = workloads.import_dgl().create_block
    return [
        create(
            tuple(map(torch.tensor, workloads.edges_of(block.graph))),
            len(block.sources),
            block.num_destinations,
        )
        for block in blocks
    ]


def sampled_races(path: Path) -> tuple[dict[str, float], dict[str, float], list[int]]:
    """The times of sampling and of a whole step, and each layer's destinations."""
    graph, x, labels = products_data(path)
    order = torch.randperm(graph.num_nodes, generator=torch.Generator().manual_seed(0))
    batches = itertools.cycle(order.split(SEEDS)[:-1])
    sampler, forms = lt.NeighborSampler(graph, FANOUTS), dgl_samplers(graph)
    times = race({name: lambda s=s: s(next(batches)) for name, s in forms.items()}, rounds=3)
    dgl_sample = forms[min(times, key=times.get)]
    ours = trainer(products_model("longtail"))
    theirs = {
        matmul.named("DGL", library): trainer(products_model("DGL", library))
        for library in matmul.LIBRARIES
    }

    nodes = next(batches)
    blocks = sampler.sample(nodes)
    sizes = [(len(block.sources), block.graph.num_edges) for block in blocks]
    their_sizes = [(block.num_src_nodes(), block.num_edges()) for block in dgl_sample(nodes)[2]]
    np.testing.assert_allclose(sizes, their_sizes, rtol=0.03)
    same_batch = x[blocks[0].sources], as_dgl_blocks(blocks), labels[nodes]
    for _ in range(2):
        losses = [step(*same_batch) for step in theirs.values()]
        np.testing.assert_allclose(losses, ours(x, blocks, labels[nodes]), rtol=1e-4)

    def our_step() -> None:
        nodes = next(batches)
        ours(x, sampler.sample(nodes), labels[nodes])

    def their_step(step: Callable) -> None:
        nodes = next(batches)
        sources, _, blocks = dgl_sample(nodes)
        step(x.index_select(0, sources), blocks, labels[nodes])

    sampling = race(
        {"ours": lambda: sampler.sample(next(batches)), "DGL": lambda: dgl_sample(next(batches))},
        turn=0.1,
    )
    their_steps = {name: partial(their_step, step) for name, step in theirs.items()}
    steps = race({"ours": our_step, **their_steps}, rounds=3)
    return sampling, steps, [block.num_destinations for block in blocks]


def sampled(folder: Path, scale: float = 1.0) -> Iterator[Result]:
    workloads.products(scale).save(path := folder / "products.safetensors")
    work = "Sampled training step on products"
    for huge_pages in (False, True):
        sampling, steps, rows = apart(sampled_races, path, huge_pages=huge_pages)
        pages, bars = (HUGE, (None, None)) if huge_pages else ("", (3, 2.5))
        batch = "Sampling on products, 1,024 seeds, fan-outs 15, 10, 5"
        yield Result(batch, sampling["ours"], "DGL" + pages, sampling["DGL"], bars[0])
        ours, best = steps.pop("ours"), min(steps, key=steps.get)
        yield Result(work, ours, best + pages, steps[best], bars[1])
    limit = products_seconds(rows, [2, 3, 3])
    yield Result(work, ours, "its matrix products alone", limit, is_peer=False)


def cora() -> Iterator[Result]:
    edges, nodes, features = (
        real_data.find(f"cora/{name}") for name in ("edges.csv", "nodes.csv", "features.npz")
    )
    graph = lt.Graph.from_edges(*np.loadtxt(edges, np.int64, delimiter=",", skiprows=1).T)
    _, labels, splits = np.loadtxt(nodes, str, delimiter=",", skiprows=1).T
    labels, rows = torch.tensor(labels.astype(int)), torch.tensor(np.flatnonzero(splits == "train"))
    dense = torch.tensor(scipy.sparse.load_npz(features).toarray()).float()
    sparse, adjacency = dense.to_sparse_csr(), workloads.torch_csr(graph)
    model = lt.nn.GraphSAGE(dense.shape[1], 64, 2, int(labels.max()) + 1, dropout=0.5)
    twins = {matmul.named("PyG on CSR", by): pyg_twin(model, by) for by in matmul.LIBRARIES}
    epochs = {"ours": partial(trainer(model, rows), sparse, graph, labels)}
    for name, twin in twins.items():
        epochs[name] = partial(trainer(twin, rows), dense, adjacency, labels)
    models = torch.nn.ModuleList([model, *twins.values()])
    models.eval()  # Compare without dropout; time with it.
    for _ in range(3):
        our_loss, *losses = (epoch() for epoch in epochs.values())
        np.testing.assert_allclose(losses, our_loss, rtol=1e-4)
    models.train()
    times = race(epochs, turn=0.15)
    best = min(twins, key=times.get)
    yield Result("A Cora epoch, 64 hidden", times["ours"], best, times[best], 3)


def run() -> Iterator[Result]:
    with optional("Cora"):
        yield from cora()
    with tempfile.TemporaryDirectory() as folder:
        yield from sampled(Path(folder))
        yield from full_batch(Path(folder))
