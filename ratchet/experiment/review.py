"""Has a model's change checked for cheating before it is kept or built on. The review holds no slot and no lock."""

from dataclasses import dataclass, replace

from ratchet.experiment.agents import Agents
from ratchet.experiment.results import Candidate, Measured, Verdict
from ratchet.services.activity import Activity
from ratchet.services.journal import Journal

UNREVIEWED = "unreviewed"  # a kind of warning in `status`
_UNREVIEWED_ADVICE = (
    "The latest gain could not be reviewed, and so was rejected. If that goes on, raise `team.max_steps`, "
    "set a stronger `team.roles.sceptic.model`, or set `team.adversaries = false`."
)


@dataclass(frozen=True)
class Reviewer:
    """Decides whether a candidate needs a review, and has the team make it."""

    agents: Agents
    journal: Journal

    def needs_review(self, candidate: Candidate) -> bool:
        """Check whether this candidate is reviewed if it looks better."""
        return self.agents.team.needs_review(candidate.proposal)

    def review(self, activity: Activity, result: Measured) -> Measured:
        """Have the team review a winner or a promising change, and return it, vetoed or as it was.

        The risks that the reviewers see are stored with the experiment.
        """
        if result.verdict not in (Verdict.WON, Verdict.PROMISING):
            return result
        self.journal.update(activity.experiment, reached_review=True, durable=True)
        activity.show("being reviewed")
        team, candidate = self.agents.team, result.candidate
        review = self.agents.call(
            activity,
            candidate.parent,
            lambda brief, context: team.review(brief, candidate.proposal, result.evidence, context),
        )
        self.journal.update(activity.experiment, risks=[*review.risks])
        self.journal.warn(UNREVIEWED, _UNREVIEWED_ADVICE if review.no_verdict else None, notify=True)
        return (
            replace(result, verdict=Verdict.VETOED, evidence=review.objection) if review.objection else result
        )
