"""Pairs on the holdout, which a proven change has to pass before the branch moves."""

import math
from collections.abc import Callable
from dataclasses import replace

from ratchet.judge import Noise
from ratchet.judge.gains import gain_of, log_gain
from ratchet.judge.noise import UNKNOWN_NOISE, finite
from ratchet.proof.pairs import Bench, Pairs
from ratchet.records import Goal
from ratchet.services.branch import Version
from ratchet.services.evaluator import BrokenPair, MeasuredPair

_TRIES = 3  # in a row, before a failure counts


class FailsOnHoldout(Exception):
    """It does not say why, since no agent may read that."""

    def __init__(self, version: Version) -> None:
        self.version = version


class HoldoutPairs(Pairs):
    """Its measurements reach neither the judge's evidence nor a log."""

    def __init__(
        self, bench: Bench, measure: Callable[[bool], MeasuredPair | BrokenPair], goal: Goal, *, timed: bool
    ) -> None:
        """`measure` makes a pair, given whether the newer version goes first."""
        super().__init__(goal)
        self._bench, self._measure, self._timed = bench, measure, timed

    @property
    def noise(self) -> Noise:
        noise = self._bench.noise
        return UNKNOWN_NOISE if self._timed else replace(noise, sd=finite(noise.sd * math.sqrt(2)))

    def add(self) -> bool:
        if self.made and self._bench.affordable_pairs() < 1:
            return False
        failures = 0
        while isinstance(pair := self._measure(len(self.made) % 2 == 1), BrokenPair):
            if (failures := failures + 1) == _TRIES:
                raise FailsOnHoldout(pair.version)
        self.made.append((pair.before, pair.after))
        return True

    def differences(self) -> list[float]:
        gain = log_gain if self._timed else gain_of
        return [gain(before.value, after.value, self.goal) for before, after in self.made]
