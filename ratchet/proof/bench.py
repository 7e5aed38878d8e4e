"""Makes the prover's measurements on a slot, and finds out whose fault a failure is.

It may be the candidate's, a promising change's, a keep's or the machine's. The rule is the same for all: a version is
blamed only if the one below it works.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ratchet.errors import Outage
from ratchet.evaluation.slot import Slot
from ratchet.judge import Level, Noise, Sample
from ratchet.proof.holdout import HoldoutPairs
from ratchet.proof.pairs import CandidateFailed, Pairs
from ratchet.proof.proofs import drop_first_failing, first_with
from ratchet.proof.timing import TimedPairs
from ratchet.records import Failure, Outcome, Purpose
from ratchet.search.head import Head
from ratchet.services.activity import Activity
from ratchet.services.behaviour import Behaviour
from ratchet.services.branch import Branch, Version
from ratchet.services.evaluator import BrokenPair, Evaluator, MeasuredPair, new_seed
from ratchet.services.journal import Journal
from ratchet.services.ledger import Ledger
from ratchet.store import Store

_SUSPICIOUS_CRASHES = 3  # after so many in a row, the parent is measured even where that is dear
_FLAKY_RETRIES = 2  # of a candidate's failure, if the best has failed by chance of late
_MOST_FAILURES = 6  # in a row, of a candidate or the head. Then it is blamed, whatever else has failed


class HeadChanged(Exception):
    """The head fails where the best works, and the promising change that caused it has been dropped."""


class SlotMoved(Exception):
    """The slot has gone on on another machine, whose values do not compare with those so far. Start over."""


@dataclass(frozen=True)
class Benches:
    """Holds what every bench needs."""

    evaluator: Evaluator
    ledger: Ledger
    branch: Branch
    head: Head
    store: Store
    journal: Journal
    behaviour: Behaviour

    def on(self, slot: Slot, activity: Activity, purpose: Purpose = Purpose.CANDIDATE) -> "SlotBench":
        return SlotBench(self, slot, activity, purpose)

    def drop_first_differing(self, slot: Slot, activity: Activity, ids: Sequence[int], why: str) -> bool:
        """If these promising changes differ from the base on a known input, drop the first that does so."""

        def differs(some: Sequence[int]) -> bool:
            return bool(self.behaviour.on_known_inputs(activity, slot, self.head.with_only(some)))

        if not ids or not differs(ids):
            return False
        self.head.drop([first_with(ids, differs)], why)
        return True


class SlotBench:
    """Implements `pairs.Bench`, which says what each method does, on a slot that the caller holds.

    `evaluate.checks` runs with each measurement of a candidate until one succeeds.
    """

    def __init__(self, services: Benches, slot: Slot, activity: Activity, purpose: Purpose) -> None:
        self._slot, self._activity, self._purpose = slot, activity, purpose
        self._evaluator, self._ledger, self._branch = services.evaluator, services.ledger, services.branch
        self._head, self._store, self._journal = services.head, services.store, services.journal
        self._checked: set[str] = set()
        self._place = slot.name

    @property
    def noise(self) -> Noise:
        return self._ledger.noise

    @property
    def free_pairs(self) -> int:
        return self._evaluator.free_pairs

    def affordable_pairs(self) -> float:
        return self._evaluator.affordable_pairs()

    def recall(self, version: Version, *, plain: bool) -> Level | None:
        with self._ledger.evidence() as evidence:
            return evidence.recall(version.commit.tree, self._slot.name, plain=plain)

    def timed_pairs(self, parent: Version, version: Version) -> Pairs | None:
        if not self._evaluator.times_in_pairs:
            return None
        where = (self._activity, self._slot, self._purpose)
        return TimedPairs(self, self._evaluator, where, parent, version, self._branch.value(parent))

    def holdout_pairs(self, parent: Version, version: Version) -> Pairs:
        def measure(after_first: bool) -> MeasuredPair | BrokenPair:
            return self._evaluator.measure_pair(
                self._activity,
                self._slot,
                parent,
                version,
                Purpose.VERIFY,
                after_first=after_first,
                split="holdout",
            )

        goal = self._evaluator.settings.value.metric.goal
        return HoldoutPairs(self, measure, goal, timed=self._evaluator.times_in_pairs)

    def measure_parent(self, version: Version, seed: int | None) -> Sample:
        return self._unless_moved(self._measure_parent(version, Purpose.INCUMBENT, seed)[0])

    def measure_candidate(self, parent: Version, version: Version, seed: int | None) -> Sample:
        """A failure is excused if the parent fails as well, or has done so by chance of late."""
        checks, flaky_retries, outage_excused = version.commit.tree not in self._checked, 0, False
        works_for_parent = seed
        for _ in range(_MOST_FAILURES):
            seed = new_seed() if seed is None else seed
            try:
                found = self._measure(version, self._purpose, seed, checks)
            except Outage as outage:
                failure = Failure(Outcome.CRASHED, f"{outage} every time, while the best works")
                if outage_excused:
                    raise CandidateFailed(failure, seed) from outage
                outage_excused = self._measure_parent(parent, Purpose.RECHECK, None)[1]
                continue
            if isinstance(found, Sample):
                self._checked.add(version.commit.tree)
                return self._unless_moved(found)
            failure, failed_on, seed = found, seed, None
            if not failure.final and self._may_be_innocent(parent, failure, failed_on == works_for_parent):
                on = None if failed_on == works_for_parent else failed_on
                if not self._measure_parent(parent, Purpose.RECHECK, on, checks)[1]:
                    continue
            if failure.final or not self._ledger.flaky or flaky_retries == _FLAKY_RETRIES:
                raise CandidateFailed(failure, failed_on)
            flaky_retries += 1
        raise CandidateFailed(
            replace(failure, reason=f"{failure.reason} ({_MOST_FAILURES} failures in a row)")
        )

    def failure_of(self, version: Version, seed: int | None) -> Failure | None:
        found = self._try(version, Purpose.BISECT, seed, checks=True)
        return found if isinstance(found, Failure) else None

    def _unless_moved(self, sample: Sample) -> Sample:
        if self._slot.name != self._place:
            raise SlotMoved
        return sample

    def _may_be_innocent(self, parent: Version, failure: Failure, parent_has_worked: bool) -> bool:
        """Check whether a candidate's failure is worth an evaluation of its parent."""
        streak = (
            failure.outcome is Outcome.CRASHED and self._ledger.crashes_in_a_row % _SUSPICIOUS_CRASHES == 0
        )
        free = self.free_pairs > 0 and not parent_has_worked
        # The head may combine changes into a tree that no check has seen.
        unchecked = not self._store.experiments_with_tree(self._journal.run.name, parent.commit.tree)
        return streak or free or unchecked or self._purpose is Purpose.PROOF

    def _measure_parent(
        self, version: Version, purpose: Purpose, seed: int | None, checks: bool = False
    ) -> tuple[Sample, bool]:
        """Measure the best or the head until it works. Returns its value, and whether it did so at once.

        The best's failure is waited out as the machine's. The head's raises HeadChanged if the best works.
        """
        seed = new_seed() if seed is None else seed
        if self._branch.has(version):
            sample, at_once = self._evaluator.measure_best(
                self._activity, self._slot, version, purpose, seed, checks=checks
            )
            if not at_once:
                self._report_failing_keep(seed)
            return sample, at_once
        for failures in range(_MOST_FAILURES):
            if isinstance(found := self._try(version, purpose, seed, checks), Sample):
                return found, failures == 0
            best_works = self._measure_parent(self._branch.best, Purpose.RECHECK, seed, checks)[1]
            if version is not self._head.version or (
                best_works and drop_first_failing(self._head, self, self._head.ids, seed)
            ):
                raise HeadChanged
            seed, reason = new_seed(), found.reason
        self._head.drop(self._head.ids, f"the promising changes keep failing together: {reason}")
        raise HeadChanged

    def _report_failing_keep(self, seed: int) -> None:
        """If the best fails again on this seed and the base does not, tell the person which keep began that."""
        journal, branch = self._journal, self._branch
        keeps = self._store.keeps(journal.run)
        if (
            not keeps
            or not (failure := self.failure_of(branch.best, seed))
            or self.failure_of(branch.base, seed)
        ):
            return

        def fails_at(position: int) -> bool:
            return bool(self.failure_of(branch.load(keeps[position].id, keeps[position].commit), seed))

        id = keeps[bisect_left(range(len(keeps) - 1), True, key=fails_at)].id
        if not any(event.kind == "trace" for event in self._store.events(journal.run.name, id, last=100)):
            journal.event("trace", f"the first keep that fails on seed {seed}", id)
            journal.ask(
                id,
                f"Keep {id} makes the code fail on some seeds, such as {seed}, where the version before it works: "
                f"{failure.reason.rstrip('.')}. `ratchet undo {id}` takes it out.",
            )

    def _try(self, version: Version, purpose: Purpose, seed: int | None, checks: bool) -> Sample | Failure:
        """Measure a version that may itself cause an outage. One that does not pass counts as its failure."""
        try:
            return self._measure(version, purpose, seed, checks)
        except Outage as outage:
            return Failure(Outcome.CRASHED, str(outage))

    def _measure(
        self, version: Version, purpose: Purpose, seed: int | None, checks: bool
    ) -> Sample | Failure:
        return self._evaluator.measure(
            self._activity, self._slot, version, purpose, checks=checks, seed=seed, may_cause_outage=True
        )
