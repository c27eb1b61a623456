"""A module of PyG's and ours, with the same weights, and the checks that they agree."""

import contextlib
import warnings

import pytest
import torch
import torch_geometric.nn
from torch import nn

import longtail as lt
import longtail.pyg
from longtail.pyg import fallback

NODES, WIDTH, HEADS = 9, 7, 3
LAYERS = ["SAGEConv", "GCNConv", "GATConv", "GINConv"]
MODELS = ["GraphSAGE", "GCN", "GAT", "GIN"]
LIBRARIES = torch_geometric.nn, longtail.pyg
# Repeated edges, a loop at 1, two at 2, and a last node with no edges.
EDGES = torch.tensor(
    [[0, 0, 1, 2, 2, 3, 4, 5, 6, 7, 3, 0, 5, 1, 7], [1, 1, 1, 2, 2, 0, 0, 0, 4, 4, 2, 3, 3, 4, 1]]
)


def layer(library, name, inputs=WIDTH, outputs=WIDTH, **options):
    if name == "GINConv":
        mlp = nn.Sequential(torch_geometric.nn.Linear(inputs, outputs), nn.Tanh())
        return library.GINConv(mlp, **{"eps": 0.3, "train_eps": True, **options})
    if name == "GATConv":
        options = {"heads": HEADS, "concat": False, **options}
    return getattr(library, name)(inputs, outputs, **options)


# PyG generates a class's `propagate` from its first layer. After one with an LSTM, no later one
# would take a sparse matrix.
for _name in LAYERS:
    layer(torch_geometric.nn, _name)


def both(build, dtype=torch.float64):
    """`build(library)` for PyG and for us, from one seed."""
    modules = []
    for library in LIBRARIES:
        torch.manual_seed(1)
        modules.append(module := build(library).to(dtype))
        for name, values in module.named_parameters():
            if name.endswith("bias"):
                nn.init.normal_(values)
    return modules


def layers(name, *sizes, dtype=torch.float64, **options):
    return both(lambda library: layer(library, name, *sizes, **options), dtype)


def rows(*shape, dtype=torch.float64):
    return torch.randn(*(shape or [NODES]), WIDTH, dtype=dtype, requires_grad=True)


def tensors_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [tensor for member in value for tensor in tensors_in(member)]
    return [value] if isinstance(value, torch.Tensor) else []


def results(module, *arguments, **options):
    """The output, and the gradients of all inputs and parameters."""
    torch.manual_seed(2)
    out = module(*arguments, **options)
    passed = [*tensors_in([arguments, options]), *module.parameters()]
    wanted = [tensor for tensor in passed if tensor.requires_grad]
    loss = sum(part.sin().sum() for part in tensors_in(out) if part.requires_grad)
    found = torch.autograd.grad(loss, wanted, allow_unused=True)
    return out, [values if values is None else values.to_dense() for values in found]


@contextlib.contextmanager
def fused():
    """Our kernels run in the block, and no layer says that it ran PyG's code."""
    fallback._warned.clear()
    with lt.profile() as profile, warnings.catch_warnings():
        warnings.filterwarnings("error", "longtail.pyg")
        yield profile
    assert {"aggregate", "sage", "attention"} & {call.name for call in profile.calls}


@contextlib.contextmanager
def unfused(cause):
    fallback._warned.clear()
    with pytest.warns(UserWarning, match=f"runs PyG's own code, because .*{cause}") as said:
        yield
    messages = [str(w.message) for w in said if "longtail.pyg" in str(w.message)]
    assert len(messages) == len(set(messages))


def agree(pair, *arguments, cause=None, tolerance=None, **options):
    """Fused, unless a `cause` is given."""
    theirs, ours = pair
    with fused() if cause is None else unfused(cause):
        found = results(ours, *arguments, **options)
    expected = results(theirs, *arguments, **options)  # Last: it marks a COO matrix as coalesced.
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
