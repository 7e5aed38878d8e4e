"""The connection to SQLite: opening it, transactions, and waiting while it is unavailable."""

import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from sqlalchemy import CursorResult, Executable
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import StaticPool
from sqlmodel import create_engine

from ratchet.errors import RatchetError, SetupError
from ratchet.store.migrations import migrate

T = TypeVar("T")

NO_RUN = "There is no run here yet. Start one with `ratchet run`."

_BUSY_SECONDS = 0.2  # SQLite's own wait cannot be interrupted, so it is short and `Retry` repeats it
_COMMAND_SECONDS = 60.0
_LOCKED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
_NETWORK_FILE_SYSTEMS = re.compile(r"nfs|cifs|smb|lustre|gpfs|ceph|beegfs|9p|fuse")


class StoreError(RatchetError):
    """The database refused a statement, or is damaged. Nothing of the transaction was written."""


class StoreUnavailable(RatchetError):
    """The database is locked or cannot be written just now. The same transaction may work later."""

    def __init__(self, message: str, *, locked: bool) -> None:
        super().__init__(message)
        self.locked = locked


class Bound(NamedTuple):
    """A statement, and the values of its parameters."""

    statement: Executable
    values: dict[str, Any]


class Retry(Protocol):
    def __call__(self, action: Callable[[], T], /) -> T:
        """Call `action` again for as long as its StoreUnavailable is worth waiting for."""


def retry_while_locked(action: Callable[[], T], /) -> T:
    """Wait up to a minute for another program's lock, which suits a command that someone is watching."""
    deadline = time.monotonic() + _COMMAND_SECONDS
    while True:
        try:
            return action()
        except StoreUnavailable as error:
            if not error.locked or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


class Database:
    """One connection that any thread may use. Every read sees the latest commit of any process."""

    def __init__(self, path: Path, *, create: bool = False, retry: Retry = retry_while_locked) -> None:
        if not create and not path.exists():
            raise SetupError(NO_RUN)
        self._path, self._retry = path, retry
        self._lock = threading.RLock()
        self._sqlite = connection = retry(self._connect)
        self._engine = create_engine("sqlite://", creator=lambda: connection, poolclass=StaticPool)
        self._connection = self._engine.connect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._connection.close()
            self._engine.dispose()

    def copy_to(self, path: Path) -> None:
        """Write a copy of the whole database. This works even after its file has been deleted."""
        partial = path.with_suffix(".partial")
        with self._lock, self._translating(), closing(sqlite3.connect(partial)) as copy:
            self._sqlite.backup(copy)
        partial.replace(path)

    def _read(self, query: Executable) -> Sequence[Any]:
        def attempt() -> Sequence[Any]:
            with self._lock, self._translating():
                return self._connection.execute(query).all()

        return self._retry(attempt)

    def _read_sql(self, sql: str, *values: object) -> list[Any]:
        """Run a query in plain SQL, which takes a tenth of the time. It is for those made in every experiment."""

        def attempt() -> list[Any]:
            with self._lock, self._translating():
                return self._sqlite.execute(sql, values).fetchall()

        return self._retry(attempt)

    def _write(self, *statements: Executable | Bound, durable: bool = True) -> int:
        """Run the statements as one transaction, and return the id of the last row that was inserted."""

        def attempt() -> int:
            with self._transaction(durable=durable):
                return [self._execute(statement) for statement in statements][-1].lastrowid

        return self._retry(attempt)

    def _execute(self, statement: Executable | Bound) -> CursorResult[Any]:
        if isinstance(statement, Bound):
            return self._connection.execute(statement.statement, statement.values)
        return self._connection.execute(statement)

    @contextmanager
    def _transaction(self, *, durable: bool = True) -> Iterator[None]:
        """Commit if the block ends well, and roll back if it does not.

        Every commit survives `kill -9`. One that is not `durable` is quicker, and survives a power cut only
        after the next durable one.
        """
        with self._lock, self._translating():
            try:
                self._sqlite.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._sqlite.execute("BEGIN IMMEDIATE")
                yield
                self._sqlite.commit()
            finally:
                self._sqlite.rollback()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        """Turn SQLite's errors into StoreUnavailable or StoreError."""
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
            if code in _LOCKED:
                message = f"Another program has locked {self._path}. Close that program."
                raise StoreUnavailable(message, locked=True) from error
            if code in _NO_ROOM:
                message = (
                    f"Cannot write {self._path}: {cause}. Free some disk space, or check its permissions."
                )
                raise StoreUnavailable(message, locked=False) from error
            raise StoreError(f"{self._path}: {cause}.") from cause

    def _connect(self) -> sqlite3.Connection:
        try:
            with self._translating():
                return _open(self._path)
        except StoreError as error:
            raise SetupError(
                f"Cannot open {self._path}: {error.__cause__}. "
                "Move it away, and ratchet goes back to its last copy of it, or starts afresh."
            ) from error.__cause__


def _open(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        fresh = not connection.execute("PRAGMA user_version").fetchone()[0]
        if fresh and not _on_network(path):
            connection.execute("PRAGMA journal_mode = WAL")
        migrate(connection, path)
        connection.execute("PRAGMA foreign_keys = ON")
    except BaseException:
        connection.close()
        raise
    return connection


def _on_network(path: Path) -> bool:
    """Check whether the path is on a network file system, where write-ahead logging does not work."""
    mounts = Path("/proc/mounts")
    lines = mounts.read_text(errors="replace").splitlines() if mounts.exists() else []
    kinds = {Path(place): kind for _, place, kind, *_ in map(str.split, lines)}
    kind = next((kinds[folder] for folder in path.parents if folder in kinds), "")
    return bool(_NETWORK_FILE_SYSTEMS.match(kind))
