"""Runs on a Ray worker, where it evaluates the daemon's jobs in a local slot."""

import fcntl
import itertools
import os
import pickle
import socket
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
from ratchet.evaluation.ray.blobs import BATCH_BYTES, BlobCache, Piece
from ratchet.evaluation.sandboxed_copy import Mounts
from ratchet.evaluation.slot import Job, Result
from ratchet.project import Project
from ratchet.repo.files import Entry, Listing, empty, remove, walk
from ratchet.repo.scope import Scope
from ratchet.sandbox.disk import outage_if_disk_full


@dataclass(frozen=True)
class Assignment:
    """Holds what a worker needs to know about a run."""

    settings: Settings
    checkout: Path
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
    """Carries out the daemon's calls in one actor. The daemon calls its methods by name, through `answer`."""

    def __init__(self, ray_folder: str) -> None:
        self._ray_folder = Path(ray_folder)
        self._root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "ratchet"
        self._cancel = Cancel()

    def answer(self, request: bytes) -> bytes:
        """Call the method that a pickled request names, and return its pickled result or error."""
        method, arguments = pickle.loads(request)
        try:
            with outage_if_disk_full():
                return pickle.dumps((getattr(self, method)(*arguments), None))
        except (RatchetError, Outage, Cancelled) as error:
            return pickle.dumps((None, error))

    def version(self) -> str:
        return metadata.version("ratchet")

    def enter(self, project: str, run: str, runs: set[str]) -> None:
        """Claim the first free folder for a slot, and delete the project's runs that are not among `runs`."""
        self._project = self._root / socket.gethostname() / project  # machines may share a HOME
        self._run = self._project / "runs" / run
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        self._run.mkdir(parents=True, exist_ok=True)
        with _locked(self._project / "lock"):
            for folder in self._run.parent.iterdir():
                if folder.name not in runs:
                    remove(folder)
        for self._number in itertools.count():
            try:
                self._claim = _locked(self._run / f"slot-{self._number}.lock", fcntl.LOCK_NB)
                break
            except BlockingIOError:
                continue
        self._folder = empty(self._run / f"slot-{self._number}")
        self._blobs = BlobCache(self._run / "blobs", self._folder / "partial")

    def lacking(self, blobs: set[str]) -> list[str]:
        return self._blobs.lacking(blobs)

    def receive(self, batch: list[Piece]) -> None:
        self._blobs.receive(batch)

    def prepare(self, assignment: Assignment, gpus: float) -> tuple[str, sandbox.Level]:
        """Run `setup` and make the local slot. Return the slot's name and its sandbox level.

        `gpus` is the share of one GPU that Ray has assigned.
        """
        self._cancel, self._base = Cancel(), assignment.base
        with _locked(self._run / "setup.lock"):
            host = self._host(assignment)
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES") if gpus else None
        name = f"{socket.gethostname()}/{f'gpu{gpu}' if gpu else self._number}"
        self._slot = LocalSlot(name, self._folder / "slot", host, self._blobs, gpu, alone=gpus == 1)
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
        return result

    def evaluate_together(self, shipped: list[ShippedJob]) -> list[Result]:
        self._cancel = cancel = Cancel()
        return self._slot.evaluate_together([one.on(self._base) for one in shipped], cancel)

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
        settings, checkout, folder = assignment.settings, assignment.checkout, self._run / "setup"
        present = [name for name in settings.link if (checkout / name).exists()]
        (cache := self._project / "cache").mkdir(exist_ok=True)
        mounts = Mounts(
            sandbox.choose(settings.sandbox.level, settings.sandbox.require),
            checkout,
            checkout_links(checkout, settings.model_copy(update={"link": present})),
            denied=(*assignment.denied, self._root, self._ray_folder),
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


def _locked(path: Path, flags: int = 0) -> IO[Any]:
    """Open a file and lock it. The lock holds until the file is closed or this process ends."""
    file = path.open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | flags)
    except BaseException:
        file.close()
        raise
    return file
