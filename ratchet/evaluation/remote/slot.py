"""The slot that evaluates on another machine."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Outage
from ratchet.evaluation.remote.proxy import Proxy
from ratchet.evaluation.slot import Job, Result
from ratchet.evaluation.space import disk_obstacle
from ratchet.repo.files import remove
from ratchet.sandbox import Level
from ratchet.sandbox.disk import DiskFull, outage_if_disk_full

_FETCH_TRIES = 5


class Workers(Protocol):
    """Provides the workers for a run's slots, which it knows by their numbers."""

    def has_worker(self, number: int) -> bool:
        """Check whether the slot should be given work now."""

    def obstacle(self, number: int, settings: Settings) -> str | None:
        """Say why the slot cannot evaluate now, or return None."""

    def worker_for(self, number: int, cancel: Cancel) -> Proxy:
        """Return the slot's own worker, or else one that it may share. Raises Outage if there is none."""

    def successor(self, lost: Proxy) -> Proxy | None:
        """Return the worker that has taken over a lost one's outputs, if one does so soon."""

    def close(self) -> None: ...


class RemoteSlot:
    """Implements `Slot`, and goes on with another worker when its own is lost.

    It takes the name of the worker that it used last, so that the judge compares only like hardware.
    """

    def __init__(self, workers: Workers, number: int, worker: Proxy, folder: Path) -> None:
        """`folder` is on the disk that takes what comes back."""
        self._workers, self._number, self._worker, self._folder = workers, number, worker, folder
        self._keeper: Proxy | None = None  # the worker that holds the outputs until `save_outputs`

    @property
    def name(self) -> str:
        return self._worker.name

    @property
    def level(self) -> Level:
        return self._worker.level

    @property
    def ready(self) -> bool:
        return self._workers.has_worker(self._number)

    def obstacle(self, settings: Settings) -> str | None:
        return disk_obstacle(self._folder, settings) or self._workers.obstacle(self._number, settings)

    def evaluate(self, job: Job, cancel: Cancel) -> Result:
        self._worker = self._workers.worker_for(self._number, cancel)
        result = self._worker.evaluate(job, self._number, cancel)
        if job.hold_outputs:
            self._keeper = self._worker
        return result

    def evaluate_together(self, jobs: Sequence[Job], cancel: Cancel) -> list[Result]:
        self._worker = self._workers.worker_for(self._number, cancel)
        return self._worker.evaluate_together(jobs, cancel)

    def save_outputs(self, folder: Path) -> None:
        """If the outputs went with their worker, it saves none. The measurements stand."""
        remove(folder)
        for _ in range(_FETCH_TRIES):
            if not (keeper := self._keeper):
                return
            try:
                with outage_if_disk_full():
                    keeper.fetch_outputs(self._number, folder)
                self.discard_outputs()
            except DiskFull:
                remove(folder)
                raise
            except Outage:
                remove(folder)
                self._keeper = self._workers.successor(keeper)

    def discard_outputs(self) -> None:
        keeper, self._keeper = self._keeper, None
        if keeper:
            with suppress(Outage):  # they went with the worker
                keeper.discard_outputs(self._number)

    def close(self) -> None:
        self._workers.close()
