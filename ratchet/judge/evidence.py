"""Remembers a run's measurements, to know their noise and to spare a first look from measuring its parent again."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from ratchet.judge.gains import gain_of, sign
from ratchet.judge.noise import difference, estimate_noise, finite, mean
from ratchet.records import Examples, Goal

NOISE_WINDOW = 40  # the noise comes from this many of the latest repeats
FRESH_FOR = (
    25  # after this many measurements on a slot, a value is too old to use: the machine may have changed
)
SLUMP = 8  # so is it after this many results in a row that are far worse, as when a GPU throttles
TREES = 256  # whose values are remembered
TREES_WITH_EXAMPLES = 8  # whose examples are, since those take room
CLOSE = 3.0  # values that differ by fewer standard deviations may be the same
# Most ideas change little, so the close results of other trees help to tell a tree's value from its luck. Each
# weighs this much of a measurement, and is taken to be this many standard deviations worse than the tree.
NEIGHBOUR_WEIGHT, NEIGHBOUR_LOSS = 0.15, 1.15
SCATTER_MARGIN = 1.3  # times the median step between results, which pure noise would make 0.95 of its sd


@dataclass(frozen=True)
class Sample:
    """One measurement."""

    value: float
    seed: int
    members: Mapping[str, float] = field(default_factory=dict)  # of a suite
    examples: Examples | None = None


@dataclass(frozen=True)
class Level:
    """What earlier measurements say of a tree's value."""

    sample: Sample  # the estimate, with the seed on which the tree was last measured
    error: float  # of the estimate
    sd: float  # of one measurement that is compared with it
    count: int  # of the tree's own measurements


@dataclass(frozen=True)
class _Entry:
    serial: int  # its place among all the run's measurements
    tree: str
    sample: Sample


