"""Gives a run from elsewhere its place in the store: whole or not at all, and displacing none."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ratchet.errors import SetupError
from ratchet.exchange.json_logs import MOST_SEGMENTS
from ratchet.exchange.logs import Log
from ratchet.project import Project, check_run_name
from ratchet.store import Store
from ratchet.store.rows import Part, RunRow
from ratchet.store.saving import saving
from ratchet.text import counted, number
from ratchet.views.runs import Standing, read_standing, staircase

_NOTES_SHOWN = 5


@dataclass(frozen=True)
class Arrival:
    standing: Standing
    current: bool

    def __str__(self) -> str:
        run, counts = self.standing, self.standing.counts
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count)
        flag = "" if self.current else f" --run {run.run}"
        lines = (
            f"Imported the run {run.run}: {counted(sum(counts.values()), 'experiment')}"
            + (f" ({outcomes})." if outcomes else "."),
            f"{run.metric} ({run.goal}): baseline {number(run.baseline)}, best {number(run.best)}.",
            ("" if self.current else "The current run stays as it is. ")
            + f"See `ratchet status{flag}` and `ratchet report{flag}`.",
            f"`ratchet run --name {run.run}` goes on with it." if run.branch else "",
        )
        return "\n".join(filter(None, lines))


@dataclass(frozen=True)
class ImportedLog:
    """Holds the runs that a log became, and the notes on what was odd in it."""

    arrivals: tuple[Arrival, ...]
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = [str(arrival) for arrival in self.arrivals[-1:]]
        if earlier := [arrival.standing for arrival in self.arrivals[:-1]]:
            lines.append("Each earlier segment of the log is a run of its own:")
            lines += [
                f"  {run.run}: {run.metric} {number(run.baseline)} to {number(run.best)}" for run in earlier
            ]
        lines += [f"Note: {note}." for note in self.notes[:_NOTES_SHOWN]]
        if len(self.notes) > _NOTES_SHOWN:
            lines.append(f"There are {len(self.notes):,} such notes. Each row has its own as its reason.")
        return "\n".join(lines)


def import_log(project: Project, logs: Sequence[Log], name: str | None) -> ImportedLog:
    """Make a run of each segment of a log. The second is named NAME-2, and so on."""
    segments = [(log, n) for log in logs for n in range(len(log.segments))]
    if len(segments) > MOST_SEGMENTS:
        raise SetupError(f"{logs[0].table.path} is over the limit of {MOST_SEGMENTS} segments. Split it.")
    first = check_run_name(name) if name is not None else _name_for(logs[0].table.path)
    names = [first, *(check_run_name(f"{first}-{n}") for n in range(2, len(segments) + 1))]
    runs = [(log.run(each), log.experiments(each, n)) for (log, n), each in zip(segments, names, strict=True)]
    with arriving(project, runs):
        pass
    notes = tuple(note for log in logs for note in log.notes())
    return ImportedLog(tuple(arrived(project, each) for each in names), notes)


@contextmanager
def arriving(project: Project, runs: Sequence[tuple[RunRow, Sequence[Part]]]) -> Iterator[None]:
    """Add runs with their rows if the block ends well. Until then the daemon cannot write: keep it short."""
    project.make_runs()
    with saving(project), Store(project.database, create=True) as store:
        others, placed = store.runs(), []
        for index, (run, parts) in enumerate(runs):
            if any(other.name.casefold() == run.name.casefold() for other in others):
                raise taken(f"The run {run.name}")
            started_at = run.started_at
            if any(other.base for other in others):
                started_at = min(started_at, others[0].started_at - len(runs) + index)
            elif others and others[-1].started_at >= started_at:
                started_at = time.time()
            placed.append((run.changed(started_at=started_at), parts))
        with store.importing(*placed[0], *placed[1:]):
            yield


def arrived(project: Project, name: str) -> Arrival:
    with Store(project.database) as store:
        run = store.run(name)
        return Arrival(read_standing(store, run, staircase(store, run)), store.run().name == name)


def taken(what: str) -> SetupError:
    return SetupError(f"{what} exists already. Nothing was imported; pass --name to choose another name.")


def _name_for(path: Path) -> str:
    name = re.sub(r"[^\w+]+", "-", path.stem).lstrip("-_+")[:80].rstrip("-")
    return name or "imported"
