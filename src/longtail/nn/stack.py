"""What the multi-layer models share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from longtail.graph import Block, Graph
from longtail.layers.stack import (
    JUMPS,
    graph_of_each_layer,
    layer_outputs,
    steps_after,
    weight_keywords,
)
from longtail.layers.toolkit import check_rows
from longtail.models.layer import Saved
from longtail.nn import steps, toolkit
from longtail.nn.jumping import JumpingKnowledge
from longtail.nn.linear import linear
from longtail.nn.norms import GraphLayerNorm, new_norm, takes_batch
from longtail.runtime.arrays import whole_number

Activation = str | Callable[[Tensor], Tensor] | None
Norm = str | nn.Module | None


class Stack(nn.Module):
    """`num_layers` graph layers, with `norm`, `act` and dropout between them. Arguments are PyG's.

    `act` is a name, a function or None. `norm` is "batch_norm", "layer_norm" or a module, which
    each layer copies. With `jk` ("last", "cat", "max" or "lstm") those follow the last layer too,
    and a Linear gives the output from the layers' joined rows. `input_dropout` drops input
    features, or the stored ones of a sparse matrix. Other keywords go to each layer.
    """

    # For pickles of release 1. Inner modules can have no such default: it would hide them.
    act_first: bool = False
    jk_mode: str | None = None
    _has_norms = False  # A subclass's own `norms` are for it to apply.
    _takes_weights = True

    def __init__(
        self, in_channels: int, hidden_channels: int, num_layers: int,
        out_channels: int | None = None, dropout: float = 0.0, act: Activation = "relu",
        act_first: bool = False, act_kwargs: dict[str, Any] | None = None, norm: Norm = None,
        norm_kwargs: dict[str, Any] | None = None, jk: str | None = None, *,
        input_dropout: float = 0.0, **conv_options: Any,
    ) -> None:  # fmt: skip
        super().__init__()
        if not (act is None or isinstance(act, str) or callable(act)):
            raise ValueError(f"act must be a name, a function or None, not {act!r}")
        if jk not in (None, *JUMPS):
            raise ValueError(f"jk must be None or one of {', '.join(JUMPS)}, not {jk!r}")
        for name, share in (("dropout", dropout), ("input_dropout", input_dropout)):
            if not 0 <= share <= 1:
                raise ValueError(f"{name} must be from 0 to 1, not {share}")
        self.in_channels, self.hidden_channels = in_channels, hidden_channels
        self.out_channels = hidden_channels if out_channels is None else out_channels
        self.num_layers = count = whole_number(num_layers, "num_layers", 1)
        self.dropout, self.input_dropout = dropout, input_dropout
        self.act_first, self.jk_mode = act_first, jk
        self.norm, self.norm_kwargs = norm if isinstance(norm, str) else None, norm_kwargs
        function = steps.activation(act, act_kwargs)
        self.act = torch.relu if isinstance(act, str) and type(function) is nn.ReLU else function

        self.convs = nn.ModuleList()
        self._add_layers(None if jk else out_channels, act, norm, conv_options)
        if norm is not None:
            norms = (new_norm(norm, hidden_channels, norm_kwargs) for _ in range(count - (not jk)))
            self.norms, self._has_norms = nn.ModuleList(norms), True
        if jk not in (None, "last"):
            self.jk = JumpingKnowledge(jk, hidden_channels, count)
        if jk:
            self.lin = linear(hidden_channels * (count if jk == "cat" else 1), self.out_channels)

    def _add_layers(
        self, outputs: int | None, act: Activation, norm: Norm, options: dict[str, Any]
    ) -> None:
        """Fill `convs`. `outputs` is the last one's width, if that is not a hidden one."""
        raise NotImplementedError

    def _widths(self, outputs: int | None) -> Iterator[tuple[Any, int]]:
        """What each layer takes and gives."""
        inner = [self.hidden_channels] * (self.num_layers - 1)
        last = self.hidden_channels if outputs is None else outputs
        return zip([self.in_channels, *inner], [*inner, last], strict=True)

    def reset_parameters(self) -> None:
        self._reset("convs", "norms", "jk", "lin")

    def _reset(self, *names: str) -> None:
        for name in names:
            steps.reset(self._modules.get(name))

    def forward(
        self, x: Any, edge_index: Graph | Tensor | Sequence[Block],
        edge_weight: Tensor | None = None, *, gathered: bool = False,
        batch: Tensor | None = None, batch_size: int | None = None,
    ) -> Tensor:  # fmt: skip
        """`edge_index` is what the layers take, or a sampler's blocks.

        With blocks, `x` is the whole graph's features, or with `gathered=True` only the rows of
        `blocks[0].sources`. The result has a row for each seed. `batch` numbers each node's graph,
        out of `batch_size`, for a `norm` that treats graphs apart.
        """
        x = toolkit.as_features(x)
        graphs = graph_of_each_layer(edge_index, edge_weight, self.num_layers)
        if self.training and self.input_dropout:
            if isinstance(graphs[0], Block) and not gathered:
                check_rows(x, graphs[0].global_graph.num_sources, gathered)
                x, gathered = toolkit.take_rows(x, graphs[0].sources), True
            x = toolkit.drop_out(x, self.input_dropout)
        share = self.dropout if self.training else 0.0
        return self._run(x, graphs, edge_weight, gathered, share, batch, batch_size)

    @torch.no_grad()
    def inference(
        self, x: Any, edge_index: Graph | Tensor, edge_weight: Tensor | None = None, *,
        batch: Tensor | None = None, batch_size: int | None = None,
    ) -> Tensor:  # fmt: skip
        """Every node's output from all its neighbours, as after `.eval()` and without gradients.

        Each layer runs once over the whole graph. Only its input and output are held, and the
        outputs that `jk` joins.
        """
        graphs = graph_of_each_layer(edge_index, edge_weight, self.num_layers)
        with _parts_evaluating(self):
            return self._run(x, graphs, edge_weight, False, 0.0, batch, batch_size)

    def _run(
        self, x: Any, graphs: list[Any], edge_weight: Tensor | None, gathered: bool,
        dropout: float, batch: Tensor | None, batch_size: int | None,
    ) -> Tensor:  # fmt: skip
        if batch is not None and isinstance(graphs[0], Block):
            raise ValueError("batch does not fit blocks, whose layers have different nodes")
        weights = weight_keywords(edge_weight, self._takes_weights)

        def layer(index: int, x: Any, graph: Any) -> Any:
            x = self.convs[index](x, graph, **weights, gathered=gathered or index > 0)
            for name, step in self._after(index):
                is_by_graph = batch is not None and name.startswith("norms") and takes_batch(step)
                x = step(x, batch, batch_size) if is_by_graph else step(x)
            return toolkit.drop_out(x, dropout) if dropout and not self._is_output(index) else x

        outputs = layer_outputs(layer, x, graphs, self.jk_mode)
        if self.jk_mode is None:
            return outputs[0]
        return self.lin(outputs[0] if self.jk_mode == "last" else self.jk(outputs))

    def _is_output(self, index: int) -> bool:
        return self.jk_mode is None and index == self.num_layers - 1

    def _after(self, index: int) -> list[tuple[str, Any]]:
        """The row-wise steps that follow a layer, with their names."""

        def member(name: str) -> Any:
            members: Any = self._modules.get(name, ())
            return (f"{name}.{index}", members[index]) if index < len(members) else None

        norm = member("norms") if self._has_norms else None
        return steps_after(
            None if self.act is None else ("act", self.act), norm, member("updates"),
            act_first=self.act_first, is_activated=self._is_activated(index),
            is_output=self._is_output(index),
        )  # fmt: skip

    def _is_activated(self, index: int) -> bool:
        """Whether a layer applies `act` itself."""
        return False

    def _saved(self) -> Saved:
        if self.jk_mode == "lstm":
            raise ValueError("jk is 'lstm', and a saved model can run only 'last', 'cat' or 'max'")
        if any(isinstance(part, GraphLayerNorm) for part in self.modules()):
            raise ValueError(
                "norm is 'layer_norm' over all of a graph's nodes, and a saved model normalises "
                "each row by itself; train with norm_kwargs={'mode': 'node'}"
            )
        tensors: dict[str, Any] = {}

        def described(named: list[tuple[str, Any]]) -> list[dict[str, Any]]:
            found = []
            for name, step in named:
                config, part_tensors = steps.describe(step, name)
                found += [options | {"path": f".{name}{options['path']}"} for options in config]
                tensors.update(part_tensors)
            return found

        layers = []
        for index, conv in enumerate(self.convs):
            if not hasattr(conv, "_saved"):
                raise ValueError(f"convs.{index} is a {type(conv).__name__}, which cannot be saved")
            kind, config, part_tensors, _ = conv._saved()  # type: ignore[operator]
            tensors |= {f"convs.{index}.{name}": values for name, values in part_tensors.items()}
            layers.append({"kind": kind, "config": config, "after": described(self._after(index))})
        output = described([("lin", self.lin)] if self.jk_mode else [])
        return Saved("Stack", {"layers": layers, "jk": self.jk_mode, "output": output}, tensors)


@contextmanager
def _parts_evaluating(model: nn.Module) -> Iterator[None]:
    training = [part for part in model.modules() if part.training and part is not model]
    try:
        for part in training:
            part.training = False
        yield
    finally:
        for part in training:
            part.training = True
