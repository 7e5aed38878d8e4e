"""Simulated nights that drive ratchet's own judge, beside the usual keep-if-better rule.

    python -m benchmarks.keep_rule [--quick | --share SHARE] [--part progress|luck] [--effects FILE]

FILE has true gains, one a line: eight estimates for each experiment of a log, in the log's order.
Without it the gains are synthetic.
Everything is seeded. Exits 1 when a target is missed.
"""

import argparse
import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, repeat
from pathlib import Path
from statistics import fmean

from ratchet.judge import Action, Evidence, ProofSchedule, Rule, Verdict
from ratchet.judge.fresh import least_pairs
from ratchet.judge.rule import CHEAP_MAX_PAIRS, MAX_PAIRS, compare

ESTIMATES, OPENING = 8, 13  # lines for each experiment; experiments before the plateau
NIGHTS = {100: 800, 300: 300}  # for each budget of evaluations
MORE_NIGHTS = {("any order, 0.003", 100): 4000, ("any order, 0.003", 300): 1500}  # the noisiest world
QUICK_SHARE = 0.025  # of the nights
SD = 0.001
SHRINKING = 0.02

Line = tuple[str, bool]  # what to print, and whether its target is met


@dataclass(frozen=True)
class World:
    order: str = "useless"  # or "logged", "plateau", "any"
    sd: float = SD
    heavy_tails: bool = False
    grain: float = 0.0  # values are rounded to a multiple of this
    seeded: bool = True
    fixed_by_seed: float = 0.0  # the share of the noise's variance that is the same for all trees on one seed
    shrinks_by: float = 1.0  # the noise falls by this factor over the first SHRINKING of true gain
    candidate_noise: tuple[float, ...] = (1.0,)  # times `sd`, taken in turn
    drift: Callable[[int], float] = lambda evaluation: 0.0  # in sds
    slots: tuple[float, ...] = (0.0,)  # each one's offset in sds
    cheap: bool = False
    budget: int = 100


@dataclass(frozen=True)
class Tree:
    name: str
    truth: float
    noise: float
    luck: float  # what every measurement replays when the seed is ignored


