"""Hands out the next experiment: a person's change, a parked one that may go on, or a new proposal.

A parked experiment is unfinished, but has no thread. It waits for approval, or was cut off in or after its review.
"""

from dataclasses import dataclass

from ratchet.experiment.briefs import Instructions
from ratchet.records import Outcome, Proposal, Route
from ratchet.repo.git import Repository
from ratchet.search.head import Head
from ratchet.services.branch import Branch, Version
from ratchet.services.budget import Budget
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, SubmissionRow

MAX_PARKED = 3  # more proposals than this would go stale before anyone reads them


@dataclass(frozen=True)
class QueueItem:
    """An experiment that is ready to start."""

    id: int
    parent: Version  # where its edits start
    proposal: Proposal | None = (
        None  # None if an agent has yet to make it, or it is a person's (see `Submissions`)
    )


@dataclass
class Queue:
    """Chooses the next experiment and adds its row. It reads all that it needs from the database each time."""

    store: Store
    journal: Journal
    repository: Repository
    branch: Branch
    head: Head
    budget: Budget
    instructions: Current[Instructions]

    def begin_submitted(self) -> QueueItem | None:
        """Begin the experiment for a person's change, if one waits. These go first, and do not count in the budget."""
        items = map(self.begin_submission, self.store.queued_submissions(self.journal.run.name))
        return next(filter(None, items), None)

    def begin_submission(self, submission: SubmissionRow) -> QueueItem | None:
        """Add the experiment for a person's change. To undo a promising change takes none: it is dropped at once."""
        if id := submission.undoes:
            self.head.drop(
                [id], ": ".join(filter(None, ("a person took it out", submission.note))), by_person=True
            )
            if (target := self.store.experiment(submission.run, id)) and target.outcome == Outcome.DROPPED:
                self.store.close_submission(submission, id)
                return None
        row = ExperimentRow(
            run=submission.run,
            id=self.store.last_experiment_id(submission.run) + 1,
            reason="being put on the best",
            route=Route.PERSON,
            **submission.model_dump(include={"hypothesis", "note", "retries", "undoes"}),
        )
        self.journal.begin(row, submission=submission)
        return QueueItem(row.id, self.branch.best)

    def begin_next(self, in_flight: set[int]) -> QueueItem | None:
        """Resume a parked experiment or begin a new one, and return it.

        Returns None if the budget is spent, too many are parked, or those in flight need the money that is left.
        """
        parked, left_to_start = self._parked(in_flight), self.journal.experiments_left_to_start()
        left_to_start_or_resume = left_to_start + len(parked)
        if left_to_start_or_resume > 0 and (row := next(filter(self._can_resume, parked), None)):
            return self._resume(row)
        if left_to_start <= 0 or (parked and len(parked) + len(in_flight) >= MAX_PARKED):
            return None
        if in_flight and self.budget.evaluations_paid_for() < len(in_flight) + 1:
            return None
        # The tuner cannot read suggestions, so they wait for an agent that can.
        run, instructions = self.journal.run.name, self.instructions.value
        queued = self.store.queued_suggestions(run) if instructions.choice.kind != "tuner" else []
        id = self.store.last_experiment_id(run) + 1
        row = ExperimentRow(run=run, id=id, method=instructions.method_digest, reason="proposing")
        self.journal.begin(row, queued[0].id if queued else None)
        return QueueItem(row.id, self.head.version)

    def finish_rejected(self, in_flight: set[int]) -> None:
        """Finish the parked experiments that a person has rejected."""
        for row in self._parked(in_flight):
            if (asked := self.store.latest_approval(row.run, row.id)) and asked.answer == "rejected":
                reason = ": ".join(filter(None, ("a person rejected it", asked.reply)))
                self.journal.finish(row.id, Outcome.REJECTED, reason)

    def _parked(self, in_flight: set[int]) -> list[ExperimentRow]:
        return [row for row in self.journal.unfinished() if row.id not in in_flight]

    def _can_resume(self, row: ExperimentRow) -> bool:
        """Check whether a person has approved a parked experiment, or it had reached its review when it was cut off."""
        asked = self.store.latest_approval(row.run, row.id)
        return asked.answer == "approved" if asked else row.reached_review

    def _resume(self, row: ExperimentRow) -> QueueItem:
        """Go on with a parked experiment's change, or have the change made from its approved plan."""
        # An approved plan is carried out again unless its change reached review. Before that, the row's commit may be
        # a draft that lost to another, or was refused.
        if not row.commit or (row.plan and not row.reached_review):
            return QueueItem(row.id, self.head.version)
        commit, parent, hypothesis = row.commit, row.parent, row.hypothesis
        # The row may have moved on to a redone change, which the person has not seen.
        if (asked := self.store.latest_approval(row.run, row.id)) and asked.commit:
            commit, hypothesis = asked.commit, asked.text
            parent = self.repository.text("rev-parse", f"{commit}^").strip()
        change, route = self.repository.change(commit), Route(row.route or Route.STRONG)
        proposal = Proposal(hypothesis, change, route, row.tuning, note=row.note, builds_on=row.builds_on)
        return QueueItem(row.id, self.branch.version_at(parent), proposal)
