"""Chooses the next change: the round values with the most expected gain, given the gains so far.

A change grows one move at a time, for as long as each move adds enough. So it holds no move that is expected
to do nothing.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ratchet.agents.tuner.constants import Constant
from ratchet.agents.tuner.history import Move, PastTry, by_constant, past_tries
from ratchet.agents.tuner.probation import Probation
from ratchet.agents.tuner.space import Column, Tried, ends
from ratchet.agents.tuner.surrogate import MOST_COMPARISONS, Array, Surrogate
from ratchet.records import Brief

_AT_ONCE = 32  # how many constants are weighed together
_WORTH_ADDING = 1.03  # the factor by which each further move must raise a change's expected gain
_WORST = 5.0  # losses are capped here, about seventy times as far from the best as is usual


def changes(
    constants: Sequence[Constant], brief: Brief, in_flight: Sequence[PastTry], probation: Probation
) -> Iterator[tuple[Move, ...]]:
    """Yield changes, the most promising first."""
    history = past_tries(brief)
    tried = by_constant(history)
    order = _shuffled(constants, tried, np.random.default_rng(brief.experiment))
    for first in range(0, len(order), _AT_ONCE):
        columns = [
            Column(it, tried.get(it.key, ()), [*history, *in_flight])
            for it in order[first : first + _AT_ONCE]
        ]
        yield from _Search(columns, brief, history, in_flight, probation).ranked()


def _shuffled(
    constants: Sequence[Constant], tried: Mapping[str, Tried], rng: np.random.Generator
) -> list[Constant]:
    """Return the constants in a random order that favours the likely ones and those that were kept lately.

    The order matters where there are too many to weigh at once.
    """
    kept_lately = {key for key, results in tried.items() if any(past.kept for _, past in results[-3:])}
    weights = np.array([it.weight**2 * (100 if it.key in kept_lately else 1) for it in constants])
    return [constants[index] for index in np.argsort(rng.exponential(size=len(weights)) / weights)]


class _Search:
    """Ranks the changes to one set of constants."""

    def __init__(
        self,
        columns: Sequence[Column],
        brief: Brief,
        history: Sequence[PastTry],
        in_flight: Sequence[PastTry],
        probation: Probation,
    ) -> None:
        keys = {it.constant.key for it in columns}
        own = (past for past in history if all(move.key in keys for move in past.moves))
        measured = [past for past in own if past.gain is not None][-MOST_COMPARISONS:]
        before, after = ends(columns, measured)
        losses, noise = _losses(measured, brief)
        weights = [it.constant.weight for it in columns for _ in range(it.width)]
        self._model = Surrogate(before, after, losses, noise, np.array([*weights, 1.0]))
        self._scatter = self._model.scatter if noise else 0.0
        # What is to be beaten is the likeliest best of all that was tried, which luck may have had discarded.
        seen = np.concatenate([np.zeros((1, len(weights) + 1)), after[after[:, -1] == 0]])
        self._best = seen[[self._model.mean(seen).argmin()]]
        if in_flight:
            self._model.expect(*ends(columns, in_flight))

        self._moves, self._shifts, self._chances = _options(columns, probation)
        self._keys = np.array([move.key for move in self._moves])
        self._sociable = ~np.isin(self._keys, list(probation.alone))

    def ranked(self) -> Iterator[tuple[Move, ...]]:
        """Yield the best groups of moves, then each move alone, then pairs."""
        if not self._moves:
            return
        alone = self._worth([], np.arange(len(self._moves)))
        order = np.argsort(-alone, kind="stable")
        sociable = [int(index) for index in order if self._sociable[index]]
        groups: dict[tuple[int, ...], float] = {(int(order[0]),): float(alone[order[0]])}
        for start in ([sociable[0]], self._towards_best()) if sociable else ():
            groups |= self._climb(start)
        ranked = sorted(groups, key=lambda group: -groups[group] / _WORTH_ADDING ** len(group))
        pairs = (
            (a, b) for a, b in itertools.combinations(sociable[:60], 2) if self._keys[a] != self._keys[b]
        )
        for group in itertools.chain(ranked, ((index,) for index in order), pairs):
            yield tuple(self._moves[index] for index in group)

    def _towards_best(self) -> list[int]:
        """Return the moves that come closest to the likeliest best."""
        closer = ((self._shifts - self._best) ** 2).sum(axis=1) - (self._best**2).sum()
        group = {
            self._keys[index]: int(index)
            for index in np.argsort(-closer)
            if closer[index] < 0 and self._sociable[index]
        }
        return list(group.values())

    def _climb(self, group: list[int]) -> dict[tuple[int, ...], float]:
        """Choose each constant's move anew in turn. Return every group on the way, with its worth."""
        found = {}
        for _ in range(2):
            for key in dict.fromkeys(self._keys[self._sociable]):
                others = [it for it in group if self._keys[it] != key]
                options = np.flatnonzero(self._keys == key)
                *worths, without = self._worth(others, options, or_none=True)
                best = int(np.argmax(worths))
                worth_it = worths[best] > without * _WORTH_ADDING or not others
                group = [*others, int(options[best])] if worth_it else others
                found[tuple(sorted(group))] = float(worths[best] if worth_it else without)
        return found

    def _worth(self, group: Sequence[int], options: NDArray[np.intp], or_none: bool = False) -> Array:
        """Return the expected gain of the group with each further move, and with `or_none` that of the group alone."""
        shifts, chances = self._shifts[options], self._chances[options]
        if or_none:
            shifts, chances = np.vstack([shifts, np.zeros_like(self._best)]), np.append(chances, 1.0)
        mean, sd = self._model.gains(shifts + self._shifts[list(group)].sum(axis=0), self._best)
        spread = 0.58 * sd  # of the logistic distribution that stands in for the normal one
        expected = spread * np.logaddexp(0, mean / spread)
        # A move that is too small to show in the noise teaches nothing, and wins only by luck.
        expected *= 1 - self._scatter / np.hypot(self._scatter, sd)
        return np.asarray(expected * chances * self._chances[list(group)].prod())


