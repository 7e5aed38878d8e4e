"""Turns a run's keeps into the changes that a reviewer wants: one for each hypothesis, and none that was undone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ratchet import changes
from ratchet.records import Change, Edit, File, Route
from ratchet.repo.git import Repository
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


def split(repository: Repository, keep: Piece, rows: Mapping[int, ExperimentRow]) -> list[Piece]:
    """Divide a keep's change among the hypotheses in it. The last takes what is left, so the sum is exact."""
    files = {edit.path: edit.before for edit in keep.change}
    goal = {edit.path: edit.after for edit in keep.change}
    found = {row.id: row for row in _hypotheses(keep.row, rows)}
    *earlier, last = [row for row in found.values() if repository.resolve(row.commit or "")] or [keep.row]
    pieces = []
    for row in earlier:
        own = (edit for edit in repository.change(row.commit or "") if edit.path in files)
        after = files | {edit.path: changes.overrule(edit, files[edit.path]) for edit in own}
        pieces.append(Piece(row, _difference(files, after)))
        files = after
    return [piece for piece in (*pieces, Piece(last, _difference(files, goal))) if piece.change]


def _hypotheses(row: ExperimentRow, rows: Mapping[int, ExperimentRow]) -> Iterator[ExperimentRow]:
    """Yield the experiments whose ideas are in this one, in their order. A bundle has no idea of its own."""
    if row.retries and rows[row.retries].parts:
        row = rows[row.retries]
    for id in row.parts:
        if id < row.id and id in rows:
            yield from _hypotheses(rows[id], rows)
    if row.route != Route.BUNDLE:
        yield row


def _difference(before: Mapping[str, File | None], after: Mapping[str, File | None]) -> Change:
    return tuple(Edit(path, before[path], after[path]) for path in before if before[path] != after[path])
