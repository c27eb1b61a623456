"""What both Cells share: the type that they compute in."""

from typing import Any

import mindspore
from mindspore import nn

_FLOAT_TYPES = (mindspore.float32, mindspore.float64, mindspore.float16, mindspore.bfloat16)


class FixedTypeCell(nn.Cell):
    """It computes in its parameters' type, which MindSpore's casts cannot reach into."""

    def add_flags(self, **flags: Any) -> nn.Cell:
        """`to_float` calls this, on the Cell and on each Cell inside."""
        if flags.get("fp16") or flags.get("bf16"):
            raise ValueError(
                f"to_float and mindspore.amp's O2 and O3 cannot cast {type(self).__name__}; "
                "build it with dtype=mindspore.float16, and cast only the other Cells"
            )
        return super().add_flags(**flags)


def checked_type(dtype: Any) -> Any:
    if not (isinstance(dtype, mindspore.Type) and dtype in _FLOAT_TYPES):
        raise TypeError(
            f"dtype must be MindSpore's float32, float64, float16 or bfloat16, not {dtype!r}"
        )
    return dtype
