"""Implements `Model` for Anthropic's Messages API."""

import os
import re
from collections.abc import Sequence
from typing import Any

import anthropic
import httpx2
from anthropic.types import Message

from ratchet.agents.apis import errors
from ratchet.agents.apis.model import (
    HEADERS,
    Answer,
    Opening,
    Results,
    ToolCall,
    certificates,
    estimated_tokens,
)
from ratchet.agents.models import Tokens
from ratchet.errors import Blocked
from ratchet.text import one_line

_CACHED = {"cache_control": {"type": "ephemeral"}}
# Later models think without being asked, and some refuse the switch. Earlier ones do not know this form of it.
_THINKS_WHEN_ASKED = re.compile(r"(opus|sonnet)-4[-.][6-9](?!\d)")


class Messages:
    def __init__(self, opening: Opening) -> None:
        self._opening = opening
        self._received: Message | None = None
        self._request: dict[str, Any] = {"model": opening.model, "messages": []}
        if opening.system:
            self._request["system"] = [{"type": "text", "text": opening.system, **_CACHED}]
        if opening.tools:
            self._request |= {"tools": opening.tools, **_CACHED}
        if opening.effort:
            self._request["output_config"] = {"effort": opening.effort}
            if _THINKS_WHEN_ASKED.search(opening.model):
                self._request["thinking"] = {"type": "adaptive"}

    def tell(self, results: Results, notes: Sequence[str]) -> None:
        if blocks := self._blocks_to_repeat():
            self._request["messages"].append({"role": "assistant", "content": blocks})
        self._received = None
        content = [
            {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": result.text,
                "is_error": result.is_error,
            }
            for call, result in results
        ]
        content += [{"type": "text", "text": note} for note in notes]
        self._request["messages"].append({"role": "user", "content": content})

    async def ask(self, max_tokens: int, timeout: httpx2.Timeout) -> None:
        self._received = None
        try:
            await self._stream(max_tokens, timeout)
        except anthropic.APIStatusError as error:
            said, headers = str(error.api_message or error.message), error.response.headers
            found = errors.ServiceError(error.status_code, error.type, error.error_code, said, headers)
            raise errors.classify(found, self._opening.model, "ANTHROPIC_API_KEY") from error
        except (anthropic.APIConnectionError, anthropic.RetryableError) as error:
            raise errors.unreachable(error, self._opening) from error
        except anthropic.AnthropicError as error:
            raise Blocked(f"The API credentials cannot be used: {one_line(str(error))}") from error
        except httpx2.InvalidURL as error:
            raise errors.not_a_url(error) from error

    def answer(self) -> Answer | None:
        if (message := self._received) is None:
            return None
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = tuple(
            ToolCall(block.id, block.name, block.input if isinstance(block.input, dict) else {})
            for block in message.content
            if block.type == "tool_use"
        )
        why = (getattr(message.stop_details, key, None) for key in ("category", "explanation"))
        return Answer(text, calls, message.stop_reason, _tokens(message), ": ".join(filter(None, why)))

    async def _stream(self, max_tokens: int, timeout: httpx2.Timeout) -> None:
        async with (
            self._client(timeout) as client,
            client.messages.stream(**self._request, max_tokens=max_tokens) as stream,
        ):
            errors.require_stream(stream.response, "Messages")
            try:
                async for event in stream:
                    if self._received or event.type == "message_start":
                        self._received = stream.current_message_snapshot
            except (ValueError, IndexError) as error:
                raise errors.garbled(error) from error

    def _client(self, timeout: httpx2.Timeout) -> anthropic.AsyncAnthropic:
        has_key = os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN")
        client = anthropic.AsyncAnthropic(
            api_key="none" if self._opening.base_url and not has_key else None,  # the SDK insists on one
            base_url=self._opening.base_url,
            max_retries=0,
            http_client=anthropic.DefaultAsyncHttpxClient(verify=certificates()),
            timeout=timeout,
            default_headers=HEADERS,
        )
        if not (client.api_key or client.auth_token or client.credentials):
            raise Blocked("The API credentials are incomplete. Set ANTHROPIC_API_KEY, then run again.")
        return client

    def _blocks_to_repeat(self) -> list[dict[str, Any]]:
        """Return the latest answer, without what the service would refuse: empty text and cut-off thinking."""
        if (message := self._received) is None:
            return []
        cut = message.stop_reason not in ("tool_use", "pause_turn")
        blocks: list[dict[str, Any]] = [
            {"type": "text", "text": block.text} if block.type == "text" else block.to_dict()
            for block in message.content
        ]
        return [b for b in blocks if b.get("text", "?").strip() and not (cut and b.get("signature") == "")]


def _tokens(message: Message) -> Tokens:
    if not (usage := message.usage):
        return Tokens()
    # Output is counted only at the end of a stream, so that of a broken one is judged by its length.
    arrived = 0 if message.stop_reason else estimated_tokens([b.to_dict() for b in message.content])
    cached = (usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0)
    return Tokens(usage.input_tokens or 0, max(usage.output_tokens or 0, arrived), *cached)
