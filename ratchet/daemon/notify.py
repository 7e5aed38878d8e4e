"""Calls the user's `notify` command, without ever holding up the run."""

import json
import os
import signal
import subprocess
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor

from ratchet.daemon.session import Session
from ratchet.records import Outcome
from ratchet.store.tables import Experiment
from ratchet.text import one_line, tail

_SECONDS = 15


class Notifier:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._thread = ThreadPoolExecutor(1, "notify")
        self._sent: list[Future[None]] = []
        session.journal.on_question = lambda asked: self.send("question", asked.text, asked.experiment)
        session.journal.on_keep = lambda row: self.send("keep", f"{row.hypothesis}: {row.reason}", row.id)

    def send(self, event: str, message: str, experiment: int | None = None) -> None:
        session, run = self._session, self._session.run
        if not (command := session.settings.notify):
            return
        known = session.store.experiments(run.name, Outcome.BASELINE, Outcome.KEPT)
        best = max(known, key=lambda row: row.finished_at or 0, default=Experiment(run=run.name, id=0))
        notice = {
            "event": event,
            "message": message,
            "experiment": experiment,
            "run": run.name,
            "branch": run.branch,
            "state": run.state,
            "metric": run.metric,
            "baseline": known[0].value if known else None,
            "best": best.value,
            "best_commit": best.commit,
        }
        self._sent = [sent for sent in self._sent if not sent.done()]
        self._sent.append(self._thread.submit(self._call, command, json.dumps(notice) + "\n"))

    def close(self) -> None:
        """If the command is slow, only the last notice is waited for."""
        try:
            for sent in self._sent[:-1]:
                sent.result(timeout=2)
        except TimeoutError:
            for sent in self._sent[:-1]:
                sent.cancel()
        self._thread.shutdown()

    def _call(self, command: str, notice: str) -> None:
        try:
            trouble = _run(command, notice, str(self._session.project.root))
        except OSError as error:
            trouble = f"could not be started: {error}"
        if trouble:
            self._session.post(self._session.journal.event, "notify", f"`notify` {trouble}")


def _run(command: str, notice: str, folder: str) -> str | None:
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=folder,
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
