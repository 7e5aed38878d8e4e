"""The copies that agents work in. They are reused, since a fresh one of a large repository is slow."""

import itertools
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from ratchet.agents.base import Exit, Launch
from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Outage
from ratchet.evaluation.host import PreparedHost
from ratchet.evaluation.local import LocalSlot
from ratchet.evaluation.sandboxed_copy import Process, SandboxedCopy, user_paths
from ratchet.evaluation.slot import MAX_OUTAGE_WAITS, Job, evaluate_and_pay
from ratchet.records import SYMLINK, Change, Edit, Failure, File, Outcome
from ratchet.repo.copy import Survey
from ratchet.repo.files import FOLDER, Entry, below, changed, remove, walk
from ratchet.repo.git import Commit, Repository
from ratchet.repo.layout import Layout
from ratchet.repo.private import PrivateGit
from ratchet.repo.scope import ignored
from ratchet.sandbox import CappedLog, Level
from ratchet.sandbox.disk import is_full
from ratchet.services.timing_lock import TimingLock

CHANGE_BYTES, CHANGE_FILES = 20 * 2**20, 2000
_LITTER = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"}


@dataclass(frozen=True)
class WorkspaceRequest:
    """What a workspace is wanted for, and who pays for the steps that it runs."""

    settings: Settings
    experiment: int
    parent: Commit
    cancel: Cancel
    spend: Callable[[float], None]
    with_git: bool  # whether it gets a one-commit repository, as command agents expect


class _Folder:
    """The files and processes of a workspace, which outlast each use of it."""

    def __init__(self, path: Path, host: PreparedHost, repository: Repository) -> None:
        self._path, self._host, self._repository = path, host, repository
        self.sandboxed = SandboxedCopy(path, replace(host.candidate, cache=None), repository)
        self.final_survey: Survey | None = None  # what the last agent left changed; the next reset uses it

    @cached_property
    def slot(self) -> LocalSlot:
        """Return the slot in which the agent's `build` and `checks` are tried."""
        return LocalSlot("workspace", self._path / "try", self._host, self._repository)

    def remove_added_files(self) -> None:
        """Delete what the agent added to the copy, so that large files do not hold the disk while it is idle."""
        with suppress(OSError):
            self.final_survey = self.final_survey or self.sandboxed.copy.survey()
            for name in self.final_survey.extra:
                remove(self.sandboxed.copy.path / name)

    def close(self) -> None:
        self.sandboxed.close()
        if "slot" in vars(self):
            self.slot.close()


@dataclass
class Workspaces:
    """Lends out workspaces, and makes another whenever all are in use."""

    folder: Path
    host: PreparedHost
    layout: Layout
    repository: Repository
    private_git: PrivateGit
    timing_lock: TimingLock
    _idle: list[_Folder] = field(default_factory=list)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @contextmanager
    def lend(self, request: WorkspaceRequest, start: Change) -> Iterator["CopyWorkspace"]:
        """Yield a workspace that holds the parent's files, with `start` applied."""
        try:
            folder = self._idle.pop()
        except IndexError:
            folder = _Folder(self.folder / f"workspace-{next(self._numbers)}", self.host, self.repository)
        try:
            yield CopyWorkspace(self, folder, request, start)
        finally:
            folder.remove_added_files()
            self._idle.append(folder)

    def close(self) -> None:
        for folder in self._idle:
            folder.close()


