"""Closes what was in flight when the last daemon ended, and brings git and the files in line with the database."""

from ratchet.project import RunFolder
from ratchet.repo.files import remove
from ratchet.repo.git import Repository, experiment_ref, versions_ref
from ratchet.services.branch import Branch
from ratchet.services.journal import Journal
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, RunRow


def recover(repository: Repository, store: Store, journal: Journal, branch: Branch) -> None:
    store.drop_queued_submissions()  # whoever still waits for one hands it in again
    _clear_locks(repository, journal.run)
    for row in journal.unfinished():
        _note_latest_commit(repository, journal, row)
        journal.interrupt(row.id, "the daemon was killed")
    prune_outputs(journal.folder, branch.best.experiment)


def prune_outputs(folder: RunFolder, best: int) -> None:
    """Delete the outputs of every experiment but the best."""
    for path in folder.outputs(best).parent.glob("*"):
        if path != folder.outputs(best):
            remove(path)


def _note_latest_commit(repository: Repository, journal: Journal, row: ExperimentRow) -> None:
    """Update a row from its ref, in case the daemon was killed between making a commit and recording it."""
    if (sha := repository.resolve(experiment_ref(row.run, row.id))) and sha != row.commit:
        about = repository.text("log", "-1", "--no-show-signature", "--format=%T %P %s", sha)
        tree, parent, subject = about.split(" ", 2)
        journal.update(row.id, commit=sha, tree=tree, parent=parent, hypothesis=subject)


def _clear_locks(repository: Repository, run: RunRow) -> None:
    """Remove git's lock files on the run's own refs, which nothing but its daemon writes."""
    git_dir = repository.git_dir
    for folder in (git_dir / experiment_ref(run.name, 0)).parent, git_dir / versions_ref(run.name):
        for lock in folder.glob("*.lock"):
            remove(lock)
    remove(git_dir / f"refs/heads/{run.branch}.lock")
