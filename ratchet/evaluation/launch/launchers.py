"""Keeps a worker alive behind each entry of `evaluate.launch`, and knows what state each is in."""

import math
import os
import re
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Cancelled, Outage, RatchetError, SetupError, TryLater
from ratchet.evaluation.launch import bundle
from ratchet.evaluation.launch.connection import ANSWER_SECONDS, Connection
from ratchet.evaluation.remote.calls import Lost, wait_for
from ratchet.evaluation.remote.proxy import Machine, Payload, Proxy
from ratchet.evaluation.remote.slot import RemoteSlot
from ratchet.records import SlotState
from ratchet.sandbox.variables import is_withheld
from ratchet.text import one_line

STRAGGLER_SECONDS = 10.0  # how long the first slot that is ready waits for the others
_SUCCESSOR_SECONDS = 90.0  # how long a winner's outputs are waited for, once their worker is lost
_LONGEST_BACKOFF, _TICK = 300.0, 0.05
_TRIES = (
    2  # before an entry counts as failing, since any connection may drop once; a slow failure counts at once
)
_DROPPED = re.compile(
    r"closed by|Connection reset|Broken pipe|CANCELLED|has been revoked"
)  # by ssh and Slurm


class Launcher:
    """Launches one entry again and again, in a thread of its own, until `stop` is set."""

    def __init__(self, owner: "Launchers", number: int, entry: str) -> None:
        self.state = SlotState(number, one_line(entry, 200), "starting")
        self.error: RatchetError | Outage | None = None  # set while it is failing
        self.latest: Proxy | None = None
        self._owner, self._entry, self._failures = owner, entry, 0
        self.thread = threading.Thread(target=self._keep_alive, name=f"slot-{number}", daemon=True)

    @property
    def worker(self) -> Proxy | None:
        ready = self.state.state == "ready" and self.latest and not self.latest.lost
        return self.latest if ready else None

    def _keep_alive(self) -> None:
        stop, backoff = self._owner.stop, self._owner.payload.assignment.settings.guards.backoff
        while not stop.is_set():
            began = time.monotonic()
            try:
                self._launch()
            except Cancelled:
                return
            except (RatchetError, Outage, OSError) as error:
                self._failures += 1
                slow = time.monotonic() - began >= ANSWER_SECONDS
                if self._failures >= _TRIES or slow or not isinstance(error, Lost):
                    self.error = error if isinstance(error, RatchetError | Outage) else Lost(str(error))
                self._show("starting", str(error))
                stop.wait(min(backoff * 2 ** min(self._failures - 1, 30), _LONGEST_BACKOFF))

    def _launch(self) -> None:
        """Run the entry once, and return when the worker that it brought up is lost."""
        owner = self._owner
        connection = Connection(self._entry, owner.checkout, owner.env)
        try:
            while not wait([connection.host], _TICK).done:
                owner.stop.check()
                if queued := connection.queued:
                    self._show("waiting", queued)
            self.latest = worker = self._open(connection, connection.host.result())
            self.error, self._failures = None, 0
            self._show("ready", "", name=worker.name, sandbox=str(worker.level))
            while not wait([connection.ended], _TICK).done:
                if owner.stop.is_set():
                    return worker.close()
            worker.lost = True
            self._show("starting", f"it was lost: {connection.ended.result()}")
        finally:
            connection.close()

    def _open(self, connection: Connection, host: str) -> Proxy:
        """Install the worker if the host lacks it, send it the run's files, and run `setup`."""
        self._show("starting", f"installing the worker on {host}")
        for with_source in (False, True):
            asked = connection.send(bundle.install_request(with_source=with_source))
            either: list[Future[Any]] = [asked, connection.worker]
            while not wait(either, _TICK, FIRST_COMPLETED).done:
                self._owner.stop.check()
            if connection.worker.done():
                break
            if error := asked.exception():
                raise Lost(f"on {host}, {error}")
        wait_for(connection.worker, self._owner.stop)
        self._show("starting", f"sending the files to {host}, and running `setup`")
        # Two hosts may have one name, so each connection asks for itself which files its host has.
        worker = Proxy(connection, Machine(host, opening=self._owner.opening[host]), self._owner.payload)
        worker.open(self.state.number, None, self._owner.stop)
        return worker

    def _show(self, state: str, detail: str, **more: Any) -> None:
        """Publish the state. A failing entry stays so, with its error, until it is ready or in a queue."""
        if self.error and state == "starting":
            state, detail = "failed", str(self.error)
        new = replace(self.state, state=state, detail=one_line(detail, 600).rstrip("."), **more)
        if new != self.state:
            self.state = new
            self._owner.publish()


