"""Measures a gain afresh, on pairs that no decision has seen, and says whether it holds."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from ratchet.errors import Exhausted, RatchetError
from ratchet.judge import Answer, Finding, Noise, Question, decide
from ratchet.judge.gains import after_log_gain, gain_of, log_gain, sign
from ratchet.judge.noise import UNKNOWN_NOISE, critical_t, finite, mean
from ratchet.judge.sequential import FULL_DF
from ratchet.proof.examples import Part, error_of_examples, noise_on, on, scores
from ratchet.proof.pairs import Pair, Pairs, in_words, size_in_words
from ratchet.proof.prover import ask
from ratchet.proof.timing import falls_short
from ratchet.records import Goal, Holds, Way
from ratchet.services.branch import Version
from ratchet.services.evaluator import BrokenPair, MeasuredPair
from ratchet.store.rows import VerificationRow
from ratchet.text import counted, number

# Looking after every pair gives luck many chances, so an early answer needs stronger evidence than the last.
EARLY, FINAL = Question(p=0.005, allowance=100, least=2), Question(p=0.05, allowance=1)
_PRECISION = 0.02  # pairs that share a core go on until the error is this share of the gain
_PAIRS_AT_ANY_COST = 5
_ROUNDS_IF_BEST_FAILS = 20  # it takes five failures of the best alone to show that it is at fault
_TRIES = 5  # before a side that has never worked is given up
_IN_TURN_EVERY = 4  # a gain that shows on a shared core is also checked with each version running alone
_LABELS = {"validation": "Measured afresh", "aside": "On the examples set aside", "holdout": "On the holdout"}


class Unverified(RatchetError):
    """One of the versions fails every time, so there is nothing to compare."""


@dataclass(frozen=True)
class Claim:
    """What is to be verified."""

    goal: Goal
    noise: Noise  # of one measurement, as the run has found it
    timing: bool = False  # times are compared by their ratio, since a slower machine stretches both
    share: float | None = None  # what the keeps reported, as a logarithm of a ratio. Only for a time
    gain: float | None = None  # the same in the metric's unit
    tolerance: float | None = None  # set if the keeps only simplify, and may lose this much
    level: float = 0.0  # the value that `gain` is over
    split: str = "validation"  # on data that the search has not seen, half of the gain must be left


@dataclass(frozen=True)
class Effort:
    """How much one comparison may measure."""

    seconds: float = 60.0  # beyond a few pairs, measuring goes on only this long. It is 0 if that costs money
    repeats: int | None = None  # exactly so many pairs, whatever they show
    least: int = 2  # the pairs for which the run has held back its time and money
    seconds_left: Callable[[], float] = lambda: math.inf


class VerifyingPairs(Pairs):
    """Counts a failure of either side, where a trial would blame one."""

    def __init__(
        self,
        measure: Callable[[bool, bool], MeasuredPair | BrokenPair],
        after: Version,
        claim: Claim,
        effort: Effort,
    ) -> None:
        """`measure` makes a pair, given whether it must be in turn and whether `after` goes first."""
        super().__init__(claim.goal)
        self._measure, self._after, self._claim, self._effort = measure, after, claim, effort
        self.by_way: dict[Way, list[Pair]] = {way: [] for way in Way}
        self.failures = Counter[str]()  # by side: "best", "base" or "both"
        self._part: Part = "aside" if claim.split == "aside" else "all"  # of the examples, if there are any
        self.first_broken: BrokenPair | None = None
        self._began, self._shortfall = time.monotonic(), Answer.GO_ON

    @property
    def complete(self) -> int:
        return sum(map(len, self.by_way.values()))

    @property
    def rounds(self) -> int:
        return self.complete + self.failures.total()

    @property
    def by_ratio(self) -> bool:
        return self._claim.timing and all(one.value > 0 for pair in self.made for one in pair)

    @property
    def on_one_core(self) -> bool:
        return self.made is self.by_way[Way.TOGETHER]

    @property
    def cross_checked(self) -> bool:
        """Check whether the pairs in turn have agreed with those on a shared core, or shown that they fall short."""
        return len(self.by_way[Way.IN_TURN]) > 1 and self._shortfall is not Answer.GO_ON

    @property
    def level(self) -> float:
        """Return the older version's value, from the pairs in which it ran alone if there are any."""
        return mean([before.value for before, _ in self.by_way[Way.IN_TURN] or self.made])

    @property
    def noise(self) -> Noise:
        noise = self._claim.noise
        scale = math.sqrt(2) / (self.level if self.by_ratio else 1)
        noise = noise_on(noise, self.made[0][0], self._part) if self.made[0][0].examples else noise
        return UNKNOWN_NOISE if self.on_one_core else replace(noise, sd=finite(noise.sd * scale))

    @property
    def groups(self) -> int:
        """Return how many examples, or groups of them, the pairs are compared on."""
        return len(scores(self.made[0][0], self._part).sizes)

    @property
    def best_fails_more_often(self) -> bool:
        """Check whether the best has failed too often for both sides to be equally flaky."""
        best, failures = self.failures["best"], self.failures["best"] + self.failures["base"]
        return bool(
            sum(math.comb(failures, count) for count in range(best, failures + 1)) / 2**failures < FINAL.p
        )

    @property
    def only_best_has_failed(self) -> bool:
        return self.failures["best"] > 0 and not self.failures["base"]

    def differences(self) -> list[float]:
        return self._gains(self.made)

    def add(self) -> bool:
        if not self._may_go_on():
            return False
        cross_check = not self._effort.repeats and self.complete % _IN_TURN_EVERY == 2
        in_turn = cross_check or (bool(self.by_way[Way.IN_TURN]) and self._shortfall is not Answer.NOT_BETTER)
        earlier = len(self.by_way[Way.IN_TURN] if in_turn else self.made) + self.failures.total()
        try:
            pair = self._measure(in_turn, earlier % 2 == 1)
        except Exhausted:
            if not self.made:
                raise
            return False
        if isinstance(pair, BrokenPair):
            self.failures[
                "both" if pair.both_failed else "best" if pair.version is self._after else "base"
            ] += 1
            self.first_broken = self.first_broken or pair
            return True
        sides = (on(one, self._part) if one.examples else one for one in (pair.before, pair.after))
        self.by_way[pair.way].append((next(sides), next(sides)))
        alone, together = self.by_way[Way.IN_TURN], self.by_way[Way.TOGETHER]
        self.made = together or alone
        self.floor = error_of_examples(self.made, self._part) if pair.after.examples else 0.0
        if alone and together:  # sharing a core may flatter the gain, and then only the pairs in turn count
            claimed = mean(self._gains(together))
            short = falls_short(self._gains(alone), UNKNOWN_NOISE, claimed)
            short = Answer.GO_ON if short is Answer.BETTER and len(alone) <= FULL_DF else short
            self._shortfall = short if claimed > 0 else Answer.NOT_BETTER
            self.made = alone if self._shortfall is Answer.BETTER else together
        return True

    def _gains(self, pairs: list[Pair]) -> list[float]:
        gain = log_gain if self.by_ratio else gain_of
        return [gain(before.value, after.value, self.goal) for before, after in pairs]

    def _may_go_on(self) -> bool:
        effort, rounds, seconds = self._effort, self.rounds, time.monotonic() - self._began
        if not self.made:
            return rounds < _TRIES
        if self.best_fails_more_often:
            return False
        if effort.repeats:
            return self.complete < effort.repeats and rounds < 4 * effort.repeats
        at_any_cost = _ROUNDS_IF_BEST_FAILS if self.only_best_has_failed else _PAIRS_AT_ANY_COST
        if rounds >= (EARLY.allowance if seconds < effort.seconds else at_any_cost):
            return False
        # The run's time has to cover this pair, and the holdout's least.
        return rounds < effort.least or effort.seconds_left() > 1 + 4 * seconds / rounds


