"""With `metric.examples`, what `run` and `score` print may tell of those set aside. This is what may be passed on."""

import re

NOTICE = "[What the measurement printed is withheld, since it may tell of the examples that are set aside.]\n"
# These errors speak of the code. Any other may quote the data that it met.
_OF_CODE = "(?:Name|UnboundLocal|Syntax|Indentation|Tab|Import|ModuleNotFound)Error"
_SAFE = re.compile(
    r'^  File "[^"\n]+", line \d+(?:, in \S+)?$'
    rf"|^{_OF_CODE}: .*"
    r"|^AttributeError: (?:module '[\w.]+'|'\w+' object) has no attribute '\w+'"
    r"|^TypeError: [\w.<>]+\(\) (?:got an unexpected keyword argument '\w+'|missing \d+ required .*|takes .* given)"
    r"|^[\w.]*(?:Error|Exception)\b",
    re.MULTILINE,
)


def place_of_failure(output: str) -> str:
    """Return the places and the kind of the error that ended a step, from its last traceback."""
    return "".join(f"{line}\n" for line in _SAFE.findall(output.rpartition("Traceback (most recent")[2]))
