"""Takes the repository's lock and opens a session, for every command that evaluates."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from ratchet.config import Settings
from ratchet.daemon.budget import Budget
from ratchet.daemon.journal import Journal, Listener
from ratchet.daemon.session import Session
from ratchet.lock import Lock
from ratchet.project import Project, RunFolder
from ratchet.repo.files import empty, remove
from ratchet.repo.git import Repository
from ratchet.store import Store
from ratchet.store.tables import Allowance, Experiment, Run


@dataclass(frozen=True)
class Premises:
    project: Project
    repository: Repository
    lock: Lock

    def session(
        self, store: Store, run: Run, settings: Settings, listener: Listener, budget: Budget | None = None
    ) -> closing[Session]:
        budget = budget or _no_limit(run)
        journal = Journal(store, run, self.project.folder(run.name), budget, listener)
        return closing(Session(self.project, settings, self.repository, journal, budget))

    @contextmanager
    def scratch(self, settings: Settings, base: str, listener: Listener) -> Iterator[Session]:
        """A session of a run that is recorded nowhere and has no branch."""
        folder = RunFolder(empty(self.project.work / "scratch"))
        with Store(folder.path / "scratch.db", create=True) as store:
            run = Run(name="scratch", metric=settings.metric.name, goal=settings.metric.goal, base=base)
            store.save(run)
            store.save(Experiment(run=run.name, id=0, commit=base))
            journal = Journal(store, run, folder, budget := _no_limit(run), listener)
            with closing(Session(self.project, settings, self.repository, journal, budget)) as session:
                yield session


@contextmanager
def occupy(project: Project, command: str) -> Iterator[Premises]:
    with (
        Repository(project.root) as repository,
        Lock(repository.git_dir, command, project.root, project.runs) as lock,
    ):
        project.make_runs()
        # The processes of a daemon that was killed a moment ago may still be writing there.
        for _ in range(20):
            with suppress(OSError):
                remove(project.work)
                break
            time.sleep(0.1)
        empty(project.work)
        try:
            yield Premises(project, repository, lock)
        finally:
            remove(project.work)


def _no_limit(run: Run) -> Budget:
    return Budget(Allowance(run=run.name), time.monotonic())
