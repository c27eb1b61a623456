"""A collection's columns on a device, against the same on the CPU."""

import copy

import numpy as np
import torch

import longtail as lt
import placement


def test_single_ids_and_weighted_lists_in_one_table(device):
    def run(put, place):
        collection, weights = copy.deepcopy(first).to(place), put(np.float32([1, 2, 3, 4]))
        seen = put(np.array([5, 6, 5, 2**40])), put(np.array([0, 0, 3, 4]))
        batch = {"film": put(np.array([5, 7, 8])), "seen": seen, "w": weights.requires_grad_()}
        (out := collection(batch, concat=True)).square().sum().backward()
        return out, weights.grad, collection["film"].weight.grad

    with placement.really_on_the_cpu():
        films = lt.nn.HashedEmbeddingBag(lt.Hasher(9), 8)
        first = lt.nn.EmbeddingCollection({"film": films, "seen": films}, weights={"seen": "w"})
        expected = [values.detach().to_dense().numpy() for values in run(torch.from_numpy, "cpu")]
    for ours, theirs in zip(run(device.put, device.on.device), expected, strict=True):
        np.testing.assert_allclose(device.get(ours), theirs, rtol=1e-4, atol=1e-5)
