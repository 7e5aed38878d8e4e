"""The morning review as a value, from which the page, the chart and the Markdown are made."""

import os
import platform
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ratchet.project import Project
from ratchet.records import COMPLETED, Outcome, is_undecided
from ratchet.store import Step, Store
from ratchet.store.rows import CallRow, MeasurementRow, RunRow
from ratchet.text import counted, duration, number, one_line
from ratchet.views.diffs import read_diffs
from ratchet.views.log import LogEntry, entries
from ratchet.views.moved import Moved, read_moved
from ratchet.views.outline import placed
from ratchet.views.runs import ALIVE, as_it_stands, staircase
from ratchet.views.screen import UNSEEN, progress, set_up
from ratchet.views.stats import RouteStats, by_route
from ratchet.views.status import Status, Verified, status_of, verified
from ratchet.views.wording import dollars, movement, tally

LISTED = 10  # near misses, dead ends and kinds of failure
_HARMLESS = re.compile(r"(?!\w*(?i:key|token|secret|pass|pw|pin|auth))\w+=\d{1,3}|PYTHONPATH=(?!/)[\w./-]+")


@dataclass(frozen=True)
class Headline:
    tone: str  # good, doubtful, bad or neutral
    headline: str
    details: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    status: Status
    verdict: Headline
    log: tuple[LogEntry, ...]
    steps: tuple[tuple[int, Step], ...]  # each with its place among the experiments
    keeps: tuple[LogEntry, ...]  # in the order of the branch
    diffs: dict[str, str]  # by commit
    afresh: dict[int, Verified]  # by keep, from `verify --each`
    promising: tuple[LogEntry, ...]
    near_misses: tuple[LogEntry, ...]  # the closest first. Like the next two, without what a keep has shipped
    unclear: tuple[LogEntry, ...]  # they looked no better, but could not be told from noise
    dead_ends: tuple[LogEntry, ...]  # the worst first
    moved: tuple[Moved, ...]  # the other numbers, from the base to the best
    failures: tuple[tuple[LogEntry, ...], ...]  # those that failed alike, the commonest first
    routes: tuple[RouteStats, ...]
    totals: dict[str, str]
    steps_to_repeat: dict[str, str]  # the commands that measured, by their setting
    base: str | None
    unit: str
    machine: str


def read_report(project: Project, name: str | None, *, with_diffs: bool = True) -> Report:
    with Store(project.database) as store:
        run = as_it_stands(project, store, store.run(name))
        status, rows = status_of(project, store, run), store.experiments(run.name)
        log, steps = entries(store, run, rows), staircase(store, run)
        each = store.verifications_of_each_keep(run.name)
        moved = read_moved(store, run, status.best_experiment)
        totals = dict(_totals(store, run, status))
    keeps = [entry for entry in log if entry.outcome == Outcome.KEPT]
    keeps.sort(key=lambda keep: (run.base and keep.finished_at) or 0)
    commits = [keep.commit for keep in by_gain(keeps) if keep.commit]
    shipped = _shipped(log)
    discards = by_gain(
        [
            entry
            for entry in log
            if entry.outcome in (Outcome.DISCARDED, Outcome.DROPPED) and entry.id not in shipped
        ]
    )
    return Report(
        status=status,
        verdict=headline_of(status),
        log=tuple(log),
        steps=placed(steps),
        keeps=tuple(keeps),
        diffs=read_diffs(project, commits) if with_diffs and run.base and commits else {},
        afresh={row.experiment: verified(row) for row in each},
        promising=tuple(entry for entry in log if entry.outcome == Outcome.PROMISING),
        near_misses=tuple(entry for entry in discards if _is_near(entry)),
        unclear=tuple(entry for entry in discards if not _is_near(entry) and not _is_dead_end(entry)),
        dead_ends=tuple(entry for entry in reversed(discards) if _is_dead_end(entry)),
        moved=moved,
        failures=_failures(log),
        routes=by_route([row for row in rows if row.outcome in COMPLETED]),
        totals=totals,
        steps_to_repeat=dict(_commands(run)),
        base=run.base,
        unit=run.unit or ("s" if run.metric in ("wall_seconds", "cpu_seconds") else ""),
        machine=_machine(run),
    )


def by_gain(log: Sequence[LogEntry]) -> list[LogEntry]:
    return sorted(log, key=lambda entry: -(entry.gain or 0.0))


def caveats(status: Status) -> list[str]:
    unfinished = f"The run is {status.state}" + (f": {one_line(status.why)}" if status.why else ".")
    waiting = f"`ratchet inbox` has {counted(len(status.questions), 'question')} for you."
    notes = [unfinished] * (status.state != "finished") + [waiting] * bool(status.questions)
    return [*notes, *status.warnings, *status.weaknesses]


