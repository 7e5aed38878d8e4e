"""Takes a repository for one command that evaluates, and notices if its folder of runs is taken away."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ratchet.lock import Lock
from ratchet.project import DATABASE, Project
from ratchet.repo.files import empty, remove
from ratchet.repo.git import Repository
from ratchet.store import Store, StoreError, StoreUnavailable
from ratchet.store.saving import saving


class RepoLock:
    """A repository that this process has to itself, with an empty folder for private copies."""

    def __init__(self, project: Project, file: Lock, runs_folder: int) -> None:
        """`runs_folder` is a descriptor of the folder, which still finds it after it has been moved."""
        self.project, self.file, self._runs_folder = project, file, runs_folder
        self._inodes: dict[Path, int | None] = {}

    def watch(self, *paths: Path) -> None:
        """Note which files these paths lead to now."""
        self._inodes = {path: _inode(path) for path in paths}

    def lost(self) -> str | None:
        """Say what has become of the watched files, if one is no longer where it was."""
        if all(_inode(path) == inode for path, inode in self._inodes.items()):
            return None
        runs = self.project.runs
        if os.fstat(self._runs_folder).st_nlink and _inode(runs) != os.fstat(self._runs_folder).st_ino:
            return (
                f"{runs} was moved or renamed while ratchet ran. "
                "Nothing is lost: `ratchet run` goes on from where the repository and that folder are now."
            )
        return (
            f"{runs} was deleted or emptied while ratchet ran, as `git clean -x` and `git stash --all` do. "
            "Logs and outputs are gone, but the records and the commits are saved, and `ratchet run` goes on."
        )

    def rescue(self, store: Store) -> None:
        """Save the database in git's folder if its file has been deleted while it was open."""
        inode, rescued = self._inodes.get(self.project.runs / DATABASE), self.project.rescued_database
        if inode and rescued and _inode(Path(DATABASE), self._runs_folder) != inode:
            with suppress(StoreError, StoreUnavailable, OSError):  # the whole repository may be gone
                store.copy_to(rescued)


@contextmanager
def lock_repository(project: Project, command: str) -> Iterator[RepoLock]:
    """Take the repository's lock for a command. Raises RatchetError if another command has it."""
    with Repository(project.root) as repository:
        git_dir = repository.git_dir
    with Lock(git_dir, command, project.root, project.runs) as file:
        project.make_runs()
        # The processes of a daemon that was killed a moment ago may still be writing there.
        for _ in range(20):
            with suppress(OSError):
                remove(project.work)
                break
            time.sleep(0.1)
        empty(project.work)
        runs_folder = os.open(project.runs, os.O_RDONLY)
        try:
            with saving(project):
                yield RepoLock(project, file, runs_folder)
        finally:
            os.close(runs_folder)
            remove(project.work)
            # Work that was ending may have made these again at their old path, after the repository was moved.
            with suppress(OSError):
                project.runs.rmdir()
                if not (project.root / ".git").exists():
                    project.root.rmdir()


def _inode(path: Path, inside: int | None = None) -> int | None:
    try:
        return os.stat(path, dir_fd=inside).st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None