class Night:
    """One run on a simulated machine, driven as the daemon drives it. Higher is better."""

    def __init__(self, world: World, seed: int, budget: float = math.inf) -> None:
        self.world, self.budget, self.random = world, budget, random.Random(f"noise {seed}")
        self.evidence, self.spent, self.tried, self.names = Evidence("maximize"), 0, 0, count()
        self.base = self.best = Tree("base", 0.0, 1.0, self.random.gauss())
        self.keeps: list[float] = []
        self.claimed = 0.0  # the gain that the keeps report
        self.near_misses: list[tuple[float, float]] = []  # true and apparent gain
        self.guess, self.proved_at = self.best, 0
        self.verifying_pairs = 2
        self.seeds: list[float] = []  # each one's luck

    def candidate(self, effect: float, parent: Tree) -> Tree:
        noise = self.world.candidate_noise[self.tried % len(self.world.candidate_noise)]
        return Tree(str(next(self.names)), parent.truth + effect, noise, self.random.gauss())

    def new_seed(self) -> int:
        self.seeds.append(self.random.gauss())
        return len(self.seeds) - 1

    def evaluate(self, tree: Tree, slot: int = 0, seed: int | None = None) -> float:
        world, luck = self.world, self.random.gauss() if self.world.seeded else tree.luck
        if share := world.fixed_by_seed:
            seeds_luck = self.seeds[self.new_seed() if seed is None else seed]
            luck = math.sqrt(share) * seeds_luck + math.sqrt(1 - share) * luck
        if world.heavy_tails:  # Student's t with 3 df, scaled to sd 1
            luck /= math.sqrt(self.random.gammavariate(1.5, 2))
        luck /= world.shrinks_by ** min(max(tree.truth / SHRINKING, 0), 1)
        self.spent += 1
        value = tree.truth + world.sd * (luck * tree.noise + world.drift(self.spent) + world.slots[slot])
        return round(value / world.grain) * world.grain if world.grain else value

    def measure(self, tree: Tree, slot: int, seed: int | None = None) -> None:
        seed = self.new_seed() if seed is None else seed
        self.evidence.add(tree.name, str(slot), self.evaluate(tree, slot, seed), seed)

    def start(self) -> "Night":
        for slot in range(len(self.world.slots)):
            while self.evidence.baseline_needs_more("base", str(slot)):
                self.measure(self.base, slot)
        return self

    def schedule(self) -> ProofSchedule:
        cheap, gains = self.world.cheap, [gain for _, gain in self.near_misses]
        pairs = CHEAP_MAX_PAIRS if cheap else MAX_PAIRS
        tries, left = self.tried - self.proved_at, self.budget - self.spent
        return ProofSchedule(cheap, pairs, gains, self.evidence.noise, tries, self.proved_at > 0, left)

    def compare(self, tree: Tree, incumbent: Tree, rule: Rule) -> Verdict:
        slot = self.tried % len(self.world.slots)
        while rule.starts_with_first_look and self.schedule().may_check_drift:
            if not self.evidence.drift_check_due(incumbent.name, str(slot)):
                break
            self.measure(incumbent, slot)
        since = self.evidence.last_serial
        while True:
            verdict = self.evidence.judge(tree.name, incumbent.name, str(slot), rule, since)
            if verdict.action in (Action.KEEP, Action.DISCARD) or self.spent >= self.budget:
                return verdict
            self.measure(
                tree if verdict.action is Action.MEASURE_CANDIDATE else incumbent, slot, verdict.seed
            )

    def trial(self, effect: float) -> Verdict:
        """Try a candidate on the best guess, or on the best where measuring is cheap."""
        parent = self.best if self.world.cheap else self.guess
        tree = self.candidate(effect, parent)
        verdict = self.compare(tree, parent, self.schedule().rule(on_guess=parent is not self.best))
        self.tried += 1
        if verdict.action is Action.KEEP:
            self.keep(tree, verdict)
        elif verdict.promising and verdict.gain:
            self.near_misses.append((effect, verdict.gain.amount))
            self.guess = tree
        return verdict

    def prove_near_misses(self) -> None:
        effect = sum(effect for effect, _ in self.near_misses)
        tree = self.candidate(effect, self.best) if self.world.cheap else self.guess
        verdict, self.proved_at = self.compare(tree, self.best, self.schedule().rule(bundle=True)), self.tried
        if verdict.action is Action.KEEP:
            self.keep(tree, verdict)
        if self.world.cheap or not verdict.promising:
            self.near_misses, self.guess = [], self.best

    def keep(self, tree: Tree, verdict: Verdict | None = None) -> None:
        self.claimed += verdict.gain.amount if verdict and verdict.gain else 0.0
        self.keeps.append(tree.truth - self.best.truth)
        self.best = self.guess = tree
        self.proved_at = self.tried

    def run(self, effects: Iterator[float]) -> "Night":
        whole = self.budget
        self.start()
        while True:
            waiting = 0.0 if self.world.cheap else sum(gain for _, gain in self.near_misses)
            self.verifying_pairs = least_pairs(self.claimed + waiting, self.evidence.noise)
            self.budget = whole - 2 * self.verifying_pairs
            if self.spent >= self.budget:
                break
            if self.schedule().bundle_due:
                self.prove_near_misses()
            else:
                self.trial(next(effects))
        return self

    def run_usual(self, effects: Iterator[float]) -> "Night":
        record = start = self.evaluate(self.base)
        while self.spent < self.budget:
            tree = self.candidate(next(effects), self.best)
            if (value := self.evaluate(tree, self.tried % len(self.world.slots))) > record:
                record = value
                self.keep(tree)
            self.tried += 1
        self.claimed = record - start
        return self

    def reported_error(self) -> float:
        pairs = [(self.evaluate(self.best), self.evaluate(self.base)) for _ in range(self.verifying_pairs)]
        gain = compare(*zip(*pairs, strict=True), self.evidence.noise, "maximize")
        return (gain.amount - self.best.truth) / self.world.sd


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


