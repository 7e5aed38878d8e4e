"""How much measurements scatter, and how far a difference between them can be trusted."""

import math
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

RESIDUAL_CAP = 4.44  # median sizes: three standard deviations of normal noise


@dataclass(frozen=True)
class Noise:
    sd: float
    df: int
    exact: bool


@dataclass(frozen=True)
class Gain:
    """A difference in means, positive when better, with its standard error and the count on each side."""

    amount: float
    error: float
    candidate: int
    incumbent: int

    def __str__(self) -> str:
        counts = f"{self.candidate} measurement{'' if self.candidate == 1 else 's'} against {self.incumbent}"
        if self.error == 0:
            return f"{self.amount:.6g} (exact: {counts})"
        return f"{float(f'{self.amount:.3g}'):g} ± {float(f'{self.error:.2g}'):g} ({counts})"

    def errors_above(self, bar: float) -> float:
        """Student's t."""
        if self.error == 0:
            return math.inf if self.amount > bar else -math.inf
        return (self.amount - bar) / self.error


def estimate_noise(residuals: Collection[float]) -> Noise:
    # Ties stay out of the median: on a coarse metric they would cap every real residual to nothing.
    sizes = sorted(size for size in residuals if size)
    if not sizes:
        return Noise(0.0, len(residuals), exact=bool(residuals))
    cap = RESIDUAL_CAP * sizes[len(sizes) // 2]
    root = math.sqrt(len(residuals))
    return Noise(finite(math.hypot(*(min(size, cap) / root for size in sizes))), len(residuals), exact=False)


def finite(value: float) -> float:
    return max(-sys.float_info.max, min(value, sys.float_info.max))


def mean(values: Sequence[float]) -> float:
    # Rounding must not move the mean of equal values, or an exact tie would look like a gain.
    if min(values) == max(values):
        return values[0]
    return finite(sum(value / len(values) for value in values))


def spread(values: Sequence[float]) -> float:
    """The sample's standard deviation; 0 for a single value."""
    centre = mean(values)
    return finite(math.hypot(*(value - centre for value in values)) / math.sqrt(max(len(values) - 1, 1)))


def chance(t: float, df: int) -> float:
    """The probability that Student's t exceeds `t`, by the finite series for whole degrees of freedom."""
    angle = math.atan(t / math.sqrt(max(df, 1)))
    cosine, odd = math.cos(angle), df % 2
    term, total = cosine if odd else 1.0, 0.0
    for power in range(odd, df - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (1 - ((angle + total) * 2 / math.pi if odd else total)) / 2
