"""Under PyG's tools, the layers of `lt.nn` are right or refuse."""

import pytest
import torch
import torch_geometric.nn as theirs
from torch_geometric import explain
from torch_geometric.explain.algorithm.utils import set_hetero_masks, set_masks
from torch_geometric.utils import get_embeddings, get_num_hops

import longtail as lt
from pyg.pairs import EDGES, LAYERS, MODELS, WIDTH, layer, rows
from pyg.typed import METADATA, TYPED_EDGES, Net, explainer_of, typed_rows

X, MASK = rows(dtype=torch.float32).detach(), torch.ones(EDGES.shape[1])
TOOLS = {
    "to_hetero": lambda model: theirs.to_hetero(model, METADATA),
    "to_hetero_with_bases": lambda model: theirs.to_hetero_with_bases(model, METADATA, 2),
    "set_masks": lambda model: set_masks(model, MASK, EDGES),
    "set_hetero_masks": lambda model: set_hetero_masks(model, {}, {}),
    "get_embeddings": lambda model: get_embeddings(model, X, EDGES),
    "get_num_hops": get_num_hops,
    "captum": lambda model: theirs.to_captum_model(model, "edge")(MASK[None], X, EDGES),
}


def ours(name):
    if name == "HeteroSAGEConv":
        return Net(lt.nn.HeteroSAGEConv(WIDTH, WIDTH, TYPED_EDGES))
    return Net(layer(lt.nn, name)) if name in LAYERS else getattr(lt.nn, name)(WIDTH, WIDTH, 2)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("name", [*LAYERS, *MODELS, "HeteroSAGEConv"])
def test_tools_that_would_miss_a_layer(name, tool):
    with pytest.raises(TypeError, match=r"build the model from the layers of longtail\.pyg"):
        TOOLS[tool](ours(name))


@pytest.mark.parametrize(
    "algorithm",
    [explain.GNNExplainer(2), explain.AttentionExplainer(), explain.GraphMaskExplainer(1, 1)],
    ids=str,
)
def test_explainers_of_edges(algorithm):
    with pytest.raises(TypeError, match=r"longtail\.pyg"):
        explainer_of(ours("GATConv"), "object", algorithm, None)(X, EDGES, index=0)


def twins(build):
    expected, model = build(theirs), build(lt.nn)
    model.load_state_dict(expected.state_dict())
    return expected, model


def test_an_explainer_of_features_is_right():
    found = []
    for model in twins(lambda library: Net(layer(library, "SAGEConv"))):
        torch.manual_seed(3)
        found.append(explainer_of(model, None)(X, EDGES, index=0).node_mask)
        found.append(theirs.to_captum_model(model, "node")(X[None], EDGES))
    torch.testing.assert_close(found[:2], found[2:], atol=1e-4, rtol=1e-4)


def test_containers_are_right():
    def chain(library):
        return theirs.Sequential("x, e", [(layer(library, name), "x, e -> x") for name in LAYERS])

    def typed(library):
        convs = layer(library, "GCNConv"), layer(library, "SAGEConv"), layer(library, "GINConv")
        return theirs.HeteroConv(dict(zip(TYPED_EDGES, convs, strict=True))).double()

    torch.testing.assert_close(*(model(X, EDGES) for model in twins(chain)))
    x = typed_rows()
    torch.testing.assert_close(*(model(x, TYPED_EDGES) for model in twins(typed)))


@pytest.mark.parametrize("name", ["GCNConv", "GATConv"])
def test_loops_between_two_types_are_refused(name):
    with pytest.raises(ValueError, match="add_self_loops"):
        theirs.HeteroConv({METADATA[1][1]: layer(lt.nn, name)})
