"""The one prover: it asks for pairs until the test decides. It serves a trial, a proof, `try` and `verify`."""

from dataclasses import dataclass, replace
from functools import cached_property

from ratchet.config import Settings
from ratchet.judge import Answer, Finding, Noise, Question, decide
from ratchet.judge.allowance import MOST_PAIRS
from ratchet.judge.gains import gain_of
from ratchet.judge.noise import NO_NOISE, UNKNOWN_NOISE, mean
from ratchet.proof.pairs import Bench, FreshPairs, Gain, Pairs, RecalledPairs
from ratchet.services.branch import Version

# Every candidate has a trial, so luck must pass it very seldom. Five pairs show whether the noise has grown.
TRIAL = Question(p=0.00025, allowance=MOST_PAIRS, least=5)
# Where no pair is free. It measures again only while it is open whether the gain is clear.
FIRST_LOOK = Question(p=0.007, allowance=3)
# Proofs are few. Their p is this, divided by their allowance, since each pair is another chance for luck.
PROOF_P, PROOF_PAIRS = 0.08, 3
SIMPLIFICATION = Question(p=0.05, allowance=8, least=2)
MEMBER = Question(p=0.01, allowance=MOST_PAIRS)  # does one member of a suite stay within `worst_loss`?
# A change is promising if it is clear, or leads by this many standard errors for each pair after its first.
AHEAD, CLEAR = 0.15, 2.0
# A test that ends at its first pass overstates the gain. So free pairs go on until the error is this share of it.
PRECISION = 0.1


def ask(pairs: Pairs, question: Question, limit: int, precision: float | None = None) -> Finding:
    """Add pairs until the test decides, or there are `limit` of them. The question's bar is in the metric's unit.

    With a `precision`, a gain that has passed is measured on until its error is at most that share of it.
    """
    question = replace(question, bar=pairs.as_difference(question.bar))
    while True:
        while not pairs.made:
            pairs.add()
        finding = decide(pairs.differences(), pairs.noise, question, pairs.floor)
        rough = finding.better and precision is not None and finding.error > precision * abs(finding.gain)
        if (finding.answer is Answer.GO_ON or rough) and finding.pairs < limit and pairs.add():
            continue
        if not finding.better or pairs.stands(finding, question.bar):
            return finding


def proof_question(free_pairs: int) -> Question:
    allowance = max(free_pairs, PROOF_PAIRS)
    return Question(PROOF_P / allowance, allowance, least=min(max(free_pairs, 1), TRIAL.least))


@dataclass(frozen=True)
class Comparison:
    """How a version compares with its parent."""

    pairs: Pairs
    finding: Finding
    proven: bool

    @cached_property
    def gain(self) -> Gain:
        return self.pairs.gain(self.finding)

    @property
    def promising(self) -> bool:
        """Check whether it is far enough ahead for the search to build on it."""
        return self.finding.lead > min(AHEAD * (self.finding.pairs - 1), CLEAR)

    @property
    def members(self) -> dict[str, list[float]]:
        """Return each member of a suite with its value before and after."""
        made = self.pairs.made
        return {
            name: [mean([pair[side].members[name] for pair in made]) for side in (0, 1)]
            for name in _names(self.pairs)
        }


