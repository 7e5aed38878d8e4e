"""What `doctor` prints: a line for each check, above the work in hand."""

from typing import Self

from rich.text import Text

from ratchet.setup.checks import Check
from ratchet.store.rows import ExperimentRow
from ratchet.text import one_line, plain
from ratchet.views.terminal import Sheet

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}
_COLUMN = 9


class Screen:
    def __init__(self) -> None:
        self._console = Sheet().console
        self._status = self._console.status("")

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._status.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._status.stop()

    def show(self, check: Check) -> None:
        console, text = self._console, Text(plain(check.text))
        lines = (
            text.wrap(console, max(console.width - 2 * _COLUMN, 20)) if console.is_terminal else text.split()
        )
        head = Text.assemble(
            (check.verdict.ljust(_COLUMN), _STYLES[check.verdict]), check.name.ljust(_COLUMN)
        )
        console.print(head + Text("\n" + " " * 2 * _COLUMN).join(lines), soft_wrap=True)

    def doing(self, key: object, activity: str | None) -> None:
        self._status.update(Text(one_line(activity or ""), "cyan"))

    def say(self, message: str, *, loud: bool = False) -> None:
        """The checks say all that a run would."""

    def finished(self, experiment: ExperimentRow) -> None:
        """No experiment is finished here."""
