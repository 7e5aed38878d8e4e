"""Finds the line of a failed step's output that says what went wrong."""

import re

from ratchet.text import tail

_ERROR = re.compile(
    r"\w(?:Error|Exception)(?::|$)"
    r"|(?i:\b(?:error|fatal)(?:\[\w+\])?: +[^\s\d.+-]|out of memory|segmentation fault)"
    r"|^panic: |\bpanicked at\b"
)
_NOT_A_NUMBER = re.compile(r"(?i)\berror: +(?:nan|inf)\b")
_VERDICT = re.compile(r"(?i)(?<!\b0 )(?<!\bno )\b(?:fail(?:s|ed|ures?)?|errors?)\b")
# These only repeat that the step failed.
_PASSED_ON = re.compile(r"(?i)(?:g?make(?:\[\d+\])?|ninja|srun|wandb): (?!.*out of memory)|npm err")


def cause(output: str) -> str:
    """Return the last line if it tells of a failure, or else the last that names an error, or else the last."""
    lines = tail(output, len(output), len(output)).split("\n")
    own = [line for line in lines if not _PASSED_ON.match(line)] or lines
    errors = (line for line in reversed(own) if _ERROR.search(line) and not _NOT_A_NUMBER.search(line))
    return own[-1] if _VERDICT.search(own[-1]) else next(errors, lines[-1])
