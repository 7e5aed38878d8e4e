"""Combines near misses, which are not proven alone, into one change that can be."""

from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.experiment.near_misses import NearMisses
from ratchet.judge import ProofSchedule
from ratchet.records import Outcome, Proposal, Route
from ratchet.runtime.branch import Version
from ratchet.runtime.journal import Journal
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow
from ratchet.text import one_line


@dataclass(frozen=True)
class Bundle:
    proposal: Proposal
    parts: list[int]
    parent: Version


@dataclass(frozen=True)
class Bundler:
    store: Store
    journal: Journal
    near_misses: NearMisses

    def due(self, best: Version, schedule: ProofSchedule) -> Bundle | None:
        """Return a bundle if it is time to prove the near misses. They stay in line until it is judged."""
        # A bundle that is being proven, or a near miss that is being reviewed, may yet change what waits.
        unsettled = (row.parts or row.id in self.journal.run.near_misses for row in self.journal.unfinished())
        if not schedule.bundle_due or any(unsettled):
            return None
        waiting = self.near_misses.waiting()
        bundle = self.combine(waiting, best)
        self.near_misses.drop({miss.id for miss in waiting} - set(bundle.parts))
        return bundle if len(bundle.parts) > (1 if schedule.cheap_pairs and len(waiting) > 1 else 0) else None

    def combine(self, parts: Sequence[ExperimentRow], onto: Version) -> Bundle:
        """Apply the parts' changes to a version.

        Of two independent parts that conflict, the one with more gain stays. Others keep their order.
        """
        if independent := self.are_independent(parts):
            parts = sorted(parts, key=lambda part: -(part.gain or 0.0))
        whole, fitting = self.near_misses.combine(parts, onto)
        if independent:
            fitting.sort(key=lambda part: part.id)
        ids, hypotheses = [part.id for part in fitting], "; ".join(part.hypothesis for part in fitting)
        title = one_line(f"Bundle the near misses {', '.join(map(str, ids))}: {hypotheses}", 200)
        return Bundle(Proposal(title, whole, Route.BUNDLE), ids, onto)

    def are_independent(self, parts: Sequence[ExperimentRow]) -> bool:
        """Check whether each part was made on the base or a keep, and so needs none of the others."""
        parents = (self.store.experiment_with_commit(part.run, part.parent or "") for part in parts)
        return all(row and row.outcome in (Outcome.KEPT, Outcome.BASELINE) for row in parents)

    def parts_of(self, experiment: int) -> list[ExperimentRow]:
        """Return the near misses in an unfinished experiment in their order, or nothing if it is no bundle."""
        row = self.journal.row(experiment)
        parts = self.store.experiments_with_ids(row.run, row.parts)
        return sorted(parts, key=lambda part: row.parts.index(part.id))
