"""Gives each measurement its own values for the seeds that the code fixes. Only the measured copy has them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from ratchet.config import Settings
from ratchet.evaluation.slot import Job
from ratchet.records import EXECUTABLE, REGULAR
from ratchet.repo.files import Entry, Listing
from ratchet.repo.git import Commit
from ratchet.seeds.plan import Plan, plan, task_seeds
from ratchet.seeds.seed import COMMAND, Seed, varied
from ratchet.seeds.sources import Source, in_use, may_hold_seeds, seeds_of
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.services.pool import CurrentPool

AS_WRITTEN = "this run leaves seeds as written"
_LARGEST = 2**20  # a larger file is data


class Seeds:
    """Knows the seeds of any tree. What the baseline has shown of them is in the run's row."""

    def __init__(
        self, settings: Current[Settings], pool: CurrentPool, journal: Journal, base: Commit
    ) -> None:
        self._settings, self._pool, self._journal, self._base = settings, pool, journal, base
        self._source = lru_cache(2**16)(lambda path, entry: Source.read(path, self._content(entry)))
        self._found: dict[str, list[Seed]] = {}  # by tree
        self._task: dict[Seed, str] | None = None

    def plan(self, commit: Commit) -> Plan:
        """Say which of a commit's seeds vary, and why the others do not."""
        if self._task is None:
            score = self._settings.value.evaluate.score
            of_score = self._in_use(score, self._pool.value.layout.fixed, {}) if score else []
            self._task = task_seeds(self._seeds(self._base), of_score)
        needed = self._journal.run.seeds.get("needed", {})
        shown = {seed: needed[seed.place] for seed in self._seeds(self._base) if seed.place in needed}
        found = plan(self._seeds(commit), self._task | shown)
        if "needed" not in self._journal.run.seeds:
            unreached = {replace(seed, obstacle=AS_WRITTEN): AS_WRITTEN for seed in found.varied}
            return Plan({seed: why for seed, why in found.reasons.items() if why} | unreached)
        return found

    def objection(self, commit: Commit) -> str | None:
        """Say so if a commit sets itself another task, on which its value would not compare."""
        if "needed" in self._journal.run.seeds and (altered := self.plan(commit).altered):
            return f"it changes a seed that defines the task: {altered[0]}"
        return None

    def vary_all_but(self, needed: Mapping[str, str]) -> None:
        """Vary the seeds from now on, except at these places of the base, each of which comes with its reason."""
        self._journal.update_run(seeds={**self._journal.run.seeds, "needed": dict(needed)})

    def vary(self, job: Job, commit: Commit) -> Job:
        """Return the job with the files and the command that its seed gives."""
        if "needed" not in self._journal.run.seeds:
            return job
        seeds, command = self.plan(commit).varied, job.settings.evaluate.run.encode()
        files = {
            path: varied(
                command if path == COMMAND else self._content(job.files[path]),
                (seed for seed in seeds if seed.path == path),
                job.seed,
            )
            for path in {seed.path for seed in seeds}
        }
        return replace(job, seeded_run=files.pop(COMMAND, b"").decode(), seeded_files=files)

    def _seeds(self, commit: Commit) -> list[Seed]:
        if (found := self._found.get(commit.tree)) is None:
            layout, command = self._pool.value.layout, self._settings.value.evaluate.run
            found = self._in_use(command, layout.visible(commit), layout.editable(commit))
            self._found = {**dict(list(self._found.items())[-64:]), commit.tree: found}
        return found

    def _in_use(self, command: str, files: Listing, editable: Listing) -> list[Seed]:
        paths = [p for p, entry in files.items() if entry.mode in (REGULAR, EXECUTABLE) and may_hold_seeds(p)]
        return seeds_of(in_use(command, paths, editable, lambda path: self._source(path, files[path])))

    def _content(self, entry: Entry) -> bytes:
        if isinstance(entry.content, Path) and entry.content.stat().st_size > _LARGEST:
            return b""
        file = self._pool.value.repository.read(entry)
        return file.data if file and len(file.data) <= _LARGEST else b""
