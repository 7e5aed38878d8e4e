"""The phrases that the terminal and the report share."""

from collections.abc import Mapping
from datetime import datetime

from ratchet.text import number

CUT_OFF = "cut off: the daemon is not running"
_IN_A_KEEP = "kept as a part of experiment "  # in runs whose near misses were proven as one experiment


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds).astimezone()


def clock(when: datetime) -> str:
    return f"{when:%H:%M}" if when.date() == datetime.now().date() else f"{when:%Y-%m-%d %H:%M}"


def dollars(usd: float | None) -> str:
    return "unknown" if usd is None else f"${usd:.4f}" if 0 < usd < 0.01 else f"${usd:,.2f}"


def shown_outcome(outcome: str, undoes: int | None, reason: str = "", *, undone: bool = False) -> str:
    """Return the word for an outcome, which says whether the change is on the branch.

    An undo and the keep that it took out are both stored as kept, since the branch has their commits.
    """
    if outcome == "kept":
        return "undo" if undoes else "undone" if undone else outcome
    if reason.startswith(_IN_A_KEEP):
        return "in a keep"
    return "cut off" if reason == CUT_OFF else outcome


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count) or "none yet"


def movement(before: float, after: float) -> str:
    """As a share of `before`, unless that is not a positive amount."""
    if before == after:
        return "unchanged"
    distance, way = abs(after - before), "lower" if after < before else "higher"
    if before <= 0 or after < 0:
        return f"{number(distance)} {way}"
    if after and (factor := max(after / before, before / after)) > 10:
        return f"{_rounded(factor, 3)} times {way}"
    share = 100 * distance / before
    return f"{share:.1f}% {way}" if share >= 1 else f"{share:.2g}% {way}"


def gain(value: float | None, error: float | None = None) -> str:
    if value is None:
        return "-"
    return "+" * (value >= 0) + _rounded(value + 0.0, 3) + (f" ± {_rounded(error, 2)}" if error else "")


def _rounded(value: float, digits: int) -> str:
    """Without an exponent where that stays short, so that a column of gains can be compared at a glance."""
    rounded = f"{value:.{digits}g}"
    return f"{float(rounded):.9f}".rstrip("0").rstrip(".") if 1e-6 <= abs(value) < 1e9 else rounded
