"""Runs on a host, where it answers the daemon's requests over standard input and output.

The daemon sends this file's text to the host's own Python, so it needs only the standard library. Its one request
there is to install the worker. It then starts again under the worker's Python, and passes requests to a `Worker`.

A message is one line: a mark, a number and base64. Launchers pass lines on promptly, and whatever else they or a
login script print is told apart. When its input ends or falls silent, this process ends with all that it started.
"""

import base64
import fcntl
import hashlib
import io
import json
import os
import re
import select
import shutil
import signal
import site
import socket
import subprocess
import sys
import sysconfig
import threading
import time
import venv
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

BEAT_SECONDS, SILENCE_SECONDS = 3.0, 30.0
BEAT, HELLO, FIRST_REQUEST = (
    0,
    1,
    2,
)  # the numbers of messages. A request's number, negated, reports its failure
_MESSAGE = re.compile(rb"@ratchet (-?\d+) ([A-Za-z0-9+/=]*);\r?$")

_installers: list[subprocess.Popen[str]] = []


def encode(number: int, data: bytes = b"") -> bytes:
    return b"\n@ratchet %d %s;\n" % (number, base64.b64encode(data))


def decode(line: bytes) -> tuple[int, bytes] | None:
    """Return a message's number and data, or None if the line is something else."""
    with suppress(ValueError):
        if match := _MESSAGE.search(line):
            return int(match[1]), base64.b64decode(match[2])
    return None


def lines(file: int, may_wait: Callable[[float], bool]) -> Iterator[bytes]:
    """Yield a file's lines until it ends. Raises TimeoutError when `may_wait` refuses the seconds of a silence."""
    pending, silence, poll = bytearray(), 0.0, select.poll()
    poll.register(file, select.POLLIN)
    while True:
        if not poll.poll(500):
            silence += 0.5  # not by the clock, which also runs while this process is stopped
            if not may_wait(silence):
                raise TimeoutError
        elif chunk := os.read(file, 2**16):
            silence = 0.0
            pending += chunk
            if b"\n" in chunk:
                *whole, pending = pending.split(b"\n")
                yield from map(bytes, filter(None, whole))
        else:
            return


class _Server:
    """Answers each request in a thread of its own."""

    def __init__(self) -> None:
        self._out, self._sending = os.fdopen(os.dup(1), "wb"), threading.Lock()
        os.dup2(2, 1)  # nothing else may print into a message

    def serve(self, answer: Callable[[bytes], bytes]) -> NoReturn:
        try:
            self._send(
                HELLO, json.dumps({"host": socket.gethostname(), "worker": bool(__package__)}).encode()
            )
            threading.Thread(target=self._beat, daemon=True).start()
            for line in lines(0, lambda silence: silence < SILENCE_SECONDS):
                if (message := decode(line)) and message[0] != BEAT:
                    threading.Thread(target=self._answer, args=(answer, *message), daemon=True).start()
        finally:
            _end()

    def install(self, request: bytes) -> bytes:
        """Start the worker in place of this process. Returns only to ask for the source, which it lacks."""
        if python := _installed(json.loads(request)):
            with self._sending:
                os.dup2(self._out.fileno(), 1)
                os.execv(python, [str(python), "-I", "-m", "ratchet.evaluation.launch.serve"])
        return b""

    def _answer(self, answer: Callable[[bytes], bytes], number: int, request: bytes) -> None:
        try:
            data = answer(request)
        except Exception as error:  # noqa: BLE001  (the daemon waits for an answer, whatever it is)
            number, data = -number, (str(error) or repr(error)).encode(errors="replace")
        self._send(number, data)

    def _beat(self) -> None:
        while True:
            time.sleep(BEAT_SECONDS)
            self._send(BEAT)

    def _send(self, number: int, data: bytes = b"") -> None:
        with self._sending, suppress(OSError):  # the input ends too
            self._out.write(encode(number, data))
            self._out.flush()


def _end(*_: object) -> NoReturn:
    """End at once. The steps' supervisors notice that, and end the steps."""
    for process in _installers:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    os._exit(0)


def _installed(bundle: dict[str, Any]) -> Path | None:
    """Return the Python of the worker's environment, or None if that has to be made and the bundle has no source.

    Hosts that share a home folder share an environment only if they have the same Python and the same packages.
    """
    lacking = [f"{name}>={least}" for name, least in bundle["needs"].items() if not _has(name, least)]
    kind = (bundle["digest"], sys.executable, sys.version, os.uname().machine, lacking)
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ratchet-worker")
    folder = root / hashlib.sha256(repr(kind).encode()).hexdigest()[:16]
    draft = folder.with_name(f"{folder.name}-{socket.gethostname()}")
    root.mkdir(parents=True, exist_ok=True)
    with open(f"{draft}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            if "source" not in bundle:
                return None
            try:
                _make_environment(draft, base64.b64decode(bundle["source"]), lacking)
                with suppress(OSError):  # another host was quicker
                    draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder / "bin" / "python"


def _has(name: str, least: str) -> bool:
    try:
        found, wanted = ([*map(int, re.findall(r"\d+", text))] for text in (metadata.version(name), least))
    except metadata.PackageNotFoundError:
        return False
    return found >= wanted


def _make_environment(folder: Path, source: bytes, lacking: list[str]) -> None:
    """Make a virtual environment that has ratchet's source, the packages of this Python, and those that it lacks."""
    venv.create(folder, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    zipfile.ZipFile(io.BytesIO(source)).extractall(packages)
    sites = [*filter(None, [site.ENABLE_USER_SITE and site.getusersitepackages()]), *site.getsitepackages()]
    (packages / "host.pth").write_text("".join(f"import site; site.addsitedir({path!a})\n" for path in sites))
    if lacking:
        _install_packages(str(folder / "bin" / "python"), lacking)


def _install_packages(python: str, names: list[str]) -> None:
    if not _failure(python, "-m", "pip", "--version") or not _failure(python, "-m", "ensurepip"):
        failure = _failure(python, "-m", "pip", "install", "--no-input", "--no-cache-dir", *names)
    elif uv := shutil.which("uv"):
        failure = _failure(uv, "pip", "install", "--python", python, *names)
    else:
        failure = "it has neither pip nor uv"
    if failure:
        wanted = " ".join(f"'{name}'" for name in names)
        raise RuntimeError(f"{sys.executable} needs {wanted}, and installing that failed: {failure}")


def _failure(*command: str) -> str | None:
    """Run a command, and return its last line if it fails."""
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    _installers.append(process)
    said = process.communicate()[0].strip().rpartition("\n")[2]
    _installers.remove(process)
    return (said or f"exit code {process.returncode}") if process.returncode else None


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, _end)
    server = _Server()
    if not __package__:
        server.serve(server.install)
    from ratchet.evaluation.remote.worker import Worker

    server.serve(Worker().answer)


if __name__ == "__main__":
    main()
