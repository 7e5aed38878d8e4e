"""The pairs of measurements that the prover asks for, and the bench on which they are made."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Protocol

from ratchet.config import Metric
from ratchet.judge import Finding, Level, Noise, Sample
from ratchet.judge.gains import gain_of
from ratchet.judge.noise import finite, mean
from ratchet.judge.sequential import FULL_DF
from ratchet.records import Failure, Goal
from ratchet.services.branch import Version
from ratchet.text import counted

Pair = tuple[Sample, Sample]  # before and after


class CandidateFailed(Exception):
    """The newer version of a pair has no value, and that is its own fault."""

    def __init__(self, failure: Failure, seed: int | None = None) -> None:
        super().__init__(failure.reason)
        self.failure, self.seed = failure, seed


class Bench(Protocol):
    """One slot and its budget, as the prover sees them. A seed of None asks for one that nothing has seen."""

    @property
    def noise(self) -> Noise:
        """Return what the run has seen of one measurement."""

    @property
    def free_pairs(self) -> int:
        """Return how many pairs every candidate may have."""

    def affordable_pairs(self) -> float:
        """Return how many more pairs the time and the money allow."""

    def recall(self, version: Version, *, plain: bool) -> Level | None:
        """See `Evidence.recall`."""

    def measure_parent(self, version: Version, seed: int | None) -> Sample:
        """Measure the best or the head, until that works."""

    def measure_candidate(self, parent: Version, version: Version, seed: int | None) -> Sample:
        """Measure the version that is on trial. Raises CandidateFailed."""

    def failure_of(self, version: Version, seed: int | None) -> Failure | None:
        """Evaluate a version only to see whether it fails."""

    def timed_pairs(self, parent: Version, version: Version) -> "Pairs | None":
        """Return pairs of times, or None if the metric is no time."""

    def holdout_pairs(self, parent: Version, version: Version) -> "Pairs":
        """Return pairs on the holdout."""


@dataclass(frozen=True)
class Gain:
    """What pairs have shown, in the metric's unit."""

    value: float  # of the newer version
    amount: float  # positive is better
    error: float  # the standard error of `amount`
    words: str  # such as "better by 3 ± 1 (2 measurements against 2)"
    seeds: tuple[int, ...]


class Pairs(ABC):
    """The pairs of two versions so far, and a way to get one more."""

    floor = 0.0  # an error that they all share

    def __init__(self, goal: Goal) -> None:
        self.goal: Goal = goal
        self.made: list[Pair] = []

    @property
    @abstractmethod
    def noise(self) -> Noise:
        """Return what the run has seen of one pair's difference."""

    @abstractmethod
    def add(self) -> bool:
        """Measure another pair. Returns False if there is one already, and no more can be afforded."""

    def differences(self) -> list[float]:
        return [gain_of(before.value, after.value, self.goal) for before, after in self.made]

    def as_difference(self, gain: float) -> float:
        """Put a gain in the metric's unit on the scale of the differences."""
        return gain

    def stands(self, finding: Finding, bar: float) -> bool:
        """Check a win in other ways. If it does not stand, other pairs have taken the place of these."""
        return True

    def gain(self, finding: Finding) -> Gain:
        after = [sample for _, sample in self.made]
        words = in_words(finding.gain, finding.error, len(after))
        value, seeds = mean([sample.value for sample in after]), tuple(sample.seed for sample in after)
        return Gain(value, finding.gain, finding.error, words, seeds)


class FreshPairs(Pairs):
    """Measures both versions on a new seed, so that neither luck nor a changed machine favours one."""

    def __init__(
        self, bench: Bench, parent: Version, version: Version, goal: Goal, share_seeds: bool
    ) -> None:
        super().__init__(goal)
        self._bench, self._parent, self._version, self._share_seeds = bench, parent, version, share_seeds

    @property
    def noise(self) -> Noise:
        return replace(self._bench.noise, sd=finite(self._bench.noise.sd * math.sqrt(2)))

    def add(self) -> bool:
        bench, parent, version = self._bench, self._parent, self._version
        if self.made and bench.affordable_pairs() < 1:
            return False
        if len(self.made) % 2:  # the sides take turns to go first, so that a steady drift cancels out
            before = bench.measure_parent(parent, None)
            after = bench.measure_candidate(parent, version, before.seed if self._share_seeds else None)
        else:
            after = bench.measure_candidate(parent, version, None)
            before = bench.measure_parent(parent, after.seed if self._share_seeds else None)
        self.made.append((before, after))
        return True


class RecalledPairs(Pairs):
    """Measures only the newer version, and recalls the other. That proves nothing, unless the metric is exact."""

    def __init__(
        self,
        bench: Bench,
        parent: Version,
        version: Version,
        metric: Metric,
        *,
        share_seed: bool,
        plain: bool,
    ) -> None:
        """For `plain`, see `Evidence.recall`."""
        super().__init__(metric.goal)
        self._bench, self._parent, self._version, self._share_seed = bench, parent, version, share_seed
        while not (level := bench.recall(parent, plain=plain)) or (
            metric.examples and not level.sample.examples
        ):
            bench.measure_parent(parent, None)
        self._level, self.floor = level, level.error

    @property
    def noise(self) -> Noise:
        return Noise(self._level.sd, FULL_DF, exact=not self._level.sd)

    def add(self) -> bool:
        if self.made and self._bench.affordable_pairs() < 0.5:
            return False
        before = self._level.sample
        seed = before.seed if self._share_seed and not self.made else None
        self.made.append((before, self._bench.measure_candidate(self._parent, self._version, seed)))
        return True

    def gain(self, finding: Finding) -> Gain:
        return replace(
            super().gain(finding),
            words=in_words(finding.gain, finding.error, finding.pairs, self._level.count),
        )


def in_words(gain: float, error: float, count: int, against: int | None = None) -> str:
    """Put a gain into words, such as "better by 3 ± 1 (2 measurements against 2)"."""
    return size_in_words(gain, error, f"{counted(count, 'measurement')} against {against or count}")


def size_in_words(gain: float, error: float, basis: str) -> str:
    if error:
        size = f"{float(f'{abs(gain):.3g}'):g} ± {float(f'{error:.2g}'):g} ({basis})"
    else:
        size = f"{abs(gain):.6g} (exact: {basis})"
    return f"better by {size}" if gain > 0 else f"worse by {size}" if gain else f"no better: a gain of {size}"
