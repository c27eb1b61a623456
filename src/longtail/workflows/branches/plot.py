"""A study as a picture."""

from typing import Any

from longtail.runtime.saving import PathLike
from longtail.workflows.branches.study import Measurement, Study
from longtail.workflows.figures import save_figure

_COLOURS = {"early return": "#0072b2", "predicated": "#e69f00", "hybrid": "#009e73"}
_TITLES = {"log10": "float16 log10", "j0": "float32 j0"}
_BAR = 0.27


def save_plot(study: Study, path: PathLike) -> None:
    from matplotlib.figure import Figure

    panels = {name: [m for m in study.measurements if m.function == name] for name in _TITLES}
    figure = Figure(figsize=(11, 6), dpi=110, layout="constrained")
    widths = [
        len({m.batch for m in rows}) * len({m.case for m in rows}) for rows in panels.values()
    ]
    grid = figure.subplots(
        2, 2, sharex="col", width_ratios=[w + 2 for w in widths], height_ratios=[2, 1]
    )
    for (name, rows), (times, lanes) in zip(panels.items(), grid.T, strict=True):
        _draw(rows, times, lanes)
        times.set_title(_TITLES[name])
        findings = [finding for finding in study.findings if finding.function == name]
        labels = [f"{f.batch}\n{f.measured}\n{f.verdict or ''}" for f in findings]
        lanes.set_xticks(range(len(labels)), labels)
    grid[0, 0].set_ylabel("µs a launch (median, quartiles)")
    grid[1, 0].set_ylabel("lane use, %")
    figure.suptitle(f"{study.inputs:,} inputs on {study.device}")
    judged = any(finding.verdict for finding in study.findings)
    legend = "Under each batch: its cases from the fastest (~ is within noise)"
    figure.supxlabel(legend + ", and the verdict on what was expected" * judged, size="medium")
    save_figure(figure, path)


def _draw(rows: list[Measurement], times: Any, lanes: Any) -> None:
    cases = sorted({row.case for row in rows})
    for k, case in enumerate(cases):
        case_rows = [row for row in rows if row.case == case]
        places = [batch + _BAR * (k - (len(cases) - 1) / 2) for batch in range(len(case_rows))]
        spread = [
            [abs(row.microseconds_quartiles[side] - row.microseconds) for row in case_rows]
            for side in (0, 1)
        ]
        style = {"width": _BAR, "color": _COLOURS[case_rows[0].structure]}
        label = f"{case}: {case_rows[0].structure}"
        times.bar(
            places, [row.microseconds for row in case_rows], yerr=spread, label=label, **style
        )
        lanes.bar(places, [100 * row.lane_use for row in case_rows], **style)
    times.margins(y=0.18)
    times.legend(frameon=False, ncols=len(cases), loc="upper left")
    lanes.set_ylim(0, 100)
    for axes in (times, lanes):
        axes.spines[["top", "right"]].set_visible(False)
