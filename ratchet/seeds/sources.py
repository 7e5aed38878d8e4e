"""Finds the files that a command may use, so that the seeds of a repository's other programs do not count."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import PurePosixPath

from ratchet.seeds import python, text
from ratchet.seeds.seed import COMMAND, Seed, key_of

_HINT = re.compile(
    rb"(?i)seed|rand|rng|pcg64|philox|mt19937|sfc64|xoshiro|twister|Arguments|SFT|XGB|LGBM|CatB"
)
_NOT_RUN = re.compile(r"(^|/)(tests?/|docs?/|\.\w|test_[^/]*$|(ratchet|pyproject)\.toml$)")
_WORD = re.compile(r"\w[\w./-]*")
_IMPORT = re.compile(r"(?m)^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*\)|[^#\n]*)")
_QUOTED = re.compile(r"""["']([^"'\n]+)["']""")


@dataclass(frozen=True)
class Source:
    """What is known of one file, or of a command."""

    seeds: Sequence[Seed]
    names: frozenset[str]  # that may be other files: paths, and modules with their ending
    takes_seed: bool  # it names RATCHET_SEED

    @classmethod
    def read(cls, path: str, content: bytes) -> "Source":
        find, code = python.find if path.endswith(".py") else text.find, content.decode(errors="replace")
        seeds = find(path, content) if _HINT.search(content) else ()
        return cls(seeds, frozenset(_names(path, code)), "RATCHET_SEED" in code)


@lru_cache(2**17)
def may_hold_seeds(path: str) -> bool:
    return path.endswith(".py") or any(
        kind.search(path) for kind in (text.CONFIG, text.SCRIPT, text.COMPILED)
    )


def in_use(
    command: str, paths: Collection[str], editable: Collection[str], read: Callable[[str], Source]
) -> dict[str, Source]:
    """Return the command, the editable files, and the files that those name, directly or through others."""
    by_name = defaultdict(list)
    for path in paths:
        if not _NOT_RUN.search(path) or os.path.basename(path) in command:
            for name in _names_of(path):
                by_name[name].append(path)
    found = {COMMAND: Source.read(COMMAND, command.encode())}
    found |= {path: read(path) for path in paths if path in editable and not _NOT_RUN.search(path)}
    waiting = list(found)
    while waiting:
        user = waiting.pop()
        for name in found[user].names & by_name.keys():
            near = [
                path for path in by_name[name] if path in (name, os.path.join(os.path.dirname(user), name))
            ]
            named = {path: read(path) for path in near or by_name[name] if path not in found}
            found |= named
            waiting += named
    return found


def seeds_of(sources: dict[str, Source]) -> list[Seed]:
    """List the seeds. Where the code takes RATCHET_SEED, a value of unknown origin is taken to be that."""
    seeded = any(source.takes_seed for source in sources.values())
    seeds = [seed for path in sorted(sources) for seed in sources[path].seeds if seed.hard or not seeded]
    settings = [seed for seed in seeds if seed.setting]
    return [
        _with_feeds(seed, settings) if seed.is_variable and seed.value is None else seed for seed in seeds
    ]


def _with_feeds(seed: Seed, settings: Sequence[Seed]) -> Seed:
    """Add the settings that a seed names. If it names none, it may read any."""
    words = re.findall(r"\w+", seed.formula.lower())
    return replace(seed, feeds=tuple([one for one in settings if key_of(one.receiver) in words] or settings))


def _names(path: str, code: str) -> Iterator[str]:
    """Python names other files in its imports and its strings. In anything else, each word may name one."""
    is_python, modules = path.endswith(".py"), []
    for package, names in _IMPORT.findall(code) if is_python else ():
        modules += [f"{package}.{name}" for name in re.findall(r"[\w.]+", names)]
    for word in _WORD.findall(" ".join(_QUOTED.findall(code)) if is_python else code):
        yield from (word, os.path.basename(word)) if "$" in code or "{" in code else (word,)
        modules += [word] if "." in word or not is_python else []
    for module in modules:
        parts = module.strip(".").split(".")
        yield from ("/".join(parts[:end]) + ".py" for end in range(1, min(len(parts), 9) + 1))


@lru_cache(2**17)
def _names_of(path: str) -> Sequence[str]:
    """List each end of the path. A package goes by its folder, and a file of settings also without its ending."""
    file = PurePosixPath(re.sub(r"/__(init|main)__\.py$", ".py", path))
    ends = ["/".join(file.parts[start:]) for start in range(len(file.parts))]
    return ends + [file.stem] * bool(text.CONFIG.search(path)) + ["make"] * (path == "Makefile")
