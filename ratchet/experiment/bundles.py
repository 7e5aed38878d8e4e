"""Combines near misses, which are not proven alone, into one change that can be."""

from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.experiment.near_misses import NearMisses
from ratchet.judge import ProofSchedule
from ratchet.records import Outcome, Proposal, Route
from ratchet.services.branch import Branch, Version
from ratchet.services.journal import Journal
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow
from ratchet.text import one_line


@dataclass(frozen=True)
class Bundle:
    """Several near misses as one change to the best."""

    proposal: Proposal
    parts: list[int]  # the ids of those near misses
    parent: Version


@dataclass(frozen=True)
class Bundler:
    """Makes bundles of the near misses that wait."""

    store: Store
    journal: Journal
    near_misses: NearMisses

    def build_if_due(self, branch: Branch, schedule: ProofSchedule) -> Bundle | None:
        """Return a bundle of the near misses if it is time to prove them. Those that do not fit in it are dropped."""
        # A bundle that is being proven, or a near miss that is being reviewed, may yet change what waits.
        unsettled = (
            row.is_bundle or row.id in self.journal.run.near_misses for row in self.journal.unfinished()
        )
        if not schedule.bundle_due or any(unsettled):
            return None
        best, _ = branch.best_and_near_misses()  # read only now, since a bundle may have just been kept
        waiting = self.near_misses.waiting()
        bundle = self.combine(waiting, best)
        self.near_misses.drop_unfitting({miss.id for miss in waiting} - set(bundle.parts))
        # If only one of several parts is left, and it has had a whole trial of its own, another would add nothing.
        min_parts = 2 if schedule.proves_each_candidate and len(waiting) > 1 else 1
        return bundle if len(bundle.parts) >= min_parts else None

    def combine(self, parts: Sequence[ExperimentRow], onto: Version) -> Bundle:
        """Apply the parts' changes to a version.

        If all were made on the branch, the larger gain stays where two conflict. Parts that were made on the guess
        build on one another, and keep their order.
        """
        if independent := self.all_made_on_branch(parts):
            parts = sorted(parts, key=lambda part: -(part.gain or 0.0))
        whole, fitting = self.near_misses.combine(parts, onto)
        if independent:
            fitting.sort(key=lambda part: part.id)
        ids, hypotheses = [part.id for part in fitting], "; ".join(part.hypothesis for part in fitting)
        title = one_line(f"Bundle the near misses {', '.join(map(str, ids))}: {hypotheses}", 200)
        return Bundle(Proposal(title, whole, Route.BUNDLE), ids, onto)

    def all_made_on_branch(self, parts: Sequence[ExperimentRow]) -> bool:
        """Check whether each part was made on the base or a keep, and so needs none of the others."""
        parents = (self.store.experiment_with_commit(part.run, part.parent or "") for part in parts)
        return all(row and row.outcome in (Outcome.KEPT, Outcome.BASELINE) for row in parents)

    def has_lost_a_part(self, experiment: int) -> bool:
        """Check whether this is a bundle, and one of its parts was dropped from the near misses after it was made."""
        return not set(self.journal.row(experiment).parts) <= set(self.journal.run.near_misses)

    def parts_of(self, experiment: int) -> list[ExperimentRow]:
        """Return the near misses in an unfinished experiment in their order, or nothing if it is no bundle."""
        row = self.journal.row(experiment)
        parts = self.store.experiments_with_ids(row.run, row.parts)
        return sorted(parts, key=lambda part: row.parts.index(part.id))
