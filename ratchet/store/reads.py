"""Every question that can be asked of the database. Lists are in order of id, unless a method says otherwise."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import literal, select
from sqlmodel import col, func

from ratchet.errors import SetupError
from ratchet.records import COMPLETED, Curves, Outcome, Route
from ratchet.store.database import NO_RUN, Database
from ratchet.store.rows import (
    AllowanceRow,
    CallRow,
    DocumentRow,
    EventRow,
    ExperimentRow,
    MeasurementRow,
    Part,
    QuestionRow,
    Row,
    RunRow,
    SubmissionRow,
    SuggestionRow,
    TurnRow,
    VerificationRow,
)
from ratchet.store.tables import (
    PARTS,
    Call,
    Document,
    Event,
    Experiment,
    Measurement,
    Question,
    Run,
    Submission,
    Suggestion,
    Turn,
    Verification,
    table_of,
)

R = TypeVar("R", bound=Row)

# Every experiment asks for these, and most runs have none.
_OFTEN_ABSENT = (QuestionRow, SubmissionRow, SuggestionRow)


class Total(NamedTuple):
    """How many experiments had one outcome, and what they cost. The cost is None if a part is unknown."""

    experiments: int
    usd: float | None


@dataclass(frozen=True)
class Step:
    """The baseline or a keep, when it became the best."""

    id: int
    value: float
    commit: str | None
    outcome: str
    gain: float | None = None
    simplification: bool = False
    tree: str | None = None


class Line(NamedTuple):
    """An experiment in brief, as a table or a chart needs it."""

    id: int
    outcome: str
    value: float | None
    gain: float | None
    undoes: int | None
    hypothesis: str
    reason: str
    route: str | None
    seconds: float

    @property
    def title(self) -> str:
        return self.hypothesis or self.reason


class Reads(Database):
    # Runs

    def runs(self) -> list[RunRow]:
        """Return all runs, the oldest start first, so that the current run is the last."""
        return self._load(RunRow, _select(RunRow).order_by(col(Run.started_at)))

    def run(self, name: str | None = None) -> RunRow:
        """Return the run with this name or branch, or else the current run."""
        if not (runs := self.runs()):
            raise SetupError(NO_RUN)
        for run in reversed(runs):
            if name in (None, run.name, run.branch):
                return run
        raise SetupError(f"There is no run named {name!r}. `ratchet runs` lists them.")

    def parts(self, run: str) -> list[Part]:
        """Return every row that belongs to the run."""
        return [row for kind in PARTS for row in self._rows(kind, run)]

    def allowances(self, run: str) -> list[AllowanceRow]:
        return self._rows(AllowanceRow, run)

    def latest_allowance(self, run: str) -> AllowanceRow | None:
        return self._latest(AllowanceRow, run)

    # Experiments

    def experiment(self, run: str, id: int) -> ExperimentRow | None:
        return self._latest(ExperimentRow, run, Experiment.id == id) if id < 2**63 else None

    def experiments(self, run: str, *outcomes: Outcome, last: int | None = None) -> list[ExperimentRow]:
        """Return the experiments with one of these outcomes, or all. `last` keeps only the latest few."""
        return self._rows(ExperimentRow, run, col(Experiment.outcome).in_(outcomes or Outcome), last=last)

    def lines(self, run: str) -> list[Line]:
        query = select(*(table_of(ExperimentRow).c[name] for name in Line._fields))
        return list(
            map(Line._make, self._read(query.where(col(Experiment.run) == run).order_by(col(Experiment.id))))
        )

    def numbers(self, run: str) -> dict[int, dict[str, float]]:
        """Return, for each experiment, the numbers that were recorded beside its metric."""
        query = select(col(Experiment.id), col(Experiment.numbers)).where(col(Experiment.run) == run)
        return {found.id: found.numbers for found in self._read(query)}

    def experiments_with_ids(self, run: str, ids: Collection[int]) -> list[ExperimentRow]:
        return self._rows(ExperimentRow, run, col(Experiment.id).in_(ids)) if ids else []

    def last_experiment_id(self, run: str) -> int:
        return self._read_sql("SELECT max(id) FROM experiment WHERE run = ?", run)[0][0] or 0

    def baseline(self, run: str) -> ExperimentRow | None:
        """Return the baseline, once it has been measured."""
        return next(iter(self.experiments(run, Outcome.BASELINE)), None)

    def keeps(self, run: RunRow) -> list[ExperimentRow]:
        """Return the keeps in the order of the branch, which with several slots is not that of the ids."""
        children = {row.parent: row for row in self.experiments(run.name, Outcome.KEPT)}
        keeps: list[ExperimentRow] = []
        while row := children.pop(keeps[-1].commit if keeps else run.base, None):
            keeps.append(row)
        return keeps

    def promising(self, run: str) -> list[ExperimentRow]:
        """Return the promising changes in the order of the head."""
        return sorted(self.experiments(run, Outcome.PROMISING), key=lambda row: row.finished_at or 0.0)

    def bests(self, run: RunRow) -> list[Step]:
        """Return the baseline and the keeps that have a value, in the order in which each became the best."""
        query = select(*(table_of(ExperimentRow).c[field.name] for field in fields(Step))).where(
            col(Experiment.run) == run.name, col(Experiment.outcome).in_((Outcome.BASELINE, Outcome.KEPT))
        )
        order = (col(Experiment.outcome), col(Experiment.finished_at)) if run.base else ()
        steps = (Step(*found) for found in self._read(query.order_by(*order, col(Experiment.id))))
        return [step for step in steps if step.value is not None]

    def experiment_with_commit(self, run: str, commit: str) -> ExperimentRow | None:
        return self._latest(ExperimentRow, run, Experiment.commit == commit)

    def experiments_with_tree(self, run: str, tree: str) -> list[ExperimentRow]:
        return self._rows(ExperimentRow, run, Experiment.tree == tree)

    def finished_ids(self, run: str, outcomes: Collection[Outcome], last: int, after: float = 0) -> list[int]:
        """Return the ids of the `last` experiments to finish with these outcomes, in order of finishing."""
        sql = f"SELECT id {_finished_after(outcomes)} ORDER BY finished_at DESC LIMIT ?"
        return [id for (id,) in reversed(self._read_sql(sql, run, after, last))]

    def last_finished_at(self, run: str) -> float:
        query = select(func.max(Experiment.finished_at)).where(col(Experiment.run) == run)
        return self._read(query)[0][0] or 0.0

    def routes_since(self, run: str, after: float) -> dict[Route | None, int]:
        """Count the experiments that were completed after this time, by their route."""
        found = self._read_sql(
            f"SELECT route, count(*) {_finished_after(COMPLETED)} GROUP BY route", run, after
        )
        return {route and Route(route): count for route, count in found}

    def totals(self, run: str) -> dict[str, Total]:
        """Return the number and the cost of the run's experiments, by outcome."""
        usd = col(Experiment.usd)
        query = select(col(Experiment.outcome), func.count(), func.count(usd), func.total(usd))
        found = self._read(query.where(col(Experiment.run) == run).group_by(Experiment.outcome))
        return {
            outcome: Total(count, spent if priced == count else None)
            for outcome, count, priced, spent in found
        }

    # Measurements

    def measurements(
        self, run: str, *purposes: str, experiments: tuple[int, int] | None = None
    ) -> list[MeasurementRow]:
        """Return the measurements with one of these purposes, or all. `experiments` is a first and a last id.

        Their curves, which are large, are left out.
        """
        where: list[Any] = [col(Measurement.purpose).in_(purposes)] if purposes else []
        if experiments:
            where.append(col(Measurement.experiment).between(*experiments))
        # Sorted here, since an ORDER BY would keep SQLite from using the index on experiments.
        columns = (column for column in table_of(MeasurementRow).columns if column.name != "curves")
        query = select(*columns).where(col(Measurement.run) == run, *where)
        found = (MeasurementRow.model_construct(**row._asdict(), curves={}) for row in self._read(query))
        return sorted(found, key=lambda row: row.id or 0)

    def curves(self, experiment: ExperimentRow) -> Curves:
        """Return the curves of the latest measurement of an experiment's last change that has any."""
        query = select(col(Measurement.id), col(Measurement.curves)).where(
            col(Measurement.run) == experiment.run,
            col(Measurement.experiment) == experiment.id,
            col(Measurement.tree).in_((experiment.tree, experiment.first_tree)),
        )
        found: dict[int, Curves] = {id: curves for id, curves in self._read(query) if curves}
        return found[max(found)] if found else {}

    def has_value(self, run: str) -> bool:
        """Check whether any measurement of the run gave a value."""
        return self._latest(MeasurementRow, run, col(Measurement.value).is_not(None)) is not None

    def time_in(self, kind: type[MeasurementRow | CallRow], run: str) -> tuple[int, float]:
        """Return how many measurements or calls the run made, and the seconds that they took."""
        table = table_of(kind)
        count, seconds = self._read(
            select(func.count(), func.total(table.c.seconds)).where(table.c.run == run)
        )[0]
        return count, seconds

    def latest_verification(self, run: str, split: str) -> VerificationRow | None:
        """Return the latest verification of the whole gain on this split."""
        whole = (~col(Verification.each), Verification.against == 0)
        return self._latest(VerificationRow, run, Verification.split == split, *whole)

    def verifications_of_each_keep(self, run: str) -> list[VerificationRow]:
        return self._rows(VerificationRow, run, col(Verification.each))

    # What happened, and what agents did

    def events(self, run: str, experiment: int, last: int) -> list[EventRow]:
        return self._rows(EventRow, run, Event.experiment == experiment, last=last)

    def latest_event(self, run: str, kind: str) -> EventRow | None:
        return self._latest(EventRow, run, Event.kind == kind)

    def calls(self, run: str, experiment: int) -> list[CallRow]:
        return self._rows(CallRow, run, Call.experiment == experiment)

    def command_has_worked(self, run: str, digest: str) -> bool:
        """Check whether a launch of the agent's command with this digest has succeeded in the run."""
        return self._latest(CallRow, run, Call.working_command == digest) is not None

    def turns(self, run: str, experiment: int) -> list[TurnRow]:
        return self._rows(TurnRow, run, Turn.experiment == experiment)

    def turns_without_text(self, run: str) -> list[TurnRow]:
        """Return all turns of the run, with their long prompts and answers left empty."""
        columns = (
            literal("").label(column.name) if column.name in ("prompt", "answer") else column
            for column in table_of(TurnRow).columns
        )
        return self._load(TurnRow, select(*columns).where(col(Turn.run) == run).order_by(col(Turn.id)))

    def latest_document(
        self, run: str, kind: str, *, by_person: bool | None = None, before: int | None = None
    ) -> DocumentRow | None:
        where: list[Any] = [Document.kind == kind]
        if by_person is not None:
            where.append(Document.by_person == by_person)
        if before is not None:
            where.append(col(Document.id) < before)
        return self._latest(DocumentRow, run, *where)

    def documents_by_person(self, run: str, kind: str) -> list[DocumentRow]:
        return self._rows(DocumentRow, run, Document.kind == kind, col(Document.by_person))

    # What a person was asked, and said

    def questions(self, run: str, experiment: int) -> list[QuestionRow]:
        return self._rows(QuestionRow, run, Question.experiment == experiment)

    def open_questions(self, run: str) -> list[QuestionRow]:
        return self._rows(QuestionRow, run, col(Question.answer).is_(None))

    def approvals(self, run: str) -> list[QuestionRow]:
        """Return every request for approval, answered or not."""
        return self._rows(QuestionRow, run, col(Question.approval))

    def latest_approval(self, run: str, experiment: int) -> QuestionRow | None:
        """Return the request that counts. A change that was redone is asked about again."""
        return self._latest(QuestionRow, run, Question.experiment == experiment, col(Question.approval))

    def corrections(self, run: str, last: int) -> list[QuestionRow]:
        """Return the latest questions that a person rejected or replied to."""
        said = (col(Question.answer) == "rejected") | (col(Question.reply) != "")
        return self._rows(QuestionRow, run, said, last=last)

    def queued_suggestions(self, run: str) -> list[SuggestionRow]:
        return self._rows(SuggestionRow, run, col(Suggestion.experiment).is_(None))

    def suggestion_for(self, run: str, experiment: int) -> SuggestionRow | None:
        return self._latest(SuggestionRow, run, Suggestion.experiment == experiment)

    def queued_submissions(self, run: str) -> list[SubmissionRow]:
        return self._rows(SubmissionRow, run, col(Submission.experiment).is_(None))

    def submission_for(self, run: str, experiment: int) -> SubmissionRow | None:
        return self._latest(SubmissionRow, run, Submission.experiment == experiment)

    def reread_submission(self, row: SubmissionRow) -> SubmissionRow | None:
        """Return a submission as it is now. Its time identifies it, since the id of a deleted row is used again."""
        return self._latest(SubmissionRow, row.run, Submission.at == row.at)

    def undos(self, run: str) -> list[ExperimentRow]:
        """Return the experiments that took a keep out."""
        sql = "SELECT id FROM experiment WHERE run = ? AND outcome = ? AND undoes IS NOT NULL"
        return self.experiments_with_ids(run, [id for (id,) in self._read_sql(sql, run, Outcome.KEPT)])

    def taken_out(self, run: str) -> list[ExperimentRow]:
        """Return the keeps and the promising changes that a person took out, and has not brought back by a retry."""
        sql = (
            "SELECT undoes FROM experiment WHERE run = ?1 AND outcome = 'kept' AND undoes IS NOT NULL "
            "UNION SELECT id FROM experiment WHERE run = ?1 AND outcome = 'dropped' AND taken_out "
            "EXCEPT SELECT retries FROM experiment WHERE run = ?1 AND outcome IN ('kept', 'promising')"
        )
        return self.experiments_with_ids(run, [id for (id,) in self._read_sql(sql, run)])

    def _rows(self, kind: type[R], run: str, *where: Any, last: int | None = None) -> list[R]:
        table = table_of(kind)
        if kind in _OFTEN_ABSENT and not self._read_sql(f"SELECT 1 FROM {table} WHERE run = ? LIMIT 1", run):
            return []
        # For all the rows, the sum keeps SQLite from walking the whole run by id where an index would find them.
        order = table.c.id + 0 if last is None else table.c.id
        query = _select(kind).where(table.c.run == run, *where).order_by(order.desc()).limit(last)
        return self._load(kind, query)[::-1]

    def _latest(self, kind: type[R], run: str, *where: Any) -> R | None:
        return next(iter(self._rows(kind, run, *where, last=1)), None)

    def _load(self, kind: type[R], query: Any) -> list[R]:
        return [kind.model_construct(**found._asdict()) for found in self._read(query)]


def _finished_after(outcomes: Collection[Outcome]) -> str:
    """Return the SQL for a run's experiments that ended after some time. The run and the time are its parameters."""
    listed = ", ".join(f"'{outcome}'" for outcome in outcomes)
    # The plus keeps SQLite from choosing the index on outcomes, and then sorting them all.
    return f"FROM experiment WHERE run = ? AND finished_at > ? AND +outcome IN ({listed})"


def _select(kind: type[Row]) -> Any:
    return select(table_of(kind))