class Launchers:
    """Implements `Workers`. A slot whose own worker is not ready gets no new work, and finishes on another's."""

    def __init__(
        self, checkout: Path, payload: Payload, report: Callable[[Sequence[SlotState]], None]
    ) -> None:
        """`report` is given all states whenever one changes."""
        settings = payload.assignment.settings
        self.checkout, self.payload, self.stop = checkout, payload, Cancel()
        self.opening = defaultdict[str, threading.Lock](threading.Lock)  # by host
        # srun would take every variable along.
        allowed = {"SSH_AUTH_SOCK", *settings.sandbox.secrets}
        self.env = {
            name: text for name, text in os.environ.items() if name in allowed or not is_withheld(name)
        }
        self._all = [Launcher(self, *numbered) for numbered in enumerate(settings.evaluate.launch, 1)]
        self._report, self._reporting = report, threading.Lock()

    @property
    def includes_this_machine(self) -> bool:
        return socket.gethostname() in self.opening

    def open(self, folder: Path, cancel: Cancel) -> list[RemoteSlot]:
        """Launch every entry, and return the slots once one is ready.

        If all entries fail, it raises SetupError, or Outage if one was only cut off or its `setup` asks to wait.
        """
        self._run_ends = cancel
        self.publish()
        for launcher in self._all:
            launcher.thread.start()
        try:
            first = self._wait_for_first(cancel)
            self.settle(cancel, STRAGGLER_SECONDS, ("starting", "waiting"))
        except BaseException:
            self.close()
            raise
        return [RemoteSlot(self, one.state.number, one.latest or first, folder) for one in self._all]

    def settle(
        self, cancel: Cancel, seconds: float = math.inf, states: Sequence[str] = ("starting",)
    ) -> None:
        """Wait until no entry is in one of these states, or the time is up."""
        deadline = time.monotonic() + seconds
        while any(one.state.state in states for one in self._all) and time.monotonic() < deadline:
            cancel.sleep(_TICK)

    @property
    def states(self) -> list[SlotState]:
        return [launcher.state for launcher in self._all]

    def publish(self) -> None:
        with self._reporting:
            self._report(self.states)

    def has_worker(self, number: int) -> bool:
        return self._all[number - 1].worker is not None

    def obstacle(self, number: int, settings: Settings) -> str | None:
        if worker := self._nearest_worker(number):
            return worker.obstacle(settings)
        stuck = next((state for state in self.states if state.state in ("waiting", "failed")), None)
        return f"no slot is ready: {stuck}" if stuck else "no slot is ready"

    def worker_for(self, number: int, cancel: Cancel) -> Proxy:
        if not (worker := self._nearest_worker(number)):
            raise Outage("no slot is ready")
        return worker

    def successor(self, lost: Proxy) -> Proxy | None:
        deadline = time.monotonic() + _SUCCESSOR_SECONDS
        launcher = self._all[lost.number - 1]
        while lost.lost and time.monotonic() < deadline and not self._run_ends.wait(_TICK):
            if worker := launcher.worker:
                return worker if worker.machine.host == lost.machine.host else None
        return None

    def close(self) -> None:
        self.stop.set()
        for launcher in self._all:
            launcher.thread.join()

    def _nearest_worker(self, number: int) -> Proxy | None:
        own_first = (*self._all[number - 1 :], *self._all[: number - 1])
        return next(filter(None, (launcher.worker for launcher in own_first)), None)

    def _wait_for_first(self, cancel: Cancel) -> Proxy:
        while not (first := next(filter(None, (launcher.latest for launcher in self._all)), None)):
            errors = [launcher.error for launcher in self._all]
            if all(errors):
                said = "\n".join(
                    f"Slot {state.number} (`{state.entry}`) cannot be launched: {str(error).rstrip('.')}."
                    for state, error in zip(self.states, errors, strict=True)
                )
                if any(isinstance(error, TryLater) for error in errors):
                    raise TryLater(said)
                may_pass = _DROPPED.search(said) or any(type(error) is Outage for error in errors)
                raise Outage(said) if may_pass else SetupError(said)
            cancel.sleep(_TICK)
        return first
