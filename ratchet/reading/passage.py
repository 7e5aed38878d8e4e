"""Decides which number a name means in a stretch of output, or refuses the name and lists the choices."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from ratchet.reading.benchmark_lines import line_fields
from ratchet.reading.benchmark_tables import benchmark_tables
from ratchet.reading.documents import document_fields
from ratchet.reading.fields import LAST, Field, Fields, Match
from ratchet.reading.key_values import KeyValue, all_pairs, labelled_pairs
from ratchet.reading.printed import Reading, Unreadable
from ratchet.reading.suites import combine
from ratchet.reading.tables import table_fields
from ratchet.text import one_line

_CHOICES_LISTED = 8


class Ambiguous(Unreadable):
    """A name fits several numbers that stand side by side. `last` is the one that was printed last."""

    def __init__(
        self, name: str, fields: Sequence[Field], last: KeyValue | None = None, suite: str | None = None
    ) -> None:
        fields = [field for field in fields if not field.summary] or fields
        paths = list(dict.fromkeys(field.name for field in fields))
        more = f" and {len(paths) - _CHOICES_LISTED} more" if len(paths) > _CHOICES_LISTED else ""
        listed = ", ".join(f"`{one_line(path, 100)}`" for path in paths[:_CHOICES_LISTED])
        suite = suite or suite_name(fields)
        together = f", or take all with `{suite}` and `metric.combine`" if suite else ""
        super().__init__(f"`{name}` is ambiguous: it could be {listed}{more}. Name one of them{together}")
        self.last = last


def suite_name(fields: Sequence[Field]) -> str | None:
    """Returns the name with stars that picks these fields, if they are one quantity of several entries."""
    if len({(len(field.path), field.path[-1][0]) for field in fields}) > 1:
        return None
    steps = zip(*(field.path for field in fields), strict=True)
    name = ".".join(each[0][0] if len({step[0] for step in each}) == 1 else "*" for each in steps)
    return one_line(name, 100) if "*" in name else None


class Passage:
    """Holds a stretch of output. Before `first` and after `last`, a name or a number may have been cut."""

    def __init__(self, text: str, first: int, last: int) -> None:
        self.text, self.first, self.last = text, first, last

    @cached_property
    def fields(self) -> Fields:
        documents = document_fields(self.text)
        # Long documents are blanked, which saves searching them for tables.
        rest = _blanked(self.text, {field.span for field in documents})
        special, spans = benchmark_tables(rest)
        rest = _blanked(rest, set(spans))
        cells = table_fields(rest)
        in_tables = {field.span for field in cells}
        lines = [field for field in line_fields(rest) if not (field.weak and field.span in in_tables)]
        whole = (each for each in cells + lines if each.span[0] > 0 and each.span[1] < len(self.text))
        return Fields([*documents, *special, *whole])

    @cached_property
    def pairs(self) -> dict[str, KeyValue]:
        """Gives the last value of each name that is printed as a pair, the latest last."""
        found: dict[str, KeyValue] = {}
        for name, pair in all_pairs(self.text, max(self.first, self.last - 2**18)):
            found.pop(name, None)
            found[name] = pair
        return found

    @cached_property
    def labelled(self) -> dict[str, dict[str, int]]:
        return labelled_pairs(self.text)

    def _labelled_pairs(self, name: str) -> dict[str, KeyValue]:
        """Gives the values that labelled lines have for the last word of a name that has several."""
        label, _, word = name.rpartition(" ")
        places = self.labelled.get(word, {}) if label else {}
        return {each: KeyValue.within(self.text, at, self.text[at : at + 160]) for each, at in places.items()}

    def _read_pair(self, name: str, pair: KeyValue) -> Reading:
        """Reads a name's last value, unless that is one of several, as in `a mean: 1` and `b mean: 2`."""
        names = self.labelled.get(name, {})
        last = next((each for each, at in names.items() if at == pair.at), None)
        if last and len(names) > 1 and not last.lower().startswith("final"):
            raise Ambiguous(name, [Field(((each,),), "", "", (0, 0)) for each in names], pair, f"* {name}")
        return pair.read(name)

    def read(self, name: str, pair: KeyValue | None) -> Reading | None:
        """Reads a name whose last `name: value` is `pair`. Returns None if the passage does not have it."""
        matches, pair = self.fields.matching(name), pair or self._labelled_pairs(name).get(name)
        if not matches or (pair and pair.at >= matches[-1].field.span[1]):
            return self._read_pair(name, pair) if pair else None
        choices = _choices(matches)
        if pair and not any(match.field.span[0] <= pair.at < match.field.span[1] for match in matches):
            if not _replaces(choices, pair, name):
                return self._read_pair(name, pair)
            pair = None
        if len(choices) > 1:
            raise Ambiguous(name, [match.field for match in choices], pair)
        (match,) = choices
        reading = match.field.read()
        return replace(reading, members={match.member: reading.value}) if match.member else reading

    def read_suite(self, name: str, how: str) -> Reading | None:
        """Reads all the numbers that a name with stars picks, and combines them."""
        matches = self.fields.matching(name, stars=True)
        if any(not match.field.weak for match in matches):
            matches = [match for match in matches if not match.field.weak]
        if any(match.whole for match in matches):
            matches = [match for match in matches if match.whole]
        members: dict[str, Field] = {}
        packages: dict[str, set[str]] = {}
        for match in matches:
            packages.setdefault(match.member, set()).add(match.field.package)
        for match in matches:
            member = match.member
            if len(packages[member]) > 1:
                member = f"{match.field.package}.{member}"
            rival = members.get(member)
            if rival and rival.group == match.field.group and rival.name != match.field.name:
                raise Ambiguous(name, [rival, match.field])
            members[member] = match.field
        readings = {member: field.read() for member, field in members.items()}
        if not readings:
            fits = re.compile(".*".join(map(re.escape, name.split("*")))).fullmatch
            pairs = self.pairs | self._labelled_pairs(name)
            by_place = {
                pair.at: each for each, pair in pairs.items() if fits(each)
            }  # one name for each value
            readings = {each: pairs[each].read(each) for each in by_place.values()}
        return combine(readings, how) if readings else None

    def read_captured(self, name: str, pair: KeyValue) -> Reading:
        """Reads what a pattern captured. In a table, that is the whole cell, with the unit from the header."""
        for field in self.fields.all:
            number = re.match(r"[-+\d.,]+", field.text) if field.at >= 0 else None
            if number and field.at <= pair.at < field.at + number.end():
                return field.read()
        return pair.read(name)


