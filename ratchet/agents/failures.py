"""Works out why a launch of a command failed: by the status that a CLI reports, or else by what it printed."""

import re
import time
from datetime import datetime, timedelta, tzinfo
from enum import Enum
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ratchet.agents.base import Exit
from ratchet.agents.clis.preset import NO_RESULT, Report
from ratchet.errors import Outage
from ratchet.text import one_line, tail

TRY_LATER = 75  # EX_TEMPFAIL
CANNOT_START = (126, 127)

# The CLIs' own notices. These count even after exit code 0, when they begin a one-line answer.
_LIMIT_NOTICE = (
    r"you(.ve| have) (hit|reached) your [\w -]{0,20}limit"
    r"|(claude (ai )?usage|5-hour|weekly|session) limit reached"
)
# What any command may say in a few lines, in place of doing its work. Its name or the time may come first.
_PLAIN_NOTICE = re.compile(
    rf"\W*(\S+[:\]] +){{0,3}}(error\W+)?({_LIMIT_NOTICE}"
    r"|(your |api )?(usage|rate|daily|hourly|monthly)[ -]limit (is |has been )?"
    r"(reached|exceeded)|too many requests|quota exceeded)",
    re.IGNORECASE,
)
_NOTICE_LINES = 5
_OUTAGE = re.compile(
    _LIMIT_NOTICE + r"|usage.limit.(reached|exceeded)|rate.?limit.?(error|reached|exceeded)|too many requests"
    r"|out of (extra )?usage|quota exceeded|(exceeded|exhausted) your [\w ]{0,20}(quota|capacity)"
    r"|resource(_| has been )exhausted|overloaded.error|is overloaded|at capacity|experiencing high demand"
    r"|temporarily limiting requests|an internal error has occurred|status:? (429|5\d\d)\b"
    r"|stream disconnected|waiting for network|fetch failed|error sending request"
    r"|api error: (.{0,20}\b429|5\d\d|connection|unable to connect|request timed out)",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(
    r"credit balance is too low|insufficient_quota|quota exceeded\. check your plan|requires billing"
    r"|specified .{0,20}API usage limits|spend.limit|billing_hard_limit",
    re.IGNORECASE,
)
_NO_LOGIN = re.compile(
    r"not logged in|invalid api key|api key not valid|status:? 401\b|run /login|sign in again"
    r"|could not load .{0,30}credentials|missing environment variable",
    re.IGNORECASE,
)
_RESET_TIME = re.compile(
    r"(?:resets?(?: at| on)?|try again at) (?:(?P<day>[a-z]{3} \d\d?)(?:st|nd|rd|th)?,?(?: \d{4},?| at)? )?"
    r"(?P<hour>\d\d?)(?::(?P<minute>[0-5]\d))? ?(?P<half>[ap]m)(?: \((?P<zone>[\w/+-]+)\))?",
    re.IGNORECASE,
)
_RESET_DELAY = re.compile(r"(?:reset after|retry in) (?:(\d+)h)?(?:(\d+)m(?!s))?(?:(\d+(?:\.\d+)?)s)?")


class Refusal(Enum):
    """Names the failures that waiting cannot mend, each with what happened and what to do."""

    CANNOT_START = ("could not be started", "Mend it or change `agent.command`")
    NO_CREDIT = ("has no credit left", "Add credit or raise the account's limit")
    NO_LOGIN = (
        "has no login or key that its service accepts",
        "Log in or mend the key. Other keys are kept from it unless you name them in `agent.secrets`. Do that",
    )


def has_failed(exit: Exit, report: Report) -> bool:
    return exit.code != 0 or report.error is not None


def recognise(exit: Exit, report: Report) -> Outage | Refusal | None:
    """Return what went wrong with a launch, or None if nothing did or the cause is unknown."""
    lines, status = _error_lines(exit, report), report.status or 0
    if exit.code in CANNOT_START:
        return Refusal.CANNOT_START
    if exit.code == TRY_LATER:
        return _outage(next(filter(_OUTAGE.search, lines), f"try later (exit code {TRY_LATER})"), report)
    if status == 402 or any(map(_NO_CREDIT.search, lines)):
        return Refusal.NO_CREDIT
    if status in (408, 409, 429) or status >= 500:
        return _outage(report.error or str(status), report)
    if status in (401, 403) or any(map(_NO_LOGIN.search, lines)):
        return Refusal.NO_LOGIN
    line = next(filter(_OUTAGE.search, lines), None)
    return _outage(line, report) if line else None


def limit_notice(exit: Exit, report: Report) -> Outage | None:
    """Return the outage that a command tells of although it exits with 0. The caller checks that it did no work."""
    streams = [[line for line in text.splitlines() if line.strip()] for text in (report.text, exit.stderr)]
    if any(
        "hypothesis:" in line.lower() or line.lstrip().startswith("{") for line in streams[0] + streams[1]
    ):
        return None  # it is an answer
    for lines in streams:
        if len(lines) <= _NOTICE_LINES and any(map(_PLAIN_NOTICE.match, lines)):
            return None if _NO_CREDIT.search(said := " ".join(lines)) else _outage(said, report)
    return None


def last_words(exit: Exit, report: Report) -> str:
    """Return the error that the command reported, or else the end of what it printed."""
    if report.error and report.error != NO_RESULT:
        return tail(report.error, 10, 1500)
    # A CLI's events quote files and logs, which may mention anything.
    stdout = re.sub(r'(?m)^\{"type".*\n?', "", exit.stdout) if report.error else exit.stdout
    return "\n".join(filter(None, (tail(stdout, 10, 1500), tail(exit.stderr, 20, 1500))))


def seconds_until_reset(notice: str, now: float) -> float | None:
    """Return how long it is until the time that a notice names, or None if it names none that is to come."""
    if stamp := re.search(r"\|(\d{10})\b", notice):
        seconds = int(stamp[1]) - now
    elif delay := _RESET_DELAY.search(notice):
        seconds = sum(float(n or 0) * unit for n, unit in zip(delay.groups(), (3600, 60, 1), strict=True))
    elif named := _RESET_TIME.search(notice):
        seconds = _next_moment(named, now) - now
    else:
        return None
    return seconds if seconds > 0 else None


def _error_lines(exit: Exit, report: Report) -> list[str]:
    """Return the lines in which a launch may say why it failed.

    Lines with a hypothesis are left out, since a hypothesis may mention anything, such as a rate limit.
    """
    if not has_failed(exit, report):
        is_notice = "\n" not in report.text and re.match(_LIMIT_NOTICE, report.text, re.IGNORECASE)
        return [report.text] if is_notice else []
    return [line for line in last_words(exit, report).splitlines() if "hypothesis:" not in line.lower()]


def _outage(notice: str, report: Report) -> Outage:
    now = time.time()
    wait = max(0.0, report.resets_at - now) if report.resets_at else seconds_until_reset(notice, now)
    return Outage(f"the agent's command said: {one_line(notice, 200)}", wait or None)


def _next_moment(named: re.Match[str], now: float) -> float:
    """Return the end of the minute that is named. One of the last hour has passed; it does not mean tomorrow."""
    today = datetime.fromtimestamp(now, _zone(named["zone"]))
    hour = int(named["hour"]) % 12 + (12 if named["half"].lower() == "pm" else 0)
    first = today.replace(hour=hour, minute=int(named["minute"] or 0), second=59, microsecond=0)
    moments = (first + timedelta(days=days) for days in range(366))
    on_the_day = (m for m in moments if not named["day"] or named["day"].title() == f"{m:%b} {m.day}")
    return next((m.timestamp() for m in on_the_day if m.timestamp() > now - 3600), now)


def _zone(name: str | None) -> tzinfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None
