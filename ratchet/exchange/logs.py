"""Reads a log as a finished run. What the log leaves open is asked for, never guessed."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from ratchet.errors import SetupError
from ratchet.exchange import cells
from ratchet.exchange.json_logs import from_json
from ratchet.exchange.table import COMMIT, COUNTER, SIZE_LIMIT, STATUS, TEXT, Row, Table, from_text
from ratchet.reading.units import convert
from ratchet.records import Outcome
from ratchet.store.rows import ExperimentRow, RunRow
from ratchet.text import one_line, read_text

_KEEPS = (Outcome.BASELINE, Outcome.KEPT)
_SIGNS = {"minimize": -1, "maximize": 1}
_SAID = {
    "minimize": r"lower[ _-]is[ _-]better|\bminimi[sz]e|(direction|goal)\W+(lower|min)\b",
    "maximize": r"higher[ _-]is[ _-]better|\bmaximi[sz]e|(direction|goal)\W+(higher|max)\b",
}
_BOOKKEEPING = re.compile(r"memory_gb|seed|parent|time_?stamp|date|(.*_)?(delta|budget|baseline)(_.*)?")
_OWN_FIELDS = ("gain", "gain_error", "seconds", "usd")

Values = list[float | None]


def read_tables(path: Path) -> list[Table]:
    """Read a log's table. A JSON Lines log has one for each of its segments."""
    text = read_text(path, SIZE_LIMIT)
    return (
        from_json(path, text)
        if re.match(r'(?:\s*+(?:#|//|```).*+)*+\s*(\[\s*[{\]]|{\s*")', text)
        else [from_text(path, text)]
    )


