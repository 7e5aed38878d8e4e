"""Lets the daemon outlive its terminal. The command returns once the daemon has started, or has failed to."""

import io
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

KEPT_BYTES = 500_000  # of the log's start and of its end, whenever it has grown to four times this


class _Log(io.FileIO):
    """A log file that cuts out its middle when it has grown too long."""

    def write(self, data: Any) -> int:
        file = self.fileno()
        if (size := os.fstat(file).st_size) > 4 * KEPT_BYTES:
            end = os.pread(file, KEPT_BYTES, size - KEPT_BYTES).partition(b"\n")[2]
            self.truncate(KEPT_BYTES)
            super().write(b"\n[... lines left out; `ratchet log` has every experiment ...]\n" + end)
        return super().write(data)


def detach(log: Callable[[], Path]) -> Callable[[], None]:
    """Fork the daemon, and return in it alone, with a function that lets the command exit.

    Call it before any thread starts.
    """
    waiting, starting = os.pipe()
    if daemon := os.fork():
        os.close(starting)
        sys.exit(_await_start(daemon, waiting))
    os.close(waiting)
    os.setsid()
    _redirect(os.open(os.devnull, os.O_RDONLY), 0)
    only_once = threading.Lock()

    def started() -> None:
        if only_once.acquire(blocking=False):
            path = log()
            with suppress(OSError):  # the earlier log may be all that tells why that daemon died
                path.replace(f"{path}.1")
            _redirect(os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o644), 1, 2)
            capped = io.BufferedWriter(_Log(1, "w", closefd=False))
            sys.stdout = sys.stderr = io.TextIOWrapper(capped, "utf-8", "replace", line_buffering=True)
            try:
                os.write(starting, b"!")
            except BrokenPipeError:
                pass  # the command was killed while it waited
            finally:
                os.close(starting)

    return started


def _await_start(daemon: int, pipe: int) -> int:
    signal.signal(signal.SIGINT, lambda *_: os.kill(daemon, signal.SIGTERM))
    if os.read(pipe, 1):
        print(f"The daemon is running (process {daemon}). See `ratchet status`; end it with `ratchet stop`.")
        return 0
    code = os.waitstatus_to_exitcode(os.waitpid(daemon, 0)[1])
    return code if code >= 0 else 1


def _redirect(file: int, *streams: int) -> None:
    for stream in streams:
        os.dup2(file, stream)
    os.close(file)
