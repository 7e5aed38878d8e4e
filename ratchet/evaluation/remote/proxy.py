"""Stands in for a worker on the daemon's side. A worker is a process that runs one evaluation at a time."""

import hashlib
import itertools
import math
import pickle
import secrets
import socket
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Cancelled, Outage, RatchetError
from ratchet.evaluation.remote.blobs import BATCH_BYTES, Sender, blobs_of
from ratchet.evaluation.remote.calls import CALL_TIMEOUT, Channel, Lost, holding, pack, wait_for
from ratchet.evaluation.remote.worker import Assignment, ShippedJob
from ratchet.evaluation.slot import Job, Result
from ratchet.project import Project
from ratchet.repo.copy import Copy
from ratchet.repo.files import Blobs, Listing
from ratchet.sandbox import Level

_STOP_SECONDS = 30.0
_BATCH_SECONDS = 1800.0  # for one batch of an output, on a slow line
_RUN_ID = "ray-id"


@dataclass(eq=False)
class Machine:
    """Holds what the daemon knows about the machine of a worker."""

    host: str
    blobs: set[str] = field(default_factory=set)  # the blobs that it is known to have
    opening: threading.Lock = field(default_factory=threading.Lock)  # its workers are set up one at a time


@dataclass(frozen=True)
class Payload:
    """Holds what is sent to every worker of a run."""

    folders: tuple[str, str, set[str]]  # for `Worker.enter`
    assignment: Assignment
    base: Listing  # as the daemon has it
    sender: Sender

    @classmethod
    def of(cls, project: Project, setup: Path, local: Assignment, blobs: Blobs) -> "Payload":
        """Build the payload, with blob ids in place of the paths that only this machine has.

        `setup` is the run's setup folder on this machine.
        """
        sender = Sender(blobs)
        whole, fixed, base = map(sender.portable, (local.whole, local.fixed, local.base))
        portable = replace(local, whole=whole, fixed=fixed, base=base)
        return cls(_folders(project, setup), portable, local.base, sender)


