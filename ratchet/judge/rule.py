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
STRONG_GAIN_BAR = 3.0  # a first look above this is worth a proof of its own
FEW_REPEATS = 8  # with fewer repeats the noise is barely known, and a first look needs two thirds of its bar
NEAR_MISS_BAR = 0.15  # a first look above this makes a near miss
CHEAP_NEAR_MISS_BAR = 1.0  # the same for the pairs of a trial where measuring is cheap
GIVE_UP_BAR = (
    -0.5
)  # with scarce evaluations, a candidate or bundle whose pairs are below this is given up for good
# A keep's one-sided p-value must be below one of these three.
KEEP_P = 0.05  # where evaluations are scarce
LOW_BAR_KEEP_P = 0.05 / 3  # the same, if `Rule.first_look_bar` is below STRONG_GAIN_BAR
CHEAP_P = 0.0005  # where measuring is cheap
# Each candidate adds this much to the p-value of the next bundle, so that luck is kept at a fixed rate for each
# candidate, however often bundles are tried.
P_PER_EXPERIMENT = 0.004
# The limits on that p-value. Real gains grow rare, so a later bundle is more often luck.
MAX_P_OF_FIRST_BUNDLE, MAX_P_OF_LATER_BUNDLE = 0.25, 0.08
MAX_PAIRS, CHEAP_MAX_PAIRS, SIMPLIFICATION_MAX_PAIRS = 3, 20, 8  # of one comparison
MIN_VALUES_FOR_OWN_SD = 8  # with this many values, a tree's own standard deviation replaces the run's
MIN_PAIRS_FOR_OWN_SD = 4  # the same for the differences within pairs
MIN_OWN_SD = 0.02  # as a share of the run's, since a coarse metric can give equal differences by chance


class Action(Enum):
    """Says what the caller must do next with a candidate."""

    KEEP = auto()  # as far as the measurements go; the review and the keep lock come after
    DISCARD = auto()
    MEASURE_CANDIDATE = auto()
    MEASURE_INCUMBENT = auto()


@dataclass(frozen=True)
class Rule:
    """Holds the options for judging one candidate."""

    greedy: bool = False  # one better measurement is enough to keep
    min_gain: float = 0.0  # the gain to exceed; a negative one allows a candidate to be up to that much worse
    bundle: bool = False  # its parts have had their first looks, so it goes straight to the proof
    straight_to_pairs: bool = (
        False  # no first look, many pairs and a stricter p-value, as where measuring is cheap
    )
    max_pairs: int = MAX_PAIRS  # pairs of one proof
    same_seed: bool = True  # the two trees are compared on the same seeds
    first_look_bar: float = STRONG_GAIN_BAR  # the bar for a first look to be followed by a proof
    experiments_since_proof: int = 0  # completed since the last keep or bundle, whatever their outcome
    had_keep_or_bundle: bool = False  # at any time in this run

    @property
    def is_simplification(self) -> bool:
        """Check whether the candidate only has to be not much worse, since it removes code."""
        return self.min_gain < 0

    @property
    def starts_with_first_look(self) -> bool:
        """Check whether one measurement of the candidate, against old ones of the incumbent, comes first."""
        return not (self.bundle or self.straight_to_pairs)

    @property
    def max_p_value(self) -> float:
        """Return the p-value that a keep must be below."""
        if self.is_simplification:
            return KEEP_P
        if self.bundle:
            # The p-value is tested after every pair, and each test is another chance for luck.
            repeated_tests = self.max_pairs / 2 if self.straight_to_pairs else 1
            limit = MAX_P_OF_LATER_BUNDLE if self.had_keep_or_bundle else MAX_P_OF_FIRST_BUNDLE
            return max(CHEAP_P, min(P_PER_EXPERIMENT * self.experiments_since_proof, limit) / repeated_tests)
        return (
            CHEAP_P
            if self.straight_to_pairs
            else KEEP_P
            if self.first_look_bar >= STRONG_GAIN_BAR
            else LOW_BAR_KEEP_P
        )


