"""Writes a view's value to standard output, as JSON or as lines that suit the terminal."""

import io
import json
import math
import sys
from collections.abc import Sequence
from dataclasses import is_dataclass
from datetime import datetime

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ratchet.text import plain

Cell = str | tuple[str, str]  # words, or words and their style

LABEL = 11
_ASCII = str.maketrans(
    {"…": "...", "±": "+/-", "→": "->", "×": "x", "│": "|", "┤": "+"}
    | dict(zip("▁▂▃▄▅▆▇█", "__--==##", strict=True))
)


def to_json(value: object) -> str:
    return json.dumps(_jsonable(value), indent=2)


def _jsonable(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return _jsonable(vars(value)) if is_dataclass(value) else value


class Sheet:
    """Lines of plain text. In a pipe they are left whole, unless they must `fit` a screen there too."""

    def __init__(self, *, fit: bool = False) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        self.console = Console()
        self.width = max(self.console.width, 20) if fit or self.console.is_terminal else None
        self.lines: list[Text] = []

    def line(self, *cells: Cell, cut: bool = False) -> None:
        line = Text.assemble(*map(self._safe, cells))
        self.lines.append(self._cut(line) if cut else line)

    def heading(self, words: str) -> None:
        self.line()
        self.line((words, "bold"))

    def block(self, text: str, style: str = "") -> None:
        for line in plain(text).split("\n"):
            self.line("  ", (line, style))

    def say(self, words: str, style: str = "") -> None:
        self.lines += self._wrapped((words, style), 0)

    def field(self, label: str, *values: Cell, cut: bool = False) -> None:
        """Each value starts a line, and the first has the label. Empty ones are left out."""
        for value in values:
            if not self._safe(value)[0]:
                continue
            for line in [Text(*self._safe(value))] if cut else self._wrapped(value, LABEL):
                whole = Text.assemble((label.ljust(LABEL), "dim"), line)
                self.lines.append(self._cut(whole))
                label = ""

    @staticmethod
    def titles(*words: str) -> list[Cell]:
        return [(title, "dim") for title in words]

    def table(self, rows: Sequence[Sequence[Cell]], align: str) -> None:
        """`align` has < or > for each column. What does not fit is cut from the right."""
        safe = [[self._safe(cell) for cell in row] for row in rows]
        widths = [max(cell_len(words) for words, _ in column) for column in zip(*safe, strict=True)]
        for row in safe:
            line = Text()
            for (words, style), width, side in zip(row, widths, align, strict=True):
                gap = " " * (width - cell_len(words))
                line.append(f"{gap}{words}  " if side == ">" else f"{words}{gap}  ", style)
            line.rstrip()
            self.lines.append(self._cut(line))

    def print(self) -> None:
        for start in range(0, len(self.lines), 100):
            self.console.print(Text("\n").join(self.lines[start : start + 100]), soft_wrap=True)

    def _safe(self, cell: Cell) -> tuple[str, str]:
        words, style = (cell, "") if isinstance(cell, str) else cell
        words = plain(words).expandtabs(4).replace("\n", " ")
        return words if self.console.encoding.startswith("utf") else words.translate(_ASCII), style

    def _wrapped(self, cell: Cell, indent: int) -> list[Text]:
        text = Text(*self._safe(cell))
        lines = list(text.wrap(self.console, self.width - indent)) if self.width else [text]
        for line in lines:
            line.rstrip()
        return lines

    def _cut(self, line: Text) -> Text:
        if self.width and line.cell_len > self.width:
            mark, _ = self._safe("…")
            line.truncate(self.width - len(mark))
            line.append(mark)
        return line
