"""Gives a candidate its trial: takes a slot, chooses what it must beat and by which rule, and says how it did.

What it must beat is its *incumbent*: the best, or the *guess*, which is the best plus the unproven near misses.
The candidate is rebased onto its incumbent first, so from then on that is also its parent.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from ratchet import changes, gates
from ratchet.config import Settings
from ratchet.evaluation.slot import Slot
from ratchet.experiment.bundles import Bundler
from ratchet.experiment.commit import Committer
from ratchet.experiment.comparer import Comparer
from ratchet.experiment.measurer import GuessFailed, TrialMeasurer
from ratchet.experiment.pruning import BundlePruner
from ratchet.experiment.results import Candidate, Comparison, Discarded, Failed, TrialResult, Won
from ratchet.judge import Rule
from ratchet.records import Failure, Purpose, Route
from ratchet.repo.files import remove
from ratchet.services.activity import Activity
from ratchet.services.branch import Branch, Version
from ratchet.services.current import Current
from ratchet.services.evaluator import Evaluator, new_seed
from ratchet.services.journal import Journal
from ratchet.services.scheduler import Scheduler
from ratchet.services.threads import in_parallel


@dataclass(frozen=True)
class TrialFactory:
    """Holds the services that trials need, and opens a trial for each candidate."""

    scheduler: Scheduler
    committer: Committer
    evaluator: Evaluator
    branch: Branch
    journal: Journal
    bundler: Bundler
    settings: Current[Settings]

    @contextmanager
    def open(self, activity: Activity) -> Iterator["Trial"]:
        """Yield a trial. Unless the block keeps the candidate, free its outputs and the judge's memory of it."""
        trial = Trial(self, activity)
        try:
            yield trial
        finally:
            self.scheduler.leave_keep_queue(activity)
            if self.journal.is_unfinished(activity.experiment):
                trial.comparer.forget_current_tree()
                remove(self.journal.folder.outputs(activity.experiment))


