"""The status on one screen."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from ratchet.text import counted, duration, number, one_line, some
from ratchet.views.log import tabulate
from ratchet.views.runs import ALIVE, STATE_STYLES
from ratchet.views.status import Status
from ratchet.views.terminal import LABEL, Cell, Sheet
from ratchet.views.wording import clock, dollars, movement, tally

HEIGHT = 23  # and the shell's prompt makes 24
CHART_ROWS = 3
DOING_ROWS = 3
REFRESH = 1.0
MESSAGE = 200  # characters; --json has the whole of it
_BARS = " ▁▂▃▄▅▆▇█"
_BASES = {"verified": ", afresh", "chain": ", by the keeps' own gains"}
UNSEEN = {"aside": ", on the examples set aside", "holdout": ", on the holdout"}
_REQUESTS = {"pause": "asked to pause", "stop": "stopping after the work in hand", "now": "stopping now"}


def write_status(status: Status) -> Sheet:
    sheet = Sheet(fit=True)
    sheet.line((status.run, "bold"), "  ", *_headline(status), cut=True)
    sheet.field("Why", one_line(status.why, MESSAGE) if status.branch and status.state != "blocked" else "")
    sheet.field("Now", *_now(status), cut=True)
    sheet.field("Slots", *_slots(status), cut=True)
    sheet.field("Best", (marked_progress(status), "bold" if status.counts["kept"] else ""))
    sheet.field("Promising", promising(status), cut=True)
    sheet.field("Evidence", *_evidence(status))
    sheet.field("Seeds", *seed_lines(status.varied_seeds, status.fixed_seeds, 2))
    sheet.field("Weakness", *((weakness, "yellow") for weakness in status.weaknesses))
    sheet.field("Outcomes", tally(status.tally))
    sheet.field("Spent", spent(status) if status.branch else "")
    sheet.field(
        "Guard",
        f"{clock(status.guard_at)} {one_line(status.guard or '', MESSAGE)}" if status.guard_at else "",
    )
    sheet.field("Needs you", *(needs(status) if status.needs_you else ["no"]))
    if status.outputs:
        path = min(status.outputs, os.path.relpath(status.outputs), key=len)
        sheet.line(("Outputs".ljust(LABEL), "dim"), path)
    _write_history(sheet, status)
    return sheet


def watch(read: Callable[[], Status]) -> None:
    """Redraws until Ctrl-C, and then leaves the last status on the screen."""
    from rich.live import Live
    from rich.text import Text

    sheet = write_status(read())
    try:
        with Live(console=sheet.console, screen=True, auto_refresh=False, redirect_stdout=False) as live:
            while True:
                live.update(Text("\n").join(sheet.lines), refresh=True)
                time.sleep(REFRESH)
                sheet = write_status(read())
    finally:
        sheet.print()


def progress(status: Status) -> str:
    """Say how much better the best is than the base."""
    if status.best is None:
        return f"no value of {status.metric} yet"
    made = status.progress
    best = f"{status.metric} {number(made.after if made else status.best)} {status.unit}".rstrip()
    if status.baseline is None:
        return f"{best} (experiment {status.best_experiment})"
    if made is None:
        return f"{best}, the baseline; nothing is kept{' yet' if status.state in ALIVE else ''}"
    change = "the same as" if made.after == made.before else f"{movement(made.before, made.after)} than"
    return f"{best}, {change} {number(made.before)} (experiment {status.best_experiment})"


def marked_progress(status: Status) -> str:
    """Say how much better the best is, and what that figure rests on."""
    if not status.progress:
        return progress(status)
    only = f"; better on {status.only_on}, not proven" if status.only_on else ""
    unseen = UNSEEN.get(status.verified[-1].split) if status.verified else None
    return progress(status) + (unseen or _BASES.get(status.progress.basis, "")) + only


def seed_lines(varied: Sequence[str], fixed: Mapping[str, str], most: int) -> Iterator[str]:
    """Say which hard-coded seeds vary, and why the others do not."""
    if varied:
        yield f"Varied: {some(varied, most)}."
    if fixed:
        yield f"As written: {some([f'{seed} ({why})' for seed, why in fixed.items()], most)}."


def promising(status: Status) -> str:
    """Name the changes that look better and wait for a proof, and say what they may bring."""
    if not (found := status.promising):
        return ""
    ids = ", ".join(f"#{id}" for id in found.experiments)
    value = f", about {number(found.value)} {status.unit}".rstrip() if found.gain > 0 else ""
    return f"{counted(len(found.experiments), 'change')}{value}, not proven and so not on the branch: {ids}"


def set_up(status: Status) -> str:
    confinement = "unconfined" if status.sandbox == "none" else f"confined by {status.sandbox}"
    noise = (
        []
        if status.noise is None or status.pairing
        else [f"noise sd {status.noise:.2g}" if status.noise else "no noise"]
    )
    return ", ".join([f"{status.protection} metric", confinement, *noise])


def _headline(status: Status) -> list[Cell]:
    if status.branch is None:
        return ["imported log"]
    state = (status.state, f"bold {STATE_STYLES.get(status.state, '')}")
    since = (
        f"since {clock(status.started_at)}" if status.state == "running" else f"at {clock(status.updated_at)}"
    )
    when = f", last heard {since}" if status.state == "dead" else f" {since}"
    return [state, when, (f"  {status.branch}  {status.agent}".rstrip(), "dim")]


def _now(status: Status) -> Iterator[str]:
    if status.request and (status.request, status.state) != ("pause", "paused"):
        yield _REQUESTS.get(status.request, status.request)
    yield status.activity
    shown = status.doing if len(status.doing) <= DOING_ROWS else status.doing[: DOING_ROWS - 1]
    for doing in shown:
        yield f"#{doing.id} " + ": ".join(filter(None, (doing.reason or doing.outcome, doing.hypothesis)))
    if shown != status.doing:
        yield f"and {len(status.doing) - len(shown)} more in flight"
    if status.state == "running" and not status.activity and not status.doing:
        yield "between experiments"


def _slots(status: Status) -> Iterator[str]:
    for slot in status.slots:
        yield f"{slot.number} {slot.state}: {slot.detail or slot.name or 'no answer yet'} ({slot.entry})"


def _evidence(status: Status) -> Iterator[Cell]:
    if status.branch is None:
        yield "imported numbers, which ratchet did not measure"
        return
    yield from ((one.words, one.style) for one in status.verified)
    if status.counts["kept"] and not status.verified:
        overdue = ("not verified: run `ratchet verify`", "yellow")
        yield "not verified yet: the run ends with that" if status.state in ALIVE else overdue
    yield set_up(status)
    if status.pairing:
        yield str(status.pairing)
    if status.examples:
        yield str(status.examples)


def spent(status: Status) -> str:
    total, budget = "cost unknown" if status.usd is None else dollars(status.usd), status.budget
    if budget is None:
        return total
    experiments = counted(budget.spent_experiments, "experiment")
    if budget.experiments is not None:
        experiments = f"{budget.spent_experiments:,} of {counted(budget.experiments, 'experiment')}"
    seconds = duration(budget.spent_seconds) + (f" of {duration(budget.seconds)}" if budget.seconds else "")
    seconds += f", until {clock(budget.deadline)} {budget.deadline:%Z}" if budget.deadline else ""
    usd = total if status.usd is None else dollars(budget.spent_usd)
    usd += "" if budget.usd is None else f" of {dollars(budget.usd)}"
    earlier = status.usd is not None and status.usd - budget.spent_usd >= 0.01
    return f"{experiments}, {seconds}, {usd}" + (f" ({total} in all)" if earlier else "")


def needs(status: Status) -> list[Cell]:
    found = list(status.warnings)
    if any(not one.holds for one in status.verified):
        found.append("The gain does not hold. `ratchet verify --each` shows which keeps carry it.")
    if status.state == "dead":
        found.insert(0, "The daemon was killed. `ratchet run` goes on where it stopped.")
    if status.state == "blocked":
        found.insert(0, status.why or "The run is blocked.")
    # A block is also put in the inbox.
    questions = [asked for asked in status.questions if asked.text not in found]
    if len(questions) == 1:
        (asked,) = questions
        found.append(
            f"#{asked.id} {'waits for approval' if asked.approval else 'asks'}: {one_line(asked.text, 100)}"
        )
        found.append(f"See `ratchet inbox`; `ratchet approve {asked.id}` or `ratchet reject {asked.id}`.")
    elif questions:
        found.append(f"{len(status.questions)} questions wait for you: see `ratchet inbox`.")
    return [(one_line(need, 2 * MESSAGE), "bold yellow") for need in found]


def _write_history(sheet: Sheet, status: Status) -> None:
    """The chart and the latest experiments take the room that is left."""
    height = max(sheet.console.height - 1, HEIGHT) if sheet.console.is_terminal else HEIGHT
    if len(set(status.trend)) > 1 and height - len(sheet.lines) >= CHART_ROWS + 5:
        sheet.line()
        _write_chart(sheet, status.trend)
    if status.latest and (room := height - len(sheet.lines) - 2) > 0:
        sheet.line()
        tabulate(sheet, status.latest[-room:])


def _write_chart(sheet: Sheet, trend: tuple[float, ...]) -> None:
    low, high = min(trend), max(trend)
    labels = [number(high), *[""] * (CHART_ROWS - 2), number(low)]
    margin = max(LABEL - 2, *map(len, labels))
    columns = max(min((sheet.width or 0) - margin - 2, 60, 4 * len(trend)), 2)
    values = [trend[round(at * (len(trend) - 1) / (columns - 1))] for at in range(columns)]
    eighths = [1 + round((8 * CHART_ROWS - 1) * ((v / 2 - low / 2) / (high / 2 - low / 2))) for v in values]
    for row, label in enumerate(labels):
        floor = 8 * (CHART_ROWS - 1 - row)
        bars = "".join(_BARS[min(max(height - floor, 0), 8)] for height in eighths).rstrip()
        sheet.line((f"{label:>{margin}} {'┤' if label else '│'}", "dim"), (bars, "green"), cut=True)
