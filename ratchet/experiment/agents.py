"""Calls the team for an experiment, and gives its agents their workspaces, their money and a way to report."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, TypeVar

from ratchet.agents.base import AgentContext, Record, Workspace
from ratchet.cancel import Cancel
from ratchet.changes import Tree, rebase_or_replace
from ratchet.config import Settings
from ratchet.experiment.briefs import Briefs, Instructions
from ratchet.records import Brief, Call, Change, Event, Turn
from ratchet.services.activity import Activity
from ratchet.services.branch import Version
from ratchet.services.budget import Budget
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.services.pool import CurrentPool
from ratchet.services.workspaces import WorkspaceRequest
from ratchet.store import Store
from ratchet.store.rows import CallRow, TurnRow
from ratchet.team import Team
from ratchet.text import plain

T = TypeVar("T")

_TURN_TEXT = 200_000


@dataclass(frozen=True)
class Agents:
    """Runs the team's methods for an experiment: with a brief and a context, timed, and again after an outage."""

    instructions: Current[Instructions]
    briefs: Briefs
    settings: Current[Settings]
    pool: CurrentPool
    budget: Budget
    store: Store
    journal: Journal

    @property
    def team(self) -> Team:
        return self.instructions.value.team

    def context(self, activity: Activity, parent: Version) -> AgentContext:
        return _Context(self, activity, parent)

    def call(
        self,
        activity: Activity,
        parent: Version,
        work: Callable[[Brief, AgentContext], T],
        brief: Brief | None = None,
    ) -> T:
        """Run `work`, whose agents edit copies of `parent`. Without a `brief`, a new one is made after each outage."""
        context = self.context(activity, parent)
        with activity.timed():
            return activity.retry(lambda: work(brief or self.briefs.brief(activity.experiment), context))


@dataclass(frozen=True)
class _Context:
    """What agents may use of the daemon. `agents.base.AgentContext` says what each method does."""

    agents: Agents
    activity: Activity
    parent: Version

    @property
    def cancel(self) -> Cancel:
        return self.activity.cancel

    @property
    def record_folder(self) -> Record:
        return self.agents.briefs.record

    @property
    def profile(self) -> Callable[[Change], str] | None:
        profiler = self.agents.briefs.profiler
        return (
            partial(profiler.profile_edit, self.activity, self.parent) if profiler.open_to_agents() else None
        )

    def change_of(self, experiment: int) -> Change:
        tree = Tree(self.parent.commit.files, self.agents.pool.value.repository.read)
        change = rebase_or_replace(self.record_folder.change(experiment), tree.read)[0]
        if paths := tree.without_room(change):
            notice = f"Experiment {experiment} conflicts in {paths[0]} with a later keep, so its change is left out."
            self.record(Event("warning", notice))
        return () if paths else change

    def workspace(self, start: Change = ()) -> AbstractContextManager[Workspace]:
        agents, with_git = self.agents, self.agents.instructions.value.choice.kind == "command"
        request = WorkspaceRequest(
            agents.settings.value,
            self.activity.experiment,
            self.parent.commit,
            self.cancel,
            self._spend,
            with_git,
        )
        return agents.pool.value.workspaces.lend(request, start)

    def retry(self, action: Callable[[], T]) -> T:
        return self.activity.retry(action)

    def show(self, detail: str) -> None:
        self.activity.show_detail(detail)

    def has_worked(self, command_digest: str) -> bool:
        return self.agents.store.command_has_worked(self.agents.journal.run.name, command_digest)

    def usd_left(self) -> float | None:
        return self.agents.budget.usd_left()

    def reserve(self, usd: float) -> AbstractContextManager[None]:
        return self.agents.budget.reserve(usd, self.cancel)

    def record(self, record: Call | Turn | Event) -> None:
        journal, store, experiment = self.agents.journal, self.agents.store, self.activity.experiment
        fields: dict[str, Any] = {"run": journal.run.name, "experiment": experiment, **asdict(record)}
        if isinstance(record, Call):
            store.add(CallRow(**fields), durable=False)
            self._spend(record.usd)
        elif isinstance(record, Turn):
            fields |= {name: plain(fields[name])[:_TURN_TEXT] for name in ("prompt", "answer")}
            fields["disagreement"] = record.disagreement and plain(record.disagreement)
            store.add(TurnRow(**fields), durable=False)
        elif record.kind == "question":
            journal.ask(experiment, record.message)
        else:
            journal.event(record.kind, record.message, experiment)

    def _spend(self, usd: float | None) -> None:
        if usd != 0:
            self.agents.journal.charge(self.activity.experiment, usd=usd)
