"""A piece of work in progress: what `status` says about it, how it is cancelled, and how it waits for the outside."""

import errno
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Blocked, Outage, RatchetError, TryLater
from ratchet.repo.git import GitBusy
from ratchet.services.alerts import Alerts
from ratchet.services.control import Control
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.services.threads import TICK
from ratchet.text import duration, one_line

T = TypeVar("T")

_LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 900.0, 3600.0
_OBSTACLE_SECONDS = 2.0
# A person is alerted once a wait has lasted this many times `guards.backoff`: by default 5 minutes, and 30 seconds.
OUTAGE_ALERT_AFTER, OBSTACLE_ALERT_AFTER = 150, 15
_TRY_LATER_FOR = (
    3600  # times `guards.backoff`, so two hours by default; then a step's exit code 75 blocks the run
)
_WATCHED_SECONDS = 10.0  # the longest wait that someone at the terminal is asked to sit through


@dataclass
class Activities:
    """Starts activities, and knows which are in progress."""

    journal: Journal
    settings: Current[Settings]
    control: Control
    alerts: Alerts
    on_wait: Callable[[], None] = lambda: None  # called whenever some work begins to wait
    waits_out_outages: bool = True  # False for `doctor`, which reports what a run would wait out
    in_progress: set["Activity"] = field(default_factory=set)

    @contextmanager
    def start(self, experiment: int, cancel: Cancel, *, background: bool = False) -> Iterator["Activity"]:
        """Begin work on an experiment. Work in the `background`, such as verifying, shows as the run's own."""
        activity = Activity(self, experiment, cancel, background)
        self.in_progress.add(activity)
        try:
            yield activity
        finally:
            self.in_progress.discard(activity)


class Activity:
    """Shows what one experiment is doing, and waits out its outages. Several threads may share one."""

    def __init__(self, owner: Activities, experiment: int, cancel: Cancel, background: bool) -> None:
        self.experiment, self.cancel, self.background = experiment, cancel, background
        self.trial_has_begun = False  # if so, `ratchet stop` lets it finish, unless given `--now`
        self.urgent = False  # a proof or a person's change, which is the first to get a slot, even in a pause
        self.obstacle: str | None = None  # why the slot that it holds cannot be used now
        self.seconds_waited = 0.0  # for outages and obstacles to end, and for profiles
        self._owner, self._journal = owner, owner.journal
        self._cancel_wait = Cancel(cancel, owner.control.stop)
        self._text = ""
        self._held_up_threads: set[int] = set()

    @property
    def held_up(self) -> bool:
        """Check whether it is waiting out an outage or an obstacle, or is background work in a paused run."""
        return bool(self._held_up_threads)

    def show(self, text: str, *, waiting: bool = False) -> None:
        """Say in `status` what it is doing now."""
        self._text = text
        self._journal.show(None if self.background else self.experiment, text, waiting=waiting)

    def show_detail(self, detail: str) -> None:
        """Add a detail, such as an agent's latest tool call, to what `status` says. It never hides a wait."""
        if self._text and not self.held_up and not self.background:
            self._journal.show(self.experiment, f"{self._text} ({detail})")

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Add the time that the block takes to the experiment's `seconds`."""
        began = time.monotonic()
        try:
            yield
        finally:
            self._journal.charge(self.experiment, seconds=time.monotonic() - began)

    @contextmanager
    def counted_as_waiting(self) -> Iterator[None]:
        """Add the time that the block takes to `seconds_waited`. A wait inside the block is not added twice."""
        before, began = self.seconds_waited, time.monotonic()
        try:
            yield
        finally:
            self.seconds_waited = max(self.seconds_waited, before + time.monotonic() - began)

    def retry(
        self, action: Callable[[], T], *, max_waits: int | None = None, alert_after: int = OUTAGE_ALERT_AFTER
    ) -> T:
        """Call `action` until it meets no outage, waiting twice as long each time, and return what it returns.

        A busy git and a full disk count as outages. After `max_waits` waits, if that is given, Outage is raised.
        A person is alerted once the waits add up to `alert_after` times `guards.backoff`.
        A step that goes on asking for later raises Blocked in the end.
        """
        waited = put_off = 0.0
        with self._owner.alerts.during_wait() as alert:
            for attempt in itertools.count():
                self.cancel.check()
                try:
                    with _as_outage():
                        return action()
                except Outage as outage:
                    if attempt == max_waits:
                        raise
                    reason, seconds = one_line(str(outage)).rstrip("."), self._backoff(outage, attempt)
                    if isinstance(outage, TryLater):
                        if put_off >= _TRY_LATER_FOR * self._owner.settings.value.guards.backoff:
                            raise Blocked(
                                f"For {duration(put_off)}, {reason} each time, which asks to try later. "
                                "Mend what it waits for, then run again."
                            ) from outage
                        put_off += seconds
                    if not self._owner.waits_out_outages and (attempt or seconds > _WATCHED_SECONDS):
                        raise RatchetError(f"A run would wait until this clears: {reason}.") from outage
                self._journal.event(
                    "outage", f"{reason}; trying again in {duration(seconds)}", self.experiment
                )
                if (waited := waited + seconds) >= alert_after * self._owner.settings.value.guards.backoff:
                    alert(f"The run is held up: {reason}. It goes on by itself when that clears.")
                again = time.strftime("%H:%M:%S", time.localtime(time.time() + seconds))
                self._wait(f"waiting out an outage until {again}: {reason}", seconds)
        raise AssertionError("the attempts never run out")

    def wait_until_clear(self, find_obstacle: Callable[[], str | None]) -> None:
        """Wait for as long as there is an obstacle, such as a full disk or a GPU that is taken."""
        began = time.monotonic()
        with self._owner.alerts.during_wait() as alert:
            try:
                while obstacle := find_obstacle():
                    if not self._owner.waits_out_outages:
                        raise RatchetError(f"A run would be paused: {obstacle}.")
                    self.obstacle = obstacle
                    if (
                        time.monotonic() - began
                        >= OBSTACLE_ALERT_AFTER * self._owner.settings.value.guards.backoff
                    ):
                        alert(f"The run is paused, because {obstacle}. It goes on when that clears.")
                    self._wait(f"paused: {obstacle}", _OBSTACLE_SECONDS)
            finally:
                self.obstacle = None

    def wait_while_paused(self) -> None:
        """Wait until a person resumes the run."""
        if self._owner.control.paused:
            with self._marked_as_held_up():
                while self._owner.control.paused:
                    self._cancel_wait.sleep(TICK)
                self._cancel_wait.check()

    def _backoff(self, outage: Outage, attempt: int) -> float:
        seconds: float = min(
            self._owner.settings.value.guards.backoff * 2 ** min(attempt, 30), _LONGEST_BACKOFF
        )
        if outage.retry_after is None:
            return seconds
        return min(max(outage.retry_after, seconds if attempt else 0), _LONGEST_RETRY_AFTER)

    def _wait(self, text: str, seconds: float) -> None:
        before = self._text
        self._journal.show(None if self.background else self.experiment, text, waiting=True)
        with self._marked_as_held_up():
            self._cancel_wait.sleep(seconds)
        self.show(before)

    @contextmanager
    def _marked_as_held_up(self) -> Iterator[None]:
        self._owner.on_wait()
        self._held_up_threads.add(threading.get_ident())
        try:
            with self.counted_as_waiting():
                yield
        finally:
            self._held_up_threads.discard(threading.get_ident())


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except GitBusy as error:
        raise Outage(str(error)) from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise Outage("the disk is full") from error
