"""Proposes `[behaviour]` for `init`, by trying what there is to compare."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.behaviour.calls import Calls
from ratchet.behaviour.commands import Command
from ratchet.behaviour.recorded import profile, record
from ratchet.behaviour.sides import Side
from ratchet.config import Settings
from ratchet.errors import SetupError
from ratchet.text import counted, one_line, some

# A command whose output is thrown away by a redirection, or by the tool that times it.
_SILENCED = (
    re.compile(r"(?P<start>.*?)\s*(?:2>&1\s*)?[1&]?>\s*/dev/null(?:\s*2>&1)?(?P<rest>.*)"),
    re.compile(
        r"""(?P<start>(?:cd [^&]+&& )?)hyperfine\s[^;&|]*?(['"]?)(?P<rest>(?<=['"])[^'"{]+|(?<= )[^\s'"{]+)\2"""
    ),
)


@dataclass(frozen=True)
class Sameness:
    table: dict[str, object]
    notes: list[str]


def propose(settings: Settings, base: Side, editable: Sequence[str]) -> Sameness:
    """Choose `calls` if `run` calls editable Python code. Otherwise see whether `run` shows a result."""
    calls, notes = _calls(settings, base, editable)
    if calls:
        names = some([name.partition(":")[2] for name in calls])
        told = f"A candidate must do what the base does on variations of the real calls to {names} (`behaviour.calls`)."
        return Sameness({"calls": calls}, [told, *notes])
    (run := Command("run", settings.evaluate.run, settings)).learn(base, 1)
    if run.size:
        told = f"A candidate must print and write what the base does ({counted(run.size, 'line')})."
        return Sameness({}, [*notes, f"{told} If results may change, set `behaviour.same = false`."])
    nothing = "The command prints and writes no result that could be compared with the base's"
    for found in filter(None, (pattern.fullmatch(run.command) for pattern in _SILENCED)):
        try:
            Command("observe", command := found["start"] + found["rest"], settings).learn(base, 1)
        except SetupError:
            continue
        return Sameness(
            {"observe": command}, [*notes, f"{nothing}, so `behaviour.observe` runs `{command}`."]
        )
    advice = "Have it print its results, or set `behaviour.observe`; `init --task` has an agent write that."
    return Sameness({}, [*notes, f"Warning: {nothing}, so doing nothing would win. {advice}"])


def _calls(settings: Settings, base: Side, editable: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the functions that `run` calls and that can be compared, and a note on each other one."""
    steps, notes = settings.evaluate.model_copy(update={"checks": []}), []
    python = [path for path in editable if path.endswith(".py")]
    names = profile(base, steps.run, python, steps.timeout).functions if python else []
    while names:
        try:
            Calls(record(base, names, steps, (1, 2)), settings.behaviour.tolerance, steps.timeout, base)
            break
        except SetupError as error:
            unfit = next((name for name in names if f"{name}," in str(error)), names[-1])
            notes.append(f"{unfit} is not in `behaviour.calls`, since {one_line(str(error), 240)}")
            names.remove(unfit)
    return names, notes
