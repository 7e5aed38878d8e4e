"""The straight line of keeps, and the git branch that follows it."""

import threading
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ratchet.errors import SetupError
from ratchet.records import Outcome
from ratchet.repo.git import Commit, GitError, Repository
from ratchet.services.journal import Journal
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, RunRow


@dataclass(frozen=True)
class Version:
    """A commit, and the experiment that made it. The baseline is 0, and the head has the id of its last change.

    `Branch.best` stays one object until the next keep, so `is` tells whether a version is still the best.
    """

    experiment: int
    commit: Commit


@dataclass(frozen=True)
class Keep:
    """A commit that is to go on the branch, and the fields that its experiment's row gets."""

    parent: Version
    version: Version
    hypothesis: str
    evidence: str
    fields: Mapping[str, Any]


class Branch:
    """Knows the best version. The database says what is kept, and git's branch is moved to match it."""

    def __init__(self, repository: Repository, store: Store, journal: Journal) -> None:
        self._repository, self._store, self._journal = repository, store, journal
        self._best_lock = threading.Lock()  # makes the best and the peak change together
        self._git_lock = threading.Lock()  # held while git's branch is moved
        self.base = self.load(0, journal.run.base)
        self._peak: tuple[int, str | None] = (0, journal.run.base)
        self._loss_since_peak = 0.0  # what simplifications have lost, and later keeps have not won back
        keeps = store.keeps(journal.run)
        for row in keeps:
            self._track_peak(row)
        self.best = self.load(keeps[-1].id, keeps[-1].commit) if keeps else self.base

    def load(self, experiment: int, sha: str | None) -> Version:
        if not sha or not self._repository.resolve(sha):
            raise SetupError(
                f"Commit {sha} of the run {self._journal.run.name} is not in this repository. Use --new."
            )
        return Version(experiment, self._repository.load(sha))

    def version_at(self, sha: str | None) -> Version:
        """Return the version with this commit. If no experiment made it, as with some heads, its id is 0."""
        if sha == (best := self.best).commit.sha:
            return best
        keep = self._store.experiment_with_commit(self._journal.run.name, sha or "")
        return self.load(keep.id if keep else 0, sha)

    def value(self, version: Version) -> float:
        """Return the value that was recorded for the base, a keep or a promising change."""
        row = self._store.experiment(self._journal.run.name, version.experiment)
        assert row and row.value is not None, "it has no value"
        return row.value

    def has(self, version: Version) -> bool:
        """Check whether this is the base or a keep."""
        if version is self.best or version.commit.sha == self.base.commit.sha:
            return True
        row = self._store.experiment(self._journal.run.name, version.experiment)
        return row is not None and (row.outcome, row.commit) == (Outcome.KEPT, version.commit.sha)

    def first_keep(self, has_fault: Callable[[Version], bool]) -> int:
        """Return the first keep that has a fault which the best has, and the base has not."""
        keeps = self._store.keeps(self._journal.run)
        at = bisect_left(keeps[:-1], True, key=lambda keep: has_fault(self.load(keep.id, keep.commit)))
        return keeps[at].id

    def peak(self) -> Version:
        """Return the version that simplifications are compared with, so that their small losses cannot add up.

        It is the latest keep, or the base, that is no simplification and has won back what earlier ones lost.
        """
        with self._best_lock:
            best, peak = self.best, self._peak
        return best if peak[0] == best.experiment else self.load(*peak)

    def keep(self, keeps: Sequence[Keep]) -> None:
        """Finish these experiments as kept, all or none, and make the last the best. `Head.keep` calls this."""
        endings = {
            keep.version.experiment: {
                "outcome": Outcome.KEPT,
                "reason": keep.evidence,
                "commit": keep.version.commit.sha,
                "tree": keep.version.commit.tree,
                "parent": keep.parent.commit.sha,
                **keep.fields,
            }
            for keep in keeps
        }
        with self._best_lock:
            for row in self._journal.finish_all(endings):
                self._track_peak(row)
            self.best = keeps[-1].version

    def move_git_branch(self) -> None:
        """Move git's branch to the best keep. If that would disturb the user, or fails, warn instead."""
        with self._git_lock:
            best = self.best.commit.sha
            trouble = move_branch(self._repository, self._journal.run, best)
            if not trouble:
                self._journal.update_run(branch_at=best, durable=False)
            self._journal.warn("branch", trouble)

    def _track_peak(self, row: ExperimentRow) -> None:
        """Take in a new keep, and make it the peak if it fits the description in `peak`."""
        gain = row.gain or 0.0
        self._loss_since_peak = max(0.0, -gain if row.simplification else self._loss_since_peak - gain)
        if row.undoes:  # the person has given up that gain
            self._loss_since_peak = 0.0
        if not row.simplification and not self._loss_since_peak:
            self._peak = (row.id, row.commit)


def move_branch(repository: Repository, run: RunRow, best: str) -> str | None:
    """Move git's branch to the best keep, or say why it has to stay where it is."""
    try:
        trouble = _move(repository, run, best)
    except GitError as error:
        trouble = f"{run.branch} could not be moved: {str(error).rstrip('.')}."
    return trouble and f"{trouble} The keeps are safe; the best is {best[:7]}."


def _move(repository: Repository, run: RunRow, best: str) -> str | None:
    ref = f"refs/heads/{run.branch}"
    at, _, checkout = repository.text(
        "for-each-ref", "--format=%(objectname) %(worktreepath)", ref
    ).partition(" ")
    if at == best:
        return None
    if at and at != run.branch_at:
        later_keeps = repository.text("rev-list", f"{run.branch_at or run.base}..{best}").split()
        if at not in later_keeps:
            return f"Someone moved {run.branch}, so ratchet leaves it alone. Rename it to have it made again."
    if checkout:
        return (
            f"{run.branch} is checked out, so it stays where it is until you switch away and run "
            f"`ratchet status`, or run `git merge --ff-only {best[:12]}` on it."
        )
    repository.write("update-ref", "-m", "ratchet", ref, best, at)
    return None
