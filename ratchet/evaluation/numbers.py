"""Collects the numbers that an evaluation reports beside its metric, and holds them to `metric.limits`."""

from collections.abc import Mapping, Sequence

from ratchet.config import CPU_SECONDS, OWN_METRICS, names_time
from ratchet.config_types import meets_limit
from ratchet.evaluation.slot import Job
from ratchet.reading.metrics import Ambiguous, MetricReader, Reading, Unreadable
from ratchet.reading.units import convert
from ratchet.records import Outcome
from ratchet.text import number

COST = "cost_usd"


class EvaluationFailed(Exception):
    """Ends an evaluation early. `Evaluation.run_steps` turns it into a result with a failure."""

    def __init__(self, outcome: Outcome, reason: str, *, final: bool = False) -> None:
        self.outcome, self.reason, self.final = outcome, reason, final


class Numbers:
    """Holds the numbers of one job."""

    def __init__(self, job: Job) -> None:
        self._job, self._metric = job, job.settings.metric
        self._values: dict[str, float] = {}
        self._readings: dict[str, Reading] = {}  # of those that a limit may name
        self.self_reported_limits: tuple[str, ...] = ()  # the candidate's code may have written these

    def collect(self, readers: Sequence[MetricReader], own: Mapping[str, float]) -> None:
        """Take in what the steps reported, starting with `run`, and then what ratchet measured itself."""
        sealed = set(own)
        for reader in readers:
            self._values |= reader.others()
            self._readings |= (limited := self._read_limited(reader))
            if self._job.settings.evaluate.score and reader is not readers[0]:
                sealed |= limited.keys()
        self._values |= own
        self._readings |= {name: Reading(value) for name, value in own.items()}
        self.self_reported_limits = tuple(name for name in self._metric.limits if name not in sealed)

    def check_limits(self, metric: Reading, *, on_shared_core: bool) -> None:
        """Hold each limited number to its limit, in the unit that it had at the baseline."""
        self._readings[self._metric.name] = metric
        for name, limit in self._metric.limits.items():
            if on_shared_core and (name == self._metric.name or names_time(name)):
                continue  # a time is held to its limit when the version runs alone
            if not (reading := self._readings.get(name)):
                raise EvaluationFailed(
                    Outcome.REJECTED, f"{name} has a limit but was not reported", final=True
                )
            unit = self._job.units.get(name, reading.unit)
            if (value := convert(reading.value, reading.unit, unit)) is None:
                reason = f"the unit of {name} changed from {unit or 'none'} to {reading.unit or 'none'}"
                raise EvaluationFailed(Outcome.CRASHED, reason)
            self._values[name] = value
            if not meets_limit(value, limit):
                amount = number(value) if self._may_tell(name) else "out of bounds"
                reason = f"{name} was {amount}, and its limit is {limit.strip()}"
                raise EvaluationFailed(Outcome.REJECTED, reason, final=True)
        self._values.pop(self._metric.name, None)

    def units(self) -> dict[str, str]:
        return {name: reading.unit for name, reading in self._readings.items()}

    def for_agents(self) -> dict[str, float]:
        return {name: value for name, value in self._values.items() if self._may_tell(name)}

    def _read_limited(self, reader: MetricReader) -> dict[str, Reading]:
        readings = {}
        for name in self._metric.limits:
            try:
                readings[name] = reader.read(name)
            except Ambiguous as error:
                why = error if self._may_tell(name) else "several numbers have that name"
                raise EvaluationFailed(Outcome.REJECTED, f"{name} has a limit, but {why}") from error
            except Unreadable:
                continue  # another step may report it
        return readings

    def _may_tell(self, name: str) -> bool:
        """Check whether agents may read this number. One that the steps print may cover the examples set aside."""
        return not self._metric.examples or name in (*OWN_METRICS, CPU_SECONDS, COST, self._metric.name)
