"""The tables that hold the rows. Only this package uses them; everything else sees the frozen rows."""

from typing import Any

from sqlalchemy import Index, Table
from sqlmodel import SQLModel

from ratchet.store import rows


class Run(rows.RunRow, table=True):
    pass


class Allowance(rows.AllowanceRow, table=True):
    pass


class Experiment(rows.ExperimentRow, table=True):
    __table_args__ = (
        Index("ix_experiment_tree", "run", "tree"),
        Index("ix_experiment_outcome", "run", "outcome"),
        Index("ix_experiment_finished", "run", "finished_at"),
    )


class Measurement(rows.MeasurementRow, table=True):
    __table_args__ = (Index("ix_measurement_experiment", "run", "experiment"),)


class Verification(rows.VerificationRow, table=True):
    pass


class Event(rows.EventRow, table=True):
    pass


class Call(rows.CallRow, table=True):
    pass


class Turn(rows.TurnRow, table=True):
    pass


class Document(rows.DocumentRow, table=True):
    pass


class Question(rows.QuestionRow, table=True):
    pass


class Suggestion(rows.SuggestionRow, table=True):
    pass


class Submission(rows.SubmissionRow, table=True):
    pass


# The kinds of row that belong to a run.
PARTS: tuple[Any, ...] = (
    rows.AllowanceRow,
    rows.ExperimentRow,
    rows.MeasurementRow,
    rows.VerificationRow,
    rows.EventRow,
    rows.CallRow,
    rows.TurnRow,
    rows.DocumentRow,
    rows.QuestionRow,
    rows.SuggestionRow,
)


def table_of(kind: type[rows.Row]) -> Table:
    """Return the table that holds rows of this kind: `event` for EventRow."""
    return SQLModel.metadata.tables[kind.__name__.removesuffix("Row").lower()]
