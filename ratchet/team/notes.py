"""Files on their way into a prompt: bounded, and never one that agents may not see."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from ratchet.config import Settings
from ratchet.text import decode

NOTES_LIMIT = 30_000
NOTE_SUFFIXES = (".md", ".txt", ".rst", ".org")


def excerpt(path: Path, limit: int) -> str:
    """The start of a text file; nothing for any other kind of file."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            data = file.read(limit + 4)
    except OSError:
        return ""
    text = decode(data[:limit]).text
    return "" if "\0" in text else text + ("\n[the rest is left out]" if len(data) > limit else "")


def excerpts(paths: Iterable[tuple[str, Path]], room: int) -> Iterator[tuple[str, str]]:
    """Files by name until the room is used. None takes over two thirds, lest it crowd out the rest."""
    most = room // 6 * 4
    for name, path in paths:
        if room < 200:
            return
        if text := excerpt(path, min(room // 4 * 4, most)):
            room -= len(text) + len(name)
            yield name, text


def inside(folder: Path, names: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """Leaves out links that lead elsewhere: this process is not confined, and could read anything."""
    top = os.path.realpath(folder) + os.sep
    for name in names:
        if (real := os.path.realpath(top + name)).startswith(top):
            yield name, Path(real)


def notes(root: Path, settings: Settings) -> Iterator[tuple[str, str]]:
    found = (path for entry in settings.team.notes for path in _below(root / os.path.expanduser(entry)))
    allowed = (path for path in itertools.islice(found, 200) if not withheld(path, root, settings))
    return excerpts(((path.name, path) for path in allowed), NOTES_LIMIT)


def withheld(path: Path, root: Path, settings: Settings) -> bool:
    """Whether it is hidden, or among git's or ratchet's records, by its own name or through a link."""
    real = Path(os.path.realpath(path))
    for entry in (*settings.hidden, settings.runs_dir, ".git"):
        if real.is_relative_to(os.path.realpath(root / os.path.expanduser(entry))):
            return True
    names = (os.path.relpath(path, root), os.path.relpath(real, os.path.realpath(root)), str(real))
    return any(map(GitIgnoreSpec.from_lines(settings.hidden).match_file, names))


def _below(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, folders, files in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(NOTE_SUFFIXES))
