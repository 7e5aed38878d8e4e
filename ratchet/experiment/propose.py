"""Gets an experiment its change: a first one, the same idea on a newer parent, or a repair."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from ratchet.config import Settings
from ratchet.errors import Exhausted
from ratchet.experiment.agents import Agents
from ratchet.experiment.queue import QueueItem
from ratchet.experiment.results import Candidate, Draft, NeedsApproval
from ratchet.experiment.submissions import Submissions
from ratchet.records import Brief, Failure, Plan, Route
from ratchet.search.head import Head
from ratchet.services.activity import Activity
from ratchet.services.branch import Version
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.text import one_line

_REDONE = "The change you approved no longer fitted the best; this is a new one."


@dataclass(frozen=True)
class Proposer:
    """Returns the drafts of an experiment, and asks the team for those that an agent has to make."""

    agents: Agents
    head: Head
    submissions: Submissions
    settings: Current[Settings]
    journal: Journal

    def propose(self, activity: Activity, item: QueueItem) -> list[Draft] | NeedsApproval:
        """Return the change that came with the item, or else the team's. With `team.best_of` there are several."""
        if item.proposal:
            return [Draft(item.proposal, item.parent)]
        if draft := activity.retry(lambda: self.submissions.draft(item.id, item.parent)):
            return [draft]
        began = time.monotonic()
        drafts = self._ask_team(activity, item.parent)
        # Measuring is free for as long as a proposal usually takes, since the slot would be idle.
        seconds, usual = (
            max(time.monotonic() - began - activity.seconds_waited, 0),
            self.journal.run.proposal_seconds,
        )
        self.journal.update_run(
            proposal_seconds=usual + (seconds - usual) * (0.3 if usual else 1), durable=False
        )
        return drafts

    def redo(self, activity: Activity, candidate: Candidate) -> Draft:
        """Make the same idea again on the present head, after its change conflicted with that."""
        id, team, parent = activity.experiment, self.agents.team, self.head.version
        brief = self._with_profile(activity, self.agents.briefs.brief(id))
        activity.show("being redone on the new best")
        redone = self.agents.call(
            activity, parent, lambda brief, context: team.redo(brief, candidate.proposal, context), brief
        )
        return Draft(redone, parent, self._changes_need_approval(id), (_REDONE,))

    def repair(self, activity: Activity, candidate: Candidate, failures: Sequence[Failure]) -> Draft | None:
        """Have the team mend a change that failed. Returns None if it will not, or cannot be paid for."""
        team, proposal = self.agents.team, candidate.proposal
        # A person who approved a change, and not a plan, has not seen what a repair would make of it.
        if self._changes_need_approval(activity.experiment) or not team.can_repair(proposal):
            return None
        activity.show("being repaired")
        try:
            repaired = self.agents.call(
                activity,
                candidate.parent,
                lambda brief, context: team.repair(brief, proposal, failures, context),
            )
        except Exhausted:
            return None
        return Draft(repaired, candidate.parent) if repaired else None

    def _ask_team(self, activity: Activity, parent: Version) -> list[Draft] | NeedsApproval:
        """Choose who proposes, have a plan made if that route needs one, and then have the change made."""
        team, row = self.agents.team, self.journal.row(activity.experiment)
        brief = self.agents.briefs.brief(row.id)
        route = Route(row.route or team.choose_route(brief))
        self.journal.update(row.id, route=route)
        brief = self._with_profile(activity, brief)
        plan = Plan(**row.plan) if row.plan else None
        if not plan and team.needs_plan(route):
            activity.show("planning")
            plan = self.agents.call(
                activity, parent, lambda brief, context: team.plan(brief, route, context), brief
            )
            self.journal.update(row.id, plan=asdict(plan), hypothesis=one_line(plan.hypothesis))
            if self.settings.value.team.approve and not plan.objection:
                return NeedsApproval(plan.assumptions, plan.questions)
        activity.show("proposing")
        proposals = self.agents.call(
            activity, parent, lambda brief, context: team.propose(brief, route, plan, context), brief
        )
        # Recorded before the next proposal may start, so that it is told what this one tries.
        first = proposals[0]
        self.journal.update(
            row.id,
            hypothesis=one_line(first.hypothesis),
            route=first.route,
            tuning=dict(first.tuner_data),  # the column's name for `tuner_data`
            stalled=first.stalled,
            note=first.note,
            builds_on=first.builds_on,
        )
        if self._changes_need_approval(row.id):
            return [Draft(first, parent, needs_approval=True)]
        return [Draft(proposal, parent) for proposal in proposals]

    def _with_profile(self, activity: Activity, brief: Brief) -> Brief:
        """Add the best's profile to a brief that lacks it, unless the run has no model to read it."""
        if brief.profile or self.agents.instructions.value.choice.kind == "tuner":
            return brief
        return replace(brief, profile=self.agents.briefs.profiler.profile_best(activity, self.head.best))

    def _changes_need_approval(self, experiment: int) -> bool:
        """Check whether a person wants to see each change. If there is a plan, they approve that instead."""
        return self.settings.value.team.approve and not self.journal.row(experiment).plan
