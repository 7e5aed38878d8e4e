"""Watches a command of the project from within: records its calls to named functions, or profiles it.

`sitecustomize` starts it in every Python process. Each appends lines of JSON to a file of its own in $RATCHET_OUT.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import inspect
import json
import os
import random
import re
import sys
import time
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from .storing import STEPS, Made, dump, in_project, resolve

if TYPE_CHECKING:
    from .storing import Noted

_OUT = os.environ.get("RATCHET_OUT", ".")
_KEPT, _LOOKED_AT, _BYTES = 400, 20_000, 8_000_000  # calls of one function; the bytes that those may take
_TRACE_SECONDS = 2.0
_OPERATOR = re.compile(r"__((get|set|del)item|contains|call|iter|len|str|eq|[lg][te]|add|sub|mul|matmul)__")


def start(request: dict[str, Any]) -> None:
    if "calls" in request:
        sys.meta_path.insert(0, _Recorder(request["calls"]))
    else:
        _Profiler(set(request["editable"]))


def _write(**line: Any) -> None:
    with open(os.path.join(_OUT, f"recorded-{os.getpid()}.jsonl"), "a") as file:
        file.write(json.dumps(line) + "\n")


def _place() -> dict[str, Any]:
    """Say how this process finds the project's code, in paths that hold in any copy."""

    def relative(path: str) -> str:
        inside = os.path.relpath(os.path.abspath(path), os.environ["RATCHET_ROOT"])
        return path if inside.startswith("..") else inside

    own = sys.executable == os.environ.get("RATCHET_PYTHON")
    path = [relative(entry) for entry in sys.path if in_project(entry or ".")]
    return {"python": "" if own else relative(sys.executable), "folder": relative(os.getcwd()), "path": path}


