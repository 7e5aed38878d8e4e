"""The values that pass between the stages of an experiment."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ratchet.proof.prover import Comparison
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


class Verdict(Enum):
    WON = (
        auto()
    )  # it is proven against a version on the branch. If the best has moved since, it is tried again
    PROMISING = auto()
    DISCARDED = auto()
    VETOED = auto()  # it measured better, but the review or the setting `metric.worst_loss` refuses it


@dataclass(frozen=True)
class Measured:
    """The candidate was compared with its parent."""

    candidate: Candidate
    comparison: Comparison
    verdict: Verdict
    evidence: str  # for the reviewers, the experiment's reason and a keep's commit message
    simplification: bool = False  # it won by removing code, at a cost within `metric.simplify_within`

    def row_fields(self) -> dict[str, Any]:
        """Return what the experiment's row records of it."""
        gain = self.comparison.gain
        return {"value": gain.value, "gain": gain.amount, "gain_error": gain.error, "seeds": [*gain.seeds]}


@dataclass(frozen=True)
class Settled:
    """The candidate is on the branch or in the head, and its row says so."""


@dataclass(frozen=True)
class Failed:
    """There is no comparison: a gate refused the change, or a step failed."""

    failure: Failure
    candidate: Candidate | None = None  # what a repair would start from
    nothing_new: bool = False  # the change was empty, or repeated an earlier one


@dataclass(frozen=True)
class Conflicted:
    """The change has to be made again, since it does not fit on the new head."""

    candidate: Candidate


@dataclass(frozen=True)
class NeedsApproval:
    """The plan or the change has to be shown to a person before anything more is spent on it."""

    assumptions: tuple[str, ...]
    questions: tuple[str, ...]


DraftResult = Settled | Measured | Failed | Conflicted | NeedsApproval  # what can become of a draft