@dataclass(frozen=True)
class Verdict:
    """The judge's answer so far: keep, discard, or measure one of the two trees again.

    The figures behind it are None until both trees are measured.
    """

    action: Action
    gain: Gain | None = None
    value: float | None = None  # the candidate's mean
    promising: bool = False  # it is discarded, but worth trying again in a bundle. It may be slightly behind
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
        if len(values) >= MIN_VALUES_FOR_OWN_SD
        else max(standard_deviation(values), noise.sd)
    )
    return sd / math.sqrt(len(values))


def decide_exact_or_greedy(gain: Gain, rule: Rule) -> Action:
    """Decide for an exact metric, where a gain must repeat once, or for the greedy rule, where it need not."""
    if gain.amount <= rule.min_gain:
        return Action.DISCARD
    return Action.KEEP if rule.greedy or gain.candidate_count > 1 else Action.MEASURE_CANDIDATE


def deserves_proof(look: Gain, noise: Noise, rule: Rule) -> bool:
    """Decide after a first look whether to go on to pairs. A first look itself never keeps."""
    t = look.standard_errors_above(rule.min_gain)
    if rule.is_simplification:
        return t > -2
    return t > rule.first_look_bar * (2 / 3 if noise.df < FEW_REPEATS else 1)


def looks_promising(look: Gain) -> bool:
    """Decide whether a first look makes a near miss. Gains under `min_gain` count, since they add up."""
    return look.standard_errors_above(0) > NEAR_MISS_BAR


def decide_on_pairs(gains: Sequence[float], noise: Noise, rule: Rule) -> tuple[Action, Gain, bool]:
    """Decide from the gain within each fresh pair. Returns the action, the gain, and `Verdict.promising`.

    MEASURE_CANDIDATE here means only that another pair is needed. The caller chooses which tree goes first.
    """
    gain, p_value = _t_test(gains, noise, rule)
    if p_value < rule.max_p_value:
        return Action.KEEP, gain, False
    count, t = len(gains), gain.standard_errors_above(rule.min_gain)
    max_pairs = max(rule.max_pairs, SIMPLIFICATION_MAX_PAIRS) if rule.is_simplification else rule.max_pairs
    all_tied = not any(gains) and not rule.min_gain
    if count < max_pairs and not all_tied and t >= _give_up_bar(count, max_pairs, rule):
        return Action.MEASURE_CANDIDATE, gain, False
    return (
        Action.DISCARD,
        gain,
        gain.standard_errors_above(0) > (CHEAP_NEAR_MISS_BAR if rule.straight_to_pairs else GIVE_UP_BAR),
    )


def _t_test(gains: Sequence[float], noise: Noise, rule: Rule) -> tuple[Gain, float]:
    """Return the mean gain, and its p-value: the probability that luck alone gives as much.

    A few pairs can show that two trees are noisier than the run. Only several can show that a shared seed makes
    their difference quieter. So with several, the pairs' own scatter is tried too, and the smaller p-value counts.
    """
    count, own, usual = len(gains), standard_deviation(gains), finite(noise.sd * math.sqrt(2))
    spreads = [(max(own, usual), max(noise.df, 1))]
    if count >= MIN_PAIRS_FOR_OWN_SD:
        spreads.append((max(own, MIN_OWN_SD * usual), count - 1))
    estimates = [(Gain(mean(gains), sd / math.sqrt(count), count, count), df) for sd, df in spreads]
    found = (
        (gain, tail_probability(gain.standard_errors_above(rule.min_gain), df)) for gain, df in estimates
    )
    return min(found, key=lambda one: one[1])


def _give_up_bar(count: int, max_pairs: int, rule: Rule) -> float:
    """Return the gain, in standard errors, below which the pairs that are left are unlikely to prove it.

    It rises with each pair, since fewer are left to make up the difference.
    """
    if rule.is_simplification:
        return -1.5
    return -1.2 + 3.2 * count / max_pairs if rule.straight_to_pairs else GIVE_UP_BAR + 0.5 * (count - 1)
