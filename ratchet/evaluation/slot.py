"""Defines how the daemon asks for an evaluation: it gives a Job to a Slot, and gets a Result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Outage
from ratchet.evaluation.probes import Output, Probe
from ratchet.records import Curves, Examples, Failure, Usage
from ratchet.repo.files import Listing
from ratchet.sandbox import Level

MAX_OUTAGE_WAITS = 5  # after this many in a row, the daemon checks whether the candidate itself causes them


@dataclass(frozen=True)
class Job:
    """Describes one evaluation of one tree."""

    settings: Settings
    tree: str  # an id for `files`, such as git's tree hash; a slot builds each tree once
    files: Listing
    experiment: int
    seed: int
    split: str = "validation"
    checks: bool = False  # whether to run `evaluate.checks`
    measure: bool = True  # whether to run `run` and `score`
    hold_outputs: bool = False  # whether to hold $RATCHET_OUT and `evaluate.outputs`, for `save_outputs`
    watch: bool = False  # whether to sample what `run` does, for `Result.usage`
    # True if the steps print `cpu_seconds`, False if ratchet measures it, and None for the baseline, to find out.
    prints_cpu: bool | None = None
    profile: bool = False  # whether to run `evaluate.profile`, whose output is then the whole log
    units: Mapping[str, str] = field(default_factory=dict)  # by name, the units that the limits are in
    probe: Probe | None = None  # a command to run after `build`, for `Result.output`
    # For `run` alone: the files and the command in which hard-coded seeds have this job's values.
    seeded_files: Mapping[str, bytes] = field(default_factory=dict)
    seeded_run: str = ""


@dataclass(frozen=True)
class Result:
    """Reports one evaluation. A job that measures gets either a `value` or a `failure`."""

    failure: Failure | None = None
    value: float | None = None
    unit: str = ""
    source: str = ""  # the line or the path that the value came from
    members: Mapping[str, float] = field(default_factory=dict)  # of a suite, in `unit`
    units: Mapping[str, str] = field(default_factory=dict)  # of the numbers that have limits, as printed
    numbers: Mapping[str, float] = field(default_factory=dict)  # all that were read, beside the metric
    curves: Curves = field(default_factory=dict)  # of what `run` and `score` printed
    seconds: float = 0.0  # of all steps together
    usd: float = 0.0
    changed_fixed_files: tuple[str, ...] = ()  # files that a step changed although they are not editable
    log: str = ""
    self_reported_limits: tuple[
        str, ...
    ] = ()  # names in `metric.limits` whose numbers the candidate's own code reported
    small_outputs: Mapping[str, bytes] = field(default_factory=dict)  # of `evaluate.outputs`, by path
    file_modes: Mapping[str, int] = field(default_factory=dict)  # of the files that a baseline wrote, by path
    usage: Usage | None = None
    prints_cpu: bool = False  # the steps print `cpu_seconds`, so ratchet does not measure it
    examples: Examples | None = None  # with `metric.examples`. `value` is then the mean of those shown
    withheld_log: str = ""  # with it, what `run` and `score` printed, which `log` lacks
    output: Output | None = None  # of the job's probe, unless `build` failed


class Slot(Protocol):
    """Runs one evaluation at a time, on this machine or on another. Its methods block."""

    @property
    def name(self) -> str: ...

    @property
    def level(self) -> Level: ...

    @property
    def ready(self) -> bool:
        """Checks whether it should be given new work. A launched slot should not while it has no worker."""

    def obstacle(self, settings: Settings) -> str | None:
        """Says why this idle slot should not be used just now, such as a nearly full disk, or returns None."""

    def evaluate(self, job: Job, cancel: Cancel) -> Result:
        """Runs the job's steps, and removes the files that they leave.

        A failure of the candidate is part of the result. Raises Outage for a failure that is not the
        candidate's and may pass, and Cancelled when `cancel` is set.
        """

    def evaluate_together(self, jobs: Sequence[Job], cancel: Cancel) -> list[Result]:
        """Evaluates two jobs as `evaluate` does, with their `run` steps at once on one core. It keeps no outputs.

        `wall_seconds` is then the time that a step would have taken alone: its CPU time and its sleeps.
        """

    def save_outputs(self, folder: Path) -> None:
        """Moves to `folder` what the last job with `hold_outputs` left in $RATCHET_OUT and `evaluate.outputs`.

        Raises Outage if the disk is full, and may then be called again.
        """

    def discard_outputs(self) -> None:
        """Deletes those outputs now. Otherwise they stay until the next job with `hold_outputs`."""

    def close(self) -> None: ...


def evaluate_and_pay(
    slot: Slot, jobs: Sequence[Job], cancel: Cancel, spend: Callable[[float], None]
) -> list[Result]:
    """Evaluates one job, or two together, and passes their cost to `spend`, even if an outage cuts them short."""
    try:
        results = slot.evaluate_together(jobs, cancel) if len(jobs) > 1 else [slot.evaluate(jobs[0], cancel)]
    except Outage as outage:
        spend(outage.usd)
        raise
    spend(sum(result.usd for result in results))
    return results
