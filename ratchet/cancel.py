"""The signal with which the daemon ends work in other threads."""

import threading

from ratchet.errors import Cancelled


class Cancel(threading.Event):
    def check(self) -> None:
        if self.is_set():
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        if self.wait(seconds):
            raise Cancelled
