"""Estimates how much measurements scatter, and how far a difference between them can be trusted."""

import math
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

RESIDUAL_CAP = 4.44  # times the median residual, which is three standard deviations of normal noise
TIE = 1e-10  # values that differ by less than this share are equal: the rest is rounding
# A repeat is near the present level if it is within this many standard deviations, or among the latest few.
NEAR_SDS, NEAR_COUNT = 3.0, 3
CHANGED_RATIO = 2.5  # the noise has changed with the level if near and far repeats differ by this factor


@dataclass(frozen=True)
class Noise:
    """Says how much repeated measurements of one tree scatter."""

    sd: float  # the standard deviation of one measurement
    df: int  # degrees of freedom: the number of repeats behind the estimate
    exact: bool  # there have been repeats, and all of them tied


@dataclass(frozen=True)
class Gain:
    """Holds the difference between the candidate's mean and the incumbent's. It is positive when better."""

    amount: float
    error: float  # the standard error of `amount`
    candidate_count: int  # how many measurements each side has
    incumbent_count: int
    seeds: tuple[int, ...] = ()  # of the candidate's measurements that it rests on; empty if it rests on all

    def __str__(self) -> str:
        plural = "" if self.candidate_count == 1 else "s"
        counts = f"{self.candidate_count} measurement{plural} against {self.incumbent_count}"
        if self.error == 0:
            return f"{self.amount:.6g} (exact: {counts})"
        return f"{float(f'{self.amount:.3g}'):g} ± {float(f'{self.error:.2g}'):g} ({counts})"

    def standard_errors_above(self, min_gain: float) -> float:
        """Return by how many standard errors the gain exceeds `min_gain`, which is Student's t."""
        if self.error == 0:
            return math.inf if self.amount > min_gain else -math.inf
        return (self.amount - min_gain) / self.error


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


def noise_near_level(repeats: Sequence[tuple[float, float]]) -> Noise:
    """Estimate the noise at the level of the last repeat. Each repeat is a value and its residual.

    A loss often gets steadier as it falls. Repeats at other levels are left out if they scatter differently.
    """
    pooled = estimate_noise([size for _, size in repeats])
    first = max(len(repeats) - NEAR_COUNT, 0)
    while first and abs(repeats[first - 1][0] - repeats[-1][0]) <= NEAR_SDS * pooled.sd:
        first -= 1
    if not first:
        return pooled
    far, near = (estimate_noise([size for _, size in part]) for part in (repeats[:first], repeats[first:]))
    quieter = not near.exact and CHANGED_RATIO * near.sd < far.sd
    # One large residual is a machine that jumped, and says nothing of the noise.
    louder = (
        near.sd > CHANGED_RATIO * far.sd and sum(size > far.sd for _, size in repeats[first:]) >= NEAR_COUNT
    )
    return near if quieter or louder else pooled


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
