"""Compares a candidate's time with the best's, in pairs of measurements that meet the same machine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from ratchet.config import CPU_SECONDS, WALL_SECONDS
from ratchet.errors import Outage
from ratchet.evaluation.slot import Slot
from ratchet.experiment.measurer import TrialMeasurer
from ratchet.experiment.results import Candidate, Comparison
from ratchet.judge import Gain, Noise, Rule, pairs
from ratchet.judge.noise import estimate_noise
from ratchet.judge.pairs import PairRule, PairVerdict, Step
from ratchet.judge.rule import advantage
from ratchet.records import Failure, Outcome, Purpose, Usage, Way
from ratchet.services.branch import Version
from ratchet.services.evaluator import BrokenPair, Pair
from ratchet.services.scheduler import Scheduler

_BROKEN_PAIRS = 3  # with flaky steps a trial may have this many, and one more for every three whole pairs
# It takes this many pairs in turn to overturn a win on a shared core, since a burst of load can spoil any one.
_PAIRS_TO_REFUTE = 3
_WORDS = {Way.TOGETHER: "on one core", Way.IN_TURN: "in turn"}


@dataclass
class _Contest:
    """Holds the pairs of one candidate against one incumbent on one slot."""

    candidate: Candidate
    incumbent: Version
    slot: Slot
    measure_alone: Callable[[], Failure | None]
    priors: dict[Way, Noise]  # the noise before its first pair
    way: Way = Way.IN_TURN
    pairs: dict[Way, list[Pair]] = field(default_factory=lambda: {way: [] for way in Way})
    broken: int = 0
    outage_excused: bool = False  # the last pair ended in an outage, and the incumbent has worked since

    @property
    def trees(self) -> tuple[str, str]:
        return self.incumbent.commit.tree, self.candidate.version.commit.tree


class TimingTrial:
    """Measures one experiment whose metric is a time. Whenever sharing a core is in doubt, it goes on in turn."""

    def __init__(self, measurer: TrialMeasurer, scheduler: Scheduler) -> None:
        self._measurer, self._scheduler = measurer, scheduler
        self._activity, self._evaluator, self._branch = measurer.activity, measurer.evaluator, measurer.branch
        self._pairing, self._journal = self._evaluator.pairing, self._evaluator.journal
        self._goal = self._evaluator.settings.value.metric.goal
        self._contest: _Contest | None = None

    def applies(self) -> bool:
        """Check whether the run's metric is a time that is compared in pairs."""
        return self._pairing.uses_timing_pairs

    def compare(
        self,
        candidate: Candidate,
        incumbent: Version,
        slot: Slot,
        rule: Rule,
        *,
        measure_alone: Callable[[], Failure | None],
        review_follows: bool,
    ) -> Comparison | Failure:
        """Measure pairs until the candidate is shown to beat the incumbent by `rule.min_gain`, or is given up.

        `measure_alone` checks and measures the candidate by itself, and returns a failure that is its own.
        Unless a `review_follows`, a promising candidate is returned unproven once the best has moved.
        """
        contest, trees = self._contest, (incumbent.commit.tree, candidate.version.commit.tree)
        if not (contest and contest.trees == trees and contest.slot is slot):  # else only the rule is new
            priors = {way: self._pairing.noise(slot.name, way) for way in Way}
            self._contest = contest = _Contest(candidate, incumbent, slot, measure_alone, priors)
            if failure := self._open(contest):
                return failure
        found = self._judge(contest, rule, review_follows)
        self._pairing.publish(slot.name, self._branch.best.commit.tree)
        if isinstance(found, Comparison) and found.passed:
            self._contest = None  # if it has to be tried again, its outputs must be made again
        return found

    def _open(self, contest: _Contest) -> Failure | None:
        """Measure the candidate alone, and choose the way from what it does."""
        slot, (best, _) = contest.slot, contest.trees
        if failure := contest.measure_alone():
            return failure
        incumbent_can_share_core = self._pairing.choose(slot.name, best).way is Way.TOGETHER
        choice = self._pairing.choose(slot.name, *contest.trees)
        if (
            incumbent_can_share_core
            and choice.way is Way.IN_TURN
            and self._max_pairs(contest) >= pairs.CHEAP_ALLOWANCE
        ):
            if failure := contest.measure_alone():
                return failure
            choice = self._pairing.choose(slot.name, *contest.trees)
        contest.way = choice.way
        if choice.way is Way.TOGETHER:
            return None
        if incumbent_can_share_core:
            self._go_in_turn(contest, f"its {choice.why}")
        if pair := self._evaluator.complete_pair(
            self._activity, slot, contest.incumbent, contest.candidate.version
        ):
            contest.pairs[Way.IN_TURN].append(pair)
        return None

    def _judge(self, contest: _Contest, rule: Rule, review_follows: bool) -> Comparison | Failure:
        level = self._branch.value(contest.incumbent)
        to_beat = level + (rule.min_gain if self._goal == "maximize" else -rule.min_gain)
        min_log_gain = pairs.pair_gain(level, to_beat, self._goal)
        while True:
            way = contest.way
            if not contest.pairs[way]:
                if failure := self._add_pair(contest, way):
                    return failure
                continue
            options = PairRule(self._max_pairs(contest), min_log_gain, rule.greedy)
            verdict = pairs.decide(self._gains(contest, way), contest.priors[way], options)
            found = self._comparison(contest, verdict, level, rule)
            if verdict.step is Step.KEEP and way is Way.TOGETHER:
                failure = self._cross_check(contest, verdict.gain, min_log_gain)
            elif verdict.step is not Step.ANOTHER_PAIR:
                return found
            elif review_follows:
                failure = self._add_pair(contest, way)
            elif verdict.gain > 0 and contest.candidate.parent is not self._branch.best:
                return found  # it has to be measured on the new best anyway
            else:
                self._scheduler.report_gain_so_far(self._activity, found.gain.amount)
                failure = self._add_pair(contest, way)
            if failure or (verdict.step is Step.KEEP and contest.way is way):
                return failure or found

    def _cross_check(self, contest: _Contest, gain: float, min_log_gain: float) -> Failure | None:
        """Test a win on a shared core by other clocks, and go on in turn if one of them speaks against it.

        That is what keeps a candidate from gaining by hiding its work, or by hindering or watching its partner.
        """
        usages = [pair.usage for pair in contest.pairs[Way.TOGETHER] if pair.usage]
        if doubt := _doubt(usages, self._pairing.ratchet_clock, gain, min_log_gain):
            self._go_in_turn(contest, doubt)
        prior = contest.priors[Way.IN_TURN]
        needed = pairs.pairs_to_check(gain - min_log_gain, prior, self._max_pairs(contest))
        while contest.way is Way.TOGETHER:
            margins = [alone - min_log_gain for alone in self._gains(contest, Way.IN_TURN)]
            if len(margins) >= needed and not pairs.falls_short(margins, prior, gain - min_log_gain):
                break
            if len(margins) >= max(needed, _PAIRS_TO_REFUTE):
                self._go_in_turn(contest, "it does not show its gain when it runs alone")
            elif failure := self._add_pair(contest, Way.IN_TURN):
                return failure
        return None

    def _add_pair(self, contest: _Contest, way: Way) -> Failure | None:
        """Measure one more pair. If it breaks, find out whose fault that is, and add none."""
        activity, slot, version = self._activity, contest.slot, contest.candidate.version
        count = len(contest.pairs[way])
        try:
            pair = self._evaluator.measure_pair(
                activity,
                slot,
                contest.incumbent,
                version,
                Purpose.CANDIDATE,
                in_turn=way is Way.IN_TURN,
                after_first=count % 2 == 0,
            )
        except Outage as outage:
            if not contest.outage_excused:  # if the outage is not the candidate's own, this waits it out
                self._measurer.measure_incumbent(contest.incumbent, slot, Purpose.RECHECK)
                contest.outage_excused = True
                return None
            pair = BrokenPair(
                version, Failure(Outcome.CRASHED, f"{outage} every time, while the best works"), way
            )
        contest.outage_excused = False
        if isinstance(pair, Pair):
            contest.pairs[pair.way].append(pair)
            if pair.way is not way:
                self._go_in_turn(contest, self._pairing.choose(slot.name, *contest.trees).why)
            return None
        return self._blame(contest, pair)

    def _blame(self, contest: _Contest, pair: BrokenPair) -> Failure | None:
        """Return the failure that a broken pair makes of the experiment, or None if the trial may go on."""
        own = pair.version is contest.candidate.version
        if pair.seed is not None:  # this waits while the machine is at fault, and traces a keep that is
            self._measurer.measure_incumbent(contest.incumbent, contest.slot, Purpose.RECHECK, pair.seed)
        contest.broken += 1
        tolerated = _BROKEN_PAIRS + sum(map(len, contest.pairs.values())) // 3
        if self._evaluator.ledger.flaky and contest.broken <= tolerated:
            return None
        if pair.way is Way.TOGETHER:
            who, contest.broken = "it" if own else "the best", 0
            self._go_in_turn(contest, f"{who} failed on a shared core ({pair.failure.reason})")
            return None
        if own:
            return pair.failure
        reason = f"the best fails in turn with it, and works otherwise: {pair.failure.reason}"
        return Failure(Outcome.CRASHED, reason, final=True)

    def _go_in_turn(self, contest: _Contest, why: str) -> None:
        contest.way = Way.IN_TURN
        self._journal.event("pairing", f"timed in turn, since {why}", self._activity.experiment)

    def _gains(self, contest: _Contest, way: Way) -> list[float]:
        return [pairs.pair_gain(pair.before, pair.after, self._goal) for pair in contest.pairs[way]]

    def _max_pairs(self, contest: _Contest) -> int:
        return self._pairing.allowance(contest.slot.name, contest.way)

    def _comparison(self, contest: _Contest, verdict: PairVerdict, level: float, rule: Rule) -> Comparison:
        """Put a verdict in the metric's units, by applying its relative gain to the incumbent's recorded value."""
        value, count = pairs.after_gain(level, verdict.gain, self._goal), len(contest.pairs[contest.way])
        gain = Gain(advantage(value, level, self._goal), value * verdict.error, count, count)
        size = f"{abs(gain.amount) / level:.1%} ± {gain.error / level:.1%}"
        basis = f"{count} pair{'' if count == 1 else 's'} {_WORDS[contest.way]}"
        return Comparison(
            value,
            gain,
            passed=verdict.step is not Step.DISCARD,
            cut_short=verdict.step is Step.ANOTHER_PAIR,
            promising=verdict.near_miss and not rule.bundle,
            gain_text=f"{'better' if gain.amount > 0 else 'worse'} by {size} ({basis})",
        )


def _doubt(
    usages: list[tuple[Usage, Usage]], ratchet_clock: str | None, gain: float, min_log_gain: float
) -> str | None:
    """Say why a gain on a shared core may not be real, from what the incumbent and the candidate did there."""
    if not usages or ratchet_clock == CPU_SECONDS:
        return None
    # As a share of its half of the core. It is the median, since a busy machine holds up any step now and then.
    waits = median(2 * (new.blocked_seconds - old.blocked_seconds) / old.wall_seconds for old, new in usages)
    if (
        ratchet_clock is None
    ):  # the benchmark times itself, and its clock runs at half speed there, but a sleep takes as long as ever
        slept = sum(new.idle_seconds - old.idle_seconds for old, new in usages)
        waits += slept / max(sum(old.cpu_seconds for old, _ in usages), 1e-9)
    if waits > (gain - min_log_gain) / 2:
        return "its longer waits could cancel the gain"
    clocks = [pairs.pair_gain(old.wall_seconds, new.wall_seconds, "minimize") for old, new in usages]
    if ratchet_clock == WALL_SECONDS and gain > 0 and pairs.falls_short(clocks, estimate_noise(()), gain):
        return "it does not end as much earlier as its CPU time says"
    return None
