"""Has a model's winning change checked for cheating before it is kept. The review holds no slot and no lock."""

from dataclasses import dataclass, replace

from ratchet.config import Settings
from ratchet.experiment.agents import Agents
from ratchet.experiment.bundles import Bundler
from ratchet.experiment.results import Candidate, Lost, Won
from ratchet.records import Proposal, Route
from ratchet.runtime.activity import Activity
from ratchet.runtime.current import Current
from ratchet.runtime.journal import Journal


@dataclass(frozen=True)
class Reviewer:
    agents: Agents
    bundler: Bundler
    journal: Journal
    settings: Current[Settings]

    def wants(self, candidate: Candidate) -> bool:
        """Check whether this candidate is reviewed if it wins."""
        return self.agents.team.needs_review(self._as_reviewed(candidate))

    def objection(self, activity: Activity, result: Won | Lost) -> str | None:
        """Have a winner reviewed, or a near miss with a suspiciously large gain, and return any objection to it.

        The risks that they see are stored with the experiment.
        """
        self.journal.update(activity.experiment, awaits_review=True, durable=True)
        activity.show("being reviewed")
        team, proposal = self.agents.team, self._as_reviewed(result.candidate)
        evidence = result.comparison.explain(self.settings.value.metric)
        review = self.agents.call(
            activity,
            result.candidate.parent,
            lambda brief, context: team.review(brief, proposal, evidence, context),
        )
        self.journal.update(activity.experiment, risks=[*review.risks])
        return review.objection

    def _as_reviewed(self, candidate: Candidate) -> Proposal:
        """Return the proposal, marked as a model's if it is a bundle with a model's change in it."""
        parts = self.bundler.parts_of(candidate.version.experiment)
        by_model = any(part.route != Route.TUNER for part in parts)
        return replace(candidate.proposal, route=Route.STRONG) if by_model else candidate.proposal
