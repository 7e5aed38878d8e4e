"""The diffs of experiments, of bounded size."""

import os
import re
from collections.abc import Iterable, Sequence

from ratchet import changes
from ratchet.errors import RatchetError
from ratchet.project import Project
from ratchet.records import Edit
from ratchet.repo.files import SUBMODULE, Entry
from ratchet.repo.git import Repository

LINES, CHARACTERS = 400, 40_000
BLOB_BYTES = 4 * 2**20  # of one commit's files, before and after
ALL_CHARACTERS, ALL_BLOB_BYTES = 2_000_000, 64 * 2**20

Touched = dict[str, list[Entry | None]]  # by path: before and after


def read_diffs(project: Project, commits: Sequence[str]) -> dict[str, str]:
    """By commit. The first are served first when room runs out. One that git does not have is left out."""
    try:
        with Repository(project.root) as repository:
            return _diffs(repository, _touched(repository, commits))
    except RatchetError:
        return {}


def kind(line: str) -> str:
    """What a line of a diff is: file, place, added, removed or same."""
    if line.startswith(("--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null")):
        return "file"
    return {"@": "place", "…": "place", "+": "added", "-": "removed"}.get(line[:1], "same")


def _diffs(repository: Repository, touched: dict[str, Touched]) -> dict[str, str]:
    sizes = _sizes(repository, (blob for files in touched.values() for blob in _blobs(files)))
    diffs, characters, room = {}, ALL_CHARACTERS, ALL_BLOB_BYTES
    for sha, files in touched.items():
        size, see = sum(sizes.get(blob, 0) for blob in _blobs(files)), f"see `git show {sha[:12]}`"
        if size > min(BLOB_BYTES, room) or characters <= 0:
            diffs[sha] = f"… no room for it here: {see}"
            continue
        diff = changes.diff(tuple(Edit(path, *map(repository.read, sides)) for path, sides in files.items()))
        shown = "\n".join(diff[:CHARACTERS].split("\n")[:LINES])
        diffs[sha] = shown if shown == diff else f"{shown}\n… cut short: {see}"
        characters, room = characters - len(shown), room - size
    return diffs


def _touched(repository: Repository, commits: Sequence[str]) -> dict[str, Touched]:
    """One git process for all, since a report may show a thousand."""
    touched: dict[str, Touched] = {sha: {} for sha in _sizes(repository, commits)}
    listing = repository.run("diff-tree", "--stdin", "-r", "-z", "--no-renames", stdin=_lines(touched))
    fields = iter(os.fsdecode(listing).split("\0")[:-1])
    for field in fields:
        if not field.startswith(":"):
            files = touched[field]
            continue
        words = field[1:].split()
        sides = (Entry(int(mode, 8), blob) for mode, blob in zip(words[:2], words[2:4], strict=True))
        files[next(fields)] = [None if side.mode in (0, SUBMODULE) else side for side in sides]
    return touched


def _blobs(files: Touched) -> list[str]:
    return [str(side.content) for sides in files.values() for side in sides if side]


def _sizes(repository: Repository, objects: Iterable[str]) -> dict[str, int]:
    """Of the objects that git has."""
    asked = _lines(name for name in objects if re.fullmatch("[0-9a-f]{40,64}", name))
    answers = repository.run("cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=asked).decode()
    return {name: int(size) for name, size in map(str.split, answers.splitlines()) if size.isdigit()}


def _lines(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()