@dataclass(frozen=True)
class Log:
    """A table, and the flags that settle what it leaves open."""

    table: Table
    metric_flag: str | None = None
    goal_flag: str | None = None
    decimal_flag: str | None = None

    def run(self, name: str) -> RunRow:
        label = self._constant("metric") if self._own and self._metric == "value" else None
        if not self.table.headed:
            label = None if self._flagged else self.metric_flag or "metric"
        if self._is_labelled:
            label = self.table.label
        return RunRow(
            name=name,
            metric=label or self._metric,
            goal=self._goal,
            unit=self._unit or (self.table.unit if self._is_labelled else ""),
            state="finished",
            agent="imported",
            why=f"imported from {one_line(self.table.path.name)}",
        )

    @cached_property
    def segments(self) -> list[range]:
        """Split the rows at each later baseline, since the values before it measured something else."""
        starts, begun = [0], False
        for at, (row, said) in enumerate(zip(self.table.rows, self._said, strict=True)):
            counts = said in _KEEPS or not self._status
            described = not self._own and cells.names_baseline(row[self.table.named(*TEXT)])
            if begun and counts and (said == Outcome.BASELINE or described):
                starts.append(at)
            begun = begun or counts
        return [range(*ends) for ends in pairwise([*starts, len(self.table.rows)])]

    def experiments(self, run: str, segment: int = 0) -> list[ExperimentRow]:
        sign, beside = _SIGNS[self._goal], self._beside
        found: list[ExperimentRow] = []
        best = None
        for at in self.segments[segment]:
            row, said, value = self.table.rows[at], self._said[at], self._values[at]
            gain = None if value is None or best is None else sign * (value - best)
            if gain is not None and gain < 0 and cells.only_passed(row[self._status]):
                said = Outcome.DISCARDED
            outcome = self._outcome(said, value, gain, first=not found)
            # A crash is logged with zeros in every column.
            numbers = {
                k: n for k, cell in beside.items() if (n := cell[at]) or (n == 0 and value is not None)
            }
            fields: dict[str, Any] = {"gain": gain, "usd": None, **self._words(row, outcome, self._notes[at])}
            if self._own:
                fields |= {key: numbers.pop(key) for key in _OWN_FIELDS if key in numbers}
            number = found[-1].id + 1 if found else int(outcome != Outcome.BASELINE)
            found.append(
                ExperimentRow(run=run, id=number, outcome=outcome, value=value, numbers=numbers, **fields)
            )
            best = value if outcome in _KEEPS and value is not None else best
        return found

    def notes(self) -> list[str]:
        """List the rows and lines that were not fully understood, each with its place."""
        noted = zip(self.table.rows, self._notes, strict=True)
        return [*(f"{row.place}: {note}" for row, note in noted if note), *self.table.skipped]

    @cached_property
    def _beside(self) -> dict[str, Values]:
        return {name: self._numbers(name, ask=False) for name in self._numeric if name != self._metric}

    @cached_property
    def _notes(self) -> list[str]:
        notes = []
        for row, said, value in zip(self.table.rows, self._said, self._in_unit, strict=True):
            cell, odd = row[self._metric], []
            if self._status and said is None:
                odd.append(
                    f"its status {one_line(row[self._status], 40)!r} is unknown, so it counts as not kept"
                )
            if value is None and said != Outcome.CRASHED and not cells.missing(cell):
                odd.append(
                    f"its value {one_line(cell, 40)!r} is not a number"
                    + (f" in {self._unit}" if self._unit else "")
                )
            notes.append(f"it {row.flaw}" if row.flaw else " and ".join(odd))
        return notes

    @property
    def _is_labelled(self) -> bool:
        """Check whether the metric is the one that the log itself names."""
        return bool(self.table.label) and self._metric == "metric"

    def _outcome(self, said: Outcome | None, value: float | None, gain: float | None, first: bool) -> Outcome:
        if said is None and self._status:
            return Outcome.CRASHED if value is None else Outcome.DISCARDED
        if said is None:
            said = (
                Outcome.CRASHED
                if value is None
                else Outcome.KEPT
                if gain is None or gain > 0
                else Outcome.DISCARDED
            )
        if said in _KEEPS:
            return Outcome.BASELINE if first else Outcome.KEPT
        if said == Outcome.REJECTED and not self._own:
            return Outcome.CRASHED if value is None else Outcome.DISCARDED
        return said

    def _words(self, row: Row, outcome: Outcome, note: str) -> dict[str, str | None]:
        texts = [row[column] for column in TEXT if row[column]]
        said = f"logged as {row[self._status]}" if self._status else f"{outcome}, going by its number alone"
        reason = row["reason"] or "; ".join(texts[1:]) or ("" if note else said)
        return {
            "hypothesis": texts[0] if texts else "",
            "reason": one_line("; ".join(filter(None, (note and f"as logged, {note}", reason))), 1000),
            "commit": cells.commit(row[self.table.named(*COMMIT)]),
        }

    @cached_property
    def _own(self) -> bool:
        """ratchet wrote it, so its words and its zeros mean what they say."""
        return {"id", "outcome", "reason"} <= set(self.table.columns)

    def _constant(self, column: str) -> str | None:
        said = {cells.name(row[column]).rstrip(".") for row in self.table.rows}
        return self.table.rows[-1][column] if len(said) == 1 else None

    def _filled(self, column: str) -> list[str]:
        return [row[column] for row in self.table.rows if not cells.missing(row[column])]

    @cached_property
    def _numeric(self) -> list[str]:
        """Columns that hold mostly numbers, or nothing."""
        columns = (
            column for column in self.table.columns if column not in (*COMMIT, *TEXT, *COUNTER, "parent")
        )
        return [
            column
            for column in columns
            if 2 * sum(bool(cells.number(cell)) for cell in self._filled(column)) >= len(self._filled(column))
        ]

    @cached_property
    def _status(self) -> str | None:
        for column in STATUS:
            if column in self.table.columns and not (column in self._numeric and self._filled(column)):
                return column
        others = (column for column in self.table.columns if column not in TEXT)
        return next((c for c in others if Outcome.DISCARDED in map(cells.outcome, self._filled(c))), None)

    @cached_property
    def _said(self) -> list[Outcome | None]:
        said = [cells.outcome(row[self._status]) for row in self.table.rows]
        if self._status and len(said) > 1 and not any(said) and not self.table.label:
            row = self.table.rows[0]
            raise SetupError(
                f"{row.place}: {row[self._status]!r} under `{self._status}` is not an outcome, nor is any other. "
                "Write keep, discard or crash there, or remove the column."
            )
        passed = [cells.only_passed(row[self._status]) for row in self.table.rows]
        if any(word == Outcome.KEPT and not only for word, only in zip(said[1:], passed[1:], strict=True)):
            return [Outcome.DISCARDED if at and passed[at] else word for at, word in enumerate(said)]
        return said

    def _refuse_if_unreadable(self) -> None:
        """Raise the cause, if the metric or its goal is unsettled for lack of rows, or of a known word for keep."""
        if not self.table.rows:
            raise SetupError(
                f"{self.table.path} has a header and no experiments, so there is nothing to import."
            )
        unknown = (row for row, said in zip(self.table.rows, self._said, strict=True) if not said)
        row = next((row for row in unknown if row[self._status]), None)
        if row and Outcome.KEPT not in self._said[1:]:
            raise SetupError(
                f"{row.place}: {one_line(row[self._status], 40)!r} under `{self._status}` is not a known outcome, "
                "and no row says keep. Write keep, discard or crash there, or pass --metric and --goal to "
                "import such rows as discards."
            )

    @cached_property
    def _flagged(self) -> str | None:
        """The column that --metric names, by its name or its position."""
        places = {str(n): column for n, column in enumerate(self.table.columns, 1)}
        flag = cells.name(self.metric_flag or "")
        if self._own and flag == cells.name(self._constant("metric") or ""):
            return self.table.named("value")
        if self.table.label and flag in ("", cells.name(self.table.label)):
            return "metric"
        return self.table.named(flag) or places.get(flag)

    @cached_property
    def _metric(self) -> str:
        if self._flagged:
            return self._flagged
        columns = ", ".join(self.table.columns)
        if self.metric_flag and self.table.headed:
            raise SetupError(f"{self.table.path} has no column {self.metric_flag!r}. It has: {columns}.")
        able = [c for c in self._numeric if c != self._status and not _BOOKKEEPING.fullmatch(c)]
        named = [column for column in able if column in (("value",) if self._own else ("metric", "val_bpb"))]
        able = named or [column for column in able if self._filled(column)] or able
        narrowed = able
        if len(able) > 1 and self.table.rows:
            narrowed = [column for column in able if self._proven(self._numbers(column, ask=False), moves=3)]
        elif len(able) > 1:
            narrowed = [column for column in able if column.startswith("val_")]
        if len(narrowed) != 1:
            self._refuse_if_unreadable()
            raise SetupError(
                f"{self.table.path} does not show which column is the metric. "
                f"Pass --metric with one of: {', '.join(able) or columns}."
            )
        return narrowed[0]

    @cached_property
    def _goal(self) -> str:
        if self.goal_flag:
            return self.goal_flag
        if self.table.goal and self._is_labelled:
            return self.table.goal
        remarks = f"{self.table.comments}\ngoal: {self._constant('goal')}".lower()
        signs = {goal for goal, words in _SAID.items() if re.search(words, remarks)}
        if not (self._own and signs and self._metric == "value"):
            signs |= self._proven(self._values, moves=1)
        if len(signs) != 1:
            self._refuse_if_unreadable()
            raise SetupError(
                f"{self.table.path} does not settle whether a lower or a higher `{self._metric}` is better. "
                "Pass --goal minimize or --goal maximize."
            )
        return signs.pop()

    def _proven(self, values: Values, moves: int) -> set[str]:
        """The goal, if nine keeps in ten move the values one way and most discards do not."""
        steps: list[float] = []
        discards = []
        for segment in self.segments:
            keeps = []
            for said, value in ((self._said[at], values[at]) for at in segment):
                if value is not None and said in _KEEPS:
                    keeps.append(value)
                elif value is not None and said == Outcome.DISCARDED and keeps:
                    discards.append(value - keeps[-1])
            steps += [after - before for before, after in pairwise(keeps) if after != before]
        return {
            goal
            for goal, sign in _SIGNS.items()
            if sum(sign * step > 0 for step in steps) >= max(moves, 0.9 * len(steps))
            and 2 * sum(sign * step > 0 for step in discards) <= len(discards)
        }

    @cached_property
    def _values(self) -> Values:
        """The metric, without the zeros that stand for "not measured"."""
        rows = list(zip(self.table.rows, self._said, self._in_unit, strict=True))
        others = [value for _, _, value in rows if value]
        kept_zero = any(value == 0 and said in _KEEPS for _, said, value in rows)
        reaches_zero = bool(others) and (min(others) < 0 or all(value.is_integer() for value in others))
        values: Values = []
        for row, said, value in rows:
            cell = row[self._metric]
            real_zero = said != Outcome.REJECTED and (kept_zero or (reaches_zero and cell[2:] != "000000"))
            values.append(value if said != Outcome.CRASHED and (value or real_zero or self._own) else None)
        return values

    @cached_property
    def _unit(self) -> str:
        """Return the commonest unit among the metric's cells."""
        numbers = (cells.number(row[self._metric]) for row in self.table.rows)
        units = Counter(number.unit for number in numbers if number and any(number.readings.values()))
        return max(units, key=units.__getitem__, default="")

    @cached_property
    def _in_unit(self) -> Values:
        """Return the metric's cells in that unit. One that does not convert has no value."""
        numbers = [cells.number(row[self._metric]) for row in self.table.rows]
        return [
            convert(value, number.unit, self._unit) if value and number else value
            for number, value in zip(numbers, self._numbers(self._metric, ask=True), strict=True)
        ]

    def _numbers(self, column: str, *, ask: bool) -> Values:
        """Read a column. A number with an unclear decimal mark is asked about, or else left out."""
        numbers = [cells.number(row[column]) for row in self.table.rows]
        marks = Counter(number.mark for number in numbers if number and number.mark) or self._marks
        mark = self.decimal_flag or next((each for each in marks if 2 * marks[each] > marks.total()), None)
        values: Values = []
        for row, number in zip(self.table.rows, numbers, strict=True):
            readings = set(number.readings.values()) if number else set()
            if number and len(readings) > 1:
                # Only where semicolons separate is `1.234` likely to be a thousand and more.
                usual = "point" if not marks and "." in row[column] and self.table.separator != ";" else None
                if ask and not (mark or usual):
                    raise SetupError(
                        f"{row.place}: {row[column]!r} under `{column}` could be {min(readings):g} or "
                        f"{max(readings):g}. Name the decimal mark: --decimal point or --decimal comma."
                    )
                readings = {number.readings[chosen]} if (chosen := mark or usual) else set()
            values.append(min(readings, default=None))
        return values

    @cached_property
    def _marks(self) -> Counter[str]:
        numbers = (cells.number(row[column]) for row in self.table.rows for column in self._numeric)
        return Counter(number.mark for number in numbers if number and number.mark)
