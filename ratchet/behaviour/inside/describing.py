"""Describes a Python value as JSON, by what a caller can see of it. Private fields are left out."""

from __future__ import annotations

import contextlib
import enum
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from typing import Any

from .storing import is_own

CUT = {"cut": None}  # stands for what is too deep or too long to describe
_DEPTH = 40
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")


def describe(value: Any, budget: int) -> Any:
    """Describe at most about `budget` parts. A list is a list, and every other container a table with one key."""
    path: set[int] = set()

    def each(values: Iterable[Any]) -> list[Any]:
        found: list[Any] = []
        for item in values:
            if budget <= 0:
                return [*found, CUT]
            found.append(part(item))
        return found

    def part(value: Any) -> Any:
        nonlocal budget
        budget -= 1
        kind = type(value)
        if value is None or kind in (str, bool, float):
            return value
        if kind is int:
            return value if value.bit_length() < 1000 else {"int": hex(value)}
        if id(value) in path:
            return {"cycle": None}
        if budget < 0 or len(path) > _DEPTH:
            return CUT
        path.add(id(value))
        try:
            return whole(value)
        finally:
            path.discard(id(value))

    def whole(value: Any) -> Any:
        kind = type(value)
        if isinstance(value, (enum.Enum, type)):
            return {"name": getattr(value, "__name__", None) or value.name}  # type: ignore[union-attr]
        if isinstance(value, (list, Iterator, range)):
            return each(value)
        if isinstance(value, tuple):
            return {"tuple": each(value)}
        if isinstance(value, (bytes, bytearray, memoryview)):
            return {"bytes": bytes(value).decode("latin-1")}
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if isinstance(value, (str, int, float)):
            return part(next(base for base in (str, int, float) if isinstance(value, base))(value))
        if isinstance(value, Mapping):
            return {"dict": {key: part(value[found]) for key, found in by_text(value)}}
        if isinstance(value, AbstractSet):
            return {"set": [part(found) for _, found in by_text(value)]}
        if callable(value) and hasattr(value, "__code__"):
            return {"function": None}
        if is_own(kind):
            fields = {name: part(found) for name, found in _public(value)}
            if not fields and hasattr(kind, "__len__") and hasattr(kind, "__iter__"):
                fields["items"] = each(value)
            if not fields or len(path) <= 2:
                fields.update(_texts(value, "__str__") or _texts(value, "__repr__"))
            return {f"<{kind.__name__}>": fields}
        for method in ("tolist", "toarray", "to_dict"):  # of NumPy, PyTorch, SciPy and pandas
            if hasattr(kind, method):
                found = part(getattr(value, method)())
                return {"array": found} if isinstance(found, list) else found
        fields = _texts(value, "__repr__") or {
            name: part(found)
            for name, found in sorted(getattr(value, "__dict__", {}).items())
            if "cache" not in name and not isinstance(getattr(kind, name, None), functools.cached_property)
        }
        return {f"<{kind.__name__}>": fields}

    def by_text(keys: Iterable[Any]) -> list[tuple[str, Any]]:
        texts = ((repr(key if type(key) is str else describe(key, 100)), key) for key in keys)
        return sorted(texts, key=lambda pair: pair[0])

    return part(value)


def _texts(value: Any, method: str) -> dict[str, str]:
    """Return an object's own `str` or `repr`, if it has one."""
    with contextlib.suppress(Exception):
        if getattr(type(value), method) is not getattr(object, method):
            return {method.strip("_"): _ADDRESS.sub("0x", getattr(value, method)())}
    return {}


@functools.lru_cache(None)
def _declared(kind: type) -> set[str]:
    """Return a class's public slots and properties."""
    members = ((name, member) for base in kind.__mro__ for name, member in vars(base).items())
    return {
        name
        for name, member in members
        if not name.startswith("_")
        and (hasattr(type(member), "__set__") or isinstance(member, functools.cached_property))
    }


def _public(value: Any) -> Iterator[tuple[str, Any]]:
    names = _declared(type(value)).union(getattr(value, "__dict__", ()))  # type: ignore[arg-type]
    for name in sorted(names):
        if not name.startswith("_"):
            try:
                found = getattr(value, name)
            except Exception:  # noqa: BLE001
                continue
            yield name, found


@contextlib.contextmanager
def spoiled(value: Any, depth: int) -> Iterator[None]:
    """Change the parts of a result that lie so deep in it, as its caller might, and put them back afterwards."""
    level = _mutable([value])
    for _ in range(depth):
        level = _mutable(itertools.chain.from_iterable(map(_inside, level)))
    with contextlib.ExitStack() as undo:
        for one in level:
            with contextlib.suppress(Exception):
                undo.callback(_spoil(one))
        yield


def _mutable(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in itertools.islice(values, 20):
        if isinstance(value, tuple):
            found += _mutable(value)
        elif not isinstance(value, (str, bytes, int, float, enum.Enum, type, type(None))):
            found.append(value)
    return found


def _inside(value: Any) -> Iterable[Any]:
    if isinstance(value, (list, dict)):
        return value.values() if isinstance(value, dict) else value
    return [found for _, found in _public(value)] if is_own(type(value)) else ()


def _spoil(value: Any) -> Callable[[], object]:
    """Change one object, and return what undoes that."""
    if isinstance(value, (list, bytearray)):
        value.append(7)
        return value.pop
    if isinstance(value, dict):
        value["spoiled"] = 7
        return lambda: value.pop("spoiled", None)
    if isinstance(value, set):
        value.add("spoiled")
        return lambda: value.discard("spoiled")
    if hasattr(value, "fill"):
        before = value.copy()
        value.fill(7)
        return lambda: value.__setitem__(..., before)
    name, old = next(pair for pair in _public(value) if is_own(type(value)) and _is_field(value, pair[0]))
    setattr(value, name, "spoiled")
    return lambda: setattr(value, name, old)


def _is_field(value: Any, name: str) -> bool:
    return not isinstance(getattr(type(value), name, None), property)
