"""Decides for each seed of a tree whether it varies. Those that define the task are left alone."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from ratchet.seeds import python, text
from ratchet.seeds.seed import COMMAND, Seed

SCORED = "`score` uses it too"
SHARED = "it varies wherever it does not define the task"
_HINT = re.compile(
    rb"(?i)seed|rand|rng|pcg64|philox|mt19937|sfc64|xoshiro|twister|Arguments|SFT|XGB|LGBM|CatB"
)
_NOT_RUN = re.compile(r"(^|/)(tests?/|docs?/|\.\w|test_[^/]*$|(ratchet|pyproject)\.toml$)")


@dataclass(frozen=True)
class Source:
    """What is known of one file, or of a command."""

    seeds: Sequence[Seed]
    words: frozenset[str]  # by which it may name other files

    @classmethod
    def read(cls, path: str, content: bytes) -> "Source":
        find = python.find if path.endswith(".py") else text.find
        words = frozenset(re.findall(r"\w+", content.decode(errors="replace")))
        return cls(find(path, content) if _HINT.search(content) else (), words)


@dataclass(frozen=True)
class Plan:
    """The seeds of one tree, each with the reason why it is left as written, or "" if it varies."""

    reasons: Mapping[Seed, str]

    @property
    def varied(self) -> list[Seed]:
        return [seed for seed, reason in self.reasons.items() if not reason]

    @property
    def out_of_reach(self) -> list[Seed]:
        """Return the seeds whose luck every measurement shares, although they do more than define the task."""
        covered = any(not seed.setting for seed in self.varied)
        return [
            seed
            for seed, reason in self.reasons.items()
            if reason and (reason == seed.obstacle or (seed.is_global and not covered))
        ]


def may_hold_seeds(path: str) -> bool:
    return path.endswith(".py") or any(
        kind.search(path) for kind in (text.CONFIG, text.SCRIPT, text.COMPILED)
    )


def in_use(
    command: str, paths: Collection[str], editable: Collection[str], read: Callable[[str], Source]
) -> dict[str, Source]:
    """Return the command, the editable files, and the files that those name, directly or through others."""
    by_word = defaultdict(list)
    for path in paths:
        file = PurePosixPath(path)
        name = (
            file.parent.name
            if file.stem in ("__init__", "__main__")
            else file.stem.replace("Makefile", "make")
        )
        if not _NOT_RUN.search(path) or file.name in command:
            by_word[max(re.findall(r"\w+", name), key=len, default="")].append(path)
    found = {COMMAND: Source.read(COMMAND, command.encode())}
    found |= {path: read(path) for path in paths if path in editable and not _NOT_RUN.search(path)}
    waiting = list(found.values())
    while waiting:
        for word in waiting.pop().words & by_word.keys():
            named = {path: read(path) for path in by_word.pop(word) if path not in found}
            found |= named
            waiting += named.values()
    return found


def seeds_of(sources: Mapping[str, Source]) -> list[Seed]:
    """List the seeds. Where the code takes RATCHET_SEED, a value of unknown origin is taken to be that."""
    seeded = any("RATCHET_SEED" in source.words for source in sources.values())
    return [seed for path in sorted(sources) for seed in sources[path].seeds if seed.hard or not seeded]


def task_seeds(seeds: Sequence[Seed], of_score: Sequence[Seed]) -> dict[Seed, str]:
    """Return those of the base's seeds that the code shows to define the task, with the reason."""
    same = {(seed.receiver, seed.value) for seed in of_score if seed.value is not None}

    def scored(seed: Seed) -> bool:
        own_generator = not (seed.setting or seed.is_global)
        return seed in of_score or (own_generator and (seed.receiver, seed.value) in same)

    return {seed: seed.task or SCORED for seed in seeds if seed.task or scored(seed)}


def plan(seeds: Sequence[Seed], task: Mapping[Seed, str]) -> Plan:
    """Leave alone what corresponds to the base's seeds of the task. All else varies, a candidate's own seeds too."""
    left = {seed: reason for old, reason in task.items() for seed in _again(old, seeds)}
    read = {seed.value for seed in left if seed.is_variable}  # with None, any setting may reach the task
    shared = {seed: SHARED for seed in seeds if seed.setting and read & {None, seed.value}}
    return Plan({seed: left.get(seed) or shared.get(seed) or seed.obstacle for seed in seeds})


def _again(old: Seed, seeds: Sequence[Seed]) -> Iterator[Seed]:
    """Find a seed of the base in another tree, where it may have been moved, renamed or given a name."""
    alike = [seed for seed in seeds if (seed.receiver, seed.setting) == (old.receiver, old.setting)]
    tests: tuple[Callable[[Seed], bool], ...] = (
        lambda seed: seed == old,
        lambda seed: (seed.path, seed.statement, seed.text) == (old.path, old.statement, old.text),
        lambda seed: (seed.value, seed.task) == (old.value, old.task),
        lambda seed: bool(old.task) and seed.task == old.task,
        lambda seed: seed.value == old.value,
    )
    yield from next(filter(None, (list(filter(test, alike)) for test in tests)), ())
