"""Parses a number as a program prints it, or refuses it and gives the cause."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ratchet.reading.units import KNOWN_UNIT
from ratchet.text import one_line

_WRAPPER = (
    r"""(?:["'$\[] {0,8}|<tf\.Tensor:[^>\n]{0,80}numpy="""
    r"|(?:\w{1,12}\.){0,2}(?i:b?float\d*|u?int\d*|(?:long)?double|(?:meta)?tensor|(?:device)?array|decimal)\()"
)
_DIGITS = (
    r"(?:\d{1,400}+(?:[.,_'\u00a0\u2009\u202f]\d{1,400}+){0,9}+(?:\.(?=[eE][-+]?\d))?|\.\d{1,400}+)"
    r"(?:[eE][-+−]?\d{1,9})?"
)
_NO_NUMBER = r"(?i:nan|inf(?:inity)?|∞|none|null|nil|n/a|undefined|error|failed)(?!\w)"
# It also matches words such as `nan` in place of a number, so that a failure is not hidden by an earlier success.
VALUE = rf"(?P<wrapper>{_WRAPPER}{{0,6}})(?P<number>[-+−]?\$?(?:{_DIGITS}|{_NO_NUMBER}))"

_VALUE = re.compile(VALUE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3}(?=[,.])(?:,\d{3})*|(?:[ ']\d{3})+)(?:\.\d*)?")
_CONTINUED = re.compile(
    r"[-:^．，٫]\d|[a-zA-Z]{1,3}[-+]?\d| ?(?:h|m|min) \d+[.\d]* ?[ms]| ?[x×*] ?10(?:\^|\*\*)"
)
_SPREAD = r"(?: ?(?:±|\+/?-) ?[\d.]+(?:[eE][-+]?\d+)?)?"
_RATE = r"[^\W\d]{0,16}/[^\W\d]{1,16}"
_SMALL_WORDS = "a an and as at after by for from in is of on or over per so than to vs was with"
_REMARKS = (
    "best better worse worst new same ok done good bad pass fail true false yes no up down final total now"
)
_NO_UNIT = "|".join(f"{_SMALL_WORDS} {_REMARKS}".split())
# Any other word is a unit if the value ends with it: `3 furlongs`, but not `0.3 improved`. Before another name
# only a plural is, since `0.3 val acc: 1` has none.
_ANY_WORD = (
    rf"(?!(?i:{_NO_UNIT}|\w+ed|\w+ing)\b)[^\W\d_]{{1,16}}"
    rf"(?=$|(?<=s) [\w/]+ ?[:=]|[\n\t,;)\]\"']|\.(?!\w)| (?:[ (\[|│±+]|$|\n|(?:{_SMALL_WORDS.replace(' ', '|')})\b))"
)
_UNIT = re.compile(
    rf"{_SPREAD}(?: ?(?P<prefix>[kKMGT])(?= (?:{_RATE})))?"
    rf"(?:(?P<joined>%|×|/\d+|{_RATE}|[^\W\d_]{{1,12}}(?!\w))"
    rf"|[ \t]{{1,4}}(?P<apart>{_RATE}|{KNOWN_UNIT}|{_ANY_WORD})(?![\w/]| ?[:=]|\.\w))"
    r"(?: per (?P<per>second|sec|minute|min|hour)\b)?"
)
_AFTER = r"(?: ?(?:[%×]|/\d+|(?:[^\W\d]|/){1,20}))?"
_CELL = re.compile(rf"{VALUE}[.\"')\]]*{_AFTER}{_SPREAD}{_AFTER}(?: *\(.{{0,20}}\))?")


class Unreadable(Exception):
    """There is no usable number. The message is the cause, in one line."""


@dataclass(frozen=True)
class Reading:
    """Holds a number and the unit that was printed after it."""

    value: float
    unit: str = ""
    source: str = field(default="", compare=False)  # the line or the path that it came from
    # The values that it combines, in its unit. An entry that was picked by its position is the only member.
    members: Mapping[str, float] = field(default_factory=dict, compare=False)


def is_value(text: str) -> bool:
    """Says whether the text is one value and no more, such as `12 ms`, `4.2 ± 0.1` or `nan`."""
    return len(text) < 80 and _CELL.fullmatch(text) is not None


def parse(name: str, text: str) -> Reading:
    """Reads the number that `text` begins with."""
    match = _VALUE.match(text)
    shown = one_line(text.partition("\n")[0], 40)
    if not match:
        raise Unreadable(f"{name} is `{shown}`, which is not a number")
    number, rest = match["number"], text[match.end() :]
    if "[" in match["wrapper"] and not re.match(r"\.?\s*\]", rest):
        raise Unreadable(f"{name} is `{shown}`, a list; print one number")
    if _CONTINUED.match(rest) or (re.fullmatch(r"-?\d{1,3}", number) and re.match(r" \d{3}(?![\w%/])", rest)):
        raise Unreadable(f"{name} is `{shown}`, a number in several parts; print one plain number")
    return Reading(_float(name, number), _unit(rest))


def _unit(rest: str) -> str:
    if not (found := _UNIT.match(rest)):
        return ""
    unit = (found["prefix"] or "") + (found["joined"] or found["apart"])
    return f"{unit}/{found['per']}" if found["per"] and "/" not in unit else unit


def _float(name: str, number: str) -> float:
    digits = re.sub(r"\s", " ", number).replace("−", "-").replace("$", "")
    if _GROUPED.fullmatch(digits):
        digits = re.sub("[ ,']", "", digits)
    if "," in digits:
        raise Unreadable(
            f"{name} is `{number[:40]}`, which is ambiguous: a comma may mark decimals or thousands; "
            "print it without one"
        )
    try:
        value = float(digits)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise Unreadable(f"{name} is `{number[:40]}`, which is not a finite number")
    return value


def literals(pattern: str) -> list[str]:
    """Lists pieces of text that every match of a regular expression contains. It may miss some."""
    if re.search(r"\(\?[a-zA-Z]*[ix#]|\\[xuUN0-9]", pattern):
        return []
    pieces, depth = [""], 0
    for atom, repeat in re.findall(r"(?s)(\\.|\[\^?\]?(?:\\.|[^\]])*\]|.)([*+?]+|\{[\d,]+\}[+?]?)?", pattern):
        depth += (atom == "(") - (atom == ")")
        if atom == "|" and not depth:
            return []
        if depth or repeat or not re.fullmatch(r"\\\W|[^.^$)]", atom):
            pieces.append("")
        else:
            pieces[-1] += atom[-1]
    return [piece.strip() for piece in pieces if piece.strip()]
