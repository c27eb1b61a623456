"""A model around each kind of layer, and its twin in plain torch, with the same parameters."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.export import Dim

import longtail as lt
from longtail.hashing import reference

SLOTS, DIM, NODES = 61, 5, 9
PADDING = 3
FIELDS = ["user", "film"]
HASHER = lt.Hasher(SLOTS, seed=7)
RATES = ("user", "rates", "film")
SRC, DST = np.random.default_rng(0).integers(0, NODES - 1, (2, 30))  # The last node has no edges.
GRAPH = lt.Graph.from_edges(SRC, DST, num_nodes=NODES, undirected=True, coalesce=True)


class Model(nn.Module):
    """`run(layer, *inputs)`, and a head, so that gradients pass both ways."""

    def __init__(self, layer, run):
        super().__init__()
        self.layer, self.run, self.head = layer, run, nn.Linear(DIM, 2)

    def forward(self, *inputs):
        return self.head(self.run(self.layer, *inputs)).tanh()


def call(layer, *inputs):
    return layer(*inputs)


# The twins, which use a layer only as a holder of parameters.


def slots(ids, hasher=HASHER):
    return torch.from_numpy(reference.slots(ids.numpy(), SLOTS, hasher.seed)).long()


def pooled(rows, groups, count, reduce):
    """A mask for each group: slow, and nothing like the kernels."""
    members = (groups == torch.arange(count)[:, None])[..., None]
    sizes = members.sum(1)
    if reduce == "max":
        return torch.where(sizes > 0, torch.where(members, rows, -torch.inf).max(1).values, 0)
    total = torch.where(members, rows, 0).sum(1)
    return total / sizes.clamp(min=1) if reduce == "mean" else total


def plain_hasher(layer, ids):
    return layer(slots(ids))


def plain_fields(layer, ids):
    found = [slots(ids[:, i], HASHER.for_field(name)) for i, name in enumerate(FIELDS)]
    return layer.weight[torch.stack(found, 1)] * (ids != PADDING)[..., None]


def plain_bags(layer, ids, offsets, factors, rows=None):
    rows = slots(ids) if rows is None else rows
    bags = torch.searchsorted(offsets, torch.arange(len(ids)), right=True) - 1
    bags[(ids == PADDING) | (rows < 0)] = -1
    return pooled(layer.weight[rows] * factors[:, None], bags, len(offsets), layer.mode)


def plain_table(layer, ids, offsets, factors):
    """Rows go to ids in the order that they first come in."""
    known = vars(layer).setdefault("known", {})
    for value in ids.tolist() if layer.training else ():
        if value != PADDING:
            known.setdefault(value, len(known))
    rows = torch.tensor([known.get(value, -1) for value in ids.tolist()])
    return plain_bags(layer, ids, offsets, factors, rows)


def function_bags(layer, ids):
    return lt.embedding_bag(layer.weight, ids, hasher=HASHER, mode="sum")


def plain_function_bags(layer, ids):
    return layer.weight[slots(ids)].sum(1)


def plain_conv(conv, x, edges, weights=None, roots=None):
    roots, sources = x if roots is None else roots, conv.lin(x).relu() if conv.project else x
    messages = sources[edges[0]] * (1 if weights is None else weights[:, None])
    out = conv.lin_l(pooled(messages, edges[1], len(roots), conv.aggr)) + conv.lin_r(roots)
    out = nn.functional.normalize(out) if conv.normalize else out
    return out.relu() if conv.activation else out


def weighted_conv(conv, x, edges, weights):
    return conv(x, edges, edge_weight=weights)


def plain_sage(model, x, edges):
    return plain_conv(model.convs[1], plain_conv(model.convs[0], x, edges), edges)


def hetero(layer, users, films, edges):
    out = layer({"user": users, "film": films}, {RATES: edges})
    return torch.cat([out["user"], out["film"]])


def plain_hetero(layer, users, films, edges):
    (conv,), (root,) = layer.convs.values(), layer.roots.values()
    return torch.cat([root(users), plain_conv(conv, users, edges, roots=films)])


def on_graph(layer, x, weights):
    return lt.sage(GRAPH, x, layer.weight, reduce="gcn", bias=layer.bias, edge_weights=weights)


def plain_on_graph(layer, x, weights):
    matrix = torch.zeros(NODES, NODES).index_put(
        tuple(torch.tensor(np.stack([DST, SRC]))), weights, True
    )
    matrix = matrix + matrix.T - matrix.diag().diag()
    degrees = torch.tensor(np.diff(GRAPH.indptr))[:, None]
    return (matrix @ x + x) / (degrees + 1) @ layer.weight + layer.bias


class Convs(nn.Module):
    def __init__(self):
        super().__init__()
        self.gcn = lt.nn.GCNConv(DIM, 6, improved=True)
        self.gat = lt.nn.GATConv(6, 7, heads=3, residual=True)
        self.gin = lt.nn.GINConv(nn.Sequential(nn.Linear(21, DIM), nn.Tanh()), 0.2, True)

    def reset_parameters(self):
        for conv in self.children():
            conv.reset_parameters()

    def forward(self, x, edges, weights):
        return self.gin(self.gat(self.gcn(x, edges, weights), edges), edges)


def matrix_of(edges, nodes, weights):
    into, out_of = (edges[:, None] == torch.arange(nodes)[:, None]).float().flip(0)
    return into * weights @ out_of.T


def plain_gcn(conv, x, edges, weights):
    """A node's last loop stands for all of its loops."""
    is_loop, places = edges[0] == edges[1], torch.arange(edges.shape[1])
    is_later_loop = is_loop & (edges[0] == edges[0, :, None]) & (places > places[:, None])
    matrix = matrix_of(edges, len(x), weights * ~(is_loop & is_later_loop.any(1)))
    lacks_loop = matrix_of(edges, len(x), 1).diag() == 0
    matrix = matrix + (lacks_loop * (1.0 + conv.improved)).diag()
    scales = matrix.sum(1, keepdim=True).rsqrt()
    return (scales * matrix * scales.T) @ conv.lin(x) + conv.bias


