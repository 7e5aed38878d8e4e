"""Compares numbers, and the descriptions of Python values that `inside/describing.py` makes."""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ratchet.behaviour.inside.describing import CUT

_ROUNDING = 1e-12  # two numbers under this are both what rounding leaves of zero

Path = tuple[str | int, ...]


class Mismatch(NamedTuple):
    path: Path
    base: Any
    candidate: Any
    only_order: bool = False

    @property
    def place(self) -> Path:
        """Return the path with every index alike."""
        return _place(self.path)


def close(base: float, candidate: float, tolerance: float, scale: float = 0.0) -> bool:
    """Check whether two numbers agree. `scale` is the size of their neighbours, as in one array."""
    if base == candidate or (isinstance(base, int) and isinstance(candidate, int)):
        return base == candidate
    if base != base or candidate != candidate:
        return base != base and candidate != candidate
    tiny = bool(tolerance) and max(abs(base), abs(candidate)) < _ROUNDING
    return tiny or math.isclose(base, candidate, rel_tol=tolerance, abs_tol=tolerance * scale)


def mismatches(
    base: Any, candidate: Any, tolerance: float, ignored: Collection[tuple[Path, bool]] = ()
) -> Iterator[Mismatch]:
    """Yield where two descriptions differ. `ignored` has the places that vary, and whether only their order does."""

    def walk(old: Any, new: Any, path: Path, scale: float) -> Iterator[Mismatch]:
        if old in (CUT, new) or (ignored and (_place(path), False) in ignored):
            return
        if isinstance(old, int | float) and isinstance(new, int | float):
            if not close(old, new, tolerance, scale):
                yield Mismatch(path, old, new)
        elif isinstance(old, list) and isinstance(new, list):
            if len(old) != len(new) and CUT not in old[-1:]:
                yield Mismatch(path, old, new)
            elif sorted(map(repr, old)) == sorted(map(repr, new)) and repr(old) != repr(new):
                if (_place(path), True) not in ignored:
                    yield Mismatch(path, old, new, only_order=True)
            else:
                scale = scale or _largest(old)
                for at, item in enumerate(old):
                    yield from walk(item, new[at] if at < len(new) else None, (*path, at), scale)
        elif isinstance(old, dict) and isinstance(new, dict):
            may_grow = bool(path) and str(path[-1]).startswith("<")  # an object may gain a field
            if old.keys() - new.keys() or (new.keys() - old.keys() and not may_grow):
                yield Mismatch(path, old, new)
            else:
                for key in old:
                    yield from walk(old[key], new[key], (*path, key), scale if key == "complex" else 0.0)
        else:
            yield Mismatch(path, old, new)

    return walk(base, candidate, (), 0.0)


def _place(path: Path) -> Path:
    return tuple("*" if isinstance(step, int) else step for step in path)


def _largest(value: Any) -> float:
    if isinstance(value, list):
        return max(map(_largest, value), default=0.0)
    return abs(value) if isinstance(value, float) and math.isfinite(value) else 0.0


def written(value: Any) -> str:
    """Write a description much as Python would write the value."""
    match value:
        case list():
            return f"[{', '.join(map(written, value[:200]))}]"
        case {"tuple": list(items)}:
            return f"({written(items)[1:-1]})"
        case {"dict": dict(items)}:
            return "{" + ", ".join(f"{key}: {written(item)}" for key, item in items.items()) + "}"
        case dict() if len(value) == 1:
            ((kind, inner),) = value.items()
            if not isinstance(inner, dict):
                return f"{kind}({'' if inner is None else written(inner)})"
            fields = ", ".join(f"{name}={written(item)}" for name, item in inner.items())
            return str(inner.get("repr") or f"{kind.strip('<>')}({fields})")
    return repr(value)


def written_path(path: Path) -> str:
    """Write a path as Python would follow it, such as `[0].tokens[2]`."""
    text, kind = "", None
    for step in path:
        if isinstance(step, int) or kind == "dict":
            text, kind = f"{text}[{step}]", None
        elif kind and kind.startswith("<"):
            text, kind = f"{text}.{step}", None
        else:
            kind = step
    return text