def _is_near(entry: LogEntry) -> bool:
    return (entry.gain or 0.0) > 0


def _is_dead_end(entry: LogEntry) -> bool:
    return not _is_near(entry) and not is_undecided(entry.outcome, entry.gain, entry.gain_error)


def _shipped(log: Sequence[LogEntry]) -> set[int]:
    """Return the experiments whose change the best has: as a keep, or by a retry."""
    shipped = {entry.id for entry in log if entry.outcome == Outcome.KEPT and not entry.undone_by}
    for entry in reversed(log):
        if entry.id in shipped:
            shipped |= {*entry.proven_with, *filter(None, [entry.retries])}
    for entry in log:  # other attempts at the same changes
        if entry.retries in shipped:
            shipped.add(entry.id)
    return shipped


def headline_of(status: Status) -> Headline:
    if status.branch is None:
        return Headline("neutral", progress(status), ("Imported numbers, which ratchet did not measure.",))
    if not status.counts["kept"]:
        so_far = "The run has begun" if status.best is None else "Nothing is kept yet"
        headline = so_far if status.state in ALIVE else "Nothing was kept"
        return Headline("neutral", headline, (f"{progress(status)}.",))
    if status.unverified:
        return Headline(
            "bad", f"Not verified: {progress(status)}", tuple(one.words for one in status.verified)
        )
    if not status.verified:
        then = "The run ends with that." if status.state in ALIVE else "Run `ratchet verify`."
        warning = (
            f"These numbers chose the keeps, so they flatter them. Only fresh ones settle the gain. {then}"
        )
        return Headline("doubtful", f"Not verified: {progress(status)}", (warning,))
    first, summaries = status.verified[-1], tuple(check.summary for check in status.verified)
    if failed := [check.split for check in status.verified if not check.holds]:
        return Headline(
            "bad", "The gain does not hold" + " on the holdout" * (failed == ["holdout"]), summaries
        )
    change = f"{status.metric} {number(first.before)} → {number(first.after)} {status.unit}".rstrip()
    change += f", {movement(first.before, first.after)}{UNSEEN.get(first.split, '')}"
    if all(check.clear for check in status.verified):
        if status.only_on:
            return Headline("doubtful", f"Better on {status.only_on}: {change}", summaries)
        return Headline("good", f"Verified: {change}", summaries)
    return Headline("doubtful", f"Not clear of the noise: {change}", summaries)


def _failures(log: Sequence[LogEntry]) -> tuple[tuple[LogEntry, ...], ...]:
    alike: dict[str, list[LogEntry]] = defaultdict(list)
    for entry in log:
        if entry.outcome in (Outcome.CRASHED, Outcome.REJECTED):
            alike[entry.outcome + re.sub(r"\d[\d.]*", "", one_line(entry.reason))].append(entry)
    return tuple(sorted(map(tuple, alike.values()), key=len, reverse=True))


def _commands(run: RunRow) -> Iterator[tuple[str, str]]:
    """Yield the variables that the steps get, and then the steps. The values of `env` may be private."""
    steps = run.settings.get("evaluate", {})
    if not steps.get("run"):
        return
    own = 'export RATCHET_SEED=1 RATCHET_SPLIT=validation RATCHET_PYTHON=python3 RATCHET_OUT="$(mktemp -d)"'
    variables = (
        f"export {name}={value}"
        if _HARMLESS.fullmatch(f"{name}={value}")
        else f"# and set {one_line(name, 60)}"
        for name, value in steps.get("env", {}).items()
    )
    yield "variables", "\n".join((own, *variables))
    for key in ("setup", "build", "checks", "run", "score"):
        if command := steps.get(key):
            yield key, command if isinstance(command, str) else "\n".join(command)


def _machine(run: RunRow) -> str:
    """Describe this machine, unless the steps ran elsewhere. The records do not say which one measured."""
    steps = run.settings.get("evaluate", {})
    if not run.base or steps.get("launch") or steps.get("ray"):
        return ""
    return f"{platform.system()} on {platform.machine()}, with {counted(os.cpu_count() or 1, 'core')}"


def _totals(store: Store, run: RunRow, status: Status) -> Iterator[tuple[str, str]]:
    yield "Experiments", tally(status.tally)
    if run.base is None:
        return
    yield "Running", duration(sum(row.spent_seconds for row in store.allowances(run.name)))
    for label, noun, kind in (("Measuring", "measurement", MeasurementRow), ("Agents", "call", CallRow)):
        count, seconds = store.time_in(kind, run.name)
        if count:
            yield label, f"{duration(seconds)} in {counted(count, noun)}"
    yield "Cost", dollars(status.usd)
    yield "Set-up", set_up(status)
