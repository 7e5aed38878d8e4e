"""What `build` made for the latest trees of one slot, kept out of the candidate's reach."""

import itertools
import shutil
import time
from pathlib import Path

from ratchet.evaluation.room import Room
from ratchet.repo.copy import Survey
from ratchet.repo.files import Entry, Listing, below, empty, walk

_TREES = 3  # the candidate, the incumbent, and the base or the peak


class Builds:
    def __init__(self, folder: Path) -> None:
        self._folder = empty(folder)
        self._names = itertools.count()
        self._outputs: dict[str, Listing] = {}
        self._last_sources: Listing = {}
        self._last_outputs: Listing = {}

    def outputs(self, tree: str) -> Listing | None:
        if tree in self._outputs:
            self._outputs[tree] = self._outputs.pop(tree)
        return self._outputs.get(tree)

    def cached(self, sources: Listing, cache: tuple[str, ...]) -> Listing:
        """The cache of the last build. After a file came or went, `make` would take a stale binary as new."""
        if sources.keys() != self._last_sources.keys():
            return {}
        return {path: entry for path, entry in self._last_outputs.items() if below(path, cache)}

    def dated(self, sources: Listing, cached: Listing) -> Listing:
        """Makes the sources that differ from the last build's look new, even to a tool that reads whole seconds."""
        if not cached:
            return sources
        newest = max(entry.mtime_ns or 0 for entry in cached.values()) // 10**9
        time.sleep(min(1.0, max(0.0, newest + 1 - time.time())))
        now = time.time_ns()
        return {p: e if self._last_sources[p] == e else e._replace(mtime_ns=now) for p, e in sources.items()}

    def keep(self, tree: str, sources: Listing, cached: Listing, room: Room, survey: Survey) -> Listing:
        written = (*survey.altered, *survey.touched, *survey.extra)
        outputs = {path: entry for path, entry in cached.items() if path not in written}
        for name in written:
            outputs |= {
                path: self._store(entry) for path, entry in walk(room.copy.path, name, room.is_linked)
            }
        self._outputs = dict([*self._outputs.items(), (tree, outputs)][-_TREES:])
        self._last_sources, self._last_outputs = sources, outputs
        in_use = {entry.content for listing in self._outputs.values() for entry in listing.values()}
        for path in set(self._folder.iterdir()) - in_use:
            path.unlink()
        return outputs

    def _store(self, entry: Entry) -> Entry:
        if not isinstance(entry.content, Path):
            return entry
        stored = shutil.copyfile(entry.content, self._folder / str(next(self._names)))
        return Entry(entry.mode, stored, entry.content.stat().st_mtime_ns)
