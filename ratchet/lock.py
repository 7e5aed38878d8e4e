"""One daemon for each repository. The operating system frees the lock however its holder ends."""

import fcntl
import json
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from ratchet.errors import RatchetError

NAME = "ratchet-daemon"


@dataclass(frozen=True)
class Holder:
    pid: int
    command: str
    root: str
    runs: str
    run: str | None


class Lock:
    def __init__(self, git_dir: Path, command: str, root: Path, runs: Path) -> None:
        self._git_dir = git_dir
        self._about = (command, str(root), str(runs))

    def __enter__(self) -> Self:
        self._file = os.open(self._git_dir / NAME, os.O_RDWR | os.O_CREAT, 0o644)
        # `status` holds the lock for an instant when it looks, so one refusal proves nothing.
        for _ in range(25):
            if _try(self._file, fcntl.LOCK_EX):
                self.announce(None)
                return self
            time.sleep(0.02)
        os.close(self._file)
        other = last_holder(self._git_dir)
        who = f"`ratchet {other.command}` (process {other.pid})" if other else "ratchet"
        daemon = other is None or other.command == "run"
        advice = "See `ratchet status`, or end it with `ratchet stop`." if daemon else "Wait for it to end."
        raise RatchetError(f"{who} is already running in this repository. {advice}")

    def announce(self, run: str | None) -> None:
        # One padded write, so that a reader never sees half of it.
        text = json.dumps(asdict(Holder(os.getpid(), *self._about, run)))
        os.pwrite(self._file, text.ljust(os.fstat(self._file).st_size).encode(), 0)

    def __exit__(self, *_: object) -> None:
        os.close(self._file)


def last_holder(git_dir: Path | None) -> Holder | None:
    try:
        return Holder(**json.loads((git_dir / NAME).read_text())) if git_dir else None
    except (OSError, ValueError, TypeError):
        return None


def holder(git_dir: Path | None) -> Holder | None:
    """Who holds the lock now."""
    if git_dir is None or not (git_dir / NAME).exists():
        return None
    with (git_dir / NAME).open() as file:
        return None if _try(file.fileno(), fcntl.LOCK_SH) else last_holder(git_dir)


def _try(file: int, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