def play(world: World, effects: Sequence[float], nights: int) -> Iterator[list[Night]]:
    """The same proposals under ratchet's rule, then under the usual one."""
    for run in (Night.run, Night.run_usual):
        yield [run(Night(world, n, world.budget), proposals(effects, world.order, n)) for n in range(nights)]


def progress(nights: Sequence[Night]) -> float:
    return fmean(night.best.truth for night in nights)


def no_better(nights: Sequence[Night]) -> float:
    """The percentage of keeps that are truly no better."""
    return 100 * fmean([effect <= 0 for night in nights for effect in night.keeps] or [0])


def keep_rate(nights: Sequence[Night]) -> float:
    return 100 * sum(len(night.keeps) for night in nights) / sum(night.tried for night in nights)


def power(world: World, effect: float, nights: int, after: Sequence[int] = (0, 5, 30)) -> float:
    """How often in 100 a real gain is kept, when it follows some number of useless candidates."""
    kept = 0
    for seed in range(nights):
        night = Night(world, seed).start()
        for _ in range(after[seed % len(after)]):
            night.trial(0.0)
        night.trial(effect)
        if night.near_misses:
            night.prove_near_misses()
        kept += night.best.truth > 0
    return 100 * kept / nights


WORLDS = {
    "logged order, 0.0003": World("logged", 0.0003),
    "logged order, 0.001": World("logged", 0.001),
    "plateau, 0.0003": World("plateau", 0.0003),
    "any order, 0.0003": World("any", 0.0003),
    "any order, 0.001": World("any", 0.001),
    "any order, 0.003": World("any", 0.003),
    "any order, 0.001, heavy tails": World("any", 0.001, heavy_tails=True),
    "any order, 0.003, seed fixes 90%": World("any", 0.003, fixed_by_seed=0.9),
    "logged order, 0.003 to 0.0003": World("logged", 0.003, shrinks_by=10),
}
LEAST_PROGRESS = 0.93  # in every world, as a ratio to the usual rule's
# For each budget and world, the most percentage of keeps that are truly no better.
NO_BETTER = {100: [1, 2, 3, 2, 7, 19, 5, 19, 2], 300: [1, 3, 2, 1, 3, 11, 2, 11, 3]}
# Each world, and the fewest keeps per 100 gains of 8 sd. With None, the world is only reported.
HARD_WORLDS = {
    "steady machine": (World(), 99),
    "steady, 300 evaluations": (World(budget=300), 99),
    "heavy tails": (World(heavy_tails=True), 95),
    "slowing by 5 sd per 100": (World(drift=lambda at: -0.05 * at), 95),
    "speeding up by 5 sd per 100": (World(drift=lambda at: 0.05 * at), 95),
    "suddenly 20 sd slower": (World(drift=lambda at: -20.0 * (at > 20)), 95),
    "suddenly 20 sd faster": (World(drift=lambda at: 20.0 * (at > 20)), 95),
    "suddenly 3 sd faster": (World(drift=lambda at: 3.0 * (at > 20)), 95),
    "slots 0, -20 and +5 sd": (World(slots=(0, -20, 5)), 95),
    "rounded to 2 sd": (World(grain=2 * SD), 95),
    "rounded to 4 sd": (World(grain=4 * SD), 95),
    "candidates 10x quieter": (World(candidate_noise=(0.1,)), 95),
    "candidates 5x noisier": (World(candidate_noise=(5,)), None),
    "one in four 5x noisier": (World(candidate_noise=(1, 1, 1, 5)), None),
    "seed fixes 90% of the noise": (World(fixed_by_seed=0.9), 99),
    "seed ignored": (World(seeded=False), None),
    "cheap evaluations": (World(cheap=True, budget=400), 99),
}


def margin(share: float) -> float:
    """How many times the full benchmark's sampling error a `share` of its nights has."""
    return math.sqrt(1 / share)


