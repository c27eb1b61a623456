"""The learning curves of `longtail train --plot`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from longtail.workflows.figures import save_figure
from longtail.workflows.train.outcome import Outcome

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Panel = Callable[["Axes"], None]

_CURVES = {"train": "training steps, with dropout", "val": "validation"}


def plot(outcome: Outcome, path: str, more: Sequence[Panel] = ()) -> None:
    """The loss, the metric, and a panel for each of `more` to draw on."""
    from matplotlib.figure import Figure

    curves, count = outcome.history.curves, 2 + len(more)
    figure = Figure((4.75 * count, 3.8), layout="constrained")
    panels = figure.subplots(1, count)
    _draw_curves(panels[0], outcome, "loss", "loss")
    _draw_curves(panels[1], outcome, "metric", curves.metric)
    panels[0].set(title="Loss", ylabel=curves.loss_unit, ylim=(0, None))
    panels[1].set(title=curves.name[0].upper() + curves.name[1:], ylabel=curves.unit)
    for panel, draw in zip(panels[2:], more, strict=True):
        draw(panel)
    for panel in panels:
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    lines = {
        label: handle
        for panel in panels[:2]
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4, frameon=False)
    save_figure(figure, path, dpi=130)


def _draw_curves(panel: "Axes", outcome: Outcome, of_epoch: str, of_metrics: str) -> None:
    epochs, best = outcome.history.epochs, outcome.history.best_epoch
    numbers, style = range(1, len(epochs) + 1), ".-" if len(epochs) < 40 else "-"
    # With held-out metrics, training went on from the best epoch.
    is_saved = outcome.history.held_out_metrics is None
    labels = _CURVES if is_saved else _CURVES | {"train": "training steps"}
    for index, (split, label) in enumerate(labels.items()):
        values = [getattr(epoch, f"{split}_{of_epoch}") for epoch in epochs]
        if any(value is not None for value in values):
            panel.plot(numbers, values, style, color=f"C{index}", lw=1.2, label=label)
    panel.axvline(
        best, color="grey", ls="--", lw=1, label=f"{'saved' if is_saved else 'best'}: epoch {best}"
    )
    if (value := getattr(outcome.metrics.get("test"), of_metrics, None)) is not None:
        panel.plot(
            best, value, "D", color="black", ms=5, label="test, saved model" if is_saved else "test"
        )
    panel.set(xlabel="Epoch", xlim=(0, len(numbers) + 1))
    panel.locator_params("x", integer=True)
