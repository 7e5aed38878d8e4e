"""Keeps the agents' processes and the measurements of a timing metric from running at the same time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ratchet.cancel import Cancel


class TimingLock:
    """Any number of one side may hold it at once. The sides take turns in the order in which they asked."""

    def __init__(self, *, enforced: Callable[[], bool]) -> None:
        self._enforced = enforced
        self._changed = threading.Condition()
        self._queue: list[tuple[str, object]] = []  # those who have their turn, then those who wait

    @contextmanager
    def take(self, side: str, cancel: Cancel) -> Iterator[None]:
        ticket = (side, object())
        try:
            with self._changed:
                self._queue.append(ticket)
                while self._enforced() and any(
                    s != side for s, _ in self._queue[: self._queue.index(ticket)]
                ):
                    self._changed.wait(0.1)
                    cancel.check()
            yield
        finally:
            with self._changed:
                self._queue.remove(ticket)
                self._changed.notify_all()
