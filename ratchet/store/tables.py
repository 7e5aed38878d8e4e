"""The tables. Times are seconds since the epoch. A change here needs a migration."""

import time
from typing import Any

from sqlalchemy import JSON, Index
from sqlmodel import Field, SQLModel


class Run(SQLModel, table=True):
    name: str = Field(primary_key=True)
    metric: str
    goal: str
    base: str | None = None  # None for an imported log, which has no commits here
    settings: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)  # the last good ones
    state: str = "running"  # as last written; it is `dead` if no daemon holds the lock
    why: str = ""  # why it is paused, or why it ended
    activity: str = ""  # work that belongs to no experiment, such as verifying
    request: str | None = None  # from the command line to the daemon: pause, stop or now
    agent: str = ""
    protection: str = "self-reported"
    sandbox: str = "none"
    warnings: dict[str, str] = Field(default_factory=dict, sa_type=JSON)  # present troubles, by kind
    weaknesses: dict[str, str] = Field(default_factory=dict, sa_type=JSON)  # of the set-up, by kind
    noise: float | None = None  # sd of one measurement; 0 for an exact metric
    unit: str = ""
    rewritten: list[str] = Field(default_factory=list, sa_type=JSON)  # fixed files that the baseline alters
    branch_at: str | None = None  # where ratchet last put the branch
    created_at: float = Field(default_factory=time.time)
    started_at: float = Field(default_factory=time.time)  # of the latest `ratchet run`
    updated_at: float = Field(default_factory=time.time)

    @property
    def branch(self) -> str | None:
        return f"ratchet/{self.name}" if self.base else None


class OfRun(SQLModel):
    id: int | None = Field(default=None, primary_key=True)
    run: str = Field(foreign_key="run.name", ondelete="CASCADE", index=True)
    at: float = Field(default_factory=time.time)


class Allowance(OfRun, table=True):
    """The budget of one `ratchet run`, and of the restarts that resume it."""

    experiments: int | None = None
    seconds: float | None = None
    until: str | None = None  # as it was typed
    deadline: float | None = None
    usd: float | None = None
    spent_experiments: int = 0
    spent_seconds: float = 0.0
    spent_usd: float = 0.0
    finished: bool = False


class Experiment(SQLModel, table=True):
    __table_args__ = (
        Index("ix_experiment_tree", "run", "tree"),
        Index("ix_experiment_outcome", "run", "outcome"),
    )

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
    simplification: bool = False  # kept for removing code; its gain is against the best keep so far
    near_miss: bool = False
    bundled: bool = False  # a near miss that has had its turn in a bundle
    parts: list[int] = Field(default_factory=list, sa_type=JSON)  # of a bundle
    tuning: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    plan: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    numbers: dict[str, float] = Field(default_factory=dict, sa_type=JSON)  # beside its last measurement
    method: str | None = None  # the digest of the Document that it followed
    seconds: float = 0.0
    usd: float | None = 0.0  # None when a part of the cost is unknown
    started_at: float = Field(default_factory=time.time)
    finished_at: float | None = None


class Measurement(OfRun, table=True):
    """Those that decided an experiment have its last tree, and the purpose `baseline` or `candidate`."""

    __table_args__ = (Index("ix_measurement_experiment", "run", "experiment"),)

    experiment: int  # whose tree it is
    tree: str
    purpose: str  # baseline, candidate, incumbent, drift, choice or verify
    split: str = "validation"
    slot: str
    seed: int
    value: float | None
    seconds: float
    numbers: dict[str, float] = Field(default_factory=dict, sa_type=JSON)
    usd: float = 0.0


class Verification(OfRun, table=True):
    """Fresh measurements of a keep against the base, or (with `verify --each`) against the keep before."""

    experiment: int
    against: int  # an experiment; 0 is the baseline
    each: bool = False
    split: str
    before: float
    after: float
    gain: float
    gain_error: float
    holds: bool
    clear: bool  # the gain stands out from the noise
    summary: str


class Event(OfRun, table=True):
    experiment: int | None = None
    kind: str  # start, end, outage, guard, warning, settings, question, notify or error
    message: str


class Call(OfRun, table=True):
    experiment: int
    role: str
    model: str
    seconds: float
    usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None


class Turn(OfRun, table=True):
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


class Document(OfRun, table=True):
    """A version of the method or of the memory."""

    kind: str
    digest: str
    by_person: bool
    text: str


class Question(OfRun, table=True):
    """An entry of the inbox. People answer it by its experiment's id."""

    experiment: int
    approval: bool  # the experiment waits for the answer
    text: str
    assumptions: list[str] = Field(default_factory=list, sa_type=JSON)
    questions: list[str] = Field(default_factory=list, sa_type=JSON)
    answer: str | None = None  # approved or rejected
    reply: str = ""


class Suggestion(OfRun, table=True):
    text: str
    experiment: int | None = None  # the one that took it up


PARTS: tuple[type[OfRun] | type[Experiment], ...] = (
    Allowance,
    Experiment,
    Measurement,
    Verification,
    Event,
    Call,
    Turn,
    Document,
    Question,
    Suggestion,
)
