"""Matches the lines of two versions of a file, with an effort that is about linear in their length."""

from collections.abc import Sequence
from difflib import Match, SequenceMatcher
from itertools import accumulate

_STEPS_PER_LINE = 10
_DIFFLIB_STEPS = 1_000_000  # allowed on top of that, and enough for ordinary source files
_LONG_GAP = 200  # from this length on, difflib does not look for lines that occur often
_MOST_EDITS = 2000  # RapidFuzz's time grows with the length times the edits


class _TooSlow(Exception):
    """Difflib has used up its steps."""


class Alignment(SequenceMatcher[str]):
    """A SequenceMatcher that also copes with long tables, whose lines repeat.

    Difflib gives the most readable diffs, but on such a table it takes quadratic time or matches nothing.
    So it gets a limited number of steps, and each long stretch that it leaves unmatched goes to RapidFuzz.
    RapidFuzz alone will not do: the fewest edits often pair unrelated lines of code, and those then conflict.
    """

    b2j: dict[str, list[int]]  # difflib's index of where each line occurs in the new version

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__(None, old, new)
        self._old, self._new = old, new
        self._steps_left = _DIFFLIB_STEPS + _STEPS_PER_LINE * (len(old) + len(new))
        self._steps_before = [0, *accumulate(1 + len(self.b2j.get(line, ())) for line in old)]

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        self._steps_left -= self._steps_before[-1 if ahi is None else ahi] - self._steps_before[alo]
        if self._steps_left < 0:
            raise _TooSlow
        return super().find_longest_match(alo, ahi, blo, bhi)

    def get_matching_blocks(self) -> list[Match]:
        try:
            found = super().get_matching_blocks()
        except _TooSlow:
            found = [Match(len(self._old), len(self._new), 0)]
        blocks, a, b = [], 0, 0
        for block in found:
            if min(block.a - a, block.b - b) >= _LONG_GAP:
                inner = _match_gap(self._old[a : block.a], self._new[b : block.b])
                blocks += [Match(a + each.a, b + each.b, each.size) for each in inner if each.size]
            blocks.append(block)
            a, b = block.a + block.size, block.b + block.size
        return blocks


def _match_gap(old: Sequence[str], new: Sequence[str]) -> list[Match]:
    """Matches a long stretch with the fewest replaced, deleted and inserted lines, unless those are too many.

    A table whose entries changed in place must not be read as shifted, even if that takes fewer edits.
    """
    from rapidfuzz.distance import Hamming, Levenshtein, Postfix, Prefix  # few changes get here

    same_length = len(old) == len(new)
    if same_length and Hamming.distance(old, new) <= len(old) / 10:
        edits = Hamming.editops(old, new)
    elif (fewest := Levenshtein.distance(old, new, score_cutoff=_MOST_EDITS)) <= _MOST_EDITS:
        edits = Levenshtein.editops(old, new, score_hint=fewest)
    elif same_length:
        edits = Hamming.editops(old, new)
    else:
        head = Prefix.similarity(old, new)
        tail = Postfix.similarity(old[head:], new[head:])
        return [Match(0, 0, head), Match(len(old) - tail, len(new) - tail, tail)]
    return [Match(block.a, block.b, block.size) for block in edits.as_matching_blocks()]