class _Losses(Pairs):
    """The same pairs with their signs turned, to ask whether a gain is below something."""

    def __init__(self, pairs: VerifyingPairs) -> None:
        super().__init__(pairs.goal)
        self._pairs, self.made, self.floor = pairs, pairs.made, pairs.floor

    @property
    def noise(self) -> Noise:
        return self._pairs.noise

    def add(self) -> bool:
        added, self.floor = self._pairs.add(), self._pairs.floor
        return added

    def differences(self) -> list[float]:
        return [-gain for gain in self._pairs.differences()]


def verify_pairs(
    pairs: VerifyingPairs, claim: Claim, effort: Effort, blank: VerificationRow
) -> VerificationRow:
    """Measure until the gain is shown to be over the bar, or under it or half the claim. Fills in the blank row."""
    while not pairs.made:
        if not pairs.add() and (broken := pairs.first_broken):
            who = f"experiment {broken.version.experiment}" if broken.version.experiment else "the base"
            raise Unverified(
                f"THE GAIN IS NOT VERIFIED: {who} fails on {blank.split} ({broken.failure.reason})."
            )
    unit = pairs.level if pairs.by_ratio else 1.0
    bar = 0.0 if claim.tolerance is None else -(claim.tolerance + 1e-12 * (abs(pairs.level) or 1)) / unit
    claimed = claim.share if pairs.by_ratio else claim.gain
    unseen = claim.split != "validation"
    if unseen and claimed and claim.level and not pairs.by_ratio:  # on less data, a sum gains less
        claimed *= min(1.0, abs(pairs.level / claim.level))
    too_little = max(bar, claimed / 2) if claimed else bar + 1e-300  # so that an exact tie is too little
    if not ask(
        pairs, replace(EARLY, bar=bar), EARLY.allowance, _PRECISION if pairs.on_one_core else None
    ).better:
        # A burst of load can spoil a few times, so they speak against a gain only once their own scatter is known.
        while claim.timing and len(pairs.made) <= FULL_DF and pairs.add():
            pass
        ask(_Losses(pairs), replace(EARLY, bar=-too_little), EARLY.allowance)
    while (
        effort.repeats
        or (pairs.only_best_has_failed and pairs.rounds < _ROUNDS_IF_BEST_FAILS)
        or (pairs.on_one_core and not pairs.cross_checked)
    ) and pairs.add():
        pass

    def test(source: Pairs, above: float) -> Finding:
        return decide(source.differences(), source.noise, replace(FINAL, bar=above), source.floor)

    found = test(pairs, bar)
    refuted = test(_Losses(pairs), -too_little).better
    shrunk = unseen and refuted and found.gain > max(bar, 0)
    holds = Holds.YES if found.better and not shrunk else Holds.NO if refuted else Holds.CANNOT_TELL
    best_failures = pairs.failures["best"]
    unreliable = pairs.only_best_has_failed and best_failures > 1 and 4 * best_failures >= pairs.rounds
    if pairs.best_fails_more_often:
        holds, unreliable = Holds.NO, True
    elif unreliable and holds is Holds.YES:
        holds = Holds.CANNOT_TELL
    row = blank.changed(
        **_figures(pairs, found),
        holds=holds is not Holds.NO,
        clear=test(pairs, 0.0).better and not unreliable,
        verdict=holds,
        pairs=pairs.complete,
        failures=best_failures + pairs.failures["both"],
        base_failures=pairs.failures["base"] + pairs.failures["both"],
    )
    remark = "it only simplifies" if holds is Holds.YES and claim.tolerance is not None else ""
    remark = "noise could explain that" if holds is Holds.CANNOT_TELL and not unreliable else remark
    remark = "most of the gain did not carry over" if shrunk else remark
    return row.changed(summary=_summary(row, pairs, remark))


