"""Shows a change as a diff, counts its lines, and merges two changes line by line."""

import os
import re
from collections.abc import Callable, Iterator, Sequence

from ratchet.alignment import Alignment
from ratchet.records import Change, Edit, File
from ratchet.text import decode, plain

Hunk = tuple[int, int, tuple[str, ...]]  # these lines replace those from start to end


class Conflict(Exception):
    """Two changes set the same lines of this file to different things."""


def lines(file: File | None) -> list[str]:
    """Decodes a file and splits it into lines, which keep their ends."""
    return decode(file.data).text.splitlines(keepends=True) if file else []


def diff(change: Change) -> str:
    """Shows a change as a unified diff.

    It is for reading, unlike `patch`: encodings and line ends are evened out.
    """
    shown = []
    for edit in change:
        old, new = lines(edit.before), lines(edit.after)
        names = (
            f"a/{edit.path}" if edit.before else "/dev/null",
            f"b/{edit.path}" if edit.after else "/dev/null",
        )
        if not all(decode(file.data).is_text for file in (edit.before, edit.after) if file):
            shown.append(f"Binary file {edit.path} differs")
            continue
        body = [line.rstrip("\r\n") for line in _unified_diff(old, new, *names)]
        shown += body or [f"{edit.path}: only its mode, encoding or presence changed"]
    return plain("\n".join(shown))


def patch(change: Change) -> bytes:
    """Writes a change as a unified diff that `patch -p1` applies to the byte. Binary files are only named."""
    written = []
    for edit in change:
        # Latin-1 maps each byte to one character and back.
        old, new = (
            re.findall(r"[^\n]*\n|[^\n]+", file.data.decode("latin-1")) if file else []
            for file in (edit.before, edit.after)
        )
        path = os.fsencode(edit.path).decode("latin-1") + ("\t" if " " in edit.path else "")
        names = (f"a/{path}" if edit.before else "/dev/null", f"b/{path}" if edit.after else "/dev/null")
        if any("\0" in line for line in old + new):
            written.append(f"Binary file {path} differs\n")
            continue
        for number, line in enumerate(_unified_diff(old, new, *names)):
            is_heading = number < 2 or line.startswith("@@")
            end = "\n" if is_heading else "" if line.endswith("\n") else "\n\\ No newline at end of file\n"
            written.append(line + end)
    return "".join(written).encode("latin-1")


def size(change: Change) -> int:
    """Counts the lines that a change removes plus those that it adds."""
    hunks = (hunk for edit in change for hunk in _hunks(lines(edit.before), lines(edit.after)))
    return sum(end - start + len(new) for start, end, new in hunks)


def rebase(change: Change, read: Callable[[str], File | None]) -> Change:
    """Makes the same change on top of other files, which `read` gives by path. Raises Conflict.

    Unlike git, it lets neighbouring lines change independently.
    """
    edits = (Edit(edit.path, now := read(edit.path), merge(edit, now)) for edit in change)
    return tuple(edit for edit in edits if edit.before != edit.after)


def rebase_or_replace(change: Change, read: Callable[[str], File | None]) -> tuple[Change, list[str]]:
    """Rebases a change onto other files. A file that conflicts becomes the change's own version, and is listed."""
    edits: list[Edit] = []
    replaced = []
    for edit in change:
        try:
            edits += rebase((edit,), read)
        except Conflict:
            edits.append(Edit(edit.path, read(edit.path), edit.after))
            replaced.append(edit.path)
    return tuple(edits), replaced


def combine(first: Change, second: Change) -> Change:
    """Merges two changes that were made to the same tree. Raises Conflict."""
    edits = {edit.path: edit for edit in first}
    for edit in second:
        now = edits[edit.path].after if edit.path in edits else edit.before
        edits[edit.path] = Edit(edit.path, edit.before, merge(edit, now))
    return tuple(edits.values())


def reverse(change: Change) -> Change:
    """Returns the change that takes this one back."""
    return tuple(Edit(edit.path, edit.after, edit.before) for edit in change)


def overrule(edit: Edit, other: File | None) -> File | None:
    """Merges as `merge` does, but takes the edit's lines where the two conflict, or else its whole file."""
    try:
        return merge(edit, other, overruling=True)
    except Conflict:
        return edit.after


def merge(edit: Edit, other: File | None, *, overruling: bool = False) -> File | None:
    """Applies an edit to `other`, which is another version of the file that it started from. Raises Conflict."""
    if other in (edit.before, edit.after):
        return edit.after
    if not (edit.before and edit.after and other):
        raise Conflict(edit.path)
    before, after, now = (decode(file.data) for file in (edit.before, edit.after, other))
    if not all(each.is_text and each.encoding == before.encoding for each in (before, after, now)):
        raise Conflict(edit.path)
    base = lines(edit.before)
    ours, theirs = set(_hunks(base, lines(edit.after))), set(_hunks(base, lines(other)))
    if overruling:
        theirs = {hunk for hunk in theirs if not any(_overlap(hunk, own) for own in ours)}
    merged: list[str] = []
    done, inserted_at = 0, -1
    for start, end, new in sorted(ours | theirs):
        if start < done or start == end == inserted_at:
            raise Conflict(edit.path)
        merged += base[done:start]
        if merged and new and not merged[-1].endswith(("\n", "\r")):
            raise Conflict(edit.path)
        merged += new
        done, inserted_at = end, start if start == end else -1
    mode = other.mode if edit.after.mode == edit.before.mode else edit.after.mode
    marked = now if after.mark == before.mark else after
    return File(marked.encode("".join(merged + base[done:])), mode)


def _overlap(one: Hunk, other: Hunk) -> bool:
    return one[:2] == other[:2] or (one[0] < other[1] and other[0] < one[1])


def _hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[Hunk]:
    """Lists what differs. Lines that are replaced one for one each get their own hunk, so they merge apart."""
    for tag, start, end, first, last in Alignment(old, new).get_opcodes():
        if tag == "replace" and end - start == last - first:
            pairs = enumerate(new[first:last], start)
            yield from ((at, at + 1, (line,)) for at, line in pairs if line != old[at])
        elif tag != "equal":
            yield start, end, tuple(new[first:last])


def _unified_diff(old: Sequence[str], new: Sequence[str], old_name: str, new_name: str) -> Iterator[str]:
    """Gives the format of `difflib.unified_diff`, which cannot be told to use another alignment."""
    for number, group in enumerate(Alignment(old, new).get_grouped_opcodes()):
        if number == 0:
            yield from (f"--- {old_name}", f"+++ {new_name}")
        yield f"@@ -{_line_range(group[0][1], group[-1][2])} +{_line_range(group[0][3], group[-1][4])} @@"
        for tag, start, end, first, last in group:
            if tag == "equal":
                yield from (f" {line}" for line in old[start:end])
            else:
                yield from (f"-{line}" for line in old[start:end])
                yield from (f"+{line}" for line in new[first:last])


def _line_range(start: int, end: int) -> str:
    if end - start == 1:
        return str(end)
    return f"{start + 1 if end > start else start},{end - start}"
