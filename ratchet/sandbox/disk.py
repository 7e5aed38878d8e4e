"""Recognises a full disk or a used-up quota, and measures what files take of a disk."""

import errno
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ratchet.errors import Outage

_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT)
_NO_SPACE_WORDS = re.compile(
    r"no space left on device|dis[kc] quota exceeded|database or disk is full"
    r"|\b(echo|printf): I/O error",  # all that dash says of a failed write
    re.IGNORECASE,
)
_PROBE_BYTES = 2**17


class DiskFull(Outage):
    """A write failed for lack of space. As after any outage, the work is tried again later."""


@contextmanager
def outage_if_disk_full() -> Iterator[None]:
    """Turns the OSError of a full disk into DiskFull. It also works as a decorator."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_SPACE_ERRORS:
            raise
        raise DiskFull(f"the disk is full ({error.strerror})") from error


def is_full(folder: Path) -> bool:
    """Tries a small write in the folder. Unlike a count of free blocks, that also sees quotas and inodes."""
    try:
        with outage_if_disk_full(), tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(_PROBE_BYTES))  # zeros take no room on a disk that compresses
    except DiskFull:
        return True
    return False


def mentions_full_disk(output: str) -> bool:
    return _NO_SPACE_WORDS.search(output) is not None


def bytes_used(paths: Iterable[Path]) -> int:
    """Adds up the space that these files and folders take. It follows no link, and counts hard links once."""
    sizes = {}
    pending = list(paths)
    while pending:
        path = pending.pop()
        with suppress(OSError):  # another slot may be removing it
            status = path.lstat()
            sizes[status.st_ino] = status.st_blocks * 512
            if path.is_dir() and not path.is_symlink():
                pending += path.iterdir()
    return sum(sizes.values())
