"""Keeps `$RATCHET_RECORD` up to date: the folder in which agents read what every experiment did.

It is made from the database, git and the logs, so it can be deleted at any time. Each experiment is written
when it has finished, and a promising one again when it is kept or dropped.
Only editable files and a candidate's own measurements go in, so it has nothing of
`hidden`, of the holdout or of the examples set aside.
"""

import json
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ratchet import changes
from ratchet.project import RunFolder
from ratchet.records import COMPLETED, SYMLINK, Change, Curves, Outcome, Purpose
from ratchet.repo.files import empty, remove
from ratchet.repo.git import GitError, Repository
from ratchet.services.journal import Journal
from ratchet.services.pool import CurrentPool
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, RunRow
from ratchet.text import number, one_line, plain

EARLIER_IN_FULL = 200  # of each earlier run's latest experiments, beside its keeps
CHANGE_BYTES = 2 * 2**20  # of one experiment's changed files

_FINISHED = (Outcome.BASELINE, *COMPLETED)
_COLUMNS = (
    "id",
    "outcome",
    "value",
    "gain",
    "gain_error",
    "builds_on",
    "files",
    "hypothesis",
    "reason",
    "note",
)
_STAMP, _PROMISING = ".made-for", ".promising"


class RecordFolder:
    """Implements `agents.base.Record`. Any thread may use it."""

    def __init__(
        self, path: Path, store: Store, journal: Journal, repository: Repository, pool: CurrentPool
    ) -> None:
        self.path = path
        self._store, self._journal, self._repository, self._pool = store, journal, repository, pool
        self._lock = threading.Lock()
        self._written_until: float | None = None  # when the last experiment that it holds finished

    def update(self) -> None:
        """Add the experiments that have finished since the last call. If that fails, the next call makes up for it."""
        with self._lock:
            until, self._written_until = self._written_until, None
            try:
                intact = until is not None and (self.path / _STAMP).exists()
                self._written_until = self._add_latest(until or 0.0) if intact else self._add_all()
            except OSError as error:
                self._journal.warn("record", f"The agents' record is not up to date: {error}.")
            else:
                self._journal.warn("record", None)

    def change(self, experiment: int, run: str | None = None) -> Change:
        """Return the edits that a finished experiment made to editable files, or none if they are not to be had."""
        source = next(
            (one for one in self._store.runs() if one.name == (run or self._journal.run.name)), None
        )
        row = self._store.experiment(source.name, experiment) if source and self._may_open(source) else None
        return self._change(row) if row and row.finished_at else ()

    def profile(self, experiment: int) -> str:
        """Return the profile that was stored for an experiment, or "" if none was."""
        with suppress(OSError):
            return (self.path / "experiments" / str(experiment) / "profile.txt").read_text("utf-8", "replace")
        return ""

    def add_profile(self, experiment: int, text: str) -> None:
        """Store the profile of the best."""
        with self._lock, suppress(OSError):
            _write(self.path / "profile.txt", text)
            if (folder := self.path / "experiments" / str(experiment)).is_dir():
                _write(folder / "profile.txt", text)

    def _add_all(self) -> float:
        """Write every index, and each experiment that is missing. A record of another run is cleared first."""
        run, stamp = self._journal.run, self.path / _STAMP
        made_for = f"{run.name} {run.created_at}"
        if not stamp.is_file() or stamp.read_text("utf-8", "replace") != made_for:
            self.path.mkdir(exist_ok=True)  # which fails, as it should, if the folder of runs is gone
            empty(self.path)
            _write(stamp, made_for)
        for other in self._store.runs():
            if other.name != run.name and not other.hid_less_than(run):
                self._add_earlier(other)
        rows = self._store.experiments(run.name, *_FINISHED)
        _write(self.path / "index.tsv", "\t".join(_COLUMNS) + "\n" + _index_lines(rows))
        self._add_experiments(self.path, rows)
        return max((row.finished_at or 0.0 for row in rows), default=0.0)

    def _add_earlier(self, run: RunRow) -> None:
        folder, rows = self.path / "earlier" / run.name, self._store.experiments(run.name, *_FINISHED)
        _write(folder / "index.tsv", "\t".join(_COLUMNS) + "\n" + _index_lines(rows))
        if self._may_open(run):
            older, latest = rows[:-EARLIER_IN_FULL], rows[-EARLIER_IN_FULL:]
            self._add_experiments(folder, [*(row for row in older if row.outcome == Outcome.KEPT), *latest])

    def _add_latest(self, after: float) -> float:
        run, index = self._journal.run.name, self.path / "index.tsv"
        rows = self._store.experiments_with_ids(run, self._store.finished_ids(run, _FINISHED, 2**31, after))
        if any((self.path / "experiments" / str(row.id)).exists() for row in rows):
            return self._add_all()  # a promising change has ended, so its line in the index is out of date
        if rows:
            self._add_experiments(self.path, rows)
            index.chmod(0o644)
            with index.open("a", encoding="utf-8") as file:
                file.write(_index_lines(rows))
            index.chmod(0o444)
        return max((row.finished_at or 0.0 for row in rows), default=after)

    def _may_open(self, run: RunRow) -> bool:
        """Check whether agents may have a run's code and logs. An imported log has none."""
        return run.base is not None and not run.hid_less_than(self._journal.run)

    def _add_experiments(self, top: Path, rows: Iterable[ExperimentRow]) -> None:
        """Write a folder for each experiment that has none. A folder gets its name only when it is whole."""
        (top / "experiments").mkdir(exist_ok=True)
        for row in rows:
            self._repository.cancel.check()
            folder = top / "experiments" / str(row.id)
            if row.outcome != Outcome.PROMISING and (folder / _PROMISING).exists():
                remove(folder)
            if not folder.exists():
                draft = self.path / ".draft"
                remove(draft)
                for name, content in self._files(row).items():
                    if content or name.startswith("files/"):
                        _write(draft / name, content)
                draft.rename(folder)

    def _files(self, row: ExperimentRow) -> dict[str, str | bytes]:
        """Return what an experiment's folder holds, by name."""
        change = self._change(row)
        too_large = sum(len(file.data) for e in change for file in (e.before, e.after) if file) > CHANGE_BYTES
        shown = () if too_large else change
        own = self._store.measurements(
            row.run, Purpose.BASELINE, Purpose.CANDIDATE, experiments=(row.id, row.id)
        )
        numbers = {
            **row.model_dump(include={"value", "gain", "gain_error", "numbers"}),
            "measurements": [
                one.model_dump(include={"value", "numbers"})
                for one in own
                if one.tree in (row.tree, row.first_tree)
            ],
        }
        folder = RunFolder(self._journal.folder.path.with_name(row.run))
        examples = folder.read_examples(row.id)
        return {
            "notes.md": _notes(row, change, too_large),
            _PROMISING: "It may yet be kept or dropped.\n" if row.outcome == Outcome.PROMISING else "",
            "diff": changes.patch(shown),
            "log": plain(folder.read_log(row.id)),
            "examples.json": json.dumps(vars(examples), indent=0, ensure_ascii=False) if examples else "",
            "numbers.json": json.dumps(numbers, indent=1) + "\n",
            "curves.tsv": _curve_lines(self._store.curves(row)),
            **{f"files/{edit.path}": edit.after.data for edit in shown if edit.after},
        }

    def _change(self, row: ExperimentRow) -> Change:
        """Return an experiment's edits, without those that the gates refuse: one to a hidden file would show it."""
        if not row.commit or not row.parent:
            return ()
        try:
            change = self._repository.change(row.commit)
        except GitError:
            return ()  # someone has deleted its ref
        may_edit = self._pool.value.layout.scope.may_edit
        return tuple(e for e in change if may_edit(e.path) and not (e.after and e.after.mode == SYMLINK))


