"""What the flags ask for, and the defaults that depend on the graph."""

import math
from dataclasses import dataclass, replace

from longtail.graph import Graph
from longtail.io.options import flag_name
from longtail.runtime.capacity import check_fits_memory
from longtail.workflows.node_features import SCALINGS

LABEL_FLAGS = ("labels", "labels_header", "missing_label", "split")  # Keywords of `read_graph`.
_CHOICES = {
    "task": ("classify", "regress", "multilabel", "links"),
    "model": ("sage", "gcn", "gat", "gin"),
    "aggr": ("mean", "gcn", "sum"),
    "norm": ("batch", "layer", "none"),
    "jk": ("last", "cat", "max"),
    "act": ("relu", "elu", "gelu", "leaky_relu", "silu", "tanh"),
    "scale": SCALINGS,
    "output_layer": ("linear", "graph"),
}
_HEADS = 8
# Above any of these, training samples. They are fixed, so that every machine chooses alike.
_MOST_NODES, _MOST_EDGES, _MOST_VALUES = 200_000, 10_000_000, 1 << 26
_FANOUTS = (15, 10, 5)  # Further layers repeat the last.
_FEW_LABELS = 1000
_BYTES_IN_A_LAYER = 1 << 15  # Of torch's objects, however narrow it is.
_LARGEST = 1e30  # Of a factor that is applied in float32.


@dataclass(frozen=True)
class Settings:
    """The flags of the same names. `for_graph` settles those that are None."""

    hidden: int
    layers: int | None
    aggr: str | None
    dropout: float | None
    input_dropout: float | None
    scale: str | None
    lr: float
    weight_decay: float | None
    epochs: int | None
    patience: int | None
    sampled: bool | None
    fanouts: tuple[int, ...] | None
    batch_size: int | None
    val_share: float
    test_share: float
    seed: int
    # Release 1 lacks these, and trains what their defaults say.
    model: str = "sage"
    heads: int | None = None
    norm: str | None = None
    jk: str | None = None
    act: str | None = "relu"
    task: str = "classify"
    class_weights: bool = False
    tune_threshold: bool = False
    output_layer: str = "linear"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                flag = flag_name(name)
                raise ValueError(f"{flag} is {value!r}; choose one of {', '.join(choices)}")
        for name, model in (("aggr", "sage"), ("heads", "gat")):
            if getattr(self, name) is not None and self.model != model:
                raise ValueError(f"--{name} is for --model {model}, not {self.model}; leave it out")
        for name in ("class_weights", "tune_threshold"):
            if getattr(self, name) and self.task not in ("classify", "multilabel"):
                raise ValueError(
                    f"{flag_name(name)} is for --task classify or multilabel, "
                    f"not {self.task}; leave it out"
                )
        if self.output_layer == "graph" and (self.task != "classify" or self.jk):
            raise ValueError(
                "--output-layer graph is for --task classify without --jk; leave it out"
            )
        if self.output_layer == "graph" and self.model == "gin":
            raise ValueError(
                "--output-layer graph would make the last MLP of --model gin as narrow as the "
                "classes, and it then learns poorly; leave it out"
            )
        if self.hidden % (self.heads or 1):
            raise ValueError(
                f"--heads is {self.heads}, and the heads share --hidden {self.hidden} evenly; "
                "make that a multiple of their number"
            )
        for name in ("dropout", "input_dropout", "val_share", "test_share"):
            if not 0 <= (value := getattr(self, name) or 0) < 1:
                flag = flag_name(name)
                raise ValueError(f"{flag} is {value}; give a share from 0 to below 1")
        if self.val_share + self.test_share >= 1:
            what = "edges" if self.task == "links" else "nodes"
            raise ValueError(
                f"--val-share and --test-share leave no {what} to train on; lower them"
            )
        if not 0 < self.lr <= _LARGEST:
            raise ValueError(f"--lr is {self.lr}; give a step size above 0, such as 0.01")
        if not 0 <= (self.weight_decay or 0) <= _LARGEST:
            raise ValueError(f"--weight-decay is {self.weight_decay}; give 0, or say 0.001")
        check_fits_memory((self.layers or 0) * _BYTES_IN_A_LAYER, f"--layers {self.layers}")
        if self.sampled is False and (self.fanouts or self.batch_size):
            raise ValueError("--fanouts and --batch-size are for sampling; leave out --full-batch")
        if self.fanouts and self.layers not in (None, len(self.fanouts)):
            raise ValueError(
                f"--fanouts has {len(self.fanouts)} numbers, but --layers is {self.layers}; "
                "give one for each layer"
            )

    def choose_steps(
        self, nodes: int, edges: int, stored_values: int
    ) -> tuple[bool, int, tuple[int, ...] | None]:
        """Whether to sample, the number of layers, and the fan-outs of a sample."""
        sampled = self.sampled
        if sampled is None:
            is_large = nodes > _MOST_NODES or edges > _MOST_EDGES or stored_values > _MOST_VALUES
            sampled = bool(self.fanouts or self.batch_size or is_large)
        layers = self.layers or (len(self.fanouts) if self.fanouts else 2)
        fanouts = self.fanouts or (*_FANOUTS, *_FANOUTS[-1:] * layers)[:layers]
        return sampled, layers, fanouts if sampled else None

    def describe_steps(self) -> str:
        if not self.fanouts:
            return "on the whole graph"
        fanouts = ",".join(map(str, self.fanouts))
        return f"on samples (--fanouts {fanouts} --batch-size {self.batch_size})"

    def for_graph(self, graph: Graph, stored_values: int, scale: str, num_train: int) -> "Settings":
        sampled, layers, fanouts = self.choose_steps(
            graph.num_nodes, graph.num_edges, stored_values
        )
        batch_size = (self.batch_size or 1024) if sampled else None
        steps = -(-num_train // (batch_size or num_train))  # In an epoch.
        # The fewer the labels, the more a model must be held back. A fixed prior on the weights,
        # set against a mean loss, is a decay in inverse proportion to their number.
        decay = min(0.6 / num_train, 0.01)
        is_gat = self.model == "gat"
        # GAT's dropout drops edges too.
        dropout = 0.5 if num_train >= _FEW_LABELS else 0.6 if is_gat else 0.8
        dropout = dropout if self.dropout is None else self.dropout
        # A bag of words says the same with some left out; a row of measurements does not.
        input_dropout = dropout if scale == "rows" else 0.0
        norm = self.norm or ("layer" if self.model == "gin" else "none")  # Sums grow with degrees.
        return replace(
            self, layers=layers, dropout=dropout, act=self.act or ("elu" if is_gat else "relu"),
            heads=self.heads or (math.gcd(_HEADS, self.hidden) if is_gat else None),
            norm=None if norm == "none" else norm,
            weight_decay=decay if self.weight_decay is None else self.weight_decay,
            input_dropout=input_dropout if self.input_dropout is None else self.input_dropout,
            scale=scale, epochs=self.epochs or max(500 // steps, 100),
            patience=max(100 // steps, 10) if self.patience is None else self.patience,
            sampled=sampled, fanouts=fanouts, batch_size=batch_size,
        )  # fmt: skip


def parse_fanouts(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    words = [word.strip() for word in text.split(",")]
    if not all(word == "-1" or (word.isdecimal() and int(word) < 2**31) for word in words):
        raise ValueError(
            f"--fanouts is {text!r}; give each layer's neighbours, as in 15,10, or -1 for all"
        )
    return tuple(map(int, words))
