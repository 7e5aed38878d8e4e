"""Opens the database, and reads and writes its rows."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from sqlalchemy.pool import StaticPool
from sqlmodel import Session, SQLModel, col, create_engine, delete, select

from ratchet.errors import SetupError
from ratchet.records import Outcome
from ratchet.store.migrations import migrate
from ratchet.store.tables import Experiment, OfRun, Run

Row = TypeVar("Row", bound=OfRun | Experiment)

_NETWORK_FILE_SYSTEMS = re.compile(r"nfs|cifs|smb|lustre|gpfs|ceph|beegfs|9p|fuse")


class Store:
    """For one thread. Reads always see the latest commit of any process."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        if not create and not path.exists():
            raise SetupError("There is no run here yet. Start one with `ratchet run`.")
        self._connection = connection = _connect(path)
        self._engine = create_engine("sqlite://", creator=lambda: connection, poolclass=StaticPool)
        self.session = Session(self._engine, expire_on_commit=False, autoflush=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.session.close()
        self._engine.dispose()

    def save(self, *rows: SQLModel) -> None:
        """One transaction, on disk when this returns."""
        self.session.add_all(rows)
        self.session.commit()

    @contextmanager
    def unhurried(self) -> Iterator[None]:
        """What is saved meanwhile survives `kill -9`, and a power cut once the next ordinary save is made."""
        self._connection.execute("PRAGMA synchronous = NORMAL")
        try:
            yield
        finally:
            self._connection.execute("PRAGMA synchronous = FULL")

    def update(self, row: SQLModel, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(row, name, value)
        self.save(row)

    def rows(self, table: type[Row], run: str, *where: Any, last: int | None = None) -> list[Row]:
        """A run's rows in order of id: all of them, or the `last` few."""
        if self.session.dirty:
            self.save()  # reading a row again would undo its unsaved changes
        query = select(table).where(col(table.run) == run, *where).order_by(col(table.id).desc()).limit(last)
        return list(self.session.exec(query.execution_options(populate_existing=True)))[::-1]

    def latest(self, table: type[Row], run: str, *where: Any) -> Row | None:
        return next(iter(self.rows(table, run, *where, last=1)), None)

    def experiments(self, run: str, *outcomes: Outcome, last: int | None = None) -> list[Experiment]:
        return self.rows(Experiment, run, col(Experiment.outcome).in_(outcomes or Outcome), last=last)

    def runs(self) -> Sequence[Run]:
        """Oldest start first, so that the current run is the last."""
        return self.session.exec(select(Run).order_by(col(Run.started_at))).all()

    def run(self, name: str | None = None) -> Run:
        runs = self.runs()
        if not runs:
            raise SetupError("There is no run here yet. Start one with `ratchet run`.")
        for run in reversed(runs):
            if name in (None, run.name, run.branch):
                return run
        raise SetupError(f"There is no run named {name!r}. `ratchet runs` lists them.")

    def drop(self, run: Run) -> None:
        self.session.exec(delete(Run).where(col(Run.name) == run.name))
        self.session.commit()
        self.session.expunge_all()


def _connect(path: Path) -> sqlite3.Connection:
    try:
        connection = sqlite3.connect(path, timeout=60)
        fresh = not connection.execute("PRAGMA user_version").fetchone()[0]
        if fresh and not _on_network(path):
            connection.execute("PRAGMA journal_mode = WAL")
        migrate(connection, path)
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")
    except sqlite3.DatabaseError as error:
        raise SetupError(
            f"Cannot open {path}: {error}. Restore it, or move it away to start afresh."
        ) from error
    return connection


def _on_network(path: Path) -> bool:
    """Write-ahead logging needs shared memory, which network file systems lack."""
    mounts = Path("/proc/mounts")
    lines = mounts.read_text(errors="replace").splitlines() if mounts.exists() else []
    kinds = {Path(place): kind for _, place, kind, *_ in map(str.split, lines)}
    kind = next((kinds[folder] for folder in path.parents if folder in kinds), "")
    return bool(_NETWORK_FILE_SYSTEMS.match(kind))
