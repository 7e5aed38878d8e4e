"""A run's experiments for other tools: karpathy/autoresearch's results.tsv, CSV and JSON."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from ratchet.project import Project
from ratchet.records import Outcome
from ratchet.store import Store
from ratchet.store.rows import RunRow
from ratchet.text import plain
from ratchet.views.log import LogEntry, entries
from ratchet.views.runs import as_it_stands
from ratchet.views.terminal import to_json

_FIELDS = ("id", "outcome", "metric", "goal", "value", "gain", "gain_error", "hypothesis", "reason")
_FIELDS_BESIDE = ("route", "commit", "parent", "seconds", "usd")
_UNFINISHED = (Outcome.INTERRUPTED, Outcome.RUNNING, Outcome.WAITING)


def export(project: Project, name: str | None, format: str) -> str:
    with Store(project.database) as store:
        run = as_it_stands(project, store, store.run(name))
        log = entries(store, run, store.experiments(run.name))
    if format == "tsv":
        return _table(_results(run, log), "\t")
    described = [{**vars(entry), "metric": run.metric, "goal": run.goal} for entry in log]
    if format == "json":
        return to_json(described) + "\n"
    fields = (*_FIELDS, *_FIELDS_BESIDE)
    beside = list({key: None for entry in log for key in entry.numbers if key not in fields})
    rows = ([*map(entry.get, fields), *map(entry["numbers"].get, beside)] for entry in described)
    return _table([[*fields, *beside], *rows], ",")


def inert(text: str) -> str:
    """One line that a spreadsheet shows as text. Importing it takes the added apostrophe off again."""
    line = re.sub(r"[\t\n]", " ", plain(text)).strip()
    return f"'{line}" if re.match(r"'*[=+@-]", line) and not re.fullmatch(r"-(\d+\.?\d*)?", line) else line


def _table(rows: Iterable[Sequence[object]], separator: str) -> str:
    safe = ([inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(safe)
    return text.getvalue()


def _results(run: RunRow, log: list[LogEntry]) -> Iterator[Sequence[object]]:
    yield "commit", run.metric, "memory_gb", "status", "description"
    for entry in log:
        if entry.outcome in _UNFINISHED:
            continue
        baseline, status = entry.outcome == Outcome.BASELINE, _status(entry)
        commit = entry.commit[:7] if entry.commit else "baseline" if baseline else "-"
        description = entry.hypothesis or (run.base and ("baseline" if baseline else entry.reason))
        yield commit, _fixed(0 if status == "crash" else entry.value), _memory(entry), status, description


def _status(entry: LogEntry) -> str:
    """Notebooks leave out the zeros of a crash and no others, so what was never measured is a crash."""
    if entry.outcome in (Outcome.BASELINE, Outcome.KEPT):
        return "keep"
    measured = entry.outcome != Outcome.CRASHED and entry.value is not None
    return "discard" if measured or entry.outcome == Outcome.DISCARDED else "crash"


def _fixed(value: float | None) -> str | float | None:
    """Six decimals, as in the original, unless they would lose a small number."""
    return value if value is None or 0 < abs(value) < 0.01 else f"{value:.6f}"


def _memory(entry: LogEntry) -> str:
    megabytes = entry.numbers.get("peak_vram_mb", entry.numbers.get("peak_memory_mb", 0))
    return f"{entry.numbers.get('memory_gb', megabytes / 1024):.1f}"
