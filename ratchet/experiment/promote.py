"""Puts a winner on the branch. This is the only place from which the best is moved."""

from dataclasses import dataclass

from ratchet.config import Settings
from ratchet.experiment.bundles import Bundler
from ratchet.experiment.commit import Committer
from ratchet.experiment.results import Conflicted, Discarded, Failed, Kept, Vetoed, Won
from ratchet.experiment.suite import WorstLossCheck
from ratchet.experiment.trial import Trial
from ratchet.repo.files import remove
from ratchet.services.activity import Activity
from ratchet.services.branch import Branch
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.services.ledger import Ledger
from ratchet.services.notify import Notifier
from ratchet.services.scheduler import Scheduler
from ratchet.text import number


@dataclass(frozen=True)
class Promoter:
    """Turns winners into keeps, one at a time."""

    scheduler: Scheduler
    committer: Committer
    worst_loss: WorstLossCheck
    branch: Branch
    bundler: Bundler
    ledger: Ledger
    journal: Journal
    notifier: Notifier
    settings: Current[Settings]

    def promote(
        self, activity: Activity, trial: Trial, won: Won
    ) -> Kept | Discarded | Vetoed | Failed | Conflicted:
        """Wait for the keep lock, and keep the winner. If the best has moved, it first gets a new trial.

        So the tree of every keep is exactly a tree that was measured against its parent. The new trial can end as
        no more than a near miss if it is made on the guess, or if evaluations are scarce and no proof is due.
        """
        while True:
            activity.show("waiting for its turn to be kept", waiting=True)
            self.scheduler.take_keep_lock(activity, won.comparison.gain.amount)
            if self.bundler.has_lost_a_part(activity.experiment):
                return Conflicted(won.candidate)
            beat_the_best = won.candidate.parent is self.branch.best and not won.comparison.cut_short
            if beat_the_best and self._keep(activity, won):
                return Kept()
            result = self.worst_loss.check(
                activity.experiment, trial.run(won.candidate, slots=self._slots_for_retrial())
            )
            if not isinstance(result, Won):
                return result
            won = result

    def _keep(self, activity: Activity, won: Won) -> bool:
        """Commit the measured tree again, with the evidence in its message, and make that commit the best.

        Returns False if another winner has moved the best first.
        """
        candidate, comparison, metric = won.candidate, won.comparison, self.settings.value.metric
        evidence, parts = won.explain(metric), self.bundler.parts_of(activity.experiment)
        row = self.journal.row(activity.experiment)
        body = (
            f"{metric.name} {number(comparison.value)}: {evidence}.",
            "\n".join(f"- experiment {part.id}: {part.hypothesis}" for part in parts),
            f"It builds on experiment {row.builds_on}." if row.builds_on else "",
            "\n".join(f"Risk to review: {risk}" for risk in row.risks),
        )
        trailers = [f"Ratchet-Evidence: {evidence}"]
        if comparison.simplification:
            trailers.append("Ratchet-Kind: simplification")
        if comparison.undo:
            trailers.append("Ratchet-Kind: undo")
        version = self.committer.commit_without_gates(
            activity, candidate.parent, candidate.proposal.change, body, trailers
        )
        kept = self.branch.keep(
            candidate.parent,
            version,
            evidence,
            simplification=comparison.simplification,
            **comparison.row_fields(),
        )
        if kept is None:
            return False  # another winner went first while this one waited for git
        self.notifier.send("keep", f"{kept.hypothesis}: {kept.reason}", kept.id)
        remove(self.journal.folder.outputs(candidate.parent.experiment))
        return True

    def _slots_for_retrial(self) -> int:
        """Return how many slots a winner's second trial gets.

        Other keeps wait for it, so it gets two, provided that all slots give equal values and a third is left for
        other work.
        """
        names = [slot.name for slot in self.scheduler.slots]
        with self.ledger.evidence() as evidence:
            return 2 if len(names) > 2 and evidence.slots_agree(names) else 1
