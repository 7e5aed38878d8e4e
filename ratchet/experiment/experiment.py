"""One experiment, read from top to bottom: propose, commit, measure, review, and keep or discard."""

from collections.abc import Callable
from dataclasses import dataclass

from ratchet.cancel import Cancel
from ratchet.experiment.best_of import DraftChooser
from ratchet.experiment.commit import Committer
from ratchet.experiment.propose import Proposer
from ratchet.experiment.queue import QueueItem
from ratchet.experiment.results import (
    Candidate,
    Conflicted,
    Draft,
    DraftResult,
    Failed,
    Measured,
    NeedsApproval,
    Settled,
    Verdict,
)
from ratchet.experiment.review import Reviewer
from ratchet.experiment.trial import Trials
from ratchet.experiment.tuning import IdeaTuner
from ratchet.records import Failure, Outcome, Route
from ratchet.services.activity import Activities, Activity
from ratchet.services.journal import Journal

_MAX_REDOS = 5


@dataclass(frozen=True)
class Stages:
    """The services that do an experiment's work, in the order of their use. All experiments share them."""

    proposer: Proposer
    chooser: DraftChooser  # only with `team.best_of`: measures several drafts, and picks one
    idea_tuner: IdeaTuner  # only if the agent asks: measures other values for the draft's constants
    committer: Committer
    trials: Trials
    reviewer: Reviewer


class Experiment:
    """Takes one item of the queue to its outcome. `run` blocks, so the loop gives each a thread."""

    def __init__(
        self,
        item: QueueItem,
        stages: Stages,
        journal: Journal,
        activities: Activities,
        wake_loop: Callable[[], None],
    ) -> None:
        self.id, self.cancel = item.id, Cancel(activities.control.stop_now)
        self.proposing = True  # it has no change yet
        self.moved_head = False  # it is kept or promising
        self.may_repair = True  # the loop turns this off when the run is ending
        self._item, self._stages, self._journal = item, stages, journal
        self._activities, self._wake_loop = activities, wake_loop
        self._activity: Activity | None = None
        self._failures: list[Failure] = []
        self._redos = 0

    @property
    def held_up(self) -> bool:
        """Check whether it is waiting for something outside, such as the end of an outage."""
        return self._activity is not None and self._activity.held_up

    @property
    def trial_has_begun(self) -> bool:
        """Check whether the trial of its present draft has begun."""
        return self._activity is not None and self._activity.trial_has_begun

    def run(self) -> None:
        """Try the change, and any repair or redo of it, until the experiment is finished or parked.

        Raises Cancelled, Blocked or Exhausted when the run cannot go on. The loop then deals with the row.
        """
        with self._activities.start(self.id, self.cancel) as activity:
            self._activity = activity
            activity.urgent = self._journal.row(self.id).route == Route.PERSON
            draft = self._propose(activity)
            result = draft if isinstance(draft, NeedsApproval) else self._try_draft(activity, draft)
            while revised := self._redo_or_repair(activity, result):
                result = self._try_draft(activity, revised)
            self._finish_or_park(result)

    def _propose(self, activity: Activity) -> Draft | NeedsApproval:
        """Get the experiment's first change. Of several drafts, the one that measures best is taken."""
        drafts = self._stages.proposer.propose(activity, self._item)
        self.proposing = False
        self._wake_loop()
        if isinstance(drafts, NeedsApproval):
            return drafts
        return self._stages.idea_tuner.tune(activity, self._stages.chooser.choose(activity, drafts))

    def _try_draft(self, activity: Activity, draft: Draft) -> DraftResult:
        """Take one draft as far as it gets: commit and gates, trial, review, and into the head or onto the branch."""
        stages = self._stages
        candidate = stages.committer.commit_and_gate(activity, draft)
        if not isinstance(candidate, Candidate):
            return candidate
        if draft.needs_approval:  # only now, since nobody need approve what the gates refuse
            return NeedsApproval(draft.assumptions, draft.proposal.doubts)

        needs_review = stages.reviewer.needs_review(candidate)
        with stages.trials.open(activity):
            result = stages.trials.run(activity, candidate, review_follows=needs_review)
            if needs_review and isinstance(result, Measured):
                result = stages.reviewer.review(activity, result)
            return stages.trials.settle(activity, result) if isinstance(result, Measured) else result

    def _redo_or_repair(self, activity: Activity, result: DraftResult) -> Draft | None:
        """Have a change redone after a conflict, or repaired after a failure. Returns None if it stays as it is."""
        proposer = self._stages.proposer
        activity.trial_has_begun = False
        if isinstance(result, Conflicted) and self._redos < _MAX_REDOS:
            self._redos += 1
            return proposer.redo(activity, result.candidate)
        if isinstance(result, Failed) and not result.failure.final and result.candidate and self.may_repair:
            self._failures.append(result.failure)
            return proposer.repair(activity, result.candidate, self._failures)
        return None

    def _finish_or_park(self, result: DraftResult) -> None:
        """Write the experiment's outcome, or park it until a person answers."""
        journal, id = self._journal, self.id
        match result:
            case Settled():
                self.moved_head = True
            case Measured():
                outcome = Outcome.REJECTED if result.verdict is Verdict.VETOED else Outcome.DISCARDED
                journal.finish(id, outcome, result.evidence, **result.row_fields())
            case Failed(failure, _, nothing_new):
                self._activities.control.raise_if_folder_lost()
                journal.finish(id, failure.outcome, failure.reason, nothing_new=nothing_new)
            case Conflicted():
                reason = (
                    f"the best moved {_MAX_REDOS} times while it was being redone, and conflicted each time"
                )
                journal.finish(id, Outcome.REJECTED, reason)
            case NeedsApproval(assumptions, questions):
                journal.park(id, f"waiting for `ratchet approve {id}`")
                row, details = journal.row(id), {"assumptions": [*assumptions], "questions": [*questions]}
                journal.ask(id, row.hypothesis, approval=True, commit=row.commit, **details)
