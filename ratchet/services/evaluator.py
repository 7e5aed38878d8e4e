"""Makes a measurement or a pair of them: evaluates on a slot, waits out outages, and records the results."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ratchet.config import Settings
from ratchet.errors import Blocked, Outage, SetupError
from ratchet.evaluation.probes import Probe
from ratchet.evaluation.slot import MAX_OUTAGE_WAITS, Job, Result, Slot, evaluate_and_pay
from ratchet.judge import Sample
from ratchet.judge.allowance import free_pairs
from ratchet.records import Change, Failure, Outcome, Purpose, Usage, Way
from ratchet.repo.files import changed
from ratchet.services.activity import Activity
from ratchet.services.branch import Version
from ratchet.services.budget import Budget
from ratchet.services.control import Control
from ratchet.services.current import Current
from ratchet.services.examples import OTHER_EXAMPLES
from ratchet.services.journal import Journal
from ratchet.services.ledger import Ledger
from ratchet.services.pairing import Pairing
from ratchet.services.pool import CurrentPool
from ratchet.services.recorder import OF_CANDIDATES, OF_NEW_BASE, SAVES_LOG, Recorder
from ratchet.services.seeds import Seeds
from ratchet.text import tail

_BEST_ALERT_AFTER_BACKOFFS = (
    6  # a failing best needs a person once its waits add up to this many `guards.backoff`
)
_BEST_MAX_WAITS = 10  # after this many waits, it blocks the run


class BestFails(Blocked):
    """Nothing can be measured, since even the best fails."""


def new_seed() -> int:
    return secrets.randbelow(2**31 - 1)


@dataclass(frozen=True)
class MeasuredPair:
    """Holds the values of two versions that `measure_pair` ran on the same slot and seed, to time or verify them.

    Only their ratio means anything if they ran together, since they shared a core.
    """

    before: Sample
    after: Sample
    way: Way
    usage: tuple[Usage, Usage] | None = None  # of `before` and `after`, if they were watched


@dataclass(frozen=True)
class BrokenPair:
    """Says which version of a pair has no value, and why."""

    version: Version
    failure: Failure
    way: Way
    seed: int | None = None  # None if an outage ended the pair
    both_failed: bool = False  # only on a shared core, since a pair in turn ends at its first failure


@dataclass
class Evaluator:
    """Evaluates versions on a slot that the caller holds, pays for that, and stores each measurement."""

    settings: Current[Settings]
    pool: CurrentPool
    budget: Budget
    journal: Journal
    ledger: Ledger
    control: Control
    recorder: Recorder
    pairing: Pairing
    seeds: Seeds
    self_reported_limits: tuple[
        str, ...
    ] = ()  # the names in `metric.limits` that the best's own code reported
    baseline_file_modes: Mapping[str, int] = field(default_factory=dict)  # of what its `run` wrote, by path
    metric_source: str = ""  # the line or the path that gave the metric, when the best was last measured

    @property
    def free_pairs(self) -> int:
        """Return how many pairs every candidate may have, by what evaluations and proposals have lately taken."""
        budget, thinking = self.budget, self.journal.run.proposal_seconds
        return free_pairs(budget.evaluation_seconds, budget.evaluation_usd, thinking, budget.whole_seconds())

    @property
    def times_in_pairs(self) -> bool:
        return self.pairing.uses_timing_pairs

    def affordable_pairs(self) -> float:
        return self.budget.evaluations_left() / 2

    def measure(
        self,
        activity: Activity,
        slot: Slot,
        version: Version,
        purpose: Purpose,
        *,
        checks: bool = False,
        split: str = "validation",
        seed: int | None = None,
        may_cause_outage: bool = False,
    ) -> Sample | Failure:
        """Evaluate a version once, on `seed` or a fresh one, and return its value or why it has none.

        Outages are waited out. For a candidate, or other code that `may_cause_outage` itself, Outage is raised after
        a few in a row.
        """
        if purpose in OF_CANDIDATES and (objection := self.seeds.objection(version.commit)):
            return Failure(Outcome.REJECTED, objection, final=True)
        job = replace(
            self._job(version, split, seed),
            checks=checks,
            hold_outputs=purpose in (*SAVES_LOG, Purpose.PROOF),
        )
        if purpose in OF_NEW_BASE:
            job = replace(job, prints_cpu=None)
        epoch, (result,) = self._evaluate(activity, slot, [job], may_cause_outage or purpose in OF_CANDIDATES)
        result = self.recorder.record(slot, job, purpose, result, epoch)
        if purpose in SAVES_LOG:
            self.recorder.save_log_and_outputs(activity, version, result)
        if result.value is None:
            failure = _failure(result)
            if purpose is Purpose.BASELINE and OTHER_EXAMPLES in failure.reason:
                raise SetupError(
                    "The baseline wrote other examples the second time. Write the same ids and groups in every "
                    "measurement, and draw no sample."
                )
            # Only a person reads why the baseline fails.
            withheld = result.withheld_log if purpose is Purpose.BASELINE else ""
            return replace(failure, log=tail(withheld, 60)) if withheld else failure
        if purpose is Purpose.BASELINE:
            self.recorder.report_examples(activity, 0, _sample(result, job))
        if purpose in (Purpose.BASELINE, Purpose.RECHECK):
            self.self_reported_limits, self.baseline_file_modes = (
                result.self_reported_limits,
                result.file_modes or self.baseline_file_modes,
            )
            self.metric_source = result.source
        return _sample(result, job)

    def measure_pair(
        self,
        activity: Activity,
        slot: Slot,
        before: Version,
        after: Version,
        purpose: Purpose,
        *,
        in_turn: bool = False,
        after_first: bool = False,
        split: str = "validation",
    ) -> MeasuredPair | BrokenPair:
        """Evaluate two versions on one slot and one fresh seed, and store both measurements.

        They run together if both were seen to be fit for it, unless `in_turn` says that each must run alone.
        Alternate `after_first` from pair to pair, so that a steady drift cancels out. Timing and verification
        use this. The pairs of any other metric are made of single measurements.
        """
        way = self.pairing.choose(slot.name, before.commit.tree, after.commit.tree).way
        way = Way.IN_TURN if in_turn else way
        versions, first = (before, after), self._job(before, split)
        jobs = (first, self._job(after, split, first.seed))
        purposes = (Purpose.INCUMBENT if purpose in (Purpose.CANDIDATE, Purpose.PROOF) else purpose, purpose)
        rounds = [[0, 1]] if way is Way.TOGETHER else [[1], [0]] if after_first else [[0], [1]]
        results, conditions = dict[int, Result](), set[tuple[int, str]]()
        for sides in rounds:
            epoch, found = self._evaluate(
                activity, slot, [jobs[at] for at in sides], purposes[sides[-1]] in OF_CANDIDATES
            )
            conditions.add((epoch, slot.name))
            for at, result in zip(sides, found, strict=True):
                completes = bool(results) and len(conditions) == 1
                results[at] = self.recorder.record(
                    slot, jobs[at], purposes[at], result, epoch, way, completes
                )
            for at in reversed(sides):
                if results[at].value is None:
                    if purposes[at] in SAVES_LOG and way is Way.IN_TURN:
                        self.recorder.save_log_and_outputs(activity, versions[at], results[at])
                    both = all(results[side].value is None for side in sides) and way is Way.TOGETHER
                    return BrokenPair(versions[at], _failure(results[at]), way, first.seed, both)
        if len(conditions) > 1:  # the settings changed between the two, or the slot moved to another machine
            return self.measure_pair(
                activity, slot, before, after, purpose, in_turn=True, after_first=after_first, split=split
            )
        old, new = results[0], results[1]
        if old.examples and new.examples and old.examples.digest != new.examples.digest:
            return BrokenPair(after, Failure(Outcome.REJECTED, OTHER_EXAMPLES), way, first.seed)
        usage = (old.usage, new.usage) if old.usage and new.usage else None
        return MeasuredPair(_sample(old, first), _sample(new, first), way, usage)

    def complete_pair(
        self, activity: Activity, slot: Slot, best: Version, candidate: Version
    ) -> MeasuredPair | None:
        """Make a pair in turn out of the measurement of a candidate that the slot has just made, by adding the best's.

        Returns None if that does not work out, so that a whole pair is needed.
        """
        latest = self.pairing.latest(slot.name)
        if not latest or latest.tree != candidate.commit.tree or latest.value is None:
            return None
        job = self._job(best, latest.split, latest.seed)
        epoch, (result,) = self._evaluate(activity, slot, [job], may_cause_outage=False)
        alike = (epoch, slot.name) == (latest.epoch, latest.slot)
        result = self.recorder.record(slot, job, Purpose.INCUMBENT, result, epoch, Way.IN_TURN, alike)
        if not alike or result.value is None:
            return None
        return MeasuredPair(
            _sample(result, job), Sample(latest.value, latest.seed, latest.members), Way.IN_TURN
        )

    def measure_best(
        self,
        activity: Activity,
        slot: Slot,
        best: Version,
        purpose: Purpose,
        seed: int | None = None,
        *,
        checks: bool = False,
    ) -> tuple[Sample, bool]:
        """Measure a version that has worked before, first on `seed`. Returns its value, and whether it never failed.

        Outages are waited out, and so is a failure, which is taken for the machine's.
        Raises BestFails if it goes on failing.
        """
        failures: list[Failure] = []

        def attempt() -> Sample:
            found = self.measure(
                activity, slot, best, purpose, checks=checks, seed=None if failures else seed
            )
            if isinstance(found, Sample):
                return found
            failures.append(found)
            raise Outage(
                f"the best so far fails too, so the machine or a service is at fault: {found.reason}"
            )

        try:
            sample = activity.retry(
                attempt, max_waits=_BEST_MAX_WAITS, alert_after=_BEST_ALERT_AFTER_BACKOFFS
            )
        except Outage as outage:
            raise BestFails(
                f"The best so far (experiment {best.experiment}) worked before, but has now failed {len(failures)} "
                f"times in a row: {failures[-1].reason.rstrip('.')}. Mend what the steps need, which "
                "`ratchet doctor` helps to find, and run again."
            ) from outage
        return sample, not failures

    def probe(
        self,
        activity: Activity,
        slot: Slot,
        version: Version,
        probe: Probe,
        change: Change = (),
        settings: Settings | None = None,
    ) -> Result:
        """Run a probe on a version, with `change` applied. It is paid for, and is no measurement."""
        job = self._job(version, "validation", probe.seed)
        if change:
            job = replace(job, tree=f"{job.tree}+{hash(change)}", files=changed(job.files, change))
        job = replace(job, settings=settings or job.settings, measure=False, watch=False, probe=probe)

        def spend(usd: float) -> None:
            if usd:
                self.journal.charge(activity.experiment, usd=usd)

        def attempt() -> Result:
            activity.wait_until_clear(lambda: slot.obstacle(self.settings.value))
            with (
                self.budget.reserve(self.budget.evaluation_usd, activity.cancel),
                self.pool.value.timing_lock.take("measurement", activity.cancel),
            ):
                return evaluate_and_pay(slot, [job], activity.cancel, spend)[0]

        try:
            return activity.retry(attempt, max_waits=MAX_OUTAGE_WAITS if version.experiment else None)
        except Outage as outage:
            return Result(Failure(Outcome.CRASHED, f"{outage} every time"))

    def _job(self, version: Version, split: str, seed: int | None = None) -> Job:
        settings, files = self.settings.value, self.pool.value.layout.visible(version.commit)
        seed = new_seed() if seed is None else seed
        job = Job(settings, version.commit.tree, files, version.experiment, seed, split)
        job = job if self.pairing.timed else self.seeds.vary(job, version.commit)
        watch = self.pairing.timed and settings.evaluate.pairing != "in-turn"
        run = self.journal.run
        return replace(job, watch=watch, prints_cpu=run.prints_cpu, units=run.units)

    def _evaluate(
        self, activity: Activity, slot: Slot, jobs: list[Job], may_cause_outage: bool
    ) -> tuple[int, list[Result]]:
        """Run one job, or two together, and wait out outages. Return the epoch in which they began, and the results."""
        if activity.background and not activity.urgent:
            activity.wait_while_paused()  # experiments are held back by the scheduler instead
        found = activity.retry(
            lambda: self._evaluate_once(activity, slot, jobs),
            max_waits=MAX_OUTAGE_WAITS if may_cause_outage else None,
        )
        self.control.raise_if_folder_lost()
        return found

    def _evaluate_once(self, activity: Activity, slot: Slot, jobs: list[Job]) -> tuple[int, list[Result]]:
        """Run the jobs with the settings now in force, and pay for them even if an outage cuts them short."""

        def spend(usd: float) -> None:
            self.budget.note_evaluation_cost(usd / len(jobs))
            if usd:
                self.journal.charge(activity.experiment, usd=usd)

        activity.wait_until_clear(lambda: slot.obstacle(self.settings.value))
        # Reserve the money before taking the timing lock. Agents use the same order, which avoids a deadlock.
        with (
            self.budget.reserve(self.budget.evaluation_usd * len(jobs), activity.cancel),
            self.pool.value.timing_lock.take("measurement", activity.cancel),
        ):
            with self.ledger.evidence():  # new settings and their epoch come into force together
                epoch, jobs = self.ledger.epoch, [replace(job, settings=self.settings.value) for job in jobs]
            began = time.monotonic()
            results = evaluate_and_pay(slot, jobs, activity.cancel, spend)
        if all(result.value is not None for result in results):
            self.budget.note_evaluation_cost(
                max(result.usd for result in results), (time.monotonic() - began) / len(jobs)
            )
        return epoch, results


def _sample(result: Result, job: Job) -> Sample:
    return Sample(result.value or 0.0, job.seed, result.members, result.examples)


def _failure(result: Result) -> Failure:
    return result.failure or Failure(Outcome.CRASHED, "no number was measured")
