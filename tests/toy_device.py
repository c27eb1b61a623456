"""A whole back end on the NumPy references, for a device called "toy"."""

import numpy as np

from longtail.backends.cpu.backend import ArrayMemory
from longtail.embedding import reference as bags
from longtail.graph import reference as graphs
from longtail.hashing import reference as hashes
from longtail.retrieval import reference as retrieval
from longtail.runtime.arrays import accumulator, convert
from longtail.runtime.backend import DRAWS, Segments, unsupported


def count_devices(kind):
    return 1, int


def open_device(name):
    return Toy()


def pointers(keys, count):
    return np.concatenate([[0], np.bincount(keys, minlength=count).cumsum()])


class Toy(ArrayMemory):
    name, defers_gradients = "toy:0", False

    def range_and_order(self, values):
        return int(values.min()), int(values.max()), int(np.diff(values).min(initial=1))

    def sort_slots(self, ids, hashing, num_rows):
        return None

    def checksum(self, values):
        return values.tobytes()

    def sorted(self, values):
        return np.sort(values)

    def slots(self, hashing, ids):
        if hashing.recipe != "fmix64":
            raise unsupported(self, f"the recipe {hashing.recipe!r}")
        keys = np.resize(np.array(hashing.keys, np.uint64), ids.size)
        slots = hashes.fmix64(ids.astype(np.uint64) ^ keys) % np.uint64(hashing.num_slots)
        return np.where(ids == hashing.padding, -1, slots.astype(np.int64))

    def hash(self, hashing, columns, slots, fingerprints, signs, is_reused):
        if len(columns) > 1 or fingerprints is not None or signs is not None:
            raise unsupported(self, "Anything but slots")
        slots[:] = self.slots(hashing, columns[0].pieces[0])

    def group_edges(self, src, dst, num_sources, num_rows, both_ways):
        edges = np.stack([src, dst, np.arange(len(src))], 1)
        if both_ways:
            kept = np.stack([src == src, src != dst], 1)
            edges = np.stack([edges, edges[:, [1, 0, 2]]], 1)[kept]
        src, dst, inputs = edges[edges[:, 1].argsort(kind="stable")].T
        return Segments(pointers(dst, num_rows), src.copy(), num_sources), inputs.copy()

    def merge_duplicates(self, segments):
        rows, sources = self.edge_rows(segments), segments.num_sources
        pairs, stored, _ = hashes.unique(rows * sources + segments.columns)
        indptr = pointers(pairs // sources, segments.num_rows)
        return Segments(indptr, pairs % sources, sources), stored

    def edge_rows(self, segments):
        return np.repeat(np.arange(segments.num_rows), np.diff(segments.indptr))

    def group_by_slot(self, slots, num_rows, bounds):
        labels = np.arange(len(slots))
        count = len(slots) if bounds is None else len(bounds) - 1
        labels = labels if bounds is None else np.searchsorted(bounds, labels, "right") - 1
        rows, places = np.unique(slots[slots >= 0], return_inverse=True)
        groups, _ = self.group_edges(labels[slots >= 0], places, count, len(rows), False)
        return rows.astype(np.int64), groups

    def add_by_key(self, keys, values, count, memo):
        return np.bincount(keys, values, count).astype(values.dtype)

    def reduced(self, a):
        segments, roots = a.segments, rows_of(a.roots, a.segments.root_rows)
        edges = segments.columns, self.edge_rows(segments), segments.num_rows
        return graphs.aggregate(*edges, a.x, a.reduce, a.weights, roots)

    def reduce(self, a, out):
        out[:] = self.reduced(a)

    def plan_pool(self, table, hashing, id_type, mode):
        def pool(table, ids, bounds, longest, factors, out, slots, sizes):
            found = ids.ravel() if hashing is None else self.slots(hashing, ids.ravel())
            if ((found < -1) | (found >= len(table))).any():
                return False
            factors = np.ones(found.size) if factors is None else factors
            out[...] = bags.embedding_bag(table, found, bounds, mode, factors).reshape(out.shape)
            if slots is not None:
                slots[:], sizes[:] = found, np.diff(np.append(0, (found >= 0).cumsum())[bounds])
            return True

        return pool

    def row_scales(self, segments, extra, dtype):
        return (1 / np.maximum(np.diff(segments.indptr) + extra, 1)).astype(dtype)

    def winners(self, a):
        messages = a.x[a.segments.columns] * (1 if a.weights is None else a.weights[:, None])
        found = np.full((a.segments.num_rows, a.x.shape[1]), -1)
        for row in np.flatnonzero(np.diff(a.segments.indptr)):
            first, end = a.segments.indptr[row : row + 2]
            found[row] = first + getattr(messages[first:end], f"arg{a.reduce}")(axis=0)
        return found

    def scatter_winners(self, transposed, positions, gradient, winners, weights):
        rows, out = (
            transposed.columns,
            np.zeros_like(gradient, shape=(transposed.num_rows, gradient.shape[1])),
        )
        shares = gradient[rows] * (winners[rows] == positions[:, None])
        shares = shares if weights is None else shares * weights[positions, None]
        np.add.at(out, self.edge_rows(transposed), shares)
        return out

    def edge_dot(self, segments, x, gradient, scales, winners):
        rows = self.edge_rows(segments)
        products = x[segments.columns] * gradient[rows]
        if winners is not None:
            products *= winners[rows] == np.arange(len(rows))[:, None]
        return products.sum(1) * (1 if scales is None else scales[rows])

    def softmax_weights(self, softmax):
        """Before dropout, and after it."""
        edges = softmax.segments.columns, self.edge_rows(softmax.segments)
        weights = graphs.attention_weights(*edges, *softmax[1:4])
        places = np.arange(weights.size, dtype=np.uint64).reshape(weights.shape)
        draws = hashes.fmix64(places ^ np.uint64(softmax.key)) % np.uint64(DRAWS)
        return weights, weights * (draws >= softmax.threshold) * softmax.scale_of_kept

    def attend(self, softmax, x, out):
        out[:] = self.reduce_heads(softmax.segments, x, self.softmax_weights(softmax)[1], ...)

    def edge_dot_heads(self, segments, x, gradient):
        return (x[segments.columns] * gradient[self.edge_rows(segments)]).sum(2)

    def softmax_backward(self, softmax, gradient):
        segments, sources, destinations, slope = softmax[:4]
        (weights, kept), rows = self.softmax_weights(softmax), self.edge_rows(segments)
        means, of_rows = np.zeros_like(destinations), np.zeros_like(destinations)
        np.add.at(means, rows, kept * gradient)
        slopes = np.where(sources[segments.columns] + destinations[rows] > 0, 1, slope)
        gradient[:] = (kept * gradient - weights * means[rows]) * slopes
        np.add.at(of_rows, rows, gradient)
        return kept.astype(gradient.dtype), of_rows

    def reduce_heads(self, segments, x, weights, positions):
        edges = segments.columns, self.edge_rows(segments), segments.num_rows
        return graphs.attention(*edges, x, weights[positions]).astype(x.dtype)

    def layer(self, a, dense, out):
        roots, activation = rows_of(a.roots, a.segments.root_rows), "relu" if dense.relu else None
        out[:] = graphs.sage(self.reduced(a), roots, *dense[:4], activation)

    def product(self, x, dense, roots):
        return graphs.sage(x, roots, *dense[:3]).astype(x.dtype)

    def outer(self, rows, roots, root_rows, gradient, gate):
        gradient = gradient if gate is None else self.relu_backward(gate, gradient)
        rows = self.reduced(rows).astype(gradient.dtype) if isinstance(rows, tuple) else rows
        factors = rows, rows_of(roots, root_rows)
        return gradient.sum(0), *(None if left is None else left.T @ gradient for left in factors)

    def top_k(self, search, k):
        queries, items, is_cosine, excluded = search
        if not (np.isfinite(queries).all() and np.isfinite(items).all()):
            return None
        lists = excluded and np.split(excluded.keys % len(items), excluded.indptr[1:-1])
        indices, scores = retrieval.top_k(
            queries, items, k, "cosine" if is_cosine else "dot", lists
        )
        return indices, scores.astype(queries.dtype)

    def relu_backward(self, out, gradient):
        return np.where(out <= 0, 0, gradient)

    def normalize_backward(self, rows, gradient, relu):
        gradient = self.relu_backward(rows, gradient) if relu else gradient
        length = np.linalg.norm(rows, axis=1, keepdims=True)
        return (gradient - rows * (rows * gradient).sum(1, keepdims=True) / length**2) / length

    def add_rows(self, out, index, values, scales):
        out[... if index is None else index] += (
            values if scales is None else values * scales[:, None]
        )

    def divide_rows(self, values, divisors):
        return values.copy() if divisors is None else values / divisors[:, None]

    def scatters_first(self, segments, inputs, outputs, uses):
        return outputs < inputs

    def update_rows(self, rule, rates, weight, rows, gradient, state):
        rows = np.arange(len(weight)) if rows is None else rows
        old, gradient = (convert(x, accumulator(weight.dtype)) for x in (weight[rows], gradient))
        new, *updated = bags.update(rule, rates, old, gradient, *(part[rows] for part in state))
        if rates.rounding_key is not None and weight.itemsize == 2:
            new = bags.round_stochastically(new, rows, rates.rounding_key, weight.dtype)
        for target, values in zip(
            (weight, *state), (convert(new, weight.dtype), *updated), strict=True
        ):
            target[rows] = values

    def compile(self, routine, stored):
        raise unsupported(self, routine.source.name)


def rows_of(matrix, index):
    return matrix if matrix is None or index is None else matrix[index]
