"""Optimizers that update only the rows that a batch touched."""

from longtail._extras import needs_extra

with needs_extra("torch", __name__):
    import torch  # noqa: F401

from longtail.optim.clipping import clip_grad_norm_
from longtail.optim.optimizers import SGD, Adagrad, AdamW, RowwiseAdagrad

__all__ = ["SGD", "Adagrad", "AdamW", "RowwiseAdagrad", "clip_grad_norm_"]
