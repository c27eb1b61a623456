"""The tools of torch that cannot follow an exchange between ranks, each refused by name."""

import sys
from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch.tools import exporter, has_tangent, is_transformed, running_ddp

_TRACING_MODES = torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE


def refuse_tracers(gradient: Tensor | None = None) -> None:
    """On this rank alone: under these, no message can be sent."""
    is_batched = gradient is not None and torch._C._functorch.is_legacy_batchedtensor(gradient)
    if tool := "vmap (is_grads_batched or vectorize)" if is_batched else _tracer():
        raise ValueError(
            f"ShardedEmbeddingBag does not run under {tool}, which cannot follow its rows between "
            "the ranks; call it outside, or load its checkpoint into lt.nn.HashedEmbeddingBag"
        )


def _tracer() -> str | None:
    if "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export():
        return "torch.onnx.export"
    if tool := exporter():
        return tool
    if is_transformed():
        return "torch.func (vmap, grad, jvp and the like)"
    if any(torch._C._get_dispatch_mode(key) is not None for key in _TRACING_MODES):
        return "make_fx or FakeTensorMode"
    return None


def refuse_tangents(*values: Any) -> None:
    if any(map(has_tangent, values)):
        raise ValueError(
            "ShardedEmbeddingBag does not support forward-mode differentiation; use backward()"
        )


def refuse_replication(weight: Tensor) -> None:
    if running_ddp([weight]) is not None:
        raise ValueError(
            "DistributedDataParallel has copied rank 0's rows over the other shards; build "
            "the model again and wrap it with lt.distributed.data_parallel(model)"
        )


def refuse_resharding(layer: torch.nn.Module, weight: Any) -> None:
    """They would take the ranks' rows for copies of one tensor, and join a part of each."""
    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    if isinstance(weight, dtensor) or vars(layer).get("_is_fsdp_managed_module"):
        raise ValueError(
            "FSDP and DTensor cannot hold a ShardedEmbeddingBag's weight, which is sharded "
            "already; build the model again, and leave the layer out with "
            "fully_shard(ignored_params={layer.weight}) or FSDP(ignored_modules=[layer])"
        )
