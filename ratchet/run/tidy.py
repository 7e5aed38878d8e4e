"""Frees disk space. Records, commits, memory, and the keeps' logs and the best's outputs all stay."""

import os
from pathlib import Path

from ratchet.project import Project
from ratchet.repo.files import remove
from ratchet.run.recovery import prune_outputs
from ratchet.run.repo_lock import lock_repository
from ratchet.store import Store


def collect(project: Project) -> int:
    """Delete what can be made again or is seldom wanted, and return the bytes freed."""
    if not project.database.exists():
        return 0
    before = _size(project.runs)
    with lock_repository(project, "gc"), Store(project.database) as store:
        remove(project.cache)
        remove(project.record)
        runs = [run for run in store.runs() if run.base]
        for run in runs:
            folder, keeps = (
                project.folder(run.name),
                store.keeps(run),
            )
            prune_outputs(folder, keeps[-1].id if keeps else 0)
            for path_of in (folder.log, folder.small_outputs):
                wanted = {path_of(0), *(path_of(keep.id) for keep in keeps)}
                for path in set(path_of(0).parent.glob(f"*{path_of(0).suffix}")) - wanted:
                    remove(path)
            if run is not runs[-1]:
                remove(folder.setup)  # it is made again if the run goes on
    return max(0, before - _size(project.runs))


def _size(folder: Path) -> int:
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sum(os.lstat(path).st_size for path in paths if os.path.lexists(path))
