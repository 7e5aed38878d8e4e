"""Runs shell commands at one level of confinement, and finds out which levels work here."""

import functools
import importlib.util
import marshal
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from ratchet.cancel import Cancel
from ratchet.errors import Outage, SetupError
from ratchet.records import Usage
from ratchet.sandbox import bubblewrap, links, seatbelt
from ratchet.sandbox.policy import Level, Policy, Rules, gpu_devices, rules
from ratchet.sandbox.streams import Sink, Streams
from ratchet.sandbox.watch import memory_limit
from ratchet.text import one_line

# The clock that goes on while the machine is suspended. `time.monotonic` does not.
_CLOCK_WITH_SLEEP = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_TOLERATED_STALL = 0.005  # as a share of the command's time
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")


@dataclass(frozen=True)
class Finished:
    """Reports how a command ended. If it `slept` or `stalled`, its time and a timeout are not its own doing."""

    code: int
    timed_out: bool
    wall_seconds: float
    peak_memory_mb: float
    slept: bool  # the machine was suspended while it ran
    stalled: bool  # it had to wait to print, because this process was suspended, as by Ctrl-Z
    cpu_seconds: float  # of all its processes
    usage: Usage | None  # if it was watched, and this system allows that
    out_of_memory: bool = False  # it was ended because it had nearly all the memory that it could get


@dataclass(frozen=True)
class SharedCore:
    """Pins a command to a core, where it starts at the same moment as another and takes turns with it."""

    core: int
    seed: int  # the same for both, which gives them the same addresses in memory
    partner: socket.socket  # the other command has its other end; closing that lets this one go on alone


class Runner:
    """Runs commands one at a time, through a supervisor process that lasts until `close`. Not thread-safe."""

    def __init__(self, level: Level) -> None:
        self.level = level
        self._supervisor: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def workdir(self, policy: Policy) -> Path:
        """Returns the path at which a command sees its copy."""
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
        unlink_after: Path | None = None,
        watch: bool = False,
        shared: SharedCore | None = None,
    ) -> Finished:
        """Runs the command, and returns or raises only when every process that it started has ended.

        The supervisor then removes the file `unlink_after`, even if this process has been killed.
        """
        cancel.check()
        suspended = _time_suspended()
        with ExitStack() as pipes, ExitStack() as on_failure:
            on_failure.callback(self.close)
            streams = Streams(pipes)
            try:
                request = self._request(command, policy, env)
                request |= {"timeout": timeout, "nice": 10 if nice else 0}
                request |= {"watch": watch, "core": shared.core if shared else None}
                request["memory_limit"] = memory_limit()
                request["seed"] = shared.seed if shared else None
                request["unlink_after"] = os.fsencode(unlink_after or "")
                channel = self._supervisor_channel()
                partner = shared.partner if shared else None
                streams.send(channel, marshal.dumps(request), stdin, output, errors, partner)
            except OSError as error:
                raise Outage(f"Cannot start a process (sandbox: {self.level}): {error}") from error
            answer = streams.forward_output(channel, cancel)
            if not answer:
                raise Outage("The process that supervises the command was killed.")
            on_failure.pop_all()
        if (fields := marshal.loads(answer)) is None:
            said = one_line(streams.last_chunk.decode(errors="replace"))
            raise Outage(f"Cannot start a process (sandbox: {self.level}): {said}")
        seconds, seen = fields["wall_seconds"], fields.pop("seen")
        usage = Usage(seconds, fields["cpu_seconds"], **seen) if seen else None
        slept = _time_suspended() - suspended > 1
        stalled = streams.stalled_seconds > _TOLERATED_STALL * seconds
        return Finished(**fields, slept=slept, stalled=stalled, usage=usage)

    def close(self) -> None:
        """Ends the supervisor, and with it any command that still runs. A later `run` starts a new one."""
        if self._supervisor:
            (process, channel), self._supervisor = self._supervisor, None
            channel.close()
            # A process that is stuck in a driver cannot be killed, and must not hold the daemon too.
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)

    def _request(self, command: str, policy: Policy, env: Mapping[str, str]) -> dict[str, object]:
        """Puts the links in the copy, and describes the command for the supervisor."""
        copy = policy.copy.resolve()
        links.make_folder(copy)
        if self.level is Level.BUBBLEWRAP:
            prefix = bubblewrap.prepare(policy)
        else:
            links.make_symlinks(policy)
            prefix = seatbelt.prefix(policy) if self.level is Level.SEATBELT else []
        table = _with_devices(rules(policy)) if self.level is Level.LANDLOCK else {}
        return {
            "command": os.fsencode(_with_loader_variables(command, env)),
            "prefix": [os.fsencode(word) for word in prefix],
            "copy": os.fsencode(copy),
            "trees": [os.fsencode(copy), os.fsencode(os.path.realpath(policy.checkout or copy))],
            "env": _encoded(env),
            "landlock": _encoded(table),
            "network": policy.network,
        }

    def _supervisor_channel(self) -> socket.socket:
        """Returns the socket to the supervisor, which it starts if there is none."""
        if self._supervisor is None:
            channel, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-EsSB", _SUPERVISOR, _packages()],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={name: value for name, value in os.environ.items() if "LD_LIBRARY_PATH" in name},
                    start_new_session=True,
                )
            self._supervisor = process, channel
        return self._supervisor[1]


