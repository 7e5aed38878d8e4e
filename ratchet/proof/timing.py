"""Pairs of times, whose two halves meet the same machine. Whenever sharing a core is in doubt, they go on in turn."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from ratchet.config import CPU_SECONDS, WALL_SECONDS
from ratchet.errors import Outage
from ratchet.evaluation.slot import Slot
from ratchet.judge import Answer, Finding, Noise, Question, decide
from ratchet.judge.gains import after_log_gain, gain_of, log_gain, sign
from ratchet.judge.noise import UNKNOWN_NOISE, mean
from ratchet.judge.sequential import smallest_gain
from ratchet.proof.pairs import Bench, CandidateFailed, Gain, Pair, Pairs
from ratchet.proof.prover import TRIAL, proof_question
from ratchet.proof.schedule import is_cheap
from ratchet.records import Failure, Goal, Outcome, Purpose, Timing, Usage, Way
from ratchet.services.activity import Activity
from ratchet.services.branch import Version
from ratchet.services.evaluator import BrokenPair, Evaluator
from ratchet.services.pairing import LAYOUT_BIAS, Choice
from ratchet.text import counted

_BROKEN_PAIRS = 3  # with flaky steps there may be this many, and one more for every three whole pairs
# Does a gain fall short when it is timed in another way? A burst of load can spoil any one or two pairs.
_SHORTFALL = Question(p=0.01, allowance=8, least=3)
_WORDS = {Way.TOGETHER: "on one core", Way.IN_TURN: "in turn"}


class TimedPairs(Pairs):
    """Times two versions on one slot. A difference is the logarithm of a pair's ratio."""

    floor = LAYOUT_BIAS

    def __init__(
        self,
        bench: Bench,
        evaluator: Evaluator,
        where: tuple[Activity, Slot, Purpose],
        parent: Version,
        version: Version,
        level: float,
    ) -> None:
        """`level` is the parent's recorded value. Gains are applied to it, so that all values are on one scale."""
        super().__init__(evaluator.settings.value.metric.goal)
        self._bench, self._evaluator, self._pairing = bench, evaluator, evaluator.pairing
        self._activity, self._slot, self._purpose = where
        self._parent, self._version, self._level = parent, version, level
        self._noise = {way: self._pairing.noise(self._slot.name, way) for way in Way}  # before the first pair
        self._made: dict[Way, list[Pair]] = {Way.IN_TURN: self.made, Way.TOGETHER: []}
        self._usages: list[tuple[Usage, Usage]] = []  # on a shared core
        self._way, self._opened, self._broken, self._outage_excused = Way.IN_TURN, False, 0, False

    @property
    def noise(self) -> Noise:
        return self._noise[self._way]

    def add(self) -> bool:
        if self.made and self._bench.affordable_pairs() < 1:
            return False
        if not self._opened:
            self._opened = True
            self._open()
        else:
            self._measure(self._way)
        while not self.made:
            self._measure(self._way)
        return True

    def differences(self) -> list[float]:
        return _log_gains(self.made, self.goal)

    def as_difference(self, gain: float) -> float:
        return log_gain(self._level, self._level + sign(self.goal) * gain, self.goal)

    def stands(self, finding: Finding, bar: float) -> bool:
        """Test a win on a shared core by other clocks, and go on in turn if one of them speaks against it.

        That is what keeps a candidate from gaining by hiding its work, or by hindering or watching its partner.
        """
        if self._way is Way.IN_TURN:
            return True
        if doubt := _doubt(self._usages, self._pairing.ratchet_clock, finding.gain, bar):
            self._go_in_turn(doubt)
        while self._way is Way.TOGETHER:
            alone = [gain - bar for gain in _log_gains(self._made[Way.IN_TURN], self.goal)]
            short = (
                falls_short(alone, self._noise[Way.IN_TURN], finding.gain - bar) if alone else Answer.GO_ON
            )
            if short is Answer.NOT_BETTER:
                return True
            if short is Answer.BETTER:
                self._go_in_turn("it does not show its gain when it runs alone")
            else:
                self._measure(Way.IN_TURN)
        return False

    def gain(self, finding: Finding) -> Gain:
        level, value = self._level, after_log_gain(self._level, finding.gain, self.goal)
        amount, error = gain_of(level, value, self.goal), value * finding.error
        size = f"{abs(amount) / level:.1%} ± {error / level:.1%}"
        basis = f"{counted(finding.pairs, 'pair')} {_WORDS[self._way]}"
        words = f"{'better' if amount > 0 else 'worse'} by {size} ({basis})"
        return Gain(value, amount, error, words, ())

    def _open(self) -> None:
        """Check and measure the candidate alone, and choose the way from what it does."""
        self._bench.measure_candidate(self._parent, self._version, None)
        parent_could_share = self._choose(self._parent).way is Way.TOGETHER
        if parent_could_share and self._choose().way is Way.IN_TURN and is_cheap(self._bench.free_pairs):
            self._bench.measure_candidate(
                self._parent, self._version, None
            )  # one odd look may be the machine's
        if (choice := self._choose()).way is Way.TOGETHER:
            self._way, self.made = Way.TOGETHER, self._made[Way.TOGETHER]
            return
        if parent_could_share:
            self._go_in_turn(f"its {choice.why}")
        if pair := self._evaluator.complete_pair(self._activity, self._slot, self._parent, self._version):
            self.made.append((pair.before, pair.after))

    def _measure(self, way: Way) -> None:
        """Measure one more pair. If it breaks, find out whose fault that is, and add none."""
        try:
            pair = self._evaluator.measure_pair(
                self._activity,
                self._slot,
                self._parent,
                self._version,
                self._purpose,
                in_turn=way is Way.IN_TURN,
                after_first=len(self._made[way]) % 2 == 0,
            )
        except Outage as outage:
            if not self._outage_excused:  # if the outage is not the candidate's own, this waits it out
                self._bench.measure_parent(self._parent, None)
                self._outage_excused = True
                return
            pair = BrokenPair(
                self._version, Failure(Outcome.CRASHED, f"{outage} every time, while the best works"), way
            )
        self._outage_excused = False
        if isinstance(pair, BrokenPair):
            self._blame(pair)
            return
        self._made[pair.way].append((pair.before, pair.after))
        if pair.way is Way.TOGETHER and pair.usage:
            self._usages.append(pair.usage)
        if pair.way is not way:
            self._go_in_turn(self._choose().why)

    def _blame(self, pair: BrokenPair) -> None:
        """Raise CandidateFailed for a broken pair, unless the steps are flaky or sharing a core may be the cause."""
        own = pair.version is self._version
        if pair.seed is not None:  # this waits while the machine is at fault, and traces a keep that is
            self._bench.measure_parent(self._parent, pair.seed)
        self._broken += 1
        if (
            self._evaluator.ledger.flaky
            and self._broken <= _BROKEN_PAIRS + sum(map(len, self._made.values())) // 3
        ):
            return
        if pair.way is Way.TOGETHER:
            self._broken = 0
            self._go_in_turn(f"{'it' if own else 'the best'} failed on a shared core ({pair.failure.reason})")
            return
        others = Failure(
            Outcome.CRASHED, f"the best fails in turn with it, and works otherwise: {pair.failure.reason}"
        )
        raise CandidateFailed(pair.failure if own else replace(others, final=True), pair.seed)

    def _choose(self, *versions: Version) -> Choice:
        trees = (version.commit.tree for version in versions or (self._parent, self._version))
        return self._pairing.choose(self._slot.name, *trees)

    def _go_in_turn(self, why: str) -> None:
        self._way, self.made = Way.IN_TURN, self._made[Way.IN_TURN]
        self._evaluator.journal.event("pairing", f"timed in turn, since {why}", self._version.experiment)


