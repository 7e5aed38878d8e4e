"""Converts a number between units of time, of data, of counts, and of the rates that are made of those."""

import re
from fractions import Fraction

_SECONDS = {
    "ps picosecond": Fraction(1, 10**12),
    "ns nsec nanosecond": Fraction(1, 10**9),
    "us µs μs usec µsec μsec microsecond": Fraction(1, 10**6),
    "ms msec millisecond": Fraction(1, 1000),
    "s sec second": Fraction(1),
    "min minute": Fraction(60),
    "h hr hour": Fraction(3600),
    "day": Fraction(86400),
}
_OTHERS = {
    "B byte Byte": (Fraction(1), "byte"),
    "b bit": (Fraction(1, 8), "byte"),
    # In small letters these are bytes far more often than bits.
    "kb kilobyte": (Fraction(10**3), "byte"),
    "mb megabyte": (Fraction(10**6), "byte"),
    "gb gigabyte": (Fraction(10**9), "byte"),
    "thousand": (Fraction(10**3), ""),
    "million": (Fraction(10**6), ""),
    "billion": (Fraction(10**9), ""),
    "% percent": (Fraction(1), "%"),
    "x ×": (Fraction(1), "x"),
    "it iter iteration": (Fraction(1), "it"),
    "W": (Fraction(1), "W"),
    "mW": (Fraction(1, 1000), "W"),
    "J": (Fraction(1), "J"),
    "mJ": (Fraction(1, 1000), "J"),
}
_KNOWN = {word: (size, "second") for words, size in _SECONDS.items() for word in words.split()}
_KNOWN |= {word: meaning for words, meaning in _OTHERS.items() for word in words.split()}
_PREFIXES = {"": 1, "k": 1000}
_PREFIXES |= {letter: 1000**power for power, letter in enumerate("KMGTP", 1)}
_BINARY = re.compile(r"([kKMGTP])i(|[Bb]|bits?|[Bb]ytes?)")
_RATES = {"bps": "bit/s", "Bps": "B/s", "Hz": "/s", "FLOPS": "FLOP/s", "FLOPs": "FLOP"}

# What is surely a unit, whatever follows it.
KNOWN_UNIT = (
    r"[%x×]|[pnuµμm]?s(?:ecs?)?|(?:nano|micro|milli)?seconds?|m|mins?|minutes?|h|hrs?|hours?"
    r"|[kKMGT]?i?(?:[Bb](?:ps)?|bits?|[Bb]ytes?)|[kmg]b(?:ps)?|[kKMGT]i?|[kMG]?Hz|[MGT]FLOP[Ss]"
    r"|thousand|million|billion"
)


def convert(value: float, unit: str, to: str) -> float | None:
    """Returns the value in another unit, or None if the two do not convert. `s/it` and `it/s` do."""
    if unit == to:
        return value
    exact = Fraction(repr(value))  # so that 1.02 ms is exactly 1020 µs
    try:
        for size, above, below in _meanings(unit):
            for new_size, *kind in _meanings(to):
                if kind == [above, below]:
                    return float(exact * size / new_size)
                if kind == [below, above] and "second" in kind and above and below and exact > 0:
                    return float(1 / (exact * size) / new_size)
    except OverflowError:
        pass
    return None


def involves_time(unit: str) -> bool:
    """Says whether a unit is one of time or of speed, such as `ms`, `ns/op` or `Mbps`."""
    return any("second" in kinds for _, *kinds in _meanings(unit))


def _meanings(unit: str) -> list[tuple[Fraction, str, str]]:
    """Lists what a unit may mean: its size, and the kinds of thing above and below its slash."""
    unit = re.sub("^[mg](?=bps$)", lambda letter: letter[0].upper(), unit)
    for short, rate in _RATES.items():
        if unit.endswith(short):
            unit = unit.removesuffix(short) + rate
    above, _, below = unit.partition("/")
    return [
        (size / per, kind, per_kind)
        for size, kind in _word_meanings(above)
        for per, per_kind in _word_meanings(below)
    ]


def _word_meanings(word: str) -> list[tuple[Fraction, str]]:
    """Lists what one word may mean. `Mops` may be a thing of its own, or a million `ops`."""
    if known := _known(word):
        return [known]
    if binary := _BINARY.fullmatch(word):
        size, kind = _known(binary[2]) or (Fraction(1), "")
        return [(size * 1024 ** " KMGTP".index(binary[1].upper()), kind)]
    meanings = []
    for prefix, factor in _PREFIXES.items():
        if word.startswith(prefix):
            rest = word.removeprefix(prefix)
            size, kind = _known(rest) or (Fraction(1), rest.removesuffix("s"))
            meanings.append((size * factor, kind))
    return meanings


def _known(word: str) -> tuple[Fraction, str] | None:
    return _KNOWN.get(word) or (_KNOWN.get(word.removesuffix("s")) if len(word) > 2 else None)
