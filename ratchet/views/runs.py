"""Where a run stands: its state, its best and its totals."""

import math
from dataclasses import dataclass, replace
from datetime import datetime
from typing import cast

from ratchet.judge.gains import base_by_chain
from ratchet.project import Project
from ratchet.records import Goal, Outcome
from ratchet.store import Step, Store
from ratchet.store.rows import RunRow
from ratchet.text import number
from ratchet.views.terminal import Cell, Sheet
from ratchet.views.wording import dollars, moment

ALIVE = ("running", "paused")
SPLITS = ("validation", "aside", "holdout")  # the later one gives the headline
STATE_STYLES = {"running": "green", "paused": "yellow", "blocked": "red", "dead": "red"}
_COUNTED = (
    Outcome.KEPT,
    Outcome.PROMISING,
    Outcome.DROPPED,
    Outcome.DISCARDED,
    Outcome.CRASHED,
    Outcome.REJECTED,
    Outcome.INTERRUPTED,
)


@dataclass(frozen=True)
class Progress:
    """The run's headline: the base and the best on one scale, however the machine has changed meanwhile."""

    before: float
    after: float
    basis: str  # "verified": fresh measurements. "chain": the gains of the keeps, which flatter it. Or "imported"


@dataclass(frozen=True)
class Standing:
    run: str
    branch: str | None  # None for an imported log
    state: str
    why: str
    metric: str
    goal: str
    unit: str
    baseline: float | None
    best: float | None
    best_experiment: int | None
    best_commit: str | None
    counts: dict[str, int]  # by stored outcome, so `kept` counts the branch's commits
    tally: dict[str, int]  # the same, with `undone` and `undo` taken out of `kept`
    usd: float | None
    started_at: datetime
    updated_at: datetime
    progress: Progress | None  # None until there is a baseline and a keep


def as_it_stands(project: Project, store: Store, run: RunRow) -> RunRow:
    """Return the run with its true state. One that says it is alive, but has no daemon, is dead or blocked."""
    if project.judging(run.name):  # which leaves the stored state alone
        return run.changed(state="running")
    if run.state not in ALIVE or project.alive(run.name):
        return run
    run = store.run(run.name)  # the daemon may have finished, or another started, since the row was read
    if run.state not in ALIVE or project.alive(run.name):
        return run
    last_words = project.last_words(run.name)
    return run.changed(state="blocked", why=last_words) if last_words else run.changed(state="dead")


def staircase(store: Store, run: RunRow) -> list[Step]:
    """Return the baseline and the keeps, in the order in which each became the best."""
    sign = 1 if run.goal == "maximize" else -1
    steps: list[Step] = []
    for step in store.bests(run):
        # An imported log may call a worse number a keep.
        if run.base or not steps or sign * step.value >= sign * steps[-1].value:
            steps.append(step)
    return steps


def read_standing(store: Store, run: RunRow, steps: list[Step]) -> Standing:
    totals, state = store.totals(run.name), run.state
    counts = {outcome.value: totals[outcome].experiments if outcome in totals else 0 for outcome in _COUNTED}
    costs = [run.background_usd, *(total.usd for total in totals.values())]
    best = steps[-1] if steps else None
    return Standing(
        run=run.name,
        branch=run.branch,
        state=state,
        why="" if state in ("running", "dead") else run.why,
        metric=run.metric,
        goal=run.goal,
        unit=run.unit,
        baseline=next((step.value for step in steps if step.outcome == Outcome.BASELINE), None),
        best=best.value if best else None,
        best_experiment=best.id if best else None,
        best_commit=best.commit if best else None,
        counts=counts,
        tally=_tally(store, run, counts),
        usd=None if None in costs else sum(filter(None, costs), 0.0),
        started_at=moment(run.started_at),
        updated_at=moment(run.updated_at),
        progress=_progress(store, run, steps),
    )


def _tally(store: Store, run: RunRow, counts: dict[str, int]) -> dict[str, int]:
    undos = store.undos(run.name)
    targets = store.experiments_with_ids(run.name, [row.undoes for row in undos if row.undoes])
    undone = sum(row.outcome == Outcome.KEPT for row in targets)  # a part of an old bundle is no keep itself
    return counts | {"kept": counts["kept"] - undone - len(undos), "undone": undone, "undo": len(undos)}


def _progress(store: Store, run: RunRow, steps: list[Step]) -> Progress | None:
    if len(steps) < 2 or steps[0].outcome != Outcome.BASELINE:
        return None
    baseline, *keeps = steps
    if not run.base:
        return Progress(baseline.value, keeps[-1].value, "imported")
    for split in reversed(SPLITS):
        if (fresh := store.latest_verification(run.name, split)) and fresh.experiment == keeps[-1].id:
            return Progress(fresh.before, fresh.after, "verified")
    chain = [(keep.value, keep.gain, keep.simplification) for keep in _without_detours(steps)[1:]]
    before = base_by_chain(cast(Goal, run.goal), baseline.value, chain)
    return Progress(
        baseline.value if math.isclose(before, baseline.value) else before, keeps[-1].value, "chain"
    )


def _without_detours(steps: list[Step]) -> list[Step]:
    """Cut out the steps between two that have the same tree, as after an undo. Their true gains add up to 0."""
    direct: list[Step] = []
    places: dict[str | None, int] = {}
    for step in steps:
        if (
            step.tree
            and (at := places.get(step.tree, len(direct))) < len(direct)
            and direct[at].tree == step.tree
        ):
            direct[at + 1 :] = [replace(step, gain=0.0, simplification=False)]
        else:
            places[step.tree] = len(direct)
            direct.append(step)
    return direct


def read_runs(project: Project) -> list[Standing]:
    if not project.database.exists():
        return []
    with Store(project.database) as store:
        return [
            read_standing(store, as_it_stands(project, store, run), staircase(store, run))
            for run in store.runs()
        ]


def write_runs(runs: list[Standing]) -> Sheet:
    sheet = Sheet()
    if not runs:
        sheet.say("There is no run here yet. Start one with `ratchet run`.")
        return sheet
    titles = ("", "run", "state", "metric", "baseline", "best", "kept", "cost", "started")
    rows = [_row(standing, standing is runs[-1]) for standing in runs]
    sheet.table([sheet.titles(*titles), *rows], "<<<<>>>><")
    return sheet


def _row(standing: Standing, current: bool) -> list[Cell]:
    return [
        "*" if current else "",
        (standing.run, "bold"),
        (standing.state if standing.branch else "imported", STATE_STYLES.get(standing.state, "")),
        standing.metric,
        number(standing.progress.before if standing.progress else standing.baseline),
        number(standing.progress.after if standing.progress else standing.best),
        f"{standing.tally['kept']}/{sum(standing.counts.values())}",
        dollars(standing.usd) if standing.branch else "-",
        f"{standing.started_at:%b %d}",
    ]
