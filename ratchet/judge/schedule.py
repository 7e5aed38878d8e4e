"""Decides how many measurements a comparison is worth, and when the waiting near misses are proven."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.judge.fresh import least_pairs
from ratchet.judge.noise import Noise
from ratchet.judge.rule import CHEAP_MAX_PAIRS, STRONG_GAIN_BAR, Rule

SPARE_SECONDS = 20.0  # of measuring that any experiment is worth
MIN_EXPERIMENTS = 100  # that a limit on time must leave room for
MIN_CHEAP_PAIRS = 5  # measuring is cheap if so many pairs are affordable; otherwise evaluations are scarce
# Where evaluations are scarce, a proof waits for a number of candidates and then takes in all their gains. That
# number is larger in a budget with few evaluations left, where each proof costs a share of all the progress.
FEW_EVALUATIONS, EXPERIMENTS_PER_PROOF_IN_LONG_RUN, EXPERIMENTS_PER_PROOF_IN_SHORT_RUN = 400, 12, 50
BUNDLE_SDS = 8.0  # near misses are worth a proof when their gains add up to this many standard deviations
CHEAP_BUNDLE_PARTS = 4  # where measuring is cheap, this many near misses are worth a proof whatever their sum
MIN_LEFT_FOR_DRIFT_CHECK = 30  # with fewer evaluations left, none is spent on checking the machine
LAST_CHANCE_LOOK_BAR = 1.0  # if no bundle can follow, a first look above this is worth a proof of its own


def affordable_pairs(seconds: float, usd: float, proposal_seconds: float, run_seconds: float) -> int:
    """Return how many pairs every candidate could be given. It is 0 if evaluations cost money.

    `seconds` and `usd` are one evaluation's, and `run_seconds` is the run's limit on time.
    Time that the evaluator would spend waiting for the agent is free.
    """
    spare = max(proposal_seconds, min(SPARE_SECONDS, run_seconds / MIN_EXPERIMENTS))
    return 0 if usd else math.floor(min(spare / max(2 * seconds, 1e-9), CHEAP_MAX_PAIRS))


@dataclass(frozen=True)
class ProofSchedule:
    """Decides when the waiting near misses are proven, and which rule a candidate is judged by."""

    # True if each candidate goes straight to pairs, and there is no guess. That is so where measuring is cheap, and
    # always for a time or the greedy rule. False where evaluations are scarce: each then gets only a first look.
    proves_each_candidate: bool
    max_pairs: int  # of one proof
    near_miss_gains: Sequence[float]  # as their trials measured them
    noise: Noise
    experiments_since_proof: int  # completed since the last keep or bundle, whatever their outcome
    had_keep_or_bundle: bool  # at any time in this run
    evaluations_left: float
    no_later_bundle: bool = False  # none can be waited for, since the budget ends or the change is a person's
    # Whether one large near miss may make a bundle by itself, even where measuring is cheap. Such a near miss
    # may have had only a first look, if it was found while evaluations were scarce.
    may_bundle_one_alone: bool = False
    guess_reaches_target: bool = False  # so a proof could finish the run

    @property
    def next_proof_is_final(self) -> bool:
        """Check whether this is the last chance for a proof: no later bundle will come, or only one more fits."""
        pairs_for_proof = least_pairs(sum(self.near_miss_gains), self.noise)
        return self.no_later_bundle or self.evaluations_left <= 2 * pairs_for_proof

    @property
    def may_check_drift(self) -> bool:
        """Check whether measuring the incumbent again would leave enough for the last proof."""
        return self.noise.exact or self.evaluations_left > MIN_LEFT_FOR_DRIFT_CHECK

    @property
    def bundle_due(self) -> bool:
        """Check whether to prove the waiting near misses now."""
        if self.proves_each_candidate:
            many = len(self.near_miss_gains) >= CHEAP_BUNDLE_PARTS or self._gains_add_up_to(BUNDLE_SDS)
            if len(self.near_miss_gains) == 1:
                return (
                    self.may_bundle_one_alone
                    and self._gains_add_up_to(BUNDLE_SDS)
                    and self.experiments_since_proof > 0
                )
            return bool(self.near_miss_gains) and (self.next_proof_is_final or many)
        large = self.guess_reaches_target or self._gains_add_up_to(BUNDLE_SDS)
        worth_it = self.next_proof_is_final or (large and self._enough_experiments_for_proof)
        return bool(self.near_miss_gains) and self.experiments_since_proof > 0 and worth_it

    def rule(self, *, bundle: bool = False, on_guess: bool = False) -> Rule:
        """Return the rule for a bundle or a candidate. `on_guess` says that its incumbent is the guess.

        Where evaluations are scarce, a candidate gets a proof of its own only if its incumbent is the best, and
        either this is the last chance for a proof or enough experiments have finished since the last one.
        Otherwise its bar is infinite, and it can at most become a near miss.
        """
        bar = (
            LAST_CHANCE_LOOK_BAR
            if self.next_proof_is_final
            else STRONG_GAIN_BAR
            if self._enough_experiments_for_proof
            else math.inf
        )
        return Rule(
            bundle=bundle,
            straight_to_pairs=self.proves_each_candidate and not on_guess,
            max_pairs=self.max_pairs,
            first_look_bar=math.inf if on_guess else bar,
            experiments_since_proof=self.experiments_since_proof,
            had_keep_or_bundle=self.had_keep_or_bundle,
        )

    @property
    def _enough_experiments_for_proof(self) -> bool:
        """Check whether enough experiments have finished since the last proof. A long run's first need not wait."""
        if self.evaluations_left > FEW_EVALUATIONS or self.guess_reaches_target:
            return (
                self.experiments_since_proof >= EXPERIMENTS_PER_PROOF_IN_LONG_RUN
                or not self.had_keep_or_bundle
            )
        return min(self.experiments_since_proof, self.evaluations_left) >= EXPERIMENTS_PER_PROOF_IN_SHORT_RUN

    def _gains_add_up_to(self, sds: float) -> bool:
        """Check whether the waiting gains add up to this many standard deviations of the noise."""
        return sum(self.near_miss_gains) >= sds * self.noise.sd
