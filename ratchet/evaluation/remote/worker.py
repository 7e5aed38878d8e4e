"""Runs on another machine, where it evaluates the daemon's jobs in a local slot."""

import fcntl
import itertools
import os
import pickle
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import IO, Any

from ratchet import sandbox
from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Cancelled, Outage, RatchetError, SetupError
from ratchet.evaluation.host import PreparedHost, checkout_links, prepare
from ratchet.evaluation.local import LocalSlot
from ratchet.evaluation.remote.blobs import BATCH_BYTES, BlobCache, Piece
from ratchet.evaluation.remote.calls import pack
from ratchet.evaluation.sandboxed_copy import Mounts
from ratchet.evaluation.slot import Job, Result
from ratchet.project import Project
from ratchet.repo.case import refuse_case_collisions
from ratchet.repo.files import Entry, Listing, empty, remove, walk
from ratchet.repo.scope import Scope
from ratchet.sandbox.disk import outage_if_disk_full

# A scheduler signals a job's processes one by one. A step may die of that first, which is not its fault.
_SECONDS_TO_OUTLIVE_A_STEP = 0.5


@dataclass(frozen=True)
class Assignment:
    """Holds what a worker needs to know about a run."""

    settings: Settings
    checkout: Path
    from_home: Path  # where to look for the checkout under the worker's home, if it is not at the same path
    links: tuple[
        str, ...
    ]  # those of `link`, and the environment in the checkout that ratchet is installed in
    denied: tuple[Path, ...]  # the daemon's private paths; a worker may be its machine or share its disk
    whole: Listing
    fixed: Listing
    base: Listing  # a job names only the files that differ from it


@dataclass(frozen=True)
class ShippedJob:
    """Holds a job that lists only the files which differ from the base."""

    job: Job
    removed: set[str]

    def on(self, base: Listing) -> Job:
        """Return the job with all of its files."""
        kept = {path: entry for path, entry in base.items() if path not in self.removed}
        return replace(self.job, files={**kept, **self.job.files})


