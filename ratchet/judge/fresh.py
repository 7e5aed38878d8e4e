"""Judges a run's gain on fresh pairs of measurements, which no decision has seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from ratchet.judge.noise import Gain, Noise, finite, mean, standard_deviation, tail_probability
from ratchet.records import Goal

# Looking after every pair gives luck many chances, so an early answer needs stronger evidence than the last.
EARLY_P, FINAL_P = 0.005, 0.05
LEAST_PAIRS = 2
ONE_PAIR_SDS = 7.0  # a gain of this many standard deviations shows in one pair
OWN_SPREAD_FROM = 8  # with fewer pairs, the scatter is taken to be at least the run's noise
TIME_PRECISION = 0.005  # the standard error, as a share, to which pairs that share a core are taken
FAILURE_ROUNDS = 20  # once the best has failed and the base has not, so many pairs may show a pattern


class Holds(StrEnum):
    YES = "holds"
    NO = "does not hold"
    CANNOT_TELL = "cannot tell"


@dataclass(frozen=True)
class ClaimedGain:
    """What is to be verified."""

    goal: Goal
    noise: Noise  # of one measurement, as the run has found it
    timing: bool = False  # times are compared by their ratio, since a slower machine stretches both
    gain: float | None = None  # what the keeps reported, in the metric's unit
    before: float | None = None  # the base's value, on the scale of that gain
    tolerance: float | None = None  # set if the keeps only simplify, and may lose this much


@dataclass(frozen=True)
class FreshPairs:
    """The values (before, after) of the pairs so far, and how often each side has failed."""

    in_turn: tuple[tuple[float, float], ...] = ()
    together: tuple[tuple[float, float], ...] = ()
    base_failures: int = 0
    best_failures: int = 0
    double_failures: int = 0  # both sides failed at once, which speaks against neither

    @property
    def complete(self) -> int:
        return len(self.in_turn) + len(self.together)

    @property
    def rounds(self) -> int:
        return self.complete + self.base_failures + self.best_failures + self.double_failures

    @property
    def only_best_has_failed(self) -> bool:
        return self.best_failures > 0 and not self.base_failures


@dataclass(frozen=True)
class FreshVerdict:
    holds: Holds
    clear: bool  # the gain stands out from the noise
    settled: bool  # more pairs are not needed
    before: float
    after: float
    gain: Gain
    unreliable: bool = False  # the best fails, or may fail, more often than the base
    only_in_turn: bool = False  # sharing a core flatters the gain, so only the pairs in turn count


@dataclass(frozen=True)
class _Estimate:
    """The mean of the pairs' gains: differences, or for a time, logarithms of ratios."""

    gain: Gain
    df: int

    def p_above(self, bar: float) -> float:
        """Return how likely so high a mean would be if the true gain were only `bar`."""
        return tail_probability(self.gain.standard_errors_above(bar), self.df) if self.df else 0.5

    def p_below(self, bar: float) -> float:
        return 1 - self.p_above(bar)


def least_pairs(gain: float, noise: Noise) -> int:
    """Return the fewest pairs that can prove or verify this gain. One will do if it dwarfs a known noise."""
    return 1 if noise.sd and gain >= ONE_PAIR_SDS * noise.sd else LEAST_PAIRS


def judge_fresh(pairs: FreshPairs, claim: ClaimedGain) -> FreshVerdict:
    """Say what the pairs show. There must be at least one complete pair."""
    values = [value for pair in (*pairs.in_turn, *pairs.together) for value in pair]
    by_ratio = claim.timing and min(values) > 0
    in_turn = _estimate(pairs.in_turn, claim, by_ratio, claim.noise) if pairs.in_turn else None
    together = _estimate(pairs.together, claim, by_ratio, None) if pairs.together else None
    flattered = bool(in_turn and together and _falls_short(in_turn, together))
    estimate = in_turn if flattered else together or in_turn
    assert estimate, "there is no complete pair"

    before = mean([before for before, _ in pairs.in_turn or pairs.together])
    if by_ratio:
        after = before * math.exp(_sign(claim.goal) * estimate.gain.amount)
        gain = replace(
            estimate.gain, amount=_sign(claim.goal) * (after - before), error=estimate.gain.error * after
        )
    else:
        after, gain = mean([after for _, after in pairs.in_turn or pairs.together]), estimate.gain

    unit = before if by_ratio else 1.0
    bar = 0.0 if claim.tolerance is None else -(claim.tolerance + 1e-12 * (abs(before) or 1)) / unit
    claimed = _claimed(claim, by_ratio)
    holds, early = _holds(estimate, bar, claimed, FINAL_P), _holds(estimate, bar, claimed, EARLY_P)
    scatter_is_known = estimate.df > 1 or not estimate.gain.error  # two pairs alone may agree by chance
    settled = early is not Holds.CANNOT_TELL and estimate.gain.candidate_count > 1 and scatter_is_known
    if estimate is together:
        settled &= len(pairs.in_turn) > 1 and (not by_ratio or estimate.gain.error <= TIME_PRECISION)
    clear = estimate.p_above(0.0) < FINAL_P
    verdict = FreshVerdict(holds, clear, settled, before, after, gain, only_in_turn=flattered)
    return _with_failures(verdict, pairs)


