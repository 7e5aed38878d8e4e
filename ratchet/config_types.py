"""Defines and checks the kinds of value that a setting can have."""

import operator
import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from ratchet.text import parse_duration

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq, "<": operator.lt, ">": operator.gt}
_LIMIT = re.compile(r"\s*(<=|>=|==|<|>)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")


def meets_limit(value: float, limit: str) -> bool:
    """Return whether a value meets a limit such as "<= 330"."""
    match = _LIMIT.fullmatch(limit)
    return match is not None and bool(_COMPARISONS[match[1]](value, float(match[2])))


def _check_limit(text: str) -> str:
    if not _LIMIT.fullmatch(text):
        raise ValueError(f'{text!r} is not a limit; write a comparison such as "<= 330"')
    return text


def _check_percentage(value: object) -> object:
    if not isinstance(value, str) or not re.fullmatch(r"\d{1,6}(\.\d+)? ?%", value):
        raise ValueError(f'{value!r} is not a percentage; write one in quotation marks, such as "5%"')
    return value


def _check_pattern(text: str) -> str:
    try:
        groups = re.compile(text).groups
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    if groups != 1:
        raise ValueError("needs exactly one group in parentheses, around the number")
    return text


def _check_repo_path(text: str) -> str:
    """Normalise a relative path, and refuse one that leaves the repository or enters `.git`."""
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if text.startswith(("/", "~")) or not parts or ".." in parts or parts[0] == ".git":
        raise ValueError(f"{text!r} must be a path inside the repository, relative to its root")
    return "/".join(parts)


def _check_output(text: str) -> str:
    """Normalise an entry of `evaluate.outputs`, keeping the slash that marks a folder."""
    path = _check_repo_path(text)
    if path.endswith("\\"):
        raise ValueError(f"{text!r} ends with a backslash; separate folders with /")
    return f"{path}/" if text.endswith("/") else path


def _check_not_empty(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("must not be empty or contain a NUL character")
    return text


def _check_function(text: str) -> str:
    module, _, function = text.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *function.split("."))):
        raise ValueError(
            f'{text!r} does not name a function; write the module and the function as in "sqlparse:format"'
        )
    return text


def _as_list(value: object) -> object:
    """Wrap a single string in a list, so that a list of one may be written without brackets."""
    return [value] if isinstance(value, str) else value


Text = Annotated[str, AfterValidator(_check_not_empty)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
RepoPath = Annotated[Text, AfterValidator(_check_repo_path)]
RepoPaths = Annotated[list[RepoPath], BeforeValidator(_as_list)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
Count = Annotated[int, Field(ge=1)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Limit = Annotated[str, AfterValidator(_check_limit)]
Percentage = Annotated[str, BeforeValidator(_check_percentage)]
Pattern = Annotated[str, AfterValidator(_check_pattern)]
Outputs = Annotated[list[Annotated[Text, AfterValidator(_check_output)]], BeforeValidator(_as_list)]
Functions = Annotated[list[Annotated[str, AfterValidator(_check_function)]], BeforeValidator(_as_list)]
