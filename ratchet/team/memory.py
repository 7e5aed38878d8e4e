"""Has a model rewrite the run's memory, while code makes sure that the user's edits survive."""

import re
from collections.abc import Sequence

from ratchet.records import ExperimentSummary, MemoryVersion
from ratchet.team import answers, roles
from ratchet.team.markdown import bullets, section
from ratchet.team.runner import RoleRunner

LIMIT = 4000  # characters; only a person's own lines can take it past this
TITLES = ("From the person", "Goal", "Decisions", "Evidence", "Dead ends", "Undecided", "Blockers")


def rewrite(runner: RoleRunner, versions: Sequence[MemoryVersion]) -> str | None:
    """Return the memory as the archivist rewrote it, or None if it gave no usable answer."""
    added, removed = user_edits(versions)
    removed_section = section(
        "The person struck these out. Do not say them again in any words", "\n".join(removed)[-LIMIT:]
    )
    result = runner.ask(roles.ARCHIVIST, removed_section, f"The memory may have {LIMIT} characters.")
    result.mark_decisive(result.answer is not None)
    attempts = (*runner.brief.applied, *runner.brief.recent)
    return render(result.answer, added, removed, attempts) if result.answer else None


def user_edits(versions: Sequence[MemoryVersion]) -> tuple[list[str], list[str]]:
    """Return the lines that the user added and those that they removed. Their latest edit of a line wins."""
    wanted: dict[str, bool] = {}
    before: list[str] = []
    for version in versions:
        lines = [line.rstrip() for line in version.text.splitlines() if line.strip()]
        lines = [line for line in lines if line.removeprefix("## ") not in TITLES]
        if version.by_person:
            wanted |= {line: False for line in before if line not in lines}
            wanted |= {line: True for line in lines if line not in before}
        before = lines
    return [line for line in wanted if wanted[line]], [line for line in wanted if not wanted[line]]


def render(
    memory: answers.MemoryNotes,
    added: Sequence[str],
    removed: Sequence[str],
    attempts: Sequence[ExperimentSummary] = (),
) -> str:
    """Write the memory as Markdown, with the user's added lines and without those that they removed.

    A dead end that rests on attempts which could not be told from noise is listed as undecided instead.
    While it is over the limit, the longest of the model's lists loses its last line.
    """
    user_lines = {_normalised(line) for line in (*added, *removed)}
    evidence = [f"{e.claim} ({', '.join(f'#{n}' for n in e.experiments[:10])})" for e in memory.evidence]
    unproven = [line for line in memory.dead_ends if _rests_on_noise(line, attempts)]
    dead_ends = [line for line in memory.dead_ends if line not in unproven]
    undecided = [*dict.fromkeys([*memory.undecided, *unproven])]
    lists = [
        [line for line in lines if _normalised(line) not in user_lines]
        for lines in ([memory.goal], memory.decisions, evidence, dead_ends, undecided, memory.blockers)
    ]
    while len(text := _markdown(added, lists)) > LIMIT and any(lists):
        max(reversed(lists), key=len).pop()
    return text


def _rests_on_noise(dead_end: str, attempts: Sequence[ExperimentSummary]) -> bool:
    """Check whether all the attempts behind a dead end are undecided: those that it cites, or else is worded like."""
    ids = {int(id) for id in re.findall(r"(?i)(?:#|experiment )(\d{1,9})", dead_end)}
    behind = [attempt for attempt in attempts if attempt.id in ids]
    if not ids and (words := set(_normalised(dead_end).split())):
        shared = [(len(words & set(_normalised(a.hypothesis).split())), a) for a in attempts]
        most = max((count for count, _ in shared), default=0)
        behind = [attempt for count, attempt in shared if count == most and 2 * count >= len(words)]
    return bool(behind) and all(attempt.undecided for attempt in behind)


def _markdown(added: Sequence[str], lists: Sequence[Sequence[str]]) -> str:
    bodies = ("\n".join(added), *map(bullets, lists))
    return "\n\n".join(filter(None, map(section, TITLES, bodies))) + "\n"


def _normalised(line: str) -> str:
    """Reduce a line to its words, so that punctuation, capitals and citations do not make it another line."""
    return " ".join(re.findall(r"\w+", re.sub(r"#\d+", "", line).casefold()))
