"""Turns a change into a commit, passes it through the gates, and rebases it onto a newer parent."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ratchet import changes, gates
from ratchet.config import Settings
from ratchet.experiment.results import Candidate, Conflicted, Draft, Failed
from ratchet.experiment.submissions import Submissions
from ratchet.records import NOT_KEPT, Change, Failure, File, Outcome, Proposal, Route
from ratchet.repo.git import Repository
from ratchet.repo.scope import is_git_internal
from ratchet.search.commits import Commits
from ratchet.services.activity import Activity
from ratchet.services.branch import Version
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.services.pool import CurrentPool
from ratchet.services.workspaces import CHANGE_BYTES, CHANGE_FILES
from ratchet.store import Store
from ratchet.text import one_line, plain

_FILES_NOTED = 20


@dataclass(frozen=True)
class Committer:
    """Makes every commit of an experiment, and stores the latest in its row."""

    repository: Repository
    commits: Commits
    store: Store
    journal: Journal
    settings: Current[Settings]
    pool: CurrentPool
    submissions: Submissions
    # Of two equal changes that arrive at once, this lets the first pass before the second is seen.
    _gate_lock: threading.Lock = field(default_factory=threading.Lock)

    def commit_and_gate(self, activity: Activity, draft: Draft) -> Candidate | Failed:
        """Commit the change, whatever it is, so that every attempt has a ref. Then apply the gates."""
        proposal, too_large = draft.proposal, _is_too_large(draft.proposal.change)
        # Git's own files are left out, since a broken one would make `git fsck` fail in the user's repository.
        stored = (
            () if too_large else tuple(edit for edit in proposal.change if not is_git_internal(edit.path))
        )
        hypothesis = one_line(proposal.hypothesis) or "(no hypothesis)"
        version = self.commits.write(
            activity, self.journal.row(activity.experiment), draft.parent, stored, [hypothesis]
        )
        with self._gate_lock:
            self.journal.update(
                activity.experiment,
                commit=version.commit.sha,
                tree=version.commit.tree,
                parent=draft.parent.commit.sha,
                hypothesis=hypothesis,
                route=proposal.route,
                epoch=self.journal.run.epoch,
                tuning=dict(proposal.tuner_data),  # the column's name for `tuner_data`
                files=[plain(edit.path) for edit in stored[:_FILES_NOTED]],
                note=proposal.note,
                builds_on=proposal.builds_on,
            )
            if too_large:
                limit = f"{CHANGE_FILES} files or {CHANGE_BYTES >> 20} MB"
                return _rejected(f"the change is over the limit of {limit}, and was not stored")
            return self._apply_gates(proposal, version) or Candidate(proposal, draft.parent, version)

    def rebase(
        self, activity: Activity, candidate: Candidate, onto: Version
    ) -> Candidate | Failed | Conflicted:
        """Commit the same edits on top of another version, and apply the gates again."""
        # The row must name the commit that is measured. After `HeadChanged`, a trial starts over with the
        # original candidate while the row names its copy on the failed head. It is then committed again.
        if (
            candidate.parent is onto
            and self.journal.row(activity.experiment).tree == candidate.version.commit.tree
        ):
            return candidate
        # A person's change is worked out anew from what they handed in. Any other experiment has no such draft.
        if draft := self.submissions.draft(activity.experiment, onto):
            return self.commit_and_gate(activity, draft)
        proposal = candidate.proposal
        try:
            change = self.rebased_change(proposal.change, onto)
        except changes.Conflict:
            return Conflicted(candidate)
        # A tuner's hypothesis names each value that it sets, and is untrue if `onto` already has one of them.
        if proposal.made_by_tuner and changes.size(change) < changes.size(proposal.change):
            return Conflicted(candidate)
        return self.commit_and_gate(activity, Draft(replace(proposal, change=change), onto))

    def rebased_change(self, change: Change, onto: Version) -> Change:
        """Return the same edits as a change to another version. Raises Conflict if they do not fit it."""
        return changes.Tree(onto.commit.files, self.repository.read).take(change)

    def _apply_gates(self, proposal: Proposal, version: Version) -> Failed | None:
        """Apply the gates, which reject a change without measuring it. Returns None if it passes them all."""
        change, settings = proposal.change, self.settings.value
        if reason := self.pool.value.layout.scope.violation(change) or proposal.objection:
            return _rejected(reason)
        if not change:
            return _rejected(
                "; ".join(filter(None, ("the change is empty", proposal.why_empty))), nothing_new=True
            )
        if reason := self._find_taken_out(proposal) or self._find_repeat(proposal, version):
            return _rejected(reason, nothing_new=True)
        if path := gates.find_edit_outside_blocks(change):
            return _rejected(f"it changes {path} outside its EVOLVE-BLOCK markers")
        if gates.seed_only(change):
            return _rejected("it changes only a seed, which is luck and no improvement")
        if not settings.sealed and (line := gates.find_metric_report_edit(change, settings.metric)):
            return _rejected(f"it changes {line}, which reports the metric")
        return None

    def _find_repeat(self, proposal: Proposal, version: Version) -> str | None:
        """Return a reason to reject it if another experiment had the same tree, unless a person asked for that."""
        row = self.journal.row(version.experiment)
        for other in self.store.experiments_with_tree(row.run, version.commit.tree):
            if other.id == row.id or other.outcome == Outcome.INTERRUPTED or other.nothing_new:
                continue
            if other.epoch != row.epoch and other.outcome in NOT_KEPT:
                continue  # other conditions may give another result
            if row.is_retry_or_undo and other.finished_at:
                continue
            reason = f"it repeats experiment {other.id} ({other.outcome}: {other.hypothesis})"
            if proposal.route is Route.PERSON and other.id and other.finished_at and not other.undoes:
                return f"{reason}; `ratchet retry {other.id}` measures that again"
            return reason
        return None

    def _find_taken_out(self, proposal: Proposal) -> str | None:
        """Return a reason to reject it if it makes the same edits as a change that a person has taken out."""
        before = {edit.path: edit.before for edit in proposal.change}
        after = {edit.path: edit.after for edit in proposal.change}
        for row in self.store.taken_out(self.journal.run.name) if proposal.route is not Route.PERSON else ():
            change = self.repository.change(row.commit or "")
            if (
                all(edit.path in after for edit in change)
                and _has(after, change)
                and not _has(before, change)
            ):
                return f"it brings back experiment {row.id}, which a person took out"
        return None


def _has(files: Mapping[str, File | None], change: Change) -> bool:
    try:
        return not changes.rebase(change, files.__getitem__)
    except changes.Conflict:
        return False


def _is_too_large(change: Change) -> bool:
    size = sum(len(edit.after.data) for edit in change if edit.after)
    return len(change) > CHANGE_FILES or size > CHANGE_BYTES


def _rejected(reason: str, *, nothing_new: bool = False) -> Failed:
    return Failed(Failure(Outcome.REJECTED, reason, final=True), nothing_new=nothing_new)
