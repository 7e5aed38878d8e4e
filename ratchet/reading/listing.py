"""Lists the numbers that a command's output offers, under names that `metric.name` accepts."""

from contextlib import suppress
from dataclasses import dataclass

from ratchet.reading.key_values import all_pairs
from ratchet.reading.metrics import MetricReader
from ratchet.reading.printed import Unreadable
from ratchet.text import one_line, plain

_MOST_NAMES = 500


@dataclass(frozen=True)
class Offered:
    """Holds one number of an output."""

    name: str
    value: float
    unit: str
    source: str  # the line or the path that it came from


def offered_numbers(output: str | bytes) -> list[Offered]:
    """Lists each name that can be the metric, with the value that would be read. The latest comes last."""
    reader = MetricReader([])
    reader.feed(output.encode() if isinstance(output, str) else output)
    numbers = []
    for name in reader.names()[-_MOST_NAMES:]:
        with suppress(Unreadable):
            reading = reader.read(name)
            numbers.append(Offered(name, reading.value, reading.unit, reading.source))
    return numbers


def printed_numbers(output: str) -> list[Offered]:
    """Lists every `name: value` in the order of printing, so a name that is repeated gives a curve."""
    numbers = []
    for name, pair in all_pairs(plain(output)):
        with suppress(Unreadable):
            reading = pair.read(name)
            numbers.append(Offered(name, reading.value, reading.unit, one_line(pair.line)))
    return numbers
