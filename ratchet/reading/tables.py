"""Finds the values in tables: drawn with bars, as in Markdown, set in columns with spaces, or written as CSV."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ratchet.config import names_time
from ratchet.reading.fields import COUNTS, FAILED, FAILURE, LAST, PROGRESS, STATUS, Field, Step, entry_steps
from ratchet.reading.printed import is_value
from ratchet.reading.units import KNOWN_UNIT
from ratchet.text import one_line

_BARS = "|│┃║"
_RULE = re.compile(r"[\s:+|\u2500-\u257f]*[-=\u2500-\u257f]{2}[-=\s:+|\u2500-\u257f]*")
_UNIT = rf"(?:{KNOWN_UNIT}|[^\W\d]*/[^\W\d]+)"
_IN_COLUMNS = re.compile(
    rf"[-+]?[\d.][\d.,]*(?:[eE][-+]?\d+)?(?: ± [\d.]+)?(?: {_UNIT})?(?: +\([^()]*\))?(?!\S)|\S+"
)
_STATED_UNIT = re.compile(r"(.*?) ?(?:[(\[](?:\w+ in |in )?([^\s()\[\]]{1,16})[)\]]|(?<!\S)in (\S{1,16}))")
_TITLE_UNIT = re.compile(rf"\bin ({_UNIT}(?![\w/])|[^\W\d]+s(?=[)\]]))")
_UNIT_COLUMNS = ("unit", "units", "time_unit")
_LONGEST_LINE = 2000
_HEADING = re.compile(r"(?!(?i:warn|note|info|debug))[A-Z#]|.*:$")
_NO_RESULT = re.compile(rf"(?:{FAILURE.pattern}|n/a)\b|-$", re.IGNORECASE)
_GOOGLE_HEADER = re.compile(r"Benchmark +Time +CPU +Iterations\b")
_GOOGLE_ROW = re.compile(
    r"(\S.*?) ++(?:(\S+ (?:[num]?s|%)) +(\S+ (?:[num]?s|%)) +(\d+)(.*)|(?:SKIPPED|ERROR OCCURRED): .*)"
)


@dataclass(frozen=True)
class _Line:
    text: str
    start: int


@dataclass(frozen=True)
class _Table:
    header: list[str]  # empty if it has none
    rows: list[tuple[_Line, list[str]]]
    title: str  # the line above it
    weak: bool


Splitter = Callable[[str], list[str]]


def table_fields(text: str) -> list[Field]:
    """Lists the cells of all tables, each under the path `row.column`."""
    # Empty lines in a row count as one.
    lines = [_Line(found[0].strip("\n"), found.start()) for found in re.finditer(r"(?m)^.+$|^\n+", text)]
    fields: list[Field] = []
    index = 0
    while index < len(lines):
        table, end = None, index + 1
        if 0 < len(lines[index].text) < _LONGEST_LINE and not _is_rule(lines[index].text):
            table, end = (
                _google(lines, index)
                or _with_bars(lines, index)
                or _without_bars(lines, index)
                or (None, end)
            )
        fields += _fields(table) if table else ()
        index = end
    return fields


def _is_rule(text: str) -> bool:
    return not re.search(r"\w", text) and _RULE.fullmatch(text[:300]) is not None


def _is_number(cell: str) -> bool:
    """Says whether a cell holds a value. `Error` and `None` may as well head a column."""
    return is_value(cell) and (not cell.isalpha() or cell.lower() in ("nan", "inf"))


def _title(lines: Sequence[_Line], index: int) -> str:
    return next(
        (line.text for line in reversed(lines[max(0, index - 2) : index]) if not _is_rule(line.text)), ""
    )


def _google(lines: Sequence[_Line], index: int) -> tuple[_Table, int] | None:
    """Reads Google Benchmark's table, whose rows may have a label, a failure or the program's output between them."""
    if not _GOOGLE_HEADER.match(lines[index].text):
        return None
    header, rows, end = lines[index].text.removesuffix("UserCounters...").split(), [], index + 1
    for at in range(index + 1, len(lines)):
        if _GOOGLE_HEADER.match(text := lines[at].text[:_LONGEST_LINE]):
            break
        if found := _GOOGLE_ROW.fullmatch(text):
            rest, columns = (found[5] or "").split(), len(header) - 4
            cells = [*found.groups()[1:4], *(rest + [""] * columns)[:columns], *filter(_is_counter, rest)]
            rows.append((lines[at], [found[1], *(cells if found[2] else [FAILED] * (len(header) - 1))]))
            end = at + 1
    return (_Table(header, rows, "", weak=False), end) if rows else None


def _between_bars(text: str) -> list[str]:
    text = text.strip()
    if not re.search(rf"^[{_BARS}]| [{_BARS}] ", text):
        return []
    cells = re.split(f"[{_BARS}]", re.sub(f"^[{_BARS}]|[{_BARS}]$", "", text))
    return [re.sub(r"^(\*\*|`)(.*)\1$", r"\2", cell.strip()) for cell in cells]


def _with_bars(lines: Sequence[_Line], index: int) -> tuple[_Table, int] | None:
    text = lines[index].text
    if len(first := _between_bars(text)) < 2:
        return None
    below = lines[index + 1].text.strip() if index + 1 < len(lines) else ""
    headed = all(first[1:]) and (not any(map(_is_number, first)) or (below[:1] == "|" and _is_rule(below)))
    if not headed and text.lstrip()[0] not in _BARS:
        return None  # a log line with bars in it
    rows, end = _rows(lines, index + headed, _between_bars, len(first), bordered=text.lstrip()[0] in _BARS)
    return (_Table(first if headed else [], rows, _title(lines, index), weak=False), end) if rows else None


def _without_bars(lines: Sequence[_Line], index: int) -> tuple[_Table, int] | None:
    """Reads a table whose header is this line, if the lines below have a cell for each of its columns."""
    text = lines[index].text.removesuffix("UserCounters...").strip()
    below = "".join(line.text for line in lines[index + 1 : index + 4])
    if re.search(r"[:{] |=", text) or not re.search(r"\d", below):
        return None
    ruled = index + 1 < len(lines) and _is_rule(lines[index + 1].text)
    ways: list[tuple[list[str], Splitter]] = [
        (_separated(mark)(text), _separated(mark)) for mark in "\t,;" if mark in text
    ]
    if "  " in text:
        ways += [(re.split(" {2,}", text), _in_columns), (text.split(), _in_columns)]
    for header, split in ways:
        if len(header) > 1 and not any(map(_is_number, header)):
            # pandas and scikit-learn leave the first column without a heading.
            headers = [header, ["", *header]] if lines[index].text[0] == " " else [header]
            for each in headers:
                rows, end = _rows(lines, index + 1, split, len(each), bordered=False)
                if any(cell != FAILED for _, cells in rows for cell in cells[1:]):
                    return _Table(each, rows, _title(lines, index), weak=not ruled), end
    return None


def _separated(mark: str) -> Splitter:
    return lambda text: [cell.strip() for cell in next(csv.reader([text], delimiter=mark), [])]


def _in_columns(text: str) -> list[str]:
    """Splits a row whose label ends at a wide gap, and whose values may have a unit after one space."""
    label, *rest = re.split(" {2,}", text.strip(), maxsplit=1)
    if not rest:
        return _IN_COLUMNS.findall(text)
    return [label, *_IN_COLUMNS.findall(rest[0])]


def _rows(
    lines: Sequence[_Line], index: int, split: Splitter, width: int, *, bordered: bool
) -> tuple[list[tuple[_Line, list[str]]], int]:
    """Reads rows until a line is no row or is the header of another table, and returns them with their end.

    What the program prints between two rows is passed over.
    """
    rows: list[tuple[_Line, list[str]]] = []
    while index < len(lines) and len(text := lines[index].text) < _LONGEST_LINE:
        between_rows = split not in (_between_bars, _in_columns) and not text.strip(" \t,;")
        if not _is_rule(text) and not between_rows:
            cells = split(text)
            ruled = index + 1 < len(lines) and _is_rule(lines[index + 1].text)
            after_border = index > 1 and _is_rule(lines[index - 1].text) and _is_rule(lines[index - 2].text)
            if not bordered and not ruled and _lacks_its_result(cells, split, width):
                cells = [cells[0], *[FAILED] * (width - 1)]
            fits = len([cell for n, cell in enumerate(cells) if not n or not _is_counter(cell)]) == width
            if fits and (any(map(is_value, cells)) or (bordered and not (ruled and after_border))):
                rows.append((lines[index], cells))
            elif rows and (resumed := _next_row(lines, index, split, rows[-1][1])):
                index = resumed - 1
            else:
                break
        index += 1
    return rows, index


def _next_row(lines: Sequence[_Line], index: int, split: Splitter, like: list[str]) -> int | None:
    """Looks past lines of plain text for a labelled row with its numbers where this one has them.

    A heading begins something else. A line that names the row below it is none.
    """
    for at in range(index, len(lines)):
        text = lines[at].text[:_LONGEST_LINE].strip()
        if not text or _is_rule(text):
            return None
        if "  " in text if split is _in_columns else len(split(text)) > 1:
            cells, passed = split(text), [line.text.strip() for line in lines[index:at]]
            alike = list(map(_is_number, cells)) == list(map(_is_number, like)) and not _is_number(like[0])
            headed = any(
                _HEADING.match(line) and cells[0] not in re.split(r"[\s:'`]|\.+$", line) for line in passed
            )
            return at if passed and alike and not headed else None
    return None


def _lacks_its_result(cells: list[str], split: Splitter, width: int) -> bool:
    """Says whether a row has a label, and a word such as `skipped` or empty cells in place of its numbers."""
    if len(cells) < 2 or not cells[0] or any(map(_is_number, cells[1:3])):
        return False
    if split is _in_columns:
        return _NO_RESULT.match(" ".join(cells[1:])) is not None
    if len(cells) != width or any(map(_is_number, cells[1:])):
        return False
    return any(map(_NO_RESULT.match, cells[1:])) or (split is not _between_bars and not cells[1])


def _is_counter(cell: str) -> bool:
    """Says whether a cell brings its own heading, as Google Benchmark's `items_per_second=1.8M/s` does."""
    return re.fullmatch(r"\w+=\S+", cell) is not None and is_value(cell.partition("=")[2])


