"""Notices when a person saves one of a few files."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

QUIET = 0.15  # an editor's save is several events
_RECHECK = 5.0  # network file systems send no events, and a watch ends with its folder


class Watcher(FileSystemEventHandler):
    def __init__(self) -> None:
        self._observer = Observer()
        self._observer.start()
        self._paths: set[str] = set()
        self._touched = self._looked = time.monotonic()

    def watch(self, files: Iterable[Path]) -> None:
        """Watch these files by way of their folders, since an atomic save replaces the file."""
        spellings = {spelling for file in files for spelling in (file.absolute(), file.resolve())}
        self._paths = set(map(str, spellings))
        for folder in {path.parent for path in spellings}:
            with suppress(OSError):
                self._observer.schedule(self, str(folder))

    def on_any_event(self, event: FileSystemEvent) -> None:
        written = event.event_type not in ("opened", "closed_no_write")
        if written and {os.fsdecode(event.src_path), os.fsdecode(event.dest_path)} & self._paths:
            self._touched = time.monotonic()

    @property
    def saving(self) -> bool:
        return self._touched > self._looked and time.monotonic() - self._touched < QUIET

    def due(self) -> bool:
        """Check whether to read the files again now."""
        now = time.monotonic()
        if self.saving or (self._touched < self._looked and now - self._looked < _RECHECK):
            return False
        self._looked = now
        return True

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()
