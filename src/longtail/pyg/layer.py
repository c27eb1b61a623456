"""What the four layers share: the choice between the fused call and PyG's own."""

import types
from collections.abc import Callable
from typing import Any, Self

from torch_geometric.nn import Linear, MessagePassing

from longtail.nn.linear import LINEAR_TYPES
from longtail.pyg.fallback import REDUCTIONS, STEPS, fallback_cause, warn_once

# PyG's generated `propagate` imports * from the module of each base class.
__all__ = ["FusedLayer"]

_LIBRARIES = "longtail.pyg.", "torch_geometric.", "torch."

LINEAR_TYPES.append(Linear)


class FusedLayer:
    """Comes before PyG's class among the bases.

    `_fused` takes `forward`'s arguments, and raises a ValueError with the cause where it cannot
    give PyG's result. `_unfused` is PyG's `forward`.
    """

    # PyG saves this for explainers. The one that it generated for its class ignores their masks.
    propagate = MessagePassing.propagate

    _fused_reductions = frozenset(REDUCTIONS.values())
    _reads_values = True  # Of a sparse matrix, in `message_and_aggregate`.
    _overridden_step = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for base in cls.__mro__:
            if not base.__module__.startswith(_LIBRARIES):
                for step in filter(vars(base).__contains__, STEPS):
                    generated = f"{base.__module__}_{base.__name__}_{step}"
                    if getattr(vars(base)[step], "__module__", None) != generated:
                        cls._overridden_step = step

    def _fused_or_not(self: Any, *arguments: Any) -> Any:
        if (cause := fallback_cause(self)) is None:
            try:
                return self._fused(*arguments)
            except (ImportError, TypeError, ValueError) as refusal:
                cause = str(refusal)
        out = self._unfused(*arguments)  # For bad input, this raises what PyG's users expect.
        warn_once(type(self).__name__, cause)
        return out

    def _check_servable(self: Any) -> None:
        cause = fallback_cause(self)
        if not has_library_forward(self):
            cause = "it has a forward of its own"
        elif self.flow != "source_to_target" or self.node_dim not in (-2, 0):
            cause = "its flow or node_dim is not the default"
        if cause is not None:
            raise ValueError(
                f"a saved model cannot run this {type(self).__name__}, because {cause}; "
                "save its state_dict() with torch"
            )

    def __prepare_scriptable__(self) -> Self:
        warn_once(type(self).__name__, "TorchScript cannot compile the fused form")
        return self

    def _set_jittable_templates(self: Any, raise_on_error: bool = False) -> None:
        """PyG generates a class's `propagate` from the first layer, whose state must not count."""
        blank = object.__new__(type(self))
        can_fuse = self.inspector.implements("message_and_aggregate")
        vars(blank).update(inspector=self.inspector, fuse=can_fuse)
        MessagePassing._set_jittable_templates(blank, raise_on_error)


def as_unfused(forward: Any) -> Callable[..., Any]:
    """PyG's `forward` under another name, since TorchScript knows a method by its function's."""
    copy = types.FunctionType(
        forward.__code__, forward.__globals__, "_unfused", forward.__defaults__, forward.__closure__
    )
    copy.__annotations__ = forward.__annotations__
    return copy


def has_library_forward(module: Any) -> bool:
    """Whether its `forward` is ours or PyG's, and no user's."""
    return "forward" not in vars(module) and type(module).forward.__module__.startswith(_LIBRARIES)
