"""Turns samples into gains: one sample against earlier ones for a first look, or fresh ones in pairs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ratchet.judge.noise import Gain, difference, finite, mean
from ratchet.judge.rule import advantage
from ratchet.records import Goal

SCATTER_WINDOW = 12  # the differences between so many successive results put a ceiling on the noise
SCATTER_MARGIN = 1.3  # times their median. For pure noise the median difference is 0.95 standard deviations
# Most ideas change little, so other candidates within CLOSE_SDS of the incumbent help to estimate its value. Each
# weighs NEIGHBOUR_WEIGHT of a measurement, and is assumed to be NEIGHBOUR_SDS worse than the incumbent.
CLOSE_SDS, NEIGHBOUR_WEIGHT, NEIGHBOUR_SDS = 3.0, 0.2, 0.6


@dataclass(frozen=True)
class Sample:
    """Holds one measurement of a tree on a slot."""

    serial: int  # its position in the order of all the run's measurements
    tree: str
    seed: int | None
    value: float
    jumped: bool  # too far from the one before it, of the same tree and slot, to be noise


def first_look(
    new: Sample,
    old: Sequence[Sample],
    latest: Sequence[Sample],
    sd: float,
    same_seed_noise_share: float,
    goal: Goal,
) -> Gain:
    """Return the gain of one sample over the incumbent's `old` ones. It steers the search, and proves nothing.

    `latest` has the slot's samples of any tree. `same_seed_noise_share` is the share of `sd` that a common seed
    leaves: the smaller it is, the more weight goes to the incumbent's value on that seed, and the less to its mean.
    """
    on_same_seed = next((one for one in old if new.seed is not None and one.seed == new.seed), None)
    before = [one for one in latest if one.serial < new.serial]
    noise = min(sd * same_seed_noise_share if on_same_seed else sd, _noise_ceiling(before[-SCATTER_WINDOW:]))
    level, weight = mean([one.value for one in old]), float(len(old))
    if on_same_seed and sd:
        share = (noise / sd) ** 2
        level, weight = (
            finite(share * level + (1 - share) * on_same_seed.value),
            1 / (1 - share + share / len(old)),
        )
    gain = advantage(new.value, level, goal)
    others = (one for one in before if one.serial > old[0].serial and one.tree != old[0].tree)
    gains_of_others = (
        advantage(one.value, level, goal)
        for one in others
        if not on_same_seed or one.seed == on_same_seed.seed
    )
    if close := [
        other + NEIGHBOUR_SDS * noise for other in gains_of_others if abs(other) < CLOSE_SDS * noise
    ]:
        weight += NEIGHBOUR_WEIGHT * len(close)
        gain = finite(gain - mean(close) * (NEIGHBOUR_WEIGHT * len(close) / weight))
    return Gain(gain, finite(noise * math.sqrt(1 + 1 / weight)), 1, len(old))


def _noise_ceiling(samples: Sequence[Sample]) -> float:
    """Return the most that the noise can be, given how close successive results are.

    It needs no repeated measurements, so it notices when the noise shrinks or a shared seed removes it.
    """
    if len(samples) < SCATTER_WINDOW:
        return math.inf
    differences = sorted(abs(difference(second.value, first.value)) for first, second in pairwise(samples))
    return SCATTER_MARGIN * differences[len(differences) // 2] or math.inf


def pair_up(
    new: list[Sample], old: list[Sample], same_seed: bool
) -> tuple[list[tuple[Sample, Sample]], Sample | None]:
    """Return the pairs among a candidate's samples and an incumbent's, and the last sample if it has no partner.

    A sample whose partner failed is passed over.
    """
    pairs, unpaired = [], None
    for sample in sorted(new + old, key=lambda one: one.serial):
        if unpaired and unpaired.tree != sample.tree and (unpaired.seed == sample.seed or not same_seed):
            pairs.append((unpaired, sample) if unpaired.tree == new[0].tree else (sample, unpaired))
            unpaired = None
        else:
            unpaired = sample
    return pairs, unpaired
