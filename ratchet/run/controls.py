"""Listens for what ends or pauses a command: signals, `ratchet stop` and `pause`, the clock, and a lost folder.

It has a thread of its own that touches neither git nor the database, so `stop --now` always gets through.
"""

import signal
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ratchet.lock import Lock
from ratchet.services.budget import Budget
from ratchet.services.control import Control
from ratchet.services.listener import Listener
from ratchet.services.threads import repeating


@contextmanager
def listening(control: Control, lock: Lock, budget: Budget, listener: Listener | None) -> Iterator[None]:
    """Keep `control` up to date while the block runs. The `listener` is told what a first Ctrl-C does."""
    signals = deque[int]()
    by = "on request"

    def look() -> None:
        nonlocal by
        while signals:
            number = signal.Signals(signals.popleft())
            gently = number is signal.SIGINT and lock.request() not in ("stop", "now")
            by = "by Ctrl-C" if number is signal.SIGINT else f"by {number.name}"
            control.obey("stop" if gently else "now", by)
            lock.leave_request("stop" if gently else "now")
            if gently and listener:
                listener.say(
                    "Stopping after the experiment in hand. Press Ctrl-C again to stop now.", loud=True
                )
        control.obey(lock.request(), by)
        control.stop_if_folder_lost()
        if budget.seconds_left() <= 0:
            control.stop_now.set()

    with ExitStack() as stack:
        for number in _signals_to_catch():
            # A handler may interrupt code that holds any lock, so it only leaves a note for the thread.
            previous = signal.signal(number, lambda number, _: signals.append(number))
            stack.callback(signal.signal, number, previous)
        look()
        with repeating(look, on_error=lambda _: None):
            yield


def _signals_to_catch() -> list[signal.Signals]:
    if threading.current_thread() is not threading.main_thread():
        return []
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
