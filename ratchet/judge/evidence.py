"""Stores a run's measurements, and chooses which of them may be compared."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from ratchet.judge.noise import Gain, Noise, difference, estimate_noise, finite, mean, noise_near_level
from ratchet.judge.rule import (
    CHEAP_MAX_PAIRS,
    Action,
    Rule,
    Verdict,
    advantage,
    compare,
    decide_exact_or_greedy,
    decide_on_pairs,
    deserves_proof,
    looks_promising,
)
from ratchet.judge.samples import Sample, first_look, pair_up
from ratchet.records import Goal

NOISE_WINDOW = 100  # the noise is estimated from this many of the latest repeats
LEVEL_WINDOW = 6  # the incumbent's value is the mean of this many of its latest measurements
# The incumbent is measured again after this many other measurements. That comes sooner on an exact metric,
# where no slump warns that the machine has changed.
DRIFT_AFTER, EXACT_DRIFT_AFTER = 35, 25
# A slump is this many results in a row, each worse by this many standard deviations. It suggests throttling.
SLUMP, SLUMP_SDS = 12, 3.0
LONE_VALUE_DRIFT_AFTER = (
    25  # an incumbent with one value, which may be luck, is measured again after this many others
)
MAX_SEED_USES = 6  # a search that stays on one seed for longer finds what is lucky on that seed
SLOT_WINDOW = 60  # a slot remembers this many of its latest samples
ALIKE_SDS = 2.0  # a first look may use another slot's values if the two slots are no further apart than this
# A repeat's residual is its distance from the previous value of the same tree and slot, divided by √2.
# The repeat has jumped if its residual is more than this many standard deviations.
JUMP_SDS = 3.5
SAMPLES_TO_SETTLE = 3  # after a jump, this many measurements set the new level
TOO_MANY_JUMPS = 3  # a step or a spike cannot explain this many recent jumps: the tree itself is noisy


class Evidence:
    """Keeps a run's measurements by tree and slot, estimates their noise, and judges candidates.

    Only adding and forgetting change it, so replaying a run's measurements in order restores it.
    """

    def __init__(self, goal: Goal) -> None:
        self._goal: Goal = goal
        self._last_serial = 0
        self._trees: dict[str, dict[str, list[Sample]]] = {}  # by tree, then by slot
        self._slots: dict[str, deque[Sample]] = {}  # each slot's latest samples, of any tree
        self._slots_tied: dict[frozenset[str], bool] = {}  # whether a pair of slots has always agreed
        self._slots_apart: dict[frozenset[str], float] = {}  # how far its values were apart, the last time
        self._repeats: deque[tuple[float, float]] = deque(maxlen=NOISE_WINDOW)  # values and their residuals
        self._paired_residuals: deque[float] = deque(maxlen=NOISE_WINDOW)  # as shares of the noise's sd
        self._noise = estimate_noise(())

    @property
    def noise(self) -> Noise:
        return self._noise

    @property
    def last_serial(self) -> int:
        """Return the serial number of the latest measurement. A trial that starts now uses only later ones as proof."""
        return self._last_serial

    @property
    def same_seed_noise_share(self) -> float:
        """Return the share of the noise's sd that remains when two trees are compared on the same seed.

        It starts at 0.8, which counts as one observation.
        """
        return min(1.0, estimate_noise([0.8, *self._paired_residuals]).sd)

    def add(self, tree: str, slot: str, value: float, seed: int | None = None) -> None:
        """Record a measurement, and update what is known about the noise, the seeds and the slots."""
        self._last_serial += 1
        by_slot = self._trees.setdefault(tree, {})
        series = by_slot.setdefault(slot, [])
        # The same seed again would tie, and so hide the noise.
        repeat = bool(series) and (seed is None or seed != series[-1].seed)
        jumped = repeat and self._update_noise(series, value)
        series.append(Sample(self._last_serial, tree, seed, value, jumped))
        del series[: -4 * CHEAP_MAX_PAIRS]
        self._compare_slots(by_slot, slot)
        self._slots.setdefault(slot, deque(maxlen=SLOT_WINDOW)).append(series[-1])
        self._update_same_seed_noise_share(self._slots[slot])

    def forget(self, tree: str) -> None:
        """Drop a tree's measurements. What they showed about the noise and the slots is kept."""
        self._trees.pop(tree, None)

    def forget_all(self) -> None:
        """Drop every tree's measurements, since the conditions changed. What is known of the noise and slots stays."""
        self._trees.clear()

    def slots_agree(self, slots: Sequence[str]) -> bool:
        """Return whether measurements from these slots may be compared with one another.

        They may if the metric is exact, and each pair of slots has tied on some tree and has never differed.
        """
        pairs = combinations(set(slots), 2)
        return self._noise.exact and all(self._slots_tied.get(frozenset(pair), False) for pair in pairs)

    def baseline_needs_more(self, tree: str, slot: str) -> bool:
        """Return whether the baseline needs another measurement: it takes two if they tie, and else three."""
        count = len(self._series(tree, slot))
        return count < (2 if self._noise.exact else 3)

    def drift_check_due(self, incumbent: str, slot: str) -> bool:
        """Return whether to measure the incumbent again on this slot, in case the machine has changed.

        That is due after many measurements of other trees, after a jump in its own value, or after a series
        of much worse results.
        """
        by_slot = self._trees.get(incumbent)
        if not by_slot:
            return False
        series = self._series(incumbent, slot)
        last = series[-1].serial if series else min(other[0].serial for other in by_slot.values())
        later_values = [sample.value for sample in self._slots.get(slot, ()) if sample.serial > last]
        lone = sum(map(len, by_slot.values())) == 1
        interval = EXACT_DRIFT_AFTER if self._noise.exact else LONE_VALUE_DRIFT_AFTER if lone else DRIFT_AFTER
        return len(later_values) >= interval or _unsettled(series) or self._slumped(series, later_values)

    def judge(self, candidate: str, incumbent: str, slot: str, rule: Rule, since: int) -> Verdict:
        """Decide whether to keep the candidate, stop, or measure one of the two trees again.

        The caller takes the measurement that is asked for, on the seed that is asked for, adds it and asks again,
        until the action is KEEP or DISCARD. `since` is what `last_serial` was when the trial began.
        """
        if candidate == incumbent:
            return self._judge_same_tree(incumbent)
        if rule.greedy or self._noise.exact:
            return self._judge_exact_or_greedy(candidate, incumbent, slot, rule)
        new = [sample for sample in self._series(candidate, slot) if sample.serial > since]
        if not rule.starts_with_first_look:
            return self._judge_pairs(new, incumbent, slot, rule, since)
        if not (old := self._samples_for_first_look(incumbent, slot)):
            return Verdict(Action.MEASURE_INCUMBENT)
        if not new:
            seed = old[-1].seed
            seed_is_overused = (
                sum(sample.seed == seed for sample in self._slots.get(slot, ())) >= MAX_SEED_USES
            )
            return Verdict(
                Action.MEASURE_CANDIDATE, seed=seed if rule.same_seed and not seed_is_overused else None
            )
        if len(new) == 1:
            look = first_look(
                new[0], old, self._slots[slot], self._noise.sd, self.same_seed_noise_share, self._goal
            )
            if not deserves_proof(look, self._noise, rule):
                return Verdict(Action.DISCARD, look, new[0].value, looks_promising(look))
            return Verdict(Action.MEASURE_CANDIDATE, look, new[0].value)
        return self._judge_pairs(new[1:], incumbent, slot, rule, new[1].serial)

    def current_value(self, tree: str) -> float | None:
        """Return the mean of the tree's latest measurements on the first slot that has any, or None."""
        for slot in self._slots:
            if series := self._series(tree, slot):
                return mean(_values(_since_last_jump(series, LEVEL_WINDOW)))
        return None

    def _judge_same_tree(self, tree: str) -> Verdict:
        """Discard a candidate that is its own incumbent, as a bundle's part is once a keep has made the same edit."""
        if (value := self.current_value(tree)) is None:
            return Verdict(Action.MEASURE_INCUMBENT)
        return Verdict(Action.DISCARD, Gain(0.0, 0.0, 0, 0), value)

    def _judge_exact_or_greedy(self, candidate: str, incumbent: str, slot: str, rule: Rule) -> Verdict:
        """Judge by the greedy rule, or on an exact metric. Every seed is new, so that any noise shows."""
        new, old = self._comparable(candidate, slot), self._comparable(incumbent, slot)
        if not new or not old:
            return Verdict(Action.MEASURE_INCUMBENT if new else Action.MEASURE_CANDIDATE)
        gain = compare(_values(new), _values(_since_last_jump(old, LEVEL_WINDOW)), self._noise, self._goal)
        return Verdict(decide_exact_or_greedy(gain, rule), gain, mean(_values(new)))

    def _samples_for_first_look(self, incumbent: str, slot: str) -> list[Sample]:
        """Return the incumbent's latest samples on this slot, or else on one that gives much the same values."""
        alike = (
            series
            for other, series in self._trees.get(incumbent, {}).items()
            if self._slots_apart.get(frozenset((slot, other)), math.inf) <= ALIKE_SDS * self._noise.sd
        )
        return _since_last_jump(self._series(incumbent, slot) or next(alike, []), LEVEL_WINDOW)

    def _judge_pairs(
        self, of_candidate: list[Sample], incumbent: str, slot: str, rule: Rule, since: int
    ) -> Verdict:
        """Decide on the pairs made so far, or ask for the next half of one.

        Their seeds are new, and neither luck nor a change of the machine favours a side.
        """
        of_incumbent = [sample for sample in self._series(incumbent, slot) if sample.serial > since]
        made, unpaired = pair_up(of_candidate, of_incumbent, rule.same_seed)
        pairs = [pair for pair in made if not self._split_by_jump(*pair, slot)]
        if len(made) - len(pairs) >= TOO_MANY_JUMPS:
            pairs = made
        verdict = Verdict(Action.MEASURE_CANDIDATE)
        if pairs:
            gains = [advantage(mine.value, other.value, self._goal) for mine, other in pairs]
            action, gain, promising = decide_on_pairs(gains, self._noise, rule)
            seeds = tuple(mine.seed for mine, _ in pairs if mine.seed is not None)
            value = mean([mine.value for mine, _ in pairs])
            verdict = Verdict(action, replace(gain, seeds=seeds), value, promising)
            # One pair can lead to a keep only if the tree has another measurement on this slot, such as its first
            # look. That other one is no part of the proof.
            measured_once = len(self._series(of_candidate[0].tree, slot)) == 1
            if action is Action.DISCARD or (action is Action.KEEP and not measured_once):
                return verdict
        # The sides take turns to go first, so that a steady drift cancels out.
        candidate_is_next = unpaired.tree == incumbent if unpaired else len(made) % 2 == 0
        action = Action.MEASURE_CANDIDATE if candidate_is_next else Action.MEASURE_INCUMBENT
        return replace(verdict, action=action, seed=unpaired.seed if unpaired and rule.same_seed else None)

    def _split_by_jump(self, mine: Sample, other: Sample, slot: str) -> bool:
        """Check whether most of a pair's gain may be a machine that slowed down between its two halves."""
        if not other.jumped or other.serial < mine.serial:
            return False
        before = [one.value for one in self._series(other.tree, slot) if one.serial < other.serial][-1:]
        gain = advantage(mine.value, other.value, self._goal)
        return gain > 0 and any(advantage(mine.value, value, self._goal) < gain / 2 for value in before)

    def _series(self, tree: str, slot: str) -> list[Sample]:
        return self._trees.get(tree, {}).get(slot, [])

    def _comparable(self, tree: str, slot: str) -> list[Sample]:
        """Return the tree's samples that may be compared on this slot.

        On a noisy metric those are the slot's own. On an exact one they include those of slots that are
        known to agree, but only the samples that equal their slot's latest.
        """
        if not self._noise.exact:
            return self._series(tree, slot)
        pool = (
            series for other, series in self._trees.get(tree, {}).items() if self.slots_agree((slot, other))
        )
        return [
            sample for series in pool for sample in series if not difference(sample.value, series[-1].value)
        ]

    def _compare_slots(self, by_slot: dict[str, list[Sample]], slot: str) -> None:
        """Note how a tree's values on this slot compare with its values on each other slot."""
        own = by_slot[slot][-LEVEL_WINDOW:]
        for other, series in by_slot.items():
            if other != slot:
                pair, tied = frozenset((slot, other)), not difference(series[-1].value, own[-1].value)
                self._slots_tied[pair] = self._slots_tied.get(pair, True) and tied
                self._slots_apart[pair] = abs(
                    difference(mean(_values(own)), mean(_values(series[-LEVEL_WINDOW:])))
                )

    def _update_noise(self, series: list[Sample], value: float) -> bool:
        """Update the noise estimate with a repeated measurement, and return whether the value jumped."""
        # Compare with the last value rather than the mean, so that a shift in speed spoils only one residual.
        residual, before = abs(difference(value, series[-1].value)) / math.sqrt(2), self._noise
        self._repeats.append((value, residual))
        if (
            _is_shift_of_exact_value([*_values(series[-4:]), value])
            and sum(size > 0 for _, size in self._repeats) == 1
        ):
            self._repeats = deque((one for one in self._repeats if not one[1]), maxlen=NOISE_WINDOW)
        self._noise = noise_near_level(list(self._repeats))
        return before.df > 0 and residual > JUMP_SDS * before.sd

    def _update_same_seed_noise_share(self, latest: deque[Sample]) -> None:
        """If the last sample completes a pair, update how much noise a shared seed leaves.

        That shows in how far this pair's difference is from that of the same two trees' last pair.
        """
        if len(latest) < 4 or not self._noise.sd:
            return
        first, second = latest[-2], latest[-1]
        if first.seed is None or first.seed != second.seed or first.tree == second.tree:
            return
        firsts = {one.seed: one.value for one in latest if one.tree == first.tree and one.seed != first.seed}
        for one in reversed(latest):
            if one.tree == second.tree and one.seed is not None and one.seed in firsts:
                change = difference(finite(second.value - first.value), finite(one.value - firsts[one.seed]))
                self._paired_residuals.append(min(abs(change) / 2 / self._noise.sd, JUMP_SDS))
                return

    def _slumped(self, series: list[Sample], later_values: list[float]) -> bool:
        """Return whether the slot's latest results were all much worse than the incumbent."""
        if self._noise.exact or not series or len(later_values) < SLUMP:
            return False
        level, bar = mean(_values(_since_last_jump(series, LEVEL_WINDOW))), -SLUMP_SDS * self._noise.sd
        return all(advantage(value, level, self._goal) < bar for value in later_values[-SLUMP:])


def _values(samples: Sequence[Sample]) -> list[float]:
    return [sample.value for sample in samples]


def _since_last_jump(series: list[Sample], most: int) -> list[Sample]:
    """Return up to `most` of the latest samples, going back no further than the last jump.

    If there were many jumps they are taken for noise, and do not cut the list short.
    """
    recent = series[-most:]
    jumps = [index for index, sample in enumerate(recent) if sample.jumped]
    return recent[jumps[-1] :] if 0 < len(jumps) < TOO_MANY_JUMPS else recent


def _unsettled(series: list[Sample]) -> bool:
    """Return whether the value has jumped, and too few samples have followed to set its new level."""
    level = _since_last_jump(series, LEVEL_WINDOW)
    return 0 < len(level) < SAMPLES_TO_SETTLE and level[0].jumped


def _is_shift_of_exact_value(values: list[float]) -> bool:
    """Return whether two equal values are followed by three at another value.

    That is an exact metric on a machine that changed, and so is not noise.
    """
    return len(values) == 5 and values[0] == values[1] != values[2] == values[3] == values[4]