class Trial:
    """Judges one change. It is run again if the best moves before the change is kept."""

    def __init__(self, services: TrialFactory, activity: Activity) -> None:
        self._activity, self._settings, self._journal = activity, services.settings.value, services.journal
        self._scheduler, self._committer = services.scheduler, services.committer
        self._evaluator, self._branch = services.evaluator, services.branch
        self._store, self._near_misses = services.bundler.store, services.bundler.near_misses
        self._row = services.journal.row(activity.experiment)
        self._measurer = TrialMeasurer(
            activity, self._evaluator, self._branch, self._near_misses, self._store
        )
        self._tree_of_saved_outputs: str | None = None
        self.comparer = Comparer(self._measurer, self._scheduler)
        self._bundle_pruner = BundlePruner(activity, services.bundler, self._committer, self.comparer)

    def run(self, candidate: Candidate, *, review_follows: bool = False, slots: int = 1) -> TrialResult:
        """Wait for a slot, and measure the candidate on top of the present best or guess until the judge decides.

        If a review follows, measuring goes on to a verdict even if the best moves meanwhile, and a winner does not
        line up for the keep lock yet.
        With two `slots`, its first two measurements are made at the same time.
        """
        activity, self.comparer.review_follows = self._activity, review_follows
        activity.show("waiting for a slot", waiting=True)
        with self._scheduler.lease(activity, slots) as leased, activity.timed():
            activity.trial_has_begun = True
            activity.show(
                f"measuring on slot {leased[0].name}" if len(self._scheduler.slots) > 1 else "measuring"
            )
            result = None
            while result is None:
                with suppress(GuessFailed):  # the guess has lost its faulty parts, so try again on the rest
                    result = self._rebase_and_judge(candidate, leased)
            for slot in leased:
                slot.discard_outputs()  # a winner's have been saved
            # This comes before the slot is freed, so that the next candidate starts on top of this one.
            if isinstance(result, Won) and not review_follows:
                self._scheduler.queue_for_keep_lock(activity, result.comparison.gain.amount)
            else:
                self._scheduler.leave_keep_queue(activity)
            return result

    def _rebase_and_judge(self, candidate: Candidate, slots: list[Slot]) -> TrialResult:
        """Put the candidate on top of its incumbent and judge it.

        A near miss joins those that wait for a bundle at once, and leaves them again if it is vetoed later.
        """
        rebased = self._committer.rebase(self._activity, candidate, self._incumbent(candidate))
        # Where measuring is cheap, a bundle first loses the parts that show no gain alone.
        if isinstance(rebased, Candidate) and self._bundle_pruner.applies():
            rule = replace(self._near_misses.proof_schedule().rule(), same_seed=self._shares_seeds())
            rebased = self._bundle_pruner.prune(rebased.parent, slots[0], rule)
        if not isinstance(rebased, Candidate):
            return rebased
        # The tree of a retry or an undo may have been the best before, and is measured afresh.
        self.comparer.switch_to(rebased, forget_earlier_values=self._row.is_retry_or_undo)
        try:
            result = self._judge(rebased, slots)
            if isinstance(result, Discarded) and result.near_miss:
                self._journal.update(self._row.id, **result.comparison.row_fields())
                self._near_misses.add(rebased.parent, rebased.version)
        finally:
            if rebased.parent is not self._branch.best:
                self._near_misses.forget_values(rebased.parent.commit.tree)
        return result

    def _incumbent(self, candidate: Candidate) -> Version:
        """Return what the candidate must beat.

        That is the guess, if there is one. It is the best if there is none, and also for a bundle, a person's change,
        and a simplification whose edits fit the best.
        """
        if self._row.is_bundle or self._row.route == Route.PERSON:
            return self._branch.best
        best, guess = self._branch.best, self._near_misses.refresh_starting_point()
        if guess is not best and self._counts_as_simplification(candidate):
            with suppress(changes.Conflict):
                self._committer.rebased_change(candidate.proposal.change, best)
                return best
        return guess

    def _judge(self, candidate: Candidate, slots: list[Slot]) -> Won | Discarded | Failed:
        """Compare the candidate with its parent. It can win only if that parent is on the branch."""
        slot, on_guess = slots[0], not self._measurer.is_on_branch(candidate.parent)
        schedule = self._near_misses.proof_schedule(no_later_bundle=self._cannot_wait_for_bundle())
        rule = replace(
            schedule.rule(bundle=self._row.is_bundle, on_guess=on_guess),
            greedy=self._settings.metric.keep == "greedy",
            min_gain=self._settings.metric.min_gain,
            same_seed=self._shares_seeds(),
        )
        while schedule.may_check_drift and self.comparer.drift_check_due(candidate.parent, slot, rule):
            self._measurer.measure_incumbent(candidate.parent, slot, Purpose.RECHECK, checks=not on_guess)
        if len(slots) > 1:
            for failure in in_parallel(lambda each: self.comparer.measure(candidate, each), slots):
                if failure:
                    return self._failed(candidate, slot, failure)
        found = self.comparer.compare(candidate, candidate.parent, slot, rule)
        if isinstance(found, Comparison) and self._row.undoes:
            found = replace(found, passed=True, cut_short=False, promising=False, undo=True)
        if isinstance(found, Comparison) and not found.passed and not on_guess:
            found = self._judge_as_simplification(candidate, slot, found.value, rule) or found
        if isinstance(found, Failure):
            return self._failed(candidate, slot, found)
        if not found.passed or on_guess:
            return self._discarded(candidate, found)
        # A second trial of the same tree may measure nothing, and then the slot has no outputs of it.
        if not found.cut_short and self._tree_of_saved_outputs != candidate.version.commit.tree:
            self._evaluator.save_outputs(self._activity, slot, self._activity.experiment)
            self._tree_of_saved_outputs = candidate.version.commit.tree
        return Won(candidate, found)

    def _judge_as_simplification(
        self, candidate: Candidate, slot: Slot, value: float, rule: Rule
    ) -> Comparison | Failure | None:
        """Judge a change that removes code by the weaker test of `simplify_within`. Returns None if it fails that."""
        tolerance = self._settings.metric.simplify_within
        if tolerance is None or not self._counts_as_simplification(candidate):
            return None
        # The margin lets an exact tie pass, and a loss of just the tolerance.
        rule = replace(rule, min_gain=-tolerance - 1e-12 * (abs(value) or 1))
        peak = self._branch.peak()
        found = self.comparer.compare(candidate, peak, slot, rule)
        exact = self._evaluator.ledger.noise.exact
        if isinstance(found, Comparison) and found.passed and exact and peak is not self._branch.best:
            # An exact metric reuses old values, and only the best's are checked for drift.
            self._measurer.measure_incumbent(peak, slot, Purpose.RECHECK)
            found = self.comparer.compare(candidate, peak, slot, rule)
        if isinstance(found, Failure):
            return found
        return replace(found, simplification=True) if found.passed else None

    def _discarded(self, candidate: Candidate, found: Comparison) -> Discarded:
        """Return the result of a candidate that is not kept, and decide whether the search builds on it."""
        promising = found.promising or found.passed
        search_uses_guess = self._near_misses.proposals_start_from_guess
        if self._row.is_bundle:
            return Discarded(found, candidate, parts_stay_waiting=promising and search_uses_guess)
        near_miss = promising and found.gain.amount > 0
        return Discarded(found, candidate, near_miss, joins_guess=near_miss and search_uses_guess)

    def _failed(self, candidate: Candidate, slot: Slot, failure: Failure) -> Failed:
        """Return the result of a candidate that failed.

        If it is a bundle, in a run whose proposals start from the guess, the part at fault and the later ones are
        dropped. The earlier ones go on waiting.
        """
        if not (self._row.is_bundle and self._near_misses.proposals_start_from_guess):
            return Failed(failure, candidate)
        rows = self._store.measurements(self._row.run, experiments=(self._row.id, self._row.id))
        seed = rows[-1].seed if rows else new_seed()  # an outage stores no measurement
        self._measurer.tracer.drop_failing_near_misses(candidate.version, slot, seed, checks=True)
        return Failed(replace(failure, final=True), candidate, parts_stay_waiting=True)

    def _cannot_wait_for_bundle(self) -> bool:
        """Check whether its proof cannot be left to a later bundle: a person waits, or no experiment is left."""
        return self._row.route == Route.PERSON or self._journal.experiments_left_to_start() < 1

    def _counts_as_simplification(self, candidate: Candidate) -> bool:
        """Check whether the change removes code, and `simplify_within` is set."""
        within = self._settings.metric.simplify_within
        return within is not None and gates.shrinks_code(candidate.proposal.change)

    def _shares_seeds(self) -> bool:
        return self._settings.evaluate.pairing != "off"
