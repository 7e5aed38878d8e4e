"""Runs one role's turn in a fresh workspace and context, within the limits, and records it.

Every pattern of the team calls its models through `RoleRunner`.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from ratchet.agents.base import Agent, AgentContext, Reply, Task
from ratchet.config import Settings
from ratchet.records import Brief, Change, Event, Failure, Turn
from ratchet.team import answers
from ratchet.team.answers import A
from ratchet.team.briefing import Briefing
from ratchet.team.markdown import data_section
from ratchet.team.roles import Paths, Role
from ratchet.team.switches import Switches
from ratchet.text import one_line

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class TeamSetup:
    """Holds what all experiments share."""

    settings: Settings
    root: Path
    agent: Agent
    roles: Mapping[str, Role[Any]]
    enabled: Switches
    agent_limit: threading.Semaphore
    has_shell: bool  # the agent is a command


class StepAllowance:
    """Counts the steps that an experiment has left. A role takes its steps first and returns the unused."""

    def __init__(self, steps: int) -> None:
        self._left = steps
        self._lock = threading.Lock()

    @property
    def spent(self) -> bool:
        return self._left <= 0

    def take(self, steps: int) -> int:
        """Take up to `steps` steps, and return how many were granted."""
        with self._lock:
            taken = max(0, min(steps, self._left))
            self._left -= taken
            return taken

    def give_back(self, steps: int) -> None:
        with self._lock:
            self._left += steps


@dataclass
class TurnResult(Generic[A]):
    """Holds a finished turn, with the change and the parsed answer that it produced."""

    turn: Turn
    change: Change
    stalled: bool = False
    answer: A | None = None

    @property
    def early_end_note(self) -> str:
        """Return why the turn ended early, in brackets for a message, or "" if it ended normally."""
        return "" if self.turn.ended == "done" else f" ({self.turn.ended})"

    @property
    def was_asked(self) -> bool:
        """Check whether the agent got its prompt. It does not if the experiment has no steps left."""
        return bool(self.turn.prompt)

    def explain_no_change(self) -> str:
        """Say how a turn that made no edits ended, which tools failed and what the agent said."""
        turn = self.turn
        failed = dict.fromkeys(
            f"{use.name} ({one_line(use.result, 100)})" for use in turn.tools if use.failed
        )
        parts = [] if turn.ended == "done" else [f"the turn ended early: {turn.ended}"]
        if failed:
            parts.append(f"these tools failed: {', '.join(list(failed)[:3])}")
        parts.append(f"it said: {one_line(turn.answer, 200)}" if turn.answer.strip() else "it said nothing")
        return "; ".join(parts)

    def mark_decisive(self, decisive: bool = True) -> None:
        """Record whether the turn changed what became of the experiment. Only its caller knows that."""
        self.turn = replace(self.turn, decisive=decisive)

    def set_disagreement(self, disagreement: str | None) -> None:
        """Record the turn's objection to another role's work."""
        self.turn = replace(self.turn, disagreement=disagreement)


@dataclass(frozen=True)
class Vote(Generic[A]):
    """Holds the turns that gave the majority's answer to a question."""

    majority: Sequence[TurnResult[A]]  # empty when no answer won a majority

    @property
    def answer(self) -> A | None:
        return self.majority[0].answer if self.majority else None

    def mark_decisive(self, decisive: bool = True) -> None:
        for result in self.majority:
            result.mark_decisive(decisive)


