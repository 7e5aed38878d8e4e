"""The typed values that pass between the parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from numpy.typing import NDArray

Goal = Literal["minimize", "maximize"]

# By name, the [position, value] points of numbers that a step printed repeatedly. NaN and infinity are None.
Curves = dict[str, list[list[float | None]]]

REGULAR, EXECUTABLE, SYMLINK = 0o100644, 0o100755, 0o120000

TUNING_TRIES = 8  # the sets of values that are measured for a `Tune:` line, with the agent's own


class Outcome(StrEnum):
    """What became of an experiment. RUNNING and WAITING are those of an unfinished one."""

    BASELINE = "baseline"
    KEPT = "kept"
    PROMISING = "promising"  # it looks better, and the search builds on it. It ends as kept or dropped
    DROPPED = "dropped"
    DISCARDED = "discarded"
    CRASHED = "crashed"
    REJECTED = "rejected"
    INTERRUPTED = "interrupted"
    RUNNING = "running"
    WAITING = "waiting"  # for a slot, its turn to be kept, the end of an outage, or a person


NOT_KEPT = (Outcome.DROPPED, Outcome.DISCARDED, Outcome.CRASHED, Outcome.REJECTED)
IN_THE_CODE = (Outcome.KEPT, Outcome.PROMISING)  # that proposals start from
COMPLETED = (*IN_THE_CODE, *NOT_KEPT)  # of experiments that ran to their end, and so count in the budget


def is_undecided(outcome: str, gain: float | None, error: float | None) -> bool:
    """Check whether an experiment was discarded without being shown to be worse, so that its idea may be good.

    That is so if it lost by less than two standard errors.
    """
    return outcome == Outcome.DISCARDED and gain is not None and gain > -2 * (error or 0.0)


class Holds(StrEnum):
    """What a verification says of a gain."""

    YES = "holds"
    NO = "does not hold"
    CANNOT_TELL = "cannot tell"


class Purpose(StrEnum):
    """Why a measurement was made. The values are stored, and appear in the JSON."""

    BASELINE = "baseline"
    CANDIDATE = "candidate"
    PROOF = "proof"  # promising changes, on top of the best
    INCUMBENT = "incumbent"  # the best or the head, as the other half of a pair
    RECHECK = "drift"  # the best or the head again: has the machine changed, or does it fail too?
    BEST_OF = "choice"  # to pick one of the drafts that `team.best_of` asks for
    TUNING = "tuning"  # to pick the constants of a change whose agent asked for that
    BISECT = "trace"  # on a seed that failed, to find the change that began it
    VERIFY = "verify"
    SEEDS = "seeds"  # the base, to find out which of its seeds can vary
    CALIBRATION = "calibration"  # the best against itself, to learn the noise of pairs


class Way(StrEnum):
    """How the two versions of a pair are run."""

    TOGETHER = "together"  # at once, on one core
    IN_TURN = "in-turn"  # one straight after the other, each alone


class Route(StrEnum):
    """Where an experiment's proposal came from."""

    STRONG = "strong"
    CHEAP = "cheap"
    TUNER = "tuner"
    PANEL = "panel"
    PERSON = "person"  # by `try`, `retry` or `undo`


@dataclass(frozen=True)
class File:
    data: bytes
    mode: int = REGULAR


@dataclass(frozen=True)
class Edit:
    """What happened to one path. None stands for a file that is not there."""

    path: str
    before: File | None
    after: File | None


Change = tuple[Edit, ...]


@dataclass(frozen=True)
class Plan:
    """A hypothesis that has not been carried out yet. It is stored as JSON while it waits for approval."""

    hypothesis: str
    detail: str = ""
    assumptions: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()
    parts: tuple[Mapping[str, Any], ...] = ()  # for the orchestrator: one for each worker
    objection: str | None = None  # why no plan could be made; the experiment is rejected with it


