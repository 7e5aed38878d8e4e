"""Whether the run should pause or end, and why. It touches neither git nor the database, so it always answers."""

from collections.abc import Callable

from ratchet.cancel import Cancel
from ratchet.lock import Request


class Control:
    def __init__(self, lost: Callable[[], str | None] = lambda: None) -> None:
        """`lost` says why the run's folder is no longer where it was, if it is not."""
        self.stop_now = Cancel()  # all work ends at once
        self.stop = Cancel(self.stop_now)  # nothing new starts, and nothing outside is waited for
        self.paused = False
        self.stopped_by: str | None = None  # how a person stopped the run: "on request", "by Ctrl-C"
        self.failure: str | None = None  # why the run cannot go on at all
        self._lost = lost

    @property
    def why(self) -> str:
        """Say why work is being given up, once `stop` is set."""
        return self.failure or (f"stopped {self.stopped_by}" if self.stopped_by else "the time is up")

    def obey(self, request: Request | None, by: str = "on request") -> None:
        """Take in what a person has asked for. None resumes after a pause."""
        if request in ("stop", "now"):
            self.stopped_by = by
            (self.stop_now if request == "now" else self.stop).set()
        else:
            self.paused = request == "pause"

    def stop_if_folder_lost(self) -> None:
        """End all work if the run's folder has been moved or deleted."""
        if not self.failure and (lost := self._lost()):
            self.failure = lost
            self.stop_now.set()

    def raise_if_folder_lost(self) -> None:
        """Raise Cancelled if the folder is gone, so that nothing which failed with it is blamed for that."""
        self.stop_if_folder_lost()
        if self.failure:
            self.stop_now.check()
