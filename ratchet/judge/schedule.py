"""Decides how many measurements a comparison is worth, and when the waiting near misses are proven."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.judge.fresh import least_pairs
from ratchet.judge.noise import Noise
from ratchet.judge.rule import CHEAP_MOST_PAIRS, CLEAR_BAR, MOST_PAIRS, Rule

SPARE_SECONDS = 20.0  # of measuring that any experiment is worth
LEAST_EXPERIMENTS = 100  # that a limit on time must leave room for
LEAST_CHEAP_PAIRS = 5
# Where evaluations are scarce, a proof waits for a number of candidates and then takes in all their gains. That
# number is larger in a budget with few evaluations left, where each proof costs a share of all the progress.
FEW_EVALUATIONS, TRIES_PER_PROOF_IN_LONG_RUN, TRIES_PER_PROOF_IN_SHORT_RUN = 400, 12, 50
BUNDLE_SDS = 8.0  # near misses are worth a proof when their gains add up to this many standard deviations
CHEAP_BUNDLE_PARTS = 4  # where measuring is cheap, this many near misses are worth a proof whatever their sum
LEAST_LEFT_FOR_DRIFT_CHECK = 30  # with fewer evaluations left, none is spent on checking the machine
LAST_BAR = 1.0  # for a first look to be followed by a proof, if no bundle can follow


def cheap_pairs(seconds: float, usd: float, proposal_seconds: float, allowed_seconds: float) -> int:
    """Return how many pairs a comparison may take if measuring is cheap, and 0 if evaluations are scarce.

    `seconds` and `usd` are one evaluation's. Time that the evaluator would spend waiting for the agent is free.
    """
    spare = max(proposal_seconds, min(SPARE_SECONDS, allowed_seconds / LEAST_EXPERIMENTS))
    pairs = math.floor(min(spare / max(2 * seconds, 1e-9), CHEAP_MOST_PAIRS))
    return 0 if usd or pairs < LEAST_CHEAP_PAIRS else pairs


@dataclass(frozen=True)
class ProofSchedule:
    """Decides when the waiting near misses are proven, and which rule a candidate is judged by."""

    cheap_pairs: int  # 0 if evaluations are scarce
    waiting: Sequence[float]  # the apparent gains of the near misses
    noise: Noise
    tries: int  # experiments judged since the last keep or bundle
    had_keep_or_bundle: bool
    evaluations_left: float
    last_chance: bool = False  # the run is about to end, whatever evaluations are left
    # Whether one large near miss may make a bundle by itself, even where measuring is cheap. It may be left from
    # a time when evaluations were scarce.
    may_bundle_one_alone: bool = False
    guess_reaches_target: bool = False  # so a proof could finish the run

    @property
    def ending(self) -> bool:
        """Check whether the run is about to end, or has evaluations for at most one more proof."""
        return self.last_chance or self.evaluations_left <= 2 * least_pairs(sum(self.waiting), self.noise)

    @property
    def may_check_drift(self) -> bool:
        """Check whether measuring the incumbent again would leave enough for the last proof."""
        return self.noise.exact or self.evaluations_left > LEAST_LEFT_FOR_DRIFT_CHECK

    @property
    def bundle_due(self) -> bool:
        """Check whether to prove the waiting near misses now."""
        if self.cheap_pairs:
            many = len(self.waiting) >= CHEAP_BUNDLE_PARTS or self._adds_up(BUNDLE_SDS)
            if len(self.waiting) == 1:
                return self.may_bundle_one_alone and self._adds_up(BUNDLE_SDS) and self.tries > 0
            return bool(self.waiting) and (self.ending or many)
        large = self.guess_reaches_target or self._adds_up(BUNDLE_SDS)
        worth_it = self.ending or (large and self._enough_tries_for_proof)
        return bool(self.waiting) and self.tries > 0 and worth_it

    def rule(self, *, bundle: bool = False, on_guess: bool = False) -> Rule:
        """Return the rule for a bundle or a candidate.

        Where evaluations are scarce, a candidate gets a proof of its own only if it is on the best and a proof
        is due. Otherwise its bar is infinite, and it can at most become a near miss.
        """
        bar = LAST_BAR if self.ending else CLEAR_BAR if self._enough_tries_for_proof else math.inf
        return Rule(
            bundle=bundle,
            cheap=bool(self.cheap_pairs) and not on_guess,
            max_pairs=self.cheap_pairs or MOST_PAIRS,
            first_look_bar=math.inf if on_guess else bar,
            tries=self.tries,
            had_keep_or_bundle=self.had_keep_or_bundle,
        )

    @property
    def _enough_tries_for_proof(self) -> bool:
        """Check whether enough candidates have passed since the last proof. A long run's first need not wait."""
        if self.evaluations_left > FEW_EVALUATIONS or self.guess_reaches_target:
            return self.tries >= TRIES_PER_PROOF_IN_LONG_RUN or not self.had_keep_or_bundle
        return min(self.tries, self.evaluations_left) >= TRIES_PER_PROOF_IN_SHORT_RUN

    def _adds_up(self, sds: float) -> bool:
        """Check whether the waiting gains add up to this many standard deviations of the noise."""
        return sum(self.waiting) >= sds * self.noise.sd
