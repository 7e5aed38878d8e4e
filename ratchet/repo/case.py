"""Refuses paths that are one and the same on a disk that ignores case, as a Mac's does by default."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from ratchet.errors import SetupError


def refuse_case_collisions(paths: Iterable[str], folder: Path) -> None:
    """Raises SetupError if the disk of `folder` cannot hold all of these paths, and the folders above them, apart."""
    if not _ignores_case(folder):
        return
    seen: dict[str, str] = {}
    for path in paths:
        while path:
            if (other := seen.setdefault(unicodedata.normalize("NFD", path).casefold(), path)) != path:
                raise SetupError(
                    f"{other} and {path} differ only in case or in how an accent is written, and the disk of "
                    f"{folder} takes them for one. Rename one, or put `runs_dir` on a case-sensitive volume."
                )
            path = path.rpartition("/")[0]


def _ignores_case(folder: Path) -> bool:
    """Looks the folder up by its name in the other case, which needs no room on the disk."""
    other = folder.with_name(folder.name.swapcase())
    return other != folder and other.exists() and other.samefile(folder)
