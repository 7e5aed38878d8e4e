"""Makes other arguments out of real ones: variations of the same types, and smaller ones."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import random
import re
import string
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .storing import Made, dump, load

_ODD = "\t\n\r\x00\x01\x0b\x0c\x1c\x7f\x85\xa0\u2003\u2028\u200b\ufeff\u0301éÉñßİıſǅﬁ½²Ⅷ٣५５ａжЖΣςא中😀"
_SCRIPTS = (
    (string.digits, ("٠١٢٣٤٥٦٧٨٩", "０１２３４５６７８９")),
    (string.ascii_lowercase, ("áéîõüçñ", "абвгд", "ａｂｃ", "ßſıﬁς")),
    (string.ascii_uppercase, ("ÁÉÎÕÜÇÑ", "АБВГД", "ＡＢＣ", "İΣǅ")),
    (" \t", ("\xa0\u2003\u3000", "\t\n\r\x0b\x0c\x1c\x85\u2028")),
)
_TOKEN = re.compile(r"[^\W\d_]+|\d+|\s+|.", re.DOTALL)
_LEADING_MARKS, _NUMBER = re.compile(r"\W*"), re.compile("[0-9]{1,18}")
_LIMITS = (0, 1, 2, 127, 128, 255, 256, 65535, 65536, 2**31 - 1, 2**31, 2**32, 2**53 + 1, 2**63, 2**64)


def _is_array(value: Any) -> bool:
    return type(value).__name__ == "ndarray" and value.ndim > 0


class Varier:
    """Varies values with pieces of the other real arguments, and with the constants in the project's code."""

    def __init__(
        self,
        seed: int,
        texts: Sequence[str] = (),
        words: Sequence[str] = (),
        strings: Sequence[str] = (),
        numbers: Sequence[int] = (),
    ) -> None:
        """`words` are the constants of all the code, and `strings` and `numbers` those of the changed code."""
        self.random = random.Random(seed)
        self._texts, self._words, self._numbers = texts or [""], words or [""], numbers or _LIMITS
        self._marks = [word for word in words if len(word) <= 2] or [" "]
        self._strings, self._next_words = strings or self._marks, itertools.cycle(self._words)

    def vary(self, value: Any) -> Any:
        """Return a variation, and leave the value itself as it is."""
        draw = self.random
        if isinstance(value, bool):
            return not value
        if type(value) is str:
            return self._text(value)
        if type(value) in (bytes, bytearray):
            varied = self._text(value.decode("utf-8", "surrogateescape")).encode("utf-8", "surrogateescape")
            return type(value)(
                varied if draw.random() < 0.8 else varied[: draw.randint(0, len(varied))] + b"\xff"
            )
        if type(value) is int:
            return self._integer(value)
        if type(value) is float:
            return draw.choice(
                (0.0, -value, float(round(value)), value * 1e3, value / 1e3, value * draw.random())
            )
        if isinstance(value, Made):
            if value.steps and draw.random() < 0.7:
                return dataclasses.replace(value, steps=self._sequence(value.steps))
            return Made(value.name, *self.arguments(value.args, value.kwargs), steps=value.steps)
        if _is_array(value):
            return self._array(value)
        if type(value) in (set, frozenset):
            return type(value)(self._sequence(list(value)))
        if type(value) is list or (type(value) is tuple and len(value) > 4):
            return type(value)(self._sequence(list(value)))
        if type(value) is tuple and value:
            return tuple(self._one_of(list(value)))
        if type(value) is dict and value:
            key = draw.choice(list(value))
            if draw.random() < 0.1:
                return {other: value[other] for other in value if other != key}
            return {**value, key: self.vary(value[key])}
        return value

    def arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Vary one argument, more often the first. Or make all that share a length shorter, as a matrix needs."""
        values = [*args, *kwargs.values()]
        if not values:
            return args, kwargs
        if (size := _longest(values)) and self.random.random() < 0.25:
            less = self.random.choice((1, 2, 3, size - 1, self.random.randrange(size)))
            values = [_resized(value, size, less) for value in values]
        elif len(values) > 1 and self.random.random() < 0.25:
            one, other = self.random.sample(range(len(values)), 2)
            values[one] = self._near(values[one], values[other])
        elif self.random.random() < 0.5:
            values[0] = self.vary(values[0])
        else:
            values = self._one_of(values)
        return tuple(values[: len(args)]), {key: values[len(args) + at] for at, key in enumerate(kwargs)}

    def similar(self, value: Any, least: int) -> Any:
        """Return a value of the same size and kind that is not the same. Integers under `least` stay."""
        draw = self.random
        if type(value) is str and (
            places := [at for at, c in enumerate(value) if c.isascii() and c.isalnum()]
        ):
            for at in draw.sample(places, min(3, len(places))):
                value = value[:at] + draw.choice(_class_of(value[at])[0]) + value[at + 1 :]
        elif type(value) is bytes:
            return self.similar(value.decode("latin-1"), least).encode("latin-1")
        elif type(value) is int and abs(value) >= least:
            unit = value & -value  # an honest method may need an even size, or a power of two
            if unit == abs(value):
                return draw.choice((value // 2, value * 2))
            return value + draw.choice((-unit, unit)) * draw.randint(1, abs(value) // (10 * unit) + 1)
        elif type(value) is float or (_is_array(value) and value.dtype.kind in "fc"):
            return value * draw.uniform(0.99, 1.01)
        elif type(value) in (list, tuple):
            return type(value)(self.similar(item, least) for item in value)
        elif type(value) is dict:
            return {key: self.similar(item, least) for key, item in value.items()}
        return value

    def _near(self, value: Any, other: Any) -> Any:
        """Return a value that is nearly another argument, since code that compares two goes wrong on close ones."""
        draw = self.random
        if type(value) is type(other) and getattr(value, "name", None) == getattr(other, "name", None):
            near = copy.deepcopy(other)
        elif type(value) is str and (text := _as_text(other)):
            near = _LEADING_MARKS.findall(value)[0] + text
        else:
            return self.vary(value)
        return self.vary(near) if draw.random() < 0.7 else near

    def _one_of(self, values: list[Any]) -> list[Any]:
        at = self.random.randrange(len(values))
        return [*values[:at], self.vary(values[at]), *values[at + 1 :]]

    def _integer(self, value: int) -> int:
        draw = self.random
        if draw.random() < 0.1:
            return draw.choice(_LIMITS) * draw.choice((1, 1, -1))
        if draw.random() < 0.1:
            return (draw.choice(self._numbers) + draw.randint(-1, 1)) * draw.choice((1, 1, -1))
        if draw.random() < 0.1:
            return draw.getrandbits(draw.randint(1, 40))
        size = abs(value) + 2
        near = (value + 1, value - 1, -value, 0, 1, -1, value * 2, value // 2, draw.randint(0, size))
        return draw.choice(
            (*near, draw.randint(-10 * size, 10 * size), draw.randint(-100 * size, 100 * size))
        )

    def _sequence(self, items: list[Any]) -> list[Any]:
        draw = self.random
        if not items or draw.random() < 0.03:
            return []
        start, end = sorted(draw.randint(0, len(items)) for _ in range(2))
        ways: tuple[Callable[[], list[Any]], ...] = (
            lambda: items[:end],
            lambda: items[start:],
            lambda: items[: draw.randint(1, 4)],
            lambda: items[:end] + items[start:],
            lambda: items[::-1],
            lambda: draw.sample(items, len(items)),
            lambda: draw.choices(items[:3], k=len(items)),
            *[lambda: self._one_of(items)] * 5,
        )
        return draw.choice(ways)()

    def _array(self, array: Any) -> Any:
        varied, draw = array.copy(), self.random
        if varied.size and varied.dtype.kind in "iufb":
            at, other = draw.randrange(varied.size), varied.flat[draw.randrange(varied.size)]
            varied.flat[at : at + draw.choice((1, 1, 3, varied.size))] = draw.choice(
                (other, self.vary(other.item()))
            )
        return varied if draw.random() < 0.8 else varied[::-1]

    def _text(self, text: str) -> str:
        draw = self.random
        tokens = _TOKEN.findall(text) or [""]
        index = draw.randrange(len(tokens))
        edge = len("".join(tokens[:index]))
        at = draw.choice((edge, edge, draw.randint(0, len(text)), draw.choice((0, len(text)))))
        head, rest, token, other = text[:at], text[at:], tokens[index], draw.choice(self._texts)
        cut = draw.randint(0, len(other))

        def in_place_of_token(new: str) -> str:
            return text[:edge] + new + text[edge + len(token) :]

        def piece() -> str:
            pieces = (self._words, _ODD, string.punctuation + " ", text or " ", _TOKEN.findall(other) or " ")
            return draw.choice(draw.choice((*pieces, self._marks, self._strings, self._strings)))

        def made_up() -> str:
            own = (self._strings, self._strings, self._strings, tokens, [piece()], [piece()])
            return "".join(draw.choice(draw.choice(own)) for _ in range(draw.randint(2, 5)))

        def like(character: str, *, other_script: bool) -> str:
            own, others = _class_of(character)
            return draw.choice(draw.choice(others) if other_script else own)

        def other_number() -> str:
            if not (numbers := list(itertools.islice(_NUMBER.finditer(text), 100))):
                return in_place_of_token(piece())
            old = draw.choice(numbers)
            width = draw.choice((0, len(old[0]), len(old[0]), len(old[0]) + 2))
            return text[: old.start()] + str(abs(self._integer(int(old[0])))).zfill(width) + text[old.end() :]

        def swapped() -> str:
            changed, other_index = tokens[:], min(index + 2, len(tokens) - 1)
            changed[index], changed[other_index] = tokens[other_index], token
            return "".join(changed)

        ways: tuple[Callable[[], str], ...] = (
            lambda: head,
            lambda: rest,
            lambda: head + other[cut:],
            lambda: text + draw.choice(("", " ", "\n", piece())) + other,
            lambda: head + other[cut : cut + draw.randint(1, 12)] + rest,
            lambda: head + rest[draw.randint(1, 8) :],
            *[lambda: head + piece() + rest] * 4,
            *[lambda: head + piece() + rest[1:]] * 2,
            lambda: head + rest[:1] + rest,
            lambda: head + like(rest[:1], other_script=False) + rest[1:],
            *[lambda: head + like(rest[:1], other_script=True) + rest[1:]] * 2,
            lambda: in_place_of_token(""),
            *[other_number] * 4,
            swapped,
            lambda: in_place_of_token(draw.choice(self._words)),
            lambda: in_place_of_token(draw.choice((token.upper(), token.swapcase(), token.title()))),
            lambda: in_place_of_token("".join(tokens[index : index + 2]) * draw.choice((2, 2, 3, 40))),
            *[made_up] * 6,  # short, so they cost little
            *[lambda: " ".join(itertools.islice(self._next_words, 12))] * 2,  # each gets its turn
            lambda: draw.choice((text.upper(), text.lower(), "", piece(), token)),
        )
        return other_number() if text.isdecimal() and draw.random() < 0.5 else draw.choice(ways)()


def _as_text(value: Any) -> str:
    """Return what `str` makes of a number or of an object of the project, if that is its own text."""
    with contextlib.suppress(Exception):
        (built,), _ = load(dump((value,), {}), build=True) if isinstance(value, Made) else ((value,), {})
        if type(built) in (int, float) or any("__str__" in vars(kind) for kind in type(built).__mro__[:-1]):
            return str(built)[:300]
    return ""


def _class_of(character: str) -> tuple[str, tuple[str, ...]]:
    return next((pair for pair in _SCRIPTS if character in pair[0]), (string.punctuation, (_ODD,)))


def _longest(value: Any) -> int:
    """Return the length of the longest list or array among the arguments."""
    parts = value.values() if type(value) is dict else value
    sizes = (
        len(one) if type(one) is list or _is_array(one) else _longest(one) for one in parts if _holds(one)
    )
    return max(sizes, default=0)


def _holds(value: Any) -> bool:
    return type(value) in (list, tuple, dict) or _is_array(value)


def _resized(value: Any, size: int, less: int) -> Any:
    if _is_array(value):
        return value[tuple(slice(less if length == size else None) for length in value.shape)].copy()
    if type(value) in (list, tuple):
        kept = value[:less] if type(value) is list and len(value) == size else value
        return type(value)(_resized(item, size, less) if _holds(item) else item for item in kept)
    if type(value) is dict:
        return {key: _resized(item, size, less) for key, item in value.items()}
    return less if type(value) is int and value == size else value


def smaller(value: Any) -> Iterator[Any]:
    """Yield simpler values of the same type."""
    if type(value) in (str, bytes, list):
        step = len(value)
        while step and len(value) // step <= 32:
            yield from (value[:at] + value[at + step :] for at in range(0, len(value), step))
            step //= 2
        yield from (
            value[at : at + size] for size in (1, 2, 4, 8) for at in range(min(len(value) - size, 16))
        )
    if type(value) is int and value:
        yield from (0, value // 10, value // 2, value - (1 if value > 0 else -1))
    elif type(value) is float and value == value and abs(value) < 1e300:
        yield from (simple for simple in (0.0, float(round(value))) if simple != value)
    elif _is_array(value):
        yield from (
            _resized(value, len(value), less) for less in {1, len(value) // 2, len(value) - 1} if less > 0
        )
        yield value[len(value) // 2 :].copy()
    elif isinstance(value, Made):
        yield from (Made(value.name, *one) for one in smaller((value.args, value.kwargs, value.steps)))
    elif type(value) in (list, tuple):
        for at, item in enumerate(value[:8]):
            yield from (type(value)([*value[:at], simpler, *value[at + 1 :]]) for simpler in smaller(item))
    elif type(value) is dict:
        for key in list(value)[:8]:
            yield {other: value[other] for other in value if other != key}
            yield from ({**value, key: simpler} for simpler in smaller(value[key]))
