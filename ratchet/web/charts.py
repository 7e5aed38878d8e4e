"""Draws the live page's charts, and says where each experiment lies on them so that a click can open it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes

from ratchet.records import Outcome
from ratchet.text import one_line
from ratchet.views import chart
from ratchet.views.outline import Outline
from ratchet.views.page import inline

Series = Sequence[Sequence[float | None]]


@dataclass(frozen=True)
class Chart:
    svg: Markup
    # Each experiment's id, and its distance from the left and from the top in thousandths of the picture.
    places: list[tuple[int, int, int]]
    keeps: list[int]  # a tap that is near several points prefers these


def staircase(outline: Outline, narrow: bool, beside: Outline | None = None) -> Chart:
    """Draw the best value over all attempts, as the report does, on a scale that also fits the run `beside` it."""
    on_stairs = {step.id: place for place, step in outline.steps}
    no_number = float("inf") if outline.status.goal == "minimize" else float("-inf")
    points = {
        line.id: (on_stairs.get(line.id, line.id), no_number if line.value is None else line.value)
        for line in outline.log
        if line.value is not None or line.outcome in (Outcome.CRASHED, Outcome.REJECTED)
    }
    return _draw(
        lambda axes: chart.plot(axes, outline, named=not narrow, beside=beside),
        points,
        narrow,
        on_stairs,
        tall=True,
    )


def trade_off(outline: Outline, name: str, numbers: Mapping[int, float], narrow: bool) -> Chart:
    """Draw the metric against another number, with the keeps joined in their order."""
    values = {line.id: line.value for line in outline.log if line.value is not None}
    points = {id: (number, values[id]) for id, number in numbers.items() if id in values}
    keeps = [points[step.id] for _, step in outline.steps if step.id in points]

    def plot(axes: Axes) -> None:
        crowded, on_the_line = len(points) > chart.CROWD, set(keeps)
        if points:
            chart.scale(axes, outline)
            xs = [x for x, _ in points.values()]
            axes.set_xlim(*chart.limits([x for x, _ in keeps] or xs, xs))
        others = [point for point in points.values() if point not in on_the_line]
        moved = list(zip(others, _within(axes, others), strict=True))
        style: dict[str, Any] = {"s": 6 if crowded else 24, "color": chart.GREY, "rasterized": crowded}
        if inside := [shown for point, shown in moved if point == shown]:
            axes.scatter(*zip(*inside, strict=True), lw=0, label="not kept", **style)
        if outside := [shown for point, shown in moved if point != shown]:
            axes.scatter(
                *zip(*outside, strict=True), marker="^", label="off the chart", clip_on=False, **style
            )
        if keeps:
            axes.plot(
                *zip(*keeps, strict=True), "o-", color=chart.GREEN, lw=1, ms=2 if crowded else 6, label="kept"
            )
        axes.set_xlabel(one_line(name, 60))
        axes.set_ylabel(one_line(outline.status.metric, 40))

    return _draw(plot, points, narrow, [step.id for _, step in outline.steps])


def curve(name: str, own: Series, best: Series | None, narrow: bool) -> Chart:
    """Draw one number that an experiment printed repeatedly, over the best's."""

    def plot(axes: Axes) -> None:
        for series, colour, label in ((best, chart.GREEN, "the best"), (own, chart.BLUE, "this experiment")):
            if series:
                values = [float("nan") if value is None else value for _, value in series]
                axes.plot([position or 0 for position, _ in series], values, color=colour, label=label)
        axes.set_ylabel(one_line(name, 40))

    return _draw(plot, {}, narrow)


def _within(axes: Axes, points: Collection[tuple[float, float]]) -> list[tuple[float, float]]:
    """Move the points that are off the chart to its edge."""
    (left, right), (low, high) = sorted(axes.get_xlim()), sorted(axes.get_ylim())
    return [(min(max(x, left), right), min(max(y, low), high)) for x, y in points]


def _draw(
    plot: Callable[[Axes], None],
    points: Mapping[int, tuple[float, float]],
    narrow: bool,
    keeps: Collection[int] = (),
    *,
    tall: bool = False,
) -> Chart:
    size = chart.NARROW if narrow else (10, 4.6 if tall else 3.4)
    with chart.drawing(size, dpi=110) as (figure, axes):
        plot(axes)
        svg, inside = chart.save(figure, axes, "svg"), _within(axes, points.values())
        shares = (axes.transData - figure.transFigure).transform(inside).tolist() if inside else []
    places = [(id, round(1000 * x), round(1000 * (1 - y))) for id, (x, y) in zip(points, shares, strict=True)]
    return Chart(inline(svg), places, list(keeps))