def plain_attention(counts, x, source_scores, destination_scores):
    """`counts` is [destinations, sources]."""
    scores = nn.functional.leaky_relu(source_scores + destination_scores[:, None], 0.2)
    weights = counts[..., None] * scores.exp()
    sums = weights.sum(1, keepdim=True)
    return torch.einsum("vuh,uhc->vhc", weights / torch.where(sums == 0, 1, sums), x)


def plain_gat(conv, x, edges):
    h = conv.lin(x).view(len(x), conv.heads, -1)
    counts = matrix_of(edges, len(x), edges[0] != edges[1]) + torch.eye(len(x))
    out = plain_attention(counts, h, (h * conv.att_src).sum(2), (h * conv.att_dst).sum(2))
    return out.flatten(1) + conv.res(x) + conv.bias


def plain_convs(layer, x, edges, weights):
    x = plain_gat(layer.gat, plain_gcn(layer.gcn, x, edges, weights), edges)
    return layer.gin.nn(matrix_of(edges, len(x), 1) @ x + (1 + layer.gin.eps) * x)


def special(layer, x):
    h = layer(x)
    return lt.special.j0(3 * h) + lt.special.j1(h) + lt.special.log10(1 + h * h)


def plain_special(layer, x):
    """Bessel's integrals: torch's own functions have no derivatives."""
    h, angles = layer(x), (torch.arange(64) + 0.5) * torch.pi / 64
    j0 = (3 * h[..., None] * angles.sin()).cos().mean(-1)
    return j0 + (angles - h[..., None] * angles.sin()).cos().mean(-1) + (1 + h * h).log10()


@lt.simt.function
def bent(x, scale: np.float32):
    if x < 0:
        return scale * math.expm1(x)
    while x > 1:
        x = x / 2
    return math.sqrt(x + scale * scale)


def scalar(layer, x):
    h = layer(x)
    return bent(4 * h, layer.bias) + bent(h, 0.5)


def plain_bent(x, scale):
    halved = x.clamp(min=0) / 2 ** x.detach().clamp(min=1).log2().ceil()
    return torch.where(x < 0, scale * x.expm1(), (halved + scale * scale).sqrt())


def plain_scalar(layer, x):
    h = layer(x)
    return plain_bent(4 * h, layer.bias) + plain_bent(h, 0.5)


# Inputs, of a size.


def matrix_of_ids(n):
    return (torch.randint(20, (n, 2)) * torch.tensor([1, -(10**15)]),)


def ragged_ids(n):
    offsets = torch.randint(3 * n, (n,)).sort().values
    offsets[0] = 0
    return torch.randint(25, (3 * n,)), offsets, torch.rand(3 * n) + 0.5


def features_and_edges(n):
    return torch.randn(n, DIM), torch.randint(n - 1, (2, 3 * n))


def weighted_edges(n):
    return *features_and_edges(n), torch.rand(3 * n) + 0.5


def two_types(n):
    return torch.randn(n, DIM), torch.randn(n + 2, 3), torch.randint(n, (2, 3 * n))


