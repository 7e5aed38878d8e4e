"""`try`, `retry` and `undo`: hands a person's change to the queue, and waits for its verdict.

A live daemon takes it if it can. Otherwise this process does, as soon as the repository's lock is free. So the
verdict still comes if the daemon ends or is killed meanwhile.
"""

import tempfile
import time
from dataclasses import dataclass

from ratchet import changes, lock
from ratchet.errors import Busy, RatchetError, SetupError
from ratchet.experiment import submissions
from ratchet.project import Project
from ratchet.records import COMPLETED, IN_THE_CODE, Outcome
from ratchet.repo.git import Repository
from ratchet.run import checkout, snapshot, standalone
from ratchet.run.following import Follower
from ratchet.run.options import RunOptions
from ratchet.run.steering import checked_text
from ratchet.services.branch import Version
from ratchet.services.listener import Listener
from ratchet.services.threads import TICK
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, RunRow, SubmissionRow
from ratchet.text import one_line

_MOST_INTERRUPTIONS = 3
_BRANCH_LOOKS = 50


def submit(
    project: Project, text: str, rev: str | None, name: str | None, new: bool, listener: Listener
) -> ExperimentRow:
    """Have a commit's change judged, or else the uncommitted one. With no run, or with `new`, start one."""
    if new and name:
        raise SetupError("--new starts another run, and --run picks an earlier one. Give only one of them.")
    name = name and _find_run(project, name).name
    with Repository(project.root) as repository:
        settings = project.settings()
        _check_may_write(project)
        taken = snapshot.take(project, settings, repository, rev, checked_text(text))
        options = RunOptions(name=name, new=new, base=taken.base)
        row = _Waiter(project, "try", options, taken.submission, listener).verdict()
        with Store(project.database) as store:
            run = store.run(row.run)
            for warning in checkout.not_in_run(
                project, settings, repository, run, store.keeps(run), taken.base
            ):
                listener.say(f"Warning: {warning}")
    return row


def retry(project: Project, id: int, name: str | None, listener: Listener) -> ExperimentRow:
    """Have an earlier experiment's change judged again, on top of the best."""
    run = _find_run(project, name)
    with Store(project.database) as store:
        row = _find_experiment(store, run, id)
    if row.undoes:
        raise SetupError(f"Experiment {id} is an undo. Use `ratchet undo {row.undoes}`, or retry that keep.")
    if row.finished_at is None and project.alive(run.name):
        raise SetupError(f"Experiment {id} has no outcome yet. See `ratchet status`.")
    with Repository(project.root) as repository:
        if not (id and row.commit and repository.resolve(row.commit) and repository.change(row.commit)):
            raise SetupError(f"Experiment {id} has no stored change to measure again.")
    submission = SubmissionRow(run=run.name, hypothesis=row.hypothesis, commit=row.commit, retries=id)
    return _Waiter(project, "retry", RunOptions(name=run.name), submission, listener).verdict()


def undo(project: Project, id: int, text: str, name: str | None, listener: Listener) -> ExperimentRow:
    """Take a keep out with a new commit, or drop a promising change.

    Raises RatchetError, and records nothing, if later keeps rest on it.
    """
    run = _find_run(project, name)
    with Store(project.database) as store, Repository(project.root) as repository:
        row, keeps = _find_experiment(store, run, id), store.keeps(run)
        _check_can_be_undone(row, keeps)
        submission = SubmissionRow(
            run=run.name,
            hypothesis=one_line(f"Undo experiment {id}: {row.hypothesis}"),
            note=checked_text(text),
            commit=row.commit,
            undoes=id,
        )
        try:
            if row.outcome != Outcome.PROMISING:
                best = Version(keeps[-1].id, repository.load(keeps[-1].commit or ""))
                submissions.carried(repository, submission, best)
        except changes.Conflict as conflict:
            why = submissions.conflict_with(store, repository, submission, keeps, conflict)
            raise RatchetError(
                f"Undoing experiment {id} {why}. Nothing was changed. Undo the later keeps first, newest first."
            ) from conflict
    verdict = _Waiter(project, "undo", RunOptions(name=run.name), submission, listener).verdict()
    if verdict.outcome == Outcome.KEPT:  # which settles what the inbox asked about the keep, but not a block
        with Store(project.database) as store:
            why = store.run(run.name).why
            store.answer([one.id for one in store.questions(run.name, id) if one.text != why], "approved")
    return verdict


