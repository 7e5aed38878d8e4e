"""Runs the base's commands with `inside/recording.py` in them, to record their calls or to profile them."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ratchet.behaviour.sides import Side
from ratchet.config import Evaluate
from ratchet.errors import SetupError
from ratchet.evaluation.probes import GIVEN, Output, Probe

_PROPOSED, _LEAST_SHARE = 12, 0.002
_SLOWDOWN = 5  # how much longer than usual a command may take while it is watched


@dataclass(frozen=True)
class Recording:
    """The real calls to the named functions. A call is a function's name and its stored arguments."""

    place: dict[str, Any]  # the interpreter, the folder and the import path
    calls: list[list[str]]
    repeated: list[list[str]]  # those that `run` makes itself, if it makes the same ones again and again
    repeats: int  # how often it makes each of those


@dataclass(frozen=True)
class Profile:
    functions: list[
        str
    ]  # those that fixed code calls, the dearest first, and then those that a package exports
    lines: dict[tuple[str, int], int]  # how often each editable line ran, by path and number


@cache
def _shipped() -> dict[str, bytes]:
    return {
        f"ratchet_inside/{path.name}": path.read_bytes() for path in Path(__file__).parent.glob("inside/*.py")
    }


def given(request: dict[str, Any], start: str) -> dict[str, bytes]:
    """Return the files with which a probe does what the request says. `start` names the one that begins that."""
    return {
        **_shipped(),
        start: _shipped()["ratchet_inside/start.py"],
        "request.json": json.dumps(request).encode(),
    }


def lines_of(data: bytes) -> Iterator[dict[str, Any]]:
    """Yield the tables in lines of JSON, up to the first that is broken."""
    for line in data.splitlines():
        try:
            found = json.loads(line)
        except (ValueError, RecursionError):
            return
        if not isinstance(found, dict):
            return
        yield found


def _watch(
    base: Side, command: str, request: dict[str, Any], seed: int, timeout: float
) -> tuple[Output, list[dict[str, Any]]]:
    start = f'export RATCHET_ROOT="$PWD" PYTHONPATH="{GIVEN}${{PYTHONPATH:+:$PYTHONPATH}}"\n'
    output = base(Probe(start + command, seed, _SLOWDOWN * timeout, given(request, "sitecustomize.py")))
    files = (data for name, data in output.files.items() if name.startswith("$RATCHET_OUT/recorded-"))
    return output, [line for data in files for line in lines_of(data)]


def profile(base: Side, run: str, editable: Collection[str], timeout: float) -> Profile:
    """Find out which editable Python code a command runs."""
    seconds, lines = Counter[str](), Counter[tuple[str, int]]()
    exported = []
    for line in _watch(base, run, {"editable": sorted(editable)}, 1, timeout)[1]:
        if "name" in line:
            seconds[line["name"]] += line["seconds"]
        exported += [line["exported"]] if "exported" in line else []
        for path, number, count in line.get("lines", ()):
            lines[path, number] += count
    dearest = [name for name, spent in seconds.most_common() if spent >= _LEAST_SHARE * seconds.total()]
    return Profile(list(dict.fromkeys([*dearest, *sorted(exported)]))[:_PROPOSED], dict(lines))


def record(base: Side, names: Sequence[str], steps: Evaluate, seeds: tuple[int, int]) -> Recording:
    """Record the calls of `run`, on two seeds, and of the checks. Raises SetupError for a name that gives none."""
    request = {"calls": list(names)}
    commands = [(steps.run, seeds[0]), (steps.run, seeds[1]), *((check, seeds[0]) for check in steps.checks)]
    watched = [_watch(base, command, request, seed, steps.timeout) for command, seed in commands]
    lines = [line for _, found in watched for line in found]
    calls = list(dict.fromkeys((line["name"], line["blob"]) for line in lines if "blob" in line))
    for name in set(names) - {name for name, _ in calls}:
        raise SetupError(_why_no_calls(name, lines, watched[0][0]))
    first, second = (
        [[line["name"], line["blob"]] for line in found if line.get("outermost")] for _, found in watched[:2]
    )
    made, distinct = (sum(line.get(key, 0) for line in watched[0][1]) for key in ("calls", "distinct"))
    repeats = made // max(distinct, 1)
    place = next(line["place"] for line in lines if "place" in line)
    return Recording(
        place, list(map(list, calls)), first if first == second or repeats >= 5 else [], max(repeats, 1)
    )


def _why_no_calls(name: str, lines: list[dict[str, Any]], run: Output) -> str:
    start = f"`behaviour.calls` names {name}"
    for line in (line for line in lines if line.get("name") == name):
        if "missing" in line:
            return f"{start}, which does not exist: {line['missing']}."
        if "unstorable" in line:
            return (
                f"{start}, whose arguments cannot be stored: {line['unstorable']}. "
                "Name a function that takes plain data, or use `behaviour.observe`."
            )
    if run.failure:
        return f"{start}, but while its calls are recorded, `run` {run.failure}."
    return (
        f"{start}, which neither `run` nor a check imports and calls. Check the spelling: the module as it is "
        "imported, a colon, and the function. The commands must not replace PYTHONPATH, "
        "or start Python with -I, -E or -S."
    )
