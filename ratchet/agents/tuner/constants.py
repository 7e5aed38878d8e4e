"""Finds the values in the editable files that may be tuned, and the numbers that are left alone and why."""

import functools
import hashlib
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from ratchet.agents.tuner import annotations, names, python, settings
from ratchet.agents.tuner.annotations import Annotation, Choices, Range
from ratchet.agents.tuner.literals import (
    SourceLiteral,
    Unparsable,
    Value,
    base,
    is_seed,
    read,
    read_word,
    spell,
    write,
)
from ratchet.agents.tuner.names import Reason
from ratchet.agents.tuner.usage import Measuring, Usage, Use
from ratchet.records import Change
from ratchet.text import decode, one_line

MAX_FILES, MAX_BYTES = 500, 200_000
_MAX_IN_FILE, _MAX_IN_LIST = 200, 8  # a file or a list with more numbers than this holds data

_FILES = re.compile(r"\.(py|ya?ml|toml|json)$")
_SKIPPED_FILES = re.compile(
    r"(^|/)(\.|tests?/|test_|conftest\.py|package\.json|pyproject\.toml|Cargo\.toml)|[-.]lock\.|_test\.py$"
)
_LIKELY_FILES = re.compile(r"train|conf|param|setting|model|main")
_MARKER = re.compile(r"\W*EVOLVE-BLOCK-(START|END)\b")  # as the gate reads it


@dataclass(frozen=True)
class Constant:
    """Describes a value in a file that the tuner may change."""

    name: str
    path: str
    value: Value  # an int where it must stay one
    text: str  # as written, from `start` in the decoded file
    start: int
    range: Range | None = None
    choices: tuple[tuple[Value, str], ...] = ()  # each with its spelling in this file
    weight: float = 1.0  # how likely it is to matter, before any result
    in_use: bool = True  # whether the code is seen to read it

    @property
    def key(self) -> str:
        return f"{self.path}:{self.name}"

    @property
    def annotated(self) -> bool:
        return bool(self.range or self.choices)

    def spelling(self, value: Value) -> str | None:
        """Return how a new value is written in this constant's place, or None if it is not allowed there."""
        if self.choices or isinstance(value, str):
            return dict(self.choices).get(value)
        if type(value) is not type(self.value) or (self.range and self.range.nearest(value) != value):
            return None
        text = write(value, "1" if self.range and self.range.step and base(self.text) else self.text)
        return text if read(text) == value else None


@dataclass(frozen=True)
class LeftAlone:
    """Describes a number that the tuner would change only if it were annotated."""

    name: str
    path: str
    reason: Reason


@dataclass(frozen=True)
class Survey:
    """Holds what the tuner would change in a tree, and what it leaves alone."""

    constants: tuple[Constant, ...]
    left_alone: tuple[LeftAlone, ...]
    problems: tuple[str, ...]  # annotations and files that could not be read
    other_text_hash: int  # a digest of all but the constants


@dataclass(frozen=True)
class _File:
    """Holds what can be told from one file alone."""

    path: str
    literal_names: tuple[str, ...] = ()
    found: tuple[tuple[int, Constant, bool], ...] = ()  # the literal's index, and whether it is in a table
    problems: tuple[str, ...] = ()
    other_text_hash: int = 0


Named = TypeVar("Named", Constant, LeftAlone)


def digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def survey(root: Path, editable: Iterable[str], others: Iterable[str], measuring: Measuring) -> Survey:
    """Sort the numbers in the editable files into those to tune and those to leave alone.

    The `others` are only read, to see how the numbers are used. Of too many files, the likeliest are read.
    """
    texts = _read(root, editable)
    files = [_parse(path, text) for path, text in texts.items()]
    constants, left_alone, other_text_hash = [], [], 0
    uses = _uses(files, texts, _read(root, set(others) - texts.keys()), measuring)
    for file in files:
        for index, constant, in_table in file.found:
            if constant.annotated:
                constants.append(constant)
            elif reason := _reason(constant, in_table, uses[file.path][index], measuring):
                left_alone.append(LeftAlone(constant.name, constant.path, reason))
                other_text_hash += digest(f"{constant.key}={constant.text}")
            else:
                constants.append(replace(constant, in_use=uses[file.path][index].in_use))
    problems = tuple(problem for file in files for problem in file.problems)
    other_text_hash += sum(file.other_text_hash for file in files)
    return Survey(tuple(constants), tuple(left_alone), problems, other_text_hash)


