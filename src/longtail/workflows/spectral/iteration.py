"""The leading eigenvectors of a graph, by subspace iteration with Chebyshev's polynomials.

Products with a row for each node go through our own kernels, whose bits do not depend on the
number of threads.
"""

from collections.abc import Sequence

import numpy as np

from longtail.io.progress import Report, silent
from longtail.runtime import arrays
from longtail.runtime.backend import Dense
from longtail.runtime.dispatch import host
from longtail.workflows.spectral import dense
from longtail.workflows.spectral.affinity import Affinity

# Passes over the edges in each round. More bring the eigenvectors closer, but on Facebook's pages
# they predicted neither labels nor links better.
_ROUNDS = (4, 8)
_MOST_WHITENINGS = 6  # Each makes nearly dependent columns about a hundred times less so.


def leading_eigenpairs(
    matrix: Affinity,
    count: int,
    seed: int,
    report: Report = silent,
    rounds: Sequence[int] = _ROUNDS,
) -> tuple[np.ndarray, np.ndarray]:
    """Estimates of the `count` highest eigenvalues, from the top, and a float32 column for each.

    With no more nodes that have a neighbour than that, they are exact, and the rest are zeros.
    """
    if np.count_nonzero(matrix.is_linked) <= count:
        return _all_eigenpairs(matrix, count)
    x, done, cut = _random_columns(matrix, count, seed), 0, 0.0
    for number, passes in enumerate(rounds, start=1):
        spare = arrays.empty(x.shape, x.dtype)
        for root in _chebyshev_roots(passes, cut):
            report("Finding eigenvectors", done, sum(rounds))
            x, spare, done = matrix.multiply(x, diagonal=-root, out=spare), x, done + 1
        del spare
        whitening, is_full_rank = dense.whitening(_inner_products(x, x))
        for _ in range(_MOST_WHITENINGS):
            if is_full_rank:
                break
            x = _product(x, whitening)
            whitening, is_full_rank = dense.whitening(_inner_products(x, x))
        if number < len(rounds):
            x = _product(x, whitening)
            # The last column is what the others left over, so it tells where their values end.
            last = np.ascontiguousarray(x[:, -1:])
            cut = max(0.0, float((last * matrix.multiply(last)).sum(dtype=np.float64)))
    # Rayleigh and Ritz: the best vectors within the columns' span are a small matrix's.
    small = dense.matmul(
        whitening.T, dense.matmul(_inner_products(x, matrix.multiply(x)), whitening)
    )
    values, rotation = dense.eigenpairs(small)
    return values, _product(x, dense.matmul(whitening, rotation))


def _all_eigenpairs(matrix: Affinity, count: int) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.zeros(count), np.zeros((matrix.size, count), np.float32)
    if linked := np.count_nonzero(matrix.is_linked):
        values[:linked], vectors[matrix.is_linked, :linked] = dense.eigenpairs(
            matrix.among_linked()
        )
    return values, vectors


def _random_columns(matrix: Affinity, count: int, seed: int) -> np.ndarray:
    """A byte for each value is random enough, and several times as fast to draw."""
    size = matrix.size * count
    draws = np.random.PCG64(seed).random_raw(-(-size // 8)).view(np.int8)[:size]
    x = arrays.empty((matrix.size, count), np.dtype(np.float32))
    np.add(draws.reshape(x.shape), np.float32(0.5), out=x)  # A mean of 0, and no 0.
    x[~matrix.is_linked] = 0
    return x


def _chebyshev_roots(degree: int, cut: float) -> np.ndarray:
    """Of the polynomial that is smallest from -1 to `cut`, and so grows fastest above it.

    Plain powers would favour -1 as much as 1, and a bipartite graph has each eigenvalue with both
    signs. Low and high roots alternate, so that rounding errors are not magnified on the way.
    """
    roots = np.cos(np.pi * (np.arange(degree) + 0.5) / degree) * (cut + 1) / 2 + (cut - 1) / 2
    return np.stack([roots[::-1], roots], axis=1).ravel()[:degree]


def _inner_products(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.asarray(host().outer(x, None, None, y, None)[1], np.float64)


def _product(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(host().product(x, Dense(weights.astype(np.float32)), None))