class Case(NamedTuple):
    column: str  # Of the table in docs/torch.md.
    layer: Callable
    run: Callable
    plain: Callable
    inputs: Callable
    dynamic: tuple  # For each input, the dimension whose size varies, or None.
    inner: str = ""  # The layer whose weight is pruned.
    store_grad: bool = True

    def models(self):
        torch.manual_seed(0)
        ours = Model(self.layer(), self.run)
        twin = copy.deepcopy(ours)
        twin.run = self.plain
        return ours, twin

    def batch(self, size):
        torch.manual_seed(size)
        return self.inputs(size)

    def optimizers(self, ours, twin):
        fused = lt.optim.SGD(ours.parameters(), lr=0.3, store_grad=self.store_grad)
        return fused, torch.optim.SGD(twin.parameters(), lr=0.3)

    def shapes(self):
        return (tuple(None if at is None else {at: Dim.DYNAMIC} for at in self.dynamic),)


def hashed(layer, ids):
    return layer(HASHER(ids).long())  # In torch 2.7, vmap cannot differentiate int32 indices.


def bags(hasher, mode):
    return lt.nn.HashedEmbeddingBag(hasher, DIM, mode=mode, padding_id=PADDING)


CASES = {
    "hasher": Case(
        "Hasher", lambda: nn.Embedding(SLOTS, DIM), hashed, plain_hasher, matrix_of_ids, (0,)
    ),
    "fields": Case(
        "Lookups",
        lambda: lt.nn.HashedEmbedding(HASHER, DIM, fields=FIELDS, padding_id=PADDING),
        call, plain_fields, matrix_of_ids, (0,),
    ),
    "max bags": Case(
        "Lookups", lambda: bags(HASHER, "max"), call, plain_bags, ragged_ids, (0, 0, 0)
    ),
    "embedding_bag": Case(
        "Lookups", lambda: nn.Linear(DIM, SLOTS, False), function_bags, plain_function_bags,
        matrix_of_ids, (0,),
    ),
    "table": Case(
        "`SlotTable` layers", lambda: bags(lt.SlotTable(SLOTS, evict="lru"), "mean"), call,
        plain_table, ragged_ids, (0, 0, 0),
    ),
    "pending": Case(
        "`store_grad=False`", lambda: bags(HASHER, "mean"), call, plain_bags, ragged_ids,
        (0, 0, 0), store_grad=False,
    ),
    "GraphSAGE": Case(
        "Graph layers", lambda: lt.nn.GraphSAGE(DIM, 6, 2, DIM), call, plain_sage,
        features_and_edges, (0, 1), "convs.0.lin_l",
    ),
    "max conv": Case(
        "Graph layers", lambda: lt.nn.SAGEConv(DIM, DIM, "max", normalize=True, project=True),
        weighted_conv, plain_conv, weighted_edges, (0, 1, 0), "lin",
    ),
    "hetero": Case(
        "Graph layers",
        lambda: lt.nn.HeteroSAGEConv({"user": DIM, "film": 3}, DIM, [RATES], aggr="sum"),
        hetero, plain_hetero, two_types, (0, 0, 1), "roots.<user>",
    ),
    "sage on a Graph": Case(
        "Graph layers", lambda: nn.Linear(DIM, DIM), on_graph, plain_on_graph,
        lambda n: (torch.randn(NODES, DIM), torch.rand(len(SRC))), (None, None),
    ),
    "GCN, GAT, GIN": Case(
        "Graph layers", Convs, call, plain_convs, weighted_edges, (0, 1, 0), "gat.lin"
    ),
    "special": Case(
        "Special functions", lambda: nn.Linear(DIM, DIM), special, plain_special,
        lambda n: (torch.randn(n, DIM),), (0,),
    ),
    "simt": Case(
        "Your functions", lambda: nn.Linear(DIM, DIM), scalar, plain_scalar,
        lambda n: (torch.randn(n, DIM),), (0,),
    ),
}  # fmt: skip


def loss_of(out):
    return (out.float() - 0.3).square().mean()


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def assert_same(found, expected, tolerance=2e-5):
    def dense(values):
        if isinstance(values, torch.Tensor):
            return values.detach().to_dense()
        return [dense(member) for member in values]

    torch.testing.assert_close(dense(found), dense(expected), atol=tolerance, rtol=10 * tolerance)


def step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def train_both(case, ours, twin, run=None, optimizers=None, sizes=(5, 8, 7)):
    """`run` stands for `ours`. Outputs, the inputs' gradients and the weights must agree."""
    optimizers = optimizers or case.optimizers(ours, twin)
    for size in sizes:
        results = []
        for model, optimizer in zip((ours if run is None else run, twin), optimizers, strict=True):
            inputs = [x.requires_grad_(x.is_floating_point()) for x in case.batch(size)]
            step(optimizer, loss_of(out := model(*inputs)))
            results.append([out, *(x.grad for x in inputs if x.requires_grad)])
        assert_same(*results)
        assert_same(ours.parameters(), twin.parameters())


def trained(case):
    """Both models after a step, ready to serve."""
    ours, twin = case.models()
    train_both(case, ours, twin, sizes=[5])
    return ours.eval(), twin.eval()
