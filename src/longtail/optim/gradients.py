"""From a parameter's gradient, stored or pending, to what a kernel takes."""

from torch import Tensor

from longtail.embedding.gradients import RowGradient, UnsummedGradient, sum_tables
from longtail.embedding.update import touched_rows
from longtail.frontends.torch.embedding_gradients import accumulate, as_gradient, has_trusted_rows
from longtail.frontends.torch.table_state import known_state
from longtail.runtime import dispatch
from longtail.runtime.arrays import INT64
from longtail.runtime.backend import Backend, Buffer
from longtail.runtime.concurrency import uninterrupted


def store_pending(parameter: Tensor) -> bool:
    """Sum the gradients that wait for `store_grad=False` into `.grad`. False if there are none."""
    if (state := known_state(parameter)) is None or not state.pending:
        return False
    with uninterrupted(), state.lock:
        on = dispatch.backend_of({"a parameter": parameter})
        weight = on.read(parameter, "a parameter")
        summed = sum_tables([_checked(on, weight, state.pending)], on.dtype(weight))[0]
        accumulate(parameter, as_gradient(summed, len(weight), sparse=True))
        state.pending.clear()
    return True


def _checked(
    on: Backend, weight: Buffer, pending: list[UnsummedGradient]
) -> list[UnsummedGradient]:
    if not all(on.defers_gradients and part.fits(weight) for part in pending):
        raise ValueError("a table has changed its shape or type since backward(); call zero_grad()")
    return pending


def gradient_of(
    on: Backend, parameter: Tensor, weight: Buffer, pending: list[UnsummedGradient]
) -> RowGradient | list[UnsummedGradient]:
    if parameter.grad is None:
        return _checked(on, weight, pending)
    store_pending(parameter)  # If there is any, the table has another use too.
    gradient, (num_rows, dim) = parameter.grad, weight.shape
    if gradient.shape != parameter.shape:
        raise ValueError(
            f"a parameter has the shape {tuple(parameter.shape)}, but its gradient has "
            f"{tuple(gradient.shape)}; call zero_grad() after resizing a parameter"
        )
    if not gradient.is_sparse:
        values = on.read(gradient.to(parameter.dtype), "a gradient")
        return RowGradient(None, values.reshape(-1, dim))
    if gradient._nnz() == 0:
        return RowGradient(on.empty((0,), INT64), weight[:0])
    if gradient.sparse_dim() != 1:
        raise ValueError(
            f"a gradient is sparse in {gradient.sparse_dim()} dimensions, but must list whole "
            "rows; convert it with .to_dense()"
        )
    values = on.read(gradient._values().to(parameter.dtype), "a gradient").reshape(-1, dim)
    rows = on.read(gradient._indices()[0], "a gradient")
    if has_trusted_rows(gradient):
        return RowGradient(rows, values)
    # torch neither checks a sparse tensor's rows and its mark, nor always keeps the mark.
    return touched_rows(on, rows, values, num_rows)