@functools.cache
def _packages() -> Path:
    """Returns the folder that holds psutil. The supervisor starts without `site`, to be quick and small."""
    spec = importlib.util.find_spec("psutil")
    assert spec and spec.origin, "psutil is not installed"
    return Path(spec.origin).parents[1]


def _with_loader_variables(command: str, env: Mapping[str, str]) -> str:
    """Sets DYLD_* again inside the shell, since macOS takes them from /bin/sh as it starts."""
    names = (name for name in env if name.startswith("DYLD_") and name.isidentifier())
    return "".join(f"export {name}={shlex.quote(env[name])}; " for name in names) + command


def _with_devices(table: Rules) -> Rules:
    """Adds Landlock's rules for /dev: only harmless devices and GPUs may be used.

    Otherwise root could read hidden files from the raw disk. CUDA also writes its threads' names to /proc.
    """
    usable = [*(f"/dev/{name}" for name in _DEVICES), *gpu_devices()]
    if {"/dev/nvidiactl", "/dev/nvmap"} & set(usable):
        usable.append("/proc")
    devices: Rules = {"/dev": "deny"}
    devices |= dict.fromkeys(usable, "write")
    return devices | table


def _encoded(texts: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(key): os.fsencode(value) for key, value in texts.items()}


def _time_suspended() -> float:
    """Returns how long the machine has slept since it started, plus a constant."""
    return time.clock_gettime(_CLOCK_WITH_SLEEP) - time.monotonic()


@functools.cache
def _why_unusable(level: Level) -> str | None:
    """Says why the level does not work here, or returns None. It launches a command that must not escape."""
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
    """Checks whether this level of confinement works on this machine."""
    return _why_unusable(level) is None


def how_to_confine() -> str:
    """Says what would give this machine a level of confinement, as the start of a sentence."""
    if sys.platform == "darwin":
        return "Start ratchet from a plain terminal, since sandbox-exec fails inside another sandbox"
    return "Install bubblewrap"


def choose(wanted: str, require: bool) -> Level:
    """Returns the level that `sandbox.level` names, or for "auto" the strongest that works here."""
    level = next(filter(works, Level)) if wanted == "auto" else Level(wanted)
    if not works(level):
        raise SetupError(
            f'sandbox.level "{level}" does not work here ({_why_unusable(level)}). Set it to "auto".'
        )
    if require and level is Level.NONE:
        remedy = how_to_confine() if wanted == "auto" else 'Set sandbox.level to "auto"'
        raise SetupError(
            f"sandbox.require is on, but the steps would run unconfined. {remedy}, or turn it off."
        )
    return level
