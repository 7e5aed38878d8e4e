"""What a command that evaluates prints as it goes: a line for each experiment, above the work in hand."""

import errno
import os
import sys
import time
from contextlib import ExitStack
from typing import Any, Self, TextIO

from ratchet.records import Outcome
from ratchet.store.rows import ExperimentRow
from ratchet.text import duration, number, one_line, plain
from ratchet.views.wording import shown_outcome

_STYLES = {
    Outcome.KEPT: "bold green",
    Outcome.PROMISING: "green",
    Outcome.BASELINE: "bold",
    Outcome.CRASHED: "red",
    Outcome.REJECTED: "yellow",
}
_SHOWN = 8


class Live:
    def __init__(self, *, animated: bool = True) -> None:
        self._animated = animated and sys.stderr.isatty()
        self._doing: dict[object, tuple[str, float]] = {}
        self._console: Any = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._animated:
            from rich import console, live

            self._console = console.Console(stderr=True, highlight=False)
            options: dict[str, Any] = {"transient": True, "redirect_stdout": False, "redirect_stderr": False}
            self._stack.enter_context(
                live.Live(console=self._console, get_renderable=self._progress, **options)
            )
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._stack.close()
        except OSError:
            _silence(sys.stderr)

    def say(self, message: str, *, loud: bool = False) -> None:
        self._print(sys.stderr, plain(message), "bold yellow" if loud else "dim")

    def doing(self, key: object, activity: str | None) -> None:
        if activity is None:
            self._doing.pop(key, None)
        else:
            self._doing[key] = (activity, time.monotonic())

    def finished(self, row: ExperimentRow) -> None:
        what = (
            row.reason
            if row.id == 0 or not row.hypothesis
            else f"{one_line(row.hypothesis, 90)} | {row.reason}"
        )
        outcome = shown_outcome(row.outcome, row.undoes)
        line = f"{row.id:>4}  {outcome:<11} {number(row.value):>9}  {one_line(what, 400)}"
        self._print(sys.stdout, line, _STYLES.get(Outcome(row.outcome), ""))

    def _progress(self) -> Any:
        from rich.text import Text

        now, doing = time.monotonic(), list(self._doing.values())[:_SHOWN]
        lines = (f"{duration(int(now - since)):>6}  {one_line(activity)}" for activity, since in doing)
        return Text("\n".join(lines), "cyan", no_wrap=True, overflow="ellipsis")

    def _print(self, stream: TextIO, text: str, style: str) -> None:
        """Print a line. A closed pipe, a lost terminal or a full disk does not end the run."""
        text = text.encode(stream.encoding or "utf-8", "replace").decode(stream.encoding or "utf-8")
        try:
            if self._console and stream.isatty():
                self._console.print(text, style=style, markup=False, emoji=False, soft_wrap=True)
            else:
                stream.write(f"{text}\n")  # in one piece, since several threads print
                stream.flush()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                _silence(stream)


class Progress(Live):
    """What `try` prints while a person waits. Without a terminal, each new piece of work gets a line."""

    def doing(self, key: object, activity: str | None) -> None:
        if activity and not self._animated and activity != self._doing.get(key, ("",))[0]:
            self.say(one_line(activity))
        super().doing(key, activity)


def _silence(stream: TextIO) -> None:
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
