"""Reads the file of `metric.examples`, and sets a third of its examples aside.

An error names lines by their number and quotes nothing, since an agent reads it, and the line may be one set aside.
"""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from ratchet.reading.printed import Unreadable
from ratchet.records import Examples, Goal, Scores
from ratchet.text import decode, one_line

FEWEST_GROUPS = 6
WORST_KEPT = 1000  # the notes of only so many examples are kept
_LARGEST = 1e150  # so that a sum of squares stays finite
_LINE = TypeAdapter(dict[str, object])


@dataclass(frozen=True)
class _Roster:
    """Says where each line of a file belongs. The order of the lines makes no difference to it."""

    digest: str
    order: NDArray[np.intp]  # the lines, sorted by id
    groups: NDArray[np.intp]  # of each of those
    aside: NDArray[np.bool_]  # for each group
    shown: NDArray[np.intp]  # the lines that are not set aside, sorted by id
    shown_ids: tuple[str, ...]


def read_examples(data: bytes, goal: Goal) -> Examples:
    """Read one JSON object from each line that is not blank. Raises Unreadable."""
    lines: dict[str, int] = {}
    groups, values, notes = [], [], []
    for number, line in enumerate(decode(data).text.split("\n"), 1):
        if not line or line.isspace():
            continue
        try:
            example = _LINE.validator.validate_json(line.encode(errors="replace"))
        except ValidationError:
            raise Unreadable(f"line {number} is not a JSON object") from None
        id, value, group = _name(example.get("id")), example.get("value"), example.get("group")
        if id is None:
            raise Unreadable(f"line {number} has no `id` that is a string or a number")
        if not isinstance(value, int | float) or not abs(value) < _LARGEST:
            raise Unreadable(f"line {number} has no `value` that is a finite number")
        if lines.setdefault(id, number) != number:
            raise Unreadable(f"line {number} has the same id as line {lines[id]}")
        if group is not None and (group := _name(group)) is None:
            raise Unreadable(f"the `group` of line {number} is neither a string nor a number")
        groups.append(f"id {id}" if group is None else f"group {group}")
        values.append(value)
        notes.append(example.get("note"))
    return gather(tuple(lines), tuple(groups), np.array(values, float), notes, goal)


def gather(
    ids: tuple[str, ...],
    groups: tuple[str, ...],
    values: NDArray[np.float64],
    notes: Sequence[object],
    goal: Goal,
) -> Examples:
    """Sum the values by group. Of the examples that are set aside, nothing else is returned."""
    roster = _roster(ids, groups)
    sums, sizes = np.bincount(roster.groups, values[roster.order]), np.bincount(roster.groups)
    shown, aside = (Scores(sums[part], sizes[part]) for part in (~roster.aside, roster.aside))
    own = values[roster.shown]
    return Examples(roster.digest, shown, aside, roster.shown_ids, own, _notes(own, roster, notes, goal))


def failing(values: NDArray[np.float64], goal: Goal) -> NDArray[np.intp]:
    """Return the places of the examples that do worse than the best one, the worst first.

    If all have one value, they fail unless it is a perfect score: no loss, or any reward.
    """
    losses = values if goal == "minimize" else -values
    if losses.min() == losses.max():
        return np.arange(len(losses) if (values[0] > 0) == (goal == "minimize") else 0)
    return np.argsort(-losses, kind="stable")[: np.count_nonzero(losses > losses.min())]


def _notes(
    values: NDArray[np.float64], roster: _Roster, notes: Sequence[object], goal: Goal
) -> Mapping[int, str]:
    worst = failing(values, goal)[:WORST_KEPT].tolist() if notes else ()
    found = ((at, notes[roster.shown[at]]) for at in worst)
    return {
        at: one_line(note if isinstance(note, str) else json.dumps(note), 1000) for at, note in found if note
    }


@lru_cache(2)
def _roster(ids: tuple[str, ...], groups: tuple[str, ...]) -> _Roster:
    """Rank the groups by a hash of their names, so that every run and every machine sets the same ones aside."""
    ranked = sorted(set(groups), key=lambda name: hashlib.sha256(name.encode()).digest())
    if len(ranked) < FEWEST_GROUPS:
        raise Unreadable(f"it takes at least {FEWEST_GROUPS} examples or groups, and there are {len(ranked)}")
    ranks, order = {name: at for at, name in enumerate(ranked)}, sorted(range(len(ids)), key=ids.__getitem__)
    of_lines, aside = (
        np.array([ranks[groups[at]] for at in order]),
        np.arange(len(ranked)) < math.ceil(len(ranked) / 3),
    )
    digest = hashlib.sha256(json.dumps([ids[at] for at in order]).encode() + of_lines.tobytes()).hexdigest()
    shown = np.array(order)[~aside[of_lines]]
    return _Roster(digest, np.array(order), of_lines, aside, shown, tuple(ids[at] for at in shown.tolist()))


def _name(value: object) -> str | None:
    return str(value) if type(value) in (str, int, float) else None