def why_not_on_branch(project: Project, name: str, id: int) -> str | None:
    """Say why git's branch lacks a keep, or return None if it has it."""
    with Store(project.database) as store, Repository(project.root) as repository:
        for _ in range(_BRANCH_LOOKS):  # a daemon records a keep, and then moves the branch
            run = store.run(name)
            commit, tip = (
                _find_experiment(store, run, id).commit,
                repository.resolve(f"refs/heads/{run.branch}"),
            )
            if tip and not repository.text("rev-list", "-1", str(commit), f"^{tip}"):
                return None
            if "branch" in run.warnings or not project.alive(name):
                break
            time.sleep(TICK)
    return run.warnings.get("branch", "The next `ratchet run` moves it.")


def _check_may_write(project: Project) -> None:
    """Refuse a read-only git folder, which is what the sandboxes of some coding agents leave."""
    try:
        tempfile.TemporaryFile(dir=project.git_dir).close()
    except OSError as error:
        raise SetupError(
            f"ratchet stores the change in {project.git_dir}, and cannot write there ({error.strerror}). "
            "In a coding agent's sandbox, allow this command to run outside it, or make that folder writable."
        ) from error


def _find_run(project: Project, name: str | None) -> RunRow:
    _check_may_write(project)
    with Store(project.database) as store:
        run = store.run(name)
    if not run.base:
        raise SetupError(f"{run.name} is an imported log, which has no commits. Pick another run with --run.")
    return run


def _find_experiment(store: Store, run: RunRow, id: int) -> ExperimentRow:
    if not (row := store.experiment(run.name, id)):
        raise SetupError(f"The run {run.name} has no experiment {id}. `ratchet log` lists them.")
    return row


def _check_can_be_undone(row: ExperimentRow, keeps: list[ExperimentRow]) -> None:
    if row.outcome not in IN_THE_CODE and not any(row.id in keep.proven_with for keep in keeps):
        advice = "`ratchet log --outcome kept --outcome promising` lists those that can be taken out."
        raise SetupError(f"Experiment {row.id} is not a keep: it is {row.outcome}. {advice}")
    if row.undoes:
        raise SetupError(
            f"Experiment {row.id} is an undo. `ratchet retry {row.undoes}` tries that keep again."
        )
    if earlier := next((keep for keep in keeps if keep.undoes == row.id), None):
        raise SetupError(f"Experiment {row.id} was undone already, by experiment {earlier.id}.")


@dataclass
class _Waiter:
    project: Project
    command: str
    options: RunOptions
    submission: SubmissionRow
    listener: Listener

    def verdict(self) -> ExperimentRow:
        """Return the experiment once it is judged. One that a daemon's end cut off is handed in again."""
        interruptions, told = 0, None
        while True:
            holder = lock.holder(self.project.git_dir)
            if holder is None:
                try:
                    return standalone.judge(
                        self.project, self.command, self.options, self.submission, self.listener
                    )
                except Busy:
                    continue
            if holder.command == "run" and holder.run:
                row = self._through_daemon(holder)
                if row and row.outcome in COMPLETED:
                    return row
                if row:
                    if (interruptions := interruptions + 1) == _MOST_INTERRUPTIONS:
                        raise RatchetError(
                            f"It was cut off {interruptions} times. See `ratchet show {row.id}`."
                        )
                    self.listener.say(f"Experiment {row.id} was cut off, so it starts again.")
            elif holder.pid != told:
                told = holder.pid
                self.listener.say(f"Waiting for `ratchet {holder.command}` (process {holder.pid}).")
            time.sleep(TICK)

    def _through_daemon(self, daemon: lock.Holder) -> ExperimentRow | None:
        """Queue the submission, and follow it until it is finished or the daemon is gone. Returns its experiment."""
        run = daemon.run or ""
        if self.options.new or daemon.runs != str(self.project.runs) or self.options.name not in (None, run):
            raise RatchetError(
                f"A daemon is working on the run {run} in {daemon.root}, and takes changes for that run only. "
                "End it with `ratchet stop` first."
            )
        queued = self.submission.changed(run=run, at=time.time())
        follower = Follower(queued, self.listener)
        try:
            with Store(self.project.database) as store:
                store.add(queued)
                while follower.look(store) and self.project.alive(run):
                    time.sleep(2 * TICK)
        finally:
            with Store(self.project.database) as store:  # a Ctrl-C in a query closes the first connection
                store.withdraw_submission(queued)
                follower.look(store)
            follower.close()
            if (row := follower.experiment) and not row.finished_at and self.project.alive(run):
                self.listener.say(f"The daemon goes on with it. `ratchet show {row.id}` has the verdict.")
        return row
