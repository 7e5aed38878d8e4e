"""Lets the scripted server speak OpenAI's two protocols, so that one suite tests every `Model`.

A request is translated into the Messages API's form, where the same script and the same checks meet it.
"""

import json

from tests.model_server import Error, ModelServer, Request, bad_request

MODELS = {"gpt-6.2-sol", "gpt-6-luna"}
_USE_RESPONSES = (
    "Function tools with reasoning_effort are not supported here. Please use /v1/responses instead."
)


def _text(words):
    return [{"type": "text", "text": words}] if words else []


def _use(id, function):
    return {
        "type": "tool_use",
        "id": id,
        "name": function["name"],
        "input": json.loads(function["arguments"]),
    }


def _result(id, content):
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def _as_messages(body, system, turns, tools, max_tokens, effort):
    messages = []
    for role, blocks in turns:
        if blocks and (not messages or messages[-1]["role"] != role):
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += blocks
    return {
        "model": body["model"],
        "max_tokens": max_tokens,
        "system": _text(system),
        "messages": messages,
        "tools": [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in tools],
        **({"output_config": {"effort": effort}} if effort else {}),
    }


def _counts(usage):
    read, written = (usage.get(f"cache_{kind}_input_tokens", 0) for kind in ("read", "creation"))
    details = {"cached_tokens": read, "cache_write_tokens": written}
    return usage["input_tokens"] + read + written, usage["output_tokens"], details


def _halves(text):
    return text[:5], text[5:]


class _OpenAIServer(ModelServer):
    def __init__(self, script=()):
        super().__init__(script, MODELS)

    def environment(self, folder):
        return super().environment(folder) | {"OPENAI_API_KEY": self.key, "OPENAI_BASE_URL": self.url}

    def error_body(self, error):
        return {"error": {"message": error.message, "type": error.type, "code": error.code, "param": None}}


class ChatServer(_OpenAIServer):
    def receive(self, path, body, headers):
        if path != "/chat/completions":
            return Error(404, "not_found_error", "Not found")
        if "max_tokens" in body or body.get("tools") == [] or not body["stream_options"]["include_usage"]:
            return bad_request("Unsupported parameter")
        system = "".join(m["content"] for m in body["messages"] if m["role"] == "system")
        turns = [self._turn(message) for message in body["messages"] if message["role"] != "system"]
        tools = [tool["function"] for tool in body.get("tools", ())]
        limits = body["max_completion_tokens"], body.get("reasoning_effort")
        return self.answer(Request(_as_messages(body, system, turns, tools, *limits), headers))

    def _turn(self, message):
        if message["role"] == "tool":
            return "user", [_result(message["tool_call_id"], message["content"])]
        thoughts = [
            {"type": "thinking", "thinking": detail["text"], "signature": detail.get("signature")}
            for detail in message.get("reasoning_details", ())
        ]
        uses = [_use(call["id"], call["function"]) for call in message.get("tool_calls", ())]
        return message["role"], [*thoughts, *_text(message["content"].strip() and message["content"]), *uses]

    def stream(self, answer, model):
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in self._deltas(answer)]
        if answer.fault is None:
            reasons = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls"}
            reasons |= {"max_tokens": "length", "refusal": "content_filter"}
            finish = {"index": 0, "delta": {}, "finish_reason": reasons.get(answer.stop, answer.stop)}
            names = ("prompt_tokens", "completion_tokens", "prompt_tokens_details")
            usage = dict(zip(names, _counts(answer.usage), strict=True))
            chunks += [{"choices": [finish]}, {"choices": [], "usage": usage}]
        elif "_" in answer.fault:
            chunks.append(
                {
                    "error": {
                        "type": answer.fault,
                        "code": answer.fault,
                        "message": "It failed while streaming.",
                    }
                }
            )
        lines = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        return lines if answer.fault else f"{lines}data: [DONE]\n\n"

    def _deltas(self, answer):
        yield {"role": "assistant", "content": None}
        for index, block in enumerate(answer.blocks):
            if block["type"] == "text":
                yield from ({"content": half} for half in _halves(block["text"]))
            elif block["type"] == "thinking":
                pieces = [*({"text": half} for half in _halves(block["thinking"]))]
                for piece in (*pieces, {"signature": block["signature"]}):
                    yield {"reasoning_details": [{"type": "reasoning.text", **piece}]}
            else:
                yield {
                    "tool_calls": [{"index": index, "id": block["id"], "function": {"name": block["name"]}}]
                }
                for half in _halves(json.dumps(block["input"])):
                    yield {"tool_calls": [{"index": index, "function": {"arguments": half}}]}


class ResponsesServer(_OpenAIServer):
    """Refuses Chat Completions, as OpenAI does for its newer models. `redirected` counts that."""

    redirected = 0

    def receive(self, path, body, headers):
        if path != "/responses":
            self.redirected += 1
            return bad_request(_USE_RESPONSES)
        if body["store"] or any(tool["strict"] for tool in body.get("tools", ())):
            return bad_request("The conversation would be stored, or every argument required")
        turns = list(map(self._turn, body["input"]))
        limits = body["max_output_tokens"], body.get("reasoning", {}).get("effort")
        translated = _as_messages(body, body.get("instructions"), turns, body.get("tools", ()), *limits)
        return self.answer(Request(translated, headers))

    def _turn(self, item):
        match item.get("type"):
            case "function_call_output":
                return "user", [_result(item["call_id"], item["output"])]
            case "function_call":
                return "assistant", [_use(item["call_id"], item)]
            case "reasoning":
                return "assistant", [json.loads(item["encrypted_content"])]
            case "message":
                return "assistant", [
                    b for part in item["content"] if part["text"].strip() for b in _text(part["text"])
                ]
        return "user", _text(item["content"])

    def stream(self, answer, model):
        events = [{"type": "response.created", "response": {"status": "in_progress", "output": []}}]
        events += [{"type": "response.output_text.delta", "delta": json.dumps(answer.blocks)}]
        if answer.fault is None:
            names = ("input_tokens", "output_tokens", "input_tokens_details")
            response = {"output": list(map(self._item, answer.blocks)), "status": "completed"}
            response["usage"] = dict(zip(names, _counts(answer.usage), strict=True))
            if answer.stop not in ("end_turn", "stop_sequence", "tool_use"):
                reason = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(answer.stop)
                response |= {"status": "incomplete", "incomplete_details": {"reason": reason or answer.stop}}
            events.append({"type": f"response.{response['status']}", "response": response})
        elif "_" in answer.fault:
            error = {"type": answer.fault, "code": answer.fault, "message": "It failed while streaming."}
            events.append({"type": "response.failed", "response": {"status": "failed", "error": error}})
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)

    def _item(self, block):
        if block["type"] == "thinking":
            return {"type": "reasoning", "summary": [], "encrypted_content": json.dumps(block)}
        if block["type"] == "text":
            content = [{"type": "output_text", "text": block["text"]}]
            return {"type": "message", "role": "assistant", "content": content}
        arguments = json.dumps(block["input"])
        return {
            "type": "function_call",
            "call_id": block["id"],
            "name": block["name"],
            "arguments": arguments,
        }
