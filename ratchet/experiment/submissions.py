"""Puts what a person hands in on top of the best: a change of their own, an earlier experiment, or an undo."""

from collections.abc import Sequence
from dataclasses import dataclass

from ratchet import changes
from ratchet.experiment.pieces import Piece, effect, held
from ratchet.experiment.results import Draft
from ratchet.records import Change, Edit, File, Proposal, Route
from ratchet.repo.git import Repository
from ratchet.services.branch import Version
from ratchet.services.journal import Journal
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, SubmissionRow
from ratchet.text import one_line

_CULPRITS_NAMED = 3


@dataclass(frozen=True)
class Submissions:
    store: Store
    journal: Journal
    repository: Repository

    def draft(self, experiment: int, best: Version) -> Draft | None:
        """Return the change of a person's experiment on this best, or None if it is not a person's."""
        submission = self.store.submission_for(self.journal.run.name, experiment)
        if submission is None:
            return None
        keeps = self.store.keeps(self.journal.run)
        change: Change = ()
        objection = submission.objection
        standing = {keep.id for keep in keeps} - {keep.undoes for keep in keeps}
        files = changes.Tree(best.commit.files, self.repository.read)
        if submission.retries in standing and _has_added_lines(
            _stored_change(self.repository, submission), files
        ):
            pass  # the best has it, wherever later keeps have moved its lines
        elif submission.commit and (submission.retries or submission.undoes):
            try:
                change = carried(self.repository, submission, best)
            except changes.Conflict as conflict:
                objection = f"it {conflict_with(self.store, self.repository, submission, keeps, conflict)}"
        elif submission.commit:
            try:
                change = self._own_change(experiment, submission.commit, best, keeps)
            except changes.Conflict as conflict:
                objection = (
                    f"it conflicts in {conflict} with the best: one has a file where the other has a folder"
                )
        proposal = Proposal(
            submission.hypothesis,
            change,
            Route.PERSON,
            why_empty="it has nothing that the run's keeps do not have",
            objection=objection,
            note=submission.note,
        )
        return Draft(proposal, best)

    def _own_change(
        self, experiment: int, commit: str, best: Version, keeps: Sequence[ExperimentRow]
    ) -> Change:
        """Carry what is new in a person's files onto the best. Where both changed a line, the person's counts."""
        parent = self.repository.load(self.repository.text("rev-parse", f"{commit}^"))
        pieces = [Piece(keep, self.repository.change(keep.commit or "")) for keep in keeps]
        committed = held(self.repository, parent, self.journal.run, pieces)
        kept = _maybe_held([piece for piece in pieces if piece.row.id not in committed])
        tree, edits = changes.Tree(best.commit.files, self.repository.read), []
        for edit in self.repository.change(commit):
            start = _starting_point(edit, [one for one in kept if one.path == edit.path])
            new, now = Edit(edit.path, start, edit.after), tree.read(edit.path)
            if new.before == new.after:
                continue
            try:
                after = changes.merge(new, now)
            except changes.Conflict:
                after = changes.overrule(new, now)
                notice = f"The best has other code in the same lines of {edit.path}. Yours is measured."
                self.journal.event("warning", notice, experiment)
            if after != now:
                edits.append(Edit(edit.path, now, after))
        return tree.take(tuple(edits))


def carried(repository: Repository, submission: SubmissionRow, best: Version) -> Change:
    """Return the change of a retry or an undo on top of the best. Raises Conflict."""
    return changes.Tree(best.commit.files, repository.read).take(_stored_change(repository, submission))


def conflict_with(
    store: Store,
    repository: Repository,
    submission: SubmissionRow,
    keeps: Sequence[ExperimentRow],
    conflict: changes.Conflict,
) -> str:
    """Say which later keeps stand in the way of a retry or an undo: those that could not follow it."""
    original = store.experiment(submission.run, submission.undoes or submission.retries or 0)
    since = (original.finished_at if original else None) or 0.0
    later = [keep for keep in keeps if (keep.finished_at or 0.0) > since]
    cancelled = {keep.undoes for keep in later} & {keep.id for keep in later}
    files = {edit.path: edit.after for edit in _stored_change(repository, submission)}
    culprits = []
    for keep in later:
        if keep.id in cancelled or keep.undoes in cancelled:
            continue
        try:
            edits = (edit for edit in repository.change(keep.commit or "") if edit.path in files)
            files |= {edit.path: changes.merge(edit, files[edit.path]) for edit in edits}
        except changes.Conflict:
            culprits.append(f"experiment {keep.id} ({one_line(keep.hypothesis, 60)})")
    if len(culprits) > _CULPRITS_NAMED:
        culprits = [f"{len(culprits)} later keeps, of which the newest is {culprits[-1]}"]
    return f"conflicts in {conflict} with {' and '.join(culprits) or 'the best'}"


def _stored_change(repository: Repository, submission: SubmissionRow) -> Change:
    change = repository.change(submission.commit or "")
    return changes.reverse(change) if submission.undoes else change


def _maybe_held(keeps: Sequence[Piece]) -> list[Edit]:
    """Return the edits that a checkout may hold. A line that the person has overwritten counts in its last form."""
    own = [
        keep for keep in keeps if keep.row.route == Route.PERSON and not (keep.row.retries or keep.row.undoes)
    ]
    edits = []
    for keep in keeps:
        later = [one for other in own if keep in own and other.row.id > keep.row.id for one in other.change]
        for edit in keep.change:
            for one in later:
                if one.path == edit.path and _fits_back(edit, one.before) and not _fits_back(edit, one.after):
                    edit = Edit(edit.path, edit.before, changes.overrule(one, edit.after))
            edits.append(edit)
    return edits


def _has_added_lines(change: Change, tree: changes.Tree) -> bool:
    """Check whether a change adds lines, and the files have them all in some place."""
    added = {
        (edit.path, line)
        for edit in change
        for line in {*changes.lines(edit.after)} - {*changes.lines(edit.before)}
    }
    there = {(edit.path, line) for edit in change for line in changes.lines(tree.read(edit.path))}
    return bool(added) and added <= there


def _fits_back(edit: Edit, file: File | None) -> bool:
    return effect(changes.reverse((edit,)), lambda _: file) is not None


def _starting_point(edit: Edit, kept: Sequence[Edit]) -> File | None:
    """Work out which version of a file a person started from: git's, with those of these keeps that it holds.

    A keep counts as held if taking it brings the file closer to theirs. In doubt it does not, and then it stays.
    """

    def distance(version: File | None) -> tuple[bool, int]:
        return version != edit.after, changes.size((Edit(edit.path, version, edit.after),))

    start = edit.before
    for keep in kept:
        start = min(start, changes.overrule(keep, start), keep.after, key=distance)
    return start