def fails_more_often(pairs: FreshPairs) -> bool:
    """Check whether the best has failed too often for both sides to be equally flaky."""
    failures = pairs.base_failures + pairs.best_failures
    ways = sum(math.comb(failures, count) for count in range(pairs.best_failures, failures + 1))
    return bool(ways / 2**failures < FINAL_P)


def base_by_chain(goal: Goal, baseline: float, keeps: Sequence[tuple[float, float | None, bool]]) -> float:
    """Return the base's value on the scale of the last keep's, by chaining the gains of the keeps.

    Each keep is its value, its gain, and whether it is a simplification. Each gain was measured against the best
    of its day, so the chain is right even if the machine has changed speed since the baseline.
    """
    sign, previous = _sign(goal), baseline
    # The chain so far, as a sum and as a ratio. A simplification's gain is against the highest point of it.
    now = peak = (0.0, 1.0)
    for value, stated, simplification in keeps:
        gain = sign * (value - previous) if stated is None else stated
        total, ratio = peak if simplification and stated is not None else now
        beaten, previous = value - sign * gain, value
        now = (total + gain, ratio * value / beaten if min(value, beaten) > 0 else math.nan)
        if not simplification and now[0] >= peak[0]:
            peak = now
    total, ratio = now
    return previous / ratio if ratio > 0 else finite(previous - sign * total)


def _holds(estimate: _Estimate, bar: float, claimed: float | None, p: float) -> Holds:
    """A gain holds if it is shown to be over the bar, and not if it is shown to be under it or half the claim."""
    if estimate.p_above(bar) < p:
        return Holds.YES
    return Holds.NO if estimate.p_below(max(bar, claimed / 2) if claimed else bar) < p else Holds.CANNOT_TELL


def _with_failures(verdict: FreshVerdict, pairs: FreshPairs) -> FreshVerdict:
    if fails_more_often(pairs):
        return replace(verdict, holds=Holds.NO, clear=False, settled=True, unreliable=True)
    if not pairs.only_best_has_failed or verdict.holds is Holds.NO:
        return verdict
    verdict = replace(verdict, settled=verdict.settled and pairs.rounds >= FAILURE_ROUNDS)
    if pairs.best_failures > 1 and 4 * pairs.best_failures >= pairs.rounds:
        return replace(verdict, holds=Holds.CANNOT_TELL, clear=False, unreliable=True)
    return verdict


def _estimate(
    pairs: Sequence[tuple[float, float]], claim: ClaimedGain, by_ratio: bool, noise: Noise | None
) -> _Estimate:
    sign, count = _sign(claim.goal), len(pairs)
    gains = [finite(sign * (math.log(new) - math.log(old) if by_ratio else new - old)) for old, new in pairs]
    sd, df = standard_deviation(gains), count - 1
    if noise and count < OWN_SPREAD_FROM and not (noise.exact and sd):
        unit = mean([value for pair in pairs for value in pair]) if by_ratio else 1.0
        sd, df = max(sd, finite(math.sqrt(2) * noise.sd / unit)), df + noise.df
    return _Estimate(Gain(mean(gains), sd / math.sqrt(count), count, count), df)


def _falls_short(in_turn: _Estimate, together: _Estimate) -> bool:
    """Check whether the versions, each run alone, show clearly less gain than they do on a shared core."""
    error = math.hypot(in_turn.gain.error, together.gain.error)
    return (
        _Estimate(replace(in_turn.gain, error=error), in_turn.df).p_below(together.gain.amount - 1e-12)
        < EARLY_P
    )


def _claimed(claim: ClaimedGain, by_ratio: bool) -> float | None:
    if claim.tolerance is not None or not claim.gain or claim.gain < 0:
        return None
    if not by_ratio:
        return claim.gain
    before = claim.before or 0.0
    after = before + _sign(claim.goal) * claim.gain
    return abs(math.log(after / before)) if min(before, after) > 0 else None


def _sign(goal: Goal) -> int:
    return 1 if goal == "maximize" else -1
