"""Runs `evaluate.profile` for the agents: once for each best, and on an agent's own edit if that is quick.

A profile takes a slot, as a measurement does, and never runs beside the measurement of a timing metric.
"""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ratchet.config import Settings
from ratchet.errors import Outage
from ratchet.evaluation.slot import Job, Result, evaluate_and_pay
from ratchet.records import Change, Failure, Outcome, Profile
from ratchet.repo.files import changed
from ratchet.services.activity import Activity
from ratchet.services.branch import Version
from ratchet.services.budget import Budget
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.services.pool import CurrentPool
from ratchet.services.record import RecordFolder
from ratchet.services.scheduler import Scheduler
from ratchet.services.threads import TICK

QUICK_SECONDS = 30.0  # an agent may profile its own edit if an evaluation takes no longer
_WAITS = 2


@dataclass
class Profiler:
    settings: Current[Settings]
    pool: CurrentPool
    scheduler: Scheduler
    budget: Budget
    journal: Journal
    record: RecordFolder
    _failures: dict[str, str] = field(default_factory=dict)  # by heading; a restart tries these again
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def open_to_agents(self) -> bool:
        """Check whether an agent may profile its own edit: evaluations must be quick, and cost no money."""
        quick = self.budget.evaluation_seconds <= QUICK_SECONDS and not self.budget.evaluation_usd
        return quick and self.settings.value.evaluate.profile is not None

    def stored(self, best: Version) -> Profile | None:
        """Return the profile of a best, if today's command has made one."""
        if not self.settings.value.evaluate.profile:
            return None
        heading = self._heading(best)
        text = self._failures.get(heading) or self.record.profile(best.experiment)
        if not text.startswith(heading):
            return None
        return Profile(best.experiment, text.removeprefix(heading), failed=heading in self._failures)

    def profile_best(self, activity: Activity, best: Version) -> Profile | None:
        """Return the profile of a best, which is made if need be. A failure shows in `status`, and stops nothing."""
        if not self.settings.value.evaluate.profile:
            self.journal.warn("profile", None)
            return None
        with activity.counted_as_waiting(), self._one_at_a_time(activity):
            if stored := self.stored(best):
                return stored
            activity.show("profiling the best")
            heading, result = self._heading(best), self._run(activity, best, ())
            if failure := result.failure:
                self._failures = {heading: heading + _text(result)}
            else:
                self.record.update()
                self.record.add_profile(best.experiment, heading + _text(result))
        self.journal.warn("profile", f"The agent has no profile: {failure.reason}" if failure else None)
        return Profile(best.experiment, _text(result), failed=failure is not None)

    def profile_edit(self, activity: Activity, parent: Version, change: Change) -> str:
        """Profile an agent's edit, and return what the command printed."""
        if violation := self.pool.value.layout.scope.violation(change):
            return f"The profile failed: {violation}"
        with activity.counted_as_waiting(), self._one_at_a_time(activity):
            return _text(self._run(activity, parent, change))

    def _run(self, activity: Activity, parent: Version, change: Change) -> Result:
        pool, tree = self.pool.value, parent.commit.tree
        files = changed(pool.layout.visible(parent.commit), change)
        tree = f"{tree}+{hash(change)}" if change else tree
        job = Job(self.settings.value, tree, files, parent.experiment, 0, measure=False, profile=True)

        def spend(usd: float) -> None:
            if usd:
                self.journal.charge(activity.experiment, usd=usd)

        def attempt() -> Result:
            with self.scheduler.lease(activity) as slot:
                activity.wait_until_clear(lambda: slot.obstacle(self.settings.value))
                with (
                    self.budget.reserve(self.budget.evaluation_usd, activity.cancel),
                    pool.timing_lock.take("agent", activity.cancel),
                ):
                    return evaluate_and_pay(slot, [job], activity.cancel, spend)[0]

        try:
            return activity.retry(attempt, max_waits=_WAITS)
        except Outage as outage:
            return Result(Failure(Outcome.CRASHED, str(outage)))

    def _heading(self, best: Version) -> str:
        """Return a profile's first line. It has a digest of the command, which itself may tell of the holdout."""
        command = hashlib.sha256(str(self.settings.value.evaluate.profile).encode()).hexdigest()[:8]
        return f"# The profile of experiment {best.experiment}, by the command {command}\n"

    @contextmanager
    def _one_at_a_time(self, activity: Activity) -> Iterator[None]:
        while not self._lock.acquire(timeout=TICK):
            activity.cancel.check()
        try:
            yield
        finally:
            self._lock.release()


def _text(result: Result) -> str:
    failure = result.failure
    return f"The profile failed: {failure.reason}\n{failure.log}" if failure else result.log
