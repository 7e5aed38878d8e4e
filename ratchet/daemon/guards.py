"""The guards that look across experiments. Those within one turn are the agent's."""

from ratchet.config import Guards
from ratchet.daemon.candidate import EMPTY, REPEAT
from ratchet.records import Outcome
from ratchet.store.tables import Experiment

_CRASHES = 3


class Streaks:
    def __init__(self) -> None:
        self._crashes = self._idle = self._alike = 0
        self._error = ""

    def suspect_machine(self) -> bool:
        """Call it on each crash. Every third in a row asks whether the best still works."""
        self._crashes += 1
        return self._crashes % _CRASHES == 0

    def add(self, row: Experiment, guards: Guards, *, stalled: bool) -> str | None:
        """Takes in a finished experiment, and says why the run should stop for a person."""
        if row.value is not None:
            self._crashes = 0
        idle = row.value is None and (stalled or row.reason.startswith((EMPTY, REPEAT)))
        self._idle = self._idle + 1 if idle else 0
        failed = row.outcome in (Outcome.CRASHED, Outcome.REJECTED) and row.value is None
        error = row.reason if failed else ""
        self._alike = self._alike + 1 if error and error == self._error else 1
        self._error = error
        if self._idle >= guards.idle_experiments:
            return (
                f"{self._idle} experiments in a row brought nothing new to measure (the last: {row.reason}). "
                "Give the agent a direction in the method or by `ratchet suggest`, or raise `guards.idle_experiments`."
            )
        if self._alike >= 2 * guards.idle_experiments:
            return (
                f"{self._alike} experiments in a row failed in the same way ({error}). "
                "Tell the agent in the method how to avoid it."
            )
        return None
