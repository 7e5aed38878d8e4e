"""Finds the reasons to end a run that lie in its results: a streak of failures, or a target that is reached."""

from dataclasses import dataclass

from ratchet.config import Settings
from ratchet.records import COMPLETED, Outcome, Route
from ratchet.services.current import Current
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow
from ratchet.text import number


@dataclass(frozen=True)
class RunGuards:
    """Reads its streaks from the database, so they survive a kill. They start afresh when a run ends in order."""

    store: Store
    run: str
    settings: Current[Settings]

    def stuck(self) -> str | None:
        """Say why the run needs a person, if its latest experiments have all come to nothing."""
        most_idle = self.settings.value.guards.idle_experiments
        if not (rows := self._streak_without_value()):
            return None
        last = rows[-1]
        if len(rows) >= most_idle and all(row.nothing_new or row.stalled for row in rows[-most_idle:]):
            return (
                f"{most_idle} experiments in a row brought nothing new to measure (the last: {last.reason}). "
                "Give the agent a direction in the method or by `ratchet suggest`, or raise `guards.idle_experiments`."
            )
        if len(rows) == 2 * most_idle and all(row.reason == last.reason for row in rows):
            return (
                f"{len(rows)} experiments in a row failed in the same way ({last.reason}). "
                "Tell the agent in the method how to avoid it."
            )
        return None

    def nothing_measured(self) -> str | None:
        """Say so if the latest experiments all ended without a value, for whatever reasons. The run goes on."""
        count = 2 * self.settings.value.guards.idle_experiments
        if len(self._streak_without_value()) < count:
            return None
        return f"The last {count} experiments all ended without a value. `ratchet log` says why."

    def target_reached(self) -> str | None:
        """Say that the best has reached `metric.target`, if it has."""
        metric = self.settings.value.metric
        if metric.target is None:
            return None
        ids = self.store.finished_ids(self.run, (Outcome.BASELINE, Outcome.KEPT), 1)
        for best in self.store.experiments_with_ids(self.run, ids):
            if metric.reaches_target(best.value or 0.0):
                return f"the target of {number(metric.target)} is reached"
        return None

    def _streak_without_value(self) -> list[ExperimentRow]:
        """Return the latest experiments that got no value, oldest first. A person's change ends the streak."""
        streak: list[ExperimentRow] = []
        last = self.store.experiments_with_ids(self.run, self.store.finished_ids(self.run, COMPLETED, 1))
        if any(row.value is None for row in last):  # most often that is all that need be read
            for row in self._latest(2 * self.settings.value.guards.idle_experiments):
                streak = [*streak, row] if row.value is None and row.route != Route.PERSON else []
        return streak

    def _latest(self, count: int) -> list[ExperimentRow]:
        ended = self.store.latest_event(self.run, "end")
        ids = self.store.finished_ids(self.run, COMPLETED, count, after=ended.at if ended else 0)
        return sorted(self.store.experiments_with_ids(self.run, ids), key=lambda row: row.finished_at or 0)
