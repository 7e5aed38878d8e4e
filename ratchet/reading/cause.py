"""Finds the line of a failed step's output that says what went wrong."""

import re

from ratchet.text import tail

_ERROR = re.compile(
    r"\w(?:Error|Exception)(?::|$)"
    r"|(?i:\b(?:error|fatal)(?:\[\w+\])?: +[^\s\d.+-]|out of memory|segmentation fault)"
    r"|^panic: |\bpanicked at\b"
)
_NOT_A_NUMBER = re.compile(r"(?i)\berror: +(?:nan|inf)\b")
_VERDICT = re.compile(r"(?i)\bfail(?:s|ed|ures?)?\b|\berrors?\b")


def cause(output: str) -> str:
    """Return the last line if it tells of a failure, or else the last that names an error, or else the last."""
    lines = tail(output, len(output), len(output)).split("\n")
    errors = (line for line in reversed(lines) if _ERROR.search(line) and not _NOT_A_NUMBER.search(line))
    return lines[-1] if _VERDICT.search(lines[-1]) else next(errors, lines[-1])
