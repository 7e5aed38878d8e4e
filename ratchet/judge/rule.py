"""Decides from a first look whether a candidate is promising, and from fresh pairs whether it is proven.

A first look is one measurement of the candidate, compared with the incumbent's earlier ones. It never keeps.
A pair is one measurement of each tree, made one after the other on the same new seed. A near miss is a candidate
that looked better, but is not proven. A bundle is the waiting near misses applied together, to be proven at once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ratchet.judge.noise import Gain, Noise, difference, finite, mean, standard_deviation, tail_probability
from ratchet.records import Goal

# A bar is the gain that a candidate must reach, in standard errors. The benchmark keep_rule shows what
# changing any of these numbers costs.
CLEAR_BAR = 3.0  # for a first look to be worth a proof of its own
EARLY_DF = 8  # with fewer repeats the noise is barely known, and a first look needs two thirds of its bar
NEAR_MISS_BAR = 0.15  # for a first look to make a near miss
CHEAP_NEAR_MISS_BAR = 1.0  # after a whole trial where measuring is cheap
DROP_BAR = (
    -0.5
)  # with scarce evaluations, a candidate or bundle below this on fresh pairs is given up for good
KEEP_P, CHEAP_P = 0.05, 0.0005  # the one-sided p-value that a keep must be below
# Each candidate adds this much to the p-value of the next bundle, so that luck is kept at a fixed rate for each
# candidate, however often bundles are tried.
P_FOR_EACH_TRY = 0.004
MOST_P_AT_FIRST, MOST_P = 0.25, 0.08  # real gains grow rare, so a later bundle is more often luck
MOST_PAIRS, CHEAP_MOST_PAIRS, SIMPLIFICATION_MOST_PAIRS = 3, 20, 8  # of one comparison
OWN_SD_FROM = 8  # with this many values, a tree's own standard deviation replaces the run's
OWN_SD_FROM_PAIRS = 4  # the same for the differences within pairs
LEAST_OWN_SD = 0.02  # as a share of the run's, since a coarse metric can give equal differences by chance


class Action(Enum):
    """Says what the caller must do next with a candidate."""

    KEEP = auto()
    DISCARD = auto()
    MEASURE_CANDIDATE = auto()
    MEASURE_INCUMBENT = auto()


@dataclass(frozen=True)
class Rule:
    """Holds the options for judging one candidate."""

    greedy: bool = False  # one better measurement is enough to keep
    min_gain: float = 0.0  # the gain to exceed; a negative one allows a candidate to be up to that much worse
    bundle: bool = False  # its parts have had their first looks, so it goes straight to the proof
    cheap: bool = False  # measuring costs little, so take more measurements and ask for stronger proof
    max_pairs: int = MOST_PAIRS  # pairs of one proof
    same_seed: bool = True  # the two trees are compared on the same seeds
    first_look_bar: float = CLEAR_BAR  # the bar for a first look to be followed by a proof
    tries: int = 0  # experiments judged since the last keep or bundle
    had_keep_or_bundle: bool = False

    @property
    def looks_first(self) -> bool:
        """Check whether one measurement of the candidate, against old ones of the incumbent, comes first."""
        return not (self.bundle or self.cheap)

    @property
    def max_p_value(self) -> float:
        """Return the p-value that a keep must be below."""
        if self.min_gain < 0:
            return KEEP_P
        if self.bundle:
            looks = self.max_pairs / 2  # each further look at the pairs is another chance for luck
            most = MOST_P if self.had_keep_or_bundle else MOST_P_AT_FIRST
            return max(CHEAP_P, min(P_FOR_EACH_TRY * self.tries, most) / (looks if self.cheap else 1))
        return CHEAP_P if self.cheap else KEEP_P if self.first_look_bar >= CLEAR_BAR else KEEP_P / 3


@dataclass(frozen=True)
class Verdict:
    """Holds the judge's decision and the figures behind it. The figures are None until both trees are
    measured.
    """

    action: Action
    gain: Gain | None = None
    value: float | None = None  # the candidate's mean
    near_miss: bool = False  # it is not kept, but is worth building on and trying in a bundle
    seed: int | None = None  # for the measurement that is asked for; None asks for a new one


def advantage(new: float, old: float, goal: Goal) -> float:
    """Return how much better `new` is than `old`. It is negative when `new` is worse."""
    return difference(new, old) if goal == "maximize" else difference(old, new)


def compare(new: Sequence[float], old: Sequence[float], noise: Noise, goal: Goal) -> Gain:
    """Return the gain of the `new` values over the `old`, with its standard error."""
    error = finite(math.hypot(_standard_error(new, noise), _standard_error(old, noise)))
    return Gain(advantage(mean(new), mean(old), goal), error, len(new), len(old))


def _standard_error(values: Sequence[float], noise: Noise) -> float:
    """Return the standard error of the values' mean."""
    # A few values can show that a tree is noisier than the run, but only many that it is quieter.
    sd = (
        standard_deviation(values)
        if len(values) >= OWN_SD_FROM
        else max(standard_deviation(values), noise.sd)
    )
    return sd / math.sqrt(len(values))


