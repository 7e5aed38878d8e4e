"""Compares two versions example by example. Another set of examples would give another gain, so that is a floor."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from ratchet.judge import Finding, Noise, Sample
from ratchet.judge.gains import gain_of, sign
from ratchet.judge.sequential import FULL_DF
from ratchet.proof.pairs import Gain, Pair, Pairs, size_in_words
from ratchet.records import Examples, Scores
from ratchet.text import counted

Part = Literal["shown", "aside", "all"]


class ExamplePairs(Pairs):
    """The same pairs, seen by the examples that the search is shown, or by those set aside."""

    def __init__(self, pairs: Pairs, part: Part) -> None:
        super().__init__(pairs.goal)
        self._pairs, self.made = pairs, pairs.made
        self._part: Part = part
        self._update_floor()

    @property
    def noise(self) -> Noise:
        return noise_on(self._pairs.noise, self.made[0][1], self._part)

    def add(self) -> bool:
        added = self._pairs.add()
        self._update_floor()
        return added

    def differences(self) -> list[float]:
        part = self._part
        return [gain_of(on(old, part).value, on(new, part).value, self.goal) for old, new in self.made]

    def gain(self, finding: Finding) -> Gain:
        before, after = map(examples_of, self.made[-1])
        moves = sign(self.goal) * (after.values - before.values)
        basis = f"{counted(len(moves), 'example')}: mended {np.sum(moves > 0)}, broke {np.sum(moves < 0)}"
        basis += f" on the last of {len(self.made)} seeds" if len(self.made) > 1 else ""
        return replace(super().gain(finding), words=size_in_words(finding.gain, finding.error, basis))

    def _update_floor(self) -> None:
        self.floor = math.hypot(self._pairs.floor, error_of_examples(self.made, self._part))


def examples_of(sample: Sample) -> Examples:
    assert sample.examples, "it was measured without examples"
    return sample.examples


def on(sample: Sample, part: Part) -> Sample:
    """Return a measurement with the value that a part of its examples gives."""
    return sample if part == "shown" else replace(sample, value=scores(sample, part).mean)


def noise_on(noise: Noise, sample: Sample, part: Part) -> Noise:
    """Scale the run's noise, which is that of the examples shown. The error's degrees of freedom are the groups'."""
    groups, shown = (len(scores(sample, one).sizes) for one in (part, "shown"))
    df = min(FULL_DF if noise.exact else noise.df, groups - 1)
    return replace(noise, sd=noise.sd * math.sqrt(max(shown / groups, 1)), df=df)


def error_of_examples(pairs: Sequence[Pair], part: Part) -> float:
    """Return the standard error that the choice of examples gives the gain, however many seeds are tried.

    What differs from seed to seed is taken out of it, since the scatter of the pairs has that already.
    """
    if not pairs:
        return 0.0
    sizes = scores(pairs[0][0], part).sizes
    gains = np.array([scores(after, part).sums - scores(before, part).sums for before, after in pairs])
    shares = (gains - np.outer(gains.sum(axis=1), sizes / sizes.sum())) / sizes.sum()
    of_seeds = shares.var(axis=0, ddof=1).sum() / len(pairs) if len(pairs) > 1 else 0.0
    variance = (np.square(shares.mean(axis=0)).sum() - of_seeds) * len(sizes) / (len(sizes) - 1)
    return math.sqrt(max(variance, 0.0))


def scores(sample: Sample, part: Part) -> Scores:
    shown, aside = examples_of(sample).shown, examples_of(sample).aside
    if part == "all":
        return Scores(np.concatenate((shown.sums, aside.sums)), np.concatenate((shown.sizes, aside.sizes)))
    return shown if part == "shown" else aside
