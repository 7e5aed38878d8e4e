"""Defines what an agent is given (a task, a workspace and a context) and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from ratchet.cancel import Cancel
from ratchet.records import Brief, Call, Change, Event, Failure, ToolUse, Turn

T = TypeVar("T")

Tool = Literal["view", "search", "edit", "build", "checks", "start_from", "profile"]


class Record(Protocol):
    """Gives an agent what the finished experiments did: as a read-only folder, and as changes to start from."""

    @property
    def path(self) -> Path: ...

    def change(self, experiment: int, run: str | None = None) -> Change:
        """Return an experiment's edits, which are empty if it has none that an agent may have."""


@dataclass(frozen=True)
class Task:
    """Describes one job for an agent. The agent remembers nothing of earlier tasks."""

    role: str
    brief: Brief
    system: str = ""  # the part that stays the same between experiments, and so can be cached
    prompt: str = ""
    tools: frozenset[Tool] = frozenset()
    paths: tuple[str, ...] | None = None  # narrows what may be edited to these files and folders
    cheap: bool = False  # whether to use `agent.cheap_model`
    model: str | None = None  # overrides both the strong and the cheap model
    steps: int = 16
    seconds: float = 1200.0
    # For the tuner. The key "set" has values that it is to set again, and "only" the constants that it may change.
    tuner_data: Mapping[str, Any] = field(default_factory=dict)
    record: Record | None = None  # a reviewer gets none
    profile: Callable[[Change], str] | None = None  # profiles a change, for the tool of that name


@dataclass(frozen=True)
class Reply:
    """Holds what an agent said at the end of its turn. Its edits are in the workspace."""

    text: str
    model: str
    ended: str = "done"  # else a few words on the guard or limit that ended the turn
    stalled: bool = False  # ended for repeating itself or for finding nothing new
    steps: int = 1
    usd: float | None = None
    tools: tuple[ToolUse, ...] = ()
    tuner_data: Mapping[str, Any] = field(default_factory=dict)  # only the tuner has any; see `Proposal`


@dataclass(frozen=True)
class Launch:
    """Describes a command agent's process. It is sandboxed like an evaluation, but may use the network."""

    command: str
    prompt: str  # becomes its standard input and the file $RATCHET_PROMPT
    seconds: float
    env: Mapping[str, str] = field(default_factory=dict)
    home: tuple[Path, ...] = ()  # its own files and folders, which it may read and write
    secrets: tuple[str, ...] = ()  # variables passed on beside those of `agent.secrets`
    readable: tuple[Path, ...] = ()  # folders that it may read although they are in the checkout
    read_only: bool = False  # it may not write in the workspace
    should_continue: Callable[[str], bool] | None = (
        None  # is given each line of its output, and stops it with False
    )


@dataclass(frozen=True)
class Exit:
    """Holds how a launched process ended and what it printed."""

    code: int
    timed_out: bool
    stdout: str  # capped, with the start and the end kept
    stderr: str
    retry_reason: str | None = None  # why the turn has to be made again, through no fault of the agent
    stopped: bool = False  # by `Launch.should_continue`


class Workspace(Protocol):
    """Gives an agent a private copy of the experiment's parent (the head), without the hidden files.

    Paths are relative, with slashes.
    """

    @property
    def path(self) -> Path: ...

    @property
    def home(self) -> Path:
        """Return a place beside the workspace, which no other agent or step can reach, for a CLI's own files."""

    @property
    def confined(self) -> bool:
        """Check whether `launch` confines its command."""

    def files(self) -> Sequence[str]:
        """Return the tracked files that the workspace started with."""

    def editable_files(self) -> Sequence[str]:
        """Return those of `files` that are inside `editable`."""

    def may_edit(self, path: str) -> bool: ...

    def change(self) -> Change:
        """Return how the files now differ from the experiment's parent."""

    def final_change(self) -> Change:
        """Return the change, and promise to write nothing more.

        That promise lets the workspace be reused without checking every file.
        """

    def reset(self) -> None:
        """Put the files back as they were when the workspace started."""

    def run_step(self, name: Literal["build", "checks"]) -> Failure | None:
        """Run the build or the checks on a copy of the current files, and return the failure if there is one.

        `checks` builds first. This may raise Outage.
        """

    def launch(self, launch: Launch) -> Exit:
        """Run a command in the workspace, which it sees as a git repository with one commit."""


class AgentContext(Protocol):
    """Gives the agents of one experiment what they need from the daemon. Any thread may use it."""

    @property
    def cancel(self) -> Cancel: ...

    @property
    def record_folder(self) -> Record: ...

    @property
    def profile(self) -> Callable[[Change], str] | None:
        """Return a function that profiles a change, or None if agents may not do that."""

    def change_of(self, experiment: int) -> Change:
        """Return a finished experiment's edits, made to the tree that workspaces start from."""

    def workspace(self, start: Change = ()) -> AbstractContextManager[Workspace]:
        """Open a fresh workspace with `start` applied. Its `change()` includes `start`."""

    def retry(self, action: Callable[[], T]) -> T:
        """Call `action` until it raises no Outage, waiting longer each time. A stop interrupts the wait."""

    def show(self, detail: str) -> None:
        """Say in `status` what the agent is doing now."""

    def has_worked(self, command_digest: str) -> bool:
        """Check whether a launch of the agent's command with this digest has succeeded in this run."""

    def usd_left(self) -> float | None:
        """Return the dollars that are neither spent nor reserved, or None if there is no limit."""

    def reserve(self, usd: float) -> AbstractContextManager[None]:
        """Set `usd` aside for a `with` block, or raise Exhausted if that much is not left.

        Put both the paid call and its `record` inside the block.
        """

    def record(self, record: Call | Turn | Event) -> None:
        """Store a model call, a turn or an event with the experiment."""


class Agent(Protocol):
    """Carries out tasks. ToolLoop, Command and Tuner implement it."""

    def work(self, task: Task, workspace: Workspace, context: AgentContext) -> Reply:
        """Do the task in the workspace, and return the final reply.

        This waits out outages itself. It may raise Blocked, Cancelled or Exhausted.
        """
