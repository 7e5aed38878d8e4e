"""Writes what happens in a run to the database, and tells whoever is listening."""

import hashlib
import threading
import time
from collections.abc import Mapping
from typing import Any

from ratchet.project import RunFolder
from ratchet.records import COMPLETED, Outcome, Route
from ratchet.services.budget import Budget
from ratchet.services.listener import Listener
from ratchet.services.notify import Notifier
from ratchet.store import Store
from ratchet.store.rows import DocumentRow, EventRow, ExperimentRow, QuestionRow, RunRow, SubmissionRow
from ratchet.text import one_line, plain


class Journal:
    """Writes the run's row and its experiments' rows, which nothing else does.

    It keeps the open ones in memory, which are unfinished or promising, and changes them there only
    after the database has taken the change.
    Every write survives `kill -9`. A `durable` one is slower, and also survives a power cut.
    """

    def __init__(
        self,
        store: Store,
        run: RunRow,
        folder: RunFolder,
        budget: Budget,
        listener: Listener,
        notifier: Notifier,
    ) -> None:
        self.folder = folder
        self._store, self._run, self._budget = store, run, budget
        self._listener, self._notifier = listener, notifier
        self._lock = threading.RLock()
        rows = store.experiments(run.name, Outcome.RUNNING, Outcome.WAITING, Outcome.PROMISING)
        self._open = {row.id: row for row in rows}
        self._last_finished_at = store.last_finished_at(run.name)
        if (baseline := store.experiment(run.name, 0)) and baseline.outcome != Outcome.BASELINE:
            self._open[0] = baseline
        elif baseline:
            for row in (baseline, *store.keeps(run)[-1:]):
                notifier.note_best(row)

    # The run

    @property
    def run(self) -> RunRow:
        return self._run

    def update_run(self, *, durable: bool = True, **fields: Any) -> None:
        """Change the run's row, and store what the budget has spent beside it."""
        with self._lock:
            self._save(run=self._run.changed(**fields), durable=durable)

    def end_run(self, state: str, why: str, *, budget_used_up: bool) -> None:
        """Record how the run ended. Unless its budget is used up, the next `ratchet run` resumes what is left."""
        with self._lock:
            run = self._run.changed(state=state, why=why, activity="", updated_at=time.time())
            self._notifier.note_run(run)
            self._listener.doing(None, None)
            self._store.save(run, self._budget.tally().changed(finished=budget_used_up))
            self._run = run
            self._store.add(EventRow(run=run.name, kind="end", message=why))

    def warn(self, kind: str, message: str | None, *, notify: bool = False) -> None:
        """Show a trouble in `status`, until it is cleared with None. With `notify`, also send a `stuck` notice."""
        with self._lock:
            if self._run.warnings.get(kind) != message:
                others = {key: text for key, text in self._run.warnings.items() if key != kind}
                self.update_run(warnings=others | ({kind: message} if message else {}))
                if message:
                    self.event("warning", message, loud=True)
                if message and notify:
                    self._notifier.send("stuck", message)

    # Its experiments

    def unfinished(self) -> list[ExperimentRow]:
        """Return the experiments that are in flight or parked, without the baseline."""
        with self._lock:
            return [row for row in self._open.values() if row.id and self.is_unfinished(row.id)]

    def experiments_left_to_start(self) -> float:
        """Return how many more experiments the budget allows, beyond the unfinished ones."""
        with self._lock:
            return self._budget.experiments_left() - sum(
                row.route != Route.PERSON for row in self.unfinished()
            )

    def is_unfinished(self, id: int) -> bool:
        return (row := self._open.get(id)) is not None and row.outcome != Outcome.PROMISING

    def is_open(self, id: int) -> bool:
        return id in self._open

    def row(self, id: int) -> ExperimentRow:
        """Return an open experiment as it stands now."""
        return self._open[id]

    def begin(
        self, row: ExperimentRow, suggestion: int | None = None, submission: SubmissionRow | None = None
    ) -> None:
        """Add an experiment. It takes its suggestion or its submission out of their queue."""
        with self._lock:
            self._store.begin_experiment(row, suggestion, submission)
            self._open[row.id] = row

    def update(self, id: int, *, durable: bool = False, **fields: Any) -> None:
        """Change an unfinished experiment."""
        with self._lock:
            row = self._open[id].changed(**fields)
            self._store.save(row, durable=durable)
            self._open[id] = row

    def show(self, id: int | None, activity: str, *, waiting: bool = False) -> None:
        """Say in `status` what an experiment is doing, or with None, what the run itself is doing."""
        activity = one_line(activity)
        if id is None:
            self.update_run(activity=activity, durable=False)
            self._listener.doing(None, activity or None)
        else:
            self.update(id, reason=activity, outcome=Outcome.WAITING if waiting else Outcome.RUNNING)
            self._listener.doing(id, ": ".join(filter(None, (f"#{id} {activity}", self.row(id).hypothesis))))

    def charge(self, id: int, *, usd: float | None = 0.0, seconds: float = 0.0) -> None:
        """Charge the budget and the experiment, or the run if the experiment is finished. None is an unknown cost."""
        self._budget.spend(usd or 0.0)
        with self._lock:
            if row := self._open.get(id):
                row = row.changed(usd=_sum(row.usd, usd), seconds=row.seconds + seconds)
                self._save(row, durable=bool(usd))
            elif usd != 0:
                self._save(run=self._run.changed(background_usd=_sum(self._run.background_usd, usd)))

    def park(self, id: int, reason: str) -> None:
        """Set an experiment aside in the database. It holds nothing until the queue hands it out again."""
        self.update(id, outcome=Outcome.WAITING, reason=reason, durable=True)
        self._listener.doing(id, None)

    def finish(self, id: int, outcome: Outcome, reason: str, **fields: Any) -> ExperimentRow:
        """Give an open experiment its outcome."""
        return self.finish_all({id: {"outcome": outcome, "reason": reason, **fields}})[0]

    def finish_all(self, endings: Mapping[int, Mapping[str, Any]]) -> list[ExperimentRow]:
        """Give open experiments their outcomes, by id, and charge them to the budget, all in one transaction."""
        with self._lock:
            rows = [self._finished(id, **fields) for id, fields in endings.items()]
            count = sum(
                row.outcome in COMPLETED and row.route != Route.PERSON and self.is_unfinished(row.id)
                for row in rows
            )
            allowance = self._budget.tally()
            self._store.save(*rows, allowance.changed(spent_experiments=allowance.spent_experiments + count))
            self._budget.spend(experiments=count)
            for row in rows:
                self._close(row)
            return rows

    def forget(self, id: int) -> None:
        """Delete an experiment for which there turned out to be nothing to try."""
        with self._lock:
            self._store.forget_experiment(self._open[id])
            del self._open[id]
            self._listener.doing(id, None)

    def interrupt(self, id: int, why: str) -> None:
        """Close an experiment that was cut off, or park it if approval was asked for or it reached its review."""
        with self._lock:
            row = self._open[id]
            if asked := self._store.latest_approval(row.run, id):
                self.park(id, "answered; it goes on with the run" if asked.answer else row.reason)
            elif row.reached_review:
                self.park(
                    id,
                    "a change that looked better, and was cut off in or after its review; it goes on with the run",
                )
            else:
                row = self._finished(id, Outcome.INTERRUPTED, why)
                self._store.interrupt_experiment(row)
                self._close(row)

    # Everything else

    def event(self, kind: str, message: str, experiment: int | None = None, *, loud: bool = False) -> None:
        self._listener.say(message if experiment is None else f"#{experiment}: {message}", loud=loud)
        self._store.add(
            EventRow(run=self._run.name, kind=kind, message=plain(message), experiment=experiment)
        )

    def ask(self, experiment: int, text: str, *, approval: bool = False, **details: Any) -> None:
        """Put a question in the inbox."""
        text = plain(text)
        self._store.add(
            QuestionRow(run=self._run.name, experiment=experiment, approval=approval, text=text, **details)
        )
        self.event("question", f"needs you: {one_line(text)} See `ratchet inbox`.", experiment, loud=True)
        self._notifier.send("question", text, experiment)

    def document(self, kind: str, text: str, *, by_person: bool) -> str:
        """Store a version of the method or the memory unless it is the latest, and return its digest."""
        run, digest = self._run.name, hashlib.sha256(text.encode()).hexdigest()[:12]
        latest = self._store.latest_document(run, kind)
        if latest is None or latest.digest != digest:
            self._store.add(DocumentRow(run=run, kind=kind, digest=digest, by_person=by_person, text=text))
        return digest

    def _save(
        self, row: ExperimentRow | None = None, run: RunRow | None = None, durable: bool = True
    ) -> None:
        rows = [one for one in (row, run) if one]
        self._store.save(*rows, self._budget.tally(), durable=durable)
        if row:
            self._open[row.id] = row
        if run:
            self._run = run
            self._notifier.note_run(run)

    def _finished(self, id: int, outcome: Outcome, reason: str, **fields: Any) -> ExperimentRow:
        # The order of finishing is read from these times, so they rise even if the clock is set back.
        self._last_finished_at = at = max(time.time(), self._last_finished_at + 1e-5)
        return self._open[id].changed(outcome=outcome, reason=one_line(reason, 600), finished_at=at, **fields)

    def _close(
        self,
        row: ExperimentRow,
    ) -> None:
        if row.outcome == Outcome.PROMISING:
            self._open[row.id] = row
        else:
            del self._open[row.id]
        if row.outcome in (Outcome.BASELINE, Outcome.KEPT):
            self._notifier.note_best(row)
        self._listener.doing(row.id, None)
        self._listener.finished(row)


def _sum(total: float | None, usd: float | None) -> float | None:
    return None if total is None or usd is None else total + usd
