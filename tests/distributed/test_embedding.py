import copy

import numpy as np
import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from distributed.clicks import DIM, SLOTS, Model, Run, assert_same_weights, my_bags
from distributed.ranks import launch
from longtail.distributed import ShardedEmbeddingBag
from longtail.distributed.routing import even_bounds, route
from longtail.nn import HashedEmbeddingBag
from longtail.runtime.dispatch import host

HASHER = lt.Hasher(SLOTS)
IDS = np.random.default_rng(0).zipf(1.3, (24, 3))
SIZES = pytest.mark.parametrize("size", [2, 3])


def ragged(bags, last=False):
    kept = [row[: row[0] % 4] for row in IDS[bags]]
    offsets = np.cumsum([0, *map(len, kept)])
    flat = torch.from_numpy(np.concatenate([IDS[0, :0], *kept]))
    return flat, torch.from_numpy(offsets if last else offsets[:-1])


def weighted(bags):
    ids = torch.from_numpy(IDS[bags])
    return ids, None, (ids % 5 / 3).requires_grad_()


def words(bags):
    return (np.where(IDS % 4 == 0, None, IDS.astype(str).astype(object) + "x")[bags],)


def matrix(bags):
    return (torch.from_numpy(IDS[bags]),)


# The layer's options, and its arguments for some of the bags.
CALLS = {
    "matrix": ({}, matrix),
    "offsets": ({"mode": "sum"}, ragged),
    "last offset": ({"include_last_offset": True}, lambda bags: ragged(bags, True)),
    "max": ({"mode": "max"}, ragged),
    "weights": ({"mode": "sum"}, weighted),
    "fields and padding": ({"fields": 3, "padding_id": 1}, matrix),
    "named fields": (
        {"fields": ["a", "b"]},
        lambda bags: ({"b": IDS[bags, 0], "a": IDS[bags, 1]},),
    ),
    "text with gaps": ({}, words),
    "ready slots": ({}, lambda bags: (IDS[bags] % SLOTS - 1,)),
    "identity": (
        {"hasher": lt.Hasher(SLOTS, recipe="identity"), "padding_id": -1},
        lambda bags: (IDS[bags] % SLOTS - 1,),
    ),
    "dense gradient": ({"sparse": False}, matrix),
    "bfloat16": ({"dtype": torch.bfloat16}, matrix),
}


def call_every_way(rank, size, layer_type=ShardedEmbeddingBag):
    results = {}
    for step, (name, (options, arguments_of)) in enumerate(CALLS.items()):
        torch.manual_seed(rank)
        layer = layer_type(dim=DIM, **{"hasher": HASHER} | options)
        outputs, shares = [], []
        for turn in (3 * step, 3 * step + 1):  # On the first, a rank has no bags.
            bags = my_bags(turn, rank, size)
            arguments = arguments_of(bags)
            out = layer(*arguments, hashed=name == "ready slots")
            (out * torch.linspace(-1, 2, 24)[bags, None]).sum().backward()
            outputs.append(out)
            shares.append(arguments[2].grad if name == "weights" else out[:, :0])
        assert layer.weight.grad.is_sparse == options.get("sparse", True)
        found = [layer.weight, *outputs, *shares, layer.weight.grad.to_dense() * size]
        results[name] = [values.detach().float().numpy() for values in found]
    return results


