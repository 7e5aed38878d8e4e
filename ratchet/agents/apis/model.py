"""Defines `Model`, through which the tool loop talks to any service, and the values that pass through it."""

import json
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import httpx2

from ratchet.agents.models import Tokens
from ratchet.agents.tools import ToolResult

# llama.cpp drops streams on reused connections.
HEADERS = {"Connection": "close"}


@dataclass(frozen=True)
class Opening:
    """Holds what stays the same throughout a conversation."""

    model: str
    base_url: str | None
    effort: str | None
    system: str
    tools: Sequence[Mapping[str, Any]]  # each has a name, a description and an input_schema


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Answer:
    """Holds the model's response to one request, or as much of it as has arrived."""

    text: str
    calls: tuple[ToolCall, ...]
    stop: str | None  # in the Messages API's words, such as "tool_use"; None if the response is incomplete
    tokens: Tokens
    refusal: str = ""  # the category and the explanation, as far as the service gives them


Results = Sequence[tuple[ToolCall, ToolResult]]


class Model(Protocol):
    """Holds one conversation in a service's own format. It is only ever appended to."""

    def __init__(self, opening: Opening) -> None: ...

    def tell(self, results: Results, notes: Sequence[str]) -> None:
        """Append the latest answer, if there is one, and then the results of its calls and some notes."""

    async def ask(self, max_tokens: int, timeout: httpx2.Timeout) -> None:
        """Send the conversation and read the response. A failure raises Outage or Blocked.

        It is asynchronous because a thread that waits on a silent socket cannot be interrupted.
        """

    def answer(self) -> Answer | None:
        """Return what has arrived of the latest response. It is paid for even if the stream then broke."""


@cache
def certificates() -> ssl.SSLContext:
    """Load the TLS certificates once, since that takes longer than all the rest of a request."""
    return httpx2.create_ssl_context()


def estimated_tokens(value: object) -> int:
    """Estimate from its length the tokens of something that the service did not count."""
    return len(str(value)) // 3


def parsed_arguments(text: str | None) -> dict[str, Any]:
    """Parse a call's arguments. Any but a JSON object count as none, so the tool says what it needs."""
    try:
        arguments = json.loads(text or "")
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}
