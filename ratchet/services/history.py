"""What agents are told of the run so far. It is read from the database, is bounded, and has no holdout number."""

import threading
from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache

from ratchet.config import CPU_SECONDS, WALL_SECONDS, names_time
from ratchet.records import (
    COMPLETED,
    IN_THE_CODE,
    NOT_KEPT,
    Curves,
    ExperimentSummary,
    Outcome,
    Route,
    is_undecided,
)
from ratchet.services.journal import Journal
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow

KEEPS, RECENT, CORRECTIONS, EARLIER_RUNS = 50, 200, 5, 5
_MOVED_SHOWN, _MOVED_SHARE = 4, 0.05


class History:
    def __init__(self, store: Store, journal: Journal) -> None:
        self._store, self._journal, self._run = store, journal, journal.run.name
        self._cached: dict[Collection[Outcome], dict[int, ExperimentSummary]] = {}
        self._lock = threading.Lock()
        # What these read belongs to finished experiments, and so never changes.
        self.curves = lru_cache(16)(self._curves)
        self._numbers_at = lru_cache(16)(self._read_numbers_at)

    @cached_property
    def baseline(self) -> float:
        row = self._store.baseline(self._run)
        return (row.value if row else None) or 0.0

    @cached_property
    def earlier(self) -> tuple[ExperimentSummary, ...]:
        """Return the latest attempts of other runs on the same metric, and of imported logs."""
        own = self._journal.run
        runs = [run for run in self._store.runs() if run.metric == own.metric or run.base is None]
        names = [run.name for run in runs if run.name != own.name and not run.hid_less_than(own)][
            -EARLIER_RUNS:
        ]
        rows = (row for name in names for row in self._store.experiments(name, *COMPLETED, last=RECENT))
        return tuple(map(summary_of, rows))[-RECENT:]

    def in_the_code(self) -> tuple[ExperimentSummary, ...]:
        """Return the latest changes that proposals start from: the keeps, and then the promising ones."""
        promising = [
            summary_of(row, self._numbers_at(row.parent)) for row in self._store.promising(self._run)
        ]
        keeps = self._latest_finished(
            (Outcome.KEPT,), KEEPS
        )  # read last, since a proof may keep some meanwhile
        kept = {keep.id for keep in keeps}
        return (*keeps, *(one for one in promising if one.id not in kept))[-KEEPS:]

    def taken_out(self) -> tuple[ExperimentSummary, ...]:
        return tuple(map(summary_of, self._store.taken_out(self._run)))

    def others(self, experiment: int) -> tuple[ExperimentSummary, ...]:
        """Return the latest attempts that were not kept, and then all unfinished ones but this experiment."""
        unfinished = self._journal.unfinished()
        finished = self._latest_finished(NOT_KEPT, RECENT)
        listed = {experiment, *(one.id for one in finished)}
        return (*finished, *(summary_of(row) for row in unfinished if row.id not in listed))[-RECENT:]

    def since_parent_changed(self) -> tuple[int, bool]:
        """Return how many experiments were completed since the code last changed, and whether a panel has met since."""
        ids = self._store.finished_ids(self._run, IN_THE_CODE, 1)
        kept_at = [row.finished_at or 0.0 for row in self._store.experiments_with_ids(self._run, ids)]
        meeting = any(row.route == Route.PANEL for row in self._journal.unfinished())
        routes = self._store.routes_since(self._run, max(kept_at, default=0.0))
        return sum(routes.values()), meeting or Route.PANEL in routes

    def corrections(self) -> tuple[str, ...]:
        """Return what a person has lately rejected, answered or undone."""
        answers = (
            f"On experiment {row.experiment} ({row.text}) the person {row.answer} it. {row.reply}".strip()
            for row in self._store.corrections(self._run, CORRECTIONS)
        )
        taken_out = self._store.taken_out(self._run)[-CORRECTIONS:]
        notes = {row.undoes: row.note for row in self._store.undos(self._run)} if taken_out else {}
        undone = (
            f"The person took experiment {row.id} out ({row.hypothesis}). Do not bring it back. "
            + notes.get(row.id, row.reason)
            for row in taken_out
        )
        return (*answers, *map(str.strip, undone))

    def _latest_finished(self, outcomes: Collection[Outcome], count: int) -> tuple[ExperimentSummary, ...]:
        """Return them in order of finishing. A finished row never changes, so each is read only once."""
        with self._lock:
            ids, known = self._store.finished_ids(self._run, outcomes, count), self._cached.get(outcomes, {})
            rows = self._store.experiments_with_ids(self._run, [id for id in ids if id not in known])
            known |= {row.id: summary_of(row, self._numbers_at(row.parent)) for row in rows}
            self._cached[outcomes] = {id: known[id] for id in ids}
            return tuple(self._cached[outcomes].values())

    def _curves(self, experiment: int) -> Curves:
        row = self._store.experiment(self._run, experiment)
        return self._store.curves(row) if row else {}

    def _read_numbers_at(self, commit: str | None) -> Mapping[str, float]:
        row = self._store.experiment_with_commit(self._run, commit) if commit else None
        # Beside a time that is compared in pairs, lone timings from different hours would only mislead.
        unwanted = (CPU_SECONDS, WALL_SECONDS) if names_time(self._journal.run.metric) else ()
        return {name: value for name, value in row.numbers.items() if name not in unwanted} if row else {}


def summary_of(row: ExperimentRow, parent_numbers: Mapping[str, float] | None = None) -> ExperimentSummary:
    route = Route(row.route) if row.route else None
    return ExperimentSummary(
        row.id,
        Outcome(row.outcome),
        row.hypothesis,
        row.reason,
        route,
        row.value,
        row.gain,
        row.tuning,
        row.usd,
        row.seconds,
        undecided=is_undecided(row.outcome, row.gain, row.gain_error),
        files=tuple(row.files),
        changed_numbers=_changed_numbers(parent_numbers or {}, row.numbers),
        note=row.note,
        builds_on=row.builds_on,
        members=row.members,
    )


def _changed_numbers(
    before: Mapping[str, float], after: Mapping[str, float]
) -> tuple[tuple[str, float, float], ...]:
    """Return the numbers that changed by the largest share, if that is more than a few per cent."""
    shares = {
        name: abs(value - before[name]) / max(abs(value), abs(before[name]))
        for name, value in after.items()
        if name in before and value != before[name]
    }
    names = sorted((name for name in shares if shares[name] > _MOVED_SHARE), key=lambda name: -shares[name])
    return tuple((name, before[name], after[name]) for name in names[:_MOVED_SHOWN])
