"""Writes what happens in a run to the database, and tells whoever is listening."""

import hashlib
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any, Protocol

from sqlmodel import col

from ratchet import records
from ratchet.daemon.budget import Budget
from ratchet.project import RunFolder
from ratchet.records import Outcome
from ratchet.store import Store
from ratchet.store.tables import Call, Document, Event, Experiment, Question, Run, Turn
from ratchet.text import one_line, plain

_TURN_TEXT = 200_000


class Listener(Protocol):
    def say(self, message: str, *, loud: bool = False) -> None: ...

    def doing(self, key: object, activity: str | None) -> None: ...

    def finished(self, run: Run, experiment: Experiment) -> None: ...


class Journal:
    def __init__(self, store: Store, run: Run, folder: RunFolder, budget: Budget, listener: Listener) -> None:
        self.store, self.run, self.folder, self.listener = store, run, folder, listener
        self.on_question: Callable[[Question], None] = lambda _: None
        self.on_keep: Callable[[Experiment], None] = lambda _: None
        self._budget = budget

    def doing(self, row: Experiment | None, activity: str, *, waiting: bool = False) -> None:
        """Without a row it is the run's own activity, and an empty one clears it."""
        with self.store.unhurried():
            self._show(row, one_line(activity), waiting)

    def _show(self, row: Experiment | None, activity: str, waiting: bool) -> None:
        if row is None:
            self.store.update(self.run, activity=activity)
            self.listener.doing(None, activity or None)
        elif row.finished_at is None:
            self.store.update(row, reason=activity, outcome=Outcome.WAITING if waiting else Outcome.RUNNING)
            self.listener.doing(
                row.id, f"#{row.id} {activity}" + f": {row.hypothesis}" * bool(row.hypothesis)
            )

    def finish(self, row: Experiment, outcome: Outcome, reason: str, **fields: Any) -> None:
        """The outcome and its charge to the budget are one transaction."""
        if outcome not in (Outcome.BASELINE, Outcome.INTERRUPTED):
            self._budget.tally().spent_experiments += 1
        self.store.update(
            row, outcome=outcome, reason=one_line(reason, 600), finished_at=time.time(), **fields
        )
        self.listener.doing(row.id, None)
        self.listener.finished(self.run, row)

    def event(self, kind: str, message: str, experiment: int | None = None, *, loud: bool = False) -> None:
        self.store.save(Event(run=self.run.name, kind=kind, message=plain(message), experiment=experiment))
        self.listener.say(message if experiment is None else f"#{experiment}: {message}", loud=loud)

    def warn(self, kind: str, message: str | None) -> None:
        """Shows a trouble in `status` until it is cleared with None."""
        if self.run.warnings.get(kind) != message:
            others = {key: text for key, text in self.run.warnings.items() if key != kind}
            self.store.update(self.run, warnings=others | ({kind: message} if message else {}))
            if message:
                self.event("warning", message, loud=True)

    def ask(self, experiment: int, text: str, *, approval: bool = False, **details: Any) -> None:
        question = Question(
            run=self.run.name, experiment=experiment, approval=approval, text=plain(text), **details
        )
        self.store.save(question)
        self.event("question", f"needs you: {one_line(text)} See `ratchet inbox`.", experiment, loud=True)
        self.on_question(question)

    def record(self, row: Experiment, record: records.Call | records.Turn | records.Event) -> None:
        if isinstance(record, records.Call):
            self.charge(row, record.usd)
            with nullcontext() if record.usd else self.store.unhurried():
                self.store.save(Call(run=row.run, experiment=row.id, **asdict(record)), row)
        elif isinstance(record, records.Turn):
            texts = {name: plain(getattr(record, name))[:_TURN_TEXT] for name in ("prompt", "answer")}
            fields: dict[str, Any] = (
                asdict(record) | texts | {"disagreement": record.disagreement and plain(record.disagreement)}
            )
            with self.store.unhurried():
                self.store.save(Turn(run=row.run, experiment=row.id, **fields))
        elif record.kind == "question":
            self.ask(row.id, record.message)
        else:
            self.event(record.kind, record.message, row.id)

    def charge(self, row: Experiment, usd: float | None) -> None:
        """It is saved with the next write."""
        row.usd = None if usd is None or row.usd is None else row.usd + usd
        self._budget.tally()

    def document(self, kind: str, text: str, *, by_person: bool) -> str:
        """Stores a version of the method or the memory unless it is the latest, and returns its digest."""
        digest = hashlib.sha256(text.encode()).hexdigest()[:12]
        latest = self.store.latest(Document, self.run.name, col(Document.kind) == kind)
        if latest is None or latest.digest != digest:
            self.store.save(
                Document(run=self.run.name, kind=kind, digest=digest, by_person=by_person, text=text)
            )
        return digest

    def write_log(self, experiment: int, text: str) -> None:
        path = self.folder.log(experiment)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
