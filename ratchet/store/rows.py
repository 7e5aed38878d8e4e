"""The rows of the database, as frozen values. Times are seconds since the epoch.

A new field needs a statement in the newest script of `migrations/`.
"""

import time
from typing import Any, Self

from sqlalchemy import JSON
from sqlmodel import Field, SQLModel

from ratchet.records import Timing


class Row(SQLModel):
    model_config = {"frozen": True, "defer_build": True}

    def changed(self, **fields: Any) -> Self:
        """Return a copy with other values in these fields."""
        return self.model_copy(update=fields)


class RunRow(Row):
    name: str = Field(primary_key=True)
    metric: str
    goal: str
    base: str | None = None  # None for an imported log, which has no commits here
    settings: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)  # the last good ones
    state: str = "running"  # as last written; it is `dead` if no daemon holds the lock
    why: str = ""  # why it is paused, or why it ended
    activity: str = ""  # work that belongs to no experiment, such as verifying
    agent: str = ""
    protection: str = "self-reported"
    sandbox: str = "none"
    warnings: dict[str, str] = Field(default_factory=dict, sa_type=JSON)  # present troubles, by kind
    weaknesses: dict[str, str] = Field(default_factory=dict, sa_type=JSON)  # of the set-up, by kind
    noise: float | None = None  # sd of one measurement; 0 for an exact metric
    unit: str = ""
    # The units of the metric and of the limited numbers, and the suite's members, as they were first measured.
    units: dict[str, str] = Field(default_factory=dict, sa_type=JSON)
    members: list[str] = Field(default_factory=list, sa_type=JSON)
    prints_cpu: bool = False  # the baseline prints `cpu_seconds`, so ratchet does not take that number
    pairing: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)  # a records.Timing, or empty
    slots: list[dict[str, Any]] = Field(default_factory=list, sa_type=JSON)  # each a records.SlotState
    rewritten: list[str] = Field(default_factory=list, sa_type=JSON)  # fixed files that the baseline alters
    # "needed" has the places of the base's seeds that were found not to vary, and is missing if none may vary.
    # "varied" and "fixed" describe the best's seeds.
    seeds: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    examples: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)  # a records.ExampleSet, or empty
    only_on: str = ""  # "this data" or "these seeds", if a gain cannot be tested beyond that
    branch_at: str | None = None  # where ratchet last put the branch
    proposal_seconds: float = 0.0  # a moving mean of how long the agent takes
    epoch: int = 0  # goes up when the conditions change, so that earlier values no longer compare
    background_usd: float | None = 0.0  # the cost of work outside any experiment; None if unknown
    created_at: float = Field(default_factory=time.time)
    started_at: float = Field(default_factory=time.time)  # of the latest `ratchet run`
    updated_at: float = Field(default_factory=time.time)

    @property
    def branch(self) -> str | None:
        return f"ratchet/{self.name}" if self.base else None

    def hid_less_than(self, other: "RunRow") -> bool:
        """Check whether this run could read a file that the other hides. Its logs and its words may quote that."""
        own, theirs = (set(run.settings.get("hidden", ())) for run in (self, other))
        exceptions = any(pattern.startswith("!") for pattern in own - theirs)
        # Without `metric.examples`, its values and logs cover the examples that the other sets aside.
        examples = [run.settings.get("metric", {}).get("examples") for run in (self, other)]
        less = (bool(theirs) and (exceptions or not theirs <= own)) or bool(examples[1] and not examples[0])
        return self.base is not None and less

    @property
    def timing(self) -> Timing | None:
        """Return how times are compared, or None if that is not done in pairs."""
        return Timing(**self.pairing) if self.pairing else None


class ExperimentRow(Row):
    """One experiment. Once `finished_at` is set, the database refuses every change to it, unless it is promising."""

    run: str = Field(primary_key=True, foreign_key="run.name", ondelete="CASCADE")
    id: int = Field(primary_key=True)
    outcome: str = "running"
    reason: str = ""  # until it is finished, what it is doing or waiting for
    hypothesis: str = ""
    route: str | None = None
    value: float | None = None
    gain: float | None = None  # positive is better
    gain_error: float | None = None
    commit: str | None = None
    parent: str | None = None
    tree: str | None = None
    simplification: bool = False  # kept for removing code; its gain is against `Branch.peak`
    first_tree: str | None = (
        None  # of a keep: the tree of its trial, which had the promising changes of its day
    )
    taken_out: bool = False  # a person dropped it while it was promising
    nothing_new: bool = False  # its change was empty, or repeated an earlier one
    stalled: bool = False  # a loop guard ended the agent's turn
    reached_review: bool = False  # a review of it has begun, so it is resumed if the run ends first
    proven_with: list[int] = Field(default_factory=list, sa_type=JSON)  # the others in the same proof
    seeds: list[int] = Field(default_factory=list, sa_type=JSON)  # behind its gain; empty if all are
    epoch: int = 0  # the run's, when it was committed
    tuning: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)  # its proposal's `tuner_data`
    plan: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    numbers: dict[str, float] = Field(default_factory=dict, sa_type=JSON)  # beside its last measurement
    files: list[str] = Field(default_factory=list, sa_type=JSON)  # the first few that it changed
    note: str = ""  # what its agent wants later ones to know
    builds_on: int | None = None  # the experiment whose change it started from
    risks: list[str] = Field(default_factory=list, sa_type=JSON)  # what reviewers say that it may break
    retries: int | None = None  # the id of the experiment that a person has it measure again
    undoes: int | None = None  # the keep that a person took out with it. It is kept whatever its gain
    members: dict[str, list[float]] = Field(default_factory=dict, sa_type=JSON)  # of a suite: before, after
    method: str | None = None  # the digest of the document that it followed
    seconds: float = 0.0
    usd: float | None = 0.0  # None when a part of the cost is unknown
    started_at: float = Field(default_factory=time.time)
    finished_at: float | None = None

    @property
    def is_retry_or_undo(self) -> bool:
        """Check whether a person asked for it with `ratchet retry` or `ratchet undo`."""
        return bool(self.retries or self.undoes)


