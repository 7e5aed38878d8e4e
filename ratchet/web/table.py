"""Filters, sorts and pages the table of experiments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ratchet.store import Line
from ratchet.views.outline import Outline

COLUMNS = ("id", "outcome", "value", "gain", "hypothesis", "route", "seconds")
PAGE = 50


@dataclass(frozen=True)
class Table:
    rows: Sequence[Line]
    matches: int
    page: int
    pages: int
    sort: str
    descending: bool


def table(outline: Outline, query: Mapping[str, str]) -> Table:
    """Return the page that a URL's query asks for. A value that makes no sense counts as not given."""
    words, outcome = query.get("text", "").casefold().split(), query.get("outcome")
    rows = [line for line in outline.log if not outcome or line.outcome == outcome]
    rows = [line for line in rows if _has_words(outline, line, words)] if words else rows
    asked = query.get("sort", "").removeprefix("-")
    sort, descending = (asked, query["sort"].startswith("-")) if asked in COLUMNS else ("id", True)
    known = [line for line in rows if getattr(line, sort) is not None]
    known.sort(key=lambda line: getattr(line, sort), reverse=descending)
    rows = known + [line for line in rows if getattr(line, sort) is None]
    pages, wanted = max(1, -(-len(rows) // PAGE)), query.get("page", "")[:9]
    page = min(max(int(wanted), 1), pages) if wanted.isdecimal() else 1
    return Table(rows[(page - 1) * PAGE : page * PAGE], len(rows), page, pages, sort, descending)


def _has_words(outline: Outline, line: Line, words: list[str]) -> bool:
    shown = (f"#{line.id}", outline.shown_outcome(line), line.hypothesis, line.reason, line.route or "")
    text = " ".join((*shown, *outline.labels.get(line.id, ()))).casefold()
    return all(word in text for word in words)
