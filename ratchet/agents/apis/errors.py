"""Sorts a service's errors into outages, which are waited out, and those that block the run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import httpx2

from ratchet.agents.apis.model import Opening
from ratchet.errors import Blocked, Outage
from ratchet.text import one_line

LONGEST_WAIT = 3600.0  # `retry-after` may name weeks; asking again costs nothing
IN_STREAM = 200  # the status of an error that arrives inside a stream

_SPEND_CAP = re.compile(r"spend_limit|usage_limit_exceeded|billing_hard_limit|specified .*API usage limits")
_NO_CREDIT = re.compile(r"billing_error|insufficient_quota|credit.balance")
_POLICY = re.compile(r"invalid_prompt|\w+_policy(_violation)?|content_filter")
_TOO_LONG = re.compile(r"prompt is too long|exceeds? .*context|context.length", re.IGNORECASE)
_TOO_MANY_TOKENS = re.compile(r"max_(completion_|output_)?tokens|in the (completion|output)|output tokens")


class TooLong(Blocked):
    """The conversation does not fit in the model's context."""


class TooManyTokens(TooLong):
    """The model cannot give as long an answer as the request allows it."""


class NoRoomForAnswer(TooManyTokens):
    """This conversation leaves less room than the request allows for the answer. A shorter one may leave more."""


class Refused(Blocked):
    """The model or its service declines the work, for reasons of policy. Asking again would not be right."""

    def __init__(self, model: str, cause: str) -> None:
        super().__init__(
            f"{model} refused the task: {cause}. Check the method against the service's usage policy, "
            "or change `agent.model`."
        )
        self.cause = cause


class OtherProtocol(Blocked):
    """The service offers this model's tools only through another of its protocols."""


@dataclass(frozen=True)
class ServiceError:
    status: int
    type: str | None
    code: str | None
    message: str
    headers: Mapping[str, str]


def classify(error: ServiceError, model: str, key_variable: str) -> Outage | Blocked:
    """Return an Outage if the error may pass, or else Blocked, with what to do about it."""
    status, said = error.status, one_line(error.message, 300).rstrip(".")
    everything, should_retry = f"{error.type} {error.code} {said}", error.headers.get("x-should-retry")
    outage = Outage(f"the model's service said {error.type or status}: {said}", _retry_after(error.headers))
    if policy := next((kind for kind in (error.code, error.type) if _POLICY.fullmatch(kind or "")), None):
        return Refused(model, f"{policy}: {said}")
    if _SPEND_CAP.search(everything):
        return Blocked(f"The account's spend cap is reached: {said}. Raise it, then run again.")
    if status == 402 or _NO_CREDIT.search(everything):
        return Blocked(f"The account's credit is spent: {said}. Add credit, then run again.")
    if should_retry == "true":
        return outage
    if status in (401, 403) or error.type in ("authentication_error", "permission_error"):
        return Blocked(f"The API key was refused: {said}. Check {key_variable}, then run again.")
    if status in (400, 404) and "v1/responses" in said:
        return OtherProtocol(f"The service refused {model}: {said}. Change `agent.model`.")
    if status == 404:
        return Blocked(
            f"The service does not know {model}: {said}. "
            "Check `agent.model`, `agent.cheap_model`, the models in `team.roles`, and `agent.base_url`."
        )
    if (status in (400, 422) and _TOO_MANY_TOKENS.search(said)) or (
        status == 429 and "Request too large" in said
    ):
        kind = NoRoomForAnswer if status == 429 or _TOO_LONG.search(said) else TooManyTokens
        return kind(
            f"The request does not fit {model}: {said}. Lower `agent.max_tokens`, or change `agent.model`."
        )
    if status == 413 or (status != 429 and _TOO_LONG.search(everything)):
        return TooLong(
            f"The prompt does not fit {model}: {said}. Shorten the method, or change `agent.model`."
        )
    if status == IN_STREAM and error.type != "invalid_request_error":
        return outage
    if status not in (408, 409, 429) and status < 500:
        return Blocked(
            f"The model's service refused a request ({status}): {said}. Check the [agent] settings."
        )
    if should_retry == "false":
        return Blocked(f"The model's service failed ({status}), and said not to try again: {said}.")
    return outage


def unreachable(error: Exception, opening: Opening) -> Outage:
    cause = one_line(str(error.__cause__ or "") or type(error).__name__, 120)
    where = opening.base_url or "the model's service"
    return Outage(f"the connection to {where} failed: {cause}")


def garbled(error: Exception) -> Outage:
    return Outage(f"the model's answer was garbled: {one_line(str(error), 120)}")


def not_a_url(error: httpx2.InvalidURL) -> Blocked:
    return Blocked(f"The model's address is not a URL ({error}). Check `agent.base_url`.")


def require_stream(response: httpx2.Response, api: str) -> None:
    """Raise Blocked unless the response is a stream of events."""
    if "event-stream" not in response.headers.get("content-type", ""):
        raise Blocked(f"{response.url} does not answer as a {api} API. Check `agent.base_url`.")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return min(float(headers[name]) * unit, LONGEST_WAIT)
    return None