def _blanked(text: str, spans: set[tuple[int, int]]) -> str:
    """Returns the text with nothing to read in these places. A line's end that closes one stays."""
    pieces, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            end -= text[end - 1] == "\n"
            pieces += [text[done:start], "\0" * (end - start)]
            done = end
    return "".join(pieces) + text[done:]


def _choices(matches: Sequence[Match]) -> list[Match]:
    """Narrows the matches to those that stand side by side with the last one."""
    if any(not match.field.weak for match in matches):
        matches = [match for match in matches if not match.field.weak]
    group = [match for match in matches if match.field.group == matches[-1].field.group]
    group = [match for match in group if match.whole] or group
    choices = list({match.field.name: match for match in group}.values())
    # A final value may follow its own history.
    past = [match for match in choices if any(step[0] == LAST for step in match.field.path)]
    return choices[-1:] if len(past) == len(choices) - 1 and choices[-1] not in past else choices


def _replaces(choices: Sequence[Match], pair: KeyValue, name: str) -> bool:
    """Says whether a table counts instead of an earlier `name: value`.

    A table of results does. A breakdown by class, or the same number with fewer digits, does not.
    """
    if pair.in_progress_bar:
        return True
    if len(choices) > 1 or choices[0].field.weak or not choices[0].whole:
        return False
    with suppress(Unreadable):
        exact, shown = pair.read(name), choices[0].field.read()
        digits = re.match(r"[-+]?\d*\.(\d+)", choices[0].field.text)
        return not (digits and shown.unit == exact.unit and round(exact.value, len(digits[1])) == shown.value)
    return True
