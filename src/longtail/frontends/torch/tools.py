"""Which of torch's tools is at work on this thread: a compiler, tracer, transform or wrapper."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as is_transformed
from torch._C import _functorch, _is_tracing, _len_torch_dispatch_stack
from torch._C._dynamo.eval_frame import get_eval_frame_callback, set_eval_frame
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.distributed._composable_state import _module_state_mapping as FSDP_STATES
from torch.nn.parallel import DistributedDataParallel

from longtail.frontends.torch.backward_thread import backward_on_this_thread
from longtail.runtime import profiling
from longtail.runtime.dispatch import constant_to_compilers

JIT = "torch.jit.trace"
# In torch 2.7 each read drops a reference that it does not own, until Python crashes.
_CAN_READ_CALLBACK = torch.__version__ >= "2.10"
_HAS_EXPORT_FLAG = hasattr(torch.compiler, "_is_exporting_flag")
disable = torch.compiler.disable
profiling.hold_in_profiles(backward_on_this_thread)


def is_intercepted() -> bool:
    """Whether a tool follows each operator, and so would not see a kernel that is called bare."""
    return (
        is_dynamo_compiling()
        or _len_torch_dispatch_stack() > 0
        or _is_tracing()
        or is_transformed()
        or forward_ad._current_level >= 0
    )


def is_eager_or_profiled() -> bool:
    """Whether no tool is at work but one like a profiler, which runs each call as it is."""
    if is_compiling() or _is_tracing() or is_transformed() or forward_ad._current_level >= 0:
        return False
    return not _is_in_make_fx() and not _has_mode(torch._C._TorchDispatchModeKey.FAKE)


def _is_in_make_fx() -> bool:
    return _has_mode(torch._C._TorchDispatchModeKey.PROXY)


def _has_mode(key: Any) -> bool:
    return torch._C._get_dispatch_mode(key) is not None


def is_inside_compiled() -> bool:
    """Also in a function that the compiler has skipped, whose own calls it would still trace."""
    if is_dynamo_compiling():
        return True
    if _CAN_READ_CALLBACK:
        return get_eval_frame_callback() is not None
    set_eval_frame(callback := set_eval_frame(None))
    return callback is not None


def is_differentiating(*values: Any) -> bool:
    """Whether forward mode or torch.func takes derivatives, which no registered operator gives."""
    return not is_compiling() and takes_derivatives(*values)


def takes_derivatives(*values: Any) -> bool:
    """The same, also behind the compiler's or an exporter's tracing, which cannot read this."""
    kinds = [level.key() for level in get_interpreter_stack() or ()]
    if TransformType.Grad in kinds or TransformType.Jvp in kinds:
        return True
    # vmap hides a tensor's tangent.
    return forward_ad._current_level >= 0 and (bool(kinds) or any(map(has_tangent, values)))


def is_mapped(value: Tensor) -> bool:
    """Whether it is one of a batch under vmap."""
    while not is_compiling() and _functorch.is_functorch_wrapped_tensor(value):
        if _functorch.is_batchedtensor(value):
            return True
        value = _functorch.get_unwrapped(value)
    return False


def _any_requires_grad(*values: Any) -> bool:
    return any(isinstance(value, Tensor) and value.requires_grad for value in values)


# Small calls ask this, so take torch's native one where it exists: 2.7 lacks it.
any_requires_grad = getattr(torch._C, "_any_requires_grad", _any_requires_grad)


def has_tangent(value: Any) -> bool:
    is_float = isinstance(value, Tensor) and value.is_floating_point()
    return is_float and forward_ad._current_level >= 0 and _tangent(value) is not None


def _tangent(value: Tensor) -> Tensor | None:
    # A dispatch mode runs an operator below forward mode, where torch fails on the question.
    is_below = torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.ADInplaceOrView)
    if is_below or value.layout != torch.strided:
        return None
    return forward_ad.unpack_dual(value).tangent


def is_exporting() -> bool:
    if not _HAS_EXPORT_FLAG:
        return torch.compiler.is_exporting()
    # The compiler of torch 2.7 takes that for always true, and a strict export leaves its flag off.
    return torch.compiler._is_exporting_flag or (is_dynamo_compiling() and _is_compiler_exporting())


@constant_to_compilers
def _is_compiler_exporting() -> bool:
    return torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().export


def exporter() -> str | None:
    """The tool that is writing a program for another process, if any."""
    if is_exporting():
        return "torch.export"
    return JIT if not is_compiling() and _is_tracing() else None


def check_readable(value: Tensor, name: str) -> None:
    """Refuse a tensor whose use by a bare kernel a tool would miss, or take for a constant."""
    tool = exporter()
    if _is_in_make_fx():
        tool = tool or "make_fx"
    elif tool is None and not is_transformed() and has_tangent(value):
        tool = "forward-mode differentiation"
    if tool is not None:
        raise cannot_follow(tool, name)


def cannot_follow(tool: str, name: str) -> ValueError:
    return ValueError(
        f"{tool} cannot follow {name} through this call. It follows dense tensors through hashers, "
        "lookups, graph layers, top_k, special and simt functions, without out=; make any other "
        "call beforehand"
    )


def is_backward_differentiated(gradient: Tensor) -> bool:
    """Whether a derivative is being taken of the backward pass that got `gradient`."""
    return torch.is_grad_enabled() or is_differentiating(gradient)


def is_backward_intercepted(gradient: Tensor) -> bool:
    """Whether the pass is differentiated, traced or batched, and so needs torch's operators."""
    return torch.is_grad_enabled() or is_intercepted() or not torch._C._has_storage(gradient)


def take_saved_objects(ctx: Any) -> Any:
    """They are freed when torch frees the saved tensors: a kept loss must not hold a Graph."""
    objects = ctx.saved_objects
    if not torch._C._autograd._get_current_graph_task_keep_graph():
        ctx.saved_objects = None
    return objects


def is_in_fsdp(layer: torch.nn.Module) -> bool:
    return "_is_fsdp_managed_module" in layer.__dict__


def is_fsdp_gathered(value: Tensor) -> bool:
    """Whether FSDP has gathered this parameter, or the one that it is a view of, for a moment."""
    base = value if value._base is None else value._base
    layers = (layer for root in list(FSDP_STATES) for layer in root.modules() if is_in_fsdp(layer))
    return any(base is held for layer in layers for held in layer._parameters.values())


def running_ddp(parameters: Iterable[Tensor]) -> Any:
    """The DistributedDataParallel that is running, if it keeps one of these alike on all ranks."""
    wrapper: Any = DistributedDataParallel._active_ddp_module
    if wrapper is None or set(map(id, parameters)).isdisjoint(map(id, wrapper._module_parameters)):
        return None
    return wrapper
