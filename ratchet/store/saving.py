"""Keeps a copy of the records in git's folder, where `git clean` does not reach."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from ratchet.project import DATABASE, Project

_EVERY_SECONDS = 300.0


def save(project: Project) -> None:
    """Renew the copy. The last one stays if the database is missing, locked or damaged, or the disk is full."""
    if not (saved := project.saved_database):
        return
    partial = saved.with_suffix(f".{os.getpid()}")
    with suppress(sqlite3.Error, OSError):
        try:
            source = sqlite3.connect(f"{(project.runs / DATABASE).as_uri()}?mode=rw", timeout=1, uri=True)
            with closing(source), closing(sqlite3.connect(partial)) as copy:
                source.execute("BEGIN")  # `backup` itself would wait for a lock without end
                source.execute("SELECT count(*) FROM run").fetchall()
                source.backup(copy)
                whole = copy.execute("PRAGMA quick_check").fetchall() == [("ok",)]
            if whole:
                partial.replace(saved)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def saving(project: Project) -> Iterator[None]:
    """Renew the copy when the block ends, and now and then before, since the process may be killed."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(_EVERY_SECONDS):
            save(project)

    thread = threading.Thread(target=repeat, name="saving", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        save(project)
