"""What one cell of a log says: a name, an outcome, a number or plain text."""

import math
import re
import unicodedata
from dataclasses import dataclass

from ratchet.records import Outcome
from ratchet.text import plain

_WORDS = {
    Outcome.BASELINE: "baseline base initial",
    Outcome.KEPT: "keep kept accept accepted pass passed improved better win success merged promoted",
    Outcome.DISCARDED: "discard discarded revert reverted rollback drop dropped worse regressed neutral",
    Outcome.CRASHED: "crash crashed error timeout oom kill killed",
    Outcome.REJECTED: "reject rejected fail failed failure skip skipped noop blocked invalid checksfailed",
    Outcome.INTERRUPTED: "interrupted aborted cancelled running waiting pending",
}
_OUTCOMES = {word: outcome for outcome, words in _WORDS.items() for word in words.split()}
_MISSING = re.compile(r"|[-–—?]+|[-+]?(nan|inf|infinity)|n/?a|none|null|#[\w/]+[!?]?|crash|error|oom|timeout")
_NUMBER = re.compile(
    r"([-+]?[.,]?\d(?:[\d.,' ]*\d)?)(e[-+]?\d+)? ?(?:(?:±|\+/-) ?[\d.,]+ ?)?(%|[a-zμ/]{0,5})", re.ASCII
)
_DIGITS = {
    "point": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+)(?:\.\d+)?"),
    "comma": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?"),
}


@dataclass(frozen=True)
class Number:
    readings: dict[str, float]  # by decimal mark; `1,234` has two that differ
    unit: str

    @property
    def mark(self) -> str | None:
        """The decimal mark that this number proves."""
        return next(iter(self.readings)) if len(self.readings) == 1 else None


def text(cell: str) -> str:
    """Without the apostrophe that kept a spreadsheet from taking it for a formula."""
    line = re.sub(r"[\t\n\u00a0]", " ", unicodedata.normalize("NFC", plain(cell))).strip()
    return re.sub(r"^'(?='*[=+@-])", "", line)


def name(cell: str) -> str:
    return "_".join(_folded(cell).lstrip("#").split()) or _folded(cell)


def outcome(cell: str) -> Outcome | None:
    """A note may follow the word, as in `keep (reworked)`."""
    word = re.fullmatch(r"\W*([a-z]+(?:-op|[ _-]failed)?)\W*(?:\(.*\))?", _folded(cell)[:80])
    return _OUTCOMES.get(re.sub("[ _-]", "", word[1])) if word else None


def only_passed(cell: str) -> bool:
    """Check whether the word says that an experiment worked, which need not mean that it was kept."""
    return bool(re.match(r"\W*(pass|success)", _folded(cell)))


def names_baseline(description: str) -> bool:
    """Check whether the text calls its row a baseline. `baseline + warmup` is an experiment."""
    other_work = r",? .*\b(new|smaller|larger|\d+x) (workload|input|data)"
    words = r"(new |re-?|re-?run (the )?)baseline\b.*"
    words += rf"|baseline( run| again| v?\d+)?(( ?\(|:| [-–—] | (after|on|for) |{other_work}).*)?"
    return bool(re.fullmatch(words, _folded(description)))


def commit(cell: str) -> str | None:
    found = re.fullmatch(r"([0-9a-f]{6,64})([+-]dirty)?", _folded(cell))
    return found[1] if found else None


def missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(_folded(cell)))


def number(cell: str) -> Number | None:
    found = len(cell) < 80 and _NUMBER.fullmatch(_folded(cell).replace("−", "-"))
    if not found:
        return None
    digits, exponent, unit = found.groups("")
    spelled = {
        "point": re.sub("[,' ]", "", digits),
        "comma": re.sub("[.' ]", "", digits).replace(",", "."),
    }
    readings = {mark: float(spelled[mark] + exponent) for mark in spelled if _DIGITS[mark].fullmatch(digits)}
    return Number(readings, unit) if readings and all(map(math.isfinite, readings.values())) else None


def _folded(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).lower()