class CopyWorkspace:
    """One use of a workspace. `agents.base.Workspace` says what each method does."""

    def __init__(self, owner: Workspaces, folder: _Folder, request: WorkspaceRequest, start: Change) -> None:
        self._owner, self._folder, self._request, self._start = owner, folder, request, start
        self._sandboxed = folder.sandboxed
        self._outages = 0
        self._parent_files = owner.layout.visible(request.parent)
        self._files = changed(self._parent_files, start)
        # The links and ratchet's own folder leave mount points in the copy, which are no part of the change.
        self._mounted_paths = (*owner.host.candidate.links, *owner.layout.scope.runs)
        self.path = self._sandboxed.copy.path
        self.home = self.path.with_name("home")
        self.confined = owner.host.candidate.level is not Level.NONE
        self.may_edit = owner.layout.scope.may_edit
        self.reset()

    def files(self) -> Sequence[str]:
        return sorted(path for path, entry in self._files.items() if entry.mode != FOLDER)

    def editable_files(self) -> Sequence[str]:
        return sorted(self._files.keys() - self._owner.layout.fixed.keys())

    def reset(self) -> None:
        request, private = self._request, self._owner.private_git
        with self._owner.timing_lock.take("agent", request.cancel):
            git = (
                private.entries(request.parent.tree, self._parent_files, self._mounted_paths)
                if request.with_git
                else {}
            )
            survey, self._folder.final_survey = self._folder.final_survey, None
            self._sandboxed.reset_to({**self._files, **git}, survey)

    def change(self) -> Change:
        return self._change(self._sandboxed.copy.survey())

    def final_change(self) -> Change:
        self._folder.final_survey = survey = self._sandboxed.copy.survey()
        return self._change(survey)

    def _change(self, survey: Survey) -> Change:
        edits, bytes_left = [], CHANGE_BYTES
        for path, entry in itertools.islice(self._maybe_changed(survey), CHANGE_FILES + 1):
            before, after = (
                self._owner.repository.read(self._parent_files.get(path)),
                _read(entry, bytes_left + 1),
            )
            if before != after:
                edits.append(Edit(path, before, after))
                bytes_left -= len(after.data) if after else 0
            if bytes_left < 0:
                break  # the gates refuse it, so the rest need not be read
        return tuple(sorted(edits, key=lambda edit: edit.path))

    def run_step(self, name: Literal["build", "checks"]) -> Failure | None:
        change = self.change()
        if violation := self._owner.layout.scope.violation(change):
            return Failure(Outcome.REJECTED, violation)
        if best_works := self._outages >= MAX_OUTAGE_WAITS:
            self._step(name, ())  # raises Outage again unless the change is the cause
        try:
            failure = self._step(name, change)
        except Outage as outage:
            self._outages += 1
            if not best_works:
                raise
            failure = Failure(Outcome.CRASHED, f"{outage} every time, while the best works")
        self._outages = 0
        return failure

    def _step(self, name: Literal["build", "checks"], change: Change) -> Failure | None:
        request = self._request
        files = changed(self._parent_files, change)
        tree = f"{request.parent.tree}+{hash(change)}"
        job = Job(
            request.settings, tree, files, request.experiment, 0, checks=name == "checks", measure=False
        )
        with self._owner.timing_lock.take("agent", request.cancel):
            return evaluate_and_pay(self._folder.slot, [job], request.cancel, request.spend)[0].failure

    def launch(self, launch: Launch) -> Exit:
        settings, stdout, stderr = self._request.settings, CappedLog(None), CappedLog(None)
        writable = [*settings.agent.writable, *settings.sandbox.writable]
        process = Process(
            launch.command,
            {**launch.env, "RATCHET_EXPERIMENT": str(self._request.experiment)},
            launch.seconds,
            _Lines(stdout, launch.should_continue).write if launch.should_continue else stdout.write,
            stderr.write,
            prompt=launch.prompt,
            writable=(*launch.home, *user_paths(writable, self._owner.host.candidate.checkout)),
            readable=launch.readable,
            secrets={*launch.secrets, *settings.agent.secrets, *settings.sandbox.secrets},
            network=True,
            nice=True,
            read_only=launch.read_only,
        )
        finished = None
        with self._owner.timing_lock.take("agent", self._request.cancel), suppress(_Stopped):
            finished = self._sandboxed.run(process, self._request.cancel)
        retry_reason = None
        if is_full(self.path.parent):  # an agent seldom notices that its edit was cut short
            retry_reason = "the disk is full, so the agent's edit may be incomplete"
        elif finished and finished.timed_out and (finished.slept or finished.stalled):
            retry_reason = "the machine or the daemon was suspended during the agent's turn"
        if finished is None:
            return Exit(128 + signal.SIGKILL, False, stdout.text(), stderr.text(), retry_reason, stopped=True)
        return Exit(finished.code, finished.timed_out, stdout.text(), stderr.text(), retry_reason)

    def _maybe_changed(self, survey: Survey) -> Iterator[tuple[str, Entry | None]]:
        """Yield the paths that may differ from the parent, with what is there now."""
        known = {*survey.altered, *(edit.path for edit in self._start)}
        for path in sorted(known):
            if not path.startswith(".git/"):
                yield path, next((entry for _, entry in walk(self.path, path)), None)
        new = (*survey.extra, *(path for path in survey.altered if (self.path / path).is_dir()))
        rules = self._ignore_files() if new else {}
        for name in new:
            for path, entry in walk(self.path, name, skip=lambda path: self._is_litter(path, rules)):
                if entry.mode != FOLDER and path not in known:
                    yield path, entry

    def _is_litter(self, path: str, rules: dict[str, bytes]) -> bool:
        folder = "/" if os.path.isdir(self.path / path) else ""
        return (
            bool(_LITTER & set(path.split("/")))
            or below(path, self._mounted_paths)
            or ignored(path + folder, rules)
        )

    def _ignore_files(self) -> dict[str, bytes]:
        found = (
            (path, entry) for path, entry in self._parent_files.items() if f"/{path}".endswith("/.gitignore")
        )
        read = self._owner.repository.read
        return {path.removesuffix(".gitignore"): file.data for path, entry in found if (file := read(entry))}


class _Stopped(Exception):
    """Leaves a launch early, which ends all of its processes."""


class _Lines:
    """Logs a launch's output, and passes each whole line to the agent, which may stop the launch."""

    def __init__(self, log: CappedLog, should_continue: Callable[[str], bool]) -> None:
        self._log, self._goes_on = log, should_continue
        self._unfinished = bytearray()

    def write(self, data: bytes) -> None:
        self._log.write(data)
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._unfinished = self._unfinished + end, bytearray()
            if not self._goes_on(line.decode(errors="replace")):
                raise _Stopped
        if len(self._unfinished) < CHANGE_BYTES:
            self._unfinished += rest


def _read(entry: Entry | None, limit: int) -> File | None:
    if entry is None or entry.mode == FOLDER:
        return None
    if not isinstance(entry.content, Path):
        return File(os.fsencode(entry.content), SYMLINK)
    if not os.access(entry.content, os.R_OK):
        entry.content.chmod(0o600)
    with entry.content.open("rb") as file:
        return File(file.read(min(limit, os.fstat(file.fileno()).st_size)), entry.mode)
