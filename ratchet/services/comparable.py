"""Puts a measurement in the run's unit, and fails one that does not measure what the baseline measured."""

import threading
from dataclasses import replace

from ratchet.config import Metric
from ratchet.evaluation.slot import Result
from ratchet.reading.printed import Reading, Unreadable
from ratchet.reading.suites import combine
from ratchet.reading.units import convert
from ratchet.records import Failure, Outcome
from ratchet.services.journal import Journal
from ratchet.text import one_line

_FIRST = threading.Lock()  # several slots measure the baseline at once, and only one of them sets the units


def make_comparable(result: Result, metric: Metric, journal: Journal, *, from_known_code: bool) -> Result:
    """Return the result in the run's unit, or as a crash if it cannot be compared with the run's other results.

    Known code is anything but a new candidate. Its first result sets the run's units and the suite's members.
    """
    if result.value is None:
        return result
    with _FIRST:
        if from_known_code and not journal.run.units:
            units = {**result.units, metric.name: result.unit}
            journal.update_run(unit=result.unit, units=units, members=list(result.members))
    run = journal.run
    if change := _change_of_members(run.members, list(result.members)):
        return _crashed(result, f"{metric.name} no longer measures the same things: {change}")
    value = convert(result.value, result.unit, run.unit)
    if value is None:
        change = f"from {run.unit or 'none'} to {result.unit or 'none'}"
        return _crashed(result, f"the unit of {metric.name} changed {change}")
    if not metric.combine:
        return replace(result, value=value, unit=run.unit, members={})
    try:
        members = {name: Reading(each, result.unit) for name, each in result.members.items()}
        suite = combine(members, metric.combine, run.unit)
    except Unreadable as error:
        return _crashed(result, f"no usable {metric.name}: {error}")
    return replace(result, value=suite.value, unit=run.unit, members=suite.members)


def _change_of_members(before: list[str], now: list[str]) -> str:
    gone, new = sorted(set(before) - set(now)), sorted(set(now) - set(before))
    parts = (
        f"it {verb} {one_line(', '.join(names), 120)}"
        for verb, names in (("lacks", gone), ("adds", new))
        if names
    )
    return ", and ".join(parts)


def _crashed(result: Result, reason: str) -> Result:
    return replace(result, value=None, members={}, failure=Failure(Outcome.CRASHED, reason))
