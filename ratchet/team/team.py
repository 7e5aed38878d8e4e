"""What the daemon asks of the team, and which pattern answers."""

import functools
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ratchet.agents.base import Task, Workshop
from ratchet.agents.choice import Choice
from ratchet.agents.tuner import Tuner
from ratchet.config import Settings
from ratchet.errors import Exhausted
from ratchet.records import Brief, Failure, MemoryVersion, Plan, Proposal, Route
from ratchet.team import adversaries, answers, making, memory, mending, panel, roles, router
from ratchet.team.briefing import shown
from ratchet.team.crew import Allowance, Crew, Staff, turn_of
from ratchet.team.switches import switches

TUNER_REST = 25  # experiments for which the router passes over a tuner that had nothing to try
MODELS = (Route.STRONG, Route.CHEAP, Route.PANEL)


class Team:
    """Synchronous, and safe to use for several experiments at once."""

    def __init__(self, settings: Settings, choice: Choice, root: Path) -> None:
        self._on = switches(settings.team, choice)
        seats = threading.Semaphore(settings.team.max_agents)
        self._staff = Staff(settings, root, choice.agent, roles.cast(settings, root), self._on, seats)
        self._choice = choice
        self._tuner = choice.agent if choice.kind == "tuner" else Tuner()
        self._tuner_rests_until = 0
        self._allowance = functools.lru_cache(4096)(lambda _experiment: Allowance(settings.team.max_steps))
        self.remembers = self._on.memory

    def outdated(self) -> bool:
        """Whether a prompt file of the user's has changed since it was read."""
        return roles.cast(self._staff.settings, self._staff.root) != self._staff.roles

    def route(self, brief: Brief) -> Route:
        if self._choice.kind == "tuner":
            return Route.TUNER
        if brief.suggestion:
            return Route.STRONG
        if self._on.panel and router.on_plateau(brief, self._staff.settings.team.plateau):
            return Route.PANEL
        routes = [Route.STRONG]
        routes += [Route.TUNER] * (self._on.tuner and brief.experiment >= self._tuner_rests_until)
        # A planner, or a proposer with a model of its own, would make the cheap route the strong one again.
        fixed = self._on.planner or self._staff.roles[roles.PROPOSER.name].model
        routes += [Route.CHEAP] * (self._choice.has_cheap and not fixed)
        return router.choose(brief, routes) if self._on.router else Route.STRONG

    def plans(self, route: Route) -> bool:
        return route is Route.PANEL or (self._on.planner and route in MODELS)

    def plan(self, brief: Brief, route: Route, shop: Workshop) -> Plan:
        with self._crew(brief, shop) as crew:
            plan = panel.convene(crew) if route is Route.PANEL else making.design(crew)
        return plan or Plan("(no plan was made)", objection="the planner gave no usable answer")

    def make(self, brief: Brief, route: Route, plan: Plan | None, shop: Workshop) -> tuple[Proposal, ...]:
        if plan and plan.objection:
            return (Proposal(plan.hypothesis, (), route, objection=plan.objection, stalled=True),)
        if route is Route.TUNER or self._choice.kind == "tuner":
            try:
                return (self._tune(brief, shop, {}),)
            except Exhausted:
                if self._choice.kind == "tuner":
                    raise
                self._tuner_rests_until, route = brief.experiment + TUNER_REST, Route.STRONG
        with self._crew(brief, shop) as crew:
            return making.attempts(crew, route, plan)

    def repairs(self, proposal: Proposal) -> bool:
        return self._on.repair and proposal.route in MODELS

    def repair(
        self, brief: Brief, proposal: Proposal, failures: Sequence[Failure], shop: Workshop
    ) -> Proposal | None:
        if not self.repairs(proposal):
            return None
        with self._crew(brief, shop) as crew:
            return mending.repair(crew, proposal, failures)

    def redo(self, brief: Brief, proposal: Proposal, shop: Workshop) -> Proposal:
        """The same hypothesis on a best that has moved."""
        if proposal.route in MODELS and self._choice.kind != "tuner":
            with self._crew(brief, shop) as crew:
                maker = making.remaker(crew, roles.PROPOSER, proposal)
                redone = maker((), f"{shown(proposal.change)}\n\n{roles.shipped('on-conflict')}")
                return making.checked(crew, redone, maker)
        lost = replace(proposal, change=(), objection="the change no longer fits the best")
        try:
            return self._tune(brief, shop, proposal.tuning) if proposal.tuning else lost
        except Exhausted:
            return lost

    def reviews(self, proposal: Proposal) -> bool:
        return self._on.adversaries and proposal.route in MODELS

    def review(self, brief: Brief, proposal: Proposal, evidence: str, shop: Workshop) -> str | None:
        """An objection to keeping it, or None."""
        if not self.reviews(proposal):
            return None
        with self._crew(brief, shop) as crew:
            return adversaries.objection(crew, proposal, evidence)

    def remember(self, brief: Brief, versions: Sequence[MemoryVersion], shop: Workshop) -> str | None:
        if not self.remembers:
            return None
        brief = replace(brief, memory=versions[-1].text) if versions else brief
        with Crew(self._staff, brief, shop, Allowance(self._staff.settings.team.max_steps)) as crew:
            return memory.rewrite(crew, versions)

    def _crew(self, brief: Brief, shop: Workshop) -> Crew:
        return Crew(self._staff, brief, shop, self._allowance(brief.experiment))

    def _tune(self, brief: Brief, shop: Workshop, tuning: Mapping[str, Any]) -> Proposal:
        task, began = Task("tuner", brief, tuning=tuning), time.monotonic()
        with shop.desk() as desk:
            reply = self._tuner.work(task, desk, shop)
            change = desk.hand_in()
        shop.record(replace(turn_of(task, reply, time.monotonic() - began), decisive=bool(change)))
        return Proposal(answers.hypothesis(reply.text), change, Route.TUNER, reply.tuning)
