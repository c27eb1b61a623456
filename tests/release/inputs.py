"""Inputs that are the same on every machine and under every version of NumPy and torch."""

import math
import zlib

import numpy as np
import torch

import longtail as lt

BUYS, BOUGHT_BY = ("user", "buys", "item"), ("item", "bought by", "user")
SELLS = ("shop", "sells", "item")  # Nothing points at a shop, so a layer gives it a root map.
NODE_COUNTS = {"user": 9, "item": 7, "shop": 3}


def words(name, *shape):
    """Random uint64s. NumPy promises this raw stream for ever, but none of its distributions."""
    return np.random.PCG64(zlib.crc32(name.encode())).random_raw(math.prod(shape)).reshape(shape)


def integers(name, limit, *shape):
    return (words(name, *shape) % np.uint64(limit)).astype(np.int64)


def floats(name, *shape, dtype=np.float32):
    """Uniform in [-1, 1)."""
    return ((words(name, *shape) >> np.uint64(11)) * 2.0**-52 - 1).astype(dtype)


def tensor(name, *shape, dtype=torch.float32):
    """A leaf that requires a gradient."""
    return torch.from_numpy(floats(name, *shape, dtype=np.float64)).to(dtype).requires_grad_()


def ids(name, *shape, distinct=40):
    """Ids from the whole of int64, a few of them hot."""
    ranks = integers(name, distinct, *shape) * integers(name + " again", distinct, *shape)
    return words("ids", distinct).view(np.int64)[ranks // distinct]


def texts(name, count):
    """Every length at which a hash changes its path, then digits, other scripts and a null."""
    letters = integers(name, 26, count, 200) + ord("a")
    plain = ["".join(map(chr, row[: i % 200])) for i, row in enumerate(letters)]
    return [*plain, "0", "-1", "007", str(2**64 - 1), str(2**64), "é", "長い尾", None]


def edges(sources, destinations, count, hub=0):
    """With duplicates and self loops. The last destination has no edge.

    `hub` more edges go into node 1, and as many come out of node 2 for the backward pass.
    """
    src, dst = integers("src", sources, count), integers("dst", destinations - 1, count)
    src = np.concatenate([src, integers("into", sources, hub), np.full(hub, 2)])
    dst = np.concatenate([dst, np.full(hub, 1), integers("out of", destinations - 1, hub)])
    return np.stack([src, dst])


def small_graph(**options):
    return lt.Graph.from_edges(*edges(12, 12, 40), num_nodes=12, **options)


def typed_edges():
    buys = edges(9, 7, 25)
    return {BUYS: buys, BOUGHT_BY: buys[::-1].copy(), SELLS: edges(3, 7, 8)}


def typed_graphs():
    return {
        (a, name, b): lt.Graph.from_edges(*pairs, num_nodes=(NODE_COUNTS[a], NODE_COUNTS[b]))
        for (a, name, b), pairs in typed_edges().items()
    }


def typed_features(width):
    return {kind: tensor(kind, count, width) for kind, count in NODE_COUNTS.items()}


def filled(module):
    """The module, with parameters that owe nothing to torch's generator."""
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            parameter.copy_(tensor(name, *parameter.shape, dtype=torch.float64) / 2)
    return module
