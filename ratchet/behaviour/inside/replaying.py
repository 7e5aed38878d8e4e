"""Makes calls to the project's functions, and writes what came of each to $RATCHET_OUT/answers.jsonl.

The calls are given, or made up from given ones. Each group runs in a child process, which a timer ends if a call
hangs. It writes a line before each call and one after, so a missing answer shows which call ended it.
"""

from __future__ import annotations

import contextlib
import dis
import inspect
import io
import itertools
import json
import os
import resource
import signal
import sys
import time
import traceback
import zlib
from collections.abc import Iterator
from typing import Any

from .breeding import Breeder
from .describing import describe, spoiled
from .storing import dump, load, resolve, shown
from .varying import Varier, smaller

Call = list  # [the function's name, the stored arguments, the seconds of CPU time that it may take]
_ACCIDENTS = (AttributeError, IndexError, TypeError, UnboundLocalError, ZeroDivisionError, OverflowError)
_SMALLER = 300


class Replay:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request, self._path = request, os.path.join(os.environ["RATCHET_OUT"], "answers.jsonl")
        self._seconds = request.get("seconds", 0.0)  # that are left for making calls up
        self._file = open(self._path, "a", buffering=1)  # noqa: SIM115
        self._accepted = False  # the latest call returned

    def run(self) -> None:
        request = self._request
        sys.path[:0] = map(os.path.abspath, request["place"]["path"])
        os.chdir(request["place"]["folder"])
        for group in request["groups"]:
            done = 0
            while True:
                before = self._begun()
                if not (child := os.fork()):
                    self._work(group, done)
                _, status, usage = os.wait4(child, 0)
                self._seconds -= max(usage.ru_utime + usage.ru_stime, 0.1)
                if status == 0:
                    break
                code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                self._write(
                    {"hangs": True} if -code in (signal.SIGPROF, signal.SIGALRM) else {"crashes": code}
                )
                done += self._begun() - before
                if request["stop_at_failure"] or self._begun() == before:
                    return

    def _begun(self) -> int:
        with open(self._path) as file:
            return sum(line.startswith('{"call"') for line in file)

    def _write(self, line: dict[str, Any]) -> None:
        self._file.write(json.dumps(line) + "\n")

    def _work(self, group: list[Call[Any]], done: int) -> None:
        """Answer a group's calls from the `done`th on, and end the process."""
        try:
            with contextlib.suppress(ValueError, OSError):
                half = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
                resource.setrlimit(resource.RLIMIT_DATA, (half, half))
            for name, blob in self._request["warm_up"]:  # so that importing and compiling count for no call
                resolve(name)
                with contextlib.suppress(Exception):
                    args, kwargs = load(blob, build=True)
                    describe(resolve(name)(*args, **kwargs), 10)
            if self._request["mode"] == "time":
                self._write({"call": group[0]})
                self._write({"seconds": _timed(group)})
                os._exit(0)
            makers = {"vary": self._varied, "shrink": self._smaller, "similar": self._similar}
            for call in makers.get(self._request["mode"], self._given)(group, done):
                self._write({"call": call})
                signal.setitimer(signal.ITIMER_PROF, call[2])
                signal.alarm(int(5 * call[2]) + 10)
                answer = self._answer(*call[:2])
                signal.setitimer(signal.ITIMER_PROF, 0)
                signal.alarm(0)
                self._accepted = "returns" in answer
                self._write(answer)
        except BaseException:  # noqa: BLE001
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def _given(self, group: list[Call[Any]], done: int) -> Iterator[Call[Any]]:
        return iter(group[done:])

    def _smaller(self, group: list[Call[Any]], done: int) -> Iterator[Call[Any]]:
        ((name, blob, limit),) = group
        blobs = {dump(*simpler) for simpler in itertools.islice(smaller(load(blob, build=False)), _SMALLER)}
        shorter = sorted(
            (one for one in blobs if (len(one), one) < (len(blob), blob)), key=lambda one: (len(one), one)
        )
        return iter([[name, one, limit] for one in shorter][done:])

    def _similar(self, group: list[Call[Any]], done: int) -> Iterator[Call[Any]]:
        varier = Varier(self._request["seed"])
        for name, blob, limit in group[done:]:
            # A small integer is likely an option, so it changes only if nothing else can.
            arguments = load(blob, build=False)
            tries = (dump(*varier.similar(arguments, least)) for least in (100, 3))
            yield [name, next((one for one in tries if one != dump(*arguments)), blob), limit]

    def _varied(self, group: list[Call[Any]], done: int) -> Iterator[Call[Any]]:
        """Yield real calls, and variations of them, until the time is up. The functions share it by their weights."""
        request, limits = self._request, {name: limit for name, _, limit in group}
        breeders = {name: Breeder(name, [call[1] for call in group if call[0] == name]) for name in limits}
        texts = [text for breeder in breeders.values() for text in breeder.texts()]
        varier = Varier(
            request["seed"] + done, texts, request["words"], request["strings"], request["numbers"]
        )
        real = [] if done else sorted(group, key=lambda call: -len(call[1]) * varier.random.random())
        seen: set[tuple[str, str]] = set()
        spent, in_vain = dict.fromkeys(breeders, 0.0), 0
        until, deadline = time.process_time() + self._seconds, time.monotonic() + 4 * (self._seconds + 1)
        while time.process_time() < until and time.monotonic() < deadline:
            if in_vain > 1000 or done + len(seen) >= request["most"]:
                return
            if real and len(seen) % 10 == 0:
                seen.add((real[-1][0], real[-1][1]))
                yield real.pop()
            name, began = min(spent, key=spent.__getitem__), time.process_time()
            in_vain += 1
            signal.setitimer(signal.ITIMER_PROF, 1 + limits[name])  # breeding may run the project's code
            if (blob := breeders[name].breed(varier)) and (name, blob) not in seen:
                seen.add((name, blob))
                in_vain = 0
                yield [name, blob, limits[name]]
                if self._accepted:
                    breeders[name].accepted()
            spent[name] += (time.process_time() - began) / request["weights"][name]

    def _answer(self, name: str, blob: str) -> dict[str, Any]:
        request, function = self._request, resolve(name)
        try:
            stored = load(blob, build=False)
        except Exception as error:  # noqa: BLE001
            return {"unloadable": f"{type(error).__name__}: {error}"}
        began, memory = time.process_time(), _peak_mb()
        reached: set[str] = set()
        if request["trace"]:
            sys.settrace(lambda frame, *_: reached.add(frame.f_code.co_name))
        answer, result = _call(function, blob, request["parts"])
        if request["trace"]:
            sys.settrace(None)
            answer["reached"] = sorted(reached)
        if "returns" in answer and (request["thorough"] or zlib.crc32(blob.encode()) % 6 == 0):
            answer["shares"] = []  # the depths at which a change to the result shows in the next one
            for depth in (0, 1) if not isinstance(result, (str, bytes, int, float)) else ():
                with spoiled(result, depth):
                    again = _call(function, blob, request["parts"])[0].get("returns")
                answer["shares"] += [depth] if repr(again) != repr(answer["returns"]) else []
        if request["thorough"]:
            answer["shown"] = shown(name.replace(":", "."), *stored)[:2000]
        return {**answer, "seconds": time.process_time() - began, "mb": _peak_mb() - memory}


