"""The values that pass between the stages of an experiment."""

from dataclasses import dataclass, replace
from typing import Any

from ratchet.config import Metric
from ratchet.judge import Gain
from ratchet.judge.rule import STRONG_GAIN_BAR
from ratchet.records import Failure, Proposal
from ratchet.services.branch import Version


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
    """How a candidate's measurements compare with its incumbent's, or for a simplification with `Branch.peak`'s."""

    value: float
    gain: Gain
    # It met its rule, was ahead when its measuring was cut short, or is an undo. To be kept it must also have been
    # measured to the end, against the best. One that passes against the guess becomes a near miss.
    passed: bool
    cut_short: bool  # measuring stopped before a verdict, since the parent is the guess or an older best
    promising: bool  # it did not pass, but the judge finds it worth trying again in a bundle
    simplification: bool = False  # it passed by removing code, at a cost within `metric.simplify_within`
    gain_text: str = ""  # replaces the text of `describe_gain`; a time's gain is given as a percentage
    undo: bool = False  # a person takes a keep out, so it passes whatever was measured

    def __str__(self) -> str:
        return self.gain_text or describe_gain(self.gain)

    def row_fields(self) -> dict[str, Any]:
        """Return what the experiment's row records of it."""
        return {
            "value": self.value,
            "gain": self.gain.amount,
            "gain_error": self.gain.error,
            "seeds": [*self.gain.seeds],
        }


@dataclass(frozen=True)
class Won:
    """The candidate passed its trial against a version on the branch, or was ahead when the best moved.

    The review and the keep lock come next. If the best has moved by then, it gets a new trial before it is kept.
    """

    candidate: Candidate
    comparison: Comparison

    def explain(self, metric: Metric) -> str:
        """Say what was found, for the reviewers, the experiment's reason and the keep's commit message."""
        found = self.comparison
        if found.undo:
            return f"an undo, kept whatever it measures: {found}"
        if found.simplification:
            return f"a simplification, within {metric.simplify_within:g} of the best: {found}"
        return f"{found}, by the greedy rule" if metric.keep == "greedy" else str(found)


@dataclass(frozen=True)
class Kept:
    """The candidate is on the branch, and its row is finished."""


@dataclass(frozen=True)
class Discarded:
    """The candidate was measured, and is not proven better than the best. It may be a near miss."""

    comparison: Comparison
    candidate: Candidate
    near_miss: bool = False  # it measured better, and waits for a bundle
    joins_guess: bool = False  # it is a near miss, and later proposals start from it
    parts_stay_waiting: bool = False  # it is a bundle that is still promising, so its parts stay in the guess

    @property
    def is_suspicious_near_miss(self) -> bool:
        """Check whether the search is about to build on a gain so large that it may come from cheating."""
        return self.joins_guess and self.comparison.gain.standard_errors_above(0) > STRONG_GAIN_BAR

    def explain(self, metric: Metric) -> str:
        """Say what was found, for the reviewers and the experiment's reason."""
        found = self.comparison
        if self.joins_guess:
            return f"a near miss, which the search builds on: {found}"
        if found.gain.amount <= 0:
            return str(found)
        if found.gain.amount <= metric.min_gain:
            return f"{found}, which is not over min_gain"
        return f"{'a near miss' if self.near_miss else 'not proven'}: {found}"


@dataclass(frozen=True)
class Vetoed:
    """The candidate measured better, but the review or the setting `metric.worst_loss` refuses it."""

    objection: str
    comparison: Comparison
    # True for a bundle whose review came to no verdict, in a run whose proposals start from the guess.
    parts_stay_waiting: bool = False


@dataclass(frozen=True)
class Failed:
    """There is no comparison: a gate refused the change, a step failed, or pruning left no part of a bundle."""

    failure: Failure
    candidate: Candidate | None = None  # what a repair would start from
    nothing_new: bool = False  # the change was empty, or repeated an earlier one
    # True for a bundle, in a run whose proposals start from the guess. Any part at fault is dropped already.
    parts_stay_waiting: bool = False


@dataclass(frozen=True)
class Conflicted:
    """The change has to be made again: it does not fit on the new best or guess, or is a bundle that lost a part."""

    candidate: Candidate


@dataclass(frozen=True)
class NeedsApproval:
    """The plan or the change has to be shown to a person before anything more is spent on it."""

    assumptions: tuple[str, ...]
    questions: tuple[str, ...]


TrialResult = Won | Discarded | Failed | Conflicted
DraftResult = Kept | Discarded | Vetoed | Failed | Conflicted | NeedsApproval  # what can become of a draft


def describe_gain(gain: Gain) -> str:
    """Put a gain into words, such as "better by 3 ± 1 (2 measurements against 3)"."""
    if gain.amount == 0:
        return f"no better: a gain of {gain}"
    return f"better by {gain}" if gain.amount > 0 else f"worse by {replace(gain, amount=-gain.amount)}"
