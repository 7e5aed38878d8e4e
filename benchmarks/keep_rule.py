"""Simulated nights of ratchet's own head and prover, beside the usual keep-if-better rule. It counts changes.

    python -m benchmarks.keep_rule [--share SHARE] [--part progress|idle|luck] [--effects FILE] [--first SEED]

FILE has true gains, one a line: eight estimates for each experiment of a log, in the log's order.
Without it the gains are synthetic. Everything is seeded. Exits 1 when a target is missed.
"""

import argparse
import math
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, repeat
from pathlib import Path
from statistics import fmean

from benchmarks.simulation import Ids, Machine, Night, ids_of

ESTIMATES, OPENING = 8, 13  # lines for each experiment; experiments before the plateau
NIGHTS = 800
SD = 0.001
SHRINKING = 0.02
DEAR, FIVE_PAIRS, CHEAP = 300.0, 4.0, 0.1  # seconds for an evaluation

Line = tuple[str, bool]  # what to print, and whether its target is met


@dataclass(frozen=True)
class World:
    order: str = "useless"  # or "logged", "plateau", "any"
    sd: float = SD
    heavy_tails: bool = False
    grain: float = 0.0  # values are rounded to a multiple of this
    fixed_by_seed: float = 0.0  # the share of the noise's variance that is the same for all trees on one seed
    shrinks_by: float = 1.0  # the noise falls by this factor over the first SHRINKING of true gain
    loudness: Callable[[int], float] = lambda evaluation: 1.0  # times `sd`
    drift: Callable[[int], float] = lambda evaluation: 0.0  # in sds
    slots: tuple[float, ...] = (0.0,)  # each one's offset in sds
    seconds: float = DEAR
    budget: float = 100


class Simulated:
    """The changes of one night, and the machine that measures them. Higher is better."""

    def __init__(self, world: World, seed: int, effects: Iterator[float]) -> None:
        self.world, self.seed, self.repeats = world, seed, Counter[Ids]()
        self.proposals, self.effects, self.evaluations = effects, [0.0], 0

    def truth(self, ids: Ids) -> float:
        return sum(self.effects[id] for id in ids)

    def evaluate(self, ids: Ids, seed: int, slot: int) -> float:
        # A change meets the same luck under both rules, which makes their ratio more precise.
        self.repeats[ids[-1:]] += 1
        draws = random.Random(hash((self.seed, ids[-1:], self.repeats[ids[-1:]])))
        world, luck, truth = self.world, draws.gauss(), self.truth(ids)
        if share := world.fixed_by_seed:
            shared = random.Random(hash((self.seed, seed))).gauss()
            luck = math.sqrt(share) * shared + math.sqrt(1 - share) * luck
        if world.heavy_tails:  # Student's t with 3 df, scaled to sd 1
            luck /= math.sqrt(draws.gammavariate(1.5, 2))
        self.evaluations += 1
        luck *= world.loudness(self.evaluations) / world.shrinks_by ** min(max(truth / SHRINKING, 0), 1)
        value = truth + world.sd * (luck + world.drift(self.evaluations) + world.slots[slot])
        return round(value / world.grain) * world.grain if world.grain else value

    def ratchet(self) -> "Simulated":
        machine = Machine(self.evaluate, self.world.seconds, len(self.world.slots))
        self.night = night = Night(machine, self.seed, self.world.budget)
        while night.goes_on and (id := self._propose()):
            night.attempt(id)
        self.head = ids_of(night.head.version)
        self.branch = ids_of(night.finish().best)
        return self

    def usual(self) -> "Simulated":
        self.branch, record = (), self.evaluate((), 0, 0)
        while self.evaluations < self.world.budget and (id := self._propose()):
            if (value := self.evaluate((*self.branch, id), id, id % len(self.world.slots))) > record:
                self.branch, record = (*self.branch, id), value
        return self

    def _propose(self) -> int | None:
        if (effect := next(self.proposals, None)) is None:
            return None
        self.effects.append(effect)
        return len(self.effects) - 1


