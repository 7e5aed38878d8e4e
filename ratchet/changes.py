"""Shows a change as a diff, counts its lines, and moves it onto other files line by line."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from ratchet.alignment import Alignment
from ratchet.records import Change, Edit, File
from ratchet.text import decode, plain

Hunk = tuple[int, int, tuple[str, ...]]  # these lines replace those from start to end
_LONGEST_SLIDE = 50  # in lines, which keeps the work on a table of equal ones linear


class Conflict(Exception):
    """Two changes set the same lines of this file to different things."""


class Tree:
    """The files of a commit, onto which changes are moved in memory. `read` gives the file of a listing's entry."""

    def __init__(self, listing: Mapping[str, Any], read: Callable[[Any], File | None]) -> None:
        self._listing, self._read = listing, read
        self._taken: dict[str, File | None] = {}

    def read(self, path: str) -> File | None:
        return self._taken[path] if path in self._taken else self._read(self._listing.get(path))

    def take(self, change: Change) -> Change:
        """Makes the change here, and returns what that did. Raises Conflict, and then changes nothing."""
        moved = rebase(change, self.read)
        if paths := self.without_room(moved):
            raise Conflict(paths[0])
        self._taken |= {edit.path: edit.after for edit in moved}
        return moved

    def without_room(self, change: Change) -> list[str]:
        """Lists the change's files that would stand in the place of a folder, or inside what is a file."""
        if not (new := [edit.path for edit in change if edit.after and self._lacks(edit.path)]):
            return []
        edited = self._taken | {edit.path: edit.after for edit in change}
        files = {path for path in (*self._listing, *edited) if edited.get(path, True)}
        folders = {folder for path in files for folder in _folders(path)}
        return [path for path in new if path in folders or not files.isdisjoint(_folders(path))]

    def _lacks(self, path: str) -> bool:
        return not self._taken.get(path, path in self._listing)


def _folders(path: str) -> Iterator[str]:
    return accumulate(path.split("/")[:-1], "{}/{}".format)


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
    hunks: set[Hunk] = set()
    for region in _regions(base, ours | theirs):
        if (settled := _settle(base, region & ours, region & theirs, overruling)) is None:
            raise Conflict(edit.path)
        hunks |= settled
    merged: list[str] = []
    done = 0
    for start, end, new in sorted(hunks):
        merged += base[done:start]
        if merged and new and not merged[-1].endswith(("\n", "\r")):
            raise Conflict(edit.path)
        merged += new
        done = end
    mode = other.mode if edit.after.mode == edit.before.mode else edit.after.mode
    marked = now if after.mark == before.mark else after
    return File(marked.encode("".join(merged + base[done:])), mode)


def _regions(base: Sequence[str], hunks: set[Hunk]) -> list[set[Hunk]]:
    """Groups the hunks that may interfere: those that only empty lines part, in this or another alignment."""
    regions: list[set[Hunk]] = []
    reached = 0
    for (first, last), hunk in sorted((_reach(base, hunk), hunk) for hunk in hunks):
        if not regions or any(base[at].strip() for at in range(reached, first)):
            regions.append(set())
        regions[-1].add(hunk)
        reached = max(reached, last)
    return regions


def _reach(base: Sequence[str], hunk: Hunk) -> tuple[int, int]:
    """Returns how far a hunk can slide: lines that are added or removed beside equal ones have no one place."""
    start, end, new = hunk
    if new and start < end:
        return start, end
    moved, up, down = new or base[start:end], 0, 0
    while up < min(start, _LONGEST_SLIDE) and base[start - up - 1] == moved[(-up - 1) % len(moved)]:
        up += 1
    while down < min(len(base) - end, _LONGEST_SLIDE) and base[end + down] == moved[down % len(moved)]:
        down += 1
    return start - up, end + down


def _settle(base: Sequence[str], ours: set[Hunk], theirs: set[Hunk], overruling: bool) -> set[Hunk] | None:
    """Returns the hunks that merge one region, or None for a conflict. What both sides did is done once."""
    if ours <= theirs or theirs <= ours:
        return ours | theirs
    start, end = min(hunk[0] for hunk in ours | theirs), max(hunk[1] for hunk in ours | theirs)
    old, our, their = (_patched(base, start, end, hunks) for hunks in (set(), ours, theirs))
    if _includes(old, our, their):
        return ours
    if _includes(old, their, our):
        return theirs
    own = ours - theirs
    clashing = {hunk for hunk in theirs - ours if any(_clash(base, hunk, one) for one in own)}
    return ours | (theirs - clashing) if overruling or not clashing else None


def _patched(base: Sequence[str], start: int, end: int, hunks: set[Hunk]) -> list[str]:
    found: list[str] = []
    for first, last, new in sorted(hunks):
        found += [*base[start:first], *new]
        start = last
    return [*found, *base[start:end]]


def _includes(old: list[str], whole: list[str], part: list[str]) -> bool:
    """Says whether `whole` has the edits of `part`, which then lies on a shortest way from `old` to it.

    A part that shortens the text does not count, as the whole may have rewritten the line that it removes.
    """
    from rapidfuzz.distance.Indel import distance  # few merges get here

    return whole == part or (
        len(part) >= len(old) and distance(old, part) + distance(part, whole) == distance(old, whole)
    )


def _clash(base: Sequence[str], one: Hunk, other: Hunk) -> bool:
    """Says whether two hunks of a region overlap, or may be two forms of the same added lines."""
    (start, end, new), (first, last, others) = one, other
    if (start, end) == (first, last) or (start < last and first < end):
        return True
    growth = len(new) - (end - start), len(others) - (last - first)
    if min(growth) > 0 and (start == end or first == last) and (end == first or last == start):
        return True
    in_place = not any(growth) and all(line.strip() for line in (*base[start:end], *base[first:last]))
    return not in_place and any(line.strip() for line in set(new) & set(others))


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
