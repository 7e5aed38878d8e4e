"""Stores the small files of `evaluate.outputs`, such as curves, for each experiment of a run."""

import threading
from collections.abc import Mapping
from pathlib import Path

from ratchet.project import RunFolder
from ratchet.repo.files import remove
from ratchet.sandbox.disk import bytes_used

RUN_BYTES = 500 * 2**20


class SmallOutputs:
    """Keeps a run's small files within `limit` bytes, by deleting those of its oldest experiments."""

    def __init__(self, folder: RunFolder, limit: int = RUN_BYTES) -> None:
        self._folder, self._limit = folder, limit
        self._lock = threading.Lock()
        self._sizes: dict[Path, int] = {}  # oldest first; it is filled at the first write

    def write(self, experiment: int, files: Mapping[str, bytes]) -> None:
        """Replace the experiment's files with those of its latest evaluation, if that left any."""
        if not files:
            return
        own = self._folder.small_outputs(experiment)
        with self._lock:
            if not self._sizes:
                stored = sorted(own.parent.glob("[0-9]*"), key=lambda path: (len(path.name), path.name))
                self._sizes = {path: bytes_used([path]) for path in stored}
            remove(own)
            for name, content in files.items():
                (own / name).parent.mkdir(parents=True, exist_ok=True)
                (own / name).write_bytes(content)
            self._sizes[own] = bytes_used([own])
            for path in [path for path in self._sizes if path != own]:
                if sum(self._sizes.values()) <= self._limit:
                    break
                remove(path)
                del self._sizes[path]
