"""Holds the changes that looked better but are not proven yet, and the best guess that they add up to."""

import math
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from ratchet import changes
from ratchet.config import Settings
from ratchet.judge import MIN_CHEAP_PAIRS, ProofSchedule, affordable_pairs
from ratchet.judge.rule import MAX_PAIRS
from ratchet.records import COMPLETED, Change, Edit, File, Outcome
from ratchet.repo.git import Repository, versions_ref
from ratchet.services.activity import Activities
from ratchet.services.branch import Branch, Version
from ratchet.services.budget import Budget
from ratchet.services.current import Current
from ratchet.services.journal import Journal
from ratchet.services.ledger import Ledger
from ratchet.store import Store
from ratchet.store.rows import ExperimentRow

_RECENT = 3  # this many of the latest experiments show what the next will cost
_RESERVE_IN_EXPERIMENTS = (
    3  # the final proof starts when the money left would pay for fewer experiments than this
)


class NearMisses:
    """Keeps the list of near misses in the run's row, and makes the best guess: the best with their changes applied.

    Where evaluations are scarce, the search builds on that guess. The branch never moves to it without a proof.
    """

    def __init__(
        self,
        store: Store,
        journal: Journal,
        repository: Repository,
        branch: Branch,
        ledger: Ledger,
        budget: Budget,
        settings: Current[Settings],
        activities: Activities,
    ) -> None:
        self._activities = activities
        self._store, self._journal, self._repository, self._branch = store, journal, repository, branch
        self._ledger, self._budget, self._settings = ledger, budget, settings
        self._lock = threading.RLock()
        # A best, the near misses on top of it, and the guess that they make.
        self._cached_guess: tuple[Version, list[int], Version] | None = None

    def waiting(self) -> list[ExperimentRow]:
        """Return the near misses, in the order in which they were found."""
        return self._rows(self._journal.run.near_misses)

    @property
    def measuring_is_cheap(self) -> bool:
        """Check whether every candidate can be given several pairs. Otherwise evaluations are scarce."""
        return self._affordable_pairs() >= MIN_CHEAP_PAIRS

    def _affordable_pairs(self) -> int:
        budget = self._budget
        return affordable_pairs(
            budget.evaluation_seconds,
            budget.evaluation_usd,
            self._journal.run.proposal_seconds,
            budget.whole_seconds(),
        )

    @property
    def proposals_start_from_guess(self) -> bool:
        """Check whether proposals start from the guess.

        They start from the best instead where measuring is cheap, the metric is a time, or the rule is greedy.
        """
        return not (
            self.measuring_is_cheap
            or self._journal.run.timing
            or self._settings.value.metric.keep == "greedy"
        )

    def note_proposal_time(self, seconds: float) -> None:
        """Update the mean time of a proposal. Measuring is free for that long, since the slot would be idle."""
        mean = self._journal.run.proposal_seconds
        self._journal.update_run(
            proposal_seconds=mean + (seconds - mean) * (0.3 if mean else 1), durable=False
        )

    def proof_schedule(self, *, in_flight: int = 0, no_later_bundle: bool = False) -> ProofSchedule:
        """Gather the figures that decide when a proof is due, and by which rule a candidate is judged.

        `in_flight` experiments are yet to be paid for. For `no_later_bundle`, see `ProofSchedule`.
        """
        run, budget, noise = self._journal.run, self._budget, self._ledger.noise
        proves_each = not self.proposals_start_from_guess
        max_pairs = max(self._affordable_pairs(), 1) if proves_each else MAX_PAIRS
        # An exact metric needs no proofs, so the last three figures are placeholders, which saves the queries.
        if noise.exact and not run.near_misses:
            return ProofSchedule(
                proves_each,
                max_pairs,
                (),
                noise,
                experiments_since_proof=0,
                had_keep_or_bundle=True,
                evaluations_left=math.inf,
            )
        recent = self._store.experiments(run.name, *COMPLETED, last=_RECENT)
        usd = max((row.usd or 0.0 for row in recent), default=0.0)
        usd_left = budget.usd_left()
        if usd_left is not None and not budget.evaluation_usd:  # the agent is what uses the money up
            no_later_bundle = no_later_bundle or usd_left < (_RESERVE_IN_EXPERIMENTS + in_flight) * usd
        left = budget.evaluations_left(after_seconds=self._journal.run.proposal_seconds) - in_flight
        last_proof_at = self._store.last_keep_or_bundle_at(run.name)
        experiments_since_proof = sum(self._store.routes_since(run.name, last_proof_at).values())
        waiting, metric = self.waiting(), self._settings.value.metric
        return ProofSchedule(
            proves_each,
            max_pairs,
            [row.gain or 0.0 for row in waiting],
            noise,
            experiments_since_proof,
            had_keep_or_bundle=last_proof_at > 0,
            evaluations_left=left,
            no_later_bundle=no_later_bundle,
            # Bundling one alone adds nothing on a timing metric, where it has had all its pairs already.
            # Nor does it with `min_gain`, where it may be proven and still too small.
            may_bundle_one_alone=noise.sd > 0 and not (run.timing or metric.min_gain),
            guess_reaches_target=bool(run.guess and waiting)
            and metric.reaches_target(waiting[-1].value or 0.0),
        )

    def refresh_starting_point(self) -> Version:
        """Return the version that proposals start from and are compared with: the guess, or else the best.

        If the best has moved, the guess is committed anew on top of it, without the near misses that no longer fit.
        """
        with self._lock:
            best, ids = self._branch.best_and_near_misses()
            guess = self._guess(best, ids) if ids and self.proposals_start_from_guess else best
            before, tree = self._journal.run.guess, None if guess is best else guess.commit.tree
            if tree != before:
                self._journal.update_run(guess=tree, durable=False)
                self.forget_values(before)
            return guess

    def add(self, parent: Version, version: Version) -> None:
        """Add a near miss to those that wait. If it was made on the guess, its commit serves as the new guess."""
        with self._lock:
            # If the best moves meanwhile, the cached guess is out of date and is made again.
            best = self._branch.best
            commit_is_whole_guess = parent is self.refresh_starting_point() and (
                self.proposals_start_from_guess or not self._journal.run.near_misses
            )
            ids = self._journal.add_near_miss(version.experiment)
            if commit_is_whole_guess and (
                len(ids) == 1 or (self._cached_guess and self._cached_guess[1] == ids[:-1])
            ):
                self._cached_guess = (best, ids, version)
            self.refresh_starting_point()

    def drop(self, ids: Collection[int]) -> None:
        """Take these near misses out of those that wait, and so out of the guess."""
        self._journal.drop_near_misses(set(ids))

    def forget_values(self, tree: str | None, released_by: int | None = None) -> None:
        """Have the judge forget a tree's values, unless it is the guess, on the branch, or an unfinished bundle's.

        The experiment `released_by` is done with the tree, and so is not counted among those bundles.
        """
        run = self._journal.run
        in_proof = any(
            row.is_bundle and row.tree == tree and row.id != released_by for row in self._journal.unfinished()
        )
        if tree and tree != run.guess and not in_proof:
            outcomes = {row.outcome for row in self._store.experiments_with_tree(run.name, tree)}
            if outcomes.isdisjoint((Outcome.KEPT, Outcome.BASELINE)):
                self._ledger.forget(tree)

    def drop_unfitting(self, ids: set[int]) -> None:
        """Drop near misses that `combine` left out, and say so in each one's events."""
        self.drop(ids)
        for id in sorted(ids):
            self._journal.event(
                "dropped", "it no longer waits for a proof, since its edits no longer fit", id
            )

    def combine(self, parts: Sequence[ExperimentRow], onto: Version) -> tuple[Change, list[ExperimentRow]]:
        """Apply the parts' changes to a version in turn. Returns the whole change, and the parts that fit.

        A part does not fit if it conflicts, or if it no longer changes anything.
        """
        edits: dict[str, Edit] = {}

        def read(path: str) -> File | None:
            return edits[path].after if path in edits else self._repository.read(onto.commit.files.get(path))

        fitting = []
        for part in parts:
            with suppress(changes.Conflict):
                own = changes.rebase(self._repository.change(part.commit or ""), read)
                edits |= {one.path: replace(edits.get(one.path, one), after=one.after) for one in own}
                fitting += [part] if own else []
        return tuple(edit for edit in edits.values() if edit.before != edit.after), fitting

    def best_with(self, parts: Sequence[ExperimentRow]) -> Version:
        """Return a commit of the best with just these near misses applied, to find out which of them fails.

        A near miss's own commit would not do: it lacks those that other slots found while it was measured.
        """
        return self._commit_combined(parts, self._branch.best, "part-of-guess")[0]

    def _rows(self, ids: Sequence[int]) -> list[ExperimentRow]:
        rows = {row.id: row for row in self._store.experiments_with_ids(self._journal.run.name, ids)}
        return [rows[id] for id in ids]

    def _guess(self, best: Version, ids: list[int]) -> Version:
        """Return the guess. It needs a commit of its own if the best has moved, or a near miss was dropped."""
        if self._cached_guess and self._cached_guess[0] is best and self._cached_guess[1] == ids:
            return self._cached_guess[2]
        guess, fitting = self._commit_combined(self._rows(ids), best, "guess")
        self.drop_unfitting(set(ids) - set(fitting))
        self._cached_guess = (best, fitting, guess)
        return guess

    def _commit_combined(
        self, parts: Sequence[ExperimentRow], best: Version, ref_name: str
    ) -> tuple[Version, list[int]]:
        """Commit the parts' changes on top of the best. Returns that version, and the ids of the parts that fitted."""
        change, fitting = self.combine(parts, best)
        ids = [row.id for row in fitting]
        if not change:
            return best, ids
        message = f"The best guess: experiments {', '.join(map(str, ids))}\n"
        ref = f"{versions_ref(self._journal.run.name)}/{ref_name}"
        with self._activities.start(0, self._activities.control.stop_now, background=True) as activity:
            commit = activity.retry(lambda: self._repository.commit(best.commit, change, message, ref))
        return Version(ids[-1], commit), ids