def synthetic_effects() -> list[float]:
    """A few early wins, then mostly small losses with a long bad tail and the odd small win."""
    draw = random.Random(0)
    opening = [0.01, 0.005, 0.003, *(draw.gauss(0.0004, 0.0006) for _ in range(OPENING - 3))]
    plateau = [
        draw.gauss(-0.0002, 0.0004) if draw.random() < 0.65 else -draw.lognormvariate(-6.0, 1.0)
        for _ in range(112)
    ]
    return [draw.gauss(centre, 0.00025) for centre in opening + plateau for _ in range(ESTIMATES)]


def read_effects(path: Path) -> list[float]:
    lines = path.read_text(encoding="utf-8").splitlines()
    effects = [float(line) for line in lines if line.strip() and not line.startswith("#")]
    if len(effects) <= ESTIMATES * OPENING:
        raise ValueError(f"it needs more than {ESTIMATES * OPENING} numbers")
    return effects


def proposals(effects: Sequence[float], order: str, seed: int) -> Iterator[float]:
    if order == "useless":
        return repeat(0.0)
    draw = random.Random(f"effects {seed}")
    opening = range(OPENING if order == "logged" else 0)
    pool = effects if order == "any" else effects[ESTIMATES * OPENING :]
    first = [effects[index * ESTIMATES + draw.randrange(ESTIMATES)] for index in opening]
    return chain(first, (draw.choice(pool) for _ in count()))


def play(world: World, seeds: range, effects: Callable[[int], Iterator[float]]) -> list[list[Simulated]]:
    """The same proposals under ratchet's rule, then under the usual one."""
    return [
        [rule(Simulated(world, n, effects(n))) for n in seeds]
        for rule in (Simulated.ratchet, Simulated.usual)
    ]


def kept_of_100(nights: Sequence[Simulated], *, real: bool) -> float:
    """How many of 100 real gains, or of 100 changes that are no better, are on the branch."""
    kept = sum((night.effects[id] > 0) == real for night in nights for id in night.branch)
    return 100 * kept / sum((effect > 0) == real for night in nights for effect in night.effects[1:])


def every_tenth(seed: int) -> Iterator[float]:
    return (6 * SD * (at % 10 == 9) for at in range(60))


# Each world, and the least progress on the branch as a ratio to the usual rule's.
WORLDS = {
    "logged order, 0.0003": (World("logged", 0.0003), 0.96),
    "logged order, 0.001": (World("logged", 0.001), 0.96),
    "logged order, 0.003 to 0.0003": (World("logged", 0.003, shrinks_by=10), 0.96),
    "plateau, 0.0003": (World("plateau", 0.0003), 0.85),
    "any order, 0.0003": (World("any", 0.0003), 0.85),
    "any order, 0.001": (World("any", 0.001), 0.85),
    "any order, 0.003": (World("any", 0.003), 0.85),
    "any order, 0.001, heavy tails": (World("any", 0.001, heavy_tails=True), 0.85),
    "any order, 0.003, seed fixes 90%": (World("any", 0.003, fixed_by_seed=0.9), 0.85),
}
MACHINES = {
    "steady": World(),
    "heavy tails": World(heavy_tails=True),
    "slowing by 5 sd per 100": World(drift=lambda at: -0.05 * at),
    "speeding up by 5 sd per 100": World(drift=lambda at: 0.05 * at),
    "suddenly 20 sd slower": World(drift=lambda at: -20.0 * (at > 20)),
    "suddenly 20 sd faster": World(drift=lambda at: 20.0 * (at > 20)),
    "the noise triples": World(loudness=lambda at: 3.0 if at > 20 else 1.0),
    "slots 0, -20 and +5 sd": World(slots=(0, -20, 5)),
    "rounded to 2 sd": World(grain=2 * SD),
    "seed fixes 90% of the noise": World(fixed_by_seed=0.9),
}
COSTS = {"dear": DEAR, "5 pairs": FIVE_PAIRS, "cheap": CHEAP}


