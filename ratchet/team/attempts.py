"""Puts past attempts into a few lines each for a prompt: what they changed, what they moved, and their curves."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from ratchet.records import Curves, ExampleReport, ExperimentSummary
from ratchet.text import member_changes, number, one_line

_FILES_NAMED, _CURVES_COMPARED = 3, 4
_MARKS = (0, 5, 10, 25, 50, 75, 90, 100)  # per cent of a curve's length
_SPIKE = 0.1  # of a curve's whole range


def attempt_lines(attempts: Iterable[ExperimentSummary]) -> str:
    """Give each attempt of this run a line, with its files and the other numbers that it moved."""
    return "\n".join(f"#{attempt.id} {_outcome(attempt)}{_details(attempt)}" for attempt in attempts)


def earlier_lines(attempts: Iterable[ExperimentSummary]) -> str:
    """Give each attempt of another run a line. Its id is left out, since it would be taken for one of this run."""
    return "\n".join(
        _outcome(attempt) + (" (could not be told from noise)" if attempt.undecided else "")
        for attempt in attempts
    )


def _outcome(attempt: ExperimentSummary) -> str:
    value = "" if attempt.value is None else f" at {number(attempt.value)}"
    reason = f" [{one_line(attempt.reason[:400], 200)}]" if attempt.reason else ""
    members = f" ({member_changes(attempt.members, 6)})" if attempt.members else ""
    return f"{attempt.outcome}{value}{members}: {one_line(attempt.hypothesis[:400], 200)}{reason}"


def _details(attempt: ExperimentSummary) -> str:
    more = " and more" if len(attempt.files) > _FILES_NAMED else ""
    parts = (
        f"builds on #{attempt.builds_on}" if attempt.builds_on else "",
        f"in {', '.join(attempt.files[:_FILES_NAMED])}{more}" if attempt.files else "",
        ", ".join(f"{name} {before:.4g} -> {after:.4g}" for name, before, after in attempt.changed_numbers),
    )
    return f" ({one_line('; '.join(filter(None, parts)), 260)})" if any(parts) else ""


def compared_curves(curves: Mapping[int, Curves], parent: int, label: str = "best") -> str:
    """Set the curves of several experiments, given by id, side by side. The parent's has the label."""
    names = list(dict.fromkeys(name for of_one in curves.values() for name in of_one))[:_CURVES_COMPARED]
    lines = [f"Each line has the values at {', '.join(f'{mark}%' for mark in _MARKS)} of its length."]
    for name in names:
        lines.append(f"{one_line(name, 80)}:")
        for id, of_one in curves.items():
            if points := of_one.get(name):
                lines.append(f"  #{id}{f' (the {label})' if id == parent else ''}: {_curve_line(points)}")
    return "\n".join(lines) if names else ""


def _curve_line(points: Sequence[Sequence[float | None]]) -> str:
    values, last = [value for _, value in points], len(points) - 1
    marks = [round(mark / 100 * last) for mark in _MARKS]
    levels = [_level(values, at) for at in marks] if len(values) > len(marks) else values
    remarks = [f"from position {number(points[0][0])} to {number(points[-1][0])}"]
    if len(values) <= len(marks):
        remarks.append("these are all its values")
    if None in values:
        remarks.append(f"first NaN or infinite at {values.index(None) / max(last, 1):.0%}")
    elif (at := _spike([value or 0.0 for value in values], marks)) is not None:
        remarks.append(f"jumps to {values[at]:.4g} at {at / last:.0%}")
    return (
        f"{' '.join('nan' if level is None else f'{level:.4g}' for level in levels)} ({'; '.join(remarks)})"
    )


def _level(values: Sequence[float | None], at: int) -> float | None:
    """Return a curve's value at one point, as the median with its neighbours if the points are close."""
    near = [value for value in values[max(at - 1, 0) : at + 2] if value is not None]
    return statistics.median(near) if len(near) == 3 and len(values) >= 30 else values[at]


def _spike(values: Sequence[float], marks: Sequence[int]) -> int | None:
    """Return the point that lies furthest outside the values shown on either side of it, if that is far."""
    excess: dict[int, float] = {}
    for first, last in pairwise(marks):
        low, high = sorted(_level(values, at) or 0.0 for at in (first, last))
        excess |= {at: max(values[at] - high, low - values[at]) for at in range(first, last)}
    at = max(excess, key=excess.__getitem__, default=None)
    return at if at is not None and excess[at] > _SPIKE * (max(values) - min(values)) else None


def example_lines(reports: Mapping[int, ExampleReport], parent_id: int, parent: str) -> str:
    """List the worst examples of the parent with their notes, and what it and the latest attempts mended and broke."""
    lines = []
    if own := reports.get(parent_id):
        lines.append(f"The {parent} fails {own.failing:,} of {own.shown:,} examples. The worst:")
        lines += [one_line(f"{id} = {number(value)} {note}", 300) for id, value, note in own.worst[:20]]
    for id, report in reports.items():
        for verb, count, ids in (
            ("mended", report.mended, report.mended_ids),
            ("broke", report.broke, report.broke_ids),
        ):
            lines += [one_line(f"#{id} {verb} {count}: {', '.join(ids[:15])}", 300)] * bool(count)
    return "\n".join(lines)
