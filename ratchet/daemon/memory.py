"""The run's memory file, its stored versions, and the edits that a person makes to it."""

from collections.abc import Callable

from sqlmodel import col

from ratchet.daemon.history import MEASURED
from ratchet.daemon.journal import Journal
from ratchet.errors import SetupError
from ratchet.project import Project
from ratchet.records import MemoryVersion, Outcome
from ratchet.store.tables import Document, Experiment
from ratchet.text import read_text

KIND, LIMIT = "memory", 2**16


class Memory:
    def __init__(self, journal: Journal, project: Project) -> None:
        self._journal, self._store, self._run = journal, journal.store, journal.run
        self._path = journal.folder.memory
        self._next = self._path.with_suffix(".new")
        latest = self._latest(self._run.name)
        self._text = latest.text if latest else ""
        if latest and (not self._path.exists() or self._was_cut_short()):
            self._write(lambda: None)
        elif not latest and not self._path.exists():
            self._inherit(project)

    def read(self) -> str:
        """Takes in what a person has saved."""
        try:
            text = read_text(self._path, LIMIT) if self._path.exists() else self._text
        except SetupError as error:
            self._journal.warn(KIND, f"{error} The last good memory stays in force.")
            return self._text
        self._journal.warn(KIND, None)
        if text != self._text:
            self._text = text
            self._journal.document(KIND, text, by_person=True)
        return text

    def versions(self) -> list[MemoryVersion]:
        return [MemoryVersion(row.text, row.by_person) for row in self._telling(self._run.name)]

    def unseen(self, most: int) -> list[Experiment]:
        """The latest experiments that finished after the last rewrite, so that short runs add up."""
        written = self._latest(self._run.name, ~col(Document.by_person))
        rows = self._store.experiments(self._run.name, Outcome.KEPT, *MEASURED, last=most)
        return [row for row in rows if not written or (row.finished_at or 0) > written.at]

    def replace(self, old: str, new: str) -> bool:
        """Refuses if a person has saved the file since it read `old`."""
        if self.read() != old or KIND in self._run.warnings:
            return False
        self._text = new
        self._write(lambda: self._journal.document(KIND, new, by_person=False))
        return True

    def _write(self, store: Callable[[], object]) -> None:
        """In this order, so that after a crash a model's text is never taken for a person's edit."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._next.write_text(self._text, encoding="utf-8")
        store()
        self._next.replace(self._path)

    def _was_cut_short(self) -> bool:
        return self._next.exists() and self._next.read_bytes() == self._text.encode()

    def _inherit(self, project: Project) -> None:
        earlier = (run.name for run in reversed(self._store.runs()) if run.metric == self._run.metric)
        if name := next((name for name in earlier if project.folder(name).memory.is_file()), None):
            for row in self._telling(name):
                self._text = row.text
                self._journal.document(KIND, row.text, by_person=row.by_person)
            self._write(lambda: None)
            self._path.write_bytes(project.folder(name).memory.read_bytes())
            self._journal.event("start", f"The memory starts from that of the run {name}.")

    def _telling(self, run: str) -> list[Document]:
        """A person's versions, the one that each of them replaced, and the latest."""
        edits = self._store.rows(Document, run, col(Document.kind) == KIND, col(Document.by_person))
        others = [self._latest(run), *(self._latest(run, col(Document.id) < edit.id) for edit in edits)]
        found = {row.id or 0: row for row in (*edits, *others) if row}
        return [found[id] for id in sorted(found)]

    def _latest(self, run: str, *where: object) -> Document | None:
        return self._store.latest(Document, run, col(Document.kind) == KIND, *where)
