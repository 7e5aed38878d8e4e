"""Defines what every comparison is given, and what it finds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ratchet.evaluation.probes import Output, Probe

Side = Callable[[Probe], Output]  # runs a command in a clean copy of one version


@dataclass(frozen=True)
class Difference:
    """An input on which a candidate does not do what the base does."""

    input: str
    base: str
    candidate: str
    kind: str  # "run", "observe" or "calls"
    case: Any  # JSON from which that comparison can try the input again
    log: str = ""

    def words(self, limit: int) -> str:
        """Say it in one sentence, with at most `limit` characters for each of its three parts."""
        input, base, candidate = (
            text if len(text) <= limit else f"{text[: limit * 2 // 3]}…{text[-limit // 3 :]}"
            for text in (self.input, self.base, self.candidate)
        )
        return f"{input}: the base {base}, and this {candidate}"


@dataclass(frozen=True)
class Agreement:
    """Says how much was compared without a difference."""

    inputs: int = 0
    parts: tuple[str, ...] = field(default=())  # what those were

    def __add__(self, other: "Agreement") -> "Agreement":
        return Agreement(self.inputs + other.inputs, self.parts + other.parts)
