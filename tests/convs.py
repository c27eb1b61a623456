"""GCNConv, GATConv and GINConv beside PyG's, and a graph with loops and repeated edges."""

import torch
import torch_geometric.nn as pyg
from torch import nn

import longtail as lt
from layers import IN, NODES, OUT, edge_index, random_features

KINDS = ["GCNConv", "GATConv", "GINConv"]
HEADS, WIDTH = 3, 7

_PLAIN = edge_index()
_PLAIN = _PLAIN[:, _PLAIN[0] != _PLAIN[1]]
# Node 0 has two loops, and nodes 1 and 5 have one.
EDGES = torch.cat([torch.tensor([[0, 0, 1, 5]] * 2), _PLAIN, _PLAIN[:, :9]], 1)
WEIGHTS = random_features(EDGES.shape[1], 1)[:, 0].abs() + 0.5


def adjacency(form):
    matrix = torch.sparse_coo_tensor(EDGES.flip(0), WEIGHTS, (NODES, NODES), check_invariants=True)
    return {"repeats": lambda: matrix, "coo": matrix.coalesce, "csr": matrix.to_sparse_csr}[form]()


def mlp():
    return nn.Sequential(nn.Linear(IN, OUT), nn.Tanh(), nn.Linear(OUT, OUT))


def both(kind, in_channels=IN, out_channels=None, **options):
    """Ours and PyG's, with the same parameters, of which none is zero."""

    def make(lib):
        if kind == "GINConv":
            return lib.GINConv(mlp(), 0.3, True, **options)
        if kind == "GCNConv":
            return lib.GCNConv(in_channels, out_channels or OUT, **options)
        return lib.GATConv(in_channels, out_channels or WIDTH, **{"heads": HEADS} | options)

    torch.manual_seed(0)
    ours, theirs = make(lt.nn), make(pyg)
    if getattr(theirs, "bias", None) is not None:
        nn.init.normal_(theirs.bias)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_alike(ours, our_module, theirs, their_module, *inputs):
    """The outputs, and the gradients of parameters and inputs. One that is lacking is zero."""

    def results(out, module):
        named = {**dict(module.named_parameters()), **dict(enumerate(inputs))}
        upstream = random_features(*out.shape, seed=9)
        found = torch.autograd.grad(
            out, list(named.values()), upstream, retain_graph=True, materialize_grads=True
        )
        return {"out": out, **dict(zip(named, found, strict=True))}

    found, expected = results(ours, our_module), results(theirs, their_module)
    torch.testing.assert_close(found, expected, atol=5e-5, rtol=1e-4)
