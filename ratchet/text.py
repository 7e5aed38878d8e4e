"""Decodes text files in UTF-8, UTF-16 or UTF-32, and makes text from models and logs safe to show."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ratchet.errors import SetupError

_MARK = "\ufeff"
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[()][0-9A-B]")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SURROGATES = re.compile("[\ud800-\udfff]")
_NOT_TEXT = re.compile("[\0\ud800-\udfff\ufffd]")


@dataclass(frozen=True)
class Decoded:
    """Holds a file's text, with its line ends untouched, and what is needed to encode it the same way again."""

    text: str
    encoding: str = "utf-8"
    mark: str = ""  # the byte order mark, if the file has one
    is_text: bool = True  # False for a binary or damaged file, which must not be written back

    @property
    def newline(self) -> str:
        """Return the line end that most of the text uses."""
        return "\r\n" if 2 * self.text.count("\r\n") > self.text.count("\n") else "\n"

    def encode(self, text: str) -> bytes:
        """Encode `text` with this file's encoding and byte order mark."""
        return (self.mark + text).encode(self.encoding, "surrogateescape")


def encoding_of(start: bytes) -> str:
    """Name the encoding of data that starts with these bytes, with its byte order: "utf-8", "utf-16-le" and so on.

    JSON's rule serves any text: a byte order mark decides, or else the zero bytes of the first character.
    """
    name = json.detect_encoding(start).removesuffix("-sig")
    # Python's plain "utf-16" and "utf-32" would write a file back in this machine's byte order.
    return name + ("-le" if start[0] == 0xFF else "-be") if name in ("utf-16", "utf-32") else name


def decode(data: bytes) -> Decoded:
    """Decode a file's bytes. This never fails, and if the result `is_text`, it encodes to the same bytes again.

    Bytes that are not UTF-8, such as Latin-1's accents, are carried through as lone surrogates.
    """
    encoding = encoding_of(data)
    text = data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "replace")
    is_text = "\0" not in text and text.encode(encoding, "surrogateescape") == data
    return Decoded(text.removeprefix(_MARK), encoding, _MARK if text.startswith(_MARK) else "", is_text)


def read_text(path: Path, limit: int) -> str:
    """Read a text file of the user's, of at most `limit` bytes, and turn every line end into `\\n`."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > limit:
        raise SetupError(f"{path} is over the limit of {limit / 2**20:g} MB. Make it shorter.")
    decoded = decode(data)
    text = decoded.text.replace("\r\n", "\n").replace("\r", "\n")
    if bad := (_SURROGATES if decoded.is_text else _NOT_TEXT).search(text):
        line = text.count("\n", 0, bad.start()) + 1
        raise SetupError(f"{path}, line {line}, is neither UTF-8 nor UTF-16 text. Save it as UTF-8.")
    return text


def plain(text: str) -> str:
    """Remove terminal escapes and control characters, except for tabs and line ends."""
    text = _ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _SURROGATES.sub("\ufffd", _CONTROLS.sub("", text))


def one_line(text: str, limit: int = 300) -> str:
    """Return text as one line of at most `limit` characters that is safe to print."""
    line = " ".join(plain(text).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def tail(text: str, lines: int = 30, limit: int = 4000) -> str:
    """Return the end of a log, with each progress bar in its last state."""
    shown = (line.rstrip("\r").rpartition("\r")[2] for line in text.rstrip().split("\n")[-lines:])
    return plain("\n".join(shown))[-limit:]


def number(value: float | None) -> str:
    """Format a metric's value to six significant digits, or in full if it is large. None gives "-"."""
    return "-" if value is None else f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"


def member_change(before: float, after: float) -> str:
    """Write a change as a signed percentage, or as an amount if it starts from 0."""
    return f"{(after - before) / abs(before):+.1%}" if before else f"{after:+.6g}"


def member_changes(members: Mapping[str, Sequence[float]], most: int) -> str:
    """List how a suite's members changed. Of more than `most`, those that rose and fell furthest are listed."""
    ranked = sorted(
        members, key=lambda name: (members[name][1] - members[name][0]) / (abs(members[name][0]) or 1)
    )
    shown = {*ranked[: most // 2], *ranked[most // 2 - most :]}
    listed = ", ".join(
        f"{one_line(name, 60)} {member_change(*members[name])}" for name in members if name in shown
    )
    return f"{listed}, and {len(members) - most} more" if len(members) > most else listed


def counted(count: int, noun: str) -> str:
    """Write a count with its noun: "1 keep", "2 keeps"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def some(names: Sequence[str], most: int = 8) -> str:
    """List the first few names, and count the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def parse_duration(value: object) -> float:
    """Return the seconds in a duration such as 90, "90s" or "1h30m". Raise ValueError unless it is positive."""
    text = str(value).replace(" ", "").lower()
    if re.fullmatch(r"(\d+(\.\d+)?[dhms])+", text):
        seconds = sum(float(size) * _UNITS[unit] for size, unit in re.findall(r"([\d.]+)(\w)", text))
    else:
        seconds = float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else 0.0
    if not 0 < seconds < math.inf:
        raise ValueError(f'{value!r} is not a duration; write seconds, or "90s", "10m" or "1h30m"')
    return seconds


def duration(seconds: float) -> str:
    """Format seconds as "4.2s", "3m05s" or "1h30m"."""
    if seconds < 59.5:
        return f"{seconds:.2g}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02d}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02d}m"
