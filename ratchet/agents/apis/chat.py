"""Implements `Model` for OpenAI's Chat Completions API, which OpenRouter and the local servers also speak."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx2

from ratchet.agents.apis import errors, openai_client
from ratchet.agents.apis.model import Answer, Opening, Results, ToolCall, estimated_tokens, parsed_arguments
from ratchet.agents.models import Tokens

_STOP_BY_FINISH_REASON = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
    "error": None,
}


class Chat:
    def __init__(self, opening: Opening) -> None:
        self._opening = opening
        self._received: _Received | None = None
        self._messages: list[Any] = [{"role": "system", "content": opening.system}] if opening.system else []
        self._request: dict[str, Any] = {"model": opening.model, "stream_options": {"include_usage": True}}
        if opening.tools:
            self._request["tools"] = list(map(_function, opening.tools))
        if opening.effort:
            self._request["reasoning_effort"] = opening.effort

    def tell(self, results: Results, notes: Sequence[str]) -> None:
        if self._received:
            self._messages.append(self._received.as_message())
            self._received = None
        self._messages += [{"role": "tool", "tool_call_id": c.id, "content": r.text} for c, r in results]
        if notes:
            self._messages.append({"role": "user", "content": "\n\n".join(notes)})

    async def ask(self, max_tokens: int, timeout: httpx2.Timeout) -> None:
        self._received = None
        async with (
            openai_client.connect(self._opening, timeout) as client,
            await client.chat.completions.create(
                messages=self._messages, max_completion_tokens=max_tokens, stream=True, **self._request
            ) as stream,
        ):
            errors.require_stream(stream.response, "Chat Completions")
            self._received = _Received()  # a model may think, at a price, long before the first chunk
            async for chunk in stream:
                self._received.add(chunk.to_dict(warnings=False))

    def answer(self) -> Answer | None:
        if (received := self._received) is None:
            return None
        if usage := received.usage:
            counts = map(usage.get, ("prompt_tokens", "completion_tokens", "prompt_tokens_details"))
            tokens = openai_client.tokens(*counts)
        else:
            tokens = Tokens(*map(estimated_tokens, ((self._request, self._messages), received.as_message())))
        text, refusal = (received.texts.get(name, "") for name in ("content", "refusal"))
        return Answer(text, received.tool_calls(), received.stop(), tokens, refusal)


@dataclass
class _Call:
    id: str
    name: str = ""
    arguments: str = ""
    extra: dict[str, Any] = field(default_factory=dict)  # Gemini signs its thinking here


@dataclass
class _Received:
    """Puts a response together from the chunks of its stream."""

    texts: dict[str, str] = field(default_factory=dict)
    reasoning_details: list[dict[str, Any]] = field(default_factory=list)  # OpenRouter wants them back
    calls: list[_Call] = field(default_factory=list)
    by_index: dict[int | None, _Call] = field(default_factory=dict)
    finish_reason: str | None = None
    usage: Mapping[str, Any] | None = None

    def add(self, chunk: Mapping[str, Any]) -> None:
        self.usage = chunk.get("usage") or self.usage
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            for name in ("content", "refusal", "reasoning_content", "reasoning"):
                if delta.get(name):
                    self.texts[name] = self.texts.get(name, "") + delta[name]
            for piece in delta.get("tool_calls") or ():
                self._add_to_call(piece)
            for piece in delta.get("reasoning_details") or ():
                self._add_to_reasoning(piece)

    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(ToolCall(call.id, call.name, parsed_arguments(call.arguments)) for call in self.calls)

    def stop(self) -> str | None:
        if self.finish_reason is None:
            return None
        if "refusal" in self.texts:
            return "refusal"
        if self.finish_reason == "stop" and self.calls:  # as some servers say after a call
            return "tool_use"
        return _STOP_BY_FINISH_REASON.get(self.finish_reason, self.finish_reason)

    def as_message(self) -> dict[str, Any]:
        """Return the answer as the next request repeats it. Servers refuse arguments that are not JSON."""
        message: dict[str, Any] = {"role": "assistant", "content": "", **self.texts}
        if self.reasoning_details:
            message["reasoning_details"] = self.reasoning_details
        for call in self.calls:
            function = {"name": call.name, "arguments": json.dumps(parsed_arguments(call.arguments))}
            entry = {"id": call.id, "type": "function", "function": function, **call.extra}
            message.setdefault("tool_calls", []).append(entry)
        return message

    def _add_to_call(self, piece: Mapping[str, Any]) -> None:
        """Some servers give every call the same index, and some give none an id."""
        call, function = self.by_index.get(piece.get("index")), piece.get("function") or {}
        if call is None or (function.get("name") and piece.get("id") not in (None, "", call.id)):
            call = self.by_index[piece.get("index")] = _Call(piece.get("id") or uuid.uuid4().hex[:9])
            self.calls.append(call)
        call.name = function.get("name") or call.name
        call.arguments += function.get("arguments") or ""
        if piece.get("extra_content"):
            call.extra["extra_content"] = piece["extra_content"]

    def _add_to_reasoning(self, piece: dict[str, Any]) -> None:
        last = self.reasoning_details[-1] if self.reasoning_details else {}
        if last.get("type") == piece.get("type") == "reasoning.text" and not last.get("signature"):
            last |= piece | {"text": (last.get("text") or "") + (piece.get("text") or "")}
        else:
            self.reasoning_details.append(piece)


def _function(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}
    return {"type": "function", "function": function}
