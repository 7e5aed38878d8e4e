"""The last words of `ratchet run` and `ratchet verify`."""

from collections.abc import Sequence
from dataclasses import dataclass

from ratchet.records import Holds
from ratchet.store.rows import VerificationRow
from ratchet.views.screen import UNSEEN, marked_progress, promising
from ratchet.views.status import Status, Verified, verified
from ratchet.views.terminal import Cell, Sheet
from ratchet.views.wording import dollars, tally


@dataclass(frozen=True)
class VerifyResult:
    run: str
    holds: bool | None  # None when nothing was kept
    verified: tuple[Verified, ...]  # the best against the base, on each split
    each: tuple[Verified, ...]


def verdict_of(run: str, rows: Sequence[VerificationRow]) -> VerifyResult:
    whole = tuple(verified(row) for row in rows if not row.each)
    holds = all(one.holds for one in whole) if whole else None
    return VerifyResult(run, holds, whole, tuple(verified(row) for row in rows if row.each))


def write_verdict(verdict: VerifyResult) -> Sheet:
    sheet = Sheet()
    if verdict.holds is None:
        sheet.say(f"{verdict.run} has kept nothing, so there is no gain to verify.")
    for one in verdict.verified:
        sheet.say(f"The gain holds. {one.words}" if one.verdict == Holds.YES else one.words, one.style)
    for one in verdict.each:
        word, style = (
            ("carries gain", "green") if one.clear else ("unclear", "") if one.holds else ("no gain", "red")
        )
        word, style = ("at fault", "red") if not one.holds and one.split != "validation" else (word, style)
        sheet.field(
            f"#{one.experiment}",
            (f"{word}{UNSEEN.get(one.split, '')}: {one.summary.partition(': ')[2]}", style),
        )
    return sheet


def write_ending(status: Status) -> Sheet:
    sheet = Sheet()
    sheet.line()
    sheet.field(status.state.capitalize(), status.why.partition("\n")[0])
    sheet.field("Best", (marked_progress(status), "bold"))
    sheet.field("Promising", promising(status))
    evidence = [(one.words, one.style) for one in status.verified]
    sheet.field("Evidence", *evidence, (status.unverified or "", "bold red"))
    sheet.field("Outcomes", tally(status.tally) + (f"; {dollars(status.usd)}" if status.usd else ""))
    steps: list[Cell] = [
        "ratchet status    how the run stands",
        "ratchet report    the whole night on one page",
        f"git log -p {status.branch}" * bool(status.counts["kept"]),
        "ratchet apply     take the keeps onto your HEAD" * bool(status.counts["kept"]),
    ]
    sheet.field("Next", *steps)
    return sheet
