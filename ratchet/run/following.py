"""Tells a person how their submission is getting on, by reading the database, whichever process works on it."""

from ratchet.records import Purpose
from ratchet.services.listener import Listener
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, SubmissionRow
from ratchet.text import duration, number

_EVENTS = 5


class Follower:
    def __init__(self, submission: SubmissionRow, listener: Listener, *, with_events: bool = True) -> None:
        self._with_events = with_events
        self.experiment: ExperimentRow | None = None
        self._submission, self._listener = submission, listener
        self._doing = ""
        self._told: set[tuple[str, int | None]] = set()

    def look(self, store: Store) -> bool:
        """Pass on what is new, and say whether the submission is still queued or in flight."""
        run = self._submission.run
        if not (submission := store.reread_submission(self._submission)):
            return False
        if submission.experiment is None:
            row = store.run(run)
            self._show(f"queued, while the daemon is {row.activity}" if row.activity else "queued")
            return True
        self.experiment = experiment = store.experiment(run, id := submission.experiment)
        for event in store.events(run, id, _EVENTS) if self._with_events else ():
            self._tell(("event", event.id), f"#{id}: {event.message}")
        if id == submission.undoes:  # a promising change, which was dropped without measuring
            return False
        paired = store.run(run).timing is not None
        for count, one in enumerate(store.measurements(run, Purpose.CANDIDATE, experiments=(id, id)), 1):
            if one.value is not None:  # a time that is compared in pairs says nothing by itself
                found = f"made measurement {count}" if paired else f"measured {number(one.value)}"
                self._tell(("value", one.id), f"#{id} {found} in {duration(one.seconds)}")
        if experiment is None or experiment.finished_at:
            return False
        self._show(f"#{id} {experiment.reason}")
        return True

    def close(self) -> None:
        self._listener.doing(self, None)

    def _show(self, doing: str) -> None:
        if doing != self._doing:
            self._doing = doing
            self._listener.doing(self, doing)

    def _tell(self, key: tuple[str, int | None], message: str) -> None:
        if key not in self._told:
            self._told.add(key)
            self._listener.say(message)
