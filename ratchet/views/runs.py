"""Where a run stands: its state, its best and its totals."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlmodel import col, func, select

from ratchet.project import Project
from ratchet.records import Outcome
from ratchet.store import Store
from ratchet.store.tables import Experiment, Run
from ratchet.text import number
from ratchet.views.terminal import Cell, Sheet
from ratchet.views.wording import dollars, moment

ALIVE = ("running", "paused")
STATE_STYLES = {"running": "green", "paused": "yellow", "blocked": "red", "dead": "red"}
_COUNTED = (Outcome.KEPT, Outcome.DISCARDED, Outcome.CRASHED, Outcome.REJECTED, Outcome.INTERRUPTED)


@dataclass(frozen=True)
class Step:
    """The baseline or a keep, when it became the best."""

    id: int
    value: float
    commit: str | None
    outcome: str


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
    counts: dict[str, int]
    usd: float | None
    started_at: datetime
    updated_at: datetime


def state_of(project: Project, store: Store, run: Run) -> str:
    if run.state not in ALIVE or project.alive(run.name):
        return run.state
    # The daemon may have finished, or another started, since the row was read.
    store.session.refresh(run)
    return "dead" if run.state in ALIVE and not project.alive(run.name) else run.state


def staircase(store: Store, run: Run) -> list[Step]:
    """Keeps in the order of the branch, which with several slots is not that of their ids."""
    query = select(Experiment.id, Experiment.value, Experiment.commit, Experiment.outcome).where(
        Experiment.run == run.name, col(Experiment.outcome).in_((Outcome.BASELINE, Outcome.KEPT))
    )
    order = (col(Experiment.outcome), col(Experiment.finished_at)) if run.base else ()
    sign = 1 if run.goal == "maximize" else -1
    steps: list[Step] = []
    for id, value, commit, outcome in store.session.exec(query.order_by(*order, col(Experiment.id))):
        # An imported log may call a worse number a keep.
        if value is not None and (run.base or not steps or sign * value >= sign * steps[-1].value):
            steps.append(Step(id, value, commit, outcome))
    return steps


def read_standing(store: Store, run: Run, state: str, steps: list[Step]) -> Standing:
    usd: Any = Experiment.usd
    query = select(Experiment.outcome, func.count(), func.count(usd), func.total(usd))
    totals = store.session.exec(query.where(Experiment.run == run.name).group_by(Experiment.outcome)).all()
    counts = {outcome: count for outcome, count, _, _ in totals}
    priced = all(count == known for _, count, known, _ in totals)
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
        counts={outcome.value: counts.get(outcome, 0) for outcome in _COUNTED},
        usd=sum((spent for *_, spent in totals), 0.0) if priced else None,
        started_at=moment(run.started_at),
        updated_at=moment(run.updated_at),
    )


def read_runs(project: Project) -> list[Standing]:
    if not project.database.exists():
        return []
    with Store(project.database) as store:
        return [
            read_standing(store, run, state_of(project, store, run), staircase(store, run))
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
        number(standing.baseline),
        number(standing.best),
        f"{standing.counts['kept']}/{sum(standing.counts.values())}",
        dollars(standing.usd) if standing.branch else "-",
        f"{standing.started_at:%b %d}",
    ]
