"""Defines and validates the settings."""

import difflib
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ratchet.config_types import (
    Amount,
    Count,
    Duration,
    Functions,
    Limit,
    Outputs,
    Pattern,
    Percentage,
    RepoPath,
    RepoPaths,
    Text,
    Texts,
)
from ratchet.errors import SetupError
from ratchet.records import Goal

WALL_SECONDS, CPU_SECONDS = "wall_seconds", "cpu_seconds"
# ratchet measures these itself. It also measures `cpu_seconds`, unless the baseline prints that.
OWN_METRICS = (WALL_SECONDS, "peak_memory_mb")

_TIMING = re.compile(
    r"(^|[\W_])(s|ms|us|µs|ns|secs?|seconds|time|runtime|latency|duration|throughput|speed|speedup|[qrf]ps)($|[\W_])"
)
_SIZE = re.compile(
    r"(^|[\W_])(size|bytes|[kmg]i?b|length|count|num|lines|loc|tokens|params|parameters|instructions|cycles|ops|flops"
    r"|gas|alloc(ation)?s|memory|mem|calls|queries|steps|warnings|gates|nodes|chars|characters|files)($|[\W_])"
)


def names_time(name: str) -> bool:
    """Return whether a number's name suggests a time or a speed."""
    return bool(_TIMING.search(name.lower()))


def names_memory(name: str) -> bool:
    """Return whether a number's name suggests an amount of memory."""
    return bool(
        re.search(r"(^|[\W_])(mem|memory|(max)?rss|heap|v?ram|allocs?|allocations)($|[\W_])", name.lower())
    )


class Section(BaseModel):
    """Gives every table of settings frozen, strictly typed fields, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, strict=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key `{key}`; {_suggestion(key, cls)}")
        return data


class Metric(Section):
    """Holds `[metric]`: which number to improve, how to read it, and what counts as a gain."""

    name: Text
    goal: Goal
    keep: Literal["proven", "greedy"] = "proven"
    min_gain: Amount = 0.0
    simplify_within: Amount | None = None
    target: Annotated[float, Field(allow_inf_nan=False)] | None = None
    limits: dict[str, Limit] = {}
    pattern: Pattern | None = None
    file: RepoPath | None = None
    examples: RepoPath | None = None
    combine: Literal["geomean", "mean", "sum"] | None = None
    worst_loss: Percentage | None = None

    def reaches_target(self, value: float) -> bool:
        """Check whether there is a target, and the value is at least as good."""
        if self.target is None:
            return False
        return value >= self.target if self.goal == "maximize" else value <= self.target

    @model_validator(mode="after")
    def _suite_is_complete(self) -> Self:
        if "*" in self.name.split(".") and not (self.combine or self.pattern):
            raise ValueError(
                'a `*` in `name` picks several numbers; set `combine` to "geomean", "mean" or "sum"'
            )
        if self.combine and ("*" not in self.name or self.pattern):
            raise ValueError(
                '`combine` needs a `name` with a `*`, such as "results.*.mean", and no `pattern`'
            )
        if self.worst_loss and not self.combine:
            raise ValueError(
                "`worst_loss` is for the members of a suite; put a `*` in `name`, and set `combine`"
            )
        return self

    @model_validator(mode="after")
    def _examples_give_the_number(self) -> Self:
        if self.examples and (
            self.file or self.pattern or self.combine or self.name in (*OWN_METRICS, CPU_SECONDS)
        ):
            raise ValueError(
                "with `examples`, the metric is the mean of their values; give it a `name` of your own, "
                "and remove `file`, `pattern` and `combine`"
            )
        return self

    @property
    def written_file(self) -> str | None:
        """Return the file that the last step writes the metric to, if it does."""
        return self.file or self.examples

    @property
    def worst_loss_share(self) -> float | None:
        return None if self.worst_loss is None else float(self.worst_loss.rstrip("% ")) / 100

    @property
    def looks_like_time(self) -> bool:
        """Return whether the name suggests a time or a speed, which other work on the machine would disturb."""
        return names_time(self.name) and not self.examples

    @property
    def looks_like_size(self) -> bool:
        """Return whether the name suggests a size or a count, which is a fact and no estimate from a sample."""
        return bool(_SIZE.search(self.name.lower()))


class Evaluate(Section):
    """Holds `[evaluate]`: the commands that build, check and measure a tree, and where they run."""

    setup: Text | None = None
    build: Text | None = None
    cache: RepoPaths = []
    checks: Texts = []
    run: Text
    score: Text | None = None
    profile: Text | None = None
    outputs: Outputs = []
    holdout: bool = False
    seeds: Literal["vary", "as-written"] = "vary"
    timeout: Duration = 600.0
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], str] = {}
    slots: Count | None = None
    gpus: list[Annotated[int, Field(ge=0)] | Text] = []
    ray: Text | None = None
    launch: Texts = []
    lookahead: Annotated[int, Field(ge=0)] | None = None
    pairing: Literal["auto", "together", "in-turn", "off"] = "auto"

    @model_validator(mode="after")
    def _one_kind_of_slot(self) -> Self:
        if self.gpus and (self.ray or self.slots not in (None, len(self.gpus))):
            raise ValueError("`gpus` makes one slot for each GPU; remove `slots` and `ray`")
        if self.launch and (self.gpus or self.ray or self.slots not in (None, len(self.launch))):
            raise ValueError("`launch` makes one slot for each entry; remove `slots`, `gpus` and `ray`")
        return self


class BehaviourSettings(Section):
    """Holds `[behaviour]`: how a candidate is shown to do what the base does."""

    same: bool | None = None  # None leaves it to the metric
    observe: Text | None = None
    calls: Functions = []
    tolerance: Annotated[float, Field(ge=0, lt=1)] = 1e-9


class Sandbox(Section):
    """Holds `[sandbox]`: how the evaluation's commands are confined."""

    require: bool = False
    level: Literal["auto", "bubblewrap", "landlock", "seatbelt", "none"] = "auto"
    network: bool = False
    secrets: Texts = []
    writable: Texts = []