@dataclass(frozen=True)
class Proposal:
    """A hypothesis, and the change that tests it."""

    hypothesis: str
    change: Change
    route: Route
    # Stored for the tuner's later turns. In the tuner's own proposal, the key "set" has each constant's old and
    # new value. In a model's, the key "new" lists the constants that the change adds.
    tuner_data: Mapping[str, Any] = field(default_factory=dict)
    doubts: tuple[str, ...] = ()  # its maker's caveats, for reviewers and approvers
    objection: str | None = None  # why it must not be measured; the experiment is rejected with it
    stalled: bool = False  # a loop guard ended the agent's turn, or a role gave no usable answer
    note: str = ""  # what its maker wants later agents to know
    builds_on: int | None = None  # the experiment whose change it started from
    constants_to_tune: tuple[str, ...] = ()  # by name; the tuner tries other values for them before the trial
    why_empty: str = ""  # if the change has no edits: what its maker did and said instead

    @property
    def made_by_tuner(self) -> bool:
        """Check whether the tuner made it, so that its hypothesis lists the values that it sets."""
        return "set" in self.tuner_data


@dataclass(frozen=True)
class Review:
    """What the reviewers make of a change that measured better."""

    objection: str | None = None  # why it must not be kept
    risks: tuple[str, ...] = ()  # what it may break; it is kept all the same
    no_verdict: bool = False  # the objection is only that it could not be reviewed


@dataclass(frozen=True)
class Failure:
    """Why a candidate has no value: a rule refused it, a step failed, or nothing of it was left to measure."""

    outcome: Outcome  # that the experiment gets, unless it is repaired
    reason: str
    log: str = ""
    final: bool = False  # the candidate is neither measured again nor sent for repair


@dataclass(frozen=True)
class Usage:
    """The time, memory and devices that a `run` step used. It decides whether two versions may share a core."""

    wall_seconds: float
    cpu_seconds: float
    idle_seconds: float = 0.0  # all of its threads slept; waiting for a core does not count
    blocked_seconds: float = 0.0  # it waited for a disk, or for a lock in the kernel
    parallel_seconds: float = 0.0  # more than one of its threads was busy
    memory_share: float = 0.0  # its peak, as a share of the memory that was free
    gpu: bool = False
    network: bool = False  # it had a TCP or UDP socket
    strayed: bool = False  # it left the core that it was pinned to, or its priority was changed


@dataclass(frozen=True)
class Timing:
    """How a run whose metric is a time runs its pairs. The last two fields are fractions, and None until known."""

    way: str  # one of Way
    why: str
    most_pairs: int  # for one experiment
    noise: float | None  # the sd of one pair's gain
    smallest_gain: float | None  # that `most_pairs` prove half of the time

    def __str__(self) -> str:
        way = "together on one core" if self.way == Way.TOGETHER else "in turn"
        reach = (
            f" Up to {self.most_pairs} pairs show a gain of {self.smallest_gain:.1%}."
            if self.smallest_gain
            else ""
        )
        return f"Candidate and best run {way}, since {self.why}.{reach}"


@dataclass(frozen=True, eq=False)
class Scores:
    """The values of some examples: for each of their groups, its sum and its size."""

    sums: "NDArray[Any]"
    sizes: "NDArray[Any]"

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.sizes.sum())


@dataclass(frozen=True, eq=False)
class Examples:
    """What one evaluation made of each example. Of those set aside, it holds no id and no note."""

    digest: str  # of all the ids and their groups
    shown: Scores
    aside: Scores
    ids: Sequence[str]  # of those shown
    values: "NDArray[Any]"  # in the same order
    notes: Mapping[int, str]  # of the worst, by their place in that order


@dataclass(frozen=True)
class ExampleSet:
    """The examples of a run, as its baseline wrote them."""

    digest: str
    shown: int
    aside: int
    smallest_gain: float  # about so much is proven half of the time

    def __str__(self) -> str:
        return (
            f"The search sees {self.shown:,} examples. {self.aside:,} more are set aside, "
            f"and can show a gain of about {self.smallest_gain:.2g}."
        )


@dataclass(frozen=True)
class ExampleReport:
    """What one experiment made of the examples that are not set aside. The lists are cut short."""

    shown: int
    failing: int
    mended: int
    broke: int
    worst: Sequence[tuple[str, float, str]]  # the id, the value and the note of those that fail
    mended_ids: Sequence[str]
    broke_ids: Sequence[str]