def _write(path: Path, content: str | bytes) -> None:
    """Replace a file with a read-only one, so that an unconfined agent does not change it by accident."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444), "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode(errors="replace"))


def _index_lines(rows: Iterable[ExperimentRow]) -> str:
    return "".join("\t".join(_cell(getattr(row, name)) for name in _COLUMNS) + "\n" for row in rows)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return number(value)
    text = " ".join(value) if isinstance(value, list) else "" if value is None else str(value)
    return one_line(text, 1000)


def _notes(row: ExperimentRow, change: Change, too_large: bool) -> str:
    """Say in words what an experiment tried, and what became of it."""
    facts = {
        "Experiment": f"{row.id} of the run {row.run}",
        "Hypothesis": row.hypothesis,
        "Plan": row.plan.get("detail"),
        "Outcome": ": ".join(filter(None, (row.outcome, row.reason))),
        "Builds on": row.builds_on,
        "Note": row.note,
        "Risks": "; ".join(row.risks),
        "Removes": ", ".join(edit.path for edit in change if not edit.after),
        "Left out": "the diff and the files, which are too large" if too_large else None,
    }
    return plain("".join(f"{name}: {text}\n" for name, text in facts.items() if text))


def _curve_lines(curves: Curves) -> str:
    lines = [
        f"{name}\t{number(position)}\t{'nan' if value is None else number(value)}\n"
        for name, points in curves.items()
        for position, value in points
    ]
    return "".join(["name\tposition\tvalue\n", *lines]) if lines else ""