@SIZES
def test_initial_values_outputs_and_gradients_equal_one_process(size):
    whole = call_every_way(0, 1, HashedEmbeddingBag)
    ranks = launch(size, call_every_way)
    for name, (*exact, gradient) in whole.items():
        parts = zip(*(rank[name] for rank in ranks), strict=True)
        *found, found_gradient = map(np.concatenate, parts)
        for values, expected in zip(found, exact, strict=True):
            np.testing.assert_array_equal(values, expected, name)
        tolerance = 0.03 if name == "bfloat16" else 1e-5
        np.testing.assert_allclose(found_gradient, gradient, tolerance, tolerance, err_msg=name)
        assert max(len(rank[name][0]) for rank in ranks) == -(-SLOTS // size)


OPTIMIZERS = [
    {"optimizer": "SGD", "momentum": 0.9},
    {"optimizer": "RowwiseAdagrad", "store_grad": False},
    {"optimizer": "AdamW", "eps": 1e-5},
]


def train(rank, size):
    return [Run(rank, size, sharded=True, **kind).train(0, 20).weights() for kind in OPTIMIZERS]


@SIZES
def test_twenty_steps_beside_ddp_equal_one_process(size):
    expected = [Run(**kind).train(0, 20).weights() for kind in OPTIMIZERS]
    for whole, *shards in zip(expected, *launch(size, train), strict=True):
        assert not np.allclose(whole["items.weight"], Run().weights()["items.weight"], atol=1e-2)
        assert_same_weights(shards, whole)


def send_one_hot_id(rank, size):
    layer, sent, exchange = ShardedEmbeddingBag(HASHER, DIM), [], dist.all_to_all_single
    dist.all_to_all_single = lambda out, values, *rest: (
        sent.append(len(values)),
        exchange(out, values, *rest),
    )
    layer(torch.full((500, 4), 7)).sum().backward()
    optimizer = lt.optim.AdamW(layer.parameters())
    optimizer.step()
    # A rank that nobody asked must count the step too, or its bias correction would lag.
    assert optimizer.state[layer.weight]["step"] == 1
    served = size * (HASHER(np.array([7]))[0] in layer.local_slots)
    handshake = size  # The first one carries the counts.
    assert sent[:5] == [handshake, 1, handshake, served, handshake]  # Slots, then rows.
    assert sent[5:] == [handshake, 1, handshake]  # Gradients.
    assert layer(torch.empty(0, 4, dtype=torch.int64)).shape == (0, DIM)
    # A rank with no batch of its own is asked for more slots than it has made room for.
    torch.manual_seed(0)
    layer = ShardedEmbeddingBag(lt.Hasher(10**5), 1)
    torch.manual_seed(0)
    ids = torch.arange(10**5 * rank).view(-1, 4)
    assert torch.equal(layer(ids), HashedEmbeddingBag(lt.Hasher(10**5), 1)(ids))


def test_a_row_travels_once_however_often_it_is_used():
    launch(3, send_one_hot_id)


def use_subgroups(rank, size):
    pair, alone = dist.new_group([1, 2]), dist.new_group([0])
    with pytest.raises(TypeError, match="a group that this process is in"):
        ShardedEmbeddingBag(HASHER, DIM, process_group=alone if rank else pair)
    torch.manual_seed(0)
    layer = ShardedEmbeddingBag(HASHER, DIM, process_group=pair if rank else alone)
    torch.manual_seed(0)
    whole = HashedEmbeddingBag(HASHER, DIM)
    assert torch.equal(layer(IDS), whole(IDS))
    for table in (layer, whole):
        table(IDS).sum().backward()
    slots = layer.local_slots
    torch.testing.assert_close(layer.weight.grad.to_dense(), whole.weight.grad.to_dense()[slots])
    return slots


def test_a_table_may_live_on_some_of_the_ranks():
    assert launch(3, use_subgroups) == [range(SLOTS), range(500), range(500, SLOTS)]


def make_mistakes(rank, size):
    layer, other = ShardedEmbeddingBag(HASHER, DIM), ShardedEmbeddingBag(HASHER, DIM)
    before = layer(IDS)
    for message, arguments, hashed in [
        ("float", [IDS / 2], False),
        ("offsets", [IDS[0], [1]], False),
        ("per_sample_weights", [IDS, None, np.ones(2)], False),
        ("ready slot", [IDS + SLOTS], True),
    ]:
        with pytest.raises((TypeError, ValueError), match=message if rank else "rank 1 refused"):
            layer(*arguments, hashed=hashed) if rank else layer(IDS)
    with pytest.raises(ValueError, match="same order"):
        (other if rank else layer)(IDS)
    with pytest.raises(ValueError, match=r"rank 1 has Hasher\(1001, recipe='fmix64', seed=1\)"):
        ShardedEmbeddingBag(lt.Hasher(SLOTS, seed=rank), DIM)
    with pytest.raises(ValueError, match="at least one for each"):
        ShardedEmbeddingBag(lt.Hasher(1), DIM)
    with pytest.raises(ValueError, match="use more ranks"):
        ShardedEmbeddingBag(lt.Hasher(2**50), DIM)
    with pytest.raises(TypeError, match="save_checkpoint"):
        lt.save_model({"layer": layer}, "unwritten")
    model = torch.nn.Sequential(ShardedEmbeddingBag(lt.Hasher(8), DIM), torch.nn.Linear(DIM, 1))
    with pytest.raises(ValueError, match="data_parallel"):
        torch.nn.parallel.DistributedDataParallel(model)(torch.from_numpy(IDS))
    assert torch.equal(layer(IDS), before)


def test_one_ranks_mistake_stops_all_at_once_and_they_can_go_on():
    launch(2, make_mistakes)


def move_state(rank, size):
    whole = HashedEmbeddingBag(HASHER, DIM)
    for values in (whole.weight.detach(), seed := torch.tensor(whole._init_seed)):
        dist.broadcast(values, 0)
    whole._init_seed = int(seed)
    layer, other = ShardedEmbeddingBag(HASHER, DIM), ShardedEmbeddingBag(HASHER, DIM)
    layer.load_state_dict(whole.state_dict())
    other.load_state_dict(copy.deepcopy(layer.state_dict()))
    compiled = torch.compile(other, backend="eager")
    for same in (layer, other, copy.deepcopy(layer), compiled):
        assert torch.equal(same(torch.from_numpy(IDS)), whole(IDS))
    with pytest.raises(RuntimeError, match="one rank's shard"):
        whole.load_state_dict(layer.state_dict())
    with pytest.raises(ValueError, match="reshards"):
        layer.load_state_dict(layer.state_dict() | {"weight": layer.weight})

    torch.manual_seed(rank)
    late = ShardedEmbeddingBag(HASHER, DIM, device="meta").to_empty(device="cpu")
    torch.manual_seed(rank)
    late.reset_parameters()
    torch.manual_seed(0)
    assert torch.equal(late(IDS), HashedEmbeddingBag(HASHER, DIM)(IDS))


def test_state_dicts_copies_and_late_initialisation():
    launch(2, move_state)


def test_what_cannot_be_sharded_is_refused():
    with pytest.raises(ValueError, match="init_process_group"):
        Model(ShardedEmbeddingBag)
    with pytest.raises(TypeError, match="must be a Hasher"):
        ShardedEmbeddingBag(lt.SlotTable(10), DIM)


@given(st.sampled_from([64, SLOTS, 10**10, 2**40]), st.integers(1, 64), st.data())
def test_a_route_leads_every_slot_to_its_row(num_rows, size, data):
    slots = np.array(data.draw(st.lists(st.integers(-1, num_rows - 1))) * 2, np.int64)
    bounds = even_bounds(num_rows, size)
    wanted, counts, places = map(np.asarray, route(host(), slots, bounds))
    owners = np.repeat(np.arange(size), counts)
    assert ((wanted >= 0) & (wanted < np.diff(bounds)[owners])).all()
    assert wanted.size == np.unique(slots[slots >= 0]).size
    np.testing.assert_array_equal(np.append(wanted + bounds[owners], -1)[places], slots)
