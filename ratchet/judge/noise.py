"""Estimates how much measurements scatter, and how far a difference between them can be trusted."""

import math
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

RESIDUAL_CAP = 4.44  # times the median residual, which is three standard deviations of normal noise
TIE = 1e-10  # values that differ by less than this share are equal: the rest is rounding


@dataclass(frozen=True)
class Noise:
    """Says how much repeated measurements of one tree scatter."""

    sd: float  # the standard deviation of one measurement
    df: int  # degrees of freedom: the number of repeats behind the estimate
    exact: bool  # there have been repeats, and all of them tied


NO_NOISE = Noise(0.0, 1, exact=True)
UNKNOWN_NOISE = Noise(0.0, 0, exact=False)


def estimate_noise(residuals: Collection[float]) -> Noise:
    """Estimate the noise from residuals, which are the differences between repeats divided by √2.

    Each residual is capped, so that one spike does not inflate the estimate.
    """
    # Ties stay out of the median: on a coarse metric they would cap every real residual to nothing.
    sizes = sorted(size for size in residuals if size)
    if not sizes:
        return Noise(0.0, len(residuals), exact=bool(residuals))
    cap = RESIDUAL_CAP * sizes[len(sizes) // 2]
    root = math.sqrt(len(residuals))
    return Noise(finite(math.hypot(*(min(size, cap) / root for size in sizes))), len(residuals), exact=False)


def difference(new: float, old: float) -> float:
    """Return `new - old`, or 0 if the two differ only by rounding."""
    return 0.0 if math.isclose(new, old, rel_tol=TIE) else finite(new - old)


def finite(value: float) -> float:
    """Clamp an infinite value to the largest finite float of its sign."""
    return max(-sys.float_info.max, min(value, sys.float_info.max))


def mean(values: Sequence[float]) -> float:
    # Rounding must not move the mean of equal values, or an exact tie would look like a gain.
    if min(values) == max(values):
        return values[0]
    return finite(sum(value / len(values) for value in values))


def standard_deviation(values: Sequence[float]) -> float:
    """Return the sample standard deviation, or 0 for a single value."""
    centre = mean(values)
    return finite(math.hypot(*(value - centre for value in values)) / math.sqrt(max(len(values) - 1, 1)))


def tail_probability(t: float, df: int) -> float:
    """Return the probability that Student's t with `df` degrees of freedom exceeds `t`.

    It uses the finite series that holds for whole degrees of freedom.
    """
    angle = math.atan(t / math.sqrt(max(df, 1)))
    cosine, odd = math.cos(angle), df % 2
    term, total = cosine if odd else 1.0, 0.0
    for power in range(odd, df - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (1 - ((angle + total) * 2 / math.pi if odd else total)) / 2


@cache
def critical_t(p: float, df: int) -> float:
    """Return the value that Student's t exceeds with probability `p`, for a `p` of at most a half."""
    low, high = 0.0, 1e5
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if tail_probability(middle, df) > p else (low, middle)
    return high
