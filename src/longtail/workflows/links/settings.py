"""The flags of `train --task links`, and the defaults that depend on the graph."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from longtail.io.options import flag_name
from longtail.workflows.node_features import passed_feature_flag
from longtail.workflows.train.settings import LABEL_FLAGS, Settings

_FOR_LAYERS = (
    "model",
    "aggr",
    "heads",
    "norm",
    "act",
    "jk",
    "output_layer",
    "dropout",
    "input_dropout",
)
_DEFAULTS = {"lr": 0.1, "val_share": 0.1}
_STEPS_IN_AN_EPOCH = 5  # At least, unless --batch-size says otherwise.
_MOST_PAIRS_SAMPLED, _MOST_PAIRS = 1 << 13, 1 << 17  # In a step.
_LEAST_POOL, _MOST_POOL, _SCORES_IN_A_STEP = 512, 4096, 1 << 22


@dataclass(frozen=True)
class LinkSettings(Settings):
    k: int = 20
    time_column: str | None = None

    @classmethod
    def of(cls, flags: Mapping[str, Any], passed: Collection[str]) -> "LinkSettings":
        """`passed` names the flags that the user gave."""
        reasons = {
            _FOR_LAYERS: "its layers have no weights",
            LABEL_FLAGS: "it learns from the edges, and needs no labels",
            ("keep_repeats",) if flags["keep_repeats"] else (): "it takes a pair once",
        }
        for names, reason in reasons.items():
            for name in (name for name in names if name in passed):
                flag = flag_name(name)
                raise ValueError(f"{flag} is not for --task links: {reason}; leave it out")
        overrides: dict[str, Any] = {n: v for n, v in _DEFAULTS.items() if n not in passed}
        overrides |= dict.fromkeys(_FOR_LAYERS)
        settings = cls(**{name: flags[name] for name in cls.__dataclass_fields__} | overrides)
        if not settings.val_share + settings.test_share and {"k", "time_column"} & set(passed):
            raise ValueError("-k and --time-column are for held-out edges, and both shares are 0")
        return settings

    def for_links(
        self, nodes: int, pairs: int, stored_values: int, scale: str | None
    ) -> "LinkSettings":
        """`pairs` is the number to train on."""
        sampled, layers, fanouts = self.choose_steps(nodes, 2 * pairs, stored_values)
        size = self.pairs_in_a_step(pairs, _MOST_PAIRS_SAMPLED if sampled else _MOST_PAIRS)
        steps, batch_size = -(-pairs // size), size if sampled else None
        return replace(
            self, layers=layers, scale=scale, weight_decay=self.weight_decay or 0.0,
            epochs=self.epochs or max(500 // steps, 20),
            patience=max(75 // steps, 2) if self.patience is None else self.patience,
            sampled=sampled, fanouts=fanouts, batch_size=batch_size,
        )  # fmt: skip

    def pool_size(self, pairs: int, sources: int) -> int:
        """The candidates that a step sets against its edges: more are better, if they are cheap."""
        edges = 2 * self.pairs_in_a_step(pairs)
        most = min(_MOST_POOL, edges) if self.sampled else _MOST_POOL  # Each needs a sample.
        return max(_LEAST_POOL, min(most, _SCORES_IN_A_STEP // min(sources, edges)))

    def pairs_in_a_step(self, pairs: int, most: int = _MOST_PAIRS) -> int:
        return self.batch_size or min(most, -(-pairs // _STEPS_IN_AN_EPOCH))


def refuse_flags_of_features(flags: Mapping[str, Any]) -> None:
    """For a graph that turned out to have none: a file of edges may hold its own."""
    if flag := passed_feature_flag(flags, "scale"):
        raise ValueError(f"{flag} is for features, and there are no --features; leave it out")
