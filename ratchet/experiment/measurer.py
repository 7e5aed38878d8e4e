"""Makes a trial's measurements, and finds out whose fault a failure is: the candidate's, a keep's or the machine's."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from ratchet.errors import Outage
from ratchet.evaluation.slot import Slot
from ratchet.experiment.near_misses import NearMisses
from ratchet.experiment.results import Candidate
from ratchet.records import Failure, Outcome, Purpose
from ratchet.runtime.activity import Activity
from ratchet.runtime.branch import Branch, Version
from ratchet.runtime.evaluator import Evaluator, new_seed
from ratchet.store import Store

_SUSPICIOUS_CRASHES = 3  # after so many in a row, the best is measured to see whether the machine works
_RETRIES = 2  # of a candidate's failure, once the best has failed too


class GuessFailed(Exception):
    """The best guess fails where the best works. The near misses that caused it have been dropped."""


@dataclass(frozen=True)
class TrialMeasurer:
    """Measures versions for one experiment, and blames the candidate only for failures that are its own."""

    activity: Activity
    evaluator: Evaluator
    branch: Branch
    near_misses: NearMisses
    store: Store

    def measure_candidate(
        self, candidate: Candidate, slot: Slot, seed: int | None, *, checks: bool
    ) -> Failure | None:
        """Measure the candidate on `seed` or a new one. Returns its failure, or None once the judge has a value.

        If its parent fails too, the candidate is not blamed, and is measured again.
        """
        ledger, retries, parent_works = self.evaluator.ledger, 0, False
        requested_seed = seed  # the judge asks only for a seed on which the parent has worked
        while True:
            seed = new_seed() if seed is None else seed
            try:
                found = self.evaluator.measure(
                    self.activity, slot, candidate.version, Purpose.CANDIDATE, checks=checks, seed=seed
                )
            except Outage as outage:
                if parent_works:
                    return Failure(Outcome.CRASHED, f"{outage} every time, while the best works")
                parent_works = self.measure_incumbent(candidate.parent, slot, Purpose.RECHECK)
                continue
            if not isinstance(found, Failure):
                return None
            if not found.repairable:
                return found
            parent_worked_on_seed = seed == requested_seed
            parent_seed = None if parent_worked_on_seed else seed
            suspect = self._suspects_parent(found, parent_worked_on_seed)
            parent_fails_too = suspect and not self.measure_incumbent(
                candidate.parent, slot, Purpose.RECHECK, parent_seed, checks=checks
            )
            if parent_fails_too:
                seed = None
            elif ledger.flaky and retries < _RETRIES:
                seed, retries = None, retries + 1
            else:
                return found

    def measure_incumbent(
        self, version: Version, slot: Slot, purpose: Purpose, seed: int | None = None, *, checks: bool = False
    ) -> bool:
        """Measure the best or the guess, for the judge. Returns True if that worked at the first try.

        If the best fails, this waits until it works, and then tells the person of any keep that fails on that seed.
        If only the guess fails, this drops the near misses at fault and raises GuessFailed.
        """
        seed, evaluator = new_seed() if seed is None else seed, self.evaluator
        if self.is_on_branch(version):
            if not (
                worked := evaluator.measure_best(self.activity, slot, version, purpose, seed, checks=checks)
            ):
                self._report_failing_keep(slot, seed)
            return worked
        found = evaluator.measure(self.activity, slot, version, purpose, checks=checks, seed=seed)
        if not isinstance(found, Failure):
            return True
        best_works = self.measure_incumbent(self.branch.best, slot, Purpose.RECHECK, seed, checks=checks)
        if best_works and self.drop_failing_near_misses(version, slot, seed, checks=checks):
            raise GuessFailed
        return False

    def drop_failing_near_misses(self, combined: Version, slot: Slot, seed: int, *, checks: bool) -> bool:
        """Find the near miss that makes a bundle or the guess fail on this seed, and drop it and the later ones.

        Returns whether `combined`, which is that bundle or guess, fails again. If it does not, none is dropped.
        """
        if not (failure := self._measure_for_failure(combined, slot, seed, checks)):
            return False
        waiting = self.near_misses.waiting()
        finished = not self.evaluator.journal.is_unfinished(combined.experiment)
        if finished and combined.experiment not in (row.id for row in waiting):
            return True  # another slot has dropped the one at fault meanwhile

        def fails_up_to(position: int) -> bool:
            return bool(
                self._measure_for_failure(
                    self.near_misses.best_with(waiting[: position + 1]), slot, seed, checks
                )
            )

        if dropped := [row.id for row in waiting[_first_to_fail(len(waiting), fails_up_to) :]]:
            self.near_misses.drop(dropped)
            text = f"it fails on seed {seed} ({failure.reason}), so it is dropped with what was built on it"
            self.evaluator.journal.event("guard", text, dropped[0])
        return True

    def _report_failing_keep(self, slot: Slot, seed: int) -> None:
        """If the best fails on this seed every time and the base does not, tell the person which keep began that."""
        journal = self.evaluator.journal
        keeps = self.store.keeps(journal.run)
        if not keeps or not (failure := self._measure_for_failure(self.branch.best, slot, seed)):
            return
        if self._measure_for_failure(self.branch.base, slot, seed):
            return

        def fails_at(position: int) -> bool:
            return bool(
                self._measure_for_failure(
                    self.branch.load(keeps[position].id, keeps[position].commit), slot, seed
                )
            )

        id = keeps[_first_to_fail(len(keeps), fails_at)].id
        if not any(event.kind == "trace" for event in self.store.events(journal.run.name, id, last=100)):
            journal.event("trace", f"the first keep that fails on seed {seed}", id)
            journal.ask(
                id,
                f"Keep {id} makes the code fail on some seeds, such as {seed}, where the version before it works: "
                f"{failure.reason.rstrip('.')}. `ratchet undo {id}` takes it out.",
            )

    def _measure_for_failure(
        self, version: Version, slot: Slot, seed: int, checks: bool = False
    ) -> Failure | None:
        """Evaluate a version only to see whether it fails. The judge is not given its value."""
        found = self.evaluator.measure(self.activity, slot, version, Purpose.BISECT, checks=checks, seed=seed)
        return found if isinstance(found, Failure) else None

    def _suspects_parent(self, failure: Failure, parent_worked_on_seed: bool) -> bool:
        """Check whether a candidate's failure is worth an evaluation of its parent."""
        crashes = self.evaluator.ledger.crashes_in_a_row
        many = failure.outcome is Outcome.CRASHED and crashes % _SUSPICIOUS_CRASHES == 0
        return many or (self.near_misses.measuring_is_cheap and not parent_worked_on_seed)

    def is_on_branch(self, version: Version) -> bool:
        """Check whether this is the base or a keep, rather than a guess."""
        if version is self.branch.best:
            return True
        row = self.store.experiment(self.evaluator.journal.run.name, version.experiment)
        return row is not None and row.outcome in (Outcome.KEPT, Outcome.BASELINE)


def _first_to_fail(count: int, fails: Callable[[int], bool]) -> int:
    """Bisect `count` positions for the first that fails. The last is known to fail, and is not tried."""
    return bisect_left(range(count - 1), True, key=fails)
