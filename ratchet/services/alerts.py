"""Tells a person that the run has waited too long for something, even when the database cannot be written."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from ratchet.cancel import Cancel
from ratchet.errors import Cancelled
from ratchet.services.listener import Listener
from ratchet.services.notify import Notifier
from ratchet.store import StoreUnavailable
from ratchet.text import one_line

T = TypeVar("T")

_STORE_ALERT_SECONDS, _STORE_GRACE_SECONDS = 3.0, 2.0


class Alerts:
    """The troubles that hold the run up just now. While there is one, `status` says that the run needs you."""

    def __init__(self, publish: Callable[[str | None], None], notifier: Notifier, listener: Listener) -> None:
        """`publish` puts the oldest trouble where `status` finds it, or with None, takes it away."""
        self._publish, self._notifier, self._listener = publish, notifier, listener
        self._troubles: dict[object, str] = {}
        self._lock = threading.Lock()

    @property
    def oldest(self) -> str | None:
        with self._lock:
            return next(iter(self._troubles.values()), None)

    @contextmanager
    def during_wait(self) -> Iterator[Callable[[str], None]]:
        """Yield a function that raises an alert. The alert ends with the block, unless the block is cancelled.

        An alert that outlives its wait in that way tells the daemon that the run ended while it was stuck.
        """
        key, cancelled = object(), False
        try:
            yield lambda message: self._raise(key, one_line(message, 600))
        except Cancelled:
            cancelled = True
            raise
        finally:
            if not cancelled and key in self._troubles:
                self._clear(key)

    def _raise(self, key: object, message: str) -> None:
        with self._lock:
            first = not self._troubles
            self._troubles[key] = message
            self._publish_oldest()
        if first:
            self._listener.say(f"Needs you: {message}", loud=True)
            self._notifier.send("stuck", message)

    def _clear(self, key: object) -> None:
        with self._lock:
            del self._troubles[key]
            self._publish_oldest()

    def _publish_oldest(self) -> None:
        with suppress(OSError):
            self._publish(next(iter(self._troubles.values()), None))


class StoreRetry:
    """Waits for a locked database or a full disk for as long as the run lasts, and says so."""

    def __init__(self, alerts: Alerts, end_now: Cancel) -> None:
        self._alerts, self._end_now = alerts, end_now
        self._give_up_at: float | None = None

    def __call__(self, action: Callable[[], T], /) -> T:
        began = time.monotonic()
        with self._alerts.during_wait() as alert:
            while True:
                try:
                    return action()
                except StoreUnavailable as error:
                    if self._past_grace():
                        raise
                    if time.monotonic() - began > _STORE_ALERT_SECONDS:
                        alert(f"{error} The run waits, and goes on by itself.")
                time.sleep(0.05)

    def _past_grace(self) -> bool:
        """Check whether the run is ending, and its last writes have had their moment to succeed."""
        if not self._end_now.is_set():
            return False
        self._give_up_at = self._give_up_at or time.monotonic() + _STORE_GRACE_SECONDS
        return time.monotonic() > self._give_up_at
