"""Implements the agent that needs no model: it tunes the numeric constants in the editable files."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ratchet.agents.base import AgentContext, Reply, Task, Workspace
from ratchet.agents.tuner import history
from ratchet.agents.tuner.axis import far_moves
from ratchet.agents.tuner.constants import (
    Constant,
    LeftAlone,
    Survey,
    added_constants,
    by_name,
    digest,
    rewrite,
    survey,
)
from ratchet.agents.tuner.history import Move, PastTry, findings
from ratchet.agents.tuner.literals import Value
from ratchet.agents.tuner.probation import probation
from ratchet.agents.tuner.usage import Measuring
from ratchet.errors import Exhausted
from ratchet.records import Brief, Event, Outcome
from ratchet.text import decode

__all__ = [
    "Constant",
    "LeftAlone",
    "Measuring",
    "Survey",
    "Tuner",
    "added_constants",
    "by_name",
    "exhausted_message",
    "far_moves",
    "findings",
]

_UNFINISHED = (Outcome.RUNNING, Outcome.WAITING)
_REMEMBERED = 500


class Tuner:
    """Proposes new values for constants, from the results of earlier experiments in the brief.

    It learns from the brief alone. Its own state only keeps simultaneous proposals from being the same.
    """

    def __init__(self, measuring: Measuring | None = None) -> None:
        self._measuring = measuring or Measuring()
        self._lock = threading.Lock()
        self._proposed: dict[int, Mapping[str, Any]] = {}
        self._reported: set[str] = set()

    def survey(self, workspace: Workspace) -> Survey:
        """Return what it would change in the workspace, and what it leaves alone and why."""
        return survey(workspace.path, workspace.editable_files(), workspace.files(), self._measuring)

    def constants(self, workspace: Workspace) -> list[Constant]:
        """Return the constants in the workspace that can be tuned."""
        return list(self.survey(workspace).constants)

    def work(self, task: Task, workspace: Workspace, context: AgentContext) -> Reply:
        """Choose new values and write them to the files. Raise Exhausted if there is nothing left to try.

        The task's `tuner_data` may name values to `set`, and the `only` constants to choose among otherwise.
        """
        with self._lock:
            found = self.survey(workspace)
            problems = [problem for problem in found.problems if problem not in self._reported]
            self._reported.update(problems)
            moves, tuner_data = self._choose(task, found)
            self._proposed[task.brief.experiment] = tuner_data
            if len(self._proposed) > _REMEMBERED:
                del self._proposed[next(iter(self._proposed))]
        for problem in problems[:5]:
            context.record(Event("guard", problem))
        constants = {constant.key: constant for constant in found.constants}
        values = {constants[move.key]: move.new for move in moves}
        _edit(
            workspace.path,
            {constant: constant.spelling(new) or constant.text for constant, new in values.items()},
        )
        return Reply(_hypothesis(values, found.constants), "tuner", usd=0.0, tuner_data=tuner_data)

    def _choose(self, task: Task, found: Survey) -> tuple[Sequence[Move], Mapping[str, Any]]:
        """Return the most promising moves that have not been tried, and the `tuner_data` to store for them."""
        from ratchet.agents.tuner.search import changes  # NumPy is slow to import

        others, in_flight = self._other_tunings(task.brief)
        trees = {tuner_data.get(end) for tuner_data in others.values() for end in ("on", "tree")}
        # What was proposed since the last keep may have been carried onto this tree without the tuner.
        last_keep = max((keep.id for keep in task.brief.applied), default=0)
        since_keep = {
            history.moves(tuner_data)
            for id, tuner_data in others.items()
            if id > last_keep or id in in_flight
        }
        pending = [PastTry(history.moves(others[id]), others[id].get("at", {})) for id in sorted(in_flight)]
        busy = {move.key for past in pending for move in past.moves}
        moved = {key for tuner_data in others.values() for key in tuner_data.get("set", ())}
        at = {it.key: it.value for it in found.constants if it.key in moved}
        fingerprint = found.other_text_hash + sum(
            _value_hash(constant.key, constant.value) for constant in found.constants
        )
        standing = probation(found.constants, task.brief)
        # One on probation waits for its last move's result, unless there is nothing else to try.
        only = task.tuner_data.get("only", ())
        remaining = [
            it for it in found.constants if it.key not in standing.dropped and (it.key in only or not only)
        ]
        free = [it for it in remaining if it.key not in busy & standing.alone]
        for source in (
            _repeated_moves(task.tuner_data, found),
            changes(free, task.brief, pending, standing),
            changes(remaining, task.brief, pending, standing),
        ):
            for moves in source:
                tree = fingerprint + sum(
                    _value_hash(move.key, move.new) - _value_hash(move.key, move.old) for move in moves
                )
                values = {move.key: [move.old, move.new] for move in moves}
                tuner_data = {"set": values, "on": f"{fingerprint:x}", "tree": f"{tree:x}"}
                if tuner_data["tree"] not in trees and history.moves(tuner_data) not in since_keep:
                    return moves, {**tuner_data, "at": at, "beside": sorted(in_flight, reverse=True)}
        raise Exhausted(exhausted_message(found, standing.dropped))

    def _other_tunings(self, brief: Brief) -> tuple[dict[int, Mapping[str, Any]], set[int]]:
        """Return the other experiments' tunings by id, and the ids of those that are in flight."""
        attempts = history.attempts(brief)
        others = {it.id: it.tuner_data for it in attempts if "set" in it.tuner_data} | self._proposed
        for id in (brief.experiment, *(it.id for it in attempts if it.outcome == Outcome.INTERRUPTED)):
            others.pop(id, None)
        finished = {it.id for it in attempts if it.outcome not in _UNFINISHED}
        oldest = min((it.id for it in brief.recent), default=0)
        return others, {id for id in others if id >= oldest and id not in finished}


