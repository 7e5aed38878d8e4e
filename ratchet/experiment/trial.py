"""Gives a candidate its trial: takes a slot, puts it on top of the head, compares the two, and acts on the result."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from ratchet import changes, gates
from ratchet.config import Settings
from ratchet.evaluation.slot import Slot
from ratchet.experiment.commit import Committer
from ratchet.experiment.results import Candidate, Conflicted, Failed, Measured, Settled, Verdict
from ratchet.judge import Answer
from ratchet.proof.bench import Benches, HeadChanged, SlotMoved
from ratchet.proof.pairs import CandidateFailed
from ratchet.proof.promotion import Promoter, Proven
from ratchet.proof.prover import Comparison, Prover
from ratchet.records import Failure, Route
from ratchet.repo.files import remove
from ratchet.search.head import Head, Promising
from ratchet.services.activity import Activity
from ratchet.services.branch import Branch, Version
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.services.ledger import Ledger
from ratchet.services.recorder import Recorder
from ratchet.services.scheduler import Scheduler
from ratchet.text import member_changes


@dataclass(frozen=True)
class Trials:
    """Judges candidates, and puts those that pass on the branch or into the head."""

    scheduler: Scheduler
    committer: Committer
    benches: Benches
    recorder: Recorder
    ledger: Ledger
    head: Head
    branch: Branch
    promoter: Promoter
    journal: Journal
    settings: Current[Settings]

    @contextmanager
    def open(self, activity: Activity) -> Iterator[None]:
        """Give up the candidate's place in line when the block ends, and its outputs unless it is the best."""
        try:
            yield
        finally:
            self.scheduler.leave_line(activity)
            if self.branch.best.experiment != activity.experiment:
                remove(self.journal.folder.outputs(activity.experiment))

    def run(
        self, activity: Activity, candidate: Candidate, *, review_follows: bool = False, again: bool = False
    ) -> Measured | Settled | Failed | Conflicted:
        """Wait for a slot, and compare the candidate with the head, or `again` with a best that has moved.

        Unless a review follows, a promising change joins the head and a winner lines up for its turn before the slot
        is free. So the next candidate starts on top of it.
        """
        activity.show("waiting for a slot", waiting=True)
        with self.scheduler.lease(activity) as slot:
            activity.trial_has_begun, result = True, None
            activity.show(f"measuring on slot {slot.name}" if len(self.scheduler.slots) > 1 else "measuring")
            with activity.timed():
                while result is None:
                    with suppress(HeadChanged, SlotMoved):  # try again on what is left, or on the new machine
                        result = self._judge(activity, slot, candidate, again)
                slot.discard_outputs()  # a winner's have been saved
            if review_follows or not isinstance(result, Measured):
                return result
            if result.verdict is Verdict.WON:
                self.scheduler.join_line(activity)
            return self._join_head(result) if result.verdict is Verdict.PROMISING else result

    def settle(self, activity: Activity, result: Measured) -> Measured | Settled | Failed | Conflicted:
        """Put a promising change into the head, or a winner on the branch. If the best has moved, it is tried again."""
        while result.verdict is Verdict.WON:
            activity.show("waiting for its turn to be kept", waiting=True)
            self.scheduler.take_turn(activity)
            candidate, fields = (
                result.candidate,
                {**result.row_fields(), "simplification": result.simplification},
            )
            proven = Proven(activity.experiment, result.evidence, fields)
            if candidate.parent is self.branch.best and self.promoter.keep(
                activity, [proven], candidate.parent, candidate.version
            ):
                return Settled()
            if not isinstance(retried := self.run(activity, candidate, again=True), Measured):
                return retried
            result = retried
        return self._join_head(result) if result.verdict is Verdict.PROMISING else result

    def _judge(
        self, activity: Activity, slot: Slot, draft: Candidate, again: bool
    ) -> Measured | Failed | Conflicted:
        row, settings = self.journal.row(activity.experiment), self.settings.value
        parent = self.branch.best if again or row.route == Route.PERSON else self._parent_for(draft)
        if not isinstance(candidate := self.committer.rebase(activity, draft, parent), Candidate):
            return candidate
        prover = Prover(self.benches.on(slot, activity), settings)
        behaviour, version = self.benches.behaviour, candidate.version
        if not row.undoes and (differs := behaviour.on_known_inputs(activity, slot, version)):
            return self._differs(activity, slot, candidate, differs)
        try:
            result = self._compare(prover, candidate, again)
            if not row.undoes and result.verdict is not Verdict.DISCARDED:
                result = self._within_worst_loss(prover, result)
        except CandidateFailed as failed:
            return Failed(failed.failure, candidate)
        if settings.metric.examples:
            before, after = result.comparison.pairs.made[-1]
            self.recorder.report_examples(activity, row.id, after, before)
        if not row.undoes and result.verdict in (Verdict.WON, Verdict.PROMISING):
            if isinstance(agrees := behaviour.of_would_be_keep(activity, slot, parent, version), Failure):
                return self._differs(activity, slot, candidate, agrees)
            result = replace(result, evidence=result.evidence + agrees)
        if settings.metric.combine:
            self.journal.update(row.id, members=result.comparison.members)
        if result.verdict is Verdict.WON:
            self.recorder.save_outputs(activity, slot, row.id)
        return result

    def _differs(self, activity: Activity, slot: Slot, candidate: Candidate, failure: Failure) -> Failed:
        """Reject a candidate for its behaviour, unless a promising change below it is the cause."""
        ids = [] if self.branch.has(candidate.parent) else self.head.ids
        if self.benches.drop_first_differing(slot, activity, ids, failure.reason):
            raise HeadChanged
        activity.retry(
            lambda: self.journal.folder.write_log(activity.experiment, failure.log or failure.reason)
        )
        return Failed(failure, candidate)

    def _parent_for(self, candidate: Candidate) -> Version:
        """Return the head, or the best for a simplification that fits it, since that is never merely promising."""
        best, head = self.branch.best, self.head.version
        if head is not best and self._simplifies(candidate):
            with suppress(changes.Conflict):
                self.committer.rebased_change(candidate.proposal.change, best)
                return best
        return head

    def _compare(self, prover: Prover, candidate: Candidate, again: bool) -> Measured:
        """Compare the candidate with its parent. It can win only if that parent is on the branch."""
        parent, version, metric = candidate.parent, candidate.version, prover.settings.metric
        row, on_branch = self.journal.row(version.experiment), self.branch.has(parent)
        found = prover.trial(parent, version, passed_before=again)
        if row.undoes:
            return Measured(
                candidate, found, Verdict.WON, f"an undo, kept whatever it measures: {found.gain.words}"
            )
        found = prover.guarded(parent, version, found) if on_branch else found
        if row.route == Route.PERSON and found.promising and not found.proven:  # someone waits for the proof
            found = prover.proof(parent, version)
        if found.proven and on_branch:
            greedy = ", by the greedy rule" if metric.keep == "greedy" else ""
            return Measured(candidate, found, Verdict.WON, found.gain.words + greedy)
        if on_branch and not found.overfit and (simpler := self._as_simplification(prover, candidate, found)):
            return simpler
        if found.promising:
            return Measured(candidate, found, Verdict.PROMISING, found.gain.words)
        if found.gain.amount <= 0:
            return Measured(candidate, found, Verdict.DISCARDED, found.gain.words)
        small = found.gain.amount <= metric.min_gain
        reason = (
            f"{found.gain.words}, which is not over min_gain" if small else f"not proven: {found.gain.words}"
        )
        return Measured(candidate, found, Verdict.DISCARDED, reason)

    def _as_simplification(self, prover: Prover, candidate: Candidate, first: Comparison) -> Measured | None:
        """Judge a change that removes code by the weaker test of `simplify_within`. Returns None if it fails that."""
        tolerance = prover.settings.metric.simplify_within
        if (
            tolerance is None
            or not self._simplifies(candidate)
            or first.gain.amount < -tolerance * 1.001 - 2 * first.gain.error
        ):
            return None
        found = prover.no_worse(self.branch.peak(), candidate.version, tolerance)
        evidence = f"a simplification, within {tolerance:g} of the best: {found.gain.words}"
        return (
            Measured(candidate, found, Verdict.WON, evidence, simplification=True) if found.proven else None
        )

    def _within_worst_loss(self, prover: Prover, result: Measured) -> Measured:
        """Refuse a change that makes one member of a suite too much worse. A promising one has its proof for doubts."""
        candidate, found = result.candidate, result.comparison
        promising = result.verdict is Verdict.PROMISING
        over = prover.members_over_limit(candidate.parent, candidate.version, found, only_if_worse=promising)
        if not over:
            return result
        if Answer.GO_ON in over.values():  # the budget has ended
            return replace(result, verdict=Verdict.PROMISING)
        members, limit = {name: found.members[name] for name in over}, prover.settings.metric.worst_loss
        how = "breaks" if prover.bench.noise.exact else "is not shown to stay within"
        reason = f"it is better overall, but {how} worst_loss = {limit}: {member_changes(members, 3)}"
        return replace(result, verdict=Verdict.VETOED, evidence=reason)

    def _join_head(self, result: Measured) -> Measured | Settled | Conflicted:
        candidate, gain = result.candidate, result.comparison.gain
        change = Promising(
            candidate.version.experiment, gain.value, gain.amount, gain.error, gain.words, gain.seeds
        )
        before = self.head.version
        if gain.amount > 0 and self.head.add(change, candidate.parent, candidate.version):
            if before is not candidate.parent:  # so that no slot has to measure the combination
                with self.ledger.evidence() as evidence:
                    evidence.assume(
                        self.head.version.commit.tree, before.commit.tree, max(0, gain.amount - gain.error)
                    )
            return Settled()
        if candidate.proposal.route is Route.PERSON or gain.amount <= 0:
            return replace(result, verdict=Verdict.DISCARDED, evidence=f"not proven: {gain.words}")
        return Conflicted(candidate)

    def _simplifies(self, candidate: Candidate) -> bool:
        within = self.settings.value.metric.simplify_within
        return within is not None and gates.shrinks_code(candidate.proposal.change)
