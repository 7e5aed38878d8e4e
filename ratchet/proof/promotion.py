"""Puts proven changes on the branch, one commit each. This is the only place from which the best is moved."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.evaluation.slot import Slot
from ratchet.judge.gains import sign
from ratchet.proof.bench import Benches, SlotMoved
from ratchet.proof.proofs import Group, Proofs
from ratchet.proof.prover import PROOF_PAIRS, Comparison, Prover
from ratchet.proof.schedule import pairs_to_hold_back
from ratchet.records import Failure, Purpose
from ratchet.repo.files import remove
from ratchet.search.commits import Commits
from ratchet.search.head import Head
from ratchet.search.storage import HeadStorage
from ratchet.services.activity import Activities, Activity
from ratchet.services.branch import Branch, Keep, Version
from ratchet.services.current import Current
from ratchet.services.evaluator import Evaluator
from ratchet.services.journal import Journal
from ratchet.services.ledger import Ledger
from ratchet.services.notify import Notifier
from ratchet.services.recorder import Recorder
from ratchet.services.scheduler import Scheduler
from ratchet.text import number


@dataclass(frozen=True)
class Proven:
    """A change that has earned its place, and the fields that its experiment's row gets."""

    id: int
    evidence: str
    fields: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Promoter:
    """Writes the commits of proven changes, and moves the branch to them."""

    head: Head
    storage: HeadStorage
    commits: Commits
    branch: Branch
    journal: Journal
    notifier: Notifier

    def keep(self, activity: Activity, proven: Sequence[Proven], best: Version, measured: Version) -> bool:
        """Commit each change on top of the best, with its evidence, and make the last commit the best.

        Returns False if the best has moved, or a change was dropped, since the version was measured.
        """
        ids = [one.id for one in proven]
        if not all(map(self.journal.is_open, ids)):
            return False
        promising, changes = (
            [id for id in ids if not self.journal.is_unfinished(id)],
            self.storage.in_turn(ids, best),
        )
        keeps, parent, only_on = [], best, self.journal.run.only_on
        for one in proven:
            row = self.journal.row(one.id).changed(**one.fields)
            body = (
                f"{self.journal.run.metric} {number(row.value)}: {one.evidence}.",
                f"It is better on {only_on}, and not proven beyond." if only_on and not row.undoes else "",
                f"It builds on experiment {row.builds_on}." if row.builds_on else "",
                "\n".join(f"Risk to review: {risk}" for risk in row.risks),
            )
            kind = "undo" if row.undoes else "simplification" if row.simplification else None
            trailers = (f"Ratchet-Evidence: {one.evidence}", *([f"Ratchet-Kind: {kind}"] if kind else []))
            version = self.commits.write(
                activity, row, parent, changes[one.id], [row.hypothesis, *body], trailers
            )
            keeps.append(
                Keep(parent, version, row.hypothesis, one.evidence, {**one.fields, "first_tree": row.tree})
            )
            parent = version
        assert parent.commit.tree == measured.commit.tree, "the tip must be the tree that was measured"
        if not self.head.keep(best, promising, partial(self.branch.keep, keeps)):
            return False
        self.branch.move_git_branch()
        for keep in keeps:
            self.notifier.send("keep", f"{keep.hypothesis}: {keep.evidence}", keep.version.experiment)
        remove(self.journal.folder.outputs(best.experiment))
        return True


@dataclass(frozen=True)
class ProofRunner:
    """Runs the proofs of the promising changes: when they are due, and once more at the end of the run."""

    proofs: Proofs
    head: Head
    promoter: Promoter
    benches: Benches
    evaluator: Evaluator
    recorder: Recorder
    ledger: Ledger
    scheduler: Scheduler
    activities: Activities
    journal: Journal
    settings: Current[Settings]

    def due(self) -> bool:
        """Check whether to prove them now. A head that has reached `metric.target` has earned that."""
        changes, since = self.head.changes, float(self.ledger.measurements_since_proof)
        if changes and self.settings.value.metric.reaches_target(changes[-1].value):
            since = float("inf")
        affordable = self.evaluator.affordable_pairs() >= 1
        return affordable and self.proofs.due(self.evaluator.free_pairs, self.ledger.noise, since)

    def pairs_needed(self) -> int:
        """Return how many pairs the budget must keep for the last proof."""
        metric = self.settings.value.metric
        pairs = pairs_to_hold_back(self.head.changes, self.ledger.noise, self.evaluator.free_pairs, metric)
        return pairs + (min(pairs, PROOF_PAIRS) if self.settings.value.evaluate.holdout else 0)

    def run(self, cancel: Cancel) -> None:
        """Take the turn to move the branch and a slot, and prove what can be proven."""
        with self.activities.start(0, cancel, background=True) as activity:
            activity.urgent = True
            activity.show(f"proving the promising changes {', '.join(map(str, self.head.ids))}")
            try:
                self.scheduler.take_turn(activity)
                with self.scheduler.lease(activity) as slot:
                    self._prove(activity, slot)
                    slot.discard_outputs()
            finally:
                self.scheduler.leave_line(activity)
                activity.show("")

    def _prove(self, activity: Activity, slot: Slot) -> None:
        while True:
            with suppress(SlotMoved):
                prover = Prover(self.benches.on(slot, activity, Purpose.PROOF), self.settings.value)
                return self.proofs.prove(prover, partial(self._keep, activity, slot))

    def _keep(
        self, activity: Activity, slot: Slot, group: Group, best: Version, version: Version, found: Comparison
    ) -> None:
        """Keep a group. Its proven gain is shared out by what each change showed alone, so the values form steps."""
        if not all(map(self.journal.is_open, group)):
            return
        agrees = self.benches.behaviour.of_would_be_keep(activity, slot, best, version)
        if isinstance(agrees, Failure):
            if not self.benches.drop_first_differing(slot, activity, group, agrees.reason):
                self.head.drop(group, agrees.reason)
            return
        whole, rows, proven = found.gain, [self.journal.row(id) for id in group], []
        total, direction = sum(row.gain or 0.0 for row in rows), sign(self.settings.value.metric.goal)
        shares = [(row.gain or 0.0) / total for row in rows]
        for row, share, so_far in zip(rows, shares, accumulate(shares), strict=True):
            others = [id for id in group if id != row.id]
            evidence = whole.words
            if others:
                named = f"experiment{'s' * (len(others) > 1)} {', '.join(map(str, others))}"
                evidence = f"alone it looked {row.reason}; proven only together with {named}: {whole.words}"
            last = row is rows[-1]
            fields = {
                "value": whole.value if last else whole.value - direction * whole.amount * (1 - so_far),
                "gain": share * whole.amount,
                "gain_error": row.gain_error if others else whole.error,
                "seeds": row.seeds if others else [*whole.seeds],
                "proven_with": others,
            }
            proven.append(Proven(row.id, evidence + agrees, fields))
        self.recorder.save_outputs(activity, slot, group[-1])
        if not self.promoter.keep(activity, proven, best, version):
            remove(self.journal.folder.outputs(group[-1]))
