"""Takes the useless parts out of a bundle before its proof, where measuring them alone costs little."""

from dataclasses import dataclass

from ratchet.evaluation.slot import Slot
from ratchet.experiment.bundles import Bundler
from ratchet.experiment.commit import Committer
from ratchet.experiment.comparer import Comparer
from ratchet.experiment.results import Candidate, Comparison, Draft, Failed
from ratchet.judge import Rule
from ratchet.records import Failure, Outcome
from ratchet.services.activity import Activity
from ratchet.services.branch import Version
from ratchet.store.rows import ExperimentRow

_PART_BAR = 0.5  # standard errors of gain that a part must show again to stay in its bundle


@dataclass(frozen=True)
class BundlePruner:
    activity: Activity
    bundler: Bundler
    committer: Committer
    comparer: Comparer

    def applies(self) -> bool:
        """Check whether the experiment is a bundle, not yet measured, whose parts are cheap to measure alone."""
        parts = self.bundler.parts_of(self.activity.experiment)
        resumed_winner = self.bundler.journal.row(self.activity.experiment).reached_review
        if self.comparer.has_begun or resumed_winner or len(parts) < 2:
            return False
        return self.bundler.near_misses.measuring_is_cheap and self.bundler.all_made_on_branch(parts)

    def prune(self, best: Version, slot: Slot, rule: Rule) -> Candidate | Failed:
        """Measure each part alone on new seeds, and return the bundle of those that look better again."""
        parts = self.bundler.parts_of(self.activity.experiment)
        useful = [part for part in parts if self._looks_better_alone(part, best, slot, rule)]
        if not useful:
            return Failed(Failure(Outcome.DISCARDED, "none of its parts looked better again", final=True))
        self.bundler.near_misses.drop({part.id for part in parts} - {part.id for part in useful})
        bundle = self.bundler.combine(useful, best)
        self.bundler.journal.update(self.activity.experiment, parts=bundle.parts)
        self.activity.show("measuring")
        return self.committer.commit_and_gate(self.activity, Draft(bundle.proposal, best))

    def _looks_better_alone(self, part: ExperimentRow, best: Version, slot: Slot, rule: Rule) -> bool:
        self.activity.show(f"measuring its part {part.id} alone")
        proposal = self.bundler.combine([part], best).proposal
        alone = Candidate(
            proposal, best, self.committer.commit_without_gates(self.activity, best, proposal.change)
        )
        self.comparer.switch_to(alone)
        found = self.comparer.compare(alone, best, slot, rule)
        return isinstance(found, Comparison) and found.gain.standard_errors_above(0) > _PART_BAR
