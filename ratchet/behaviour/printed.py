"""Compares what a command prints and writes, apart from readings of time or memory and what varies by itself.

A line is read as a shape, which is its text, and values, which are its numbers. Several runs of the base show which
shapes, which values and which orders are steady, and a candidate is held to those alone.
"""

import hashlib
import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rapidfuzz import fuzz, process

from ratchet.behaviour.values import close
from ratchet.config import Metric, names_memory, names_time

_VALUE = re.compile(
    r"(?<![\w.])(?:0x[\da-fA-F]+|(?=[\da-f]{8})\d*[a-f][\da-f]*(?![\w+-])|[\da-f]{8}(?:-[\da-f]{4,12}){4}"
    r"|[-+]?(?:\d+\.\d+|\.\d+|\d+)(?:[eE][-+]?\d+)?(?:\.\d+)*|(?=\w{0,40}\d)\w{6,})"
)
_UNIT = r"(?:[pnuµμm]?s|[nuµμm]?secs?|(?:nano|micro|milli)?seconds?|mins?|minutes?|[kKMG]i?B|[kKMG]?Hz)"
_REPEATS = r"(?:runs?|rounds?|loops?|iter(?:ation)?s?|samples?)"
_AFTER_READING = re.compile(
    rf"\s*(?:{_UNIT}(?:/\w+)?|(?:h\d+)?m[\d.]+s|[\w ]{{0,12}}?(?:/|per )(?:s|sec|second|op|iter))(?!\w)"
)
_AFTER_COUNT = re.compile(rf"\s*{_REPEATS}\b")
_LABEL = re.compile(r"([^\W\d][\w./-]*(?: [^\W\d][\w./-]*){0,2})(?: ?[(\[]\w+[)\]])?[\"']?\s*[:=]?\s*$")
_NAMES_READING = re.compile(r"(?i)(^|[\W_])(elapsed|took|wall|cpu|real|user|sys|timestamp|datetime)($|[\W_])")
# What benchmarking tools say about their timings, and only in some runs.
_CHATTER = re.compile(
    r"(?i)outliers (among|were detected)|^\s*\d+ \(.*%\) (low|high) (mild|severe)|^\W*progress\b"
    r"|performance has|change (in performance|within noise)|^\s*change:|\(p = "
    rf"|times (faster|slower)|' ran$|^  \S.* ran$|\(time in |\[{_UNIT}\]"
    r"|machine_info|load average|^\W*benchmark\b.*--$|slowest (\d+ )?(durations|run took)"
    r"|^Benchmarking .*: (Warming up|Collecting|Analyzing)"
)
# What they say in every run. It is compared, but it is no result.
_BANNER = re.compile(
    r"Benchmark \d+: |(platform|rootdir:|plugins:|cachedir:|configfile:|benchmark:|collected|Legend:|  OPS:) ?"
    r"|.*\[ *\d+%\]$|\W*\d+ passed|Gnuplot |running \d+ test|test result:|(goos|goarch|pkg|cpu): |PASS$|Wrote benchmark"
    r"|Benchmarking |.*\bCriterion\.rs|\d+ loops?, best of|  Outliers: 1 Standard"
)
_RULE = re.compile(r"([-=_*─━])\1{3,}")
_TEMPORARY = re.compile(r"(?<=/tmp/)[\w.-]+|(?<=/tmp)\w{8}")  # such a name need not have a digit
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_WORD = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True)
class Line:
    text: str
    shape: str
    values: tuple[str | None, ...]  # None for a reading
    labelled: tuple[bool, ...]

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(_WORD.findall(self.shape))


@dataclass(frozen=True)
class Contrast:
    """The line at which two outputs part. None stands for the end of an output."""

    base: str | None
    candidate: str | None
    before: str | None  # the line before it


