"""Every change that can be made to the database. Each method is one transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import groupby
from typing import TypeVar

from sqlalchemy import Executable, bindparam
from sqlmodel import col, delete, insert, update

from ratchet.errors import SetupError
from ratchet.store.database import Bound
from ratchet.store.reads import Reads
from ratchet.store.rows import (
    AllowanceRow,
    ExperimentRow,
    NumberedRow,
    Part,
    Row,
    RunRow,
    SubmissionRow,
    SuggestionRow,
)
from ratchet.store.tables import (
    Call,
    Event,
    Experiment,
    Question,
    Run,
    Submission,
    Suggestion,
    Turn,
    table_of,
)

N = TypeVar("N", bound=NumberedRow)


class Store(Reads):
    """The database of one repository. Rows go in and come out as frozen values."""

    def add_run(self, run: RunRow, baseline: ExperimentRow) -> None:
        self._write(_insert(run), _insert(baseline))

    @contextmanager
    def importing(
        self, run: RunRow, parts: Sequence[Part], *more: tuple[RunRow, Sequence[Part]]
    ) -> Iterator[None]:
        """Add whole runs if the block ends well. Until then nobody else can write, so keep it short."""
        self._write(update(Run).where(col(Run.name) == "").values(why=""))  # waits out another's lock
        with self._transaction():
            for each, its_parts in ((run, parts), *more):
                self._add_run(each, its_parts)
            yield

    def _add_run(self, run: RunRow, parts: Sequence[Part]) -> None:
        if any(other.name == run.name for other in self.runs()):
            raise SetupError(f"The run {run.name} exists already. Nothing was imported.")
        self._execute(_insert(run))
        for kind, rows in groupby(parts, type):
            fresh_ids = {"id"} if issubclass(kind, NumberedRow) else None
            values = [row.model_dump(exclude=fresh_ids) | {"run": run.name} for row in rows]
            self._connection.execute(insert(table_of(kind)), values)

    def drop_run(self, run: str) -> None:
        self._write(delete(Run).where(col(Run.name) == run))

    def add(self, row: N, *, durable: bool = True) -> N:
        """Add a row, and return it with its id."""
        return row.changed(id=self._write(_insert(row), durable=durable))

    def save(self, *rows: RunRow | ExperimentRow | AllowanceRow, durable: bool = True) -> None:
        """Overwrite these rows. Raises StoreError for an experiment that was finished before."""
        self._write(*map(_overwrite, rows), durable=durable)

    def begin_experiment(
        self, row: ExperimentRow, suggestion: int | None, submission: SubmissionRow | None = None
    ) -> None:
        """Add an experiment, with the suggestion or submission that it takes up."""
        taken = update(Suggestion).where(col(Suggestion.id) == suggestion).values(experiment=row.id)
        statements: list[Executable | Bound] = [_insert(row), *([taken] if suggestion else [])]
        if submission:  # stored anew, since its sender may have withdrawn it a moment ago
            begun = submission.changed(id=None, experiment=row.id)
            statements += [_withdraw(submission), _insert(begun)]
        self._write(*statements, durable=False)

    def withdraw_submission(self, row: SubmissionRow) -> None:
        """Take a submission out of the queue, unless an experiment has taken it up."""
        self._write(_withdraw(row))

    def drop_queued_submissions(self) -> None:
        self._write(delete(Submission).where(col(Submission.experiment).is_(None)))

    def interrupt_experiment(self, row: ExperimentRow) -> None:
        """Save an interrupted experiment, and put its suggestion back in the queue."""
        own = (col(Suggestion.run) == row.run, col(Suggestion.experiment) == row.id)
        self._write(_overwrite(row), update(Suggestion).where(*own).values(experiment=None))

    def forget_experiment(self, row: ExperimentRow) -> None:
        """Delete an experiment that never got a proposal, and put its suggestion back in the queue."""
        own = (col(Suggestion.run) == row.run, col(Suggestion.experiment) == row.id)
        self._write(
            update(Suggestion).where(*own).values(experiment=None),
            *(
                delete(kind).where(col(kind.run) == row.run, col(kind.experiment) == row.id)
                for kind in (Turn, Call)
            ),
            update(Event)
            .where(col(Event.run) == row.run, col(Event.experiment) == row.id)
            .values(experiment=None),
            delete(Experiment).where(col(Experiment.run) == row.run, col(Experiment.id) == row.id),
        )

    def close_submission(self, row: SubmissionRow, experiment: int) -> None:
        """Take a submission out of the queue, since this experiment has answered it."""
        self._write(_withdraw(row), _insert(row.changed(id=None, experiment=experiment)))

    def withdraw_suggestion(self, row: SuggestionRow) -> None:
        """Delete a suggestion, unless an experiment has taken it up."""
        self._write(
            delete(Suggestion).where(col(Suggestion.id) == row.id, col(Suggestion.experiment).is_(None))
        )

    def adopt_suggestions(self, run: str) -> None:
        """Move the queued suggestions of every run to this one. What they build on stays behind, with its run."""
        queued = (col(Suggestion.experiment).is_(None), col(Suggestion.run) != run)
        self._write(update(Suggestion).where(*queued).values(run=run, builds_on=None))

    def answer(self, questions: Sequence[int | None], answer: str, reply: str = "") -> None:
        """Answer those of these questions that are still open."""
        still_open = (col(Question.id).in_(questions), col(Question.answer).is_(None))
        self._write(update(Question).where(*still_open).values(answer=answer, reply=reply))


def _withdraw(row: SubmissionRow) -> Executable:
    return delete(Submission).where(col(Submission.at) == row.at, col(Submission.experiment).is_(None))


def _insert(row: Row) -> Bound:
    return Bound(_insert_into(type(row)), dict(vars(row)))


def _overwrite(row: Row) -> Bound:
    values = dict(vars(row))
    keys = {f"key_{key.name}": values.pop(key.name) for key in table_of(type(row)).primary_key}
    return Bound(_update_by_key(type(row)), values | keys)


# Building a statement takes longer than running it, so those for whole rows are built once.
@cache
def _insert_into(kind: type[Row]) -> Executable:
    return insert(table_of(kind))


@cache
def _update_by_key(kind: type[Row]) -> Executable:
    table = table_of(kind)
    return update(table).where(*(key == bindparam(f"key_{key.name}") for key in table.primary_key))
