"""Turns a run's keeps into the changes that a reviewer wants, without those that were undone."""

from collections.abc import Sequence
from dataclasses import dataclass

from ratchet import changes
from ratchet.records import Change, Edit
from ratchet.store.rows import ExperimentRow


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


def without_undone(keeps: list[Piece]) -> list[Piece]:
    """Leave out each keep together with its undo, provided that the rest give the same files in the end."""
    undone = {keep.row.undoes for keep in keeps} & {keep.row.id for keep in keeps}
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