def table(effects: Sequence[float], share: float) -> Iterator[Line]:
    yield "progress against the usual rule / keeps that are no better", True
    yield f"{'world, noise sd':32}{'budget':>6}{'usual':>11}{'ratchet':>15}{'target':>13}", True
    errors, usual_errors = [], []
    for budget, cells in NO_BETTER.items():
        for (name, world), most in zip(WORLDS.items(), cells, strict=True):
            nights = math.ceil(share * MORE_NIGHTS.get((name, budget), NIGHTS[budget]))
            ours, usual = play(replace(world, budget=budget), effects, nights)
            ratio, wrong = progress(ours) / progress(usual), no_better(ours)
            errors += [night.reported_error() for night in ours]
            usual_errors += [(night.claimed - night.best.truth) / world.sd for night in usual]
            figures = f"1 / {no_better(usual):2.0f}%  {ratio:.3f} / {wrong:4.1f}%   {LEAST_PROGRESS:.2f} / {most:2}%"
            met = ratio >= LEAST_PROGRESS - 0.03 * (margin(share) - 1) and wrong <= most + 2 * margin(share)
            yield f"{name:32}{budget:6}    {figures}", met
    bias = f"{fmean(errors):+.3f} sd (target within 0.15; usual rule {fmean(usual_errors):+.2f})"
    yield f"bias of the reported gain: {bias}", abs(fmean(errors)) <= 0.15


def hard_worlds(share: float) -> Iterator[Line]:
    yield f"\n{'keeps per 100':32}{'useless (usual rule; target 1)':32}of 8 sd (target)", True
    slack = margin(share) - 1
    for name, (world, least) in HARD_WORLDS.items():
        false, usual = map(keep_rate, play(world, (), math.ceil(share * 400)))
        true = power(world, 8 * SD, math.ceil(share * 1000))
        met = least is None or (false <= 1 + 0.15 * slack and true >= least - 1.5 * slack)
        yield f"{name:32}{f'{false:.2f} ({usual:.1f})':32}{true:.1f} ({least or 'only reported'})", met


def single_cases(share: float) -> Iterator[Line]:
    first = power(World(), 8 * SD, math.ceil(share * 4000), after=(0,))
    yield f"\n8 sd as the first candidate, kept in 100: {first:.1f} (target 99)", first >= 100 - margin(share)
    worlds = (World(sd=0.13, candidate_noise=(0.0,), cheap=cheap) for cheap in (True, False))
    cheap, dear = (power(world, 0.14, math.ceil(share * 600), after=(0,)) for world in worlds)
    yield f"a steady 1.08 sd, kept in 100: {cheap:.0f} when cheap (target 75), else {dear:.0f}", cheap >= 75
    night = Night(World(sd=0.0), 0).start()
    for name, effect, action, target in (
        ("discard", -1.0, Action.DISCARD, 1),
        ("keep", 1e-9, Action.KEEP, 2),
    ):
        before, verdict = night.spent, night.trial(effect)
        met = verdict.action is action and night.spent - before == target
        yield f"exact metric, evaluations for a {name}: {night.spent - before} (target {target})", met


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="fewer nights, with wider margins")
    parser.add_argument("--share", type=float, default=1.0, help="run this share of the nights")
    parser.add_argument("--part", choices=("progress", "luck"), help="run only one of the two tables")
    parser.add_argument("--effects", type=Path, metavar="FILE")
    options = parser.parse_args(arguments)
    if not 0 < options.share <= 1:
        parser.error("--share must be above 0 and at most 1")
    try:
        effects = read_effects(options.effects) if options.effects else synthetic_effects()
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {options.effects}: {error}")
    share, missed = QUICK_SHARE if options.quick else options.share, False
    parts = {"progress": table(effects, share), "luck": chain(hard_worlds(share), single_cases(share))}
    for text, met in parts[options.part] if options.part else chain(*parts.values()):
        print(text if met else f"{text}  MISSED", flush=True)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
