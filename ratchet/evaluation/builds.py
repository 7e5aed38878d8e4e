"""Caches what `build` made for the latest trees of one slot, in a folder that candidates cannot reach."""

import itertools
import re
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from ratchet.evaluation.sandboxed_copy import SandboxedCopy
from ratchet.repo.copy import Survey
from ratchet.repo.files import Entry, Listing, below, empty, walk
from ratchet.repo.history import GIT

_TREES_CACHED = 3  # the candidate, the best so far, and one older tree that is compared with them
_MAKEFILE = re.compile(r"(^|/)(GNU)?[Mm]akefile[^/]*$|\.mk$")
_TICK = 0.02  # the clock that dates files may be this far behind


@dataclass(frozen=True)
class Built:
    """Lists the files of a built tree.

    The sources keep the dates that the build saw, so that `cargo run` or `make bench` builds nothing again.
    """

    sources: Listing = field(default_factory=dict)
    outputs: Listing = field(default_factory=dict)
    survey: Survey = field(default_factory=Survey)  # what the build changed in the copy


class BuildCache:
    """Lets a slot build each tree once, and start each build from the `cache` folders of the last one."""

    def __init__(self, folder: Path) -> None:
        self._folder = empty(folder)
        self._names = itertools.count()
        self._built: dict[str, Built] = {}
        self._last = Built()

    def find(self, tree: str) -> Built | None:
        """Returns the tree's build if it is cached, and marks it as the most recently used."""
        if tree in self._built:
            self._built[tree] = self._built.pop(tree)
        return self._built.get(tree)

    def starting_point(self, sources: Listing, cache: tuple[str, ...]) -> Built:
        """Lists the files that a build starts with: the sources, and the last build's outputs under `cache`.

        Sources that differ from the last build's are dated later than those outputs, even in whole seconds.
        """
        last = self._last
        differing = {p for p, entry in sources.items() if last.sources.get(p, ())[:2] != entry[:2]}
        differing.update(last.survey.written)
        # After a file came or went, or a recipe changed, `make` would take a stale binary as new.
        usable = sources.keys() == last.sources.keys() and not any(map(_MAKEFILE.search, differing))
        cached = {p: e for p, e in last.outputs.items() if usable and below(p, cache) and p not in sources}
        newest = max((entry.mtime_ns or 0 for entry in cached.values()), default=0) // 10**9
        time.sleep(min(1 + _TICK, max(0.0, newest + 1 + _TICK - time.time())))
        now = int(time.time() - _TICK) * 10**9
        dated = {
            p: e._replace(mtime_ns=now) if p in differing else last.sources[p] for p, e in sources.items()
        }
        return Built(dated, cached)

    def add(self, tree: str, start: Built, sandboxed: SandboxedCopy, survey: Survey) -> Built:
        """Stores what the build has just made in the copy, and drops the least recently used tree."""
        changed = {p for p in (*survey.altered, *survey.touched, *survey.extra) if not below(p, (GIT,))}
        outputs = {path: entry for path, entry in start.outputs.items() if path not in changed}
        for name in changed:
            outputs |= {
                path: self._store(entry)
                for path, entry in walk(sandboxed.copy.path, name, sandboxed.is_linked)
            }
        self._last = Built(start.sources, outputs, survey)
        self._built = dict([*self._built.items(), (tree, self._last)][-_TREES_CACHED:])
        in_use = {entry.content for built in self._built.values() for entry in built.outputs.values()}
        for path in set(self._folder.iterdir()) - in_use:
            path.unlink()
        return self._last

    def clear(self) -> bool:
        """Drops every build to free disk space, and says whether any file was stored."""
        self._built, self._last = {}, Built()
        stored = list(self._folder.iterdir())
        for path in stored:
            path.unlink()
        return bool(stored)

    def _store(self, entry: Entry) -> Entry:
        if not isinstance(entry.content, Path):
            return entry
        stored = shutil.copyfile(entry.content, self._folder / str(next(self._names)))
        # A binary from the future would pass for newer than the next tree's sources.
        return Entry(entry.mode, stored, min(entry.content.stat().st_mtime_ns, time.time_ns()))
