"""The run's memory file, its stored versions, and the edits that a person makes to it."""

import threading
from collections.abc import Callable

from ratchet.errors import SetupError
from ratchet.project import Project
from ratchet.records import COMPLETED, MemoryVersion
from ratchet.services.journal import Journal
from ratchet.store import Store
from ratchet.store.rows import DocumentRow
from ratchet.text import read_text

KIND, LIMIT = "memory", 2**16


class Memory:
    def __init__(self, store: Store, journal: Journal, project: Project) -> None:
        self._store, self._journal, self._run = store, journal, journal.run.name
        self._path = journal.folder.memory
        self._next = self._path.with_suffix(".new")
        self._lock = threading.RLock()
        latest = store.latest_document(self._run, KIND)
        self._text = latest.text if latest else ""
        if latest and (not self._path.exists() or self._was_cut_short()):
            self._write(self._text)
        elif not latest and not self._path.exists():
            self._inherit(project)

    def read(self) -> str:
        """Return the memory, and store it as a new version if a person has edited it."""
        with self._lock:
            try:
                text = read_text(self._path, LIMIT) if self._path.exists() else self._text
            except SetupError as error:
                self._journal.warn(KIND, f"{error} The last good memory stays in force.")
                return self._text
            self._journal.warn(KIND, None)
            if text != self._text:
                self._journal.document(KIND, text, by_person=True)
                self._text = text
            return text

    def versions(self) -> list[MemoryVersion]:
        return [MemoryVersion(row.text, row.by_person) for row in self._versions_with_edits(self._run)]

    def unseen(self, most: int) -> list[int]:
        """Return the ids of the latest experiments that were judged after a model last rewrote the memory."""
        written = self._store.latest_document(self._run, KIND, by_person=False)
        return self._store.finished_ids(self._run, COMPLETED, most, after=written.at if written else 0)

    def replace(self, old: str, new: str) -> bool:
        """Put a model's text in place of `old`. Refuses if a person has saved the file meanwhile."""
        with self._lock:
            if self.read() != old or KIND in self._journal.run.warnings:
                return False
            self._write(new, lambda: self._journal.document(KIND, new, by_person=False))
            return True

    def _write(self, text: str, store: Callable[[], object] = lambda: None) -> None:
        """Write the file, and `store` the text before it appears, so a crash never makes it a person's edit."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._next.write_text(text, encoding="utf-8")
        store()
        self._next.replace(self._path)
        self._text = text

    def _was_cut_short(self) -> bool:
        return self._next.exists() and self._next.read_bytes() == self._text.encode()

    def _inherit(self, project: Project) -> None:
        """Start from the memory of the latest run on the same metric, if there is one."""
        earlier = (run.name for run in reversed(self._store.runs()) if run.metric == self._journal.run.metric)
        if name := next((name for name in earlier if project.folder(name).memory.is_file()), None):
            for row in self._versions_with_edits(name):
                self._text = row.text
                self._journal.document(KIND, row.text, by_person=row.by_person)
            self._write(self._text)
            self._path.write_bytes(project.folder(name).memory.read_bytes())
            self._journal.event("start", f"The memory starts from that of the run {name}.")

    def _versions_with_edits(self, run: str) -> list[DocumentRow]:
        """Return a person's versions, the one that each of them replaced, and the latest."""
        edits = self._store.documents_by_person(run, KIND)
        replaced = (self._store.latest_document(run, KIND, before=edit.id) for edit in edits)
        found = {
            row.id or 0: row for row in (*edits, *replaced, self._store.latest_document(run, KIND)) if row
        }
        return [found[id] for id in sorted(found)]