def falls_short(gains: Sequence[float], noise: Noise, claimed: float) -> Answer:
    """Ask whether pairs that were timed in another way show less than half of a claimed gain, and clearly less."""
    if mean(gains) >= claimed / 2:
        return Answer.NOT_BETTER
    return decide([claimed - gain for gain in gains], noise, _SHORTFALL, LAYOUT_BIAS).answer


def describe_timing(choice: Choice, noise: Noise, free_pairs: int, goal: Goal) -> Timing:
    """Say for `status` which way is in force, and the smallest gain that it can show."""
    question = replace(TRIAL, allowance=free_pairs) if is_cheap(free_pairs) else proof_question(free_pairs)
    smallest = abs(after_log_gain(1, smallest_gain(noise, question, LAYOUT_BIAS), goal) - 1)
    figures = (noise.sd, smallest) if noise.df else (None, None)
    return Timing(choice.way.value, choice.why, question.allowance, *figures)


def _log_gains(pairs: Sequence[Pair], goal: Goal) -> list[float]:
    return [log_gain(before.value, after.value, goal) for before, after in pairs]


def _doubt(
    usages: list[tuple[Usage, Usage]], ratchet_clock: str | None, gain: float, bar: float
) -> str | None:
    """Say why a gain on a shared core may not be real, from what the two versions did there."""
    if not usages or ratchet_clock == CPU_SECONDS:
        return None
    # As a share of its half of the core. It is the median, since a busy machine holds up any step now and then.
    waits = median(2 * (new.blocked_seconds - old.blocked_seconds) / old.wall_seconds for old, new in usages)
    # A benchmark's own clock runs at half speed there, but a sleep takes as long as ever.
    if ratchet_clock is None:
        slept = sum(new.idle_seconds - old.idle_seconds for old, new in usages)
        waits += slept / max(sum(old.cpu_seconds for old, _ in usages), 1e-9)
    if waits > (gain - bar) / 2:
        return "its longer waits could cancel the gain"
    clocks = [log_gain(old.wall_seconds, new.wall_seconds, "minimize") for old, new in usages]
    if (
        ratchet_clock == WALL_SECONDS
        and gain > 0
        and falls_short(clocks, UNKNOWN_NOISE, gain) is Answer.BETTER
    ):
        return "it does not end as much earlier as its CPU time says"
    return None
