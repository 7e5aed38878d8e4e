"""Gives a candidate its trial: takes a slot, chooses what it must beat and by which rule, and says how it did.

It must beat the best, or the *guess*: the best plus the near misses that are not proven yet.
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
from ratchet.experiment.results import Candidate, Comparison, Failed, Lost, TrialResult, Won
from ratchet.experiment.stripping import BundleStripper
from ratchet.judge import Rule
from ratchet.records import Failure, Purpose, Route
from ratchet.repo.files import remove
from ratchet.runtime.activity import Activity
from ratchet.runtime.branch import Branch, Version
from ratchet.runtime.current import Current
from ratchet.runtime.evaluator import Evaluator
from ratchet.runtime.journal import Journal
from ratchet.runtime.scheduler import Scheduler
from ratchet.runtime.threads import in_parallel


@dataclass(frozen=True)
class Trials:
    """Opens a trial for each candidate."""

    scheduler: Scheduler
    committer: Committer
    evaluator: Evaluator
    branch: Branch
    journal: Journal
    bundler: Bundler
    settings: Current[Settings]

    @contextmanager
    def open(self, activity: Activity) -> Iterator["Trial"]:
        """Yield a trial. Afterwards, unless the candidate was kept, drop its values and its saved outputs."""
        trial = Trial(self, activity)
        try:
            yield trial
        finally:
            self.scheduler.withdraw(activity)
            if self.journal.is_unfinished(activity.experiment):
                trial.comparer.discard_values()
                remove(self.journal.folder.outputs(activity.experiment))


class Trial:
    """Judges one change. It is run again if the best moves before the change is kept."""

    def __init__(self, services: Trials, activity: Activity) -> None:
        self._activity, self._settings, self._journal = activity, services.settings.value, services.journal
        self._scheduler, self._committer = services.scheduler, services.committer
        self._evaluator, self._branch = services.evaluator, services.branch
        self._store, self._near_misses = services.bundler.store, services.bundler.near_misses
        self._row = services.journal.row(activity.experiment)
        self._measurer = TrialMeasurer(
            activity, self._evaluator, self._branch, self._near_misses, self._store
        )
        self.comparer = Comparer(self._measurer, self._scheduler)
        self._bundle_stripper = BundleStripper(activity, services.bundler, self._committer, self.comparer)

    def run(self, candidate: Candidate, *, review_follows: bool = False, slots: int = 1) -> TrialResult:
        """Wait for a slot, and measure the candidate on top of the present best or guess until the judge decides.

        If a review follows, measuring goes on to a verdict even if the best moves meanwhile, and a winner does not
        line up for the keep lock yet.
        With two `slots`, its first two measurements are made at the same time.
        """
        activity, self.comparer.may_stop_early = self._activity, not review_follows
        activity.show("waiting for a slot", waiting=True)
        with self._scheduler.lease(activity, slots) as leased, activity.timed():
            activity.had_slot = True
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
                self._scheduler.note_gain(activity, result.comparison.gain.amount, won=True)
            else:
                self._scheduler.withdraw(activity)
            return result

    def _rebase_and_judge(self, candidate: Candidate, slots: list[Slot]) -> TrialResult:
        """Put the candidate on top of its incumbent and judge it. A near miss joins those that wait for a bundle."""
        rebased = self._committer.rebase(self._activity, candidate, self._incumbent(candidate))
        # Where measuring is cheap, a bundle first loses the parts that show no gain alone.
        if isinstance(rebased, Candidate) and self._bundle_stripper.applies():
            rule = replace(self._near_misses.schedule().rule(), same_seed=self._shares_seeds())
            rebased = self._bundle_stripper.strip(rebased.parent, slots[0], rule)
        if not isinstance(rebased, Candidate):
            return rebased
        # The tree of a retry or an undo may have been the best before, and is measured afresh.
        self.comparer.switch_to(rebased, forget_earlier_values=bool(self._row.retries or self._row.undoes))
        try:
            result = self._judge(rebased, slots)
            if isinstance(result, Lost) and result.comparison.near_miss:
                self._journal.update(self._row.id, **result.comparison.row_fields())
                self._near_misses.add(rebased.parent, rebased.version)
        finally:
            if rebased.parent is not self._branch.best:
                self._near_misses.forget_values(rebased.parent.commit.tree)
        return result

    def _incumbent(self, candidate: Candidate) -> Version:
        """Return what the candidate must beat.

        That is the best for a bundle, a person's change, or a simplification that fits it. Otherwise it is the guess.
        """
        if self._row.parts or self._row.route == Route.PERSON:
            return self._branch.best
        best, guess = self._branch.best, self._near_misses.starting_point()
        if guess is not best and self._may_simplify(candidate):
            with suppress(changes.Conflict):
                self._committer.change_on(candidate.proposal.change, best)
                return best
        return guess

    def _judge(self, candidate: Candidate, slots: list[Slot]) -> Won | Lost | Failed:
        """Compare the candidate with its parent. It can win only if that parent is on the branch."""
        slot, on_guess = slots[0], not self._measurer.is_on_branch(candidate.parent)
        schedule = self._near_misses.schedule(last_chance=self._must_decide_now())
        rule = replace(
            schedule.rule(bundle=bool(self._row.parts), on_guess=on_guess),
            greedy=self._settings.metric.keep == "greedy",
            min_gain=self._settings.metric.min_gain,
            same_seed=self._shares_seeds(),
        )
        while schedule.may_check_drift and self.comparer.drift_check_due(candidate.parent, slot, rule):
            self._measurer.measure_incumbent(candidate.parent, slot, Purpose.DRIFT, checks=not on_guess)
        if len(slots) > 1:
            for failure in in_parallel(lambda each: self.comparer.measure(candidate, each), slots):
                if failure:
                    return Failed(failure, candidate)
        found = self.comparer.compare(candidate, candidate.parent, slot, rule)
        if isinstance(found, Comparison) and self._row.undoes:
            found = replace(found, wins=True, proven=True, near_miss=False, undo=True)
        if isinstance(found, Comparison) and not found.wins and not on_guess:
            found = self._judge_as_simplification(candidate, slot, found.value, rule) or found
        if isinstance(found, Failure):
            return self._failed(candidate, slot, found)
        if not found.wins or on_guess:
            return self._lost(candidate, found)
        if found.proven:
            self._evaluator.save_outputs(self._activity, slot, self._activity.experiment)
        return Won(candidate, found)

    def _judge_as_simplification(
        self, candidate: Candidate, slot: Slot, value: float, rule: Rule
    ) -> Comparison | Failure | None:
        """Judge a change that removes code by the weaker test of `simplify_within`. Returns None if it fails that."""
        tolerance = self._settings.metric.simplify_within
        if tolerance is None or not self._may_simplify(candidate):
            return None
        # The margin lets an exact tie pass, and a loss of just the tolerance.
        rule = replace(rule, min_gain=-tolerance - 1e-12 * (abs(value) or 1))
        found = self.comparer.compare(candidate, self._branch.peak(), slot, rule)
        if isinstance(found, Failure):
            return found
        return replace(found, simplification=True) if found.wins else None

    def _lost(self, candidate: Candidate, found: Comparison) -> Lost:
        """Return the result of a candidate that is not kept, and decide whether the search builds on it."""
        promising, has_guess = found.near_miss or found.wins, self._near_misses.proposals_start_from_guess
        if self._row.parts:
            return Lost(replace(found, near_miss=False), candidate, keep_parts_queued=promising and has_guess)
        near_miss = promising and found.gain.amount > 0
        found = replace(
            found, wins=False, proven=False, near_miss=near_miss, joins_guess=near_miss and has_guess
        )
        return Lost(found, candidate)

    def _failed(self, candidate: Candidate, slot: Slot, failure: Failure) -> Failed:
        """Return the result of a candidate that failed.

        If it is a bundle of the guess, the part at fault and the later ones are dropped, and the earlier ones stay.
        """
        if not (self._row.parts and self._near_misses.proposals_start_from_guess):
            return Failed(failure, candidate)
        rows = self._store.measurements(self._row.run, experiments=(self._row.id, self._row.id))
        if rows:
            self._measurer.drop_failing_near_misses(candidate.version, slot, rows[-1].seed, checks=True)
        return Failed(replace(failure, repairable=False), candidate, keep_parts_queued=bool(rows))

    def _must_decide_now(self) -> bool:
        """Check whether a person waits for the verdict, or the budget has no experiment left for a bundle."""
        return self._row.route == Route.PERSON or self._journal.experiments_unclaimed() < 1

    def _may_simplify(self, candidate: Candidate) -> bool:
        within = self._settings.metric.simplify_within
        return within is not None and gates.removes_code(candidate.proposal.change)

    def _shares_seeds(self) -> bool:
        return self._settings.evaluate.pairing != "off"
