"""Is the run alive, what is it doing, how much better is it, is that real, what did it cost, does it need me."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from typing import cast

from ratchet import lock
from ratchet.judge.gains import gain_of
from ratchet.project import Project
from ratchet.records import ExampleSet, Goal, Holds, Outcome, SlotState, Timing
from ratchet.store import Step, Store
from ratchet.store.rows import AllowanceRow, RunRow, VerificationRow
from ratchet.views.inbox import Asked, open_questions
from ratchet.views.log import LogEntry, entries
from ratchet.views.runs import ALIVE, SPLITS, Standing, as_it_stands, read_standing, staircase
from ratchet.views.wording import moment

LATEST = 8
TREND = 60


@dataclass(frozen=True)
class Doing:
    id: int
    outcome: str
    reason: str
    hypothesis: str


@dataclass(frozen=True)
class Verified:
    experiment: int
    against: int
    split: str
    before: float
    after: float
    gain: float
    gain_error: float
    holds: bool
    clear: bool
    summary: str
    verdict: str  # holds, does not hold, or cannot tell
    pairs: int
    failures: int  # evaluations of the keep that gave no value
    base_failures: int

    @property
    def words(self) -> str:
        if self.verdict == Holds.CANNOT_TELL:
            return f"Cannot tell whether the gain holds. {self.summary}"
        return self.summary if self.holds else f"THE GAIN DOES NOT HOLD. {self.summary}"

    @property
    def style(self) -> str:
        return "bold red" if not self.holds else "green" if self.clear else "yellow"


@dataclass(frozen=True)
class Unproven:
    """The promising changes. Their figures chose them, and so flatter them."""

    experiments: tuple[int, ...]
    value: float  # with all of them
    gain: float  # over the best


@dataclass(frozen=True)
class BudgetUse:
    experiments: int | None
    seconds: float | None
    deadline: datetime | None
    usd: float | None
    spent_experiments: int
    spent_seconds: float
    spent_usd: float


@dataclass(frozen=True)
class Status(Standing):
    request: str | None
    activity: str
    doing: tuple[Doing, ...]
    slots: tuple[SlotState, ...]  # of `evaluate.launch`, while the daemon is alive
    agent: str
    protection: str
    sandbox: str
    noise: float | None
    pairing: Timing | None  # None unless times are compared in pairs
    promising: Unproven | None
    verified: tuple[Verified, ...]  # of the present best only
    unverified: str | None  # why the latest verification broke off
    weaknesses: tuple[str, ...]
    only_on: str | None  # "this data" or "these seeds", if the gain could not be tested beyond that
    varied_seeds: tuple[str, ...]  # that the code fixes, and ratchet varies
    fixed_seeds: dict[str, str]  # that stay as written, each with the reason
    examples: ExampleSet | None
    budget: BudgetUse | None
    needs_you: bool
    warnings: tuple[str, ...]
    questions: tuple[Asked, ...]
    guard: str | None
    guard_at: datetime | None
    outputs: str | None
    memory: str | None
    trend: tuple[float, ...]  # the best so far, at even steps through the experiments
    latest: tuple[LogEntry, ...]


def read_status(project: Project, name: str | None) -> Status:
    with Store(project.database) as store:
        return status_of(project, store, store.run(name))


def status_of(project: Project, store: Store, run: RunRow) -> Status:
    run = as_it_stands(project, store, run)
    state, steps = run.state, staircase(store, run)
    standing = read_standing(store, run, steps)
    alive, folder = state in ALIVE, project.folder(run.name)
    warnings = (*filter(None, [project.needs(run.name) if alive else None]), *run.warnings.values())
    in_flight = store.experiments(run.name, Outcome.RUNNING, Outcome.WAITING) if alive else []
    finished = store.experiments(run.name, *set(Outcome) - {Outcome.RUNNING, Outcome.WAITING}, last=LATEST)
    checks = _verified(store, run.name, standing.best_experiment)
    refuted = any(not check.holds for check in checks)
    questions = open_questions(store, run.name)
    guard = store.latest_event(run.name, "guard")
    outputs = folder.outputs(steps[-1].id) if steps else None
    return Status(
        **vars(standing),
        request=lock.request(project.git_dir) if alive else None,
        activity=run.activity if alive else "",
        doing=tuple(Doing(row.id, row.outcome, row.reason, row.hypothesis) for row in in_flight),
        slots=tuple(SlotState(**state) for state in run.slots if alive),
        agent=run.agent,
        protection=run.protection,
        sandbox=run.sandbox,
        noise=run.noise,
        pairing=run.timing,
        promising=_promising(store, run, standing.best),
        verified=checks,
        unverified=run.warnings.get("verify"),
        weaknesses=tuple(run.weaknesses.values()),
        only_on=run.only_on or None,
        varied_seeds=tuple(run.seeds.get("varied", ())),
        fixed_seeds=run.seeds.get("fixed", {}),
        examples=ExampleSet(**run.examples) if run.examples else None,
        budget=_budget(store.latest_allowance(run.name)),
        needs_you=bool(questions or warnings or refuted or state in ("blocked", "dead")),
        warnings=warnings,
        questions=questions,
        guard=guard.message if guard else None,
        guard_at=moment(guard.at) if guard else None,
        outputs=str(outputs) if outputs and outputs.exists() else None,
        memory=str(folder.memory) if folder.memory.exists() else None,
        trend=_trend(steps, finished[-1].id) if steps and finished else (),
        latest=tuple(entries(store, run, finished)),
    )


def doubts(status: Status) -> list[str]:
    """What the latest verification holds against the gain."""
    return [*(one.words for one in status.verified if not one.holds), *filter(None, [status.unverified])]


def verified(row: VerificationRow) -> Verified:
    return Verified(**row.model_dump(exclude={"id", "run", "at", "each"}))


def _promising(store: Store, run: RunRow, best: float | None) -> Unproven | None:
    if not (rows := store.promising(run.name)):
        return None
    value = rows[-1].value or 0.0
    return Unproven(tuple(row.id for row in rows), value, gain_of(best or 0.0, value, cast(Goal, run.goal)))


def _verified(store: Store, run: str, best: int | None) -> tuple[Verified, ...]:
    rows = (store.latest_verification(run, split) for split in SPLITS)
    return tuple(verified(row) for row in rows if row and row.experiment == best)


def _budget(row: AllowanceRow | None) -> BudgetUse | None:
    if row is None:
        return None
    deadline = moment(row.deadline) if row.deadline else None
    spent = row.spent_experiments, row.spent_seconds, row.spent_usd
    return BudgetUse(row.experiments, row.seconds, deadline, row.usd, *spent)


def _trend(steps: list[Step], last: int) -> tuple[float, ...]:
    reached = list(accumulate((step.id for step in steps), max))
    first, span = reached[0], max(last, reached[-1]) - reached[0]
    count = min(span + 1, TREND)
    places = (first + span * at // max(count - 1, 1) for at in range(count))
    return tuple(steps[bisect_right(reached, place) - 1].value for place in places)
