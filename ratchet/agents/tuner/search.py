"""Chooses the next change: the few moves with the most expected gain, given the gains so far.

Each constant's effect is taken to be one of a fixed family of single-peaked curves, and effects to add
up. Only differences are used (this move gained that much), so it does not matter what else has changed
the files meanwhile, except that old results count for less.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ratchet.agents.tuner.axis import Axis
from ratchet.agents.tuner.constants import Constant
from ratchet.agents.tuner.history import Move, Trial, by_constant, trials
from ratchet.records import Brief

Array = NDArray[np.float64]
Tried = Sequence[tuple[Move, Trial]]

P = dict(
    spread=1.3,
    err=0.2,
    age=0.1,
    extra=1.2,
    most=3,
    margin=2.0,
    flat=0.3,
    far=0.15,
    q=0.8,
    width=1.0,
    walk=0.5,
    cap=1.0,
    risk=0.9,
)
_AT_ONCE, _LATEST, _DRAWS = 32, 12, 200
_SIDE = np.array([0.04, 0.1, 0.2, 0.35, 0.55, 0.8, 1.1, 1.5, 2.0, 2.7, 3.6])
_PEAKS = np.concatenate([-_SIDE[::-1], [0], _SIDE])
_HEIGHTS = np.geomspace(0.002, 4, 12)
_SKEWS = np.array([0.5, 1, 2])


class Belief:
    """How likely each curve is for one constant. Curves differ in peak, skew and height."""

    def __init__(self, axis: Axis, scale: float) -> None:
        self.axis = axis
        self.here = axis.position(axis.constant.value)
        self._heights = _HEIGHTS * scale
        start = axis.position(axis.origin) - self.here
        peaks = np.gradient(_PEAKS) * (1 + ((_PEAKS - start * P["walk"]) / P["spread"]) ** 2 / 4) ** -2.5
        heights = _HEIGHTS ** -P["flat"] / (1 + _HEIGHTS**2)
        self.odds = np.outer(np.repeat(peaks, len(_SKEWS)), heights).ravel()
        self.odds /= self.odds.sum()

    def gains(self, old: float, news: Sequence[float]) -> Array:
        """A row for each new value, a column for each curve."""
        positions = np.array([self.axis.position(value) - self.here for value in (old, *news)])
        off = (positions[:, None] - _PEAKS)[:, :, None] / P["width"]
        loss = np.sqrt(1 + off**2) * np.ones(3) - 1
        loss = loss * np.where(off > 0, _SKEWS, 1 / _SKEWS)
        return ((loss[0] - loss[1:])[..., None] * self._heights).reshape(len(news), -1)

    def update(self, surprise: Array) -> None:
        self.odds = self.odds / (1 + surprise**2 / 3) ** 2  # Student's t, since runs diverge
        self.odds /= self.odds.sum()


def changes(constants: Sequence[Constant], brief: Brief, busy: Collection[str]) -> Iterator[tuple[Move, ...]]:
    """Changes in order of promise. `busy` has the constants that experiments in flight are moving."""
    history = trials(brief)
    tried = by_constant(history)
    rng = np.random.default_rng(brief.experiment)
    scale = _scale(history, brief)
    beliefs = {it.key: _belief(it, tried[it.key], scale) for it in constants if it.key in tried}
    _learn(beliefs, history, tried, brief.noise + scale * 1e-4)
    order = _shuffled(constants, tried, rng)
    for first in range(0, len(order), _AT_ONCE):
        moves: list[Move] = []
        draws, chances = [], []
        for constant in order[first : first + _AT_ONCE]:
            key = constant.key
            belief = beliefs.get(key) or _belief(constant, (), scale)
            if values := belief.axis.values():
                curves = np.searchsorted(belief.odds.cumsum(), (rng.permutation(_DRAWS) + 0.5) / _DRAWS)
                doubt = constant.weight ** (1 / (1 + len(tried.get(key, ())))) * (0.2 if key in busy else 1)
                moves += [Move(key, constant.value, value) for value in values]
                draws.append(belief.gains(constant.value, values)[:, curves] * doubt)
                chances += _chances(belief, values, tried.get(key, ()))
        if moves:
            yield from _ranked(moves, np.concatenate(draws), np.array(chances), P["margin"] * brief.noise)


def _scale(history: Sequence[Trial], brief: Brief) -> float:
    """The size of a large effect."""
    guess = max(5 * brief.noise, 0.03 * abs(brief.best)) or 1.0
    sizes = sorted([guess, *(abs(trial.gain) for trial in history if trial.gain)])
    return max(sizes[int(P["q"] * len(sizes))], 3 * brief.noise)


def _belief(constant: Constant, tried: Tried, scale: float) -> Belief:
    return Belief(Axis.of(constant, [value for move, _ in tried for value in (move.old, move.new)]), scale)


def _shuffled(
    constants: Sequence[Constant], tried: dict[str, list[tuple[Move, Trial]]], rng: np.random.Generator
) -> list[Constant]:
    """Where there are too many to weigh at once, those that have paid and the likely ones tend to lead."""
    paid = {key for key, results in tried.items() if any(trial.kept for _, trial in results[-3:])}
    weights = np.array([it.weight**2 * (100 if it.key in paid else 1) for it in constants])
    return [constants[index] for index in np.argsort(rng.exponential(size=len(weights)) / weights)]


def _learn(
    beliefs: dict[str, Belief],
    history: Sequence[Trial],
    tried: dict[str, list[tuple[Move, Trial]]],
    noise: float,
) -> None:
    latest = {id(trial) for results in tried.values() for _, trial in results[-_LATEST:]}
    # Single moves go first, so that they can explain the gains of the joint ones.
    for trial in sorted(history, key=lambda trial: len(trial.moves)):
        parts = [(beliefs[move.key], move) for move in trial.moves if move.key in beliefs]
        if trial.gain is None or id(trial) not in latest:
            continue
        gains = [belief.gains(move.old, [move.new])[0] for belief, move in parts]
        means = [belief.odds @ gain for (belief, _), gain in zip(parts, gains, strict=True)]
        doubts = [
            (belief.odds @ abs(gain - mean)) ** 2
            for (belief, _), gain, mean in zip(parts, gains, means, strict=True)
        ]
        error = 1.3 * noise**2 + (trial.gain * P["err"]) ** 2 * (1 + trial.age)
        error *= 1 + P["age"] * trial.age
        for (belief, _), gain, mean, doubt in zip(parts, gains, means, doubts, strict=True):
            belief.update(
                (trial.gain - (sum(means) - mean) - gain)
                / math.sqrt(error + P["cap"] * max(0, sum(doubts) - doubt))
            )


def _chances(belief: Belief, values: Sequence[float], tried: Tried) -> list[float]:
    """How likely each value is to run at all: less far from what has run, and much less past a failure."""
    position = belief.axis.position
    ran = [belief.here, *(position(move.new) for move, trial in tried if trial.gain is not None)]
    ran += [position(move.old) for move, _ in tried]
    low, high = min(ran), max(ran)
    walls = [(position(move.new), len(trial.moves)) for move, trial in tried if trial.gain is None]
    chances = []
    for value in values:
        at = position(value)
        edge = min(max(at, low), high)
        chance = math.exp(-P["far"] * (at - edge) ** 2)
        for wall, suspects in walls:
            if not low <= wall <= high and (share := (at - edge) / (wall - edge)) > 0:
                chance *= 1 - min(share, 1) * (0.98 if suspects == 1 else 0.6)
            elif abs(wall - at) < 0.1:
                chance *= 0.5
        chances.append(chance * (0.7 if belief.axis.binary and int(value).bit_count() > 1 else 1))
    return chances


def _ranked(moves: Sequence[Move], draws: Array, chances: Array, margin: float) -> Iterator[tuple[Move, ...]]:
    """The best group and its leading parts, then each move alone, then pairs."""

    def worth(gains: Array, chance: Array) -> Array:
        proven = 0.5 + 0.5 * np.tanh((gains - margin) / (margin + 1e-300) * 1.5) if margin else 1
        return np.asarray(chance * (np.maximum(gains, 0) * proven).mean(axis=1))

    alone = worth(draws, chances)
    order = np.argsort(-alone, kind="stable")
    keys = np.array([move.key for move in moves])
    group, best = [order[0]], alone[order[0]]
    while len(group) < P["most"]:
        joint = worth(draws + draws[group].sum(axis=0), chances * chances[group].prod())
        joint[np.isin(keys, keys[group])] = 0
        if joint.max() <= best * P["extra"]:
            break
        group, best = [*group, joint.argmax()], joint.max()
    yield from (tuple(moves[index] for index in group[:size]) for size in range(len(group), 1, -1))
    yield from ((moves[index],) for index in order)
    yield from ((moves[a], moves[b]) for a, b in itertools.combinations(order[:60], 2) if keys[a] != keys[b])