def progress(effects: Sequence[float], seeds: range, slack: float) -> Iterator[Line]:
    yield (
        f"{'progress against the usual rule':36}branch (target)  head   no better, of 100 (usual rule)",
        True,
    )
    for name, (world, least) in WORLDS.items():
        ours, usual = play(world, seeds, lambda seed, order=world.order: proposals(effects, order, seed))
        theirs = fmean(night.truth(night.branch) for night in usual)
        branch = fmean(night.truth(night.branch) for night in ours) / theirs
        head = fmean(night.truth(night.head) for night in ours) / theirs
        wrong = f"{kept_of_100(ours, real=False):.1f} ({kept_of_100(usual, real=False):.1f})"
        yield f"{name:36}{branch:.3f} ({least})     {head:.3f}  {wrong}", branch >= least - 0.02 * slack


def idle(seeds: range, slack: float) -> Iterator[Line]:
    yield "\nevery tenth of 60 changes gains 6 sd. Kept of 100: real / idle (usual rule's idle)", True
    for (name, world), cost in ((machine, cost) for machine in MACHINES.items() for cost in COSTS):
        some = seeds if name == "steady" and cost == "dear" else seeds[: math.ceil(len(seeds) / 8)]
        ours, usual = play(replace(world, seconds=COSTS[cost], budget=math.inf), some, every_tenth)
        real, wrong = kept_of_100(ours, real=True), kept_of_100(ours, real=False)
        met = name != "steady" or (real >= 95 and wrong <= (1 if cost == "cheap" else 5) + slack)
        yield f"{name:30}{cost:9}{real:5.1f} / {wrong:4.1f} ({kept_of_100(usual, real=False):.1f})", met


def luck(seeds: range, slack: float) -> Iterator[Line]:
    yield "\nnights of 100 evaluations with no real gain that move the branch (target 5% where steady)", True
    for name, world in MACHINES.items():
        some = seeds if name == "steady" else seeds[: math.ceil(len(seeds) / 4)]
        moved = {
            cost: 100
            * fmean(
                bool(Simulated(replace(world, seconds=seconds), n, repeat(0.0)).ratchet().branch)
                for n in some
            )
            for cost, seconds in COSTS.items()
        }
        cells = "  ".join(f"{cost} {share:4.1f}%" for cost, share in moved.items())
        yield f"{name:30}{cells}", name != "steady" or max(moved.values()) <= 5 + slack
    for name, effect, target in (("discard", -1.0, 1), ("keep", 1e-9, 2)):
        night = Simulated(World(sd=0.0), 0, iter([effect])).ratchet()
        cost = night.evaluations - 2
        met = (cost, bool(night.branch)) == (target, effect > 0)
        yield f"exact metric, evaluations for a {name}: {cost} (target {target})", met


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--share", type=float, default=1.0, help="run this share of the nights, with wider margins"
    )
    parser.add_argument("--part", choices=("progress", "idle", "luck"), help="run only one of the tables")
    parser.add_argument("--effects", type=Path, metavar="FILE")
    parser.add_argument("--first", type=int, default=0, help="the rule was tuned on 100000 and up")
    options = parser.parse_args(arguments)
    if not 0 < options.share <= 1:
        parser.error("--share must be above 0 and at most 1")
    try:
        effects = read_effects(options.effects) if options.effects else synthetic_effects()
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {options.effects}: {error}")
    seeds = range(options.first, options.first + math.ceil(options.share * NIGHTS))
    slack, missed = math.sqrt(1 / options.share) - 1, False  # by which the sampling error has grown
    parts = {
        "progress": progress(effects, seeds, slack),
        "idle": idle(seeds, slack),
        "luck": luck(seeds, slack),
    }
    for text, met in parts[options.part] if options.part else chain(*parts.values()):
        print(text if met else f"{text}  MISSED", flush=True)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
