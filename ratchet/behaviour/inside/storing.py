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
from typing import TYPE_CHECKING, Any

ROOT = os.path.realpath(os.environ.get("RATCHET_ROOT", "."))
STEPS = 40  # the most calls that fill the objects of one call
if TYPE_CHECKING:
    # An object, the positional and the keyword arguments that it was made with, and its `steps`.
    Noted = tuple[Any, tuple[Any, ...], dict[str, Any], list["Made"]]


@dataclasses.dataclass
class Made:
    """An object of the project, as the calls that made it. Its fields would tie a candidate to the base's layout."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    steps: list[Made] = dataclasses.field(default_factory=list)  # later calls of methods that filled it

    def __repr__(self) -> str:
        first = shown(self.name.rpartition(":")[2], self.args, self.kwargs)
        return f"<{first}, then {', '.join(map(repr, self.steps))}>" if self.steps else first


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


def dump(args: tuple[Any, ...], kwargs: dict[str, Any], made: dict[int, Noted] | None = None) -> str:
    """Store arguments as text. `made` says, by id, how the project's objects were made."""
    met: set[int] = set()
    taken: list[Made] = []  # the steps so far, of all objects together

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            kind = type(value)
            if kind is not Made:
                if kind.__module__ == "builtins" or isinstance(value, (enum.Enum, tuple, type)):
                    return None
                if not is_own(kind):
                    return None
                noted, again = (made or {}).get(id(value)), id(value) in met
                met.add(id(value))
                # Its steps may lead back to it, and a dataclass's fields show what they did.
                left = 0 if again or dataclasses.is_dataclass(value) else STEPS - len(taken)
                taken.extend(steps := noted[3][:left] if noted else [])
                value = dataclasses.replace(_recipe(value, noted), steps=steps)
            later = [(step.name, step.args, step.kwargs) for step in value.steps]
            return (value.name, value.args, value.kwargs, *later)

    Pickler(file := io.BytesIO(), 4).dump((args, kwargs))
    return base64.b64encode(file.getvalue()).decode()


def load(
    blob: str, *, build: bool, handed: list[Any] | None = None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Load stored arguments. Without `build`, the project's objects stay as `Made`.

    `handed` collects the arguments that those objects are made with.
    """

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, recipe: Any) -> Any:
            name, args, kwargs, *steps = recipe
            kind = resolve(name)
            if not build:
                return Made(name, args, kwargs, [Made(*step) for step in steps])
            if handed is not None:
                handed.extend((*args, *kwargs.values()))
            built = kind(*args, **kwargs)
            for method, args, kwargs in steps:
                getattr(built, method)(*args, **kwargs)
            return built

    args, kwargs = Unpickler(io.BytesIO(base64.b64decode(blob))).load()
    return args, kwargs


def _recipe(value: Any, noted: Noted | None) -> Made:
    kind = type(value)
    name = f"{kind.__module__}:{kind.__qualname__}"
    if kind.__module__ == "__main__" or "<" in name:
        raise pickle.PicklingError(f"the class {kind.__qualname__} cannot be imported")
    if kind.__name__.startswith("_"):
        raise pickle.PicklingError(f"the class {kind.__qualname__} is private, so a candidate may change it")
    if dataclasses.is_dataclass(value):
        return Made(name, (), {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init})
    if noted:
        return Made(name, *noted[1:3])
    if not any({"__init__", "__new__"} & vars(base).keys() for base in kind.__mro__[:-1]):
        return Made(name, (), {})
    raise pickle.PicklingError(f"it is not known how this {kind.__qualname__} was made")
