"""Finds the keep or the near miss that makes the code fail on a seed, by bisecting them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.errors import Outage
from ratchet.evaluation.slot import Slot
from ratchet.experiment.near_misses import NearMisses
from ratchet.records import Failure, Outcome, Purpose
from ratchet.services.activity import Activity
from ratchet.services.branch import Branch, Version
from ratchet.services.evaluator import Evaluator
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow


@dataclass(frozen=True)
class FailureTracer:
    """Evaluates earlier versions on one experiment's slot, only to see which fail. The judge sees none of that."""

    activity: Activity
    evaluator: Evaluator
    branch: Branch
    near_misses: NearMisses
    store: Store

    def drop_failing_near_misses(self, combined: Version, slot: Slot, seed: int, *, checks: bool) -> bool:
        """Find the near miss that makes a bundle or the guess fail on this seed, and drop it and the later ones.

        Returns whether `combined`, which is that bundle or guess, fails again. If it does not, none is dropped.
        Nor is any if the one at fault has already been dropped, for example by another slot.
        """
        if not (failure := self._measure_for_failure(combined, slot, seed, checks)):
            return False
        suspects = self.near_misses.waiting()

        def fails_up_to(position: int) -> bool:
            version = self.near_misses.best_with(suspects[: position + 1])
            known_to_fail = version.commit.tree == combined.commit.tree
            return known_to_fail or bool(self._measure_for_failure(version, slot, seed, checks))

        first = bisect_left(range(len(suspects)), True, key=fails_up_to)
        self._drop(suspects[first:], f"it fails on seed {seed} ({failure.reason})")
        return True

    def drop_whole_guess(self, guess: Version, failure: Failure) -> None:
        """Drop all near misses, since the guess keeps failing and no one of them can be shown to be the cause."""
        waiting = self.near_misses.waiting()
        if guess.experiment in (
            row.id for row in waiting
        ):  # or else another slot has already cut this guess short
            self._drop(waiting, f"the best guess keeps failing ({failure.reason})")

    def report_failing_keep(self, slot: Slot, seed: int) -> None:
        """If the best fails again on this seed and the base does not, tell the person which keep began that."""
        journal = self.evaluator.journal
        keeps = self.store.keeps(journal.run)
        if not keeps or not (failure := self._measure_for_failure(self.branch.best, slot, seed)):
            return
        if self._measure_for_failure(self.branch.base, slot, seed):
            return

        def fails_at(position: int) -> bool:
            version = self.branch.load(keeps[position].id, keeps[position].commit)
            return bool(self._measure_for_failure(version, slot, seed))

        # The last keep is the best, which is known to fail.
        id = keeps[bisect_left(range(len(keeps) - 1), True, key=fails_at)].id
        if not any(event.kind == "trace" for event in self.store.events(journal.run.name, id, last=100)):
            journal.event("trace", f"the first keep that fails on seed {seed}", id)
            journal.ask(
                id,
                f"Keep {id} makes the code fail on some seeds, such as {seed}, where the version before it works: "
                f"{failure.reason.rstrip('.')}. `ratchet undo {id}` takes it out.",
            )

    def _drop(self, rows: Sequence[ExperimentRow], why: str) -> None:
        if rows:
            self.near_misses.drop([row.id for row in rows])
            self.evaluator.journal.event(
                "guard", f"{why}, so it is dropped with what was built on it", rows[0].id
            )

    def _measure_for_failure(
        self, version: Version, slot: Slot, seed: int, checks: bool = False
    ) -> Failure | None:
        """Evaluate a version and return its failure, if it has one. An outage that does not pass counts as one."""
        try:
            found = self.evaluator.measure(
                self.activity, slot, version, Purpose.BISECT, checks=checks, seed=seed, may_cause_outage=True
            )
        except Outage as outage:
            return Failure(Outcome.CRASHED, str(outage))
        return found if isinstance(found, Failure) else None
