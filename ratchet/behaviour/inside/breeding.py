"""Makes up calls to one function out of its real ones."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import operator
import re
from typing import Any

from .storing import dump, load, resolve
from .varying import Varier

_SHORT = 300  # stored arguments of up to so many characters are drawn equally often


class Breeder:
    """Varies real calls, and variations that the function has accepted.

    Parents are drawn by their look, so that a thousand alike from a benchmark count no more than one from a test.
    """

    def __init__(self, name: str, blobs: list[str]) -> None:
        self._options = _options(resolve(name))
        self._real: dict[str, list[tuple[int, Any]]] = {}
        self._bred: list[tuple[int, Any]] = []
        self._latest: tuple[int, Any] | None = None
        for blob in blobs:
            with contextlib.suppress(Exception):
                arguments = load(blob, build=False)
                self._real.setdefault(_look(arguments), []).append((len(blob), arguments))
        self._looks = list(self._real.values())
        # One call with a benchmark's whole input takes as long as a thousand from tests.
        self._weights = list(itertools.accumulate(1 / max(alike[0][0], _SHORT) for alike in self._looks))

    def texts(self) -> list[str]:
        """Return a text of each look, to splice with."""
        return [one[:300] for alike in self._looks for one in alike[0][1][0] if type(one) is str]

    def breed(self, varier: Varier) -> str | None:
        """Return the stored arguments of another call, or None if this try came to nothing. Short ones breed most."""
        draw, self._latest = varier.random, None
        with contextlib.suppress(Exception):  # such as a number that does not fit its array
            bred = self._bred and draw.random() < 0.35
            pools = ([self._bred] * 4 if bred else draw.choices(self._looks, cum_weights=self._weights, k=4))[
                : draw.choice((1, 2, 4))
            ]
            parents: list[tuple[int, Any]] = [draw.choice(pool) for pool in pools]
            size, (args, kwargs) = sorted(parents, key=operator.itemgetter(0))[0]
            steps = draw.choice((1, 1, 1, 2, 2, 3))
            if (unset := [one for one in self._options if one[0] >= len(args)]) and draw.random() < 0.2:
                _, key, default = draw.choice(unset)
                kwargs, steps = {**kwargs, key: varier.vary(kwargs.get(key, default))}, steps - 1
            for _ in range(steps):
                args, kwargs = varier.arguments(args, kwargs)
            blob = dump(args, kwargs)
            self._latest = (len(blob), (args, kwargs)) if len(blob) < 2 * size else None
            return blob
        return None

    def accepted(self) -> None:
        """Note that the function has returned a result for the latest call."""
        self._bred += [self._latest] if self._latest else []


def _look(arguments: Any) -> str:
    """Return the arguments as text, with all numbers and all lower-case words alike."""
    return re.sub("[a-z]+", "a", re.sub(r"\d+", "0", repr(arguments)[:300]))


def _options(function: Any) -> list[tuple[int, str, Any]]:
    """List the place, name and default of the public parameters whose default can be varied."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []
    return [
        (at if one.kind is one.POSITIONAL_OR_KEYWORD else 99, one.name, one.default)
        for at, one in enumerate(parameters)
        if type(one.default) in (bool, int, float, str)
        and one.kind is not one.POSITIONAL_ONLY
        and one.name[0] != "_"
    ]