def _value_hash(key: str, value: Value) -> int:
    """Hash a constant's value.

    A tree's fingerprint is a sum of these, so that of a changed tree is known without making the change.
    """
    return digest(f"{key}={value if isinstance(value, str) else float(value)}")


def _repeated_moves(tuner_data: Mapping[str, Any], found: Survey) -> Iterator[tuple[Move, ...]]:
    """Yield the moves that set an earlier proposal's values again, as far as those can still be set."""
    wanted = {move.key: move.new for move in history.moves(tuner_data)}
    moves = tuple(
        Move(it.key, it.value, new)
        for it in found.constants
        if (new := wanted.get(it.key, it.value)) != it.value and it.spelling(new)
    )
    if moves:
        yield moves


def _edit(root: Path, texts: dict[Constant, str]) -> None:
    for path in {constant.path for constant in texts}:
        file = decode((root / path).read_bytes())
        own = {constant: text for constant, text in texts.items() if constant.path == path}
        (root / path).write_bytes(file.encode(rewrite(file.text, own)))


def _hypothesis(values: dict[Constant, Value], constants: Sequence[Constant]) -> str:
    parts = []
    for constant, new in values.items():
        verb = "change" if isinstance(new, str) else "raise" if new > float(constant.value) else "lower"
        where = f" in {constant.path}" if sum(it.name == constant.name for it in constants) > 1 else ""
        parts.append(f"{verb} {constant.name}{where} from {constant.text} to {constant.spelling(new)}")
    return ", ".join(parts)


def exhausted_message(found: Survey, dropped: Mapping[str, str] | None = None) -> str:
    """Write the message that says why the tuner has nothing to try, and what the user can do."""
    if found.constants:
        message = "The tuner has tried every change that it can make to the best. Widen a `# tune:` range"
    elif found.left_alone:
        examples = "; ".join(f"{it.name} {it.reason}" for it in found.left_alone[:3])
        message = (
            f"The tuner found no numeric constant that it may change unasked ({examples}). "
            "Give one a range (`# tune: 1..8`) and commit"
        )
    else:
        message = (
            "The tuner found no numeric constant in the editable Python, YAML, TOML or JSON files. "
            "Give a number a name (`LR = 0.1`) and commit"
        )
    given_up = [f"{key} {reason}." for key, reason in (dropped or {}).items()]
    return " ".join([f"{message}, or use another agent.", *given_up[:5], *found.problems[:3]])
