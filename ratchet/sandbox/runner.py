"""Runs shell commands at one level of confinement, and finds out which levels work here."""

import functools
import marshal
import os
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from ratchet.cancel import Cancel
from ratchet.errors import Outage, SetupError
from ratchet.sandbox import bubblewrap, links, seatbelt
from ratchet.sandbox.policy import Level, Policy, Rules, gpus, rules
from ratchet.text import one_line

Sink = Callable[[bytes], None]

# The clock that goes on while the machine is suspended. `time.monotonic` does not.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")


@dataclass(frozen=True)
class Finished:
    code: int
    timed_out: bool
    wall_seconds: float
    peak_memory_mb: float
    slept: bool


class Runner:
    """For one thread at a time. Its supervisor starts with the first command and lasts until `close`."""

    def __init__(self, level: Level) -> None:
        self.level = level
        self._supervisor: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def workdir(self, policy: Policy) -> Path:
        return bubblewrap.workdir(policy) if self.level is Level.BUBBLEWRAP else policy.copy.resolve()

    def run(
        self,
        command: str,
        policy: Policy,
        env: Mapping[str, str],
        *,
        timeout: float,
        cancel: Cancel,
        output: Sink,
        errors: Sink | None = None,
        stdin: Path | None = None,
        nice: bool = False,
    ) -> Finished:
        """However this ends, every process that the command started has ended before."""
        cancel.check()
        suspended = _time_suspended()
        with ExitStack() as pipes, ExitStack() as on_failure:
            on_failure.callback(self.close)
            streams = _Streams(pipes)
            try:
                request = self._prepare(command, policy, env) | {"timeout": timeout, "nice": 10 * nice}
                channel = self._connect()
                streams.send(channel, marshal.dumps(request), stdin, output, errors)
            except OSError as error:
                raise Outage(f"Cannot start a process (sandbox: {self.level}): {error}") from error
            answer = streams.pump(channel, cancel)
            if not answer:
                raise Outage("The process that supervises the command was killed.")
            on_failure.pop_all()
        if (fields := marshal.loads(answer)) is None:
            said = one_line(streams.last.decode(errors="replace"))
            raise Outage(f"Cannot start a process (sandbox: {self.level}): {said}")
        code, timed_out, seconds, memory = fields
        return Finished(code, timed_out, seconds, memory, _time_suspended() - suspended > 1)

    def close(self) -> None:
        if self._supervisor:
            (process, channel), self._supervisor = self._supervisor, None
            channel.close()
            # A process that is stuck in a driver cannot be killed, and must not hold the daemon too.
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)

    def _prepare(self, command: str, policy: Policy, env: Mapping[str, str]) -> dict[str, object]:
        copy = policy.copy.resolve()
        links.make_folder(copy)
        if self.level is Level.BUBBLEWRAP:
            prefix = bubblewrap.prepare(policy)
        else:
            links.make_symlinks(policy)
            prefix = seatbelt.prefix(policy) if self.level is Level.SEATBELT else []
        table = _with_devices(rules(policy)) if self.level is Level.LANDLOCK else {}
        return {
            "command": os.fsencode(command),
            "prefix": [os.fsencode(word) for word in prefix],
            "copy": os.fsencode(copy),
            "trees": [os.fsencode(copy), os.fsencode(os.path.realpath(policy.checkout or copy))],
            "env": _encoded(env),
            "landlock": _encoded(table),
            "network": policy.network,
        }

    def _connect(self) -> socket.socket:
        if self._supervisor is None:
            channel, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-EsSB", Path(__file__).with_name("supervisor.py")],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={name: value for name, value in os.environ.items() if "LD_LIBRARY_PATH" in name},
                    start_new_session=True,
                )
            self._supervisor = process, channel
        return self._supervisor[1]


class _Streams:
    """The pipes of one launch."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._selector = stack.enter_context(selectors.DefaultSelector())
        self.last = b""

    def send(
        self, channel: socket.socket, request: bytes, stdin: Path | None, output: Sink, errors: Sink | None
    ) -> None:
        with ExitStack() as theirs:
            files = [theirs.enter_context(open(stdin or os.devnull, "rb", buffering=0)).fileno()]
            files.append(self._pipe(output, theirs))
            files.append(self._pipe(errors, theirs) if errors else files[1])
            socket.send_fds(channel, [len(request).to_bytes(4)], files)
        channel.sendall(request)

    def pump(self, channel: socket.socket, cancel: Cancel) -> bytes:
        """Passes output on until the supervisor answers, and returns the answer."""
        self._selector.register(channel, selectors.EVENT_READ)
        while True:
            cancel.check()
            ready = [key for key, _ in self._selector.select(0.05)]
            if ready and all(key.fileobj is channel for key in ready) and not self._pending():
                with suppress(ConnectionResetError):
                    return channel.recv(4096)
                return b""
            for key in ready:
                if key.data:
                    self._pass_on(key)

    def _pending(self) -> bool:
        return any(key.data for key, _ in self._selector.select(0))

    def _pass_on(self, key: selectors.SelectorKey) -> None:
        if data := os.read(key.fd, 1 << 16):
            self.last = data
            key.data(data)
        else:
            self._selector.unregister(key.fd)

    def _pipe(self, sink: Sink, theirs: ExitStack) -> int:
        read, write = os.pipe()
        self._stack.callback(os.close, read)
        theirs.callback(os.close, write)
        self._selector.register(read, selectors.EVENT_READ, sink)
        return write


def _with_devices(table: Rules) -> Rules:
    """Root could read hidden files from the raw disk. CUDA writes its threads' names to /proc."""
    usable = [*(f"/dev/{name}" for name in _DEVICES), *gpus()]
    if "/dev/nvidiactl" in usable:
        usable.append("/proc")
    devices: Rules = {"/dev": "deny"}
    devices |= dict.fromkeys(usable, "write")
    return devices | table


def _encoded(texts: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(key): os.fsencode(value) for key, value in texts.items()}


def _time_suspended() -> float:
    return time.clock_gettime(_STEADY) - time.monotonic()


@functools.cache
def _failure(level: Level) -> str | None:
    """Why the level does not work here, found by launching a command that must not escape."""
    if level is Level.NONE:
        return None
    if sys.platform != ("darwin" if level is Level.SEATBELT else "linux"):
        return "it is for another operating system"
    with tempfile.TemporaryDirectory() as folder, closing(Runner(level)) as runner:
        policy = Policy(Path(folder, "copy"), None)
        command = "echo > inside && ! (echo > ../outside)"
        try:
            code = runner.run(command, policy, {}, timeout=60, cancel=Cancel(), output=lambda _: None).code
        except Outage as outage:
            return str(outage)
    return "a trial command was not confined as it should be" if code else None


def works(level: Level) -> bool:
    return _failure(level) is None


def choose(wanted: str, require: bool) -> Level:
    level = next(filter(works, Level)) if wanted == "auto" else Level(wanted)
    if not works(level):
        raise SetupError(f'sandbox.level "{level}" does not work here ({_failure(level)}). Set it to "auto".')
    if require and level is Level.NONE:
        remedy = "Install bubblewrap" if wanted == "auto" else 'Set sandbox.level to "auto"'
        raise SetupError(
            f"sandbox.require is on, but the steps would run unconfined. {remedy}, or turn it off."
        )
    return level
