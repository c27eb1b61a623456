"""Inputs and comparisons for the tests of the graph layers."""

import numpy as np
import torch

from graphs import random_edges

# One width in and one out for nearly every test, since each new width compiles new kernels.
NODES, IN, OUT = 40, 12, 8


def edge_index(sources=NODES, destinations=NODES, seed=0):
    """Shuffled and without duplicates, on which PyG's two paths disagree."""
    pairs = np.unique(random_edges(sources, destinations, 5 * destinations, seed=seed), axis=1)
    return torch.tensor(np.random.default_rng(seed).permutation(pairs, axis=1)).contiguous()


def random_features(rows=NODES, width=IN, seed=0):
    return torch.randn(rows, width, generator=torch.Generator().manual_seed(seed))


def sparse_features(rows=NODES):
    """Dense, but mostly zeros."""
    return (random_features(rows) - 0.7).relu()


def twins(ours, theirs):
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def gradients(out, module, *inputs):
    named = {**dict(module.named_parameters()), **dict(enumerate(inputs))}
    upstream = random_features(*out.shape, seed=9).to(out.dtype)
    found = torch.autograd.grad(out, list(named.values()), upstream, allow_unused=True)
    return dict(zip(named, found, strict=True))


def assert_same(ours, our_module, theirs, their_module, *inputs):
    """The outputs, and the gradients of parameters and inputs."""
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        gradients(ours, our_module, *inputs), gradients(theirs, their_module, *inputs)
    )
