"""Finds the keep or the near miss that makes the code fail on a seed, by bisecting them."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ratchet.errors import Outage
from ratchet.evaluation.slot import Slot
from ratchet.experiment.near_misses import NearMisses
from ratchet.records import Failure, Outcome, Purpose
from ratchet.runtime.activity import Activity
from ratchet.runtime.branch import Branch, Version
from ratchet.runtime.evaluator import Evaluator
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
        """
        if not (failure := self._measure_for_failure(combined, slot, seed, checks)):
            return False
        suspects = self._suspects_in(combined)

        def fails_up_to(position: int) -> bool:
            version = self.near_misses.best_with(suspects[: position + 1])
            return bool(self._measure_for_failure(version, slot, seed, checks))

        first = _first_to_fail(len(suspects), fails_up_to)
        self._drop(suspects[first:], f"it fails on seed {seed} ({failure.reason})")
        return True

    def drop_whole_guess(self, guess: Version, failure: Failure) -> None:
        """Drop all near misses, since the guess keeps failing and no one of them can be shown to be the cause."""
        self._drop(self._suspects_in(guess), f"the best guess keeps failing ({failure.reason})")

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

        id = keeps[_first_to_fail(len(keeps), fails_at)].id
        if not any(event.kind == "trace" for event in self.store.events(journal.run.name, id, last=100)):
            journal.event("trace", f"the first keep that fails on seed {seed}", id)
            journal.ask(
                id,
                f"Keep {id} makes the code fail on some seeds, such as {seed}, where the version before it works: "
                f"{failure.reason.rstrip('.')}. `ratchet undo {id}` takes it out.",
            )

    def _suspects_in(self, combined: Version) -> list[ExperimentRow]:
        """Return the waiting near misses, or none if another slot has already dropped part of this guess."""
        waiting = self.near_misses.waiting()
        finished = not self.evaluator.journal.is_unfinished(combined.experiment)
        return [] if finished and combined.experiment not in (row.id for row in waiting) else waiting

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


def _first_to_fail(count: int, fails: Callable[[int], bool]) -> int:
    """Bisect `count` positions for the first that fails. The last is known to fail, and is not tried."""
    return bisect_left(range(count - 1), True, key=fails)
