"""The limits of one `ratchet run`, and what is left of them."""

import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Exhausted, SetupError
from ratchet.store.rows import AllowanceRow
from ratchet.text import counted, duration

_TIME_MARGIN = 1.25  # on the usual length of an evaluation
_VERIFY_SECONDS, _VERIFY_SHARE = 120.0, 0.03


@dataclass(frozen=True)
class Limits:
    experiments: int | None = None
    seconds: float | None = None
    until: str | None = None
    usd: float | None = None

    def over(self, settings: Settings) -> "Limits":
        """Return these limits laid over [budget]: each flag replaces its own key, and the others still hold."""
        budget = settings.budget
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return Limits(
            **{"experiments": budget.experiments, "seconds": budget.time, "usd": budget.usd, **given}
        )

    def resumes(self, row: AllowanceRow | None) -> bool:
        """Check whether these are the limits of an allowance that was cut short."""
        if row is None or row.finished or (row.deadline or math.inf) <= time.time():
            return False
        return self == Limits(row.experiments, row.seconds, row.until, row.usd)


def deadline(until: str) -> float:
    """Return the next time that the local clock shows `until`, or an ISO date and time."""
    now = datetime.now()
    try:
        if clock := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d))?", until.strip()):
            hour, minute, second = (int(part or 0) for part in clock.groups())
            moment = now.replace(hour=hour, minute=minute, second=second, microsecond=0)
            return (moment if moment > now else moment + timedelta(days=1)).timestamp()
        stamp = datetime.fromisoformat(until).timestamp()
    except ValueError as error:
        raise SetupError(f"--until {until!r} is not a time. Write 07:00, or 2030-01-31T07:00.") from error
    if stamp <= time.time():
        raise SetupError(f"--until {until} has passed. Give a later time.")
    return stamp


class Budget:
    """Counts the experiments, the time and the money that one `ratchet run` has used of its limits. It does no I/O."""

    def __init__(self, allowance: AllowanceRow, began: float) -> None:
        """`began` is when this command started, by `time.monotonic`."""
        self._row = allowance
        self._began = began - allowance.spent_seconds
        self._changed = threading.Condition()
        self._reserved = list[float]()
        self._for_verification = self._for_proof = 0  # evaluations that are held back

    @property
    def evaluation_seconds(self) -> float:
        """Return how long an evaluation has taken of late."""
        return self._row.evaluation_seconds

    @property
    def evaluation_usd(self) -> float:
        """Return the most that one evaluation has cost."""
        return self._row.evaluation_usd

    def tally(self) -> AllowanceRow:
        """Return the limits and what has been spent of them, as a row to store."""
        return self._row.changed(spent_seconds=time.monotonic() - self._began)

    def describe(self) -> str:
        row, parts = self._row, list[str]()
        if row.experiments is not None:
            parts.append(counted(max(0, row.experiments - row.spent_experiments), "experiment"))
        if row.seconds is not None:
            parts.append(duration(max(0, row.seconds - row.spent_seconds)))
        if row.deadline:
            parts.append(time.strftime("until %a %H:%M %Z (UTC%z)", time.localtime(row.deadline)))
        if row.usd is not None:
            parts.append(f"${max(0, row.usd - row.spent_usd):.2f}")
        return ", ".join(parts) or "no limit"

    def set_limits(self, limits: Limits) -> None:
        self._change(experiments=limits.experiments, seconds=limits.seconds, usd=limits.usd)

    def hold_back(self, for_verification: int, for_proof: int = 0) -> None:
        """Keep the time and the money for this many evaluations for the end of the run."""
        self._for_verification, self._for_proof = for_verification, for_proof

    def experiments_left(self) -> float:
        row = self._row
        return math.inf if row.experiments is None else row.experiments - row.spent_experiments

    def seconds_left(self) -> float:
        row, alive = self._row, time.monotonic() - self._began
        return min((row.seconds or math.inf) - alive, (row.deadline or math.inf) - time.time())

    def working_seconds(self) -> float:
        """Return the time that experiments may still use."""
        each = self.evaluation_seconds * _TIME_MARGIN + 0.05
        held_back = self._for_verification * each
        if held_back:  # a noisy gain takes more pairs to verify, and a long run can spare the time for them
            whole = self._row.seconds or (self._row.deadline or self._row.at) - self._row.at
            held_back = max(held_back, min(_VERIFY_SECONDS, _VERIFY_SHARE * whole))
        return self.seconds_left() - held_back - self._for_proof * each

    def usd_left(self) -> float | None:
        """Return what is neither spent, reserved nor held back, or None without a dollar limit."""
        if self._row.usd is None:
            return None
        return max(0.0, self._row.usd - self._row.spent_usd - sum(self._reserved) - self._held_back_usd())

    def why_spent(self) -> str | None:
        """Say which limit allows no further experiment, if one does."""
        row = self._row
        if self.experiments_left() <= 0:
            return f"the budget of {counted(row.experiments or 0, 'experiment')} is spent"
        if self.working_seconds() <= self.evaluation_seconds:
            return "the time is up"
        left = math.inf if row.usd is None else row.usd - row.spent_usd - self._held_back_usd()
        if row.spent_usd and (left <= 0 or left < self.evaluation_usd):
            return f"the budget of ${row.usd:g} is spent"
        return None

    def evaluations_left(self) -> float:
        """Return how many evaluations the time and the money still allow."""
        return min(self.working_seconds() / max(self.evaluation_seconds, 1e-9), self.evaluations_paid_for())

    def evaluations_paid_for(self) -> float:
        """Return how many evaluations the money still allows."""
        if (usd := self.usd_left()) is None or not self.evaluation_usd:
            return math.inf
        return math.floor((usd + sum(self._reserved)) / self.evaluation_usd + 1e-6)

    def whole_seconds(self) -> float:
        """Return all the time that this `ratchet run` was given, which is infinite without a limit."""
        row = self._row
        return min(row.seconds or math.inf, (row.deadline or math.inf) - row.at)

    @contextmanager
    def reserve(self, usd: float, cancel: Cancel) -> Iterator[None]:
        """Set money aside while the block runs. Raises Exhausted if there is not that much left.

        When only other reservations stand in the way, it waits, since they seldom spend all that they took.
        """
        with self._changed:
            while (left := self.usd_left()) is not None and usd > left + 1e-9:
                if not any(self._reserved):
                    raise Exhausted(f"what is left of ${self._row.usd:g} would not pay for the next call")
                self._changed.wait(0.1)
                cancel.check()
            self._reserved.append(usd)
        try:
            yield
        finally:
            with self._changed:
                self._reserved.remove(usd)
                self._changed.notify_all()

    def spend(self, usd: float = 0.0, *, experiments: int = 0) -> None:
        with self._changed:
            row = self._row
            self._change(spent_usd=row.spent_usd + usd, spent_experiments=row.spent_experiments + experiments)

    def note_evaluation_cost(self, usd: float, seconds: float | None = None) -> None:
        """Take in what one evaluation cost, and how long it took if it was completed."""
        with self._changed:
            mean = self.evaluation_seconds
            if seconds is not None:
                mean += (seconds - mean) * (0.3 if mean else 1)
            self._change(evaluation_usd=max(self.evaluation_usd, usd), evaluation_seconds=mean)

    def _held_back_usd(self) -> float:
        return (self._for_verification + self._for_proof) * self.evaluation_usd

    def _change(self, **fields: Any) -> None:
        with self._changed:
            self._row = self._row.changed(**fields)