def _figures(pairs: VerifyingPairs, found: Finding) -> dict[str, float]:
    before = pairs.level
    if pairs.by_ratio:
        after = after_log_gain(before, found.gain, pairs.goal)
        gain, error = sign(pairs.goal) * (after - before), found.error * after
    else:
        after = mean([after.value for _, after in pairs.by_way[Way.IN_TURN] or pairs.made])
        gain, error = found.gain, found.error
    return {"before": before, "after": after, "gain": gain, "gain_error": error}


def _summary(row: VerificationRow, pairs: VerifyingPairs, remark: str) -> str:
    label = _LABELS[row.split]
    words = in_words(row.gain, row.gain_error, len(pairs.made))
    if pairs.made[0][0].examples and row.gain_error:
        reach = critical_t(0.025, pairs.groups - 1) * row.gain_error
        words = size_in_words(
            row.gain, row.gain_error, f"95% interval {row.gain - reach:.3g} to {row.gain + reach:.3g}"
        )
    parts = [f"{label}: {number(row.before)} → {number(row.after)}, {words}", remark]
    if broken := pairs.first_broken:
        best, base = counted(row.failures, "time"), counted(row.base_failures, "time")
        rounds, first = counted(pairs.rounds, "pair"), broken.failure.reason
        parts.append(f"in {rounds} the best failed {best} and the base {base} (first: {first})")
    return f"{'; '.join(filter(None, parts))}."
