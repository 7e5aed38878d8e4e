"""Keeps one slot's files from filling the disk, and decides who is to blame when it is full anyway."""

import fcntl
import os
import shutil
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ratchet.config import Settings
from ratchet.evaluation.steps import SlotFiles, StepRanOutOfSpace
from ratchet.repo.files import empty, remove
from ratchet.sandbox.disk import DiskFull, bytes_used, is_full

_MB = 2**20

# Slots share a disk, so one that is short of space also frees what the others can spare.
_open_spaces: "weakref.WeakSet[SlotSpace]" = weakref.WeakSet()
_shared_lock = threading.Lock()  # for `_open_spaces`, and for moving or removing any slot's held outputs


class SlotSpace:
    """Removes a candidate's files after each evaluation, and caches when the disk runs low.

    Held outputs are what the last job with `hold_outputs` left in $RATCHET_OUT. They wait in the folder
    `held` until the daemon has judged that candidate. "Room" is the free space plus all held outputs.
    """

    def __init__(self, folder: Path, files: SlotFiles) -> None:
        self.held = empty(folder / "held")
        self._latest = self.held / "latest"
        self._folder, self._files = folder, files
        self._device = folder.stat().st_dev
        self._in_use = threading.Lock()
        self._cache_lock = ExitStack()  # holds a shared lock on the compiler caches during an evaluation
        self._free_before = 0  # at the start of the current evaluation
        self._free_before_success = 0  # at the start of the last one that ended without an outage
        self._suspect_tree: str | None = None  # set if the previous evaluation ran out of space
        with _shared_lock:
            _open_spaces.add(self)

    def close(self) -> None:
        with _shared_lock:
            _open_spaces.discard(self)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Protects the caches for one evaluation, and then removes what the candidate left."""
        with self._in_use, self._cache_lock:
            self._cache_lock.enter_context(_flocked(self._files.host.candidate.cache, fcntl.LOCK_SH))
            self._free_before = _free(self._folder)
            try:
                yield
            finally:
                self._remove_leftovers()

    def note_success(self) -> None:
        """Notes that the current evaluation had enough space."""
        self._free_before_success, self._suspect_tree = self._free_before, None

    def hold_outputs(self) -> None:
        if self._files.out.is_dir():
            with _shared_lock:
                self._files.out.rename(self._latest)

    def save_outputs(self, folder: Path) -> None:
        remove(folder)
        with _shared_lock:
            if self._latest.is_dir() and not self._latest.is_symlink() and any(self._latest.iterdir()):
                folder.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self._latest, folder)

    def discard_outputs(self) -> None:
        with _shared_lock:
            remove(self._latest)

    def obstacle(self, settings: Settings) -> str | None:
        """Says so if the disk is too full even after this and the other idle slots have freed what they can.

        Held outputs count as free space, because their candidate cannot be judged while the run is paused.
        """
        if not disk_obstacle(self._folder, settings):
            return None
        held = self._held_bytes()
        for space in self._on_this_disk():
            if disk_obstacle(self._folder, settings, held):
                space._shrink_if_idle()
        if disk_obstacle(self._folder, settings, held):
            cache_size = bytes_used(self._compiler_caches())
            if not disk_obstacle(self._folder, settings, held + cache_size):
                self._drop_compiler_caches()
        return disk_obstacle(self._folder, settings, held)

    def crash_reason(self, error: DiskFull, tree: str) -> str | None:
        """Frees space after a full disk. Returns a reason if the candidate is to blame, and else None.

        It is to blame if its files took most of the room. One that deletes its files as it fails, or writes
        elsewhere, is recognised by running out of space twice in a row although there was room.
        """
        second_time, self._suspect_tree = self._suspect_tree == tree, None
        written = bytes_used([self._files.out, *self._files.candidate.leftovers()])
        held = self._held_bytes()
        room = self._free_before + held
        most_of_room = max(room // 2, _MB)
        self._remove_leftovers()
        self._shrink()
        if held >= most_of_room:
            self._drop_all_held_outputs()
        self._cache_lock.close()
        if bytes_used(self._compiler_caches()) >= most_of_room:
            self._drop_compiler_caches()
        room_was_taken_before = room < self._free_before_success // 2
        if not isinstance(error, StepRanOutOfSpace) or room_was_taken_before or is_full(self._folder):
            return None
        if written >= most_of_room:
            return f"it filled the disk with {written / _MB:,.0f} MB of files, which were removed"
        if second_time:
            return str(error)
        self._suspect_tree, error.retry_after = tree, 0
        return None

    def _remove_leftovers(self) -> None:
        remove(self._files.out)
        self._files.candidate.remove_leftovers()

    def _shrink_if_idle(self) -> None:
        if self._in_use.acquire(blocking=False):
            try:
                self._shrink()
            finally:
                self._in_use.release()

    def _shrink(self) -> None:
        """Removes what `score` left, and every build, including the one in the candidate's copy."""
        with suppress(DiskFull):
            self._files.scorer.remove_leftovers()
            if self._files.builds.clear():
                self._files.candidate.reset_to({})

    def _on_this_disk(self) -> list["SlotSpace"]:
        with _shared_lock:
            return [space for space in _open_spaces if space._device == self._device]

    def _held_paths(self) -> list[Path]:
        return [path for space in self._on_this_disk() for path in space.held.glob("*")]

    def _held_bytes(self) -> int:
        return bytes_used(self._held_paths())

    def _drop_all_held_outputs(self) -> None:
        for path in self._held_paths():
            with _shared_lock:
                remove(path)

    def _compiler_caches(self) -> list[Path]:
        cache = self._files.host.candidate.cache
        return list(cache.glob("*")) if cache else []

    def _drop_compiler_caches(self) -> None:
        """All slots of a machine share these caches, so it does nothing while any of them is evaluating."""
        with _flocked(self._files.host.candidate.cache, fcntl.LOCK_EX | fcntl.LOCK_NB) as locked:
            for path in self._compiler_caches() if locked else ():
                remove(path)


def disk_obstacle(folder: Path, settings: Settings, reclaimable_bytes: int = 0) -> str | None:
    """Says so if the folder's disk has less space than `guards.free_disk_mb` asks for."""
    if _free(folder) + reclaimable_bytes < settings.guards.free_disk_mb * _MB:
        return f"the disk has less than {settings.guards.free_disk_mb:g} MB free (`guards.free_disk_mb`)"
    return None


def _free(folder: Path) -> int:
    return shutil.disk_usage(folder).free


@contextmanager
def _flocked(folder: Path | None, operation: int) -> Iterator[bool]:
    """Locks a folder against other threads and processes, and yields whether that worked."""
    with ExitStack() as stack:
        locked = False
        if folder:
            with suppress(OSError):
                stack.callback(os.close, file := os.open(folder, os.O_RDONLY))
                fcntl.flock(file, operation)
                locked = True
        yield locked