class Worker:
    """Carries out the daemon's calls. The daemon calls its methods by name, through `answer`."""

    def __init__(self, *private: str) -> None:
        """`private` names folders of this machine that no step may read."""
        self._private = tuple(map(Path, private))
        self._root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "ratchet"
        self._cancel = Cancel()

    def answer(self, request: bytes) -> bytes:
        """Call the method that a pickled request names, and return its pickled result or error."""
        method, arguments = pickle.loads(request)
        try:
            with outage_if_disk_full():
                return pack((getattr(self, method)(*arguments), None))
        except (RatchetError, Outage, Cancelled) as error:
            return pack((None, error))

    def version(self) -> str:
        return metadata.version("ratchet")

    def enter(self, project: str, run: str, runs: set[str], number: int | None) -> int:
        """Claim a folder for a slot and return its number. Delete the project's runs that are not among `runs`.

        Without a `number`, it takes the first that is free. With one, it waits until the worker that had it before
        has ended, so that the two never share a GPU, and takes over that worker's outputs.
        """
        self._project = self._root / socket.gethostname() / project  # machines may share a HOME
        self._run = self._project / "runs" / run
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        self._run.mkdir(parents=True, exist_ok=True)
        with _locked(self._project / "lock"):
            for folder in self._run.parent.iterdir():
                if folder.name not in runs:
                    remove(folder)
        for self._number in itertools.count(number or 0):
            with suppress(BlockingIOError):
                self._claim = _locked(self._run / f"slot-{self._number}.lock", 0 if number else fcntl.LOCK_NB)
                break
        self._folder, self._inherited = self._run / f"slot-{self._number}", self._run / f"held-{self._number}"
        if number and (held := self._folder / "slot" / "held").is_dir():
            remove(self._inherited)
            held.rename(self._inherited)
        empty(self._folder)
        self._blobs = BlobCache(self._run / "blobs", self._folder / "partial")
        return self._number

    def lacking(self, blobs: set[str]) -> list[str]:
        return self._blobs.lacking(blobs)

    def receive(self, batch: list[Piece]) -> None:
        self._blobs.receive(batch)

    def prepare(self, assignment: Assignment, gpus: float | None) -> tuple[str, sandbox.Level]:
        """Run `setup` and make the local slot. Return the slot's name and its sandbox level.

        `gpus` is the share of one GPU that Ray has assigned, or None if the slot has whatever its environment says.
        """
        self._cancel, self._base = Cancel(), assignment.base
        refuse_case_collisions(assignment.whole, self._folder)
        with _locked(self._run / "setup.lock"):
            host = self._host(assignment)
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES") if gpus != 0 else None
        place = f"gpu{gpu}" if gpu else str(self._number)
        # Launched hosts may have the same name, so the entry's number is always a part of theirs.
        name = f"{socket.gethostname()}/{f'{self._number}/' if gpu and gpus is None else ''}{place}"
        self._slot = LocalSlot(name, self._folder / "slot", host, self._blobs, gpu, alone=gpus in (1, None))
        if self._inherited.is_dir():
            self._inherited.replace(self._slot.space.held)
        return name, self._slot.level

    def obstacle(self, settings: Settings) -> str | None:
        return self._slot.obstacle(settings)

    def evaluate(self, shipped: ShippedJob, owner: int) -> Result:
        """Evaluate the job, and keep its outputs under `owner`."""
        self._cancel = cancel = Cancel()
        job = shipped.on(self._base)
        if job.hold_outputs:
            self.discard_outputs(owner)
        result = self._slot.evaluate(job, cancel)
        if job.hold_outputs:
            self._slot.save_outputs(self._slot.space.held / str(owner))
        return _unless_ending([result])[0]

    def evaluate_together(self, shipped: list[ShippedJob]) -> list[Result]:
        self._cancel = cancel = Cancel()
        return _unless_ending(self._slot.evaluate_together([one.on(self._base) for one in shipped], cancel))

    def discard_outputs(self, owner: int) -> None:
        remove(self._slot.space.held / str(owner))

    def cancel(self) -> None:
        self._cancel.set()

    def outputs(self, owner: int) -> dict[str, Entry]:
        """List the outputs kept for the slot `owner`. Each file's blob id is the name to pass to `read`."""
        return {
            path.partition("/")[2]: entry._replace(content=path) if isinstance(entry.content, Path) else entry
            for path, entry in walk(self._slot.space.held, str(owner))
            if "/" in path and not (isinstance(entry.content, Path) and not os.access(entry.content, os.R_OK))
        }

    def read(self, name: str, offset: int) -> bytes:
        """Return one batch of an output file, from `offset`."""
        with (self._slot.space.held / name).open("rb") as file:
            file.seek(offset)
            return file.read(BATCH_BYTES)

    def leave(self) -> None:
        """Close the slot, delete its folder and release the claim on it."""
        self._slot.close()
        remove(self._folder)
        self._claim.close()

    def _host(self, assignment: Assignment) -> PreparedHost:
        """Set up the sandbox's mounts and run `setup` on this machine."""
        settings, checkout, folder = assignment.settings, _checkout(assignment), self._run / "setup"
        present = [name for name in assignment.links if os.path.exists(checkout / name)]
        (cache := self._project / "cache").mkdir(exist_ok=True)
        mounts = Mounts(
            sandbox.choose(settings.sandbox.level, settings.sandbox.require),
            checkout,
            checkout_links(checkout, settings.model_copy(update={"link": present})),
            denied=(*assignment.denied, self._root, *self._private),
            cache=cache,
        )
        scope = Scope(Project(checkout), settings)
        host = prepare(
            settings, scope, assignment.whole, assignment.fixed, mounts, folder, self._blobs, self._cancel
        )
        for name in settings.link:
            if name not in present and not (folder / "tree" / name).exists():
                raise SetupError(
                    f"`link` names {name}, and links do not travel. Put it at {checkout / name} on that "
                    "machine, or have `setup` make it."
                )
        return host


def _checkout(assignment: Assignment) -> Path:
    """Return where this machine has the files that `link` names, or would have them."""
    same = os.access(assignment.checkout, os.R_OK | os.X_OK)
    return assignment.checkout if same else Path.home() / assignment.from_home


def _unless_ending(results: list[Result]) -> list[Result]:
    """Return the results, but a failure only after this process has shown that it is not being ended too."""
    if any(result.failure for result in results):
        time.sleep(_SECONDS_TO_OUTLIVE_A_STEP)
    return results


def _locked(path: Path, flags: int = 0) -> IO[Any]:
    """Open a file and lock it. The lock holds until the file is closed or this process ends."""
    file = path.open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | flags)
    except BaseException:
        file.close()
        raise
    return file
