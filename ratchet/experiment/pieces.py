"""Treats a run's keeps as changes that can be moved, and finds out which of them a person's commit has."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ratchet import changes
from ratchet.records import Change, Edit, File
from ratchet.repo.git import Commit, Repository
from ratchet.store.rows import ExperimentRow, RunRow

Read = Callable[[str], File | None]

# Not left to git's own parser, since a squash merge indents the trailers or puts them in mid-message.
_TRAILER = re.compile(r"(?m)^\s*(Ratchet-Run|Ratchet-Experiment|Applied-From): (.+?)\s*$")


@dataclass(frozen=True)
class Piece:
    """An experiment, and the change that stands for it."""

    row: ExperimentRow
    change: Change


def together(pieces: Sequence[Piece]) -> Change:
    """Return the one change that these make, each on top of the one before."""
    edits: dict[str, Edit] = {}
    for edit in (edit for piece in pieces for edit in piece.change):
        edits[edit.path] = Edit(edit.path, edits.get(edit.path, edit).before, edit.after)
    return tuple(edit for _, edit in sorted(edits.items()) if edit.before != edit.after)


def without_undone(keeps: list[Piece], undone: Collection[int]) -> list[Piece]:
    """Leave out these keeps together with their undos, provided that the rest give the same files in the end."""
    files = {edit.path: edit.before for keep in reversed(keeps) for edit in keep.change}
    rest = []
    for keep in keeps:
        if keep.row.id not in undone and keep.row.undoes not in undone:
            try:
                rest.append(Piece(keep.row, changes.rebase(keep.change, files.__getitem__)))
            except changes.Conflict:
                return keeps
            files |= {edit.path: edit.after for edit in rest[-1].change}
    return rest if together(rest) == together(keeps) else keeps


def held(repository: Repository, commit: Commit, run: RunRow, keeps: Sequence[Piece]) -> set[int]:
    """Return the keeps that a commit has had. Its history says so, or else its files, as after a retyping."""
    found = set(in_history(repository, commit, run, [keep.row for keep in keeps]))
    read = changes.Tree(commit.files, repository.read).read
    # The first keeps are compared as a sum. One by one, those that a later keep overwrote would conflict.
    # But a sum hides a keep that takes another back.
    for count in range(len(keeps), 0, -1):
        first = keeps[:count]
        if found.issuperset(keep.row.id for keep in first):
            break
        if effect(together(first), read) == () and not lacking(first, read):
            return found | {keep.row.id for keep in first}
    return found


def lacking(keeps: Sequence[Piece], read: Read) -> list[int]:
    """Return the keeps that would change these files, without those that a later keep takes back."""
    in_the_end = {edit.path: edit.after for keep in keeps for edit in keep.change}
    return [
        keep.row.id for keep in keeps if effect(keep.change, read) and not effect(keep.change, in_the_end.get)
    ]


def in_history(
    repository: Repository, commit: Commit, run: RunRow, rows: Sequence[ExperimentRow]
) -> dict[int, str]:
    """Find the commits by which experiments came into a history: merged, applied, picked or squashed.

    Two clones may each have a run of one name, so its trailers count only beside the hypothesis.
    """
    if not rows:
        return {}
    shas = [str(row.commit) for row in rows]
    outside = set(repository.text("rev-list", *shas, f"^{commit.sha}").split())
    found = {row.id: str(row.commit) for row in rows if row.commit not in outside}
    options = ("-z", "--no-show-signature", "--format=%H %B", "--grep=Ratchet-Run: ", "--encoding=UTF-8")
    for entry in repository.names("log", *options, commit.sha, f"^{run.base}", "--"):
        sha, _, message = entry.partition(" ")
        trailers, words = set(_TRAILER.findall(message)), " ".join(message.split())
        for row in rows:
            named = {("Ratchet-Run", run.name), ("Ratchet-Experiment", str(row.id))} <= trailers
            if ("Applied-From", row.commit) in trailers or (
                named and " ".join(row.hypothesis.rstrip(".").split()) in words
            ):
                found.setdefault(row.id, sha)
    return found


def effect(change: Change, read: Read) -> Change | None:
    """Return what a change would do to other files, or None if it conflicts with them."""
    try:
        return changes.rebase(change, read)
    except changes.Conflict:
        return None
