"""The values that pass between the stages of an experiment."""

from dataclasses import dataclass, replace
from typing import Any

from ratchet.config import Metric
from ratchet.judge import Gain
from ratchet.judge.rule import CLEAR_BAR
from ratchet.records import Failure, Proposal
from ratchet.runtime.branch import Version


@dataclass(frozen=True)
class Draft:
    """A change that is not committed yet, and the version that its edits start from."""

    proposal: Proposal
    parent: Version
    needs_approval: bool = False
    assumptions: tuple[str, ...] = ()  # shown to the person who is asked to approve it


@dataclass(frozen=True)
class Candidate:
    """A change that has been committed on top of its parent."""

    proposal: Proposal
    parent: Version
    version: Version


@dataclass(frozen=True)
class Comparison:
    """How a candidate's measurements compare with those of its parent, which is the best or the guess."""

    value: float
    gain: Gain
    # The judge has not discarded it. To be kept, it must also be `proven`, and its parent must be on the branch.
    wins: bool
    proven: bool  # False for a winner whose trial was cut short because the best moved
    near_miss: bool
    simplification: bool = False
    joins_guess: bool = False  # it is a near miss that joins the best guess
    words: str = ""  # for a gain that `compared` would not describe well
    undo: bool = False  # a person takes a keep out, so it wins whatever was measured

    @property
    def is_suspicious_near_miss(self) -> bool:
        """Check whether the search is about to build on a gain so large that it may come from cheating."""
        return self.joins_guess and self.gain.errors_above(0) > CLEAR_BAR

    def row_fields(self) -> dict[str, Any]:
        """Return what the experiment's row records of it."""
        return {
            "value": self.value,
            "gain": self.gain.amount,
            "gain_error": self.gain.error,
            "seeds": [*self.gain.seeds],
        }

    def explain(self, metric: Metric) -> str:
        """Say what was found, for the experiment's reason and the keep's commit message."""
        words = self.words or compared(self.gain)
        if self.undo:
            return f"an undo, kept whatever it measures: {words}"
        if self.simplification:
            return f"a simplification, within {metric.simplify_within:g} of the best: {words}"
        if self.wins:
            return f"{words}, by the greedy rule" if metric.keep == "greedy" else words
        if self.joins_guess:
            return f"a near miss, which the search builds on: {words}"
        if self.gain.amount <= 0:
            return words
        if self.gain.amount <= metric.min_gain:
            return f"{words}, which is not over min_gain"
        return f"{'a near miss' if self.near_miss else 'not proven'}: {words}"


@dataclass(frozen=True)
class Won:
    """The candidate is ahead of its parent. It is kept only if that is proven, and the parent is still the best."""

    candidate: Candidate
    comparison: Comparison


@dataclass(frozen=True)
class Kept:
    """The candidate is on the branch, and its row is finished."""


@dataclass(frozen=True)
class Lost:
    """The candidate was measured, and is not shown to be better."""

    comparison: Comparison
    candidate: Candidate
    keep_parts_queued: bool = False  # it is a bundle whose parts are not refuted, and stay in the best guess


@dataclass(frozen=True)
class Vetoed:
    """The candidate won, but it costs one member of the suite too much, or the reviewers found that it cheats."""

    objection: str
    comparison: Comparison


@dataclass(frozen=True)
class Failed:
    """A gate refused the change, or it could not be built, checked or measured."""

    failure: Failure
    candidate: Candidate | None = None  # what a repair would start from
    nothing_new: bool = False  # the change was empty, or repeated an earlier one
    keep_parts_queued: bool = False  # it is a bundle, and the parts that are at fault have been dropped


@dataclass(frozen=True)
class Conflicted:
    """The best has moved, and the change no longer fits on top of it."""

    candidate: Candidate


@dataclass(frozen=True)
class NeedsApproval:
    """The plan or the change has to be shown to a person before anything more is spent on it."""

    assumptions: tuple[str, ...]
    questions: tuple[str, ...]


TrialResult = Won | Lost | Failed | Conflicted
Result = Kept | Lost | Vetoed | Failed | Conflicted | NeedsApproval


def compared(gain: Gain) -> str:
    """Put a gain into words, such as "better by 3 ± 1 (2 measurements against 3)"."""
    if gain.amount == 0:
        return f"no better: a gain of {gain}"
    return f"better by {gain}" if gain.amount > 0 else f"worse by {replace(gain, amount=-gain.amount)}"
