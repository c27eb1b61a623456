"""A collection under torch's compiler and exporters."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import longtail as lt
from nn.test_collection import DIM, at_once, batch_of, build, by_hand, trained
from support import is_torch_before, onnx_session, torchscript

TABLES = pytest.mark.parametrize("table", [False, True], ids=["Hasher", "SlotTable"])


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class Model(torch.nn.Module):
    """Single ids, lists, a matrix with weights, and two fields of one table."""

    def __init__(self, table):
        super().__init__()
        hashers = [lt.SlotTable(30) if table else lt.Hasher(30) for _ in range(2)]
        self.tables = build(hashers[0])
        both = lt.nn.HashedEmbeddingBag(hashers[1], DIM, fields=["user", "a.b"], padding_id=2)
        self.fields = lt.nn.EmbeddingCollection({"user": both, "a.b": both}, weights={"a.b": "w"})

    def forward(self, batch):
        return torch.cat([self.tables(batch, concat=True), *self.fields(batch).values()], 1)


def wider(rows, seed=0):
    batch = batch_of(rows, seed)
    return batch | {"a.b": batch["film"][:, None] + torch.arange(3), "w": torch.rand(rows, 3)}


@TABLES
def test_compiled_training(table):
    collection = build(lt.SlotTable(20) if table else None)
    compiled = torch.compile(at_once, fullgraph=True, backend="aot_eager")
    assert_close(trained(collection, compiled), trained(collection, by_hand))


def test_compiled_fields_and_other_batches():
    model, batch = Model(True), wider(5)
    found = torch.compile(model, fullgraph=True, backend="aot_eager")(batch)
    assert_close(found, model(batch))
    compiled = torch.compile(model, backend="aot_eager")
    lists = batch | {"film": ["up", None, "1", "2", "3"], "user": batch["user"].tolist()}
    assert_close(compiled(lists), model(lists))
    seen, offsets = batch["history"]
    jagged = batch | {"history": torch.nested.nested_tensor_from_jagged(seen, offsets)}
    assert_close(compiled(jagged), model(batch))


@TABLES
def test_export_and_onnx_take_any_batch(table, tmp_path):
    model = Model(table)
    model(wider(5))
    rows, ids = {0: torch.export.Dim("rows", max=2**40)}, {0: torch.export.Dim("ids")}
    shapes = dict.fromkeys(wider(5), rows) | {"history": (ids, {0: rows[0] + 1}), "watched": ids}
    options = {"dynamic_shapes": (shapes,), "strict": table and not is_torch_before(2, 11)}
    program = torch.export.export(model.eval(), (wider(5),), **options)
    torch.export.save(program, tmp_path / "model.pt2")
    loaded, batches = torch.export.load(tmp_path / "model.pt2").module(), [wider(9, 1), wider(1, 2)]
    assert_close(list(map(loaded, batches)), list(map(model, batches)))
    if not table:  # Converting a table's binary search takes seconds, and test_matrix.py has it.
        torch.onnx.export(program, f=tmp_path / "model.onnx", dynamo=True, verbose=False)
        session = onnx_session(tmp_path / "model.onnx")
        for batch in batches:
            inputs = zip(session.get_inputs(), tree_leaves(batch), strict=True)
            (found,) = session.run(None, {given.name: value.numpy() for given, value in inputs})
            assert_close(torch.from_numpy(found), model(batch))


def test_other_tools():
    collection = build()
    expected = trained(collection, by_hand)
    rerun = trained(collection, lambda c, b: checkpoint(at_once, c, b, use_reentrant=False))
    assert_close(rerun, expected)

    def loss(parameters):
        arguments = (batch_of(5),), {"concat": True}
        return torch.func.functional_call(collection, parameters, *arguments).sum()

    found = torch.func.grad(loss)(dict(collection.named_parameters()))
    by_hand(collection, batch_of(5)).sum().backward()
    assert_close(list(found.values()), [p.grad.to_dense() for p in collection.parameters()])
    with pytest.raises(ValueError, match=r"torch\.jit\.script"):
        torchscript().script(collection)
