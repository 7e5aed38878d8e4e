"""Decides from pairs of times whether to keep a candidate, give it up, or measure another pair.

A gain here is relative: the logarithm of the ratio of a pair's two values, positive when the candidate is
better. So the machine's speed drops out, and the gains of successive keeps add up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

from ratchet.judge.noise import Noise, mean, standard_deviation, tail_probability
from ratchet.records import Goal

FEWEST_ALLOWED, MOST_ALLOWED = 5, 40  # the range of a trial's allowance of pairs
CHEAP_ALLOWANCE = 15  # from this allowance on, a few more pairs hardly matter
LEAST, LEAST_IF_CHEAP = 2, 6  # pairs for a keep; a few more show whether the noise has grown
# Two versions that do the same work differ by about this much, through the layout of their code in memory.
# No number of pairs removes that, so it is part of every standard error.
BIAS = 0.0025
PRIOR_WEIGHT = 6  # the run's noise counts for at most this many of a trial's own pairs
# Each of these is divided by the square root of the allowance, since more pairs mean more looks.
KEEP_P = 0.006  # the one-sided p-value that a keep must be below
GIVE_UP = 0.25  # a trial ends when the rest of its allowance has less than this chance of leading to a keep
EARLY, EARLY_GIVE_UP = 3, 0.0001  # before this many cheap pairs, one disturbed pair must not end a trial
# A trial that ends at its first proof ends on a lucky pair, and overstates its gain. So cheap pairs go on until
# the standard error is this small, or a tenth of the gain.
PRECISION = 0.004
NEAR_MISS_BAR = 1.5  # in standard errors
SHORTFALL_P = 0.01
_LARGEST_GAIN = 20.0  # stands for the ratio to a time of zero


class Step(Enum):
    KEEP = auto()
    DISCARD = auto()
    ANOTHER_PAIR = auto()


@dataclass(frozen=True)
class PairRule:
    """Holds the options for judging one candidate."""

    max_pairs: int  # its allowance of pairs
    min_log_gain: float = 0.0  # the gain to exceed; a negative one allows that much loss
    greedy: bool = False  # one better pair is enough


@dataclass(frozen=True)
class PairVerdict:
    """Holds the decision, and the estimate of the gain behind it."""

    step: Step
    gain: float
    error: float  # the standard error of `gain`
    near_miss: bool = False


def pair_gain(before: float, after: float, goal: Goal) -> float:
    """Return the gain that one pair shows."""
    if before <= 0 or after <= 0:
        growth = _LARGEST_GAIN * ((after > 0) - (before > 0))
    else:
        growth = max(-_LARGEST_GAIN, min(math.log(after) - math.log(before), _LARGEST_GAIN))
    return growth if goal == "maximize" else -growth


def after_gain(value: float, gain: float, goal: Goal) -> float:
    """Return what a value becomes through a gain."""
    return value * math.exp(gain if goal == "maximize" else -gain)


def allowance(pair_seconds: float, costs_money: bool) -> int:
    """Return the most pairs for one trial: 40 where a pair takes a second, and 5 where it takes a minute."""
    if costs_money:
        return FEWEST_ALLOWED
    return max(FEWEST_ALLOWED, round(MOST_ALLOWED / math.sqrt(max(pair_seconds, 1.0))))


def decide(gains: Sequence[float], prior: Noise, rule: PairRule) -> PairVerdict:
    """Decide from the pairs so far. `prior` is the noise of the pairs of earlier trials."""
    count, gain = len(gains), mean(gains)
    sd, df = _scatter(gains, prior)
    error = _error(sd, count)
    if rule.greedy:
        return PairVerdict(Step.KEEP if gain > rule.min_log_gain else Step.DISCARD, gain, error)
    cheap = rule.max_pairs >= CHEAP_ALLOWANCE
    if (
        count >= (LEAST_IF_CHEAP if cheap else LEAST)
        and gain - rule.min_log_gain > _keep_bar(df, rule.max_pairs) * error
    ):
        rough = cheap and count < rule.max_pairs and error > max(PRECISION, abs(gain) / 10)
        return PairVerdict(Step.ANOTHER_PAIR if rough else Step.KEEP, gain, error)
    give_up = EARLY_GIVE_UP if cheap and count < EARLY else GIVE_UP / math.sqrt(rule.max_pairs)
    if count < rule.max_pairs and (not df or _hope(gain, sd, df, count, rule) >= give_up):
        return PairVerdict(Step.ANOTHER_PAIR, gain, error)
    return PairVerdict(Step.DISCARD, gain, error, near_miss=gain > NEAR_MISS_BAR * error)


def smallest_gain(noise: Noise, max_pairs: int) -> float:
    """Return the gain that a whole allowance of pairs proves half of the time."""
    return _keep_bar(min(noise.df, PRIOR_WEIGHT) + max_pairs - 1, max_pairs) * _error(noise.sd, max_pairs)


def pairs_to_check(claimed: float, noise: Noise, max_pairs: int) -> int:
    """Return how many pairs of this noise would expose a claimed gain that is not there.

    If half an allowance is too few for that, one pair has to do. It still exposes a gross error.
    """
    needed = math.ceil((5 * noise.sd / max(claimed, BIAS)) ** 2)
    return max(needed, 1) if needed <= max_pairs / 2 else 1


def falls_short(gains: Sequence[float], prior: Noise, claimed: float) -> bool:
    """Check whether pairs that were timed in another way show less than half of a claimed gain, and clearly less."""
    sd, df = _scatter(gains, prior)
    shortfall = claimed - mean(gains)
    return (
        df > 0
        and shortfall > claimed / 2
        and tail_probability(shortfall / _error(sd, len(gains)), df) < SHORTFALL_P
    )


def _scatter(gains: Sequence[float], prior: Noise) -> tuple[float, int]:
    """Return the standard deviation of one pair, with its degrees of freedom. The prior can only raise it."""
    own, borrowed = len(gains) - 1, min(prior.df, PRIOR_WEIGHT)
    sd = standard_deviation(gains)
    pooled = math.sqrt((own * sd**2 + borrowed * prior.sd**2) / max(own + borrowed, 1))
    return max(sd, pooled), own + borrowed


def _error(sd: float, count: int) -> float:
    return math.hypot(sd / math.sqrt(count), BIAS)


def _hope(gain: float, sd: float, df: int, count: int, rule: PairRule) -> float:
    """Return the chance that the mean of a whole allowance would be proven, given the mean so far."""
    needed = rule.min_log_gain + _keep_bar(df + rule.max_pairs - count, rule.max_pairs) * _error(
        sd, rule.max_pairs
    )
    could_move = sd * math.sqrt(1 / count - 1 / rule.max_pairs)
    return tail_probability((needed - gain) / could_move, df) if could_move else float(gain > needed)


@cache
def _keep_bar(df: int, max_pairs: int) -> float:
    """Return the standard errors by which a gain must exceed `min_log_gain`."""
    low, high = 0.0, 1000.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if tail_probability(middle, df) > KEEP_P / math.sqrt(max_pairs) else (low, middle)
        )
    return high
