"""The staircase of keeps over all attempts."""

import io
import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from ratchet.records import Outcome
from ratchet.store import Line
from ratchet.text import counted, number, one_line
from ratchet.views.log import LogEntry
from ratchet.views.outline import Outline
from ratchet.views.report import Report
from ratchet.views.status import Status

GREEN, GREY, AMBER, RED, BLUE, INK = "#1a7f37", "#9aa4af", "#d4880f", "#cf222e", "#0969da", "#24292f"
CROWD = 1000  # above this many points they are drawn as pixels, which keeps the page small
LABELS = 10
NARROW = (4.6, 3.6)  # inches, at which the text can be read on a phone
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ratchet",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#eaeef2",
}


Plotted = Report | Outline

_DRAWING = threading.Lock()  # Matplotlib's style is global, and the live page draws in several threads


def draw(report: Report, format: str, *, narrow: bool = False) -> bytes:
    """Draw the report's chart. A PNG stands alone, so it has the verdict as its title. An SVG goes into the page."""
    with drawing(NARROW if narrow else (10, 5), dpi=160) as (figure, axes):
        if format == "png":
            axes.set_title(one_line(report.verdict.headline, 90), loc="left", fontweight="bold", pad=12)
        plot(axes, report, named=not narrow)
        return save(figure, axes, format)


@contextmanager
def drawing(inches: tuple[float, float], dpi: int) -> Iterator[tuple[Figure, Axes]]:
    """Yield an empty chart in ratchet's style."""
    with _DRAWING, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=inches, dpi=dpi, layout="constrained")
        yield figure, figure.subplots()


def save(figure: Figure, axes: Axes, format: str) -> bytes:
    """Add the legend, and return the picture."""
    _legend(figure, axes)
    unsigned = dict.fromkeys(("Date", "Creator", "Format", "Type") if format == "svg" else ())
    figure.savefig(image := io.BytesIO(), format=format, metadata=unsigned)
    return image.getvalue()


def plot(axes: Axes, report: Plotted, *, named: bool = True, beside: Plotted | None = None) -> None:
    """Draw every attempt and the staircase of keeps. If `named`, the largest gains get their hypotheses.

    The scale also fits the run `beside` it, so that the two charts can be compared.
    """
    status, last = report.status, max((entry.id for entry in report.log), default=0) or 1
    unit, better = (
        f" in {status.unit}" if status.unit else "",
        "lower" if status.goal == "minimize" else "higher",
    )
    axes.set_xlabel(f"experiment ({counted(sum(status.counts.values()), 'attempt')})")
    axes.set_ylabel(f"{one_line(status.metric + unit, 40)} ({better} is better)")
    axes.set_xlim(-0.02 * last, 1.04 * last)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    scale(axes, report, *filter(None, [beside]))
    _attempts(axes, report)
    if report.steps:
        _staircase(axes, report, last)
    if named:
        _label(axes, report, last)
    for check in status.verified:
        if check.split == "validation":
            points = ([0, 1.02 * last], [check.before, check.after])
            axes.plot(*points, "D", color=BLUE, mfc="none", ms=7, mew=1.5, zorder=6, label="measured afresh")


def _legend(figure: Figure, axes: Axes) -> None:
    if axes.get_legend_handles_labels()[0]:
        legend = figure.legend(
            loc="outside lower center",
            ncols=7 if figure.get_figwidth() > 6 else 3,
            frameon=False,
            fontsize=9,
            handletextpad=0.4,
        )
        for handle in legend.legend_handles:
            if isinstance(handle, PathCollection):
                handle.set_sizes([36])


def scale(axes: Axes, *reports: Plotted) -> None:
    """Scale the metric's axis. The keeps get the room: a few wild attempts must not flatten them."""
    values = sorted(entry.value for report in reports for entry in report.log if entry.value is not None)
    if not values:
        axes.set_yticks([])
        return
    core = [step.value for report in reports for _, step in report.steps] or [values[len(values) // 2]]
    core += [e.value or 0.0 for report in reports for e in report.log if e.outcome == Outcome.PROMISING]
    checks = [check for report in reports for check in report.status.verified if check.split == "validation"]
    core += [value for check in checks for value in (check.before, check.after)]
    noise = max(_noise(report.status, min(core)) for report in reports)
    low, high = min(core), max(core)
    if low > 0 and high > 20 * low:
        axes.set_yscale("log")
        axes.set_ylim(low / 1.5, high * 2)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1e4 * low else (1,)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axes.yaxis.set_minor_formatter(NullFormatter())
        return
    axes.set_ylim(*limits(core, values, noise))
    axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-5, 9))


