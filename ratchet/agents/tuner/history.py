"""Reads the tuner's earlier changes and their results back from a brief, and summarises them."""

from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ratchet.agents.tuner.literals import Value
from ratchet.records import COMPLETED, IN_THE_CODE, Brief, ExperimentSummary, Outcome
from ratchet.text import one_line

FAILED = (Outcome.CRASHED, Outcome.REJECTED)


@dataclass(frozen=True)
class Move:
    """Describes a change of one constant from one value to another."""

    key: str
    old: Value
    new: Value


@dataclass(frozen=True)
class PastTry:
    """Holds a finished experiment of the tuner's. Its gain is None if it crashed or was rejected."""

    moves: tuple[Move, ...]
    at: Mapping[str, Value] = field(default_factory=dict)  # the values of the constants that it did not move
    gain: float | None = None
    value: float | None = None
    kept: bool = False
    code_changes: int = 0  # how many changes of more than constants have been kept since


def moves(tuner_data: Mapping[str, Any]) -> tuple[Move, ...]:
    """Return the moves that an experiment's stored `tuner_data` describes."""
    return tuple(Move(key, old, new) for key, (old, new) in sorted(tuner_data.get("set", {}).items()))


def attempts(brief: Brief) -> list[ExperimentSummary]:
    """Return all of this run's experiments in the brief, oldest first."""
    return sorted((*brief.applied, *brief.recent), key=lambda attempt: attempt.id)


def past_tries(brief: Brief) -> list[PastTry]:
    """Return the tuner's experiments that have a result, oldest first."""
    kept = {keep.id: {move.key: move.new for move in moves(keep.tuner_data)} for keep in brief.applied}
    code_changes = [id for id, values in kept.items() if not values]
    return [
        PastTry(
            moves(attempt.tuner_data),
            # It was carried onto whatever was kept while it waited.
            dict(
                ChainMap(
                    *(kept.get(id, {}) for id in attempt.tuner_data.get("beside", ())),
                    attempt.tuner_data.get("at", {}),
                )
            ),
            None if attempt.outcome in FAILED else attempt.gain,
            attempt.value,
            attempt.outcome in IN_THE_CODE,
            sum(id > attempt.id for id in code_changes),
        )
        for attempt in attempts(brief)
        if attempt.tuner_data.get("set")
        and (attempt.outcome in FAILED or (attempt.outcome in COMPLETED and attempt.gain is not None))
    ]


def by_constant(history: Sequence[PastTry]) -> dict[str, list[tuple[Move, PastTry]]]:
    """Group the moves by their constant's key, each with the experiment that it was part of."""
    found = defaultdict(list)
    for past in history:
        for move in past.moves:
            found[move.key].append((move, past))
    return dict(found)


def findings(brief: Brief) -> str:
    """Summarise what tuning has shown, with a line for each constant and the largest gains first."""
    tried = by_constant(past_tries(brief))
    order = sorted(tried, key=lambda key: -max(past.gain or 0 for _, past in tried[key]))
    lines = [one_line(f"- {key}: {_finding(tried[key], brief.noise)}", 200) for key in order[:12]]
    return "\n".join(lines + ([f"- and {len(order) - 12} more that gained less"] if order[12:] else []))


def _finding(tried: Sequence[tuple[Move, PastTry]], noise: float) -> str:
    by_label = defaultdict(list)
    for move, past in tried:
        suffix = " (with other changes)" if len(past.moves) > 1 else ""
        by_label[_result_label(past, noise) + suffix].append(f"{shown(move.old)} to {shown(move.new)}")
    return "; ".join(f"{label}: {', '.join(by_label[label][-2:])}" for label in sorted(by_label))


def shown(value: Value) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def _result_label(past: PastTry, noise: float) -> str:
    if past.gain is None:
        return "crashed or rejected"
    if past.kept:
        return "better"
    return "flat" if abs(past.gain) <= 2 * noise else "worse" if past.gain < 0 else "maybe better"
