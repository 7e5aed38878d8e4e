"""Defines a value with a place in JSON, a table or a benchmark's line, and how a name picks such values."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from ratchet.reading.printed import Reading, parse

# One step of a path, as all the names that it answers to. The first is the one that is shown.
Step = tuple[str, ...]

LAST = "last"  # every entry of a history answers to this, and the latest wins
PROGRESS = re.compile(r"(?i)(?:\w*[_/])?(?:step|epoch|iter|iteration|round|generation|episode|timestep)")
# These count something, so they do not take a unit that is stated for a whole table or object.
COUNTS = re.compile(r"(?i)rounds|runs|iterations|samples|calls|count|threads|outliers|relative|ratio|n|id")
FAILED = "failed"  # stands for each value of an entry that its tool reports as failed or skipped
# A word that says so of an entry whose numbers are there all the same. Its times mean nothing, but a score of 0 may.
FAILURE = re.compile(
    r"skip(?:ped)?|fail(?:ed|ure)?|error|time[d ]*out|crashed|killed|aborted|oom", re.IGNORECASE
)
STATUS = ("status", "outcome", "result", "state")  # where such a word counts
_SUMMARIES = ("_mean", "_median", "_stddev", "_cv")


@dataclass(frozen=True, slots=True)
class Field:
    """Holds one value as it was printed, and its path."""

    path: tuple[Step, ...]
    text: str
    group: Hashable  # fields of one group stand side by side; a later group replaces an earlier one
    span: tuple[int, int]  # of its line or document in the output
    unit: str = ""  # stated elsewhere, such as in the header
    line: str = ""
    by_row: bool = False  # its path also picks it without the last step
    summary: bool = False  # it is a statistic of other entries, so a plain star passes it over
    weak: bool = False  # it stands in plain columns, which may be chance
    at: int = -1  # where a table's cell begins
    package: str = ""  # Go's, which tells apart the members of a suite that have one name

    @property
    def name(self) -> str:
        return ".".join(step[0] for step in self.path)

    def read(self) -> Reading:
        reading = parse(self.name, self.text)
        source = f"{self.name} in `{self.line}`" if self.line else self.name
        return replace(reading, unit=reading.unit or self.unit, source=source)


@dataclass(frozen=True)
class Match:
    """Holds a field that a name picks."""

    field: Field
    whole: bool  # the name is the whole path, not just its end
    member: str  # what the stars stood for, or the name of an entry that was picked by its position


class Fields:
    """Finds the fields that a name picks. A name is a path with dots, or the end of one."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.all = sorted(fields, key=lambda field: field.span[1])
        self._by_name: dict[str, list[int]] = {}
        for index, field in enumerate(self.all):
            for step in field.path[-2 if field.by_row else -1 :]:
                for name in step:
                    self._by_name.setdefault(name, []).append(index)

    def matching(self, name: str, *, stars: bool = False) -> list[Match]:
        """Returns the matches in the order of the output. With `stars`, a `*` stands for any text."""
        pieces = tuple(name.split("."))
        ends = (".".join(pieces[start:]) for start in range(len(pieces)))
        indexes = (
            range(len(self.all)) if stars else sorted({i for end in ends for i in self._by_name.get(end, ())})
        )
        return [match for index in indexes if (match := _match(pieces, self.all[index], stars))]


def _match(pieces: tuple[str, ...], field: Field, stars: bool) -> Match | None:
    paths = [field.path, field.path[:-1]] if field.by_row else [field.path]
    found = [way for path in paths for way in _ways(pieces, path, stars)]
    if not found:
        return None
    left, members = min(found, key=lambda way: way[0])
    if stars and field.summary and not any(kind in piece for piece in pieces for kind in _SUMMARIES):
        return None
    return Match(field, not left, ".".join(members))


def _ways(
    pieces: tuple[str, ...], path: tuple[Step, ...], stars: bool
) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Fits the pieces of a name to the end of a path, whose steps may have dots of their own.

    Each way of doing so is the number of steps that are left over, and the names that the member goes by.
    """
    if not pieces:
        yield len(path), ()
        return
    for start in range(len(pieces) if path else 0):
        piece, step = ".".join(pieces[start:]), path[-1]
        if stars and "*" in piece:
            fits = any(map(_wildcard(piece).fullmatch, step))
            member = step[-1:] if step[0] == LAST else step[:1]
        else:
            fits = piece in step
            member = step[:1] if piece.isdigit() and step[0] not in (piece, LAST) else ()
        if fits:
            for left, members in _ways(pieces[:start], path[:-1], stars):
                yield left, members + member


@lru_cache
def _wildcard(piece: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, piece.split("*"))))


def entry_steps(labels: Sequence[str]) -> list[tuple[Step, bool]]:
    """Names the entries of a list or the rows of a table, and says which of them only summarise others.

    Google Benchmark follows the repetitions of `X` with `X_mean`, `X_stddev` and so on. There the mean stands
    for `X`, and a repetition gets no name. Other entries that share a label are told apart by `#1`, `#2`.
    """
    present, counts, seen = set(labels), Counter(labels), Counter[str]()
    repeated = {
        base
        for base in (label.removesuffix("_stddev") for label in present if label.endswith("_stddev"))
        if {f"{base}_mean", f"{base}_median"} <= present and {base, f"{base}_cv"} & present
    }
    steps: list[tuple[Step, bool]] = []
    for label in labels:
        base, _, kind = label.rpartition("_")
        seen[label] += 1
        if label in repeated:
            steps.append(((), True))
        elif base in repeated and f"_{kind}" in _SUMMARIES:
            steps.append(((base, label), False) if kind == "mean" else ((label,), True))
        elif kind in ("BigO", "RMS") and {f"{base}_BigO", f"{base}_RMS"} <= present:  # a fit to other entries
            steps.append(((label,), True))
        else:
            steps.append(((f"{label}#{seen[label]}", label) if counts[label] > 1 else (label,), False))
    return steps