def _options(columns: Sequence[Column], probation: Probation) -> tuple[list[Move], Array, Array]:
    """Return every move that may be made, with where it leads and how likely it is to run."""
    moves, shifts, chances = [], [], []
    for column in columns:
        key, now = column.constant.key, column.constant.value
        options = [
            (Move(key, now, value), chance)
            for value, chance in zip(column.values, column.chances(), strict=True)
        ]
        options = [it for it in options if (it[0].key, it[0].new) not in probation.undone]
        for move, chance in [it for it in options if probation.allows(it[0])] or options:
            places = (column.place(move.new) if it is column else [0.0] * it.width for it in columns)
            shifts.append([*itertools.chain(*places), 0.0])
            chances.append(chance)
            moves.append(move)
    return moves, np.array(shifts), np.array(chances)


def _losses(tries: Sequence[PastTry], brief: Brief) -> tuple[Array, float]:
    """Return what each change lost, and the noise, on a scale on which they are of about unit size.

    Far from the best the scale is logarithmic, so that a run that diverged does not drown the small gains.
    """
    sign = 1 if brief.goal == "minimize" else -1
    gains = np.array([past.gain for past in tries], dtype=float)
    after = np.array(
        [
            -(past.gain or 0) if past.value is None else sign * (past.value - brief.parent_value)
            for past in tries
        ]
    )
    knee = (
        max(float(np.median(abs(after))) if tries else 0, 3 * brief.noise, 1e-6 * abs(brief.parent_value))
        or 1.0
    )
    losses = np.minimum(np.arcsinh(after / knee), _WORST) - np.minimum(
        np.arcsinh((after + gains) / knee), _WORST
    )
    size = max(float(np.sqrt(np.mean(losses**2))) if tries else 0, 2 * brief.noise / knee) or 1.0
    return losses / size, brief.noise / knee / size