def decide_without_noise(gain: Gain, rule: Rule) -> Action:
    """Decide for an exact metric, where a gain must repeat once, or for the greedy rule, where it need not."""
    if gain.amount <= rule.min_gain:
        return Action.DISCARD
    return Action.KEEP if rule.greedy or gain.candidate_count > 1 else Action.MEASURE_CANDIDATE


def deserves_proof(look: Gain, noise: Noise, rule: Rule) -> bool:
    """Decide after a first look whether to go on to pairs. A first look itself never keeps."""
    t = look.errors_above(rule.min_gain)
    if rule.min_gain < 0:
        return t > -2
    return t > rule.first_look_bar * (2 / 3 if noise.df < EARLY_DF else 1)


def looks_promising(look: Gain) -> bool:
    """Decide whether a first look makes a near miss. Gains under `min_gain` count, since they add up."""
    return look.errors_above(0) > NEAR_MISS_BAR


def decide_on_pairs(gains: Sequence[float], noise: Noise, rule: Rule) -> tuple[Action, Gain, bool]:
    """Decide from the gain within each fresh pair. Returns the action, the gain, and whether it is a near miss."""
    gain, luck = _weigh(gains, noise, rule)
    if luck < rule.max_p_value:
        return Action.KEEP, gain, False
    count, t = len(gains), gain.errors_above(rule.min_gain)
    max_pairs = max(rule.max_pairs, SIMPLIFICATION_MOST_PAIRS) if rule.min_gain < 0 else rule.max_pairs
    if count < max_pairs and any((*gains, rule.min_gain)) and t >= _give_up_bar(count, max_pairs, rule):
        return Action.MEASURE_CANDIDATE, gain, False
    return Action.DISCARD, gain, gain.errors_above(0) > (CHEAP_NEAR_MISS_BAR if rule.cheap else DROP_BAR)


def _weigh(gains: Sequence[float], noise: Noise, rule: Rule) -> tuple[Gain, float]:
    """Return the mean gain, and the probability that luck alone gives as much.

    A few pairs can show that two trees are noisier than the run. Only several can show that a shared seed makes
    their difference quieter, and how much it does depends on the change.
    """
    count, own, usual = len(gains), standard_deviation(gains), finite(noise.sd * math.sqrt(2))
    spreads = [(max(own, usual), max(noise.df, 1))]
    if count >= OWN_SD_FROM_PAIRS:
        spreads.append((max(own, LEAST_OWN_SD * usual), count - 1))
    weighed = [(Gain(mean(gains), sd / math.sqrt(count), count, count), df) for sd, df in spreads]
    found = ((gain, tail_probability(gain.errors_above(rule.min_gain), df)) for gain, df in weighed)
    return min(found, key=lambda one: one[1])


def _give_up_bar(count: int, max_pairs: int, rule: Rule) -> float:
    """Return the gain, in standard errors, below which the pairs that are left are unlikely to prove it."""
    if rule.min_gain < 0:
        return -1.5
    return -1.2 + 3.2 * count / max_pairs if rule.cheap else DROP_BAR + 0.5 * (count - 1)
