"""The figure of `longtail inspect --plot`."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.hashing.inspection import IdReport
from longtail.workflows.figures import save_figure
from longtail.workflows.inspect import Inspection

logger = logging.getLogger(__name__)

_MOST_COLUMNS = 10  # As many as there are distinct colours.
_LABEL_LENGTH = 24


def plot(inspection: Inspection, path: str, inputs: Sequence[str]) -> None:
    from matplotlib.figure import Figure

    columns = [(name, found) for name, found in inspection.columns if found.distinct]
    if not columns:
        raise ValueError("there are no ids to plot")
    if len(columns) > _MOST_COLUMNS:
        logger.info(f"The plot shows the {_MOST_COLUMNS} columns with the most distinct ids")
        columns = sorted(columns, key=lambda column: -column[1].distinct)[:_MOST_COLUMNS]
    reports = [found for _, found in columns]
    panels = 2 if inspection.hasher is None else 3
    figure = Figure((4.4 * panels + 1.2, 4), layout="constrained")
    axes = figure.subplots(1, panels)
    lines = _draw_tails(axes[0], reports)
    _draw_collisions(axes[1], reports)
    if inspection.hasher is not None:
        _draw_occupancy(axes[2], reports)
    for panel in axes:
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    legend = figure.legend(lines, ["-"] * len(lines), loc="outside right upper", frameon=False)
    for text, (name, _) in zip(legend.get_texts(), columns, strict=True):
        text.set(text=_label(name), parse_math=False)  # "$" and a leading "_" are not markup.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # It is drawn as a box.
        save_figure(figure, path, inputs, dpi=130)


def _label(name: str) -> str:
    name = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name)
    return name if len(name) <= _LABEL_LENGTH else name[: _LABEL_LENGTH - 1] + "…"


def _draw_tails(panel: Any, reports: Sequence[IdReport]) -> list[Any]:
    panel.set(title="How often each id occurs", xlabel="Id, by rank", ylabel="Rows")
    return [panel.loglog(*np.array(each.rows_by_rank).T, ".-", ms=3)[0] for each in reports]


def _draw_collisions(panel: Any, reports: Sequence[IdReport]) -> None:
    budget = reports[0].recommendation.budget
    counts = [each.recommendation.num_slots for each in reports]
    counts += [each.collisions.num_slots for each in reports if each.collisions]
    slots = np.geomspace(2, 10.0 * max(counts), 200)
    for index, each in enumerate(reports):
        expected = -np.expm1((each.distinct - 1) * np.log1p(-1 / slots))
        panel.plot(slots, 100 * expected, color=f"C{index}", lw=1.2)
        if (measured := each.collisions) is not None:
            for share, marker in ((measured.id_share, "o"), (measured.traffic_share, "x")):
                panel.plot(
                    float(measured.num_slots), 100 * share, marker, c=f"C{index}", mfc="none",
                    clip_on=False,
                )  # fmt: skip
    panel.axhline(100 * budget, color="grey", ls="--", lw=1, label="budget")
    panel.plot([], [], color="grey", lw=1.2, label="theory")
    if reports[0].collisions:
        panel.plot([], [], "o", color="grey", mfc="none", label="measured, by id")
        panel.plot([], [], "x", color="grey", label="measured, by traffic")
    panel.set_xscale("log")
    panel.set_yscale("symlog", linthresh=10 * budget, linscale=0.4)  # Zero has a place too.
    panel.yaxis.set_major_formatter("{x:g}%")
    panel.set(title="Ids that share a slot", xlabel="Slots", ylim=(0, 130))
    panel.legend(loc="lower left", fontsize="small")


def _draw_occupancy(panel: Any, reports: Sequence[IdReport]) -> None:
    for index, each in enumerate(reports):
        assert each.collisions is not None
        ids, slots, expected = np.array(each.collisions.occupancy, float).T
        panel.semilogy(ids, np.maximum(expected, 0.1), color=f"C{index}", lw=1.2)
        panel.semilogy(ids, slots, "o", color=f"C{index}", ms=4)
    panel.plot([], [], "o", color="grey", ms=4, label="measured")
    panel.plot([], [], color="grey", lw=1.2, label="theory")
    panel.xaxis.get_major_locator().set_params(integer=True)
    counts = {each.collisions.num_slots for each in reports if each.collisions}
    which = "the" if len(counts) > 1 else f"{min(counts):,}"
    panel.set(title=f"How {which} slots fill", xlabel="Distinct ids in a slot", ylabel="Slots")
    panel.legend(loc="upper right", fontsize="small")
