"""Turns values into gains, and back. A gain is positive when the value got better, whatever the goal."""

import math
from collections.abc import Sequence

from ratchet.judge.noise import difference, finite
from ratchet.records import Goal

_RATIO_TO_ZERO = 20.0  # stands for the logarithm of a ratio to a time of zero


def sign(goal: Goal) -> int:
    return 1 if goal == "maximize" else -1


def gain_of(before: float, after: float, goal: Goal) -> float:
    """Return how much better `after` is than `before`."""
    return difference(after, before) if goal == "maximize" else difference(before, after)


def log_gain(before: float, after: float, goal: Goal) -> float:
    """Return the gain in a time: the logarithm of the ratio, from which the machine's speed drops out."""
    if before <= 0 or after <= 0:
        return sign(goal) * _RATIO_TO_ZERO * ((after > 0) - (before > 0))
    return sign(goal) * max(-_RATIO_TO_ZERO, min(math.log(after) - math.log(before), _RATIO_TO_ZERO))


def after_log_gain(value: float, gain: float, goal: Goal) -> float:
    """Return what a time becomes through a gain."""
    return value * math.exp(sign(goal) * gain)


def base_by_chain(goal: Goal, baseline: float, keeps: Sequence[tuple[float, float | None, bool]]) -> float:
    """Return the base's value on the scale of the last keep's, by chaining the gains of the keeps.

    Each keep is its value, its gain, and whether it is a simplification. Each gain was measured against the best
    of its day, so the chain is right even if the machine has changed speed since the baseline.
    """
    direction, previous = sign(goal), baseline
    # The chain so far, as a sum and as a ratio. A simplification's gain is against the highest point of it.
    now = peak = (0.0, 1.0)
    for value, stated, simplification in keeps:
        gain = direction * (value - previous) if stated is None else stated
        total, ratio = peak if simplification and stated is not None else now
        beaten, previous = value - direction * gain, value
        now = (total + gain, ratio * value / beaten if min(value, beaten) > 0 else math.nan)
        if not simplification and now[0] >= peak[0]:
            peak = now
    total, ratio = now
    return previous / ratio if ratio > 0 else finite(previous - direction * total)
