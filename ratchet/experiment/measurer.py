"""Makes a trial's measurements, and finds out whose fault a failure is: the candidate's, a keep's or the machine's."""

from dataclasses import replace

from ratchet.errors import Outage
from ratchet.evaluation.slot import Slot
from ratchet.experiment.near_misses import NearMisses
from ratchet.experiment.results import Candidate
from ratchet.experiment.tracing import FailureTracer
from ratchet.records import Failure, Outcome, Purpose, Route
from ratchet.services.activity import Activity
from ratchet.services.branch import Branch, Version
from ratchet.services.evaluator import Evaluator, new_seed
from ratchet.store import Store

_SUSPICIOUS_CRASHES = 3  # after so many in a row, the best is measured to see whether the machine works
_FLAKY_RETRIES = 2  # of a candidate's failure, if the best has failed by chance of late
_MAX_FAILURES_IN_A_ROW = 6  # of a candidate or the guess. Then it is blamed, whatever else has failed


class GuessFailed(Exception):
    """The best guess fails where the best works. The near misses that caused it have been dropped."""


class TrialMeasurer:
    """Measures versions for one experiment, and blames the candidate only for failures that are its own."""

    def __init__(
        self, activity: Activity, evaluator: Evaluator, branch: Branch, near_misses: NearMisses, store: Store
    ) -> None:
        self.activity, self.evaluator, self.branch, self.near_misses = (
            activity,
            evaluator,
            branch,
            near_misses,
        )
        self.tracer = FailureTracer(activity, evaluator, branch, near_misses, store)
        self._store = store

    def measure_candidate(
        self, candidate: Candidate, slot: Slot, seed: int | None, *, checks: bool
    ) -> Failure | None:
        """Measure the candidate on `seed` or a new one. Returns its failure, or None once the judge has a value.

        After some failures the parent is measured too (see `_parent_fails_as_well`). If it also fails, the candidate is
        excused and measured again.
        """
        flaky_retries, parent_worked_after_outage = 0, False
        requested_seed = seed  # the judge asks only for a seed on which the parent has worked
        for _ in range(_MAX_FAILURES_IN_A_ROW):
            seed = new_seed() if seed is None else seed
            try:
                found = self.evaluator.measure(
                    self.activity, slot, candidate.version, Purpose.CANDIDATE, checks=checks, seed=seed
                )
            except Outage as outage:
                failure = Failure(Outcome.CRASHED, f"{outage} every time, while the best works")
                if parent_worked_after_outage:
                    return failure
                parent_worked_after_outage = self.measure_incumbent(candidate.parent, slot, Purpose.RECHECK)
                continue
            if not isinstance(found, Failure):
                return None
            if (failure := found).final:
                return failure
            untried_seed, seed = None if seed == requested_seed else seed, None
            if self._parent_fails_as_well(candidate, failure, slot, untried_seed, checks):
                continue
            if not self.evaluator.ledger.flaky or flaky_retries == _FLAKY_RETRIES:
                return failure
            flaky_retries += 1
        return replace(failure, reason=f"{failure.reason} ({_MAX_FAILURES_IN_A_ROW} failures in a row)")

    def measure_incumbent(
        self, version: Version, slot: Slot, purpose: Purpose, seed: int | None = None, *, checks: bool = False
    ) -> bool:
        """Measure the best or the guess until the judge has a value. Returns True if it never failed.

        An outage is waited out, and is no failure of the best.
        If the best fails, this waits until it works, and then tells the person of any keep that fails on that seed.
        If only the guess fails, this drops the near misses at fault and raises GuessFailed.
        """
        seed = new_seed() if seed is None else seed
        if not self.is_on_branch(version):
            return self._measure_guess(version, slot, purpose, seed, checks)
        never_failed = self.evaluator.measure_best(self.activity, slot, version, purpose, seed, checks=checks)
        if not never_failed:
            self.tracer.report_failing_keep(slot, seed)
        return never_failed

    def is_on_branch(self, version: Version) -> bool:
        """Check whether this is the base or a keep, rather than a guess."""
        if version is self.branch.best:
            return True
        row = self._store.experiment(self.evaluator.journal.run.name, version.experiment)
        return row is not None and row.outcome in (Outcome.KEPT, Outcome.BASELINE)

    def _measure_guess(self, guess: Version, slot: Slot, purpose: Purpose, seed: int, checks: bool) -> bool:
        for failures in range(_MAX_FAILURES_IN_A_ROW):
            try:
                found = self.evaluator.measure(
                    self.activity, slot, guess, purpose, checks=checks, seed=seed, may_cause_outage=True
                )
            except Outage as outage:
                found = Failure(Outcome.CRASHED, str(outage))
            if not isinstance(found, Failure):
                return failures == 0
            failure = found
            best_never_failed = self.measure_incumbent(
                self.branch.best, slot, Purpose.RECHECK, seed, checks=checks
            )
            if best_never_failed and self.tracer.drop_failing_near_misses(guess, slot, seed, checks=checks):
                raise GuessFailed
            seed = new_seed()
        self.tracer.drop_whole_guess(guess, failure)
        raise GuessFailed

    def _parent_fails_as_well(
        self, candidate: Candidate, failure: Failure, slot: Slot, untried_seed: int | None, checks: bool
    ) -> bool:
        """Measure the parent if the candidate's failure may not be its own. Returns True if that fails too.

        `untried_seed` is the seed of that failure, or None if the parent is known to work on it.
        """
        crashes = self.evaluator.ledger.crashes_in_a_row
        many_crashes = failure.outcome is Outcome.CRASHED and crashes % _SUSPICIOUS_CRASHES == 0
        cheap_to_try_seed = self.near_misses.measuring_is_cheap and untried_seed is not None
        much_at_stake = candidate.proposal.route is Route.BUNDLE  # its failure would drop near misses
        parent_in_doubt = checks and self._is_unchecked_guess(candidate.parent)
        if not (many_crashes or cheap_to_try_seed or much_at_stake or parent_in_doubt):
            return False
        return not self.measure_incumbent(
            candidate.parent, slot, Purpose.RECHECK, untried_seed, checks=checks
        )

    def _is_unchecked_guess(self, version: Version) -> bool:
        """Check whether this guess combines near misses into a tree that no experiment had, so no check has seen it."""
        row = self._store.experiment(self.evaluator.journal.run.name, version.experiment)
        return not self.is_on_branch(version) and (row is None or row.tree != version.commit.tree)
