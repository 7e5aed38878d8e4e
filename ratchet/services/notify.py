"""Calls the user's `notify` command, without ever holding up the run."""

import json
import os
import signal
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO

from ratchet.records import Outcome
from ratchet.store.rows import ExperimentRow, RunRow
from ratchet.text import one_line, tail

_SECONDS = 15


class Notifier:
    """It holds the facts of a notice in memory, so that it can also report a database that is unavailable."""

    def __init__(self, command: Callable[[], str | None], folder: Path, run: RunRow) -> None:
        self._command, self._folder, self._run = command, folder, run
        self._baseline: float | None = None
        self._best: ExperimentRow | None = None
        self._thread = ThreadPoolExecutor(1, "notify")
        self._sent = deque[Future[None]](maxlen=1000)
        self._failures = deque[str]()

    def note_run(self, run: RunRow) -> None:
        self._run = run

    def note_best(self, row: ExperimentRow) -> None:
        """Take in the baseline or a keep."""
        self._best = row
        if row.outcome == Outcome.BASELINE:
            self._baseline = row.value

    def send(self, event: str, message: str, experiment: int | None = None) -> None:
        run, best = self._run, self._best
        if not (command := self._command()):
            return
        notice = {
            "event": event,
            "message": message,
            "experiment": experiment,
            "run": run.name,
            "branch": run.branch,
            "state": run.state,
            "metric": run.metric,
            "baseline": self._baseline,
            "best": best.value if best else None,
            "best_commit": best.commit if best else None,
        }
        self._sent.append(self._thread.submit(self._call, command, json.dumps(notice) + "\n"))

    def failures(self) -> Iterator[str]:
        """Yield, once each, what has gone wrong with the command."""
        while self._failures:
            yield self._failures.popleft()

    def flush(self) -> None:
        """Wait until the notices have been sent. If the command is slow, only the last one is waited for."""
        *earlier, last = self._sent or [self._thread.submit(lambda: None)]
        self._sent.clear()
        try:
            for sent in earlier:
                sent.result(timeout=2)
        except TimeoutError:
            for sent in earlier:
                sent.cancel()
        last.result()

    def close(self) -> None:
        self.flush()
        self._thread.shutdown()

    def _call(self, command: str, notice: str) -> None:
        try:
            trouble = _run(command, notice, self._folder)
        except OSError as error:
            trouble = f"could not be started: {error}"
        if trouble:
            self._failures.append(f"`notify` {trouble}")


def _run(command: str, notice: str, folder: Path) -> str | None:
    """Run the command with the notice on its standard input, and say what went wrong, if anything did."""
    with _scratch_file() as said:
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=folder if folder.is_dir() else None,  # it may be telling that the folder was moved
            stdin=subprocess.PIPE,
            stdout=said,
            stderr=said,
            start_new_session=True,
        )
        try:
            process.communicate(notice.encode(), timeout=_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            return f"was ended after {_SECONDS} seconds"
        said.seek(max(0, said.seek(0, os.SEEK_END) - 1000))
        last = one_line(tail(said.read().decode(errors="replace"), 1))
    return f"exited with {process.returncode}: {last}" if process.returncode else None


def _scratch_file() -> IO[bytes]:
    try:
        return tempfile.TemporaryFile()
    except OSError:  # it may be telling that the disk is full
        return open(os.devnull, "r+b")
