"""Keeps the tuner from spending on constants that are dead or fatal, and dead ones from riding along in a keep.

A constant without an annotation is on probation until it is seen to work: it is moved alone, and is dropped
after two moves that did nothing or broke the run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ratchet.agents.tuner.constants import Constant
from ratchet.agents.tuner.history import Move, PastTry, by_constant, moves, past_tries
from ratchet.agents.tuner.literals import Value
from ratchet.records import Brief

_CHANCES = 2
_SHOWN = 3.0  # sds of the noise by which a move must change the metric to show that its constant is read


@dataclass
class Probation:
    """Holds what the results so far allow, by the constants' keys."""

    dropped: dict[str, str] = field(default_factory=dict)  # with the reason
    alone: set[str] = field(default_factory=set)
    failed: dict[str, Move] = field(default_factory=dict)  # the one move that has counted against it
    undone: set[tuple[str, Value]] = field(default_factory=set)  # keys, with values that a person took out

    def allows(self, move: Move) -> bool:
        """Return whether a move is a fair second chance, which goes the other way from the first."""
        first = self.failed.get(move.key)
        return first is None or (float(move.new) > float(move.old)) != (float(first.new) > float(first.old))


def probation(constants: Sequence[Constant], brief: Brief) -> Probation:
    """Sort the constants by what their moves have shown."""
    tried, found = by_constant(past_tries(brief)), Probation()
    found.undone = {(move.key, move.new) for change in brief.undone for move in moves(change.tuner_data)}
    cleared = {key for key, results in tried.items() if not all(_broke(past) for _, past in results)}
    for constant in (it for it in constants if not it.annotated):
        key, results = constant.key, tried.get(constant.key, [])
        solo = [past for _, past in results if len(past.moves) == 1]
        if key in cleared and not _fails_alike(results, brief):
            if any(abs(past.gain or 0) > _SHOWN * brief.noise for past in solo):
                continue
            # A change of the code may bring a dead constant to life.
            strikes = [move for move, past in results if past.gain == 0 and not past.code_changes]
            reason = "has no effect"
        else:
            blamed = (it for it in results if all(move.key in {key, *cleared} for move in it[1].moves))
            strikes, reason = [move for move, _ in blamed], "breaks the run at any other value"
        if len(strikes) >= _CHANCES:
            found.dropped[key] = reason
        elif strikes and not isinstance(strikes[0].new, str):  # it may have been a string before
            found.failed[key] = strikes[0]
        if strikes or not brief.noise or not constant.in_use or (results and key not in cleared):
            found.alone.add(key)
    return found


def _broke(past: PastTry) -> bool:
    """Return whether an experiment crashed, was rejected, or lost its whole score."""
    return past.gain is None or (past.value == 0 and past.gain < 0)


def _fails_alike(results: Sequence[tuple[Move, PastTry]], brief: Brief) -> bool:
    """Return whether different values all gave one far worse result, as a scorer's penalty does."""
    far_worse = all(past.gain is not None and -past.gain > abs(brief.parent_value) / 2 for _, past in results)
    values = {past.value for _, past in results}
    return len(results) >= _CHANCES and far_worse and len(values) == 1 and None not in values
