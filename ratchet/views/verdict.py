"""The last words of `try`, `retry` and `undo`."""

from dataclasses import fields

from ratchet.records import Outcome
from ratchet.text import number, tail
from ratchet.views.log import OUTCOME_STYLES, LogEntry
from ratchet.views.show import Detail
from ratchet.views.terminal import Sheet

_LOG_LINES = 15


def as_in_log(detail: Detail) -> LogEntry:
    return LogEntry(**{field.name: getattr(detail, field.name) for field in fields(LogEntry)})


def write_verdict(detail: Detail, behind: str | None) -> Sheet:
    """`behind` says why git's branch lacks a keep."""
    sheet = Sheet()
    sheet.line(
        (f"Experiment {detail.id}: ", "bold"),
        (detail.shown_outcome, OUTCOME_STYLES.get(detail.shown_outcome, "")),
    )
    sheet.field("Change", detail.labelled)
    sheet.field("Reason", detail.reason)
    if detail.value is not None:
        sheet.field("Value", f"{detail.metric} {number(detail.value)}")
    sheet.field("Beside it", ", ".join(f"{name} {number(value)}" for name, value in detail.numbers.items()))
    if behind:
        sheet.field("Branch", f"ratchet/{detail.run} does not have it yet. {behind}")
    elif detail.outcome == Outcome.KEPT:
        sheet.field("Branch", f"ratchet/{detail.run} has it now. Your checkout is as it was.")
    elif detail.outcome == Outcome.PROMISING:
        sheet.field(
            "Branch", "It is not on the branch yet. The search builds on it, and proves it with others."
        )
    elif detail.value is None and detail.log:
        sheet.heading(f"The end of {detail.log_file}")
        sheet.block(tail(detail.log, _LOG_LINES))
    return sheet
