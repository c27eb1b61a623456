"""MindSpore: its tensors as buffers and back, its autograd and its graph compiler."""

# Loading MindSpore registers our functions, which must not find a module here half loaded.
import mindspore  # noqa: F401

from longtail.runtime import dispatch

dispatch.note_loaded("mindspore")
