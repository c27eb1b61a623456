"""MindSpore GL's SAGEConv, restated node by node, against the layer made from its checkpoint."""

import mindspore
import numpy as np
import pytest
from mindspore import Tensor, nn

from graphs import random_edges
from longtail.mindspore import SAGEConv
from plain_mindspore import assert_close, random

NODES, EDGES = 37, 211
SRC, DST = random_edges(NODES, NODES, EDGES)


def checkpoint(aggregator, inputs, outputs, bias=True):
    layer, model = nn.Cell(), nn.Cell()
    layer.dense_neigh, layer.dense_self = (nn.Dense(inputs, outputs, has_bias=False) for _ in "ab")
    if bias:
        layer.bias = mindspore.Parameter(random(outputs))
    if aggregator == "pool":
        layer.fc_pool = nn.Dense(inputs, inputs)
    model.layer1 = layer
    mindspore.save_checkpoint(model, "gl.ckpt")
    return mindspore.load_checkpoint("gl.ckpt")


def restated(parameters, x, weights, version):
    p = {name.removeprefix("layer1."): value.asnumpy() for name, value in parameters.items()}
    sent, reduce = x, np.mean
    if "fc_pool.weight" in p:
        sent, reduce = np.maximum(x @ p["fc_pool.weight"].T + p["fc_pool.bias"], 0), np.max
    out = (sent if version == "0.1" else x) @ p["dense_self.weight"].T + p.get("bias", 0)
    for node in set(DST):
        messages = [sent[u] * w for u, v, w in zip(SRC, DST, weights, strict=True) if v == node]
        out[node] += p["dense_neigh.weight"] @ reduce(messages, axis=0)
    return np.maximum(out, 0)


@pytest.mark.parametrize(
    ("aggregator", "version", "inputs", "bias"),
    [("mean", None, 19, True), ("mean", "0.1", 3, False), ("pool", "0.2", 19, True),
     ("pool", "0.1", 19, True)],
)  # fmt: skip
def test_the_layer_computes_what_theirs_did(mode, aggregator, version, inputs, bias):
    parameters = checkpoint(aggregator, inputs, 7, bias)
    conv = SAGEConv.from_mindspore_gl(parameters, "layer1", activation="relu", version=version)
    x, weights = random(NODES, inputs), random(EDGES)
    found = conv(x, Tensor(np.stack([SRC, DST])), edge_weight=weights)
    assert_close(found, restated(parameters, x.asnumpy(), weights.asnumpy(), version))


def test_the_layer_owns_its_parameters():
    parameters = checkpoint("mean", 3, 7)
    bias = SAGEConv.from_mindspore_gl(parameters, "layer1").lin_l.bias
    assert not np.shares_memory(bias.asnumpy(), parameters["layer1.bias"].asnumpy())


def test_refusals():
    parameters = checkpoint("pool", 3, 7)
    with pytest.raises(ValueError, match=r"version must be '0\.1' or '0\.2', not None"):
        SAGEConv.from_mindspore_gl(parameters, "layer1")
    with pytest.raises(ValueError, match=r"the prefixes .* are \['layer1'\]"):
        SAGEConv.from_mindspore_gl(parameters)
    with pytest.raises(ValueError, match=r"layer1\.lstm is MindSpore GL's lstm aggregator"):
        SAGEConv.from_mindspore_gl(parameters | {"layer1.lstm.weight_ih_l0": None}, "layer1")
    del parameters["layer1.dense_self.weight"]
    with pytest.raises(ValueError, match=r"dense_self.weight is absent, but must be \(7, 3\)"):
        SAGEConv.from_mindspore_gl(parameters, "layer1", version="0.2")
