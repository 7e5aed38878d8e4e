"""Changes as values: shown as a diff, counted, and merged line by line."""

import difflib
from collections.abc import Callable, Iterator, Sequence

from ratchet.records import Change, Edit, File
from ratchet.text import decode, plain

Hunk = tuple[int, int, tuple[str, ...]]  # these lines replace those from start to end


class Conflict(Exception):
    """Two changes set the same lines of this file to different things."""


def lines(file: File | None) -> list[str]:
    return decode(file.data).text.splitlines(keepends=True) if file else []


def diff(change: Change) -> str:
    """For reading, not for `git apply`: encodings and line ends are evened out."""
    shown = []
    for edit in change:
        old, new = lines(edit.before), lines(edit.after)
        names = (
            f"a/{edit.path}" if edit.before else "/dev/null",
            f"b/{edit.path}" if edit.after else "/dev/null",
        )
        if any("\0" in line for line in old + new):
            shown.append(f"Binary file {edit.path} differs")
            continue
        body = [line.rstrip("\r\n") for line in difflib.unified_diff(old, new, *names)]
        shown += body or [f"{edit.path}: only its mode, encoding or presence changed"]
    return plain("\n".join(shown))


def size(change: Change) -> int:
    """Lines removed plus lines added."""
    hunks = (hunk for edit in change for hunk in _hunks(lines(edit.before), lines(edit.after)))
    return sum(end - start + len(new) for start, end, new in hunks)


def carry(change: Change, read: Callable[[str], File | None]) -> Change:
    """The same change on top of other files. Unlike git, it lets neighbouring lines change independently."""
    edits = (Edit(edit.path, now := read(edit.path), _merge(edit, now)) for edit in change)
    return tuple(edit for edit in edits if edit.before != edit.after)


def combine(first: Change, second: Change) -> Change:
    """Both of two changes that were made to the same tree."""
    edits = {edit.path: edit for edit in first}
    for edit in second:
        now = edits[edit.path].after if edit.path in edits else edit.before
        edits[edit.path] = Edit(edit.path, edit.before, _merge(edit, now))
    return tuple(edits.values())


def _merge(edit: Edit, other: File | None) -> File | None:
    if other in (edit.before, edit.after):
        return edit.after
    if not (edit.before and edit.after and other):
        raise Conflict(edit.path)
    base = lines(edit.before)
    if any("\0" in line for line in base):
        raise Conflict(edit.path)
    merged: list[str] = []
    done, inserted_at = 0, -1
    for start, end, new in sorted({*_hunks(base, lines(edit.after)), *_hunks(base, lines(other))}):
        if start < done or start == end == inserted_at:
            raise Conflict(edit.path)
        merged += base[done:start]
        if merged and new and not merged[-1].endswith(("\n", "\r")):
            raise Conflict(edit.path)
        merged += new
        done, inserted_at = end, start if start == end else -1
    mode = other.mode if edit.after.mode == edit.before.mode else edit.after.mode
    return File(decode(other.data).encode("".join(merged + base[done:])), mode)


def _hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[Hunk]:
    for tag, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag == "replace" and end - start == last - first:
            pairs = enumerate(new[first:last], start)
            yield from ((at, at + 1, (line,)) for at, line in pairs if line != old[at])
        elif tag != "equal":
            yield start, end, tuple(new[first:last])
