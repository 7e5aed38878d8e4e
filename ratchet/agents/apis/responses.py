"""Implements `Model` for OpenAI's Responses API, the only one in which its newer models both think and use tools."""

from collections.abc import Mapping, Sequence
from typing import Any

import httpx2

from ratchet.agents.apis import errors, openai_client
from ratchet.agents.apis.model import Answer, Opening, Results, ToolCall, estimated_tokens, parsed_arguments
from ratchet.agents.models import Tokens


class Responses:
    def __init__(self, opening: Opening) -> None:
        self._opening = opening
        self._response: Mapping[str, Any] | None = None
        self._streamed = ""
        self._input: list[Any] = []
        # The service stores nothing, so the model's thinking travels in the conversation, encrypted.
        self._request: dict[str, Any] = {
            "model": opening.model,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        if opening.system:
            self._request["instructions"] = opening.system
        if opening.tools:
            self._request["tools"] = list(map(_function, opening.tools))
        if opening.effort:
            self._request["reasoning"] = {"effort": opening.effort}

    def tell(self, results: Results, notes: Sequence[str]) -> None:
        output, self._response = self._output(), None
        while output and output[-1].get("type") == "reasoning":  # cut-off thinking would be refused
            output.pop()
        self._input += output
        self._input += [
            {"type": "function_call_output", "call_id": c.id, "output": r.text} for c, r in results
        ]
        if notes:
            self._input.append({"role": "user", "content": "\n\n".join(notes)})

    async def ask(self, max_tokens: int, timeout: httpx2.Timeout) -> None:
        self._response, self._streamed = None, ""
        async with (
            openai_client.connect(self._opening, timeout) as client,
            await client.responses.create(
                input=self._input, max_output_tokens=max_tokens, stream=True, **self._request
            ) as stream,
        ):
            errors.require_stream(stream.response, "Responses")
            async for event in stream:
                self._add(event.to_dict(warnings=False))

    def answer(self) -> Answer | None:
        if self._response is None:
            return None
        output = self._output()
        parts = [
            part for item in output if item.get("type") == "message" for part in item.get("content") or ()
        ]
        calls = tuple(
            ToolCall(item.get("call_id", ""), item.get("name", ""), parsed_arguments(item.get("arguments")))
            for item in output
            if item.get("type") == "function_call"
        )
        refused = any(part.get("type") == "refusal" for part in parts)
        stop = "refusal" if refused else _stop(self._response, calls)
        if usage := self._response.get("usage"):
            counts = map(usage.get, ("input_tokens", "output_tokens", "input_tokens_details"))
            tokens = openai_client.tokens(*counts)
        else:
            tokens = Tokens(*map(estimated_tokens, ((self._request, self._input), self._streamed)))
        text, refusal = ("".join(part.get(name) or "" for part in parts) for name in ("text", "refusal"))
        return Answer(text, calls, stop, tokens, refusal)

    def _add(self, event: Mapping[str, Any]) -> None:
        """Take in one event. The last one repeats the whole response."""
        self._response = event.get("response") or self._response
        self._streamed += event.get("delta") or ""
        if error := event if event.get("type") == "error" else (self._response or {}).get("error"):
            raise openai_client.failure(error, self._opening)

    def _output(self) -> list[Mapping[str, Any]]:
        return list((self._response or {}).get("output") or ())


def _stop(response: Mapping[str, Any], calls: Sequence[ToolCall]) -> str | None:
    if response.get("status") == "completed":
        return "tool_use" if calls else "end_turn"
    if response.get("status") != "incomplete":
        return None
    reason = (response.get("incomplete_details") or {}).get("reason") or "incomplete"
    return {"max_output_tokens": "max_tokens", "content_filter": "refusal"}.get(reason, reason)


def _function(tool: Mapping[str, Any]) -> dict[str, Any]:
    """Without `strict: false`, the model would have to give every optional argument."""
    named = {"type": "function", "name": tool["name"], "description": tool["description"]}
    return named | {"parameters": tool["input_schema"], "strict": False}