def _heading(text: str) -> tuple[Step, str]:
    """Splits a heading such as `Mean [ms]` into the names that it answers to, and its unit."""
    name, unit = text, ""
    if (found := _STATED_UNIT.fullmatch(text)) and " " in text:
        stated = found[2] or found[3]
        # Only a known unit is taken off a name, since `loss (train)` and `loss (test)` are different numbers.
        if re.fullmatch(_UNIT, stated):
            name, unit = found[1] or text, stated
        elif stated.isalpha() and stated.endswith("s"):
            unit = stated
    return tuple(dict.fromkeys((name, text, name.lower()))), unit


def _fields(table: _Table) -> Iterator[Field]:
    width = len(table.header) or len([cell for cell in table.rows[0][1] if not _is_counter(cell)])
    header = table.header or ["", *map(str, range(1, width))]
    columns = [_heading(text) for text in header]
    worked = [cells for _, cells in table.rows if set(cells[1:]) != {FAILED}] or [table.rows[0][1]]
    numeric = [n for n in range(width) if any(is_value(cells[n]) for cells in worked)]
    # The mean of a benchmark's repetitions leaves out those that failed.
    spoilt = {f"{cells[0]}_mean" for _, cells in table.rows if FAILED in cells[1:]}
    history = bool(table.header) and 0 in numeric and any(map(PROGRESS.fullmatch, header))
    history = history or PROGRESS.fullmatch(header[0]) is not None
    unlabelled = bool(table.header) and 0 in numeric and len(table.rows) == 1
    shown = numeric if history or unlabelled else [n for n in numeric if n] or range(1, width)
    title = _TITLE_UNIT.search(header[0]) or _TITLE_UNIT.search(table.title)
    group = tuple(step[0] for step, _ in columns)
    for (line, cells), (row, summary) in zip(table.rows, _row_steps(table, numeric), strict=True):
        if not row:
            continue
        if cells[0] in spoilt:
            cells = [cells[0], *[FAILED] * (width - 1)]
        label, label_unit = _heading(row[0])
        start = (
            ((LAST, cells[0]),)
            if history
            else ()
            if unlabelled
            else (tuple(dict.fromkeys((*label[:2], *row))),)
        )
        stated = {heading.lower(): cell for heading, cell in zip(header, cells, strict=False)}
        has_failed = any(FAILURE.fullmatch(stated.get(key, "")) for key in STATUS)
        named = [(*columns[n], cells[n]) for n in shown if cells[n] or not history]
        named += [((key,), "", value) for key, _, value in (c.partition("=") for c in cells[width:])]
        span, at, quoted = (line.start, line.start + len(line.text)), 0, one_line(line.text, 120)
        if start:
            at = line.text.find(cells[0]) + len(cells[0]) if 0 not in shown else 0
        for column, unit, cell in named:
            at = max(at, line.text.find(cell, at))
            shared = label_unit or _row_unit(column[0], stated) or (title[1] if title else "")
            unit = unit or ("ops/s" if column[0] == "OPS" else "" if COUNTS.fullmatch(column[0]) else shared)
            if has_failed and (names_time(column[0]) or names_time(unit)):
                cell = FAILED
            path = start if not table.header and width == 2 else (*start, column)
            by_row = len(path) == 2 and not history
            yield Field(path, cell, group, span, unit, quoted, by_row, summary, table.weak, line.start + at)
            at += len(cell)


def _row_unit(column: str, cells: dict[str, str]) -> str:
    keys = (f"{column.rpartition('_')[2].lower()}_unit", "unit", "units")
    return next((cells[key] for key in keys if key in cells), "")


def _row_steps(table: _Table, numeric: Sequence[int]) -> list[tuple[Step, bool]]:
    """Names each row by its first cell, and by its other words if that does not tell the rows apart."""
    labels = [cells[0] for _, cells in table.rows]
    if not table.header:
        return [((label,), False) for label in labels]  # it may be several tables, of which the last counts
    steps = entry_steps(labels)
    if any(
        step and step[0] != label and "#" in step[0] for (step, _), label in zip(steps, labels, strict=True)
    ):
        words = [
            n for n, name in enumerate(table.header) if n not in numeric and name.lower() not in _UNIT_COLUMNS
        ]
        longer = ["/".join(cells[n] for n in dict.fromkeys((0, *words))) for _, cells in table.rows]
        return [((*step, label), False) for (step, _), label in zip(entry_steps(longer), labels, strict=True)]
    return steps