def by_name(items: Sequence[Named], name: str, likely_paths: Collection[str]) -> list[Named]:
    """Return what an agent means by a name: `lr` is also `optimizer.lr` and `lr[0]`, if nothing is just `lr`."""
    whole = re.escape(name.lstrip("-"))
    for pattern in (whole, rf"(?i)(.*[.:])?{whole}(\[.*|#\d+|'s factor)?"):
        if found := [it for it in items if re.fullmatch(pattern, it.name) or name == f"{it.path}:{it.name}"]:
            return [it for it in found if it.path in likely_paths] or found
    return []


def added_constants(change: Change) -> list[str]:
    """Return the keys of the named values that a change adds to its files, whether or not they may be tuned."""
    keys = []
    for edit in change:
        if edit.after and _is_wanted(edit.path) and len(edit.after.data) <= MAX_BYTES:
            old, new = (
                _parse(edit.path, decode(it.data).text if it else "") for it in (edit.before, edit.after)
            )
            known = {it.key for _, it, _ in old.found}
            keys += [it.key for _, it, in_table in new.found if it.key not in known and not in_table]
    return keys


def rewrite(text: str, texts: Mapping[Constant, str]) -> str:
    """Return the text with each constant in `texts` replaced by its new spelling."""
    for constant in sorted(texts, key=lambda constant: -constant.start):
        text = text[: constant.start] + texts[constant] + text[constant.start + len(constant.text) :]
    return text


def _reason(constant: Constant, in_table: bool, use: Use, measuring: Measuring) -> Reason | None:
    if use.reason in (Reason.UNSELECTED, Reason.OVERRIDDEN):
        return use.reason
    by_name = names.reason(constant.name, measuring.timing) or names.reason_by_file(
        constant.path, constant.name
    )
    if reason := by_name or use.reason:
        return reason
    if names.is_unit_factor(constant.name, float(constant.value)):
        return Reason.UNIT
    return Reason.TABLE if in_table else None


def _is_wanted(path: str) -> bool:
    return bool(_FILES.search(path)) and not _SKIPPED_FILES.search(path)


def _read(root: Path, paths: Iterable[str]) -> dict[str, str]:
    wanted = filter(_is_wanted, paths)
    first = sorted(wanted, key=lambda path: (not _LIKELY_FILES.search(path), path.count("/"), path))
    files = ((path, root / path) for path in first[:MAX_FILES])
    decoded = {
        path: decode(file.read_bytes())
        for path, file in files
        if not file.is_symlink() and file.is_file() and file.stat().st_size <= MAX_BYTES
    }
    return {path: file.text for path, file in decoded.items() if file.is_text}


_latest_uses: dict[tuple[int, Measuring], dict[str, list[Use]]] = {}


def _uses(
    files: Sequence[_File], texts: Mapping[str, str], others: Mapping[str, str], measuring: Measuring
) -> dict[str, list[Use]]:
    """Return the use of each literal by file. It does not depend on the values, so tuning never repeats the work."""
    files_in_doubt = [file for file in files if not all(it.annotated for _, it, _ in file.found)]
    if not files_in_doubt:
        return {}
    key = (sum(file.other_text_hash for file in files) + hash(tuple(others.items())), measuring)
    if (uses := _latest_uses.get(key)) is None:
        try:
            usage = Usage({**others, **texts}, measuring)
            uses = {file.path: usage.of_file(file.path, file.literal_names) for file in files_in_doubt}
        except RecursionError:  # code that is nested this deeply is judged by its names alone
            uses = {file.path: [Use(None, False)] * len(file.literal_names) for file in files_in_doubt}
        _latest_uses.clear()
        _latest_uses[key] = uses
    return uses


