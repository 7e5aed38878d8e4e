"""Moves a run's branch that had to stay behind, as while it was checked out, without a daemon."""

from contextlib import suppress

from ratchet import lock
from ratchet.errors import RatchetError
from ratchet.project import Project
from ratchet.store import Store


def catch_up(project: Project, name: str | None) -> None:
    """Try again to move a branch that is behind. Any trouble stays a warning of the run."""
    with suppress(RatchetError, OSError):
        with Store(project.database) as store:
            if "branch" not in store.run(name).warnings or lock.holder(project.git_dir):
                return
        # Every `status` gets this far, and few any further.
        from ratchet.repo.git import Repository
        from ratchet.run.repo_lock import lock_repository
        from ratchet.services.branch import move_branch

        with (
            lock_repository(project, "status"),
            Store(project.database) as store,
            Repository(project.root) as repository,
        ):
            run = store.run(name)
            best = next((keep.commit for keep in store.keeps(run)[::-1]), run.base) or ""
            if not move_branch(repository, run, best):
                warnings = {kind: text for kind, text in run.warnings.items() if kind != "branch"}
                store.save(run.changed(branch_at=best, warnings=warnings))
