"""Runs commands for `init`: confined, in a private copy, and in a temporary folder outside the checkout."""

import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from ratchet import sandbox
from ratchet.behaviour.sides import Side
from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.evaluation import outputs
from ratchet.evaluation.host import checkout_links, prepare
from ratchet.evaluation.probes import Capture, Output, Probe
from ratchet.evaluation.sandboxed_copy import Mounts, Process, SandboxedCopy
from ratchet.project import Project
from ratchet.repo.case import refuse_case_collisions
from ratchet.repo.files import Listing, empty, entry_of, remove
from ratchet.repo.git import Repository
from ratchet.repo.layout import Layout
from ratchet.text import duration, one_line, tail


@dataclass(frozen=True)
class Step:
    """Reports how one command went."""

    failure: str | None  # such as "exited with 1: no such file"
    timed_out: bool
    advice: str  # the setting that would let it through, if one is known
    output: str
    seconds: float
    written: dict[str, int]  # the files that it made, with their modes


class Rehearsal:
    """Runs one command after another in the same copy."""

    def __init__(self, sandboxed: SandboxedCopy, settings: Settings, level: sandbox.Level, out: Path) -> None:
        self._sandboxed, self._settings, self._level, self._out = sandboxed, settings, level, out
        self._seen: set[str] = set()

    def step(self, command: str, seconds: float) -> Step:
        """Run a command as an evaluation would, for at most so many seconds."""
        log = sandbox.CappedLog(None)
        finished = self._sandboxed.run(self._process(command, seconds, log), Cancel())
        failure = None
        if finished.timed_out:
            failure = f"had not ended after {duration(seconds)}"
        elif finished.code:
            failure = f"exited with {finished.code}: {telling_line(log.text())}".rstrip(": .")
        advice = sandbox.advice(log.text(), self._level) if failure else None
        written = {
            path: mode for path, mode in outputs.modes(self._sandboxed).items() if path not in self._seen
        }
        self._seen.update(written)
        return Step(failure, finished.timed_out, advice or "", log.text(), finished.wall_seconds, written)

    def side(self, run: Step) -> Side:
        """Return what runs probes in this copy. Of the files in it so far, only those of `run` count as output."""
        others = self._seen - run.written.keys()

        def run_probe(probe: Probe) -> Output:
            process = self._process(probe.command, probe.timeout, sandbox.CappedLog(None))
            capture = Capture(probe, self._out)
            return capture.output(
                self._sandboxed.run(capture.attached(process), Cancel()), self._sandboxed, others
            )

        return run_probe

    def _process(self, command: str, seconds: float, log: sandbox.CappedLog) -> Process:
        env = {"RATCHET_SEED": "1", "RATCHET_SPLIT": "validation", "RATCHET_EXPERIMENT": "0"}
        env |= {**self._settings.evaluate.env, "RATCHET_OUT": str(empty(self._out))}
        return Process(command, env, seconds, log.write, writable=(self._out,))


@contextmanager
def rehearse(repository: Repository, settings: Settings, uncommitted: Collection[str]) -> Iterator[Rehearsal]:
    """Run `setup`, and yield a copy of HEAD in which the `uncommitted` files are as in the checkout."""
    folder, root = Path(tempfile.mkdtemp(prefix="ratchet-init-")).resolve(), repository.root
    try:
        (folder / "settings.toml").write_text(tomli_w.dumps({"runs_dir": str(folder)}), "utf-8")
        base = repository.load(repository.head())
        layout = Layout(Project(root, folder / "settings.toml"), settings, repository, base)
        refuse_case_collisions(layout.whole, folder)
        level = sandbox.choose(settings.sandbox.level, settings.sandbox.require)
        links = checkout_links(root, settings)
        mounts = Mounts(level, root, links, denied=(repository.git_dir,), cache=empty(folder / "cache"))
        own: Listing = {name: entry for name in uncommitted if (entry := entry_of(root / name))}
        whole = {**layout.whole, **own}
        host = prepare(
            settings, layout.scope, whole, layout.fixed, mounts, folder / "setup", repository, Cancel()
        )
        with closing(SandboxedCopy(folder / "copy", host.candidate, repository)) as sandboxed:
            sandboxed.reset_to(
                outputs.with_folders(
                    {**layout.visible(base), **own, **host.history}, settings.evaluate.outputs
                )
            )
            yield Rehearsal(sandboxed, settings, level, folder / "out")
    finally:
        remove(folder)


def telling_line(log: str) -> str:
    """Return the last line of a failed step's log that names an error, or else its last line."""
    lines = tail(log, lines=200, limit=20_000).splitlines() or [""]
    errors = [line for line in lines if re.search(r"(?i)error(\[\w+\])?:|^FAILED ", line)]
    return one_line((errors or lines)[-1], 160)
