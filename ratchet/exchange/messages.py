"""Writes the messages of the commits that `apply` makes, for people who review them."""

import re
import textwrap
from collections.abc import Sequence

from ratchet.records import Outcome
from ratchet.store.rows import ExperimentRow, RunRow
from ratchet.text import number, one_line

WIDTH = 72

# A hypothesis names a change, and then says why, or what it will bring.
_CHANGE_LAST = re.compile(
    r"(?i)^(?:.*\b(?:will|should|would)\b.* )?if (?:we|I) (?P<change>.+?)(?:,? then .*|, .*)?$"
)
_PREAMBLE = re.compile(r"(?i)^(?:I|we) (?:think|expect|believe|predict|hypothesi[sz]e)(?: that)? ")
_REASON = re.compile(
    r"(?i)[;:] |(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)\. | [-–—]+ |—|, (?:so|as|which|\w+ing) "
    r"|,? (?:because|since|so that|in order to|will|should|would|might|may|could|can)\b"
    r"|,? to (?:avoid|cut|improve|lower|make|reduce|save|speed)\b"
)
_JOINTS = (
    re.compile(r",? (?:instead of|rather than|and|so|when|while|that|which) |, "),
    re.compile(r" (?:at|by|for|from|in|of|on|to|with) "),
    re.compile(" "),
)


def subject(hypothesis: str) -> str:
    """Return the part of a hypothesis that names the change, in at most WIDTH characters."""
    text = _PREAMBLE.sub("", one_line(hypothesis, 1000))
    if found := _CHANGE_LAST.match(text):
        text = found["change"]
    ends = (at for at in _breaks(_REASON, text) if len(text[:at].split()) > 1)
    text = text[: next(ends, None)]
    if len(text) > WIDTH:
        text = re.sub(r" \([^()]*\)", "", text)
    for joint in _JOINTS:
        if len(text) > WIDTH:
            text = text[: max((at for at in _breaks(joint, text) if WIDTH // 3 <= at <= WIDTH), default=None)]
    return text[:WIDTH].rstrip(" .,…") or "(no hypothesis)"


def for_experiment(run: RunRow, row: ExperimentRow) -> str:
    """Describe one change, with its evidence."""
    evidence = _evidence(row)
    measured = f"{run.metric} {number(row.value)}: {evidence}." if evidence else ""
    title = subject(row.hypothesis)
    if row.undoes:
        title = subject(f"Revert {subject(row.hypothesis.partition(': ')[2])}")
    whole = row.hypothesis if row.hypothesis.rstrip(".") != title else ""
    paragraphs = (whole, row.note if row.undoes else "", measured)
    trailers = {
        "Ratchet-Run": run.name,
        "Ratchet-Experiment": row.id,
        "Ratchet-Evidence": one_line(evidence, 600),
        "Ratchet-Kind": "undo" if row.undoes else "simplification" if row.simplification else "",
        "Applied-From": row.commit,  # the tree that the evidence was measured on
    }
    ending = "".join(f"{key}: {value}\n" for key, value in trailers.items() if value)
    return "\n\n".join((title, *map(_wrapped, filter(None, paragraphs)), ending))


def for_squash(run: RunRow, keeps: Sequence[ExperimentRow]) -> str:
    """Describe one commit that holds all these keeps."""
    lines = (
        _wrapped(
            f"- {keep.id}: {keep.hypothesis} ({(keep.commit or '')[:12]}) {_evidence(keep)}",
            "  ",
        )
        for keep in keeps
    )
    title = subject(keeps[0].hypothesis) if len(keeps) == 1 else f"Improve {one_line(run.metric, 60)}"
    trailers = (f"Ratchet-Run: {run.name}", *(f"Ratchet-Experiment: {keep.id}" for keep in keeps))
    return "\n".join((title, "", f"The keeps of {run.branch}:", "", *lines, "", *trailers, ""))


def _evidence(row: ExperimentRow) -> str:
    return f"not proven: it only looked {row.reason}" if row.outcome == Outcome.PROMISING else row.reason


def _breaks(pattern: re.Pattern[str], text: str) -> list[int]:
    """Return where the pattern starts, outside brackets and code."""
    starts = (found.start() for found in pattern.finditer(text))
    return [
        at
        for at in starts
        if text.count("`", 0, at) % 2 == 0
        if sum(text.count(mark, 0, at) for mark in "([{") <= sum(text.count(mark, 0, at) for mark in ")]}")
    ]


def _wrapped(text: str, indent: str = "") -> str:
    line = one_line(text, 10_000)
    return textwrap.fill(
        line, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
