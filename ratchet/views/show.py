"""All that is known about one experiment."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ratchet.errors import SetupError
from ratchet.project import Project
from ratchet.records import Curves, ExampleReport
from ratchet.store import Store
from ratchet.store.rows import CallRow, ExperimentRow, TurnRow
from ratchet.text import counted, duration, member_change, number, one_line, tail
from ratchet.views import diffs
from ratchet.views.curves import write_curves
from ratchet.views.log import OUTCOME_STYLES, LogEntry, Measured, entries, measured
from ratchet.views.pairs import Pair, read_pairs, write_pairs
from ratchet.views.runs import as_it_stands
from ratchet.views.terminal import Sheet
from ratchet.views.wording import clock, dollars, gain, moment

_OTHER_PURPOSES = {
    "incumbent": "later, as the parent of another",
    "drift": "a check for drift",
    "choice": "best of N",
    "tuning": "tuning",
    "trace": "tracing a failure",
}
MEASUREMENT_TITLES = ("purpose", "value", "seed", "time", "slot")
_DIFFERENCE = re.compile(r"behaves differently on (.*?): the base (.*?), and this (.*)", re.DOTALL)
_TOKENS = ("input", "cache_read", "cache_write", "output")
_DIFF_STYLES = {"file": "bold", "place": "cyan", "added": "green", "removed": "red", "same": ""}


@dataclass(frozen=True)
class Noted:
    at: datetime
    kind: str
    message: str


@dataclass(frozen=True)
class Ancestor:
    id: int
    outcome: str
    hypothesis: str


@dataclass(frozen=True)
class Detail(LogEntry):
    run: str
    metric: str
    other_measurements: tuple[Measured, ...]
    pairs: tuple[Pair, ...]
    curves: Curves  # of its last measurement
    lineage: tuple[Ancestor, ...]  # what it builds on, what that builds on, and so on
    plan: dict[str, Any]
    diff: str | None  # None when there is no commit of its own, or git does not have it
    log: str  # its end
    log_file: str | None
    outputs: str | None
    examples: ExampleReport | None
    withheld_log_file: str | None  # what `run` and `score` printed, where examples are set aside
    events: tuple[Noted, ...]
    turns: tuple[dict[str, Any], ...] | None  # rows of Turn and of Call, with --trace
    calls: tuple[dict[str, Any], ...] | None


def read_detail(project: Project, name: str | None, id: int, trace: bool) -> Detail:
    with Store(project.database) as store:
        run = as_it_stands(project, store, store.run(name))
        if not (found := store.experiment(run.name, id)):
            raise SetupError(f"The run {run.name} has no experiment {id}. `ratchet log` lists them.")
        (entry,), folder = entries(store, run, [found]), project.folder(run.name)
        others = store.measurements(run.name, *_OTHER_PURPOSES, experiments=(id, id))
        events = store.events(run.name, id, last=20)
        commit = entry.commit if run.base and id else None
        return Detail(
            **vars(entry),
            run=run.name,
            metric=run.metric,
            other_measurements=tuple(measured(row) for row in others if not row.pairing),
            pairs=read_pairs(store, run.name, id, entry.measurements),
            curves=store.curves(found),
            lineage=tuple(_lineage(store, found)),
            plan=found.plan,
            diff=diffs.read_diffs(project, [commit]).get(commit) if commit else None,
            log=tail(folder.read_log(id)),
            log_file=str(folder.log(id)) if folder.log(id).exists() else None,
            outputs=next(
                (str(p) for p in (folder.outputs(id), folder.small_outputs(id)) if p.exists()), None
            ),
            examples=folder.read_examples(id),
            withheld_log_file=str(folder.withheld_log(id)) if folder.withheld_log(id).exists() else None,
            events=tuple(Noted(moment(event.at), event.kind, event.message) for event in events),
            turns=tuple(map(_fields, store.turns(run.name, id))) if trace else None,
            calls=tuple(map(_fields, store.calls(run.name, id))) if trace else None,
        )


def _lineage(store: Store, row: ExperimentRow) -> Iterator[Ancestor]:
    seen = {row.id}
    while row.builds_on and row.builds_on not in seen and (found := store.experiment(row.run, row.builds_on)):
        row = found
        seen.add(row.id)
        yield Ancestor(row.id, row.outcome, row.hypothesis)


def _fields(row: TurnRow | CallRow) -> dict[str, Any]:
    return row.model_dump(exclude={"id", "run", "experiment", "at", "working_command"})


def measurement_cells(detail: Detail) -> list[list[str]]:
    """List the measurements that are in no pair, each with what it was made for."""
    paired = {pair.seed for pair in detail.pairs}
    unpaired = tuple(one for one in detail.measurements if one.seed not in paired)
    return [
        [
            _OTHER_PURPOSES.get(one.purpose, one.purpose if one.used else f"{one.purpose}, not in its gain"),
            number(one.value),
            str(one.seed),
            duration(one.seconds),
            one.slot,
        ]
        for one in unpaired + detail.other_measurements
    ]


def difference_cells(detail: Detail) -> list[tuple[str, str]]:
    """Split the reason of a change that behaves differently into the input and the two results."""
    found = _DIFFERENCE.search(detail.reason)
    return list(zip(("On", "the base", "this"), found.groups(), strict=True)) if found else []


def write_detail(detail: Detail) -> Sheet:
    sheet = Sheet()
    _write_facts(sheet, detail)
    if detail.members:
        sheet.heading("The suite")
        members = [
            ["", one_line(name, 80), number(before), number(after), member_change(before, after)]
            for name, (before, after) in detail.members.items()
        ]
        sheet.table([sheet.titles("", "member", "before", "after", "change"), *members], "<<>>>")
    if report := detail.examples:
        sheet.heading(f"It fails {report.failing:,} of the {report.shown:,} examples that the search sees")
        sheet.field(
            "Mended", one_line(f"{report.mended}: {', '.join(report.mended_ids)}") * bool(report.mended)
        )
        sheet.field("Broke", one_line(f"{report.broke}: {', '.join(report.broke_ids)}") * bool(report.broke))
        worst = [
            ["", one_line(id, 40), number(value), one_line(note, 100)]
            for id, value, note in report.worst[:20]
        ]
        sheet.table([sheet.titles("", "example", "value", "note"), *worst], "<<><")
    write_pairs(sheet, detail.pairs)
    if rows := measurement_cells(detail):
        sheet.heading("Measurements")
        sheet.table([sheet.titles("", *MEASUREMENT_TITLES), *(["", *row] for row in rows)], "<<>>><")
    write_curves(sheet, detail.curves)
    if detail.diff:
        sheet.heading("Diff")
        for line in detail.diff.split("\n"):
            sheet.block(line, _DIFF_STYLES[diffs.kind(line)])
    if detail.events:
        sheet.heading("Events")
        sheet.block("\n".join(f"{clock(e.at)} {e.kind}: {one_line(e.message, 1000)}" for e in detail.events))
    if detail.log:
        sheet.heading(f"The end of {detail.log_file}")
        sheet.block(detail.log)
    if detail.turns is not None:
        _write_trace(sheet, detail.turns, detail.calls or ())
    return sheet


def _write_facts(sheet: Sheet, detail: Detail) -> None:
    outcome = (detail.shown_outcome, OUTCOME_STYLES.get(detail.shown_outcome, ""))
    labels = "".join(f", {label}" for label in detail.labels)
    sheet.line((f"Experiment {detail.id} of {detail.run}: ", "bold"), outcome, labels)
    sheet.field("Hypothesis", *detail.hypothesis.splitlines())
    sheet.field("Plan", *detail.plan.get("detail", "").splitlines())
    sheet.field("Builds on", *(f"#{one.id} ({one.outcome}): {one.hypothesis}" for one in detail.lineage))
    sheet.field("Note", detail.note)
    sheet.field("Reason", detail.reason)
    sheet.field("Risks", *((risk, "yellow") for risk in detail.risks))
    if detail.value is not None:
        change = "" if detail.gain is None else f", gain {gain(detail.gain, detail.gain_error)}"
        sheet.field("Value", f"{detail.metric} {number(detail.value)}{change}")
    sheet.field("Beside it", ", ".join(f"{name} {number(value)}" for name, value in detail.numbers.items()))
    if detail.commit:
        parent = f" on {detail.parent[:12]}" if detail.parent else ""
        gone = " (git does not have it)" if detail.diff is None and detail.parent else ""
        sheet.field("Commit", f"{detail.commit[:12]}{parent}{gone}")
    sheet.field("Route", detail.route or "")
    sheet.field("Method", f"version {detail.method[:12]}" if detail.method else "")
    if detail.seconds:
        sheet.field(
            "Cost", f"{dollars(detail.usd)} and {duration(detail.seconds)}, from {clock(detail.started_at)}"
        )
    sheet.field("Outputs", detail.outputs or "")
    sheet.field("Withheld", detail.withheld_log_file or "")


def _write_trace(sheet: Sheet, turns: tuple[dict[str, Any], ...], calls: tuple[dict[str, Any], ...]) -> None:
    if not turns:
        sheet.heading("No agent's turn is recorded for this experiment.")
    for at, turn in enumerate(turns, 1):
        sheet.heading(f"Turn {at}: {turn['role']}" + (f" ({turn['model']})" if turn["model"] else ""))
        _write_turn(sheet, turn)
    if calls:
        sheet.heading("Model calls, and their tokens")
        sheet.table(
            [sheet.titles("", "role", *_TOKENS, "time", "cost"), *map(_call_cells, calls)], "<<>>>>>>"
        )


def _call_cells(call: dict[str, Any]) -> list[str]:
    tokens = (number(call[f"{kind}_tokens"]) for kind in _TOKENS)
    return ["", call["role"], *tokens, duration(call["seconds"]), dollars(call["usd"])]


def _write_turn(sheet: Sheet, turn: dict[str, Any]) -> None:
    sheet.field(
        "Cost", f"{dollars(turn['usd'])}, {counted(turn['steps'], 'step')}, {duration(turn['seconds'])}"
    )
    sheet.field("Ended", turn["ended"] + ("; it changed the outcome" if turn["decisive"] else ""))
    sheet.field("Disagreed", (turn["disagreement"] or "", "yellow"))
    if turn["prompt"]:
        sheet.line(("Prompt", "dim"))
        sheet.block(turn["prompt"])
    for tool in turn["tools"]:
        flaws = "".join(f" ({flaw})" for flaw in ("failed", "repeated") if tool.get(flaw))
        sheet.line(("Tool ", "dim"), (tool["name"], "cyan"), (flaws, "red"), f" {tool['arguments']}")
        sheet.block(tool["result"], "dim")
    sheet.line(("Answer", "dim"))
    sheet.block(turn["answer"])