class Price(Section):
    """Holds a model's prices, in dollars for a million tokens."""

    input: Amount
    output: Amount
    cache_read: Amount | None = None
    cache_write: Amount | None = None


AgentKind = Literal["claude", "openai", "command", "tuner"]


class AgentSettings(Section):
    """Holds `[agent]`: which agent proposes changes, and with which models."""

    kind: AgentKind | None = None
    model: Text | None = None
    cheap_model: Text | None = None
    base_url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    price: Price | None = None  # for every model whose price is not known, and always for `model`
    max_tokens: Count = 64000
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    command: Text | None = None
    secrets: Texts = []
    writable: Texts = []


class RoleSettings(Section):
    """Holds what the user overrides for one role."""

    prompt: Text | None = None  # a file, relative to the repository's root
    model: Text | None = None
    steps: Count | None = None


class TeamSettings(Section):
    """Holds `[team]`. A pattern that is None stays at its default, which depends on the agent."""

    approve: bool = False
    router: bool | None = None
    tuner: bool | None = None
    repair: bool | None = None
    planner: bool | None = None
    orchestrator: bool | None = None
    checker: bool | None = None
    adversaries: bool | None = None
    reasoner: bool | None = None
    panel: bool | None = None
    debate: bool | None = None
    memory: bool | None = None
    best_of: Count = 1
    votes: Count = 1
    plateau: Count = 15
    notes: Texts = []  # files and folders of the user's, for the retriever
    max_agents: Count = 8
    max_steps: Count = 120  # of all roles together, in one experiment
    roles: dict[str, RoleSettings] = {}

    @property
    def prompts(self) -> list[str]:
        """Return the paths of the user's own prompt files."""
        return [role.prompt for role in self.roles.values() if role.prompt]


class BudgetSettings(Section):
    """Holds `[budget]`: the limits at which a run ends. None is no limit."""

    experiments: Annotated[int, Field(ge=0)] | None = None
    time: Duration | None = None
    usd: Amount | None = None


class Guards(Section):
    """Holds `[guards]`: the limits that stop a stuck agent or protect the machine."""

    steps: Count = 16  # requests to the model in one turn
    time: Duration = 1200.0  # of one turn
    repeats: Annotated[int, Field(ge=2)] = 2  # of the same tool call, before the turn is ended
    stale_steps: Count = 3  # in a row that show the agent nothing new, before the turn is ended
    idle_experiments: Count = 5  # in a row that bring no new change to measure, before the run is blocked
    gpu_memory: Annotated[float, Field(gt=0, le=1)] = 0.9
    free_disk_mb: Amount = 500.0
    backoff: Duration = 2.0  # the first wait after an outage