@dataclass(frozen=True)
class ExperimentSummary:
    """What agents are told of one experiment. It has no holdout number."""

    id: int
    outcome: Outcome
    hypothesis: str  # empty while its proposal is being made
    reason: str = ""
    route: Route | None = None
    value: float | None = None
    gain: float | None = None  # over the tree that it was tried on; positive is better, whatever the goal
    tuner_data: Mapping[str, Any] = field(default_factory=dict)
    usd: float | None = None
    seconds: float = 0.0  # spent on proposing and measuring it
    members: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of a suite: before and after
    undecided: bool = False  # it was discarded without being shown to be worse
    files: tuple[str, ...] = ()
    changed_numbers: tuple[tuple[str, float, float], ...] = ()  # beside the metric: name, before and after
    note: str = ""
    builds_on: int | None = None


@dataclass(frozen=True)
class Profile:
    """What `evaluate.profile` printed for one best."""

    experiment: int
    text: str
    failed: bool = False  # the text then says why


@dataclass(frozen=True)
class Brief:
    """All that is known when an experiment starts. Its size does not grow with the run."""

    experiment: int
    method: str
    metric: str
    goal: Goal
    baseline: float
    parent_value: float  # of the version that the edits start from, which is the head
    noise: float = 0.0  # sd of one measurement, or for a time of one pair's gain; 0 for an exact metric
    # The latest 50 keeps and promising changes that are in the parent, oldest first.
    applied: tuple[ExperimentSummary, ...] = ()
    recent: tuple[
        ExperimentSummary, ...
    ] = ()  # the latest 200 others, those in flight included, oldest first
    earlier: tuple[ExperimentSummary, ...] = ()  # up to 200 from earlier and imported runs
    since_parent_changed: int = 0  # experiments since the last keep or promising change
    panel_has_met: bool = False  # the team's panel has planned one of those experiments
    parent_log: str = ""
    last_log: str = ""
    memory: str = ""
    suggestion: str | None = None  # a person's idea, for this experiment
    corrections: tuple[str, ...] = ()  # a person's latest rejections and answers
    parent_id: int = 0
    undone: tuple[ExperimentSummary, ...] = ()  # what a person has taken out, and must not come back
    last_id: int | None = None  # the experiment whose log is `last_log`
    curves: Mapping[int, Curves] = field(default_factory=dict)  # of the parent and the latest attempts, by id
    profile: Profile | None = None  # of the best
    builds_on: int | None = None  # the experiment whose change the suggestion starts with
    examples: Mapping[int, ExampleReport] = field(
        default_factory=dict
    )  # of the parent and the latest attempts


@dataclass(frozen=True)
class MemoryVersion:
    text: str
    by_person: bool


@dataclass(frozen=True)
class Call:
    """One request to a model, or one launch of a command agent. An unknown figure is None."""

    role: str
    model: str
    seconds: float
    usd: float | None
    input_tokens: int | None = None  # without the cached ones
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    working_command: str | None = None  # a digest of `agent.command`, if this launch succeeded; else None


@dataclass(frozen=True)
class ToolUse:
    name: str
    arguments: str  # JSON
    result: str  # cut to a few hundred characters
    failed: bool = False
    repeated: bool = False


@dataclass(frozen=True)
class Turn:
    """One role's work from a fresh context to its answer."""

    role: str
    model: str
    prompt: str
    answer: str
    ended: str  # "done", or the guard or limit that ended it
    steps: int
    seconds: float
    usd: float | None
    tools: tuple[ToolUse, ...] = ()
    disagreement: str | None = None  # what it held against another role's work
    decisive: bool = False  # it changed what became of the experiment


@dataclass(frozen=True)
class Event:
    """Something that a person may want to know. Kind `guard` shows in `status`, `question` in the inbox."""

    kind: str
    message: str


@dataclass(frozen=True)
class SlotState:
    """How one entry of `evaluate.launch` is doing."""

    number: int  # from 1
    entry: str
    state: str  # starting, waiting (in a queue), ready or failed
    detail: str = ""
    name: str = ""  # under which its latest worker's measurements are stored
    sandbox: str = ""  # that worker's level of confinement

    def __str__(self) -> str:
        how = "unconfined" if self.sandbox == "none" else f"confined by {self.sandbox}"
        detail = f"{self.name}, {how}" if self.state == "ready" else self.detail
        state = "has failed" if self.state == "failed" else f"is {self.state}"
        return f"slot {self.number} (`{self.entry}`) {state}" + (f": {detail}" if detail else "")
