"""Has a model's winning change checked for cheating before it is kept. The review holds no slot and no lock."""

from dataclasses import dataclass, replace

from ratchet.config import Settings
from ratchet.experiment.agents import Agents
from ratchet.experiment.bundles import Bundler
from ratchet.experiment.results import Candidate, Discarded, TrialResult, Vetoed, Won
from ratchet.records import Proposal, Route
from ratchet.services.activity import Activity
from ratchet.services.current import Current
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
    bundler: Bundler
    journal: Journal
    settings: Current[Settings]

    def needs_review(self, candidate: Candidate) -> bool:
        """Check whether this candidate is reviewed if it wins."""
        return self.agents.team.needs_review(self._proposal_for_review(candidate))

    def review(self, activity: Activity, result: TrialResult | Vetoed) -> Vetoed | None:
        """Have the team review a winner, or a near miss with a suspiciously large gain. Returns its veto, if any.

        Any other result is not reviewed. The risks that the reviewers see are stored with the experiment.
        """
        if not isinstance(result, Won | Discarded):
            return None
        if isinstance(result, Discarded) and not result.is_suspicious_near_miss:
            return None
        self.journal.update(activity.experiment, reached_review=True, durable=True)
        activity.show("being reviewed")
        team, proposal = self.agents.team, self._proposal_for_review(result.candidate)
        evidence = result.explain(self.settings.value.metric)
        review = self.agents.call(
            activity,
            result.candidate.parent,
            lambda brief, context: team.review(brief, proposal, evidence, context),
        )
        self.journal.update(activity.experiment, risks=[*review.risks])
        self.journal.warn(UNREVIEWED, _UNREVIEWED_ADVICE if review.no_verdict else None, notify=True)
        if not review.objection:
            return None
        parts_stay_waiting = review.no_verdict and self.bundler.near_misses.proposals_start_from_guess
        return Vetoed(review.objection, result.comparison, parts_stay_waiting)

    def _proposal_for_review(self, candidate: Candidate) -> Proposal:
        """Return the proposal to show the team, which reviews only those that have a model's route.

        A bundle is given such a route if a model made any of its parts.
        """
        parts = self.bundler.parts_of(candidate.version.experiment)
        by_model = any(part.route not in (Route.TUNER, Route.PERSON) for part in parts)
        return replace(candidate.proposal, route=Route.STRONG) if by_model else candidate.proposal
