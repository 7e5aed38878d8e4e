"""Starts the driver process, which talks to Ray, and passes the daemon's requests to it."""

import importlib.util
import itertools
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ratchet.cancel import Cancel
from ratchet.errors import SetupError
from ratchet.evaluation.remote.calls import Lost, wait_for
from ratchet.text import one_line, tail

# This does not install by name: on a worker that lacks ratchet, pip would fetch whatever an
# index has under that name.
_INSTALL = "`pip install '.[ray]'` in ratchet's source folder"


class Relay:
    """Sends requests to the driver process, and hands its answers back as futures. Any thread may use it."""

    def __init__(self, address: str, log: Path, cancel: Cancel) -> None:
        if not importlib.util.find_spec("ray"):
            raise SetupError(f"`evaluate.ray` is set, but Ray is not installed. Run {_INSTALL}.")
        self.alive = True
        self._log, self._lock, self._request_ids = log, threading.Lock(), itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        try:
            _check_reachable(address)
            self._connect(address, cancel)
        except (Lost, OSError) as error:
            raise SetupError(
                f'No Ray cluster answers at `ray = "{address}"` ({str(error).rstrip(".")}). '
                "Start one with `ray start --head`, or join this machine to one with `ray start --address`."
            ) from error

    def send(self, method: str, *arguments: Any) -> Future[Any]:
        """Ask the driver to call its method named `method`, and return a future for the result."""
        future: Future[Any] = Future()
        with self._lock, suppress(OSError):  # when the driver is gone, the listener fails all that wait
            if self.alive:
                self._waiting[request_id := next(self._request_ids)] = future
                self._channel.send((request_id, method, arguments))
            else:
                future.set_exception(Lost("the connection to Ray ended"))
        return future

    def close(self) -> None:
        self._process.kill()
        self._listener.join()

    def _connect(self, address: str, cancel: Cancel) -> None:
        ours, theirs = socket.socketpair()
        with theirs, self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("driver.py")],
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",  # Ray puts its driver's folder on the workers' import path
                start_new_session=True,
            )
        self._channel = Connection(ours.detach())
        self._listener = threading.Thread(target=self._listen, name="ray", daemon=True)
        self._listener.start()
        try:
            wait_for(self.send("connect", address), cancel)
        except BaseException:
            self.close()
            raise

    def _listen(self) -> None:
        """Complete each future as its answer arrives. When the driver ends, fail all that are left."""
        with suppress(EOFError, OSError):
            while True:
                request_id, value, failure = self._channel.recv()
                future = self._waiting.pop(request_id)
                if failure:
                    future.set_exception(_error(*failure))
                else:
                    future.set_result(value)
        self._process.wait()
        with self._lock:
            self.alive = False
            self._channel.close()
        said = one_line(tail(self._log.read_text(errors="replace"), 1), 160) if self._log.exists() else ""
        detail = f": {said}" if said else ""
        for future in self._waiting.values():
            future.set_exception(Lost(f"the connection to Ray ended{detail}"))


def _check_reachable(address: str) -> None:
    """Check that something listens at the address, since Ray itself would try a closed port for minutes."""
    if address == "auto":
        return
    if not (match := re.fullmatch(r"\[?([\w.:-]+)\]?:(\d{1,5})", address)):
        raise SetupError(
            f'`evaluate.ray` is {address!r}. Write "auto", or the head\'s address as "HOST:PORT".'
        )
    socket.create_connection((match[1], int(match[2])), timeout=20).close()


def _error(missing_module: bool, text: str) -> Exception:
    """Turn an error that the driver reported into the exception to raise."""
    said = one_line(text.strip().partition("\n")[0], 200)
    if missing_module:
        return SetupError(f"{said}. Run {_INSTALL}, with the Python that runs Ray.")
    return Lost(said)