def in_parallel(action: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Call `action` on every item in parallel, and return the results in order.

    A thread that waits here does not count as an agent, so the limit on agents cannot deadlock.
    """
    items = list(items)
    if len(items) < 2:
        return [action(item) for item in items]
    with ThreadPoolExecutor(min(len(items), 16), "role") as pool:
        return list(pool.map(action, items))


@dataclass(frozen=True)
class RoleRunner:
    """Runs roles for one experiment. Use it in a `with` block, whose end records their turns."""

    setup: TeamSetup
    brief: Brief
    context: AgentContext
    allowance: StepAllowance
    _results: list[TurnResult[Any]] = field(default_factory=list)

    def __enter__(self) -> "RoleRunner":
        return self

    def __exit__(self, *_: object) -> None:
        """Record the turns. That comes last because only then is it known which were decisive."""
        for result in self._results:
            self.context.record(result.turn)

    def edit(self, role: Role[A], *sections: str, start: Change = (), cheap: bool = False) -> TurnResult[A]:
        """Run a role whose edits are its answer.

        `sections` are added to its prompt, and `start` is applied to its workspace before it begins.
        """
        result: TurnResult[A] = self._run_role(
            replace(self.setup.roles[role.name], cheap=cheap), sections, start
        )
        result.mark_decisive(result.change != start)
        return result

    def ask(self, role: Role[A], *sections: str, start: Change = (), paths: Paths = None) -> TurnResult[A]:
        """Run a role that has a typed answer.

        After an unusable answer it is asked once more, in one step and without tools. A reviewer starts afresh
        instead, since without what it had read it would judge blindly.
        """
        role = replace(self.setup.roles[role.name], paths=paths)
        result = self._run_role(role, sections, start)
        unfinished_edit = "edit" in role.tools and result.turn.ended != "done"
        if result.answer is None and result.was_asked and role.retry_unusable and not unfinished_edit:
            last_reply = data_section(
                "Your last reply, which had no usable answer", result.turn.answer[-4000:] or "(nothing)"
            )
            again = role if role.reviews else replace(role, tools=frozenset(), steps=1)
            result = self._run_role(again, (*sections, last_reply), result.change)
        if result.answer is None:
            self.record_event("team", f"The {role.name} gave no usable answer{result.early_end_note}.")
        return result

    def vote(self, role: Role[A], *sections: str, start: Change = ()) -> Vote[A]:
        """Ask a role the same question `team.votes` times, and return the majority.

        A majority is more than half of all who were asked, including those who gave no answer.
        """
        votes = self.setup.settings.team.votes
        results = in_parallel(lambda _: self.ask(role, *sections, start=start), range(votes))
        ballots = [(result.answer.ballot, result) for result in results if result.answer]
        sides = ([result for other, result in ballots if other == ballot] for ballot, _ in ballots)
        return Vote(next((side for side in sides if 2 * len(side) > votes), []))

    def checks(self, change: Change) -> Failure | None:
        """Run the build and the checks on a change. Return the failure, or None if they pass."""
        with self.context.workspace(change) as workspace:
            return self.context.retry(lambda: workspace.run_step("checks"))

    def record_event(self, kind: str, message: str) -> None:
        """Record an event for the user."""
        self.context.record(Event(kind, message))

    def _run_role(self, role: Role[A], sections: Sequence[str], start: Change) -> TurnResult[A]:
        """Run a role within the limits on agents and on steps, and parse its answer."""
        with self._within_agent_limit():
            steps = self.allowance.take(role.steps or self.setup.settings.guards.steps)
            if not steps:
                ended = f"the experiment has used its {self.setup.settings.team.max_steps} steps"
                self.record_event("guard", f"The {role.name} was not asked: {ended} (team.max_steps).")
                return TurnResult(Turn(role.name, "", "", "", ended, 0, 0.0, 0.0), start)
            used = 0  # a turn that an outage breaks off is made again, and must not use up the steps
            try:
                result = self._call_agent(role, sections, start, steps)
                used = max(result.turn.steps, 1)
            finally:
                self.allowance.give_back(steps - used)
        if role.answer and result.turn.ended == "done":
            result.answer = answers.read(role.answer, result.turn.answer)
            result.set_disagreement(result.answer.disagreement if result.answer else None)
        self._results.append(result)
        return result

    def _call_agent(self, role: Role[A], sections: Sequence[str], start: Change, steps: int) -> TurnResult[A]:
        """Build the role's prompt, and have the agent work on it in a fresh workspace."""
        settings, brief = self.setup.settings, _without_notes(self.brief) if role.reviews else self.brief
        record = self.context.record_folder if role.tools and not role.reviews else None
        profile = self.context.profile if "profile" in role.tools else None
        with self.context.workspace(start) as workspace:
            system, prompt = role.render(
                Briefing(
                    settings,
                    self.setup.root,
                    brief,
                    workspace,
                    start,
                    record_path=record.path if record else None,
                    has_shell=self.setup.has_shell,
                    may_build_on_attempts="start_from" in role.tools,
                    may_profile=profile is not None,
                )
            )
            limit = f"You have at most {steps} steps, and the last must be your reply." if role.tools else ""
            prompt = "\n\n".join(filter(None, (prompt, *sections, limit, role.answer_instruction())))
            task = Task(
                role.name,
                brief,
                system,
                prompt,
                role.tools if profile else role.tools - {"profile"},
                role.paths,
                role.cheap,
                role.model,
                steps,
                settings.guards.time,
                record=record,
                profile=profile,
            )
            began = time.monotonic()
            reply = self.setup.agent.work(task, workspace, self.context)
            turn = turn_record(task, reply, time.monotonic() - began)
            return TurnResult(
                turn, workspace.final_change() if "edit" in role.tools else start, reply.stalled
            )

    @contextmanager
    def _within_agent_limit(self) -> Iterator[None]:
        """Wait until fewer than `team.max_agents` agents are working, and count as one of them."""
        while not self.setup.agent_limit.acquire(timeout=0.1):
            self.context.cancel.check()
        try:
            self.context.cancel.check()
            yield
        finally:
            self.setup.agent_limit.release()


def _without_notes(brief: Brief) -> Brief:
    keeps, recent = (tuple(replace(one, note="") for one in some) for some in (brief.applied, brief.recent))
    return replace(brief, applied=keeps, recent=recent)


def turn_record(task: Task, reply: Reply, seconds: float) -> Turn:
    """Build the record of a turn from its task and the agent's reply."""
    prompt = f"{task.system}\n\n{task.prompt}".strip()
    return Turn(
        task.role, reply.model, prompt, reply.text, reply.ended, reply.steps, seconds, reply.usd, reply.tools
    )