class Settings(Section):
    """Holds all of a project's settings."""

    editable: Annotated[Texts, Field(min_length=1)]
    hidden: Texts = []
    link: RepoPaths = []
    program: Text = "program.md"
    runs_dir: Text = "runs"
    notify: Text | None = None
    metric: Metric
    evaluate: Evaluate
    behaviour: BehaviourSettings = BehaviourSettings()
    sandbox: Sandbox = Sandbox()
    agent: AgentSettings = AgentSettings()
    team: TeamSettings = TeamSettings()
    budget: BudgetSettings = BudgetSettings()
    guards: Guards = Guards()

    @model_validator(mode="after")
    def _outputs_can_be_written(self) -> Self:
        for output in self.evaluate.outputs:
            if link := next((name for name in self.link if f"{output}/".startswith(f"{name}/")), None):
                raise ValueError(
                    f"`evaluate.outputs` names {output}, but a link is read-only; take {link} out of `link`"
                )
            if f"{output}/".startswith(f"{self.runs_dir.rstrip('/')}/"):
                raise ValueError(
                    f'`evaluate.outputs` names {output}, where ratchet keeps its records; set `runs_dir = ".ratchet"`'
                )
        return self

    def tells_of_holdout(self, text: str) -> bool:
        """Check whether a command or a file may say what the holdout is, and so must be kept from agents."""
        return self.evaluate.holdout and "holdout" in text.lower()

    @property
    def sealed(self) -> bool:
        """Check whether the settings alone rule out that a candidate reports its own metric."""
        return self.evaluate.score is not None or self.metric.name in OWN_METRICS

    @property
    def is_timed(self) -> bool:
        """Return whether the metric is a time or a speed, by its name or because `pairing` names a way to time it."""
        named = self.evaluate.pairing in ("together", "in-turn") and not self.metric.examples
        return self.metric.looks_like_time or named

    @property
    def compares_run(self) -> bool:
        """Return whether what `run` prints and writes must agree with the base's."""
        if self.behaviour.same is not None:
            return self.behaviour.same
        return (self.is_timed or names_memory(self.metric.name)) and not (
            self.evaluate.score or self.metric.examples
        )

    @property
    def compares_behaviour(self) -> bool:
        wanted = self.behaviour
        return self.compares_run or (wanted.same is None and bool(wanted.observe or wanted.calls))

    def lookahead(self, slots: int, is_time: bool) -> int:
        """Return how many proposals may be made ahead of the slots. By default, none beside a timing metric."""
        if self.evaluate.lookahead is not None:
            return self.evaluate.lookahead
        return 0 if is_time else slots

    def metric_definition(self) -> dict[str, Any]:
        """Return the settings that define a run's metric, by dotted key. Changing one needs a new run."""
        steps = self.evaluate.model_dump(
            include={"setup", "build", "checks", "run", "score", "holdout", "seeds"}
        )
        return {
            "editable": self.editable,
            "hidden": self.hidden,
            **{f"metric.{key}": value for key, value in self.metric.model_dump(exclude={"target"}).items()},
            **{f"evaluate.{key}": value for key, value in steps.items()},
        }


def validate(table: Mapping[str, Any], source: object) -> Settings:
    """Turn a parsed TOML table into settings, or raise a SetupError that names `source` and the problems."""
    try:
        return Settings.model_validate({"metric": {}, "evaluate": {}, **table})
    except ValidationError as error:
        problems = [_explain(problem) for problem in error.errors()]
        raise SetupError(f"{source}: {' '.join(problems[:4])}") from error


def _explain(problem: Mapping[str, Any]) -> str:
    """Turn one of pydantic's errors into a sentence that names the key."""
    key = ".".join(part for part in problem["loc"] if isinstance(part, str) and "[" not in part)
    if problem["type"] == "missing":
        return f"`{key}` is required" + (': "minimize" or "maximize".' if key == "metric.goal" else ".")
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"]).rstrip(".")
        message += "" if message.endswith("?") else "."
    elif problem["type"] == "model_type":
        message = f"should be a table, not {problem['input']!r}."
    else:
        message = f"{problem['msg'].removeprefix('Input ')}; it is {problem['input']!r}."
    return f"`{key}`: {message}" if key else message


def _suggestion(key: str, section: type[Section]) -> str:
    """Suggest what was meant by an unknown key.

    It looks in other sections too, since a key below the wrong heading is the usual slip in TOML.
    """
    everywhere = dict.fromkeys(Settings.model_fields, "at the top, before any [section]")
    for heading, field in Settings.model_fields.items():
        everywhere |= dict.fromkeys(getattr(field.annotation, "model_fields", ()), f"under [{heading}]")
    if key in everywhere:
        return f"it belongs {everywhere[key]}"
    (nearest,) = difflib.get_close_matches(key.lower(), section.model_fields, n=1, cutoff=0)
    return f"did you mean `{nearest}`?"
