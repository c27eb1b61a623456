"""`table.remove` under layers. test_table_state.py has it among every other change."""

import copy
import io
import pickle

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint

import longtail as lt

SECRET = 0x5EC12E7_5EC12E7
OPTIMIZERS = {
    "rowwise": lambda p: lt.optim.RowwiseAdagrad(p, 0.1, 0, 0.1, 0.5, store_grad=False),
    "adamw": lambda p: lt.optim.AdamW(p, 0.1),
    "torch's adagrad": lambda p: torch.optim.Adagrad(p, 0.1, initial_accumulator_value=0.5),
    "torch's momentum": lambda p: torch.optim.SGD(p, 0.1, momentum=0.5),
    "torch's sparse adam": lambda p: torch.optim.SparseAdam(p, 0.1),
}


def keyed(capacity=4, table=None, **options):
    torch.manual_seed(0)
    return lt.nn.HashedEmbeddingBag(table or lt.SlotTable(capacity), 3, **{"mode": "sum"} | options)


def train(model, optimizer, ids):
    optimizer.zero_grad()
    model(torch.tensor(ids)[:, None]).square().sum().backward()
    optimizer.step()


def by_row(optimizer, weight):
    held = optimizer.state[weight].items()
    return {name: values.to_dense() for name, values in held if name != "step"}


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_is_as_if_the_id_had_never_trained(name):
    layers = keyed(), keyed()
    optimizers = [OPTIMIZERS[name](layer.parameters()) for layer in layers]
    for layer, optimizer, ids in zip(layers, optimizers, ([1, 2, 3], [1, 3]), strict=True):
        layer.hasher.insert([1, 2, 3])
        train(layer, optimizer, ids)
        optimizer.zero_grad()
        done, awaited = (layer(torch.tensor(ids)[:, None]).square().sum() for _ in "ab")
        done.backward()
        layer.hasher.remove([2])
        awaited.backward()
        optimizer.step()
    found, expected = (
        (layer.weight, by_row(optimizer, layer.weight))
        for layer, optimizer in zip(layers, optimizers, strict=True)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert torch.equal(layers[0].weight[1], keyed().weight[1])


@pytest.mark.parametrize("name", ["adamw", "torch's sparse adam"])
@pytest.mark.parametrize("loads_first", [True, False])
@pytest.mark.parametrize("then", ["step", "state_dict", "pickle"])
def test_a_loaded_optimizer_forgets_an_id_whose_row_has_a_new_owner(name, loads_first, then):
    layer, resumed = keyed(), keyed()
    train(layer, first := OPTIMIZERS[name](layer.parameters()), [1, 2])
    resumed.load_state_dict(layer.state_dict())
    optimizer = OPTIMIZERS[name](resumed.parameters())
    steps = [lambda: optimizer.load_state_dict(first.state_dict())]
    steps.insert(loads_first, lambda: resumed.hasher.remove([1]))
    for step in steps:
        step()
    resumed.hasher.insert([3])
    if then == "pickle":
        optimizer = pickle.loads(pickle.dumps(optimizer))
    else:
        getattr(optimizer, then)()
    (state,) = optimizer.state.values()
    assert state["exp_avg"].any(1).tolist() == [False, True, False, False]


def test_nothing_that_is_saved_holds_the_id_or_its_vector(tmp_path):
    layer = keyed(table=lt.SlotTable(4, min_count=2))
    layer([[SECRET, SECRET, 2, 2, SECRET + 1]])
    layer.weight.data[0] = 1.2345
    traces = [i.to_bytes(8, "little") for i in (SECRET, SECRET + 1)]
    traces.append(layer.weight[0].detach().numpy().tobytes())

    def found():
        lt.save_model({"users": layer}, tmp_path / "model")
        torch.save(layer.state_dict(), state := io.BytesIO())
        files = (tmp_path / "model").read_bytes(), state.getvalue(), pickle.dumps(layer)
        return [trace in file for trace in traces for file in files]

    assert all(found())
    layer.hasher.remove([SECRET, SECRET + 1])
    assert not any(found())
    served = lt.load_model(tmp_path / "model")["users"]
    ids = torch.tensor([[SECRET], [2]])
    for other in (served, torch.export.export(layer.eval(), (ids,), strict=False).module()):
        assert other(ids).tolist() == [[0, 0, 0], layer.weight[1].tolist()]
    for model in (served, copy.deepcopy(served)):
        with pytest.raises(ValueError, match="remove the ids from the model that trains"):
            model.hasher.remove([2])
    with pytest.raises(ValueError, match="resize the model that trains"):
        keyed(table=served.hasher).resize(9)


def test_fields_must_be_named():
    layer = keyed(fields=["user", 7])
    layer([[17, 17]])
    for field, message in [(None, "field='user'"), ("film", r"use one of \['user', 7\]")]:
        with pytest.raises(ValueError, match=message):
            layer.hasher.remove([17], field=field)
    with pytest.raises(TypeError, match="field must be"):
        layer.hasher.remove([17], field=["user"])
    with pytest.raises(ValueError, match="no fields"):
        (plain := keyed()).hasher.remove([17], field="user")
    assert layer.hasher.remove(["17"], field="user")[1].tolist() == [0]
    assert torch.equal(layer.eval()([[17, 17]])[0], layer.weight[1])
    plain = keyed(table=layer.hasher)
    assert not plain.hasher.remove([17])[0].any()
    assert plain.hasher.remove([17], field=7)[0].all()


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("removed", [[2], [3]])
def test_a_distributed_checkpoint_loads_into_a_fresh_layer(removed, tmp_path):
    layer, fresh = keyed(), keyed()
    layer([[1, 2, 3]])
    layer.hasher.remove(removed)
    dcp.save(layer.state_dict(), checkpoint_id=tmp_path)
    dcp.load(state := fresh.state_dict(), checkpoint_id=tmp_path)
    fresh.load_state_dict(state)
    assert torch.equal(fresh([[4], [1], [5]]), layer([[4], [1], [5]]))
    torch.testing.assert_close(fresh.state_dict(), layer.state_dict())


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_a_call_across_a_removal_and_a_resize(reentrant):
    def gradients(run):
        layer, scale = keyed(), torch.ones(3, requires_grad=True)
        layer.weight.data += 1
        loss = run(lambda s: (s * layer([[1, 2]])).sin(), scale).sum()
        layer.hasher.remove([1])
        layer.resize(6)
        layer([[3]])
        loss.backward()
        return scale.grad, layer.weight.grad.to_dense(), layer.state_dict()

    found = gradients(lambda function, scale: checkpoint(function, scale, use_reentrant=reentrant))
    torch.testing.assert_close(found, gradients(lambda function, scale: function(scale)))
    assert found[1].any(1).tolist() == [False, True] + [False] * 4


@pytest.mark.parametrize("change", [lambda m: m.hasher.remove([1]), lambda m: m.resize(9)])
def test_a_backward_pass_that_reads_changed_rows_is_an_error(change):
    loss = (layer := keyed(mode="max"))([[1, 2]]).sum()
    change(layer)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_a_parametrized_weight_is_refused_and_nothing_changes():
    plain = keyed()
    other = keyed(table=plain.hasher)
    plain([[1, 2]])
    parametrize.register_parametrization(other, "weight", torch.nn.Tanh())
    for change in (lambda: plain.hasher.remove([1]), lambda: plain.resize(9)):
        with pytest.raises(ValueError, match="remove_parametrizations"):
            change()
    assert (len(plain.hasher), plain.hasher.capacity, len(plain.weight)) == (2, 4, 4)
    parametrize.remove_parametrizations(other, "weight")
    plain.hasher.remove([1])
    plain.resize(9)
    assert other([[2]]).shape == (1, 3)
    assert torch.equal(other.weight[0], plain.weight[0])