@dataclass(frozen=True)
class Prover:
    """Compares versions on one bench. Its methods raise CandidateFailed."""

    bench: Bench
    settings: Settings

    def trial(self, parent: Version, version: Version, *, passed_before: bool = False) -> Comparison:
        """Give a candidate its free pairs, or a first look if there are none.

        With `passed_before`, the same change has been proven on another parent.
        """
        metric, free = self.settings.metric, self.bench.free_pairs
        greedy, timed = metric.keep == "greedy", self.bench.timed_pairs(parent, version)
        if greedy or (self.bench.noise.exact and not timed):
            # An exact gain is measured twice, since a coarse metric may have tied by chance so far.
            times = 1 if greedy or passed_before else 2
            pairs = timed or self._recalled(parent, version, plain=True)
            finding = ask(pairs, Question(0.5, times, times, metric.min_gain), times)
            if greedy or self.bench.noise.exact:
                return Comparison(pairs, finding, finding.better)
        if not free:
            pairs = timed or self._recalled(parent, version, plain=False)
            look = ask(pairs, replace(FIRST_LOOK, bar=metric.min_gain), FIRST_LOOK.allowance)
            return Comparison(pairs, look, proven=False)
        pairs = timed or self._fresh(parent, version)
        finding = ask(pairs, replace(TRIAL, bar=metric.min_gain), free, PRECISION)
        return Comparison(pairs, finding, finding.better)

    def proof(self, parent: Version, version: Version) -> Comparison:
        """Test what has looked better, on pairs that no decision has seen."""
        free = int(max(0, min(self.bench.free_pairs, self.bench.affordable_pairs())))
        question = replace(proof_question(free), bar=self.settings.metric.min_gain)
        pairs = self.bench.timed_pairs(parent, version) or self._fresh(parent, version)
        finding = ask(pairs, question, question.allowance, PRECISION if free > PROOF_PAIRS else None)
        return Comparison(pairs, finding, finding.better)

    def no_worse(self, parent: Version, version: Version, tolerance: float) -> Comparison:
        """Test whether a simplification loses at most the tolerance."""
        allowance = max(SIMPLIFICATION.allowance, self.bench.free_pairs)
        pairs = self.bench.timed_pairs(parent, version) or self._fresh(parent, version)
        pairs.add()
        # The margin lets an exact tie pass, and a loss of just the tolerance.
        bar = -tolerance - 1e-12 * (abs(pairs.made[0][1].value) or 1)
        finding = ask(pairs, replace(SIMPLIFICATION, allowance=allowance, bar=bar), allowance)
        return Comparison(pairs, finding, finding.better)

    def members_over_limit(
        self, parent: Version, version: Version, found: Comparison, *, only_if_worse: bool = False
    ) -> dict[str, Answer]:
        """Measure until each member of a suite is shown to be within `worst_loss`, and return the first that is not.

        Its answer is GO_ON if the budget ended first. With `only_if_worse`, those that look within it pass.
        """
        if (limit := self.settings.metric.worst_loss_share) is None:
            return {}
        members = [_Member(found.pairs, name, limit, self.bench) for name in _names(found.pairs)]
        members.sort(key=lambda member: mean(member.differences()))
        pairs = found.pairs
        if isinstance(pairs, RecalledPairs) and not self.bench.noise.exact:
            pairs = self._fresh(parent, version)
        for member in members:
            if only_if_worse and mean(member.differences()) >= 0:
                break
            # The bar lets a member pass that is 0 before and after.
            finding = ask(
                _Member(pairs, member.name, limit, self.bench), replace(MEMBER, bar=-1e-300), MEMBER.allowance
            )
            if not finding.better:
                return {member.name: finding.answer}
        return {}

    def _fresh(self, parent: Version, version: Version) -> Pairs:
        return FreshPairs(self.bench, parent, version, self.settings.metric.goal, self._shares_seeds)

    def _recalled(self, parent: Version, version: Version, *, plain: bool) -> Pairs:
        share = self._shares_seeds and not plain  # new seeds show the noise of a metric that seemed exact
        return RecalledPairs(
            self.bench, parent, version, self.settings.metric.goal, share_seed=share, plain=plain
        )

    @property
    def _shares_seeds(self) -> bool:
        return self.settings.evaluate.pairing != "off"


class _Member(Pairs):
    """The same pairs, seen by one member of a suite. A difference is how far it stays within its limit."""

    def __init__(self, pairs: Pairs, name: str, limit: float, bench: Bench) -> None:
        super().__init__(pairs.goal)
        self.name, self._pairs, self._limit, self._bench = name, pairs, limit, bench
        self.made = pairs.made

    @property
    def noise(self) -> Noise:
        return NO_NOISE if self._bench.noise.exact else UNKNOWN_NOISE

    def add(self) -> bool:
        added = self._pairs.add()
        self.made = self._pairs.made
        return added

    def differences(self) -> list[float]:
        values = ((before.members[self.name], after.members[self.name]) for before, after in self.made)
        # The factor makes a loss of just the limit count.
        return [gain_of(old, new, self.goal) + self._limit * abs(old) * (1 - 1e-9) for old, new in values]


def _names(pairs: Pairs) -> list[str]:
    return [name for name in pairs.made[0][1].members if all(name in old.members for old, _ in pairs.made)]