class Evidence:
    """Holds the latest measurements by tree and slot. Adding them again in their order restores it."""

    def __init__(self, goal: Goal) -> None:
        self.noise = estimate_noise(())
        self.count = 0
        self._goal: Goal = goal
        self._residuals: deque[float] = deque(maxlen=NOISE_WINDOW)
        self._trees: dict[str, dict[str, deque[_Entry]]] = {}  # by tree, the least recent first, and by slot
        self._slots: dict[str, deque[_Entry]] = {}  # each slot's latest, of any tree
        self._apart: dict[frozenset[str], float] = {}  # the most that two slots have differed on one tree
        self._assumed: dict[str, tuple[str, float]] = {}  # by tree: another tree, and the gain over it
        self._examples: dict[str, Examples] = {}  # each tree's latest, the least recently used first

    def add(self, tree: str, slot: str, sample: Sample) -> None:
        """Record a measurement, and update what is known of the noise and the slots."""
        self.count += 1
        if sample.examples:
            self._examples.pop(tree, None)
            self._examples = dict([*self._examples.items(), (tree, sample.examples)][-TREES_WITH_EXAMPLES:])
            sample = replace(sample, examples=None)
        self._trees[tree] = by_slot = self._trees.pop(tree, {})
        if len(self._trees) > TREES:
            del self._trees[next(iter(self._trees))]
        series = by_slot.setdefault(slot, deque(maxlen=FRESH_FOR))
        # The same seed again would hide the noise. And by the last value, a shift in speed spoils one residual only.
        if series and series[-1].sample.seed != sample.seed:
            self._residuals.append(abs(difference(sample.value, series[-1].sample.value)) / math.sqrt(2))
            self.noise = estimate_noise(self._residuals)
        series.append(entry := _Entry(self.count, tree, sample))
        self._slots.setdefault(slot, deque(maxlen=FRESH_FOR)).append(entry)
        for other, theirs in by_slot.items():
            if other != slot:
                pair = frozenset((slot, other))
                apart = abs(difference(_mean(series), _mean(theirs))) / math.sqrt(
                    1 / len(series) + 1 / len(theirs)
                )
                self._apart[pair] = max(apart, self._apart.get(pair, 0.0))

    def assume(self, tree: str, like: str, gain: float) -> None:
        """Let a tree that has no measurement count as another one plus a gain, for as long as that one's last."""
        self._assumed = {**dict(list(self._assumed.items())[-FRESH_FOR:]), tree: (like, gain)}

    def forget_values(self) -> None:
        """Drop every value, since the conditions have changed. What is known of the noise stays."""
        for known in (self._trees, self._slots, self._apart, self._assumed, self._examples):
            known.clear()

    def baseline_needs_more(self, tree: str, slot: str) -> bool:
        """Check whether the baseline needs another measurement: it takes two if they tie, and else three."""
        return len(self._trees.get(tree, {}).get(slot, ())) < (2 if self.noise.exact else 3)

    def recall(self, tree: str, slot: str, *, plain: bool = False) -> Level | None:
        """Estimate a tree's value on a slot, or return None if it must be measured.

        With `plain`, the estimate is just the mean of its own values.
        """
        if examples := self._examples.pop(tree, None):
            self._examples[tree] = examples
        shift, assumed = 0.0, {} if plain else dict(self._assumed)
        while not (own := self._fresh(tree, slot)) and tree in assumed:
            tree, gain = assumed.pop(tree)
            shift += sign(self._goal) * gain
        if not own:
            return None
        sd = self.noise.sd
        level = (
            Level(replace(own[-1].sample, value=_mean(own)), sd / math.sqrt(len(own)), sd, len(own))
            if plain
            else self._level(own, slot)
        )
        sample = replace(level.sample, value=finite(level.sample.value + shift), examples=examples)
        return replace(level, sample=sample)

    def _fresh(self, tree: str, slot: str) -> list[_Entry]:
        """Return the tree's recent measurements on this slot, or else on one that gives much the same values."""
        latest, by_slot = self._slots.get(slot, deque()), self._trees.get(tree, {})
        oldest = latest[0].serial if len(latest) == FRESH_FOR else 0
        alike = (
            o for o in by_slot if self._apart.get(frozenset((slot, o)), math.inf) <= CLOSE * self.noise.sd
        )
        recent = ([one for one in by_slot.get(name, ()) if one.serial >= oldest] for name in (slot, *alike))
        own, far = next(filter(None, recent), []), CLOSE * math.sqrt(2) * self.noise.sd
        if not own:
            return []
        last = own[-1].sample.value
        since = [gain_of(last, one.sample.value, self._goal) for one in latest if one.serial > own[-1].serial]
        if far and len(since) >= SLUMP and max(since[-SLUMP:]) < -far:
            return []
        return [
            one for one in own if abs(difference(one.sample.value, last)) <= far
        ]  # the rest is before a jump

    def _level(self, own: list[_Entry], slot: str) -> Level:
        """Weigh the tree's mean, its value on the seed that the look will use, and the close results of other trees."""
        latest, last = self._slots.get(slot, ()), own[-1].sample
        sd = min(self.noise.sd, _noise_ceiling(latest))
        unshared = (
            (sd / self.noise.sd) ** 2 if sd else 0.0
        )  # the share of the variance that a common seed leaves
        value = finite(unshared * _mean(own) + (1 - unshared) * last.value)
        weight = 1 / (1 - unshared + unshared / len(own))
        # Where the seed fixes most of the noise, only results on the same seed compare.
        others = (one.sample for one in latest if one.tree != own[0].tree)
        gains = (
            gain_of(value, it.value, self._goal) for it in others if it.seed == last.seed or unshared > 0.5
        )
        if close := [gain + NEIGHBOUR_LOSS * sd for gain in gains if abs(gain) < CLOSE * sd]:
            weight += (theirs := NEIGHBOUR_WEIGHT * len(close))
            value = finite(value + sign(self._goal) * mean(close) * (theirs / weight))
        return Level(replace(last, value=value), sd / math.sqrt(weight), sd, len(own))


def _mean(entries: Sequence[_Entry]) -> float:
    return mean([one.sample.value for one in entries])


def _noise_ceiling(latest: Sequence[_Entry]) -> float:
    """Return the most that the noise can be, given how close successive results are.

    It needs no repeats, so it notices when the noise shrinks, or when a shared seed removes it.
    """
    if len(latest) < FRESH_FOR // 2:
        return math.inf
    steps = sorted(abs(difference(two.sample.value, one.sample.value)) for one, two in pairwise(latest))
    return SCATTER_MARGIN * steps[len(steps) // 2] or math.inf