class _Recorder:
    """An import hook that wraps the named functions, and notes how the project's objects are made."""

    def __init__(self, names: list[str]) -> None:
        self._names, self._depth = names, 0
        self._made: collections.OrderedDict[int, Noted] = collections.OrderedDict()
        self._calls: collections.Counter[str] = collections.Counter()
        self._bytes: collections.Counter[str] = collections.Counter()
        self._seen: dict[str, set[int]] = collections.defaultdict(set)
        self._random = random.Random(0)
        atexit.register(self._count)

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        named = any(each.startswith(f"{name}:") for each in self._names)
        if spec and spec.loader and (named or (spec.has_location and in_project(spec.origin))):
            spec.loader = _Loader(spec.loader, self._imported)
        return spec

    def _imported(self, module: ModuleType) -> None:
        for kind in list(vars(module).values()):
            own = isinstance(kind, type) and kind.__module__ == module.__name__
            if own and inspect.isfunction(vars(kind).get("__init__")):
                kind.__init__ = self._noting(kind.__init__)
        for name in self._names:
            if name.startswith(f"{module.__name__}:"):
                try:
                    self._wrap(name, module)
                except AttributeError:
                    _write(name=name, missing=f"{module.__name__} has no {name.partition(':')[2]}")

    def _noting(self, init: Any) -> Any:
        @functools.wraps(init)
        def noting(made: Any, /, *args: Any, **kwargs: Any) -> None:
            init(made, *args, **kwargs)  # first, so that a subclass's call is the one that stays
            self._made[id(made)] = made, args, kwargs, []
            if len(self._made) > 200_000:
                self._made.popitem(last=False)

        return noting

    def _wrap(self, name: str, module: ModuleType) -> None:
        *path, last = name.partition(":")[2].split(".")
        owner: Any = functools.reduce(getattr, path, module)
        function, skip = getattr(owner, last), 0
        if isinstance(function, type):
            owner, last, function, skip = function, "__init__", function.__init__, 1  # type: ignore[misc]

        @functools.wraps(function)
        def recording(*args: Any, **kwargs: Any) -> Any:
            self._record(name, args[skip:], kwargs)
            self._depth += 1
            try:
                result = function(*args, **kwargs)
            finally:
                self._depth -= 1
            # By custom, a method that changes its object returns nothing, or the object.
            if is_method and args and not self._depth and (result is None or result is args[0]):
                self._note_step(args[0], Made(last, args[1:], kwargs))
            return result

        unbound = isinstance(inspect.getattr_static(owner, last), (staticmethod, classmethod))
        is_method = isinstance(owner, type) and not unbound and not skip
        setattr(owner, last, staticmethod(recording) if unbound else recording)
        for other in list(sys.modules.values()):  # those that have imported it already
            if getattr(other, "__name__", "").partition(".")[0] == module.__name__.partition(".")[0]:
                vars(other).update(
                    {key: recording for key, value in vars(other).items() if value is function}
                )

    def _note_step(self, made: Any, step: Made) -> None:
        if (noted := self._made.get(id(made))) and len(noted[3]) < STEPS:
            noted[3].append(step)

    def _record(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self._calls:
            _write(place=_place())
        if self._calls[name] >= _LOOKED_AT or self._bytes[name] > _BYTES:
            return
        self._calls[name] += 1
        try:
            blob = dump(args, kwargs, self._made)
        except Exception as error:  # noqa: BLE001
            if self._calls[name] == 1:
                _write(name=name, unstorable=str(error))
            return
        seen = self._seen[name]
        if hash(blob) not in seen:
            seen.add(hash(blob))
            if self._random.random() * len(seen) < _KEPT:
                self._bytes[name] += len(blob)
                _write(name=name, blob=blob, outermost=not self._depth)

    def _count(self) -> None:
        for name, count in self._calls.items():
            _write(name=name, calls=count, distinct=len(self._seen[name]))


class _Loader:
    """Stands in for a module's loader, and reports when the module has been run."""

    def __init__(self, loader: Any, imported: Any) -> None:
        self._loader, self._imported = loader, imported

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._imported(module)


class _Profiler:
    """Finds the editable functions that fixed code calls, and the editable lines that run within them."""

    def __init__(self, editable: set[str]) -> None:
        self._editable, self._began = editable, 0.0
        self._outermost: FrameType | None = None
        self._until: float | None = None
        self._seconds: dict[tuple[str, str], float] = collections.defaultdict(float)
        self._lines: collections.Counter[tuple[str, int]] = collections.Counter()
        self._reached: set[tuple[str, str]] = set()
        self._importing = False
        atexit.register(self._report)
        sys.settrace(self._call)

    def _call(self, frame: FrameType, event: str, _: Any) -> Any:
        if in_project(frame.f_code.co_filename) not in self._editable:
            return None
        if not self._outermost:
            self._outermost = frame
            imported = frame.f_globals.get("__name__") != "__main__"
            self._began, self._importing = (
                time.perf_counter(),
                imported and frame.f_code.co_name == "<module>",
            )
            self._until = self._until or (None if self._importing else self._began + _TRACE_SECONDS)
        elif self._until and time.perf_counter() > self._until:
            return None  # enough lines are known
        if not self._importing:
            self._reached.add((frame.f_globals.get("__name__", ""), frame.f_code.co_name))
        return self._step

    def _step(self, frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        if event == "line" and not self._importing:
            self._lines[code.co_filename, frame.f_lineno] += 1
            frame.f_trace_lines = time.perf_counter() < (self._until or 0)
        elif event == "return" and frame is self._outermost:
            self._outermost, name = None, getattr(code, "co_qualname", code.co_name)
            self._seconds[frame.f_globals.get("__name__", ""), name] += time.perf_counter() - self._began
        return self._step

    def _report(self) -> None:
        sys.settrace(None)
        for (module, function), seconds in self._seconds.items():
            if name := _public_name(
                module, function[: -len(".__init__")] if function.endswith(".__init__") else function
            ):
                _write(name=name, seconds=seconds)
        for module, function in self._reached:
            package = module.partition(".")[0]
            if (
                hasattr(sys.modules.get(package), "__path__")
                and _public_name(module, function) == f"{package}:{function}"
            ):
                _write(exported=f"{package}:{function}")
        _write(lines=[[in_project(file), line, count] for (file, line), count in self._lines.items()])


def _public_name(module: str, function: str) -> str | None:
    """Return the shortest name by which a function is imported, or None if it is private."""
    named = (part for part in function.split(".") if not _OPERATOR.fullmatch(part))
    if module == "__main__" or any(part.startswith(("_", "<")) for part in named):
        return None
    parts = module.split(".")
    for count in range(1, len(parts) + 1):
        name = f"{'.'.join(parts[:count])}:{function}"
        with contextlib.suppress(Exception):
            if callable(found := resolve(name)) and found == resolve(f"{module}:{function}"):
                return name
    return None
