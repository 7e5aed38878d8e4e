"""Turns the numbers that a step prints again and again, such as a training loss, into short series.

While the step runs its output is only sampled, in bounded memory. It is parsed afterwards, so that the
step's time is not disturbed.
"""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ratchet.records import Curves
from ratchet.text import plain

POINTS, CURVES = 64, 12
_FEWEST_POINTS = 3
_BLOCK_BYTES, _MOST_BLOCKS = 4096, 256
_LINE_CHARACTERS, _MOST_NAMES = 1000, 500
_SPIKE = 8  # times the usual difference between neighbouring values

_COUNTERS = ("step", "steps", "global_step", "iter", "iters", "iteration", "it", "batch", "round", "epoch")
_TELLING = re.compile("loss|err|acc|score|reward|bpb|ppl|perplexity|norm", re.IGNORECASE)
_FIELD = re.compile(
    r"""(?<![\w./@-])(?P<name>(?:(?:train|training|val|valid|validation|test|eval|grad|avg|mean)\ )?
        [^\W\d][\w./@-]{0,59}+)
    (?:["']?\ {0,8}[:=]\ {0,16}|\ {1,16})(?:tensor\(|np\.float\d+\(|["'\[])?
    (?P<number>[-+]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,30}+(?:\.\d{0,30}+)?+|\.\d{1,30}+)(?:e[-+]?\d{1,3})?+
        (?![.:-]\d)|[-+]?(?:nan|inf)\b)""",
    re.VERBOSE | re.IGNORECASE,
)

Point = tuple[float, float]


class CurveReader:
    """Samples output that is fed to it in chunks. Beyond a megabyte it holds evenly spaced blocks of it."""

    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._stride, self._seen = 1, 0  # it holds every stride-th of the whole blocks that it has seen
        self._last_block = b""
        self._rest = b""

    def feed(self, chunk: bytes) -> None:
        data = self._rest + chunk
        whole = len(data) - len(data) % _BLOCK_BYTES
        for start in range(0, whole, _BLOCK_BYTES):
            self._last_block = data[start : start + _BLOCK_BYTES]
            if self._seen % self._stride == 0:
                self._blocks.append(self._last_block)
            self._seen += 1
            if len(self._blocks) > _MOST_BLOCKS:
                self._blocks, self._stride = self._blocks[::2], self._stride * 2
        self._rest = data[whole:]

    def curves(self) -> Curves:
        """Return a series for each name whose number was printed at least three times, and changed."""
        values: dict[str, list[float]] = defaultdict(list)
        counters: dict[str, list[dict[str, float]]] = defaultdict(list)
        for line in self._lines():
            fields = {m["name"]: float(m["number"].replace(",", "")) for m in _FIELD.finditer(line)}
            counted = {name.lower(): fields.pop(name) for name in list(fields) if name.lower() in _COUNTERS}
            for name, value in fields.items():
                if name in values or len(values) < _MOST_NAMES:
                    values[name].append(value)
                    counters[name].append(counted)
        names = [name for name, series in values.items() if _is_curve(series)]
        names.sort(key=lambda name: not _TELLING.search(name))
        return {
            name: [
                [position, value if math.isfinite(value) else None]
                for position, value in _shortened(self._points(counters[name], values[name]))
            ]
            for name in names[:CURVES]
        }

    def _lines(self) -> Iterator[str]:
        """Yield the lines that were held whole. Each state of a progress bar is a line."""
        if self._stride == 1:
            pieces = [b"".join([b"\n", *self._blocks, self._rest, b"\n"])]
        else:
            earlier = self._blocks[:-1] if self._blocks[-1] is self._last_block else self._blocks
            pieces = [b"\n" + earlier[0], *earlier[1:], self._last_block + self._rest + b"\n"]
        for piece in pieces:
            lines = plain(piece.decode(errors="replace")).expandtabs(1).split("\n")[1:-1]
            yield from (line for line in lines if len(line) <= _LINE_CHARACTERS)

    def _points(self, counters: Sequence[dict[str, float]], values: Sequence[float]) -> list[Point]:
        """Place each value at its step or epoch if one rises throughout, and else by how many values came before.

        If nearly all have a step, the few without, such as a final score of the same name, are left out.
        """
        for name in _COUNTERS:
            points = [(one[name], value) for one, value in zip(counters, values, strict=True) if name in one]
            found = [position for position, _ in points]
            rises = all(0 <= before <= after < math.inf for before, after in pairwise(found))
            enough = len(points) >= max(_FEWEST_POINTS, 0.75 * len(values))
            if enough and rises and len(set(found)) >= min(len(found) / 2, POINTS):
                return points
        return list(zip(range(0, len(values) * self._stride, self._stride), values, strict=True))


def _is_curve(values: Sequence[float]) -> bool:
    return len(values) >= _FEWEST_POINTS and (len(set(values)) > 1 or not math.isfinite(values[0]))


def _shortened(points: Sequence[Point]) -> Sequence[Point]:
    """Return the first and last points, and one for each equal stretch between them.

    That one is the stretch's median, unless the stretch has a NaN or a spike, which would explain a failure.
    """
    if len(points) <= POINTS:
        return points
    inner, count = points[1:-1], POINTS - 2
    stretches = [inner[len(inner) * at // count : len(inner) * (at + 1) // count] for at in range(count)]
    chosen = [points[0]]
    for before, stretch, after in zip(
        [points[:1], *stretches], stretches, [*stretches[1:], points[-1:]], strict=False
    ):
        broken = next((point for point in stretch if not math.isfinite(point[1])), None)
        chosen.append(broken or _spike(before, stretch, after) or _median(stretch))
    return [*chosen, points[-1]]


def _spike(before: Sequence[Point], stretch: Sequence[Point], after: Sequence[Point]) -> Point | None:
    """Return the point of a stretch that lies far outside the levels of its neighbours, if there is one."""
    levels = [_median(before)[1], _median(after)[1]]
    usual = statistics.median(abs(b[1] - a[1]) for a, b in pairwise([*before, *stretch, *after]))
    excess, point = max((max(p[1] - max(levels), min(levels) - p[1]), p) for p in stretch)
    return point if excess > _SPIKE * usual else None


def _median(points: Sequence[Point]) -> Point:
    return sorted(points, key=lambda point: point[1])[len(points) // 2]
