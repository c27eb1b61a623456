import numpy as np
import pytest
import safetensors.numpy
import torch

import longtail as lt
from longtail.models import model_file
from longtail.models.layer import Saved

IDS = np.array([[1, 2], [0, 2**40], [7, 0]])


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        hasher = lt.Hasher(50, seed=9)
        self.rows = lt.nn.HashedEmbedding(hasher, 7, fields=["a", "b"], padding_id=0)
        self.bags = lt.nn.HashedEmbeddingBag(hasher, 7, mode="max", include_last_offset=True)
        self.head = torch.nn.Sequential(torch.nn.Linear(7, 2), torch.nn.BatchNorm1d(2))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_a_loaded_model_computes_what_the_saved_one_did(path):
    net = Net()
    lt.save_model(net, path, metadata={"labels": ["x", "é"], "auc": np.float32(0.5)})
    lt.save_model(lt.load_model(path), path)
    model = lt.load_model(path)
    assert model.metadata == {"labels": ["x", "é"], "auc": 0.5}
    assert set(model) == {"rows", "bags", *(f"head.{name}" for name in net.head.state_dict())}
    assert model["rows"].hasher == net.rows.hasher
    np.testing.assert_array_equal(model["head.0.weight"], net.head[0].weight.detach())
    for name, inputs in {"rows": [IDS], "bags": [IDS.ravel(), [0, 1, 6]]}.items():
        out = model[name](*inputs)
        assert type(out) is np.ndarray
        np.testing.assert_array_equal(out, getattr(net, name)(*inputs).detach())
    np.testing.assert_array_equal(model["rows"]([4], hashed=True), net.rows.weight[4:5].detach())


def test_plain_tensors_keep_their_values(path):
    parts = {
        "strided": np.arange(12, dtype=">i2").reshape(3, 4).T,
        "scalar": np.float64(2.5),
        "empty": np.empty((0, 3), bool),
        "coarse": torch.tensor([1.5, 2**100], dtype=torch.bfloat16),
    }
    lt.save_model(parts, path)
    model = lt.load_model(path)
    for name, values in (parts | {"coarse": np.float32([1.5, 2**100])}).items():
        assert model[name].shape == values.shape
        assert model[name].dtype.name == values.dtype.name
        np.testing.assert_array_equal(model[name], values)


def test_a_bfloat16_layer_is_served_in_float32(path):
    layer = lt.nn.HashedEmbedding(lt.Hasher(50), 7, dtype=torch.bfloat16)
    lt.save_model({"rows": layer}, path)
    np.testing.assert_array_equal(lt.load_model(path)["rows"](IDS), layer(IDS).detach().float())


def test_the_file_has_the_usual_permissions(path):
    lt.save_model({}, path)
    path.with_name("plain").touch()
    assert path.stat().st_mode == path.with_name("plain").stat().st_mode


@pytest.mark.parametrize(("quantize", "mmap"), [(None, False), (None, True), ("int8", False)])
def test_no_damage_goes_unnoticed(path, quantize, mmap):
    parts = {"rows": lt.nn.HashedEmbedding(lt.Hasher(3), 2), "bias": np.ones(2)}
    lt.save_model(parts, path, quantize=quantize)
    whole = path.read_bytes()
    flipped = (whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole)))
    for damaged in [*flipped, *(whole[:size] for size in range(0, len(whole), 7)), whole + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"model\.safetensors"):
            lt.load_model(path, mmap=mmap)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda s: s._replace(kind="Newer"), "unknown kind 'Newer'; upgrade"),
        (lambda s: s._replace(tensors={}), "damaged model: it lacks 'weight'"),
        (lambda s: s._replace(tensors={"weight": np.ones((2, 2))}), "damaged.*2 rows.*3 slots"),
        (lambda s: s._replace(config=s.config | {"hasher": 1}), "damaged.*not a saved Hasher"),
    ],
)
def test_a_layer_that_makes_no_sense_is_refused(path, change, words):
    class Odd:
        def _saved(self) -> Saved:
            return change(lt.nn.HashedEmbedding(lt.Hasher(3), 2)._saved())

    lt.save_model({"odd": Odd()}, path)
    with pytest.raises(ValueError, match=words):
        lt.load_model(path)


def test_other_files_are_told_apart(path, monkeypatch):
    with pytest.raises(FileNotFoundError):
        lt.load_model(path)
    safetensors.numpy.save_file({"x": np.ones(2)}, path)
    with pytest.raises(ValueError, match="not a saved model"):
        lt.load_model(path)
    with monkeypatch.context() as later:
        later.setattr(model_file, "VERSION_1", "3")
        lt.save_model({}, path)
    with pytest.raises(ValueError, match=r"version '3'.*upgrade"):
        lt.load_model(path)


@pytest.mark.parametrize(
    ("model", "metadata", "words"),
    [
        (lambda: Net().rows, None, "give it a name"),
        (lambda: {"x": "text"}, None, "x must be a longtail layer"),
        (lambda: {"x": np.array(["text"])}, None, "x must be a longtail layer"),
        (lambda: {1: np.ones(1)}, None, "must be text"),
        (lambda: {"a": Net().rows, "a.weight": np.ones(1)}, None, "'a.weight' is taken"),
        (dict, {"when": object()}, "metadata holds"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, model, metadata, words):
    path.write_text("old")
    with pytest.raises((TypeError, ValueError), match=words):
        lt.save_model(model(), path, metadata=metadata)
    assert path.read_text() == "old"
