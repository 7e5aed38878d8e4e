"""A run's experiments, one line each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from ratchet.project import Project
from ratchet.records import Outcome
from ratchet.store import Line, Store
from ratchet.store.rows import ExperimentRow, MeasurementRow, RunRow
from ratchet.text import number, one_line
from ratchet.views.runs import ALIVE, as_it_stands
from ratchet.views.terminal import Cell, Sheet
from ratchet.views.wording import CUT_OFF, gain, moment, shown_outcome

DECIDING = ("baseline", "candidate", "proof")
OUTCOME_STYLES = {
    "baseline": "bold",
    "kept": "bold green",
    "promising": "green",
    "crashed": "red",
    "rejected": "yellow",
    "running": "cyan",
    "waiting": "cyan",
}


@dataclass(frozen=True)
class Measured:
    seed: int
    value: float | None
    seconds: float
    purpose: str
    slot: str
    pairing: str | None  # the way, if it was made for a pair
    used: bool = True  # False for one that the experiment's gain leaves out, such as a first look


@dataclass(frozen=True)
class LogEntry:
    id: int
    outcome: str
    reason: str
    hypothesis: str
    value: float | None
    gain: float | None
    gain_error: float | None
    commit: str | None
    parent: str | None
    route: str | None
    method: str | None
    simplification: bool
    proven_with: tuple[int, ...]
    note: str
    builds_on: int | None
    risks: tuple[str, ...]
    retries: int | None
    undoes: int | None
    undone_by: int | None
    numbers: dict[str, float]
    members: dict[str, list[float]]  # of a suite: each one's value before and after the change
    measurements: tuple[Measured, ...]  # those that decided it
    seconds: float
    usd: float | None
    started_at: datetime
    finished_at: datetime | None

    @property
    def shown_outcome(self) -> str:
        return shown_outcome(self.outcome, self.undoes, self.reason, undone=bool(self.undone_by))

    @property
    def labels(self) -> list[str]:
        together = f"proven with {', '.join(map(str, self.proven_with))}"
        marks = {"simplification": self.simplification, together: self.proven_with}
        marks |= {f"builds on {self.builds_on}": bool(self.builds_on), "risk to review": bool(self.risks)}
        marks |= {
            f"retry of {self.retries}": bool(self.retries),
            f"undone by {self.undone_by}": bool(self.undone_by),
        }
        return [label for label, applies in marks.items() if applies]

    @property
    def title(self) -> str:
        return one_line(self.hypothesis or self.reason, 1000)

    @property
    def labelled(self) -> str:
        return "".join(f"({label}) " for label in self.labels) + self.title


def read_log(project: Project, name: str | None, outcomes: Sequence[str] = ()) -> list[LogEntry]:
    with Store(project.database) as store:
        run = as_it_stands(project, store, store.run(name))
        return entries(store, run, store.experiments(run.name, *map(Outcome, outcomes)))


def entries(store: Store, run: RunRow, experiments: Sequence[ExperimentRow]) -> list[LogEntry]:
    """Describe these experiments, which are in order of id, with the measurements that decided them."""
    if not experiments:
        return []
    by_id: dict[int, list[MeasurementRow]] = defaultdict(list)
    for row in store.measurements(run.name, *DECIDING, experiments=(experiments[0].id, experiments[-1].id)):
        by_id[row.experiment].append(row)
    undone_by = {row.undoes: row.id for row in store.undos(run.name)}
    return [
        entry_of(row, run.state, _deciding(row, by_id[row.id]), undone_by.get(row.id)) for row in experiments
    ]


def _deciding(row: ExperimentRow, measurements: Sequence[MeasurementRow]) -> list[Measured]:
    """Leave out the measurements of drafts that were repaired or redone."""
    return [measured(one) for one in measurements if one.tree in (row.tree, row.first_tree)]


def measured(row: MeasurementRow) -> Measured:
    return Measured(row.seed, row.value, row.seconds, row.purpose, row.slot, row.pairing)


def true_reason(outcome: str, reason: str, state: str) -> str:
    """Return an experiment's reason, unless it tells of work that no daemon is doing any more."""
    return CUT_OFF if outcome == Outcome.RUNNING and state not in ALIVE else reason


def entry_of(row: ExperimentRow, state: str, measurements: list[Measured], undone_by: int | None) -> LogEntry:
    return LogEntry(
        id=row.id,
        outcome=row.outcome,
        reason=true_reason(row.outcome, row.reason, state),
        hypothesis=row.hypothesis,
        value=row.value,
        gain=row.gain,
        gain_error=row.gain_error,
        commit=row.commit,
        parent=row.parent,
        route=row.route,
        method=row.method,
        simplification=row.simplification,
        proven_with=tuple(row.proven_with),
        note=row.note,
        builds_on=row.builds_on,
        risks=tuple(row.risks),
        retries=row.retries,
        undoes=row.undoes,
        undone_by=undone_by,
        numbers=row.numbers,
        members=row.members,
        measurements=tuple(replace(one, used=not row.seeds or one.seed in row.seeds) for one in measurements),
        seconds=row.seconds,
        usd=row.usd,
        started_at=moment(row.started_at),
        finished_at=moment(row.finished_at) if row.finished_at else None,
    )


def write_log(log: Sequence[LogEntry]) -> Sheet:
    sheet = Sheet()
    if log:
        tabulate(sheet, log)
    else:
        sheet.say("No experiments to show.")
    return sheet


def tabulate(sheet: Sheet, log: Sequence[LogEntry]) -> None:
    rows = [sheet.titles("id", "outcome", "value", "gain", "hypothesis"), *map(_row, log)]
    if sheet.width and sheet.width < 70:
        sheet.table([[*row[:3], row[4]] for row in rows], "><><")
    else:
        sheet.table(rows, "><>><")


def is_explained(entry: LogEntry | Line) -> bool:
    """Check whether a list of experiments gives this one's reason, since its figures do not tell its fate."""
    unusual = (
        entry.outcome != Outcome.KEPT and shown_outcome(entry.outcome, None, entry.reason) != entry.outcome
    )
    return bool(entry.hypothesis and entry.reason and (entry.value is None or unusual))


def _row(entry: LogEntry) -> Sequence[Cell]:
    return [
        str(entry.id),
        (entry.shown_outcome, OUTCOME_STYLES.get(entry.shown_outcome, "")),
        number(entry.value),
        gain(entry.gain),
        entry.labelled + (f" ({one_line(entry.reason)})" if is_explained(entry) else ""),
    ]
