"""Runs one entry of `evaluate.launch`, and exchanges messages with the worker behind it."""

import itertools
import json
import os
import queue
import re
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from ratchet.evaluation.launch import bundle, serve
from ratchet.evaluation.remote.calls import Lost
from ratchet.text import duration, one_line

ANSWER_SECONDS = 60.0  # for the first sign of life from a host, unless its job is in a queue
_GRACE_SECONDS = 5
# If the daemon dies, its end of a pipe closes, and this ends the entry. A job in a queue reads no input yet.
_WATCHDOG = (
    "(trap '' TERM; read _ < /dev/fd/{lifeline}; kill -TERM 0; sleep {grace}; kill -KILL 0)"
    " < /dev/null > /dev/null 2>&1 &"
)
_QUEUED = re.compile(r"\bqueued\b|waiting for (resources|dispatch|job)|Pulling from", re.IGNORECASE)
_ADVICE = {
    r"Host key verification failed": "Connect once by hand, to check and accept the host's key",
    r"Permission denied \(|Too many authentication": (
        "ratchet cannot type a password: use a key, an ssh agent or an open ControlMaster"
    ),
}


class Connection:
    """Implements `Channel`. The entry has no terminal, so a prompt fails and cannot hang."""

    def __init__(self, entry: str, folder: Path, env: Mapping[str, str]) -> None:
        self.host: Future[str] = Future()  # its name, once the host's Python has answered
        self.worker: Future[None] = Future()  # done once the worker itself has
        self.ended: Future[str] = Future()  # why
        self._may_queue = False  # until the entry says that it waits in a queue
        self._said: deque[str] = deque(maxlen=3)  # the latest lines that are no messages
        self._lock, self._numbers = threading.Lock(), itertools.count(serve.FIRST_REQUEST)
        self._waiting: dict[int, Future[bytes]] = {}
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._outbox.put(bundle.opening_script())
        self._closing = threading.Event()
        theirs, self._lifeline = os.pipe()
        try:
            self._process = subprocess.Popen(
                f"{_WATCHDOG.format(lifeline=theirs, grace=_GRACE_SECONDS)}\n{entry.strip()} sh",
                shell=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env={**env, "SSH_ASKPASS_REQUIRE": "never"},
                pass_fds=[theirs],
                start_new_session=True,
            )
        except OSError as error:
            os.close(self._lifeline)
            raise Lost(f"it could not be started: {error}") from error
        finally:
            os.close(theirs)
        self._complaints = threading.Thread(target=self._read_complaints, name="launch", daemon=True)
        self._complaints.start()
        for work in (self._write, self._read):
            threading.Thread(target=work, name="launch", daemon=True).start()

    @property
    def queued(self) -> str | None:
        """Return what the entry has said of its wait in a queue, while it waits there."""
        return None if self.host.done() else next(filter(_QUEUED.search, reversed(list(self._said))), None)

    def send(self, request: bytes) -> Future[bytes]:
        future: Future[bytes] = Future()
        with self._lock:
            if self.ended.done():
                future.set_exception(Lost(self.ended.result()))
            else:
                self._waiting[number := next(self._numbers)] = future
                self._outbox.put(serve.encode(number, request))
        return future

    def close(self) -> None:
        """End the entry, and return when it has ended."""
        self._closing.set()
        self._outbox.put(None)
        self.ended.result()

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as file:
            while True:
                try:
                    data = self._outbox.get(timeout=serve.BEAT_SECONDS)
                except queue.Empty:
                    data = serve.encode(serve.BEAT) if self.host.done() else b""
                if data is None:
                    return
                file.write(data)
                file.flush()

    def _read_complaints(self) -> None:
        assert self._process.stderr
        with self._process.stderr as file:
            for line in file:
                self._note(line)

    def _note(self, line: bytes) -> None:
        if text := one_line(line.decode(errors="replace"), 200):
            self._said.append(text)
            self._may_queue |= bool(_QUEUED.search(text))

    def _read(self) -> None:
        """Hand out the answers until the entry ends or falls silent. Then end it, and fail all that waits."""
        assert self._process.stdout
        why = None
        try:
            for line in serve.lines(self._process.stdout.fileno(), self._may_wait):
                if message := serve.decode(line):
                    self._take(*message)
                else:
                    self._note(line)
        except TimeoutError:
            why = f"no answer in {duration(self._patience)}"
        except Lost as error:
            why = str(error)
        finally:
            before = list(self._said)
            self._end_processes(at_once=why is not None)
            self._process.stdout.close()
            self._fail(why, before if why else list(self._said))  # what it says of being ended is no cause

    @property
    def _patience(self) -> float:
        return serve.SILENCE_SECONDS if self.host.done() else ANSWER_SECONDS

    def _may_wait(self, silence: float) -> bool:
        in_queue = self._may_queue and not self.host.done()
        return not self._closing.is_set() and (in_queue or silence < self._patience)

    def _take(self, number: int, data: bytes) -> None:
        if number == serve.HELLO:
            hello = json.loads(data)
            if (self.worker if hello["worker"] else self.host).done():
                raise Lost("it starts the worker more than once. With srun, add --ntasks=1")
            self._said.clear()
            if hello["worker"]:
                self.worker.set_result(None)
            else:
                self.host.set_result(hello["host"])
        elif number == -serve.HELLO:
            self._said.clear()
            raise Lost(data.decode())
        elif future := self._waiting.pop(abs(number), None):
            if number > 0:
                future.set_result(data)
            else:
                future.set_exception(Lost(data.decode(errors="replace")))

    def _end_processes(self, *, at_once: bool) -> None:
        """End the entry's process group, gently first, so that a scheduler's client gives its job back.

        The watchdog stays in the group until the last signal, so the group's id cannot have become another's.
        """
        self._outbox.put(None)
        for number, seconds in ((signal.SIGTERM, 0 if at_once else 1), (signal.SIGKILL, _GRACE_SECONDS)):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
            self._complaints.join(min(seconds, 1))
            with suppress(OSError):
                os.killpg(self._process.pid, number)
        self._process.wait()
        os.close(self._lifeline)

    def _fail(self, why: str | None, lines: list[str]) -> None:
        said = " ".join(lines).rstrip(".")
        advice = next((text for pattern, text in _ADVICE.items() if re.search(pattern, said)), None)
        if not (why or self.host.done() or self._process.returncode):
            advice = "It must pass its standard input on, as `docker run -i` does"
        why = why or f"it ended with exit code {self._process.returncode}"
        why = ". ".join(filter(None, (f"{why}: {said}" if said else why, advice)))
        with self._lock:
            futures: list[Future[Any]] = [self.host, self.worker, *self._waiting.values()]
            for future in futures:
                if not future.done():
                    future.set_exception(Lost(why))
            self.ended.set_result(why)
