"""Factorisations of small float64 matrices, with the same bits for any number of threads.

LAPACK's own call threaded BLAS, whose sums are cut by the thread count. `einsum` never does.
"""

import numpy as np
from scipy.linalg import eigh_tridiagonal

# Of a Gram matrix with a unit diagonal: a smaller pivot may be all float32's rounding.
_LEAST_PIVOT = 1e-4


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,jk->ik", a, b))


def whitening(gram: np.ndarray) -> tuple[np.ndarray, bool]:
    """The upper triangular `w` that makes `x @ w` orthonormal, from `x.T @ x`, by Cholesky.

    With False, the columns were too nearly dependent for that, and `x @ w` is only less so.
    """
    scales = np.maximum(gram.diagonal(), np.finfo(np.float32).tiny) ** -0.5
    gram = gram * scales * scales[:, None]
    rows, is_full_rank = np.eye(len(gram)), True  # Of `w.T`.
    for k in range(len(gram)):
        earlier = rows[:k, :k]
        overlaps = np.einsum("ij,j->i", earlier, gram[k, :k])
        pivot = gram[k, k] - np.square(overlaps).sum()
        rows[k, :k] = -np.einsum("i,ij->j", overlaps, earlier)
        # Rounding in `gram` reaches the pivot through the square of this row.
        least = _LEAST_PIVOT * np.square(rows[k]).sum() / 4
        is_full_rank = is_full_rank and pivot >= least
        rows[k] /= np.sqrt(max(pivot, least))
    return np.ascontiguousarray((rows * scales).T), bool(is_full_rank)


def eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a symmetric matrix: its eigenvalues from the largest down, and a column for each."""
    rest, size = (matrix + matrix.T) / 2, len(matrix)
    diagonal, off_diagonal, reflectors = np.empty(size), np.empty(size - 1), []
    for k in range(size - 1):  # Householder's reflections make it tridiagonal.
        diagonal[k], normal, rest = rest[0, 0], rest[0, 1:].copy(), rest[1:, 1:]
        off_diagonal[k] = -np.copysign(np.sqrt(np.square(normal).sum()), normal[0])
        normal[0] -= off_diagonal[k]
        normal /= np.sqrt(np.square(normal).sum() / 2) or 1
        image = np.einsum("ij,j->i", rest, normal)
        image -= (image * normal).sum() / 2 * normal
        update = np.outer(normal, image)
        rest = rest - (update + update.T)
        reflectors.append(normal)
    diagonal[-1] = rest[0, 0]
    # This driver uses rotations alone.
    values, vectors = eigh_tridiagonal(diagonal, off_diagonal, lapack_driver="stev")
    vectors = np.ascontiguousarray(vectors[:, ::-1])
    for normal in reversed(reflectors):
        tail = vectors[-len(normal) :]
        tail -= np.outer(normal, np.einsum("i,ij->j", normal, tail))
    return values[::-1], vectors
