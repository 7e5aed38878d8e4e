"""The one prover: it asks for pairs until the test decides. It serves a trial, a proof, `try` and `verify`."""

from dataclasses import dataclass, replace
from functools import cached_property

from ratchet.config import Settings
from ratchet.judge import Answer, Finding, Noise, Question, decide
from ratchet.judge.allowance import MOST_PAIRS
from ratchet.judge.gains import gain_of
from ratchet.judge.noise import NO_NOISE, UNKNOWN_NOISE, mean
from ratchet.proof.examples import ExamplePairs
from ratchet.proof.holdout import FailsOnHoldout
from ratchet.proof.pairs import Bench, FreshPairs, Gain, Pairs, RecalledPairs
from ratchet.services.branch import Version

# Every candidate has a trial, so luck must pass it very seldom. Five pairs show whether the noise has grown.
TRIAL = Question(p=0.00025, allowance=MOST_PAIRS, least=5)
# Where no pair is free. It measures again only while it is open whether the gain is clear.
FIRST_LOOK = Question(p=0.007, allowance=3)
# Proofs are few. Their p is this, divided by their allowance, since each pair is another chance for luck.
PROOF_P, PROOF_PAIRS = 0.08, 3
# The examples that the search sees only say what it should follow. Those set aside prove, and are asked seldom.
SHOWN_P, ASIDE_P = 0.18, 0.12
EXAMPLE_PAIRS = 8  # further seeds add little, since they leave the error of the examples
HOLDOUT_P = 0.05
SIMPLIFICATION = Question(p=0.05, allowance=8, least=2)
MEMBER = Question(p=0.01, allowance=MOST_PAIRS)  # does one member of a suite stay within `worst_loss`?
# A change is promising if it is clear, or leads by this many standard errors for each pair after its first.
AHEAD, CLEAR = 0.15, 2.0
# A test that ends at its first pass overstates the gain. So free pairs go on until the error is this share of it.
PRECISION = 0.1
_UNSEEN = "data that the search does not see"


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
    ahead: bool | None = None  # set where the finding alone does not say whether it is promising
    remark: str = ""  # on what data that the search does not see made of it. It has no figure
    overfit: bool = False  # the holdout refuses it

    @cached_property
    def gain(self) -> Gain:
        gain = self.pairs.gain(self.finding)
        return replace(gain, words=f"{gain.words}; {self.remark}") if self.remark else gain

    @property
    def promising(self) -> bool:
        """Check whether it is far enough ahead for the search to build on it."""
        if self.ahead is not None:
            return self.ahead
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
        if metric.examples and not greedy:
            return self._trial_by_examples(parent, version)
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
        if self.settings.metric.examples:
            return self.guarded(parent, version, self._proof_by_examples(parent, version, free))
        question = replace(proof_question(free), bar=self.settings.metric.min_gain)
        pairs = self.bench.timed_pairs(parent, version) or self._fresh(parent, version)
        finding = ask(pairs, question, question.allowance, PRECISION if free > PROOF_PAIRS else None)
        return self.guarded(parent, version, Comparison(pairs, finding, finding.better))

    def guarded(self, parent: Version, version: Version, found: Comparison) -> Comparison:
        """Let a proof stand only if the holdout shows a gain too, or comes to half of it. If in doubt, it waits."""
        if not (found.proven and self.settings.evaluate.holdout) or self.settings.metric.keep == "greedy":
            return found
        pairs, allowance = self.bench.holdout_pairs(parent, version), max(self.bench.free_pairs, PROOF_PAIRS)
        pairs = ExamplePairs(pairs, "all") if self.settings.metric.examples else pairs
        try:
            there, half = ask(pairs, Question(HOLDOUT_P, allowance), allowance), found.finding.gain / 2
        except (
            FailsOnHoldout
        ) as failed:  # if the parent fails there, it can guard nothing; verification says so
            return found if failed.version is parent else _refused(found, "it fails on")
        if there.better or there.gain > half:
            return found
        if there.gain + CLEAR * there.error > half and there.gain > -there.error:
            return replace(found, proven=False, ahead=True, remark=f"the gain is in doubt on {_UNSEEN}")
        return _refused(found, "the gain does not carry over to")

    def no_worse(self, parent: Version, version: Version, tolerance: float) -> Comparison:
        """Test whether a simplification loses at most the tolerance."""
        allowance = max(SIMPLIFICATION.allowance, self.bench.free_pairs)
        pairs = self.bench.timed_pairs(parent, version) or self._fresh(parent, version)
        pairs = ExamplePairs(pairs, "shown") if self.settings.metric.examples else pairs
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

    def _trial_by_examples(self, parent: Version, version: Version) -> Comparison:
        """It proves nothing, since the agent has seen which of these examples fail."""
        free, exact = self.bench.free_pairs, self.bench.noise.exact
        source = (
            self._fresh(parent, version)
            if free and not exact
            else self._recalled(parent, version, plain=exact)
        )
        allowance = 1 if exact else min(free, EXAMPLE_PAIRS) or FIRST_LOOK.allowance
        question = Question(
            SHOWN_P, allowance, min(max(free, 1), allowance, 3), self.settings.metric.min_gain
        )
        finding = ask(pairs := ExamplePairs(source, "shown"), question, allowance)
        return Comparison(pairs, finding, proven=False, ahead=finding.better)

    def _proof_by_examples(self, parent: Version, version: Version, free: int) -> Comparison:
        """Ask the examples set aside, once. Only their verdict is returned, beside the figures of those shown."""
        wanted = 1 if self.bench.noise.exact else max(min(free, EXAMPLE_PAIRS), PROOF_PAIRS)
        allowance = int(max(1, min(wanted, self.bench.affordable_pairs())))
        question = Question(ASIDE_P, allowance, allowance, self.settings.metric.min_gain)
        verdict = ask(ExamplePairs(source := self._fresh(parent, version), "aside"), question, allowance)
        shown = ExamplePairs(source, "shown")
        finding = decide(shown.differences(), shown.noise, question, shown.floor)
        remark = f"the examples set aside {'confirm' if verdict.better else 'do not confirm'} it"
        return Comparison(shown, finding, verdict.better, verdict.lead > 0, remark)

    def _fresh(self, parent: Version, version: Version) -> Pairs:
        return FreshPairs(self.bench, parent, version, self.settings.metric.goal, self._shares_seeds)

    def _recalled(self, parent: Version, version: Version, *, plain: bool) -> Pairs:
        share = self._shares_seeds and not plain  # new seeds show the noise of a metric that seemed exact
        return RecalledPairs(self.bench, parent, version, self.settings.metric, share_seed=share, plain=plain)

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


def _refused(found: Comparison, how: str) -> Comparison:
    return replace(found, proven=False, ahead=False, remark=f"{how} {_UNSEEN}", overfit=True)


def _names(pairs: Pairs) -> list[str]:
    return [name for name in pairs.made[0][1].members if all(name in old.members for old, _ in pairs.made)]