def limits(core: Sequence[float], values: Sequence[float], noise: float = 0.0) -> tuple[float, float]:
    """Return the ends of an axis that has all of `core`, and those of the other values that are near it."""
    low, high = min(core), max(core)
    distances = sorted(max(low - value, value - high, 0.0) for value in values)
    usual = min(2 * distances[(len(distances) - 1) // 2], 3 * (high - low) or math.inf)
    reach = max(0.3 * (high - low), 4 * noise, usual)
    shown = [low - noise, high + noise, *(value for value in values if low - reach <= value <= high + reach)]
    margin = 0.08 * (max(shown) - min(shown)) or 0.01 * abs(high) or 1.0
    return min(shown) - margin, max(shown) + margin


def _noise(status: Status, level: float) -> float:
    """Return the standard deviation of one measurement, or of one pair where times are compared in pairs."""
    return level * (status.pairing.noise or 0.0) if status.pairing else status.noise or 0.0


def _attempts(axes: Axes, report: Plotted) -> None:
    low, high = axes.get_ylim()
    others = [entry for entry in report.log if entry.outcome not in (Outcome.KEPT, Outcome.BASELINE)]
    measured = [entry for entry in others if entry.value is not None]
    inside = [entry for entry in measured if low <= (entry.value or 0) <= high]
    promising = {e.id for e in others if e.outcome == Outcome.PROMISING}
    style: dict[str, Any] = {"s": _dot(report), "linewidths": 0, "rasterized": len(others) > CROWD}
    _dots(axes, [e for e in inside if e.id not in promising], color=GREY, label="not kept", **style)
    _dots(axes, [e for e in inside if e.id in promising], color=AMBER, label="promising", **style)
    # At the edge, y is a share of the chart's height.
    style |= {"transform": axes.get_xaxis_transform(), "s": 1.3 * style["s"]}
    above = [entry.id for entry in measured if (entry.value or 0) > high]
    below = [entry.id for entry in measured if (entry.value or 0) < low]
    failed = [e.id for e in others if e.value is None and e.outcome in (Outcome.CRASHED, Outcome.REJECTED)]
    for ids, edge, marker, colour, label in (
        (above, 0.985, "^", GREY, "off the chart"),
        (below, 0.015, "v", GREY, None if above else "off the chart"),
        (failed, 0.985 if report.status.goal == "minimize" else 0.015, "X", RED, "no number"),
    ):
        if ids:
            axes.scatter(ids, [edge] * len(ids), marker=marker, color=colour, label=label, **style)


def _staircase(axes: Axes, report: Plotted, last: int) -> None:
    places = [place for place, _ in report.steps]
    values = [step.value for _, step in report.steps]
    xs, ys = [*places, 1.02 * last], [*values, values[-1]]
    if _noise(report.status, ys[0]):
        band = ([y - _noise(report.status, y) for y in ys], [y + _noise(report.status, y) for y in ys])
        axes.fill_between(xs, *band, step="post", color=GREEN, alpha=0.15, lw=0, label="noise, ±1 sd")
    axes.step(xs, ys, where="post", color=GREEN, lw=1.8, zorder=3)
    start = int(report.status.baseline is not None)
    style: dict[str, Any] = {"s": 2.2 * _dot(report), "zorder": 5, "linewidths": 0}
    style["rasterized"] = len(report.log) > CROWD
    axes.scatter(places[:start], values[:start], color=INK, **style)
    if places[start:]:
        axes.scatter(places[start:], values[start:], color=GREEN, label="kept", **style)
    # An imported log may have keeps that were no better, and so are not on the stairs.
    climbed = {step.id for _, step in report.steps}
    _dots(
        axes, [k for k in _keeps(report) if k.id not in climbed and k.value is not None], color=GREEN, **style
    )


def _label(axes: Axes, report: Plotted, last: int) -> None:
    """The largest gains are named, each at a height that no other name has."""
    steps = {step.id: (place, step.value) for place, step in report.steps}
    heights: list[float] = []
    up = 1 if report.status.goal == "minimize" else -1
    for keep in sorted((k for k in _keeps(report) if k.id in steps), key=lambda k: -(k.gain or 0.0))[:LABELS]:
        place, value = steps[keep.id]
        # Late in the run a name goes to the left, on the empty side of the stairs.
        side = 1 if place < 0.6 * last else -1
        height = (axes.transScale + axes.transLimits).transform((place, value))[1] + 0.028 * side * up
        if all(abs(height - other) > 0.045 for other in heights):
            heights.append(height)
            axes.annotate(
                f"{keep.id}: {one_line(keep.title, 48)}",
                (place, value),
                xytext=(6 * side, 8 * side * up),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                va="center",
                fontsize=8.5,
                color=INK,
                zorder=7,
                in_layout=False,
                bbox={"facecolor": "white", "alpha": 0.6, "linewidth": 0, "pad": 1},
            )


def _keeps(report: Plotted) -> list[LogEntry | Line]:
    return [entry for entry in report.log if entry.outcome == Outcome.KEPT]


def _dot(report: Plotted) -> float:
    return min(30.0, max(3.0, 200 / (len(report.log) + 1) ** 0.5))


def _dots(axes: Axes, log: Sequence[LogEntry | Line], **style: Any) -> None:
    if log:
        axes.scatter([entry.id for entry in log], [entry.value or 0.0 for entry in log], **style)
