"""Reads a candidate's Python code for what to aim variations at: the functions that it changed, and its constants."""

import ast
import random
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

_MOST_CONSTANTS, _LONGEST = 3000, 24
_ADDED = 2  # a constant that has come or gone is listed so many more times than one beside it
_LITERAL = re.compile(r"""'([^'\n\\]{1,24})'|"([^"\n\\]{1,24})\"""")


@dataclass(frozen=True)
class Aim:
    """Code tells inputs apart by its constants, and a fault is most likely in what has changed."""

    words: list[str]  # the short strings of all the code
    functions: frozenset[str]  # the names of those that have changed
    strings: list[str]  # in what has changed, before and after
    numbers: list[int]


def aim_at(sources: Collection[bytes], before: Collection[bytes]) -> Aim:
    """Compare a candidate's files with those that it came from. Without the latter, nothing counts as changed."""
    texts = (source.decode(errors="replace") for source in sources)
    words = {single or double for text in texts for single, double in _LITERAL.findall(text)}
    old, new = (_parts(set(one) - set(other)) for one, other in ((before, sources), (sources, before)))
    gone, come = (
        [one[key] for key in one.keys() - other.keys() if before] for one, other in ((old, new), (new, old))
    )
    earlier, later = _constants(gone), _constants(come)
    values = [*(earlier | later), *[*(earlier - later), *(later - earlier)] * _ADDED][:_MOST_CONSTANTS]
    return Aim(
        random.sample(sorted(words), min(len(words), _MOST_CONSTANTS)),
        frozenset(
            part.name for part in gone + come if isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef)
        ),
        [value for value in values if isinstance(value, str) and 0 < len(value) <= _LONGEST],
        [value for value in values if type(value) is int and value < 2**64],
    )


def _constants(parts: list[ast.stmt]) -> Counter[object]:
    return Counter(node.value for part in parts for node in ast.walk(part) if isinstance(node, ast.Constant))


def _parts(sources: Iterable[bytes]) -> dict[str, ast.stmt]:
    """Return the functions and the other statements of modules and their classes, each by its content."""

    def within(body: list[ast.stmt]) -> Iterator[ast.stmt]:
        for node in body:
            yield from within(node.body) if isinstance(node, ast.ClassDef) else [node]

    found: dict[str, ast.stmt] = {}
    for source in sources:
        with suppress(SyntaxError, ValueError, RecursionError):  # Cython, or a newer Python
            found |= {ast.dump(part): part for part in within(ast.parse(source).body)}
    return found
