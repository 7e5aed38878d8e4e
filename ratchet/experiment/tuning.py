"""Gives the tuner a few measurements on the constants of a change, before the change is judged.

An agent asks for that with a `Tune:` line. The judge never sees these measurements, since the values that win
were picked partly for their luck.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ratchet.agents.base import Task
from ratchet.agents.tuner import Constant, Measuring, Tuner, by_name, far_moves
from ratchet.errors import Exhausted, Outage
from ratchet.evaluation.slot import Slot
from ratchet.experiment.agents import Agents
from ratchet.experiment.commit import Committer
from ratchet.experiment.results import Candidate, Draft, Failed
from ratchet.judge.gains import gain_of
from ratchet.records import TUNING_TRIES, Brief, ExperimentSummary, Failure, Outcome, Purpose
from ratchet.services.activity import Activity
from ratchet.services.budget import Budget
from ratchet.services.evaluator import Evaluator, MeasuredPair
from ratchet.services.journal import Journal
from ratchet.services.scheduler import Scheduler
from ratchet.text import number, one_line

_FAILURES = 4  # if so many fail before one works, the constants are not what is wrong
_LEFT_FOR_THE_TRIAL = 5  # evaluations


@dataclass(frozen=True)
class _Leader:
    """The best that has been measured of an idea."""

    candidate: Candidate
    value: float


@dataclass(frozen=True)
class IdeaTuner:
    agents: Agents
    scheduler: Scheduler
    committer: Committer
    evaluator: Evaluator
    journal: Journal
    budget: Budget

    def tune(self, activity: Activity, draft: Draft) -> Draft:
        """Return the draft with the best values found for the constants that it names, or as it is."""
        if not (draft.proposal.constants_to_tune and draft.proposal.change):
            return draft
        if draft.needs_approval:
            self._note(activity, "Nothing is tuned, since a person approves the change as it stands.")
            return draft
        if not (constants := self._named(activity, draft)):
            return draft
        activity.show("waiting for a slot", waiting=True)
        with self.scheduler.lease(activity) as slot, activity.timed():
            leader = self._search(activity, slot, draft, constants)
            slot.discard_outputs()
        tuned = replace(draft, proposal=leader.candidate.proposal) if leader else draft
        new = {it.key: it.text for it in self._constants(activity, tuned)}
        moved = [
            f"{it.name} from {it.text} to {new[it.key]}"
            for it in constants
            if new.get(it.key, it.text) != it.text
        ]
        self._note(
            activity, f"Tuned {', '.join(moved)}." if moved else "The values stay as the agent wrote them."
        )
        suffix = one_line(f"(tuned {', '.join(moved)})", 120) if moved else ""
        hypothesis = f"{one_line(draft.proposal.hypothesis, 299 - len(suffix))} {suffix}".strip()
        # A pass after the keep would only repeat this one.
        untuned = [
            key for key in draft.proposal.tuner_data.get("new", ()) if key not in {it.key for it in constants}
        ]
        tuner_data = {"new": untuned} if untuned else {}
        return replace(tuned, proposal=replace(tuned.proposal, hypothesis=hypothesis, tuner_data=tuner_data))

    def _named(self, activity: Activity, draft: Draft) -> list[Constant]:
        """Return the constants that the draft names, and note each name that cannot be tuned."""
        with self.agents.context(activity, draft.parent).workspace(draft.proposal.change) as workspace:
            found = self._tuner().survey(workspace)
        constants, changed = [], {edit.path for edit in draft.proposal.change}
        for name in draft.proposal.constants_to_tune:
            constants += (matches := by_name(found.constants, name, changed))
            if not matches:
                left = by_name(found.left_alone, name, changed)
                why = (
                    f"it {left[0].reason}"
                    if left
                    else "the tuner finds no constant of that name that it may change"
                )
                self._note(activity, f"{name} is not tuned, since {why}.")
        return list(dict.fromkeys(constants))

    def _search(
        self, activity: Activity, slot: Slot, draft: Draft, constants: Sequence[Constant]
    ) -> _Leader | None:
        """Measure the draft, and then the tuner's values, all on one seed. Returns None if none of them works."""
        tuner, seed = self._tuner(), secrets.randbelow(2**31 - 1)
        brief = replace(self.agents.briefs.brief(activity.experiment), applied=(), recent=())
        leader, attempt, proposal = None, ExperimentSummary(0, Outcome.RUNNING, "as written"), draft.proposal
        only, rescues = {"only": [it.key for it in constants]}, far_moves(constants)
        while attempt.id < (TUNING_TRIES if leader else _FAILURES) and self._has_room():
            activity.show(f"tuning, try {attempt.id + 1} of at most {TUNING_TRIES}")
            candidate = self.committer.commit_and_gate(activity, replace(draft, proposal=proposal))
            # A repeat of an earlier idea may be new with other values. No value mends any other refusal.
            if isinstance(candidate, Failed) and not attempt.id and not candidate.nothing_new:
                return None
            found = (
                self._measure(activity, slot, candidate, leader, seed)
                if isinstance(candidate, Candidate)
                else candidate.failure
            )
            said = found.reason if isinstance(found, Failure) else f"{brief.metric} {number(found.value)}"
            self._note(activity, f"{attempt.hypothesis}: {said}")
            brief, leader = _with_result(brief, attempt, found, leader)
            start = leader.candidate.proposal if leader else draft.proposal
            context = self.agents.context(activity, draft.parent)
            task = Task("tuner", brief, tuner_data=only if leader else only | next(rescues, {}))
            with context.workspace(start.change) as workspace:
                try:
                    reply = tuner.work(task, workspace, context)
                except Exhausted:
                    break
                proposal = replace(start, change=workspace.final_change())
            attempt = ExperimentSummary(
                brief.experiment, Outcome.RUNNING, reply.text, tuner_data=reply.tuner_data
            )
        return leader

    def _measure(
        self, activity: Activity, slot: Slot, candidate: Candidate, leader: _Leader | None, seed: int
    ) -> _Leader | Failure:
        """Check and measure one set of values. A time is put in proportion to the leader's by a pair."""
        evaluator, version = self.evaluator, candidate.version
        try:
            found = evaluator.measure(activity, slot, version, Purpose.TUNING, checks=True, seed=seed)
            if isinstance(found, Failure):
                return found
            value = found.value
            if leader and evaluator.times_in_pairs:
                pair = evaluator.measure_pair(
                    activity, slot, leader.candidate.version, version, Purpose.TUNING
                )
                if isinstance(pair, MeasuredPair) and pair.before.value:
                    value = leader.value * pair.after.value / pair.before.value
        except Outage as outage:
            return Failure(Outcome.CRASHED, str(outage))
        return _Leader(candidate, value)

    def _has_room(self) -> bool:
        """Check that the run goes on, and that another try leaves the time and the money to judge the idea."""
        return (
            self.budget.evaluations_left() >= _LEFT_FOR_THE_TRIAL and not self.evaluator.control.stop.is_set()
        )

    def _constants(self, activity: Activity, draft: Draft) -> list[Constant]:
        with self.agents.context(activity, draft.parent).workspace(draft.proposal.change) as workspace:
            return self._tuner().constants(workspace)

    def _tuner(self) -> Tuner:
        return Tuner(Measuring.of(self.agents.settings.value))

    def _note(self, activity: Activity, text: str) -> None:
        self.journal.event("tuning", one_line(text, 600), activity.experiment)


def _with_result(
    brief: Brief, attempt: ExperimentSummary, found: _Leader | Failure, leader: _Leader | None
) -> tuple[Brief, _Leader | None]:
    """Add a try to the brief that the tuner learns from, and return that with the leader after the try."""
    brief = replace(brief, experiment=attempt.id + 1)
    if isinstance(found, Failure):
        return replace(brief, recent=(*brief.recent, replace(attempt, outcome=Outcome.CRASHED))), leader
    if not leader:  # the first that works has nothing to be compared with
        return replace(
            brief,
            parent_value=found.value,
            recent=(*brief.recent, replace(attempt, outcome=Outcome.DISCARDED)),
        ), found
    gain = gain_of(leader.value, found.value, brief.goal)
    attempt = replace(
        attempt, outcome=Outcome.KEPT if gain > 0 else Outcome.DISCARDED, value=found.value, gain=gain
    )
    if gain > 0:
        return replace(brief, parent_value=found.value, applied=(*brief.applied, attempt)), found
    return replace(brief, recent=(*brief.recent, attempt)), leader
