"""PyTorch: its tensors as buffers and back, its autograd, its compiler and its exporters."""

# Loading torch registers our operators, which must not find a module of this folder half loaded.
import torch  # noqa: F401

from longtail.runtime import dispatch

dispatch.note_loaded("torch")
