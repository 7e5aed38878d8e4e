"""Defines a probe: a command that runs on a built tree, untimed, to see what it prints and writes."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ratchet.evaluation import outputs
from ratchet.evaluation.sandboxed_copy import Process, SandboxedCopy
from ratchet.records import EXECUTABLE
from ratchet.repo.files import walk
from ratchet.sandbox import CappedLog, Finished
from ratchet.text import duration, one_line, tail

GIVEN = "$RATCHET_OUT/.given"  # the folder in which a probe finds its files
_HIDDEN = re.compile(r"(^|/)\.")
_BYTES, _FILES = 64 * 2**20, 500  # that come back; of the rest of a stream or a file, a digest does


@dataclass(frozen=True)
class Probe:
    command: str
    seed: int
    timeout: float
    files: Mapping[str, bytes] = field(default_factory=dict)  # by their path in GIVEN
    reuse: bool = False  # whether an earlier output of this probe on this version will do


@dataclass(frozen=True)
class Output:
    """Holds what came of a probe."""

    failure: str | None = None  # such as "exits with 1"
    timed_out: bool = False
    printed: bytes = b""  # on standard output
    errors: str = ""  # the end of standard error
    files: Mapping[str, bytes] = field(
        default_factory=dict
    )  # by their path in the copy, or from "$RATCHET_OUT/"
    seconds: float = 0.0
    peak_memory_mb: float = 0.0

    @property
    def size(self) -> int:
        return len(self.printed) + sum(map(len, self.files.values()))

    @property
    def last_words(self) -> str:
        return one_line(tail(self.errors, 1), 200) or self.failure or ""


class Capture:
    """Gives a probe its files, and collects its output."""

    def __init__(self, probe: Probe, out: Path) -> None:
        self._probe, self._out = probe, out
        self._printed, self._errors = _Kept(_BYTES), CappedLog(None)
        for name, data in probe.files.items():
            (path := out / ".given" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)

    def attached(self, process: Process) -> Process:
        """Return the process with the probe's seed and timeout, and with its two streams led here as well."""

        def also(write: Callable[[bytes], None]) -> Callable[[bytes], None]:
            def both(chunk: bytes) -> None:
                write(chunk)
                process.output(chunk)

            return both

        env, timeout = {**process.env, "RATCHET_SEED": str(self._probe.seed)}, self._probe.timeout
        streams = also(self._printed.write), also(self._errors.write)
        return replace(process, env=env, timeout=timeout, output=streams[0], errors=streams[1])

    def output(self, finished: Finished, sandboxed: SandboxedCopy, skip: Collection[str] = ()) -> Output:
        """`skip` names files in the copy that are not this command's."""
        errors, failure = tail(self._errors.text(), 40), None
        if finished.timed_out:
            failure = f"has not ended after {duration(self._probe.timeout)}"
        elif finished.code:
            failure = f"exits with {finished.code}: {one_line(tail(errors, 1), 160)}".rstrip(": ")
        paths = {
            f"$RATCHET_OUT/{name}": entry.content
            for path, entry in walk(self._out.parent, self._out.name)
            if isinstance(entry.content, Path) and not _HIDDEN.search(name := path.partition("/")[2])
        }
        for name, mode in outputs.modes(sandboxed).items():
            if name not in skip and mode != EXECUTABLE and not outputs.is_litter(name):
                paths[name] = sandboxed.copy.path / name
        files, left = {}, _BYTES
        for name in sorted(name for name in paths if os.access(paths[name], os.R_OK))[:_FILES]:
            kept = _Kept(max(left, 0))
            with paths[name].open("rb") as file:
                while chunk := file.read(2**20):
                    kept.write(chunk)
            files[name] = kept.data()
            left -= len(files[name])
        seconds, memory = finished.wall_seconds, finished.peak_memory_mb
        return Output(failure, finished.timed_out, self._printed.data(), errors, files, seconds, memory)


class _Kept:
    """Keeps the start of a stream, and a digest of the rest."""

    def __init__(self, limit: int) -> None:
        self._limit, self._start, self._rest, self._more = limit, bytearray(), hashlib.sha256(), False

    def write(self, chunk: bytes) -> None:
        room = self._limit - len(self._start)
        self._start += chunk[:room]
        self._rest.update(chunk[room:])
        self._more |= len(chunk) > room

    def data(self) -> bytes:
        return (
            bytes(self._start)
            + f"\nand more, with the digest {self._rest.hexdigest()}\n".encode() * self._more
        )
