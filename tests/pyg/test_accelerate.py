import copy
import pickle

import pytest
import torch
import torch_geometric.nn as theirs
from torch import nn
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

import longtail.pyg
from longtail.pyg import accelerate
from pyg.pairs import EDGES, LAYERS, MODELS, WIDTH, agree, fused, layer, rows
from pyg.typed import METADATA, TYPED_EDGES, Net, typed_rows

pytestmark = pytest.mark.filterwarnings("error:longtail.pyg")


def before_and_after(model):
    before = copy.deepcopy(model.double())
    assert accelerate(model) is model
    assert list(model.state_dict()) == list(before.state_dict())
    return before, model


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("inputs", [WIDTH, -1])
def test_a_bare_layer_keeps_its_hooks(name, inputs):
    conv = layer(theirs, name, inputs)
    conv.register_forward_hook(lambda module, inputs, out: 2 * out)
    agree(before_and_after(conv), rows(), EDGES)
    assert type(accelerate(conv)) is getattr(longtail.pyg, name)


@pytest.mark.parametrize("name", MODELS)
def test_pygs_models(name):
    before, model = before_and_after(getattr(theirs, name)(WIDTH, WIDTH, 2))
    assert type(model) is getattr(longtail.pyg, name)
    agree((before, pickle.loads(pickle.dumps(model))), rows(), EDGES)


def test_inside_pygs_containers():
    shared = layer(theirs, "GCNConv")
    twice = theirs.Sequential("x, edges", [(shared, "x, edges -> x")] * 2)
    agree(before_and_after(twice), rows(), EDGES)
    typed = theirs.to_hetero(Net(layer(theirs, "SAGEConv", -1)), METADATA)
    agree(before_and_after(typed), typed_rows(), TYPED_EDGES)
    typed = theirs.HeteroConv({relation: layer(theirs, "GINConv") for relation in TYPED_EDGES})
    agree(before_and_after(typed), typed_rows(), TYPED_EDGES)


def test_an_earlier_optimizer_still_trains_it():
    models = [model := theirs.GCN(WIDTH, WIDTH, 2).double(), copy.deepcopy(model)]
    optimizers, x = [torch.optim.SGD(model.parameters(), 0.1) for model in models], rows()
    accelerate(models[1])
    with fused():
        for model, optimizer in zip(models, optimizers, strict=True):
            model(x, EDGES).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(*(model.state_dict() for model in models))


@pytest.mark.filterwarnings("ignore:longtail.pyg")
def test_a_layer_that_has_been_explained():
    conv, mask = layer(theirs, "SAGEConv"), torch.randn(EDGES.shape[1], dtype=torch.float64)
    set_masks(conv, mask, EDGES)
    clear_masks(conv)
    agree(pair := before_and_after(conv), rows(), EDGES)
    for conv in pair:
        set_masks(conv, mask, EDGES)
    agree(pair, rows(), EDGES, cause="explainer")


def test_it_reports_what_it_left():
    class Negated(theirs.SAGEConv):
        def message(self, x_j):
            return -x_j

    patched = theirs.GCNConv(2, 2)
    patched.forward = lambda x, edges: x
    model = nn.ModuleDict(
        {
            "plain": theirs.SAGEConv(2, 2),
            "own": Negated(2, 2),
            "patched": patched,
            "lstm": theirs.SAGEConv(2, 2, "lstm"),
            "others": nn.ModuleList(theirs.GraphConv(2, 2) for _ in range(5)),
        }
    )
    with pytest.warns(UserWarning, match="longtail.pyg") as said:
        accelerate(model)
    assert [str(warning.message).split("\n  ")[1:] for warning in said] == [
        [
            "own: Negated is a subclass; derive it from longtail.pyg.SAGEConv",
            "patched: its forward has been replaced",
            "lstm: its aggregator, LSTMAggregation, has no fused form in this layer",
            "others.0, others.1, others.2 and 2 more: GraphConv has no fused form",
        ]
    ]
    assert (type(model["own"]), type(patched)) == (Negated, theirs.GCNConv)


def test_only_modules():
    with pytest.raises(TypeError, match="must be a torch module, not list"):
        accelerate([])