def _timed(group: list[Call[Any]]) -> float:
    """Return the CPU time of making all these calls. One by one, the clock would cost more than a quick call."""
    calls = [(resolve(name), *load(blob, build=True)) for name, blob, _ in group]
    began = time.process_time()
    for function, args, kwargs in calls:
        try:  # noqa: SIM105
            function(*args, **kwargs)
        except Exception:  # noqa: BLE001
            pass
    return time.process_time() - began


def _call(function: Any, blob: str, parts: int) -> tuple[dict[str, Any], Any]:
    """Make one call with fresh arguments. Return its description, and its result."""
    answer: dict[str, Any] = {}
    result = None
    try:
        handed: list[Any] = []
        args, kwargs = load(blob, build=True, handed=handed)
        values = (*args, *kwargs.values())
        changeable = [one for one in values if not isinstance(one, (str, bytes, int, float, Iterator))]
        streams = [one for one in (*values, *handed) if isinstance(one, (io.StringIO, io.BytesIO))]
        result = function(*args, **kwargs)
        if inspect.iscoroutine(result):
            import asyncio

            result = asyncio.run(result)
        answer["returns"] = describe(result, parts)
        answer["arguments"] = describe(
            changeable + [one.getvalue() for one in streams if not one.closed], parts
        )
    except (Exception, SystemExit) as error:  # noqa: BLE001
        last = error.__traceback__
        while last and last.tb_next:
            last = last.tb_next
        raised = (
            last is not None and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        )
        kinds = [kind.__name__ for kind in type(error).__mro__ if not kind.__name__.startswith("_")]
        answer = {"raises": kinds, "message": str(error)[:200]}
        answer["accident"] = isinstance(error, _ACCIDENTS) and not raised
    return answer, result


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
