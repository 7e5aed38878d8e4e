"""The report as the description of a pull request."""

import re
from collections.abc import Iterator, Sequence

from ratchet.text import counted, member_changes, number, one_line
from ratchet.views.log import LogEntry
from ratchet.views.report import LISTED, Report, by_gain, caveats
from ratchet.views.wording import gain, movement

KEEPS = 50  # GitHub refuses a description of more than 65,536 characters


def write_markdown(report: Report) -> str:
    return "\n\n".join(filter(None, _blocks(report))) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    yield f"## {_inert(report.verdict.headline)}"
    yield "\n".join(f"- {_inert(line, 600)}" for line in (*report.verdict.details, *caveats(report.status)))
    yield from _keeps(report)
    yield from _how_to_repeat(report)
    if report.moved:
        yield "### Other numbers that moved"
        yield "\n".join(
            f"- {_inert(one.name)}: {number(one.before)} → {number(one.after)}, {movement(one.before, one.after)}"
            for one in report.moved[:LISTED]
        )
        if not report.moved[0].fresh:
            yield "These were measured at different times, so the machine may account for a change in speed."
    for title, log in (
        ("Promising, and not on the branch", report.promising),
        ("The closest misses", report.near_misses),
        ("Could not be told from noise", report.unclear),
        ("The worst dead ends", report.dead_ends),
    ):
        if log:
            yield f"### {title}"
            yield _table(report, log[: LISTED // 2])
    yield f"### The run {_inert(report.status.run)}"
    yield "\n".join(f"- {label}: {_inert(total)}" for label, total in report.totals.items())


def _keeps(report: Report) -> Iterator[str]:
    """Describe what the branch ships: the keeps that stand, and what they may break."""
    keeps = [keep for keep in report.keeps if not keep.undoes and not keep.undone_by]
    largest = {keep.id for keep in by_gain(keeps)[:KEEPS]}
    shown = [keep for keep in keeps if keep.id in largest]
    if shown:
        yield "### Keeps"
        yield _table(report, shown)
    if rest := len(keeps) - len(shown):
        yield f"And {counted(rest, 'smaller keep')}: `ratchet log --outcome kept` lists them."
    if risks := [f"{keep.id}: {_inert(risk, 300)}" for keep in keeps for risk in keep.risks]:
        yield "### Risks that the reviewing models named"
        yield _list("risks", risks)
    if undos := [keep for keep in report.keeps if keep.undoes]:
        yield "### Kept, and then taken out"
        yield _list(
            "undos",
            [_inert(" — ".join(filter(None, (undo.title, undo.note))), 300) for undo in undos],
            LISTED,
        )


def _how_to_repeat(report: Report) -> Iterator[str]:
    if not report.base or not report.steps_to_repeat:
        return
    yield "### To repeat it"
    yield (
        f"Run these before and after the change, and compare {_inert(report.status.metric)}. "
        f"The benchmark and its workload are those of the commit {report.base[:12]}."
    )
    script = "\n".join(f"# {key}\n{command[:2000]}" for key, command in report.steps_to_repeat.items())
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", script))])
    yield f"{fence}sh\n{script}\n{fence}"
    if "checks" not in report.steps_to_repeat:
        yield "No checks were run."
    if report.machine:
        yield f"The machine that wrote this report: {_inert(report.machine)}."


def _list(what: str, items: Sequence[str], limit: int = KEEPS) -> str:
    rest = [f"More {what} are in `ratchet log --json`."] if len(items) > limit else []
    return "\n".join(f"- {item}" for item in (*items[:limit], *rest))


def _table(report: Report, log: Sequence[LogEntry]) -> str:
    """List experiments by id. Their hashes would mislead, since `apply` makes new commits."""
    metric, unit = _inert(report.status.metric), f" ({_inert(report.unit)})" if report.unit else ""
    rows = [
        ("id", "hypothesis", metric + unit, f"gain{unit or ' in ' + metric}", "measurements"),
        ("--:", "---", "--:", "--:", "--:"),
        *(_row(report, entry) for entry in log),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _row(report: Report, entry: LogEntry) -> tuple[str, ...]:
    afresh = report.afresh.get(entry.id)
    title = _inert(entry.labelled)
    if afresh and not afresh.holds:
        title += " **(does not hold when measured afresh)**"
    if entry.members:
        title += f" ({_inert(member_changes(entry.members, 8), 400)})"
    figures = (number(entry.value), gain(entry.gain, entry.gain_error), str(len(entry.measurements) or "-"))
    return (str(entry.id), title, *figures)


def _inert(text: str, limit: int = 200) -> str:
    """Plain text on one line. The invisible joiner stops links, mentions and `fixes #1`, as no backslash does."""
    line = re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#=]", r"\\\g<0>", one_line(text, limit))
    return re.sub(r"(?i)[@#](?=\w)|:(?=//)|\bwww(?=\.)|\bGH(?=-\d)", "\\g<0>\u2060", line)