@functools.lru_cache(maxsize=MAX_FILES + 20)
def _parse(path: str, text: str) -> _File:
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|$)", text)
    try:
        literals = list(_literals(path, text))
    except Unparsable as error:
        problem = f"The tuner cannot parse {path} and leaves it alone: {one_line(str(error), 120)}."
        return _File(path, problems=(problem,), other_text_hash=digest(path + text))
    given = annotations.by_line(lines)
    numbers = [it for it in literals if read(text[it.start : it.end]) is not None]
    lists = Counter(it.name.partition("[")[0] for it in numbers if "[" in it.name)
    found, applied, seen = [], set(), Counter[str]()
    for index, it, line in _tunable_places(literals, lines, given):
        if constant := _constant(path, it, text[it.start : it.end], given.get(line)):
            seen[it.name] += 1
            name = it.name if seen[it.name] == 1 else f"{it.name}#{seen[it.name]}"
            in_table = len(numbers) > _MAX_IN_FILE or lists[it.name.partition("[")[0]] > _MAX_IN_LIST
            found.append((index, replace(constant, name=name), in_table))
            applied.add(line)
    problems = (_problem(path, line, it) for line, it in given.items() if line not in applied and not it.off)
    others = digest(path + rewrite(text, {constant: "" for _, constant, _ in found}))
    return _File(path, tuple(it.name for it in literals), tuple(found), tuple(problems), others)


def _tunable_places(
    literals: Sequence[SourceLiteral], lines: list[str], given: Mapping[int, Annotation]
) -> Iterator[tuple[int, SourceLiteral, int]]:
    """Yield the literals that are no seeds and may be edited, with their index and their annotation's line or -1."""
    starts = [0]
    for line in lines:
        starts.append(starts[-1] + len(line))
    allowed = _editable_lines(lines)
    for index, it in enumerate(literals):
        places = [bisect_right(starts, offset) - 1 for offset in (it.start, *it.owners)]
        if places[0] in allowed and not is_seed(it.name):
            yield index, it, next((line for line in places if line in given), -1)


def _constant(path: str, literal: SourceLiteral, text: str, annotation: Annotation | None) -> Constant | None:
    """Make a constant of a literal, unless it is no setting or does not fit its annotation."""
    number, allows = read(text), annotation.allows if annotation else None
    weight = (1.5 if allows else literal.weight) * (2 if names.is_often_important(literal.name) else 1)
    make = functools.partial(Constant, literal.name, path, text=text, start=literal.start, weight=weight)
    if isinstance(allows, Choices):
        value = read_word(text) if number is None else number
        choices = [choice for it in allows.texts if (choice := spell(it, text, path))]
        return (
            make(value, choices=tuple(choices))
            if value is not None and len(choices) == len(allows.texts)
            else None
        )
    if number is None:
        return None
    if allows:
        return make(
            float(number) if allows.continuous and (allows.step or not base(text)) else number, range=allows
        )
    # Inside a function, zeros and the smallest ints are nearly always starting values and axes.
    is_trivial = literal.weight <= python.LOCAL and (
        number == 0 or (isinstance(number, int) and abs(number) <= 2)
    )
    return None if annotation or is_trivial or not literal.weight else make(number)


def _problem(path: str, line: int, annotation: Annotation) -> str:
    where, text = f"{path}, line {line + 1}", one_line(annotation.text, 40)
    if annotation.allows is None:
        return f"{where}: the tuner cannot read `tune: {text}` and leaves that line alone. Write {annotations.FORMS}."
    return (
        f"{where}: `tune: {text}` fits no value that the tuner may change there. Put it beside a named value of "
        "the same kind (`LR = 0.1`) that is no seed."
    )


def _literals(path: str, text: str) -> Iterable[SourceLiteral]:
    if path.endswith(".py"):
        return python.literals(text)
    if path.endswith((".yaml", ".yml")):
        return settings.yaml_literals(text)
    return settings.json_or_toml_literals(text, tables=path.endswith(".toml"))


def _editable_lines(lines: list[str]) -> set[int]:
    """Return the numbers of the lines between EVOLVE-BLOCK markers, or of all in a file that has none."""
    inside = not any(map(_MARKER.match, lines))
    allowed = set()
    for number, line in enumerate(lines):
        if marker := _MARKER.match(line):
            inside = marker[1] == "START"
        elif inside:
            allowed.add(number)
    return allowed