class NumberedRow(Row):
    """A row that belongs to a run. The database numbers these across all runs."""

    id: int | None = Field(default=None, primary_key=True)
    run: str = Field(foreign_key="run.name", ondelete="CASCADE", index=True)
    at: float = Field(default_factory=time.time)


class AllowanceRow(NumberedRow):
    """The budget of one `ratchet run`, and of the restarts that resume it."""

    experiments: int | None = None
    seconds: float | None = None
    until: str | None = None  # as it was typed
    deadline: float | None = None
    usd: float | None = None
    spent_experiments: int = 0
    spent_seconds: float = 0.0
    spent_usd: float = 0.0
    evaluation_seconds: float = 0.0  # a moving mean
    evaluation_usd: float = 0.0  # the dearest so far
    finished: bool = False


class MeasurementRow(NumberedRow):
    """One evaluation. Those that decided an experiment have its last tree, and are `baseline` or `candidate`."""

    experiment: int  # whose tree it is
    tree: str
    purpose: str  # one of records.Purpose
    split: str = "validation"
    slot: str
    seed: int
    value: float | None
    failure: str | None = None  # why there is no value
    crashed: bool = False  # it failed by crashing, rather than by a check or a limit
    seconds: float
    numbers: dict[str, float] = Field(default_factory=dict, sa_type=JSON)
    members: dict[str, float] = Field(default_factory=dict, sa_type=JSON)  # of a suite, in the run's unit
    # By name, the [position, value] points of each number that was printed repeatedly. See `Reads.curves`.
    curves: dict[str, list[list[float | None]]] = Field(default_factory=dict, sa_type=JSON)
    usd: float = 0.0
    epoch: int | None = None  # the run's, when the judge was given this value; None if it was not
    pairing: str | None = None  # one of records.Way, if it is half of a pair for timing or verifying
    partner: int | None = None  # on the later row of a pair, the id of the earlier
    usage: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)  # what `run` was seen to do, if timed


class VerificationRow(NumberedRow):
    """Fresh measurements of a keep against the base, or (with `verify --each`) against the keep before."""

    experiment: int
    against: int  # an experiment; 0 is the baseline
    each: bool = False
    split: str
    before: float = 0.0
    after: float = 0.0
    gain: float = 0.0
    gain_error: float = 0.0
    holds: bool = False  # False only if the gain is shown not to hold
    clear: bool = False  # the gain stands out from the noise
    verdict: str = ""  # one of records.Holds
    pairs: int = 2
    failures: int = 0  # evaluations of the keep that gave no value
    base_failures: int = 0
    summary: str = ""


class EventRow(NumberedRow):
    experiment: int | None = None
    kind: str  # start, end, outage, guard, warning, settings, question, notify or error
    message: str


class CallRow(NumberedRow):
    experiment: int
    role: str
    model: str
    seconds: float
    usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    working_command: str | None = None  # a digest of `agent.command`, if this launch of it succeeded


class TurnRow(NumberedRow):
    experiment: int
    role: str
    model: str
    ended: str
    steps: int
    seconds: float
    usd: float | None = None
    disagreement: str | None = None
    decisive: bool = False
    tools: list[dict[str, Any]] = Field(default_factory=list, sa_type=JSON)
    answer: str
    prompt: str


class DocumentRow(NumberedRow):
    """A version of the method or of the memory."""

    kind: str
    digest: str
    by_person: bool
    text: str


class QuestionRow(NumberedRow):
    """An entry of the inbox. People answer it by its experiment's id."""

    experiment: int
    approval: bool  # the experiment waits for the answer
    text: str
    assumptions: list[str] = Field(default_factory=list, sa_type=JSON)
    questions: list[str] = Field(default_factory=list, sa_type=JSON)
    commit: str | None = None  # the change that is to be approved; None for a plan
    answer: str | None = None  # approved or rejected
    reply: str = ""


class SuggestionRow(NumberedRow):
    text: str
    experiment: int | None = None  # the one that took it up
    builds_on: int | None = None  # the experiment whose change the proposal starts with


class SubmissionRow(NumberedRow):
    """What a person hands to the queue: a change of their own, a retry or an undo. An export leaves it out."""

    hypothesis: str
    note: str = ""
    commit: str | None = None  # it holds the change, or for an undo, the change to take out
    objection: str | None = None  # why the change was not stored; the experiment is rejected with it
    retries: int | None = None
    undoes: int | None = None
    experiment: int | None = None  # the one that took it up


Part = ExperimentRow | NumberedRow
