"""Decides for each seed of a tree whether it varies. Those that define the task are left alone."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ratchet.seeds.seed import Seed, key_of

SCORED = "`score` uses it too"
PICKS_ITEM = "it is used as an index or the like"
SHARED = "it varies wherever it does not define the task"


@dataclass(frozen=True)
class Plan:
    """The seeds of one tree, each with the reason why it is left as written, or "" if it varies."""

    reasons: Mapping[Seed, str]
    altered: Sequence[Seed] = ()  # the base's seeds of the task that have another value here

    @property
    def varied(self) -> list[Seed]:
        seeds = [seed for seed, reason in self.reasons.items() if not reason]
        values = frozenset(seed.value for seed in seeds if seed.value is not None)
        values |= {int(seed.formula) for seed in seeds if seed.formula.isdecimal()}
        return [replace(seed, beside=values) for seed in seeds]

    @property
    def out_of_reach(self) -> list[Seed]:
        """Return the seeds whose luck every measurement shares, although they do more than define the task."""
        covered = any(not seed.setting for seed in self.varied)
        return [
            seed
            for seed, reason in self.reasons.items()
            if reason and (reason == seed.obstacle or (seed.is_global and not covered))
        ]


def task_seeds(seeds: Sequence[Seed], of_score: Sequence[Seed]) -> dict[Seed, str]:
    """Return those of the base's seeds that the code shows to define the task, with the reason."""
    same = {(seed.receiver, seed.value) for seed in of_score if seed.value is not None}

    def scored(seed: Seed) -> bool:
        own_generator = not (seed.setting or seed.is_global)
        return seed in of_score or (own_generator and (seed.receiver, seed.value) in same)

    return {seed: seed.task or SCORED for seed in seeds if seed.task or scored(seed)}


def plan(seeds: Sequence[Seed], task: Mapping[Seed, str]) -> Plan:
    """Leave alone what corresponds to the base's seeds of the task. All else varies, a candidate's own seeds too."""
    again = {old: list(_again(old, seeds)) for old in task}
    left = {seed: task[old] for old, found in again.items() for seed in found}
    altered = [old for old, found in again.items() if found and all(_differs(old, seed) for seed in found)]
    read = {seed.value for seed in left if seed.is_variable}  # with None, any setting may reach the task
    shared = {seed: SHARED for seed in seeds if seed.setting and read & {None, seed.value}}
    reasons = {seed: PICKS_ITEM if seed.picks_item else seed.obstacle for seed in seeds}
    return Plan(reasons | shared | left, altered)


def _differs(old: Seed, new: Seed) -> bool:
    """Check whether a seed has another value than in the base, or one that cannot be shown to be the same."""
    if old.formula != new.formula:
        return _spelled_out(old) != _spelled_out(new)
    before, after = (Counter((one.value, one.overrides) for one in seed.feeds) for seed in (old, new))
    if before and after and len({value for value, _ in before + after}) == 1:
        return False
    lost, gained = before - after, after - before
    # A default that only comes or goes, such as a new helper's, is not the one that the task reads.
    return bool(lost and (gained or not after)) or any(overrides for _, overrides in lost + gained)


def _spelled_out(seed: Seed) -> str:
    """Return the seed's formula, with the values of the settings in place of their keys."""

    def values(word: re.Match[str]) -> str:
        found = {str(one.value) for one in seed.feeds if key_of(one.receiver) == word[0]}
        return "|".join(sorted(found)) or word[0]

    return re.sub(r"\w+", values, seed.formula) if seed.value is None else str(seed.value)


def _again(old: Seed, seeds: Sequence[Seed]) -> Iterator[Seed]:
    """Find a seed of the base in another tree, where it may have been moved, renamed or given a name."""
    alike = [seed for seed in seeds if (seed.receiver, seed.setting) == (old.receiver, old.setting)]
    tests: tuple[Callable[[Seed], bool], ...] = (
        lambda seed: seed == old,
        lambda seed: (seed.path, seed.statement, seed.text) == (old.path, old.statement, old.text),
        lambda seed: (seed.formula, seed.task) == (old.formula, old.task),
        lambda seed: (seed.value, seed.task) == (old.value, old.task),
        lambda seed: bool(old.task) and seed.task == old.task,
        lambda seed: seed.value == old.value,
    )
    yield from next(filter(None, (list(filter(test, alike)) for test in tests)), ())
