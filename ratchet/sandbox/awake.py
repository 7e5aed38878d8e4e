"""Keeps the machine from going to sleep, where it has a way to ask."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_SYSTEMD = ["systemd-inhibit", "--what=sleep", "--who=ratchet", "--why=Experiments are running"]


@contextmanager
def stay_awake() -> Iterator[None]:
    """Asks the system not to sleep during the block. The request also ends if this process is killed."""
    with ExitStack() as stack:
        with suppress(OSError):
            inhibitor = subprocess.Popen(
                [*(["caffeinate", "-i", "-s"] if sys.platform == "darwin" else _SYSTEMD), "cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(inhibitor)
            stack.callback(inhibitor.terminate)
        yield
