"""The ways in which work ends early, and the exit code of each."""


class RatchetError(Exception):
    """A failure that is shown as one message, never as a traceback."""

    exit_code = 1


class Busy(RatchetError):
    """Another command holds the repository's lock."""


class SetupError(RatchetError):
    """The usage or the set-up is wrong. The message says what to do next."""

    exit_code = 2


class Blocked(RatchetError):
    """Waiting will not help: the run needs a person."""

    exit_code = 3


class Outage(Exception):
    """Something outside is down for now. The same work is tried again later."""

    def __init__(self, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after
        self.usd = 0.0  # that the steps had cost by then


class TryLater(Outage):
    """A step has asked to be run again later. A broken one may ask for ever, so the wait has an end."""


class Cancelled(Exception):
    """The run is ending, and this work is given up."""


class Exhausted(Exception):
    """The money or the ideas have run out, so the run finishes."""
