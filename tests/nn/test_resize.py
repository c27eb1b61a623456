"""`layer.resize`. test_table_state.py has it among every other change."""

import copy
import threading
import weakref

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

import longtail as lt
from distributed.ranks import launch
from longtail.frontends.torch import row_values
from nn.test_remove import OPTIMIZERS, by_row, keyed, train

SMALL, LARGE = 10, 3000


def dense_ids(size, **options):
    return keyed(table=lt.Hasher(size, recipe="identity"), **options)


def assert_same(*pairs):
    found, expected = (
        (layer.state_dict(), by_row(optimizer, layer.weight)) for layer, optimizer in pairs
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def trained(layer, make_optimizer, call=None):
    """With a resize amid a step: a gradient waits, a loss is kept, and another awaits its pass."""
    weight, optimizer = layer.weight, make_optimizer(layer.parameters())
    call = layer if call is None else call
    random = torch.Generator().manual_seed(0)
    for turn in range(4):
        optimizer.zero_grad()
        ids = torch.randint(SMALL if turn < 2 else LARGE, (3, 20, 2), generator=random)
        losses = [call(part).float().sin().sum() for part in ids[:2]]
        losses[0].backward()
        if turn == 1:
            layer.resize(LARGE // 2 if layer.num_embeddings == SMALL else LARGE)
            layer.resize(LARGE)
        losses[1].backward()
        call(ids[2]).float().sin().sum().backward()
        optimizer.step()
    assert layer.weight is weight
    return layer, optimizer


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("make", [keyed, dense_ids])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_trains_as_a_table_that_was_large_from_the_start(make, name):
    assert_same(*(trained(make(size), OPTIMIZERS[name]) for size in (SMALL, LARGE)))


@pytest.mark.parametrize("make", [keyed, dense_ids])
@pytest.mark.parametrize(
    ("options", "optimizer"),
    [({"sparse": False}, torch.optim.Adam), ({"dtype": torch.bfloat16}, lt.optim.Adagrad)],
)
def test_so_do_dense_gradients_and_16_bits(make, options, optimizer):
    assert_same(*(trained(make(size, **options), optimizer) for size in (SMALL, LARGE)))


@pytest.mark.parametrize("make", [keyed, dense_ids])
def test_so_does_a_compiled_layer(make):
    torch.compiler.reset()
    compiled = torch.compile(layer := make(SMALL), fullgraph=True, backend="aot_eager")
    assert_same(trained(layer, lt.optim.AdamW, compiled), trained(make(LARGE), lt.optim.AdamW))


@pytest.mark.parametrize("make", [keyed, dense_ids])
def test_a_pass_for_chosen_inputs_is_refused_only_if_it_would_lose_a_gradient(make):
    layer, scale = make(4), torch.ones((), requires_grad=True)
    old = scale * layer([[0]]).sum()
    layer.resize(6)
    new = layer([[0]]).sum()
    for loss in (old, old + new):
        with pytest.raises(ValueError, match="resized after the forward pass"):
            loss.backward(inputs=[scale, layer.weight])
        with pytest.raises(ValueError, match="resized after the forward pass"):
            torch.autograd.grad(loss, layer.weight, allow_unused=True)
    assert torch.autograd.grad(old, scale) == (new,)
    assert torch.autograd.grad(new, layer.weight)[0].to_dense()[:, 0].tolist() == [1] + [0] * 5


@pytest.mark.parametrize("is_resized", [False, True])
def test_a_frozen_weight_takes_no_late_gradient(is_resized):
    layer = keyed()
    loss = layer([[1]]).sum()
    if is_resized:
        layer.resize(6)
    layer.weight.requires_grad_(False)
    loss.backward()
    assert layer.weight.grad is None


def test_a_late_gradient_passes_the_weights_hooks_once():
    layer, seen = keyed(), []
    layer.weight.register_hook(lambda gradient: 2 * gradient)
    layer.weight.register_post_accumulate_grad_hook(lambda w: seen.append(w.grad.to_dense()))
    loss = layer([[1]]).sum()
    with torch.inference_mode():
        layer.resize(6)
    loss.backward()
    assert [gradient[:, 0].tolist() for gradient in seen] == [[2, 0, 0, 0, 0, 0]]
    assert not layer.weight.is_inference()


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("make", [keyed, dense_ids])
@pytest.mark.parametrize("is_saved", [False, True])
def test_an_optimizer_of_torchs_that_has_not_stepped_grows_too(make, is_saved):
    pairs = [(m, OPTIMIZERS["torch's adagrad"](m.parameters())) for m in (make(2), make(5))]
    for layer, optimizer in pairs:
        layer.resize(5)
        if is_saved:
            with torch.inference_mode():
                assert optimizer.state_dict()["state"][0]["sum"].tolist() == [[0.5] * 3] * 5
        train(layer, optimizer, [0, 4, 3])
    assert_same(*pairs)


def test_layers_that_share_a_table_or_a_weight_grow_together():
    def build(size):
        torch.manual_seed(0)
        table = lt.SlotTable(size, min_count=2, evict="lru")
        model = torch.nn.ModuleList(lt.nn.HashedEmbedding(table, dim) for dim in (3, 1, 3))
        model[2].weight = model[0].weight
        model[1].requires_grad_(False)
        table.insert([1, 1, 2])
        return model

    model = build(1)
    average = torch.optim.swa_utils.AveragedModel(model)
    model[1].resize(7)
    average.update_parameters(model)
    for grown in (model, average.module):
        torch.testing.assert_close(grown.state_dict(), build(7).state_dict(), rtol=0, atol=0)
        assert [layer.num_embeddings for layer in grown] == [7] * 3


def test_tied_layers_on_dense_ids_are_resized_in_turn():
    first, second = dense_ids(4), dense_ids(4)
    second.weight = first.weight
    first.resize(6)
    with pytest.raises(ValueError, match="rows"):
        second([[1]])
    second.resize(6)
    with torch.no_grad():
        assert torch.equal(second(torch.tensor([[5]])), dense_ids(6).weight[5:])


def test_a_layer_without_memory_grows_too():
    (layer := keyed(device="meta")).resize(9)
    assert layer.weight.is_meta
    assert layer.to_empty(device="cpu")([[1]]).shape == (1, 3)


@pytest.mark.parametrize("failing", [*range(6), "keys"])
def test_without_memory_nothing_changes(failing, monkeypatch):
    first = keyed()
    model = torch.nn.ModuleList([first, keyed(table=first.hasher, sparse=False)])
    optimizer = lt.optim.AdamW(model.parameters())
    train(lambda ids: model[0](ids) + model[1](ids), optimizer, [1, 2])

    def everything():
        return model.state_dict(), optimizer.state_dict()["state"], model[1].weight.grad

    before, calls, new_table = copy.deepcopy(everything()), iter(range(9)), row_values.new_table

    def allocate(*arguments):
        if len(arguments) == 2 or next(calls) == failing:
            raise MemoryError
        return new_table(*arguments)

    monkeypatch.setattr(row_values, "new_table", allocate)
    monkeypatch.setattr("longtail.hashing.occupancy.KeyIndex", allocate)
    with pytest.raises(ValueError, match=r"capacity is 9,.*lower it"):
        first.resize(9)
    torch.testing.assert_close(everything(), before, rtol=0, atol=0)


def test_what_cannot_grow_is_refused():
    for layer in (keyed(), dense_ids(4)):
        with pytest.raises(ValueError, match="has 4 rows and cannot shrink"):
            layer.resize(3)
        with pytest.raises(TypeError, match="capacity must be an integer"):
            layer.resize(8.0)
    with pytest.raises(ValueError, match="lower it"):
        layer.resize(2**62)
    with pytest.raises(ValueError, match="ids would hash to other rows"):
        keyed(table=lt.Hasher(4)).resize(8)
    with pytest.raises(ValueError, match="shared memory"):
        layer.share_memory().resize(8)
    layer.weight.data = layer.weight.data.clone()
    layer.resize(8)


@pytest.mark.parametrize("make", [keyed, dense_ids])
def test_a_state_dict_of_another_size_says_what_to_do(make):
    small, large = make(4), make(9)
    with pytest.raises(ValueError, match=r"call resize\(9\) on the layer first"):
        small.load_state_dict(large.state_dict())
    with pytest.raises(ValueError, match=r"with 4 rows, load this, and then call resize\(9\)"):
        large.load_state_dict(small.state_dict())
    with pytest.raises(ValueError, match="build the layer as it was saved"):
        keyed(table=lt.SlotTable(4, min_count=2)).load_state_dict(large.state_dict())
    small.resize(9)
    small.load_state_dict(large.state_dict())


@pytest.mark.parametrize("store_grad", [True, False])
def test_another_thread_may_remove_and_resize_while_one_trains(store_grad):
    layer = lt.nn.HashedEmbeddingBag(lt.SlotTable(64), 64, mode="sum", init_std=0)
    optimizer = lt.optim.SGD(layer.parameters(), 1, 0.5, store_grad=store_grad)

    def maintain():
        for size in range(65, 165):
            layer.hasher.remove(torch.randint(64, (20,)))
            layer.resize(size)

    (thread := threading.Thread(target=maintain)).start()
    try:
        while thread.is_alive():  # Id i has a gradient in column i alone.
            out = layer(ids := torch.randint(64, (20, 1)))
            assert not out.detach().scatter(1, ids, 0).any()
            out.gather(1, ids).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    finally:
        thread.join()
    assert layer.weight.shape == (164, 64)


@pytest.mark.parametrize("resizes", [True, False])
def test_a_gradient_is_gone_from_the_weight_before_it_is_freed(resizes):
    """The finalizer stands for another thread, which may read `.grad` at that moment."""
    layer, seen = lt.nn.HashedEmbeddingBag(lt.SlotTable(64), 64, mode="sum"), []
    optimizer = lt.optim.SGD(layer.parameters())
    layer([[1, 2]]).sum().backward()
    weakref.finalize(layer.weight.grad, lambda: seen.append(layer.weight.grad))
    layer.resize(65) if resizes else optimizer.zero_grad()
    assert seen == [None]


def maintain_replicas(rank, size):
    layer = keyed()
    layer.hasher.insert([9])
    layer.hasher.remove([9] if rank == 0 else [])  # The first rank's table replaces the others.
    wrapped, optimizer = DistributedDataParallel(layer), lt.optim.Adagrad(layer.parameters())
    train(wrapped, optimizer, [rank, 2])
    layer.hasher.remove([0, 2] if rank else [2, 0])
    train(wrapped, optimizer, [3 + rank])
    with pytest.raises(ValueError, match="delete the wrapper"):
        layer.resize(8)
    del wrapped
    layer.resize(8)
    train(wrapped := DistributedDataParallel(layer), optimizer, [5, 6, 7 + rank])
    state = layer.hasher.export()["ids"].tolist(), layer.weight.tolist()
    layer.hasher.remove([3 + rank])
    with pytest.raises(ValueError, match="remove the same ids on every rank"):
        wrapped([[1]])
    sharded = lt.distributed.ShardedEmbeddingBag(lt.Hasher(4, recipe="identity"), 3)
    with pytest.raises(ValueError, match="sharded weight"):
        sharded.resize(8)
    return state


def test_replicas_remove_alike_and_resize_unwrapped():
    first, second = launch(2, maintain_replicas)
    assert first == second
    assert first[0] == [3, 4, 1, 5, 6, 7, 8]
