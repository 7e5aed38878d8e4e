"""Stores the arguments of a call as text, in a form that every version of the project can load."""

from __future__ import annotations

import base64
import dataclasses
import enum
import functools
import importlib
import io
import os
import pickle
import sys
from typing import Any

ROOT = os.path.realpath(os.environ.get("RATCHET_ROOT", "."))
Noted = tuple  # an object, and the positional and the keyword arguments that it was made with


@dataclasses.dataclass
class Made:
    """An object of the project, as the call that made it. Its fields would tie a candidate to the base's layout."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __repr__(self) -> str:
        return shown(self.name.partition(":")[2], self.args, self.kwargs)


def shown(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    return f"{name}({', '.join([*map(repr, args), *(f'{key}={value!r}' for key, value in kwargs.items())])})"


def resolve(name: str) -> Any:
    """Return what a name such as `package.module:Class.method` stands for."""
    module, _, path = name.partition(":")
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


@functools.lru_cache(None)
def in_project(file: str | None) -> str | None:
    """Return a file's path from the repository's root, or None if it is not the project's own."""
    path = os.path.relpath(os.path.realpath(file), ROOT) if file and not file.startswith("<") else ".."
    return None if path.startswith("..") or "site-packages" in path or "ratchet_inside" in path else path


def is_own(kind: type) -> bool:
    """Check whether the project defines this class."""
    return bool(in_project(getattr(sys.modules.get(kind.__module__), "__file__", None)))


def dump(
    args: tuple[Any, ...], kwargs: dict[str, Any], made: dict[int, Noted[Any, ...]] | None = None
) -> str:
    """`made` says, by id, how the project's objects were made."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            kind = type(value)
            if kind is not Made:
                if kind.__module__ == "builtins" or isinstance(value, (enum.Enum, tuple, type)):
                    return None
                if not is_own(kind):
                    return None
                value = _recipe(value, made or {})
            return value.name, value.args, value.kwargs

    Pickler(file := io.BytesIO(), 4).dump((args, kwargs))
    return base64.b64encode(file.getvalue()).decode()


def load(blob: str, *, build: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Without `build`, the project's objects stay as `Made`."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, recipe: Any) -> Any:
            name, args, kwargs = recipe
            kind = resolve(name)
            return kind(*args, **kwargs) if build else Made(name, args, kwargs)

    args, kwargs = Unpickler(io.BytesIO(base64.b64decode(blob))).load()
    return args, kwargs


def _recipe(value: Any, made: dict[int, Noted[Any, ...]]) -> Made:
    kind = type(value)
    name = f"{kind.__module__}:{kind.__qualname__}"
    if kind.__module__ == "__main__" or "<" in name:
        raise pickle.PicklingError(f"the class {kind.__qualname__} cannot be imported")
    if dataclasses.is_dataclass(value):
        return Made(name, (), {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init})
    if id(value) in made:
        return Made(name, *made[id(value)][1:])
    if not any({"__init__", "__new__"} & vars(base).keys() for base in kind.__mro__[:-1]):
        return Made(name, (), {})
    raise pickle.PicklingError(f"it is not known how this {kind.__qualname__} was made")
