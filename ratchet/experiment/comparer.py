"""Measures a candidate and its incumbent for as long as the judge asks for more."""

from ratchet.evaluation.slot import Slot
from ratchet.experiment.measurer import TrialMeasurer
from ratchet.experiment.results import Candidate, Comparison
from ratchet.experiment.timing_trial import TimingTrial
from ratchet.judge import Action, Rule, Verdict
from ratchet.records import Failure, Purpose
from ratchet.services.branch import Version
from ratchet.services.scheduler import Scheduler


class Comparer:
    """Compares the candidates of one experiment, one tree at a time.

    `evaluate.checks` runs with each measurement of a tree until one succeeds, and is skipped after that.
    """

    def __init__(self, measurer: TrialMeasurer, scheduler: Scheduler) -> None:
        self.tree: str | None = None  # the one that is being measured
        # If a review follows, the trial goes on to a verdict even if its parent is not the best. Other winners
        # do not wait for this trial, since the candidate cannot be kept before it has been reviewed.
        self.review_follows = False
        self._measurer, self._scheduler = measurer, scheduler
        self._activity, self._branch = measurer.activity, measurer.branch
        self._ledger = measurer.evaluator.ledger
        self._timing_trial = TimingTrial(measurer, scheduler)
        self._passed_checks = False

    @property
    def has_begun(self) -> bool:
        """Check whether any tree of this experiment has been taken up for measuring."""
        return self.tree is not None

    def switch_to(self, candidate: Candidate, *, forget_earlier_values: bool = False) -> None:
        """Make the candidate's tree the one that is being measured, unless it is that already."""
        if candidate.version.commit.tree != self.tree:
            self.forget_current_tree()
            self.tree, self._passed_checks = candidate.version.commit.tree, False
            if forget_earlier_values:
                self._ledger.forget(self.tree)

    def forget_current_tree(self) -> None:
        """Have the judge forget the tree that was being measured, unless something else still needs its values."""
        self._measurer.near_misses.forget_values(self.tree, released_by=self._activity.experiment)

    def measure(self, candidate: Candidate, slot: Slot, seed: int | None = None) -> Failure | None:
        """Measure the candidate once, and return its failure if it has one."""
        failure = self._measurer.measure_candidate(candidate, slot, seed, checks=not self._passed_checks)
        if failure is None:
            self._passed_checks = True
        return failure

    def drift_check_due(self, incumbent: Version, slot: Slot, rule: Rule) -> bool:
        """Check whether old values of the incumbent are about to be used, and may be out of date."""
        with self._ledger.evidence() as evidence:
            uses_old_values = rule.starts_with_first_look or rule.greedy or evidence.noise.exact
            due = evidence.drift_check_due(incumbent.commit.tree, slot.name)
        return uses_old_values and due and not self._timing_trial.applies()

    def compare(
        self, candidate: Candidate, incumbent: Version, slot: Slot, rule: Rule
    ) -> Comparison | Failure:
        """Ask the judge what to measure next, and measure that, until it says to keep or to discard."""
        if self._timing_trial.applies():
            return self._timing_trial.compare(
                candidate,
                incumbent,
                slot,
                rule,
                measure_alone=lambda: self.measure(candidate, slot),
                review_follows=self.review_follows,
            )
        with self._ledger.evidence() as evidence:
            since = evidence.last_serial
        while True:
            with self._ledger.evidence() as evidence:
                verdict = evidence.judge(
                    candidate.version.commit.tree, incumbent.commit.tree, slot.name, rule, since
                )
            # A bundle's tree may have values from when it was the guess, but it has had no checks and made no outputs.
            must_run_once = verdict.action is Action.KEEP and not self._passed_checks
            if not must_run_once and (comparison := self._final_comparison(candidate, verdict)):
                return comparison
            if verdict.gain and not self.review_follows:
                self._scheduler.report_gain_so_far(self._activity, verdict.gain.amount)
            if verdict.action is Action.MEASURE_INCUMBENT:
                self._measurer.measure_incumbent(incumbent, slot, Purpose.INCUMBENT, verdict.seed)
            elif failure := self.measure(candidate, slot, verdict.seed):
                return failure

    def _final_comparison(self, candidate: Candidate, verdict: Verdict) -> Comparison | None:
        """Return the comparison if there is no point in measuring on, and None otherwise."""
        if verdict.value is None or verdict.gain is None:
            return None
        decided = verdict.action in (Action.KEEP, Action.DISCARD)
        # A candidate whose parent is an older best, or the guess, cannot be kept by this trial however long it is.
        ahead_but_parent_is_not_best = candidate.parent is not self._branch.best and verdict.gain.amount > 0
        if not decided and (self.review_follows or not ahead_but_parent_is_not_best):
            return None
        passed = verdict.action is not Action.DISCARD
        return Comparison(
            verdict.value, verdict.gain, passed, cut_short=not decided, promising=verdict.promising
        )
