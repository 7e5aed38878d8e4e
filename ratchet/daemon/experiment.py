"""One experiment, from hypothesis to outcome."""

import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, TypeVar

from ratchet.changes import Conflict
from ratchet.daemon import bundles
from ratchet.daemon.candidate import Candidate, carry, commit, submit
from ratchet.daemon.measuring import Failed, measure
from ratchet.daemon.research import Research
from ratchet.daemon.trial import Finding, Trial
from ratchet.daemon.work import Work
from ratchet.errors import Exhausted, Outage
from ratchet.judge import Rule
from ratchet.records import Failure, Outcome, Plan, Proposal, Route
from ratchet.repo.files import remove
from ratchet.store import tables
from ratchet.text import number, one_line

T = TypeVar("T")

_REDOS = 5
_CHEAP_RATIO, _CHEAP_SECONDS = 20, 5.0  # proposing takes this much longer than measuring, and at least this long


class Parked(Exception):
    """The experiment waits in the database for a person's answer, and holds nothing meanwhile."""


class Experiment:
    def __init__(self, research: Research, row: tables.Experiment) -> None:
        self.row, self.work = row, Work(research.session, row)
        self.proposing, self.measured, self.stalled = True, False, False
        self._research, self._session, self._team = research, research.session, research.team
        self._began = self._proposed = time.monotonic()
        self._failures: list[Failure] = []
        self._redos = 0
        self._candidate: Candidate | None = None

    async def conduct(self) -> None:
        proposal: Proposal | None = await self._propose()
        while proposal:
            try:
                self._candidate = submit(self.work, proposal, self.work.parent)  # commit, gates
                finding = await self._prove()  # measure, judge
                if finding.better:
                    await self._keep(finding)
                else:
                    self._discard(finding)
                return
            except Conflict:
                proposal = await self._redo()
            except Failed as failed:
                proposal = await self._repair(failed.failure)

    def finish(self, outcome: Outcome, reason: str, **fields: Any) -> None:
        self._session.journal.finish(self.row, outcome, reason, **fields)
        if outcome is not Outcome.KEPT:
            remove(self._session.journal.folder.outputs(self.row.id))
            self._forget()

    # Proposing

    async def _propose(self) -> Proposal:
        row = self.row
        if row.commit:  # a change that a person has approved
            self.work.parent = self._research.kept_at(row.parent)
            change = self._session.repository.change(row.commit)
            proposals = (Proposal(row.hypothesis, change, Route(row.route or Route.STRONG), row.tuning),)
        elif row.parts:
            proposals = (bundles.proposal(self._session, row),)
        else:
            proposals = await self._make()
        self.proposing, self.stalled, self._proposed = False, proposals[0].stalled, time.monotonic()
        self._research.wake()
        return await self._choose(proposals) if len(proposals) > 1 else proposals[0]

    async def _make(self) -> tuple[Proposal, ...]:
        row, approve = self.row, self._session.settings.team.approve
        brief = self._research.brief(row)
        row.route = route = Route(row.route or self._team.route(brief))
        plan = Plan(**row.plan) if row.plan else await self._ask("proposing", self._team.plan, brief, route)
        if plan and not row.plan:
            row.plan, row.hypothesis = asdict(plan), one_line(plan.hypothesis)
            if approve and not plan.objection:
                self._park(plan.assumptions, plan.questions)
        proposals = await self._ask("proposing", self._team.make, brief, route, plan)
        if approve and not plan:
            with suppress(Failed):  # nobody need approve what the gates refuse
                submit(self.work, proposals[0], self.work.parent)
                self._park((), proposals[0].doubts)
            return proposals[:1]
        return proposals

    def _park(self, assumptions: tuple[str, ...], questions: tuple[str, ...]) -> None:
        self.row.outcome, self.row.reason = Outcome.WAITING, f"waiting for `ratchet approve {self.row.id}`"
        details = {"assumptions": list(assumptions), "questions": list(questions)}
        self._session.journal.ask(self.row.id, self.row.hypothesis, approval=True, **details)
        raise Parked

    async def _choose(self, proposals: tuple[Proposal, ...]) -> Proposal:
        """Best of N. The judge never sees these values, since the one that wins was picked for its luck."""
        values: dict[int, float] = {}
        self.work.doing("waiting for a slot", waiting=True)
        async with self._session.slots.lease(self.row.id) as (slot,):
            self.measured = True
            for index, proposal in enumerate(proposals):
                with suppress(Failed, Outage):
                    candidate = submit(self.work, proposal, self.work.parent)
                    self.work.doing(f"measuring attempt {index + 1} of {len(proposals)}")
                    values[index] = await measure(self.work, slot, candidate.own, "choice", checks=True)
        pick = min if self._session.settings.metric.goal == "minimize" else max
        return proposals[pick(values, key=values.__getitem__, default=0)]

    async def _ask(self, activity: str, method: Callable[..., T], *arguments: object) -> T:
        if self.row.reason != activity:
            self.work.doing(activity)
        began = time.monotonic()
        try:
            return await self.work.call(method, *arguments, self.work)
        finally:
            self.row.seconds += time.monotonic() - began

    # Judging

    async def _prove(self) -> Finding:
        """If it is better, it returns holding the summit, and the candidate's parent is the best."""
        session, slots = self._session, self._session.slots
        self.work.doing("waiting for a slot", waiting=True)
        async with slots.lease(self.row.id) as leased:
            finding = await self._try(leased)
        while finding.better:
            slots.gains[self.row.id] = finding.gain.amount
            current = self.candidate.parent is session.line.best
            pair = len(slots.all) > 2 and session.evidence.alike([slot.name for slot in slots.all])
            self.work.doing("waiting for its turn to be kept", waiting=True)
            async with slots.lease(self.row.id, 0 if current else 1 + pair, summit=True) as leased:
                if leased:
                    finding = await self._try(leased)
                if self.candidate.parent is session.line.best:
                    break
        return finding

    async def _try(self, slots: list[Slot]) -> Finding:
        self._candidate, self.measured = carry(self.work, self.candidate), True
        self.work.doing("measuring" + f" on slot {slots[0].name}" * (len(self._session.slots.all) > 1))
        began = time.monotonic()
        try:
            return await Trial(self.work, self._research.streaks, self.candidate, slots, self._rule()).hold()
        finally:
            self.row.seconds += time.monotonic() - began

    def _rule(self) -> Rule:
        metric, budget = self._session.settings.metric, self._session.budget
        cheap = self._proposed - self._began > max(_CHEAP_SECONDS, _CHEAP_RATIO * budget.evaluation_seconds)
        return Rule(metric.keep == "greedy", metric.min_gain, bool(self.row.parts), cheap and not budget.evaluation_usd)

    async def _keep(self, finding: Finding) -> None:
        session, candidate, row = self._session, self.candidate, self.row
        reason = evidence_for(finding, session.settings.metric)
        reviewed = bundles.as_reviewed(session, row, candidate.proposal)
        if self._team.reviews(reviewed):
            self.work.parent = candidate.parent
            objection = await self._ask("being reviewed", self._team.review, self._research.brief(row), reviewed, reason)
            if objection:
                return self.finish(Outcome.REJECTED, objection, **_numbers(finding))
        body = f"{session.run.metric} {number(finding.value)}: {reason}." + bundles.parts_text(session, row)
        made = commit(self.work, candidate.parent, candidate.proposal.change, body, *_trailers(finding))
        self.finish(Outcome.KEPT, reason, simplification=finding.simplification, **_numbers(finding))
        session.line.advance(row, made)
        remove(session.journal.folder.outputs(candidate.parent.experiment))
        return None

    def _discard(self, finding: Finding) -> None:
        near_miss = finding.near_miss and not self.row.parts
        reason = evidence_against(finding, self._session.settings.metric) + "; a near miss" * near_miss
        self.finish(Outcome.DISCARDED, reason, near_miss=near_miss, **_numbers(finding))

    # Going round again

    async def _redo(self) -> Proposal | None:
        self._session.slots.step_down(self.row.id)
        self._forget()
        self.work.parent, self._redos = self._session.line.best, self._redos + 1
        if self.row.parts:
            return bundles.proposal(self._session, self.row)
        if self._redos > _REDOS:
            return self.finish(Outcome.REJECTED, f"the best moved under it {_REDOS} times, and it conflicted each time")
        brief = self._research.brief(self.row)
        return await self._ask("being redone on the new best", self._team.redo, brief, self.candidate.proposal)

    async def _repair(self, failure: Failure) -> Proposal | None:
        self._session.slots.step_down(self.row.id)
        self._failures.append(failure)
        repaired = None
        if failure.repairable and not self._research.ending and not self._session.settings.team.approve:
            self._forget()
            self.work.parent, brief = self.candidate.parent, self._research.brief(self.row)
            with suppress(Exhausted):
                repaired = await self._ask("being repaired", self._team.repair, brief, self.candidate.proposal, self._failures)
        if repaired is None:
            self.finish(failure.outcome, failure.reason)
        return repaired
