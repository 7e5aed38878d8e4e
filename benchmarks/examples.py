"""Simulated nights on a fixed set of examples, judged by ratchet's own head, prover and proofs.

An example is right when skill - difficulty + luck / 2 > 0. Skill starts at 0.5, and the other two are standard normal.
Each change redraws the luck, with a correlation of 0.9. One in ten raises the skill, and three in ten lower it.
"""

import argparse
import math
from functools import cache
from statistics import NormalDist, fmean, stdev

import numpy as np

from benchmarks.simulation import Machine, Night, ids_of
from ratchet.reading.examples import gather

WORLDS = {"large gains": 0.12, "small gains": 0.04, "no gains": 0.0}  # the mean of a real gain in skill
CHANGES, LOSS, CORRELATION = 100, 0.08, 0.9
REPORTED = 1_000_000  # the first seed of the nights that the manual reports. Tune on lower ones


class World:
    def __init__(self, gain: float, examples: int, seed: int) -> None:
        draw = np.random.default_rng(seed)
        kinds, sizes = draw.random(CHANGES + 1), draw.exponential(1, CHANGES + 1)
        self.effects = np.where(kinds < 0.1, gain * sizes, np.where(kinds < 0.4, -LOSS * sizes, 0.0))
        self.difficulty, self.draws = draw.normal(size=examples), draw.normal(size=(CHANGES + 1, examples))
        self.names, self.luck = tuple(map(str, range(examples))), cache(self._luck)

    def _luck(self, ids):
        if not ids:
            return self.draws[0]
        return CORRELATION * self.luck(ids[:-1]) + math.sqrt(1 - CORRELATION**2) * self.draws[ids[-1]]

    def skill(self, ids):
        return 0.5 + self.effects[list(ids)].sum()

    def right(self, ids):
        return (self.skill(ids) - self.difficulty + self.luck(ids) / 2 > 0).astype(float)

    def examples(self, ids):
        return gather(self.names, self.names, self.right(ids), (), "maximize")

    def outcome(self, ids, value):
        """Return the true gain and the headline in points, the useless changes, and whether the branch moved."""
        truth = NormalDist(0, math.sqrt(1.25)).cdf
        gains = truth(self.skill(ids)) - truth(0.5), value(ids) - value(())
        return *(100 * gain for gain in gains), sum(self.effects[list(ids)] <= 0), bool(ids)


def with_ratchet(world: World, seed: int):
    night = Night(Machine(lambda ids, *_: world.examples(ids)), seed, examples="examples.jsonl")
    for id in range(1, CHANGES + 1):
        night.attempt(id)
    return world.outcome(ids_of(night.finish().best), lambda ids: world.examples(ids).aside.mean)


def keep_if_better(world: World, seed: int):
    """It has all the examples to choose by."""
    ids = ()
    for id in range(1, CHANGES + 1):
        ids += (id,) * bool(world.right((*ids, id)).mean() > world.right(ids).mean())
    return world.outcome(ids, lambda ids: world.right(ids).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--examples", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=REPORTED)
    given = parser.parse_args()
    print("| world | rule | true gain | headline | useless changes | nights that move the branch |")
    print("|---|---|--:|--:|--:|--:|")
    for name, gain in WORLDS.items():
        for rule in (keep_if_better, with_ratchet):
            seeds = range(given.first_seed, given.first_seed + given.nights)
            nights = [rule(World(gain, given.examples, seed), seed) for seed in seeds]
            true, headline, useless, moved = (
                [float(one) for one in column] for column in zip(*nights, strict=True)
            )
            error = stdev(true) / math.sqrt(len(true))
            print(
                f"| {name} | {rule.__name__.replace('_', ' ')} | {fmean(true):.2f} ± {error:.2f} "
                f"| {fmean(headline):.2f} | {fmean(useless):.2f} | {fmean(moved):.1%} |"
            )


if __name__ == "__main__":
    main()