class Expected:
    """Holds what is steady in several runs of the base on one seed."""

    def __init__(self, runs: Sequence[bytes], metric: Metric, tolerance: float) -> None:
        self._metric, self._tolerance, self._runs = metric, tolerance, runs
        self._noisy = False  # it has readings, or something in it varies
        self._shuffled: set[frozenset[str]] = set()  # the punctuation of lines whose words come in any order
        texts = [_text(data) for data in runs]
        lines = [self._read(text) for text in texts]
        self._noisy = len(set(texts)) > 1 or any(None in line.values for line in lines[0])
        orders = defaultdict(set)
        for one in lines if len(set(texts)) > 1 else ():
            for line in one:
                orders[_sorted_words(line.text)].add(line.text)
        counts = [Counter(line.text for line in one) for one in lines]
        self._shuffled = {
            _punctuation(text)
            for found in orders.values()
            for text in found
            if len(found) > 1 and any(counts[0][text] != other[text] for other in counts)
        }
        lines = [self._read(text) for text in texts] if self._noisy else lines
        self._learn(lines)
        steady = [self._steady(one) for one in lines]
        self._ordered = not any(self._first_contrast(steady[0], other) for other in steady[1:])
        self._lines = steady[0]

    @property
    def size(self) -> int:
        """Return how many lines are left that may hold a result."""
        told = (line for line in self._lines if line.text.strip())
        if not self._noisy:
            return sum(1 for _ in told)
        if b'"machine_info"' in self._runs[0]:  # pytest-benchmark's report
            return 0
        told = (line for line in told if not _BANNER.match(line.text))
        return sum(any(line.values) or not (line.values or _RULE.search(line.text)) for line in told)

    def contrast(self, data: bytes) -> Contrast | None:
        """Find where a candidate's output differs. Of several lines that do, the shortest is taken."""
        if data in self._runs:
            return None
        expected, found = self._lines, self._steady(self._read(_text(data)))
        if self._ordered:
            return self._first_contrast(expected, found)
        contrast = self._first_contrast(sorted(expected, key=_order), sorted(found, key=_order))
        return contrast and replace(contrast, before=None)

    def _read(self, text: str) -> list[Line]:
        lines = []
        for row in text.split("\n"):
            row = row.rstrip("\r").rpartition("\r")[2] if self._noisy else row
            if not (self._noisy and (not row.strip() or _CHATTER.search(row))):
                shuffled = self._shuffled and _punctuation(row) in self._shuffled
                lines.append(self._line(_sorted_words(row) if shuffled else row))
        return lines

    def _line(self, text: str) -> Line:
        shape, values, labelled, counts, at = [], list[str | None](), [], [], 0
        own = (
            [found.span(1) for found in re.finditer(self._metric.pattern, text)]
            if self._metric.pattern
            else []
        )
        for found in _VALUE.finditer(text):
            if found.start() < at:
                continue
            between = text[at : found.start()]
            label = _LABEL.search(between[-80:]) if len(between) > 1 else None
            unit = _AFTER_READING.match(text, found.end())
            named = label is not None and self._names_reading(label[1])
            continues = bool(values) and values[-1] is None and between.strip() in ("±", "+/-", ",", ":")
            counts += [len(values)] if _AFTER_COUNT.match(text, found.end()) else []
            reading = unit or named or any(start <= found.start() < end for start, end in own)
            values.append(None if reading or (continues and between != ", ") else found[0])
            labelled.append(label is not None)
            shape.append(between)
            at = unit.end() if unit else found.end()
        for index in counts if None in values else ():  # how often a tool repeats follows from the time
            values[index] = None
        whole = "\0".join([*shape, text[at:]])
        if self._noisy and (None in values or _RULE.search(whole)):
            whole = _RULE.sub("—", "".join(whole.split()) if None in values else whole)
        return Line(text, whole, tuple(values), tuple(labelled))

    def _names_reading(self, label: str) -> bool:
        own = self._metric.name.rpartition(".")[2]
        is_metric = label.endswith(own) and not label.removesuffix(own)[-1:].isalnum()
        return is_metric or names_time(label) or names_memory(label) or bool(_NAMES_READING.search(label))

    def _learn(self, runs: list[list[Line]]) -> None:
        """Find the shapes that come and go, the rows of timings, and the values that vary."""
        by_shape = [_by_shape(lines) for lines in runs]
        self._known: set[str] = set()
        self._columns: set[tuple[str, int]] = set()
        self._cells: set[tuple[str, int, int]] = set()
        unsteady = []
        for shape in {shape for found in by_shape for shape in found}:
            first, *others = (found.get(shape, []) for found in by_shape)
            if any(len(other) != len(first) for other in others):
                unsteady.append(next(filter(None, (first, *others)))[0])
                continue
            width = range(len(first[0].values))
            for column in width if self._noisy else ():
                self._learn_column(shape, column, first, others)
            varying = [first[0].values[at] is None or (shape, at) in self._columns for at in width]
            if sum(varying) >= 2 and not any(first[0].labelled[at] and not varying[at] for at in width):
                unsteady.append(first[0])
            else:
                self._known.add(shape)
        self._unsteady = {line.shape for line in unsteady}
        self._unsteady_words = list({" ".join(line.words) for line in unsteady})[:2000]

    def _learn_column(self, shape: str, column: int, first: list[Line], others: list[list[Line]]) -> None:
        own, *rest = ([line.values[column] for line in lines] for lines in (first, *others))
        if all(Counter(own) == Counter(other) for other in rest):
            return
        rows = {row for other in rest for row in range(len(own)) if not self._agree(own[row], other[row])}
        if len(rows) > max(1, len(own) // 10) or len(rows) == len(own):
            self._columns.add((shape, column))
        else:
            self._cells.update((shape, row, column) for row in rows)

    def _steady(self, lines: list[Line]) -> list[Line]:
        """Leave out the lines that come and go, and blank the values that vary."""
        steady, rows = [], Counter[str]()
        for line in lines:
            if line.shape in self._unsteady or (
                line.shape not in self._known and self._is_like_unsteady(line)
            ):
                continue
            row = rows[line.shape]
            rows[line.shape] += 1
            if self._columns or self._cells:
                values = (
                    None
                    if (line.shape, at) in self._columns or (line.shape, row, at) in self._cells
                    else value
                    for at, value in enumerate(line.values)
                )
                line = replace(line, values=tuple(values))
            steady.append(line)
        return steady

    def _is_like_unsteady(self, line: Line) -> bool:
        words = " ".join(line.words)
        return process.extractOne(words, self._unsteady_words, scorer=fuzz.ratio, score_cutoff=60) is not None

    def _first_contrast(self, expected: list[Line], found: list[Line]) -> Contrast | None:
        expected, found = (
            [line for line in side if _is_more_than_readings(line)] for side in (expected, found)
        )
        pairs = enumerate(zip(expected, found, strict=False))
        differing = (at for at, (old, new) in pairs if not self._same(old, new))
        if len(expected) == len(found):
            at = min(
                differing,
                key=lambda at: len(expected[at].text) + len(expected[max(at - 1, 0)].text),
                default=None,
            )
        else:
            at = next(differing, min(len(expected), len(found)))
        if at is None:
            return None
        old, new = (side[at].text if at < len(side) else None for side in (expected, found))
        return Contrast(old, new, expected[at - 1].text if at else None)

    def _same(self, old: Line, new: Line) -> bool:
        if old.text == new.text:
            return True
        pairs = list(zip(old.values, new.values, strict=False))
        return old.shape == new.shape and all(one is None or self._agree(one, other) for one, other in pairs)

    def _agree(self, old: str | None, new: str | None) -> bool:
        if old == new or old is None or new is None:
            return old == new
        if not any(mark in old + new for mark in ".eE") or not self._tolerance:
            return False
        try:
            values = float(old), float(new)
        except ValueError:
            return False
        if values[0] == values[1] and not ("." in old and "." in new):
            return "." in old + new and values[0] != float("inf")
        # A tiny difference can tip the last digit that is printed.
        digits = len(re.sub(r"[eE].*|\D", "", old).lstrip("0"))
        return close(
            *values, max(self._tolerance, 1.01 * 10.0 ** (1 - digits) if digits >= 6 and "." in old else 0)
        )


def _is_more_than_readings(line: Line) -> bool:
    return not line.values or any(line.values)


def _by_shape(lines: list[Line]) -> dict[str, list[Line]]:
    found = defaultdict(list)
    for line in lines:
        found[line.shape].append(line)
    return found


def _order(line: Line) -> tuple[str, list[str]]:
    def rounded(value: str) -> str:
        with suppress(ValueError):
            return f"{float(value):.4e}" if "." in value else value
        return value

    return line.shape, [rounded(value or "") for value in line.values]


def _punctuation(text: str) -> frozenset[str]:
    return frozenset(re.sub(r"[\w\s.+-]+", "", text))


def _sorted_words(text: str) -> str:
    return " ".join(sorted(re.findall(r"[\w.+-]+", text)))


def _text(data: bytes) -> str:
    """Return text as it is, JSON and NumPy's arrays with a line for each value, and a digest of any other file."""
    if data.startswith(b"\x93NUMPY"):
        import numpy

        with suppress(ValueError, OSError, EOFError):
            array = numpy.load(io.BytesIO(data), allow_pickle=False)
            return "\n".join([str(array.shape), *map(repr, array.ravel().tolist())])
    if b"\0" in data:
        return f"{len(data)} bytes with the digest x{hashlib.sha256(data).hexdigest()}"
    text = _TEMPORARY.sub("…", data.decode(errors="backslashreplace"))
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return "\n".join(_flat(json.loads(text), ""))
    return _COLOUR.sub("", text)


def _flat(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict) and value:
        if not (
            "stddev" in value and value.keys() & {"times", "rounds"}
        ):  # a tool's statistics of its timings
            for key, item in value.items():
                yield from _flat(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for at, item in enumerate(value):
            yield from _flat(item, f"{path}.{at}" if isinstance(item, list) else path)
    else:
        yield f"{path}: {json.dumps(value, ensure_ascii=False)}"
