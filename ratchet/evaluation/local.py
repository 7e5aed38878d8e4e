"""The slot that evaluates on this machine. A worker on another machine runs one too."""

import os
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Outage
from ratchet.evaluation import outputs
from ratchet.evaluation.builds import BuildCache
from ratchet.evaluation.gpus import GpuGuard
from ratchet.evaluation.host import PreparedHost
from ratchet.evaluation.sandboxed_copy import SandboxedCopy
from ratchet.evaluation.slot import Job, Result
from ratchet.evaluation.space import SlotSpace
from ratchet.evaluation.steps import Evaluation, SlotFiles
from ratchet.repo.files import Blobs, empty
from ratchet.sandbox import SharedCore
from ratchet.sandbox.disk import DiskFull, outage_if_disk_full


class LocalSlot:
    """Implements `Slot`, with all of its files in one folder."""

    ready = True

    @outage_if_disk_full()
    def __init__(
        self,
        name: str,
        folder: Path,
        host: PreparedHost,
        blobs: Blobs,
        gpus: str | None = None,
        *,
        alone: bool = True,
    ) -> None:
        """`gpus` becomes CUDA_VISIBLE_DEVICES. `alone` says that no other slot uses those GPUs."""
        self.name = name
        self.level = host.candidate.level
        empty(folder)
        self._files = SlotFiles(
            host,
            SandboxedCopy(folder, host.candidate, blobs),
            SandboxedCopy(folder / "score", host.scorer, blobs),
            BuildCache(folder / "builds"),
            out=folder / "out",
            log=folder / "steps.log",
            env={} if gpus is None else {"CUDA_VISIBLE_DEVICES": gpus},
        )
        self.space = SlotSpace(folder, self._files)
        self._gpu_guard = GpuGuard(gpus) if alone else None
        self._twin: LocalSlot | None = None  # holds the other version's files, when two run together
        self._make_twin = partial(LocalSlot, name, folder / "twin", host, blobs, gpus, alone=False)

    def obstacle(self, settings: Settings) -> str | None:
        if low_disk := self.space.obstacle(settings):
            return low_disk
        return (
            self._gpu_guard.obstacle(settings.guards.gpu_memory, settings.evaluate.env)
            if self._gpu_guard
            else None
        )

    @outage_if_disk_full()
    def evaluate(self, job: Job, cancel: Cancel, shared: SharedCore | None = None) -> Result:
        if job.hold_outputs:
            self.discard_outputs()
        with self.space.evaluating():
            evaluation = Evaluation(self._files, job, cancel, shared)
            try:
                with outage_if_disk_full():
                    result = evaluation.run_steps()
                    if job.hold_outputs:
                        result = self._with_outputs(job, result)
            except Outage as outage:
                if isinstance(outage, DiskFull) and (reason := self.space.crash_reason(outage, job.tree)):
                    return evaluation.crashed(reason)
                outage.usd = evaluation.usd
                raise
            self.space.note_success()
            return result

    def _with_outputs(self, job: Job, result: Result) -> Result:
        """Adds the small files of `evaluate.outputs` to the result, and holds all outputs if it has a value."""
        files = outputs.written(self._files.candidate, job.settings.evaluate.outputs)
        small = outputs.small_files(files)
        modes = outputs.modes(self._files.candidate) if job.experiment == 0 else {}
        if result.value is not None:
            outputs.move(files, self._files.out)
            self.space.hold_outputs()
        return replace(result, small_outputs=small, file_modes=modes)

    def evaluate_together(self, jobs: Sequence[Job], cancel: Cancel) -> list[Result]:
        self._twin = twin = self._twin or self._make_twin()
        cores = sorted(os.sched_getaffinity(0))
        core = cores[jobs[0].seed % len(cores)]

        def evaluate(slot: LocalSlot, job: Job, partner: socket.socket) -> Result:
            with partner:
                return slot.evaluate(job, cancel, SharedCore(core, jobs[0].seed, partner))

        # The second job is the newer version, which this slot has already built.
        with ThreadPoolExecutor(2, "together") as threads:
            sides = zip((twin, self), jobs, socket.socketpair(), strict=True)
            futures = [threads.submit(evaluate, *side) for side in sides]
        ends = [future.exception() or future.result() for future in futures]
        if outage := next((end for end in ends if isinstance(end, Outage)), None):
            outage.usd = sum(end.usd for end in ends if isinstance(end, Outage | Result))  # of both sides
        return [future.result() for future in futures]

    @outage_if_disk_full()
    def save_outputs(self, folder: Path) -> None:
        self.space.save_outputs(folder)

    def discard_outputs(self) -> None:
        self.space.discard_outputs()

    def close(self) -> None:
        if self._twin:
            self._twin.close()
        self.space.close()
        self._files.candidate.close()
        self._files.scorer.close()
