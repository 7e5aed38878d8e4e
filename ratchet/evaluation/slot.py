"""The seam between the daemon and whatever evaluates: a job goes in, a result comes out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ratchet.cancel import Cancel
from ratchet.config import Settings
from ratchet.errors import Outage
from ratchet.records import Failure
from ratchet.repo.files import Listing
from ratchet.sandbox import Level

OUTAGES = 5  # in a row, before asking whether the candidate itself causes them


@dataclass(frozen=True)
class Job:
    settings: Settings
    tree: str  # names `files`; a slot builds each tree once
    files: Listing
    experiment: int
    seed: int
    split: str = "validation"
    checks: bool = False
    measure: bool = True
    keep_outputs: bool = False  # for `save_outputs`


@dataclass(frozen=True)
class Result:
    failure: Failure | None = None
    value: float | None = None
    unit: str = ""
    numbers: Mapping[str, float] = field(default_factory=dict)
    seconds: float = 0.0  # of all its steps
    usd: float = 0.0
    rewritten: tuple[str, ...] = ()  # fixed files that a step changed
    log: str = ""
    unsealed: tuple[str, ...] = ()  # limited numbers that only `run` reported


class Slot(Protocol):
    """One place where one evaluation runs at a time. Its methods block."""

    @property
    def name(self) -> str: ...

    @property
    def level(self) -> Level: ...

    def obstacle(self, settings: Settings) -> str | None:
        """Why this idle slot should not be used just now."""

    def evaluate(self, job: Job, cancel: Cancel) -> Result:
        """Raises Outage when neither the candidate nor the steps are at fault, and Cancelled."""

    def save_outputs(self, folder: Path) -> None:
        """Moves there what the last job with `keep_outputs` left in $RATCHET_OUT, if anything."""

    def close(self) -> None: ...


def paid_for(slot: Slot, job: Job, cancel: Cancel, spend: Callable[[float], None]) -> Result:
    """Evaluates it. What the steps cost is spent even if an outage cuts them short."""
    try:
        result = slot.evaluate(job, cancel)
    except Outage as outage:
        spend(outage.usd)
        raise
    spend(result.usd)
    return result
