"""The learning curves of `longtail train --plot`."""

from longtail.workflows.figures import save_figure
from longtail.workflows.train.outcome import Outcome


def plot(outcome: Outcome, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9.5, 3.8), layout="constrained")
    numbers = range(1, len(outcome.epochs) + 1)
    curves = {"train": "training steps, with dropout", "val": "validation"}
    panels = figure.subplots(1, 2)
    for panel, measure in zip(panels, ("loss", "accuracy"), strict=True):
        for split, label in curves.items():
            if split in outcome.metrics:
                values = [getattr(epoch, f"{split}_{measure}") for epoch in outcome.epochs]
                panel.plot(numbers, values, ".-" if len(numbers) < 40 else "-", lw=1.2, label=label)
        best = outcome.best_epoch
        panel.axvline(best, color="grey", ls="--", lw=1, label=f"saved: epoch {best}")
        if "test" in outcome.metrics:
            value = getattr(outcome.metrics["test"], measure)
            panel.plot(best, value, "D", color="black", ms=5, label="test, saved model")
        panel.set(title=measure.capitalize(), xlabel="Epoch", xlim=(0, len(numbers) + 1))
        panel.xaxis.get_major_locator().set_params(integer=True)
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="Cross-entropy", ylim=(0, None))
    panels[1].set(ylabel="Share of nodes")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    save_figure(figure, path, dpi=130)
