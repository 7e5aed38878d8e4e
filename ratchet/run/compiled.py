"""Recognises compiled code by name: its sources, and the commands that compile them."""

import re

SOURCE = re.compile(
    r"\.(c|h|cc|cpp|cxx|hh|hpp|cu|cuh|rs|go|zig|pyx|pxd|f|f90|java|kt|scala|swift|hs|ml)$", re.IGNORECASE
)
# These compile every time. Cargo and make do so only when `build` has not done it for them.
COMPILER = r"(?:cc|c\+\+|gcc|g\+\+|clang|clang\+\+|nvcc|rustc|javac|gfortran)(?:-\d+)?"
_ALWAYS = rf"{COMPILER}|go (?:build|run)|zig (?:run|build-exe)"
_IF_STALE = (
    r"cargo(?: \+\S+)? (?:run|build|bench|test)|go test|make|ninja|cmake --build|\S+ setup\.py build\w*"
)
_COMMAND = r"(?m)(?:^|[;&|(])\s*(?:\w+=\S*\s+|(?:exec|time|env)\s+)*(?:[\w./-]*/)?({})(?=\s|;|$)"


def compiler_in(script: str, *, built: bool) -> str | None:
    """Return a command of this shell script that would compile. `built` says that a `build` step comes first."""
    found = re.search(_COMMAND.format(_ALWAYS if built else f"{_ALWAYS}|{_IF_STALE}"), script)
    return found[1] if found else None
