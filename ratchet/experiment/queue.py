"""Hands out the next experiment: a person's change, a parked one that may go on, a bundle, or a new proposal.

A parked experiment is unfinished, but has no thread. It waits for approval, or was cut off in or after its review.
"""

from dataclasses import dataclass

from ratchet.experiment.briefs import Instructions
from ratchet.experiment.bundles import Bundle, Bundler
from ratchet.judge import ProofSchedule
from ratchet.records import Outcome, Proposal, Route
from ratchet.repo.git import Repository
from ratchet.services.branch import Branch, Version
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow, SubmissionRow

MAX_PARKED = 3  # more proposals than this would go stale before anyone reads them


@dataclass(frozen=True)
class QueueItem:
    """An experiment that is ready to start."""

    id: int
    parent: Version  # where its edits start: the best, or the best plus the unproven near misses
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
    bundler: Bundler
    instructions: Current[Instructions]

    def begin_submitted(self) -> QueueItem | None:
        """Begin the experiment for a person's change, if one waits. These go first, and do not count in the budget."""
        queued = self.store.queued_submissions(self.journal.run.name)
        return self.begin_submission(queued[0]) if queued else None

    def begin_submission(self, submission: SubmissionRow) -> QueueItem:
        """Add the experiment for a person's change."""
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

        Returns None if the budget is spent, too many are parked, or the run's final proof waits for those in flight.
        """
        parked, left_to_start = self._parked(in_flight), self.journal.experiments_left_to_start()
        left_to_start_or_resume = left_to_start + len(parked)
        if left_to_start_or_resume > 0 and (row := next(filter(self._can_resume, parked), None)):
            return self._resume(row)
        if left_to_start <= 0 or (parked and len(parked) + len(in_flight) >= MAX_PARKED):
            return None
        near_misses = self.bundler.near_misses
        schedule = near_misses.proof_schedule(in_flight=len(in_flight), no_later_bundle=left_to_start <= 1)
        if (
            schedule.next_proof_is_final
            and in_flight
            and not schedule.noise.exact
            and near_misses.proposals_start_from_guess
        ):
            return None  # the final proof waits, so that it takes in what the experiments in flight find
        return self._begin(schedule)

    def begin_last_bundle(self) -> QueueItem | None:
        """Begin a bundle of the waiting near misses, for a run that ends before its budget does."""
        schedule = self.bundler.near_misses.proof_schedule(no_later_bundle=True)
        bundle = self.bundler.build_if_due(self.branch, schedule)
        return self._begin_bundle(bundle) if bundle else None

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
            return QueueItem(row.id, self.bundler.near_misses.refresh_starting_point())
        commit, parent, hypothesis = row.commit, row.parent, row.hypothesis
        # The row may have moved on to a redone change, which the person has not seen.
        if (asked := self.store.latest_approval(row.run, row.id)) and asked.commit:
            commit, hypothesis = asked.commit, asked.text
            parent = self.repository.text("rev-parse", f"{commit}^").strip()
        change, route = self.repository.change(commit), Route(row.route or Route.STRONG)
        proposal = Proposal(hypothesis, change, route, row.tuning, note=row.note, builds_on=row.builds_on)
        return QueueItem(row.id, self.branch.version_at(parent), proposal)

    def _begin(self, schedule: ProofSchedule) -> QueueItem:
        """Add a new experiment: for the oldest suggestion, else for a bundle that is due, else for any idea."""
        # The tuner cannot read suggestions, so they wait for an agent that can.
        reads_suggestions = self.instructions.value.choice.kind != "tuner"
        queued = self.store.queued_suggestions(self.journal.run.name) if reads_suggestions else []
        if not queued and (bundle := self.bundler.build_if_due(self.branch, schedule)):
            return self._begin_bundle(bundle)
        parent, row = self.bundler.near_misses.refresh_starting_point(), self._new_row()
        self.journal.begin(row, queued[0].id if queued else None)
        return QueueItem(row.id, parent)

    def _begin_bundle(self, bundle: Bundle) -> QueueItem:
        self.journal.begin(row := self._new_row().changed(parts=bundle.parts, route=Route.BUNDLE))
        return QueueItem(row.id, bundle.parent, bundle.proposal)

    def _new_row(self) -> ExperimentRow:
        run, method = self.journal.run.name, self.instructions.value.method_digest
        return ExperimentRow(
            run=run, id=self.store.last_experiment_id(run) + 1, method=method, reason="proposing"
        )
