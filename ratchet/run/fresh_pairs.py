"""Measures two versions in fresh pairs, until the answer is clear or the allowance for it ends."""

import time
from dataclasses import dataclass, replace

from ratchet.errors import Exhausted, RatchetError
from ratchet.experiment.results import describe_gain
from ratchet.judge.fresh import (
    LEAST_PAIRS,
    ClaimedGain,
    FreshPairs,
    FreshVerdict,
    Holds,
    fails_more_often,
    judge_fresh,
)
from ratchet.records import Purpose, Way
from ratchet.run.wiring import Runtime
from ratchet.services.activity import Activity
from ratchet.services.branch import Version
from ratchet.services.evaluator import BrokenPair
from ratchet.store.rows import VerificationRow
from ratchet.text import counted, number

_PAIRS_AT_ANY_COST, _MOST_PAIRS = 5, 100
_PAIRS_IF_BEST_FAILS = 12  # it takes five failures of the best alone to show that it is at fault
_LEAST_TRIES, _MOST_TRIES = 3, 10  # before a side that has never worked is given up
_IN_TURN_EVERY = 4  # a gain that shows on a shared core is also checked with each version running alone


class Unverified(RatchetError):
    """One of the versions fails every time, so there is nothing to compare."""


@dataclass(frozen=True)
class Effort:
    """How much one comparison may measure."""

    seconds: float = 60.0  # beyond a few pairs, measuring goes on only this long, and only if it is free
    repeats: int | None = None  # exactly so many pairs, whatever they show
    least: int = LEAST_PAIRS  # the pairs for which the run has held back its time and money


def compare_afresh(
    runtime: Runtime, before: Version, after: Version, split: str, claim: ClaimedGain, effort: Effort
) -> VerificationRow:
    """Measure pairs of the two versions, and say whether the claim holds. Raises Unverified."""
    pairs, verdict, began = FreshPairs(), None, time.monotonic()
    broken: BrokenPair | None = None  # the first pair that failed
    with runtime.activities.start(0, runtime.control.stop, background=True) as activity:
        while _goes_on(runtime, pairs, verdict, effort, time.monotonic() - began):
            activity.show(f"verifying experiment {after.experiment} on {split}: pair {pairs.rounds + 1}")
            cross_check = not effort.repeats and pairs.complete % _IN_TURN_EVERY == 2
            in_turn = cross_check or (verdict is not None and verdict.only_in_turn)
            try:
                pairs, failed = _add_pair(runtime, activity, pairs, (before, after), split, in_turn)
            except Exhausted:
                if not pairs.complete:
                    raise
                break
            broken = broken or failed
            verdict = judge_fresh(pairs, claim) if pairs.complete else None
    if verdict is None:
        assert broken
        who = f"experiment {broken.version.experiment}" if broken.version.experiment else "the base"
        raise Unverified(f"THE GAIN IS NOT VERIFIED: {who} fails on {split} ({broken.failure.reason}).")
    return VerificationRow(
        run=runtime.journal.run.name,
        experiment=after.experiment,
        against=before.experiment,
        split=split,
        before=verdict.before,
        after=verdict.after,
        gain=verdict.gain.amount,
        gain_error=verdict.gain.error,
        holds=verdict.holds is not Holds.NO,
        clear=verdict.clear,
        verdict=verdict.holds,
        pairs=pairs.complete,
        failures=pairs.best_failures + pairs.double_failures,
        base_failures=pairs.base_failures + pairs.double_failures,
        summary=_summary(verdict, pairs, claim, split, broken),
    )


def _goes_on(
    runtime: Runtime, pairs: FreshPairs, verdict: FreshVerdict | None, effort: Effort, seconds: float
) -> bool:
    """Check whether to measure another pair."""
    budget = runtime.budget
    cheap = seconds < effort.seconds and not budget.evaluation_usd
    if verdict is None:
        return pairs.rounds < (_MOST_TRIES if cheap else _LEAST_TRIES)
    if effort.repeats:
        return (
            pairs.complete < effort.repeats
            and not fails_more_often(pairs)
            and pairs.rounds < 4 * effort.repeats
        )
    most_if_dear = _PAIRS_IF_BEST_FAILS if pairs.only_best_has_failed else _PAIRS_AT_ANY_COST
    if verdict.settled or pairs.rounds >= (_MOST_PAIRS if cheap else most_if_dear):
        return False
    # The run's time has to cover this pair, and the holdout's least.
    return pairs.rounds < effort.least or budget.seconds_left() > 1 + 4 * seconds / pairs.rounds


def _add_pair(
    runtime: Runtime,
    activity: Activity,
    pairs: FreshPairs,
    versions: tuple[Version, Version],
    split: str,
    in_turn: bool,
) -> tuple[FreshPairs, BrokenPair | None]:
    """Measure one more pair. The order alternates, so that a steady drift cancels out."""
    earlier = len(pairs.in_turn) if in_turn or not pairs.together else len(pairs.together)
    pair = runtime.evaluator.measure_pair(
        activity,
        runtime.scheduler.slots[0],
        *versions,
        Purpose.VERIFY,
        in_turn=in_turn,
        after_first=(earlier + pairs.rounds - pairs.complete) % 2 == 1,
        split=split,
    )
    if isinstance(pair, BrokenPair):
        if pair.both_failed:
            return replace(pairs, double_failures=pairs.double_failures + 1), pair
        if pair.version is versions[0]:
            return replace(pairs, base_failures=pairs.base_failures + 1), pair
        return replace(pairs, best_failures=pairs.best_failures + 1), pair
    if pair.way is Way.TOGETHER:
        return replace(pairs, together=(*pairs.together, (pair.before, pair.after))), None
    return replace(pairs, in_turn=(*pairs.in_turn, (pair.before, pair.after))), None


def _summary(
    verdict: FreshVerdict, pairs: FreshPairs, claim: ClaimedGain, split: str, broken: BrokenPair | None
) -> str:
    label = "Measured afresh" if split == "validation" else "On the holdout"
    parts = [f"{label}: {number(verdict.before)} → {number(verdict.after)}, {describe_gain(verdict.gain)}"]
    if verdict.holds is Holds.YES and claim.tolerance is not None:
        parts.append("it only simplifies")
    elif verdict.holds is Holds.CANNOT_TELL and not verdict.unreliable:
        parts.append("noise could explain that")
    if broken:
        best = counted(pairs.best_failures + pairs.double_failures, "time")
        base = counted(pairs.base_failures + pairs.double_failures, "time")
        rounds, first = counted(pairs.rounds, "pair"), broken.failure.reason
        parts.append(f"in {rounds} the best failed {best} and the base {base} (first: {first})")
    return f"{'; '.join(parts)}."