class Proxy:
    """Sends the daemon's calls to one `Worker`, along with the files that they need."""

    name: str
    level: Level
    number: int  # of its folder on its machine

    def __init__(self, channel: Channel, machine: Machine, payload: Payload) -> None:
        self.machine, self.ready, self.lost = machine, False, False
        self._channel, self._payload = channel, payload
        self._busy = threading.Lock()

    def open(self, number: int | None, gpus: float | None, cancel: Cancel) -> None:
        """Send the worker the run's files and run `setup`. If that fails, kill it.

        For `number`, see `Worker.enter`, and for `gpus`, `Worker.prepare`.
        """
        try:
            with holding(self.machine.opening, cancel):
                self.number = self._call(
                    "enter", *self._payload.folders, number, cancel=cancel, seconds=math.inf
                )
                self._send_blobs(self._payload.assignment.whole, cancel)
                self.name, self.level = self._call_until_done(
                    "prepare", self._payload.assignment, gpus, cancel=cancel
                )
            self.ready = True
        except RatchetError as error:
            raise type(error)(f"On the worker {self.machine.host}: {error}") from error
        finally:
            if not self.ready:
                self.kill()

    def version(self, cancel: Cancel) -> str:
        return str(self._call("version", cancel=cancel))

    def obstacle(self, settings: Settings) -> str | None:
        """Return why the worker cannot evaluate now, or None if nothing is known to stand in the way."""
        if not self._busy.acquire(blocking=False):
            return None  # what holds its GPU is another slot's evaluation
        try:
            found = self._call("obstacle", settings, cancel=Cancel(), seconds=_STOP_SECONDS)
        except Outage:
            return None  # the next evaluation looks for another worker
        finally:
            self._busy.release()
        return f"on the worker {self.machine.host}, {found}" if found else None

    def evaluate(self, job: Job, owner: int, cancel: Cancel) -> Result:
        """Run a job on the worker, sending only the files that differ from the base.

        `owner` is the number of the slot that asks, under which the worker keeps the outputs.
        """
        with holding(self._busy, cancel):
            result: Result = self._call_until_done("evaluate", self._ship(job, cancel), owner, cancel=cancel)
        return result

    def evaluate_together(self, jobs: Sequence[Job], cancel: Cancel) -> list[Result]:
        """Run two jobs on one core of the worker."""
        with holding(self._busy, cancel):
            shipped = [self._ship(job, cancel) for job in jobs]
            results: list[Result] = self._call_until_done("evaluate_together", shipped, cancel=cancel)
        return results

    def fetch_outputs(self, owner: int, folder: Path) -> None:
        """Copy the outputs that the worker kept for the slot `owner` into `folder`."""
        if outputs := self._call("outputs", owner, cancel=Cancel()):
            Copy(folder, self).sync(outputs)

    def discard_outputs(self, owner: int) -> None:
        self._call("discard_outputs", owner, cancel=Cancel())

    def copy(self, blob: str, into: BinaryIO) -> None:
        """Download one output file from the worker, in batches."""
        for offset in itertools.count(0, BATCH_BYTES):
            if (
                into.write(self._call("read", blob, offset, cancel=Cancel(), seconds=_BATCH_SECONDS))
                < BATCH_BYTES
            ):
                return

    def close(self) -> None:
        """Ask the worker to delete the slot's folder, then kill it."""
        with suppress(Outage):
            self._call("leave", cancel=Cancel(), seconds=_STOP_SECONDS)
        self.kill()

    def kill(self) -> None:
        """Kill the worker. The commands that it is running end with it, as they do with a daemon."""
        self.lost = True
        self._channel.close()

    def _ship(self, job: Job, cancel: Cancel) -> ShippedJob:
        """Send the worker the job's files that differ from the base, and return the job in those terms."""
        base = self._payload.base
        files = self._payload.sender.portable({p: e for p, e in job.files.items() if base.get(p) != e})
        self._send_blobs(files, cancel)
        return ShippedJob(replace(job, files=files), base.keys() - job.files.keys())

    def _send_blobs(self, files: Listing, cancel: Cancel) -> None:
        """Send the worker those of the files' blobs that it does not have."""
        if unknown := blobs_of(files) - self.machine.blobs:
            lacking = self._call_until_done("lacking", unknown, cancel=cancel)
            for batch in self._payload.sender.batches(lacking):
                self._call_until_done("receive", batch, cancel=cancel)
            self.machine.blobs |= unknown

    def _call_until_done(self, method: str, *arguments: Any, cancel: Cancel) -> Any:
        """Call a method of the worker with no time limit.

        If this is cancelled, it stops the call on the worker or kills the worker, so that the work never goes
        on.
        """
        cancel.check()
        future = self._send(method, *arguments)
        try:
            return self._answer(future, cancel, math.inf)
        except Cancelled:
            deadline = time.monotonic() + _STOP_SECONDS
            with suppress(Outage):
                # Repeat the cancel, since it may overtake the call that it is meant for.
                while not future.done() and time.monotonic() < deadline:
                    self._call("cancel", cancel=Cancel(), seconds=_STOP_SECONDS)
                    time.sleep(0.02)
            if not future.done():
                self.kill()
            raise

    def _call(self, method: str, *arguments: Any, cancel: Cancel, seconds: float = CALL_TIMEOUT) -> Any:
        """Call a method of the worker, and wait at most `seconds` for its answer."""
        return self._answer(self._send(method, *arguments), cancel, seconds)

    def _send(self, method: str, *arguments: Any) -> Future[Any]:
        if self.lost:
            raise Lost(f"the worker {self.machine.host} was lost")
        return self._channel.send(pack((method, arguments)))

    def _answer(self, future: Future[Any], cancel: Cancel, seconds: float) -> Any:
        """Wait for a call's result and return it, or raise its error. A worker that does not answer is given
        up.
        """
        try:
            value, error = pickle.loads(wait_for(future, cancel, seconds))
        except Lost as lost:
            self.kill()
            self.machine.blobs = set()  # its disk may be what failed
            raise Lost(f"the worker {self.machine.host} was lost ({str(lost).rstrip('.')})") from lost
        if error:
            raise error
        return value


def _folders(project: Project, setup: Path) -> tuple[str, str, set[str]]:
    """Return the names of the project's and the run's folders on workers, and those of all runs to keep.

    A run's folder on the workers lasts as long as its `setup` folder does here.
    """
    setup.mkdir(parents=True, exist_ok=True)
    if not (file := setup / _RUN_ID).exists() or not file.read_text():
        file.write_text(secrets.token_hex(6))
    runs = {found.read_text() for found in (file, *project.runs.glob(f"*/{setup.name}/{_RUN_ID}"))}
    origin = f"{socket.gethostname()}:{project.runs}".encode(errors="replace")
    return hashlib.sha256(origin).hexdigest()[:12], file.read_text(), runs
