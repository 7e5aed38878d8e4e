"""Keeps the user's login and the turns' copies of it alike.

A refresh may spend the old token for good. So a refreshed copy is saved to the user's file at once, and passed on
to the other turns. Code that the agent runs can write the copy too, so only what looks like a refresh is saved.
"""

import fcntl
import json
import os
import tempfile
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ratchet.errors import Blocked

_LARGEST_BYTES = 2**20
_EXPIRY_KEYS = ("expiresAt", "expiry_date")


@dataclass(eq=False)
class Login:
    """Ties one turn's copy to the user's file."""

    original: Path
    copy: Path
    refreshed: Collection[str]  # the keys that a refresh changes
    agreed: dict[str, Any]  # what both files held when they were last alike
    replaced: bool = False  # the copy was overwritten with a login from elsewhere
    unsaved: OSError | None = None  # why its refresh could not be written to the user's file


class Logins:
    """Knows all the copies that are in use. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lent: list[Login] = []

    def lend(self, original: Path, copy: Path, refreshed: Collection[str]) -> Login:
        """Follow a copy that was just made."""
        with self._lock:
            copy = copy.resolve()
            self._lent.append(login := Login(original.resolve(), copy, refreshed, _read(copy)))
        self.share()
        login.replaced = False
        return login

    def take_back(self, logins: Sequence[Login]) -> None:
        """Stop following these copies. Raises Blocked if a refresh is lost with them."""
        self.share()
        with self._lock:
            self._lent = [login for login in self._lent if login not in logins]
        for login in logins:
            if login.unsaved:
                raise Blocked(
                    f"The CLI refreshed its login, which could not be saved to {login.original} ({login.unsaved}). "
                    "Make that file writable, log in again if the CLI asks for it, and run again."
                )

    def share(self) -> None:
        """Save each refreshed copy, and then bring all copies up to date. What fails is tried again next time."""
        with self._lock:
            for login in self._lent:
                try:
                    _save(login)
                    login.unsaved = None
                except OSError as error:
                    login.unsaved = error
            for login in self._lent:
                with suppress(OSError):
                    _update(login)


def _save(login: Login) -> None:
    """Write the refreshed keys to the user's file, unless the user has changed them, or logged out."""
    own, agreed = _read(login.copy), login.agreed
    changes = {key: own[key] for key in login.refreshed if key in own and own[key] != agreed.get(key)}
    if not changes or not _is_refresh(agreed, own):
        return
    with _locked(login.original.parent):
        theirs = _read(login.original)
        if theirs and all(theirs.get(key) == agreed.get(key) for key in changes):
            try:
                _write(login.original, theirs | changes)
            except OSError:  # a file that is mounted by itself, as in a container, cannot be replaced
                _write_in_place(login.original, theirs | changes)
            login.agreed = agreed | changes


def _update(login: Login) -> None:
    theirs = _read(login.original)
    if theirs and theirs != login.agreed and _is_plain(login.copy):
        _write(login.copy, theirs)
        login.replaced |= any(theirs.get(key) != login.agreed.get(key) for key in login.refreshed)
        login.agreed = theirs


def _is_refresh(old: dict[str, Any], new: object) -> bool:
    """Check that no token is gone or empty, that the account is the same, and that the login ends no earlier."""
    if not isinstance(new, dict) or new.get("account_id") != old.get("account_id"):
        return False
    for key in _EXPIRY_KEYS:
        if isinstance(old.get(key), int | float) and not (
            isinstance(new.get(key), int | float) and new[key] >= old[key]
        ):
            return False
    return all(
        _is_refresh(value, new.get(key))
        if isinstance(value, dict)
        else isinstance(new.get(key), str) and new[key]
        for key, value in old.items()
        if value and (isinstance(value, dict) or (isinstance(value, str) and key.lower().endswith("token")))
    )


def _is_plain(path: Path) -> bool:
    """Check that no link has been put in the path, which could lead ratchet to another file."""
    return os.path.realpath(path) == str(path)


def _read(path: Path) -> dict[str, Any]:
    """Return the object in a file, or an empty one if the file is missing, half written or no login."""
    with suppress(OSError, ValueError, RecursionError):
        if _is_plain(path) and path.is_file() and path.stat().st_size <= _LARGEST_BYTES:
            found = json.loads(path.read_bytes())
            return found if isinstance(found, dict) else {}
    return {}


def _write(path: Path, login: dict[str, Any]) -> None:
    """Replace the file in one step, with one that only its owner can read."""
    handle, name = tempfile.mkstemp(prefix=path.name, dir=path.parent)
    try:
        with open(handle, "w", encoding="utf-8") as file:
            json.dump(login, file, indent=2)
            file.flush()
            os.fsync(handle)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)


def _write_in_place(path: Path, login: dict[str, Any]) -> None:
    """Write over the file's content. It is not emptied first, so that a full disk leaves it its room."""
    with path.open("r+", encoding="utf-8") as file:
        file.write(json.dumps(login))
        file.truncate()
        os.fsync(file.fileno())


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep out the daemons of other repositories. Locking the folder itself leaves no file in it."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # a network file system may have no such lock
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
