"""Turns the result of an evaluation into records: in the run's unit, and as a failure if it broke a rule."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ratchet.config import Settings
from ratchet.evaluation.slot import Job, Result, Slot
from ratchet.judge import Sample
from ratchet.records import Failure, Outcome, Purpose, Way
from ratchet.services.activity import Activity
from ratchet.services.branch import Version
from ratchet.services.comparable import make_comparable
from ratchet.services.current import Current
from ratchet.services.examples import report_on, with_same_examples
from ratchet.services.journal import Journal
from ratchet.services.ledger import Ledger
from ratchet.services.pairing import Pairing
from ratchet.services.small_outputs import SmallOutputs
from ratchet.store.rows import MeasurementRow

# A candidate's code is new, so it may itself be the cause of an outage.
OF_CANDIDATES = (Purpose.CANDIDATE, Purpose.PROOF, Purpose.BEST_OF, Purpose.TUNING)
OF_NEW_BASE = (Purpose.BASELINE, Purpose.SEEDS)
SAVES_LOG = (Purpose.BASELINE, Purpose.CANDIDATE, Purpose.BEST_OF, Purpose.TUNING)


@dataclass(frozen=True)
class Recorder:
    """Stores each measurement, and the log, outputs and examples of an experiment."""

    settings: Current[Settings]
    journal: Journal
    ledger: Ledger
    pairing: Pairing
    small_outputs: SmallOutputs

    def record(
        self,
        slot: Slot,
        job: Job,
        purpose: Purpose,
        result: Result,
        epoch: int,
        way: Way | None = None,
        completes_pair: bool = False,
    ) -> Result:
        """Store a result, and return it in the run's unit, or as a failure if it broke a rule.

        With `completes_pair`, it is linked to the slot's previous measurement.
        """
        result = self._convert_unit_and_check_fixed_files(result, purpose)
        result = with_same_examples(result, self.journal) if job.split == "validation" else result
        if way is Way.TOGETHER and result.usage and (objection := self.pairing.objection(result.usage)):
            result = replace(result, value=None, failure=Failure(Outcome.REJECTED, f"`run` {objection}"))
        latest = self.pairing.latest(slot.name)
        partner = latest.id if completes_pair and latest and latest.seed == job.seed else None
        row = self._row(slot, job, purpose, result).changed(pairing=way, partner=partner)
        self.pairing.take_in(self.ledger.record(row, epoch, result.examples))
        return result

    def save_log_and_outputs(self, activity: Activity, version: Version, result: Result) -> None:
        """Make this evaluation's log, small outputs and numbers those of the version's experiment."""
        activity.retry(lambda: self.journal.folder.write_log(version.experiment, result.log))
        if result.withheld_log:
            withheld = self.journal.folder.withheld_log(version.experiment)
            activity.retry(lambda: _write(withheld, result.withheld_log))
        activity.retry(lambda: self.small_outputs.write(version.experiment, result.small_outputs))
        self.journal.update(version.experiment, numbers=dict(result.numbers))

    def save_outputs(self, activity: Activity, slot: Slot, experiment: int) -> None:
        """Replace the experiment's saved outputs by those of the candidate that this slot has measured last."""
        activity.retry(lambda: slot.save_outputs(self.journal.folder.outputs(experiment)))

    def report_examples(
        self, activity: Activity, experiment: int, after: Sample, before: Sample | None = None
    ) -> None:
        """Store which examples an experiment fails, and which ones it mended and broke, if there are examples."""
        if after.examples:
            report = report_on(
                after.examples, before.examples if before else None, self.settings.value.metric.goal
            )
            activity.retry(lambda: _write(self.journal.folder.examples(experiment), json.dumps(vars(report))))

    def _convert_unit_and_check_fixed_files(self, result: Result, purpose: Purpose) -> Result:
        """Convert a result to the run's unit, and fail it if it changed a file outside `editable` as it ran.

        Files that the baseline changes are allowed. For the baseline's own result, this stores which they are.
        """
        run = self.journal.run
        if purpose in OF_NEW_BASE:
            if result.value is not None:
                self.journal.update_run(
                    rewritten=sorted({*run.rewritten, *result.changed_fixed_files}),
                    prints_cpu=result.prints_cpu,
                )
        elif files := [path for path in result.changed_fixed_files if path not in run.rewritten]:
            reason = f"it changed {', '.join(files[:5])} as it ran, outside `editable`"
            return replace(result, value=None, failure=Failure(Outcome.REJECTED, reason, final=True))
        return make_comparable(
            result, self.settings.value.metric, self.journal, from_known_code=purpose not in OF_CANDIDATES
        )

    def _row(self, slot: Slot, job: Job, purpose: Purpose, result: Result) -> MeasurementRow:
        failure = result.failure
        return MeasurementRow(
            run=self.journal.run.name,
            experiment=job.experiment,
            tree=job.tree,
            purpose=purpose,
            split=job.split,
            slot=slot.name,
            seed=job.seed,
            value=result.value,
            failure=failure.reason if failure else None,
            crashed=failure is not None and failure.outcome is Outcome.CRASHED,
            seconds=result.seconds,
            numbers=dict(result.numbers),
            curves=result.curves if purpose in SAVES_LOG else {},
            members=dict(result.members),
            usd=result.usd,
            usage=asdict(result.usage) if result.usage else {},
        )


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
