"""Gives the daemon a method for each stage of an experiment that needs an agent."""

import functools
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ratchet.agents.base import AgentContext, Task
from ratchet.agents.choice import Choice
from ratchet.agents.tuner import Measuring, Tuner, added_constants
from ratchet.config import Settings
from ratchet.errors import Exhausted
from ratchet.records import Brief, Failure, MemoryVersion, Plan, Proposal, Review, Route
from ratchet.team import adversaries, answers, making, memory, panel, repairing, roles, router
from ratchet.team.briefing import diff_section
from ratchet.team.runner import RoleRunner, StepAllowance, TeamSetup, turn_record
from ratchet.team.switches import switches

TUNER_PAUSE = 25  # after the tuner had nothing to try, it is skipped for this many experiments
NEW_CONSTANTS = 20  # the most that are remembered of one change
MODEL_ROUTES = (Route.STRONG, Route.CHEAP, Route.PANEL)


class Team:
    """Routes, plans, makes, repairs and reviews the changes of a run.

    Its methods are synchronous, and are safe to call for several experiments at once.
    """

    def __init__(self, settings: Settings, choice: Choice, root: Path) -> None:
        self._enabled = switches(settings.team, choice)
        agent_limit = threading.Semaphore(settings.team.max_agents)
        configured_roles, has_shell = roles.configured_roles(settings, root), choice.kind == "command"
        self._setup = TeamSetup(
            settings, root, choice.agent, configured_roles, self._enabled, agent_limit, has_shell
        )
        self._choice = choice
        self._review_wanted_but_no_model = choice.kind == "tuner" and settings.team.adversaries is not False
        self._tuner = choice.agent if choice.kind == "tuner" else Tuner(Measuring.of(settings))
        self._tuner_paused_until = 0
        # A keep's new constants, if the tuner found nothing to try for any of them.
        self._exhausted_constants: tuple[str, ...] = ()
        self._allowance = functools.lru_cache(4096)(
            lambda _experiment: StepAllowance(settings.team.max_steps)
        )
        self.has_memory = self._enabled.memory

    def prompts_changed(self) -> bool:
        """Return whether one of the user's prompt files has changed since it was read."""
        return roles.configured_roles(self._setup.settings, self._setup.root) != self._setup.roles

    def choose_route(self, brief: Brief) -> Route:
        """Choose who proposes this experiment: the strong model, the cheap model, the tuner or the panel."""
        if self._choice.kind == "tuner":
            return Route.TUNER
        if brief.suggestion:
            return Route.STRONG
        if self._new_constants_to_tune(brief):
            return Route.TUNER
        if self._enabled.panel and router.on_plateau(brief, self._setup.settings.team.plateau):
            return Route.PANEL
        routes = [Route.STRONG]
        if self._enabled.tuner and brief.experiment >= self._tuner_paused_until:
            routes.append(Route.TUNER)
        # A planner, or a proposer with a model of its own, would make the cheap route the strong one again.
        model_is_fixed = self._enabled.planner or self._setup.roles[roles.PROPOSER.name].model
        if self._choice.has_cheap and not model_is_fixed:
            routes.append(Route.CHEAP)
        return router.choose(brief, routes) if self._enabled.router else Route.STRONG

    def needs_plan(self, route: Route) -> bool:
        """Return whether an experiment on this route needs `plan` before `propose`."""
        return route is Route.PANEL or (self._enabled.planner and route in MODEL_ROUTES)

    def plan(self, brief: Brief, route: Route, context: AgentContext) -> Plan:
        """Have the panel or the planner write a plan. If they fail, the plan's `objection` says why."""
        with self._runner(brief, context) as runner:
            plan = panel.choose_plan(runner) if route is Route.PANEL else making.make_plan(runner)
        return plan or Plan("(no plan was made)", objection="the planner gave no usable answer")

    def propose(
        self, brief: Brief, route: Route, plan: Plan | None, context: AgentContext
    ) -> tuple[Proposal, ...]:
        """Produce the experiment's proposals: one, or up to `team.best_of` independent attempts.

        If the tuner has nothing left to try, the strong model proposes in its place. When the tuner is the
        only agent, this raises Exhausted instead.
        """
        if plan and plan.objection:
            return (Proposal(plan.hypothesis, (), route, objection=plan.objection, stalled=True),)
        if route is Route.TUNER or self._choice.kind == "tuner":
            only = self._new_constants_to_tune(brief)
            try:
                return (self._tune(brief, context, {"only": only}),)
            except Exhausted:
                if self._choice.kind == "tuner":
                    raise
                if only:
                    self._exhausted_constants = only
                else:
                    self._tuner_paused_until = brief.experiment + TUNER_PAUSE
                route = Route.STRONG
        with self._runner(brief, context) as runner:
            return tuple(map(self._with_new_constants, making.make_proposals(runner, route, plan)))

    def can_repair(self, proposal: Proposal) -> bool:
        """Return whether a failure of this proposal is sent to a model for repair."""
        return self._enabled.repair and proposal.route in MODEL_ROUTES

    def repair(
        self, brief: Brief, proposal: Proposal, failures: Sequence[Failure], context: AgentContext
    ) -> Proposal | None:
        """Return a repaired proposal, or None to give up. `failures` holds all so far, oldest first."""
        if not self.can_repair(proposal):
            return None
        with self._runner(brief, context) as runner:
            return repairing.repair(runner, proposal, failures)

    def redo(self, brief: Brief, proposal: Proposal, context: AgentContext) -> Proposal:
        """Make the same hypothesis again on the new best, after its change conflicted with a later keep."""
        if proposal.route in MODEL_ROUTES and self._choice.kind != "tuner":
            with self._runner(brief, context) as runner:
                revise = making.reviser_for(runner, roles.PROPOSER, proposal)
                redone = revise(
                    (), f"{diff_section(proposal.change)}\n\n{roles.built_in_prompt('on-conflict')}"
                )
                return making.run_checker(runner, redone, revise)
        rejected = replace(proposal, change=(), objection="the change no longer fits the best")
        try:
            return self._tune(brief, context, proposal.tuner_data) if proposal.made_by_tuner else rejected
        except Exhausted:
            return rejected

    def needs_review(self, proposal: Proposal) -> bool:
        """Return whether this proposal goes through `review` before it is kept."""
        return (
            self._enabled.adversaries or self._review_wanted_but_no_model
        ) and proposal.route in MODEL_ROUTES

    def review(self, brief: Brief, proposal: Proposal, evidence: str, context: AgentContext) -> Review:
        """Review a proposal that measured better, for cheating and for what it may break.

        If the run's agent is now the tuner, nobody can review a model's earlier work, and that is noted as a risk.
        """
        if not self.needs_review(proposal):
            return Review()
        if self._review_wanted_but_no_model:
            return Review(risks=(adversaries.NO_SCEPTIC,))
        with self._runner(brief, context) as runner:
            return adversaries.review(runner, proposal, evidence)

    def rewrite_memory(
        self, brief: Brief, versions: Sequence[MemoryVersion], context: AgentContext
    ) -> str | None:
        """Return a rewritten memory for the run, or None if memory is off or the model gave no usable answer."""
        if not self.has_memory:
            return None
        brief = replace(brief, memory=versions[-1].text) if versions else brief
        with RoleRunner(
            self._setup, brief, context, StepAllowance(self._setup.settings.team.max_steps)
        ) as runner:
            return memory.rewrite(runner, versions)

    def _new_constants_to_tune(self, brief: Brief) -> tuple[str, ...]:
        """Return the constants of a model's keep that the tuner is to go over now, if there are any."""
        keys = router.new_constants_to_tune(brief) if self._enabled.router and self._enabled.tuner else ()
        return () if keys == self._exhausted_constants else keys

    def _with_new_constants(self, proposal: Proposal) -> Proposal:
        """Note in a model's proposal which constants it adds, so that the tuner tries them if it is kept."""
        keys = added_constants(proposal.change)[:NEW_CONSTANTS] if self._enabled.tuner else []
        return replace(proposal, tuner_data={"new": keys}) if keys else proposal

    def _runner(self, brief: Brief, context: AgentContext) -> RoleRunner:
        """Make a runner for an experiment. All runners of one experiment share its allowance of steps."""
        return RoleRunner(self._setup, brief, context, self._allowance(brief.experiment))

    def _tune(self, brief: Brief, context: AgentContext, tuner_data: Mapping[str, Any]) -> Proposal:
        """Have the tuner propose a change. `Task.tuner_data` says what it may be asked for."""
        task, began = Task("tuner", brief, tuner_data=tuner_data), time.monotonic()
        with context.workspace() as workspace:
            reply = self._tuner.work(task, workspace, context)
            change = workspace.final_change()
        context.record(replace(turn_record(task, reply, time.monotonic() - began), decisive=bool(change)))
        return Proposal(answers.hypothesis(reply.text), change, Route.TUNER, reply.tuner_data)
