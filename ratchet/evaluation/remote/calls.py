"""Defines how a call and its answer travel between the daemon and a worker."""

import io
import pickle
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from ratchet.cancel import Cancel
from ratchet.errors import Outage
from ratchet.text import duration

CALL_TIMEOUT = 120.0  # the time limit of every call that runs no command and moves no blobs


class Lost(Outage):
    """A worker, or the way to it, does not answer."""


class Channel(Protocol):
    """Carries requests to one worker. Any thread may use it."""

    def send(self, request: bytes) -> Future[bytes]:
        """Return a future for the worker's answer, which fails with Lost if there will be none."""

    def close(self) -> None:
        """End the worker, and with it the commands that it is running."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Send a path as its text, since its class lives in other modules in other versions of Python."""
        return (_path, (str(value),)) if isinstance(value, Path) else NotImplemented


def _path(text: str) -> Path:
    return Path(text)


def pack(value: object) -> bytes:
    """Pickle a value so that every supported version of Python can load it."""
    _Pickler(file := io.BytesIO(), protocol=5).dump(value)
    return file.getvalue()


def wait_for(future: Future[Any], cancel: Cancel, seconds: float = CALL_TIMEOUT) -> Any:
    """Wait for a future and return its result. Raise Lost after `seconds`, or Cancelled on a cancel."""
    deadline = time.monotonic() + seconds
    while not wait([future], 0.05).done:
        cancel.check()
        if time.monotonic() > deadline:
            raise Lost(f"no answer in {duration(seconds)}")
    return future.result()


@contextmanager
def holding(lock: threading.Lock, cancel: Cancel) -> Iterator[None]:
    """Hold a lock for a `with` block. A cancel interrupts the wait for it."""
    while not lock.acquire(timeout=0.05):
        cancel.check()
    try:
        yield
    finally:
        lock.release()
