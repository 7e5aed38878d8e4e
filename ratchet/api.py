"""The Python API, which scripts, the command line and the live page all call.

Each method imports what it needs when it runs, so that importing this module stays cheap.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ratchet.errors import SetupError
from ratchet.project import Project

if TYPE_CHECKING:
    from ratchet.exchange.apply import Applied
    from ratchet.services.listener import Listener
    from ratchet.store.rows import ExperimentRow
    from ratchet.views.closing import VerifyResult
    from ratchet.views.inbox import Inbox
    from ratchet.views.log import LogEntry
    from ratchet.views.outline import Outline
    from ratchet.views.report import Report
    from ratchet.views.runs import Standing
    from ratchet.views.show import Detail
    from ratchet.views.stats import Stats
    from ratchet.views.status import Status


def connect(path: str | PathLike[str] = ".", *, config: str | PathLike[str] | None = None) -> Repo:
    """Return the repository that holds the folder `path`. `config` names other settings, as `--config` does."""
    folder = Path(path).expanduser()
    if not folder.is_dir():
        raise SetupError(f"{folder} is not a folder. Give the path of a repository, or of a folder in one.")
    return Repo(Project.find(Path(config).expanduser() if config else None, folder))


@dataclass(frozen=True)
class Repo:
    """A repository and its runs. It holds nothing open, so threads can share it, and each call reads afresh.

    Reads return frozen values whose attributes are the fields of `--json`. Steering returns the sentence that the
    command prints. `run` names a run, and None means the current one. Failures raise `RatchetError`.
    """

    project: Project

    # Reading

    def status(self, *, run: str | None = None) -> Status:
        """Return how the run stands, and whether it needs a person."""
        from ratchet.views.status import read_status

        return read_status(self._now(), run)

    def log(self, *outcomes: str, run: str | None = None) -> list[LogEntry]:
        """Return the experiments in order of id, or only those with one of these outcomes."""
        from ratchet.records import Outcome
        from ratchet.views.log import read_log

        if unknown := [outcome for outcome in outcomes if outcome not in tuple(Outcome)]:
            raise SetupError(f"{unknown[0]!r} is not an outcome. Choose from {', '.join(Outcome)}.")
        return read_log(self._now(), run, outcomes)

    def show(self, id: int, *, trace: bool = False, run: str | None = None) -> Detail:
        """Return one experiment with its evidence, diff and log. `trace` adds each role's turns and calls."""
        from ratchet.views.show import read_detail

        return read_detail(self._now(), run, id, trace)

    def outline(self, *, run: str | None = None) -> Outline:
        """Return the status, the staircase and a short line for each experiment. It is quick even for thousands."""
        from ratchet.views.outline import read_outline

        return read_outline(self._now(), run)

    def numbers(self, *, run: str | None = None) -> dict[str, dict[int, float]]:
        """Return the numbers recorded beside the metric: for each name, its value in each experiment."""
        from ratchet.views.outline import read_numbers

        return read_numbers(self._now(), run)

    def runs(self) -> list[Standing]:
        """Return every run. The last is the current one."""
        from ratchet.views.runs import read_runs

        return read_runs(self._now())

    def stats(self, *, run: str | None = None) -> Stats:
        """Return what each route and role yielded for its cost."""
        from ratchet.views.stats import read_stats

        return read_stats(self._now(), run)

    def inbox(self, *, run: str | None = None) -> Inbox:
        """Return the questions that wait for a person, and the queued suggestions."""
        from ratchet.views.inbox import read_inbox

        return read_inbox(self._now(), run)

    def report(self, *, diffs: bool = True, run: str | None = None) -> Report:
        """Return the review of the run. Without `diffs`, git is not asked for the keeps' diffs."""
        from ratchet.views.report import read_report

        return read_report(self._now(), run, with_diffs=diffs)

    def write_report(self, path: str | PathLike[str] | None = None, *, run: str | None = None) -> Path:
        """Write the review as a page (.html), a chart (.png) or a pull request's text (.md), and return its path."""
        from ratchet.views.publish import publish

        return publish(self._now(), run, Path(path) if path else None)

    # Steering

    def suggest(self, text: str, *, builds_on: int | None = None, run: str | None = None) -> str:
        """Queue an idea for the next proposal, which starts with the change of the experiment `builds_on`."""
        from ratchet.run import steering

        return steering.suggest(self._now(), run, text, builds_on)

    def approve(self, id: int, text: str = "", *, run: str | None = None) -> str:
        """Let an experiment in the inbox go on, or answer its question with `text`."""
        from ratchet.run import steering

        return steering.answer(self._now(), run, id, "approved", text)

    def reject(self, id: int | str, text: str = "", *, run: str | None = None) -> str:
        """Turn down an experiment in the inbox. The agent gets `text` as a correction.

        An id such as `"s3"` removes that suggestion from the queue.
        """
        from ratchet.run import steering

        if isinstance(id, str):
            return steering.withdraw(self._now(), run, id)
        return steering.answer(self._now(), run, id, "rejected", text)

    def pause(self) -> str:
        """Let the daemon finish the work in hand, and start nothing more until `resume`."""
        from ratchet.run import steering

        return steering.pause(self._now(), paused=True)

    def resume(self) -> str:
        """Let the daemon go on after `pause`."""
        from ratchet.run import steering

        return steering.pause(self._now(), paused=False)

    def stop(self, *, now: bool = False) -> str:
        """End the daemon after the experiment in hand, or at once with `now`."""
        from ratchet.run import steering

        return steering.stop(self._now(), now=now)

    # Running. Each works in this process, and with `progress` prints how it is getting on.

    def run(
        self,
        *,
        experiments: int | None = None,
        seconds: float | None = None,
        until: str | None = None,
        usd: float | None = None,
        no_limit: bool = False,
        agent: str | None = None,
        new: bool = False,
        name: str | None = None,
        progress: bool = False,
    ) -> Status:
        """Continue the current run or start one, and return how it stands once it has ended, or is blocked."""
        from ratchet.run import daemon
        from ratchet.run.options import RunOptions
        from ratchet.services.budget import Limits

        for key, limit in (("experiments", experiments), ("seconds", seconds), ("usd", usd)):
            if limit is not None and not (isinstance(limit, int | float) and 0 <= limit < float("inf")):
                raise SetupError(f"`{key}` is {limit!r}. Give a number that is 0 or more.")
        options = RunOptions(Limits(experiments, seconds, until, usd), no_limit, agent, new, name)
        with _listener(progress) as listener:
            name, _ = daemon.run(self._now(), options, listener, lambda: None, time.monotonic())
        return self.status(run=name)

    def verify(
        self,
        *,
        each: bool = False,
        repeats: int | None = None,
        run: str | None = None,
        progress: bool = False,
    ) -> VerifyResult:
        """Measure base and best afresh. `each` also measures every keep against the one before it."""
        from ratchet.run.verify import verify
        from ratchet.views.closing import verdict_of

        if repeats is not None and repeats < 1:
            raise SetupError(f"`repeats` is {repeats}. Give 1 or more.")
        with _listener(progress) as listener:
            row, found = verify(self._now(), run, each, listener, repeats)
        return verdict_of(row.name, found)

    def apply(
        self,
        *,
        only: Collection[int] = (),
        squash: bool = False,
        branch: str | None = None,
        run: str | None = None,
    ) -> Applied:
        """Put the keeps, or `only` those with these ids, on a new branch from today's HEAD."""
        from ratchet.exchange.apply import apply

        return apply(self._now(), run, only, squash, branch)

    def verify_applied(self, applied: Applied, *, progress: bool = False) -> VerifyResult:
        """Measure the branch that `apply` made against the HEAD that it started from."""
        from ratchet.run.verify import compare
        from ratchet.views.closing import verdict_of

        with _listener(progress) as listener:
            found = (
                compare(self._now(), applied.run, applied.head, applied.tip, listener)
                if applied.branch
                else []
            )
        return verdict_of(applied.run.name, found)

    # Having a change judged. Each waits for the verdict, and with `progress` prints how it is getting on.

    def submit(
        self,
        text: str = "",
        *,
        rev: str | None = None,
        new: bool = False,
        run: str | None = None,
        progress: bool = False,
    ) -> Detail:
        """Have the uncommitted changes judged against the best, or the change of the commit `rev`.

        `text` says what the change does. If there is no run, or with `new`, this starts one.
        """
        from ratchet.run.submitting import submit

        return self._verdict(lambda listener: submit(self._now(), text, rev, run, new, listener), progress)

    def retry(self, id: int, *, run: str | None = None, progress: bool = False) -> Detail:
        """Have an experiment's change judged again, as a new experiment."""
        from ratchet.run.submitting import retry

        return self._verdict(lambda listener: retry(self._now(), id, run, listener), progress)

    def undo(self, id: int, text: str = "", *, run: str | None = None, progress: bool = False) -> Detail:
        """Take a keep out with a new commit, and measure the result. The agent gets `text` as the reason."""
        from ratchet.run.submitting import undo

        return self._verdict(lambda listener: undo(self._now(), id, text, run, listener), progress)

    def _verdict(self, wait: Callable[[Listener], ExperimentRow], progress: bool) -> Detail:
        from ratchet.services.listener import Silent
        from ratchet.views.live import Progress

        with Progress() if progress else nullcontext(Silent()) as listener:
            row = wait(listener)
        return self.show(row.id, run=row.run)

    def _now(self) -> Project:
        """Return the project with nothing cached, since a Repo may outlive a change of `runs_dir`."""
        return Project(self.project.root, self.project.config)


def _listener(progress: bool) -> AbstractContextManager[Listener]:
    from ratchet.services.listener import Silent
    from ratchet.views.live import Live

    return Live() if progress else nullcontext(Silent())
