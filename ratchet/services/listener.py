"""The seam to whatever shows a run's progress in the terminal."""

from typing import Protocol

from ratchet.store.rows import ExperimentRow


class Listener(Protocol):
    """Any thread may call it."""

    def say(self, message: str, *, loud: bool = False) -> None: ...

    def doing(self, key: object, activity: str | None) -> None:
        """Show what the work with this key is doing, or with None, that it has ended."""

    def finished(self, experiment: ExperimentRow) -> None: ...


class Silent:
    """The listener of a script that wants no progress."""

    def say(self, message: str, *, loud: bool = False) -> None:
        pass

    def doing(self, key: object, activity: str | None) -> None:
        pass

    def finished(self, experiment: ExperimentRow) -> None:
        pass
