"""A loopback Messages server with scripted answers. It refuses what the real service is known to refuse.

    with ModelServer([call("edit", path="a.py", old="1", new="2"), text("Hypothesis: two")]) as server:
        subprocess.run(..., env=server.environment(tmp_path))

A script is a list of answers, or a function from a Request to one; a plain string stands for `text`.
The tools are view(path, first_line), search(text, path), edit(path, old, new, delete), build() and checks().
"""

import json
import os
import threading
import uuid
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

KEY = "dummy-key"
MODELS = {f"claude-{name}" for name in ("opus-5-6", "sonnet-5-6", "opus-5-5", "sonnet-5-5", "haiku-5-5")}
FIELDS = {"model", "max_tokens", "messages", "system", "tools", "tool_choice", "stream", "cache_control"}
FIELDS |= {"output_config", "thinking", "metadata", "stop_sequences"}
KEYWORDS = {"type", "description", "properties", "required", "additionalProperties", "items", "enum", "const"}
KEYWORDS |= {"anyOf", "allOf", "$ref", "$defs", "title", "default", "format", "pattern"}


@dataclass(frozen=True)
class Answer:
    blocks: tuple = ()
    stop: str = "end_turn"
    usage: dict = field(default_factory=lambda: {"input_tokens": 100, "output_tokens": 20})
    fault: str | None = None  # how the stream breaks before its end
    details: dict | None = None  # of a refusal

    def __add__(self, other):
        """`thinking("hm") + text("so") + call("view", path="a")` is one answer of three blocks."""
        return replace(other, blocks=self.blocks + other.blocks)

    def costing(self, **usage):
        return replace(self, usage=self.usage | usage)

    def stopping(self, reason):
        return replace(self, stop=reason)


@dataclass(frozen=True)
class Error:
    status: int
    type: str
    message: str
    code: str | None = None
    headers: dict = field(default_factory=dict)

    def body(self):
        details = {"details": {"error_code": self.code}} if self.code else {}
        return {"type": "error", "error": {"type": self.type, "message": self.message, **details}}


def text(words):
    return Answer(({"type": "text", "text": words},))


def thinking(words):
    return Answer(({"type": "thinking", "thinking": words},))


def call(name, /, **arguments):
    return Answer(({"type": "tool_use", "name": name, "input": arguments},), "tool_use")


def rate_limit(retry_after=None):
    headers = {} if retry_after is None else {"retry-after": str(retry_after)}
    return Error(429, "rate_limit_error", "Too many requests this minute.", headers=headers)


def overloaded():
    return Error(529, "overloaded_error", "Overloaded")


def server_error(status=500):
    return Error(status, "api_error", "Internal server error")


def bad_key():
    return Error(401, "authentication_error", "The API key is invalid.")


def no_credit(status=400):
    kind = "invalid_request_error" if status == 400 else "billing_error"
    return Error(status, kind, "Your credit balance is too low to access the API.")


def spend_cap(code="enforced_spend_limit_reached"):
    return Error(
        429, "rate_limit_error", "The monthly threshold is crossed.", code, {"retry-after": "4000000"}
    )


def bad_request(message):
    return Error(400, "invalid_request_error", message)


def dropped(answer=None):
    """The connection breaks in the middle of the stream."""
    return replace(answer or text("half an"), fault="drop")


def ends_early(answer=None):
    """The stream closes cleanly, but without a stop reason."""
    return replace(answer or text("half an"), fault="end")


def stalls(answer=None):
    """The stream goes silent until the server is closed."""
    return replace(answer or text("half an"), fault="stall")


def garbled(answer=None):
    return replace(answer or text("half an"), fault="garble")


def stream_error(kind="overloaded_error", answer=None):
    """An error event inside a stream whose status was 200."""
    return replace(answer or text("half an"), fault=kind)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _words(content):
    return "\n".join(block["text"] for block in _blocks(content) if block["type"] == "text")


@dataclass(frozen=True)
class Request:
    body: dict
    headers: dict

    @property
    def model(self):
        return self.body["model"]

    @property
    def system(self):
        return _words(self.body.get("system", ""))

    @property
    def prompt(self):
        return _words(self.body["messages"][0]["content"])

    @property
    def tools(self):
        return {tool["name"] for tool in self.body.get("tools", ())}

    @property
    def step(self):
        """0 for the first request of a turn."""
        return sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def results(self):
        """The texts of the tool results in the latest message."""
        blocks = _blocks(self.body["messages"][-1]["content"])
        return [_words(block["content"]) for block in blocks if block["type"] == "tool_result"]

    @property
    def note(self):
        """The text of the latest message, without its tool results."""
        return _words(self.body["messages"][-1]["content"])


def safe_environment(url, folder):
    """This process's environment, changed so that the SDK can reach nothing but `url`."""
    config = Path(folder) / "empty-anthropic-config"
    config.mkdir(parents=True, exist_ok=True)
    kept = {
        k: v
        for k, v in os.environ.items()
        if not k.startswith(("ANTHROPIC_", "OPENAI_")) and "proxy" not in k.lower()
    }
    return kept | {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url, "ANTHROPIC_CONFIG_DIR": str(config)}


def set_environment(monkeypatch, environment):
    for name in os.environ.keys() - environment.keys():
        monkeypatch.delenv(name)
    for name, value in environment.items() - os.environ.items():
        monkeypatch.setenv(name, value)


class ModelServer:
    """`requests` holds those that reached the script, and `refused` the reason for each that did not."""

    def __init__(self, script=(), models=MODELS, key=KEY):
        self.script = script if callable(script) else list(script)
        self.models, self.key = models, key
        self.requests, self.refused = [], []
        self.closing = threading.Event()
        self._lock = threading.Lock()
        self._issued = {}  # tool ids and signatures, with the conversation up to and including their block
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def environment(self, folder):
        return safe_environment(self.url, folder)

    def receive(self, path, body, headers):
        known = path == "/v1/messages"
        return self.answer(Request(body, headers)) if known else Error(404, "not_found_error", "Not found")

    def stream(self, answer, model):
        return "".join(
            f"event: {e}\ndata: {json.dumps({'type': e, **data})}\n\n" for e, data in events(answer, model)
        )

    def error_body(self, error):
        return error.body()

    def answer(self, request):
        if error := self._refusal(request):
            self.refused.append(error.message)
            return error
        with self._lock:
            self.requests.append(request)
            if not callable(self.script):
                answer = self.script.pop(0) if self.script else bad_request("The test's script has run out.")
        if callable(self.script):
            answer = self.script(request)
        answer = text(answer) if isinstance(answer, str) else answer
        return answer if isinstance(answer, Error) else self._signed(answer, request)

    def _signed(self, answer, request):
        blocks = [dict(block) for block in answer.blocks]
        with self._lock:
            for block in blocks:
                if key := {"tool_use": "id", "thinking": "signature"}.get(block["type"]):
                    block[key] = f"{block['type']}_{len(self._issued)}"
                    self._issued[block[key]] = _history(request.body, request.body["messages"], blocks, block)
        return replace(answer, blocks=tuple(blocks))

    def _refusal(self, request):
        if request.headers.get("authorization") in (None, "Bearer ") or (
            self.key and request.headers["authorization"] != f"Bearer {self.key}"
        ):
            return bad_key()
        if request.body.get("model") not in self.models:
            return Error(404, "not_found_error", f"model: {request.body.get('model')}")
        problem = next(_request_problems(request.body), None) or next(self._edits(request.body), None)
        return bad_request(problem) if problem else None

    def _edits(self, body):
        for at, message in enumerate(body["messages"]):
            for block in (blocks := _blocks(message["content"])):
                if block["type"] in ("tool_use", "thinking"):
                    issued = self._issued.get(block.get("id") or block.get("signature"))
                    if issued != _history(body, body["messages"][:at], blocks, block):
                        yield f"messages.{at}: this turn or one before it was edited"


def _history(body, messages, blocks, block):
    """A fingerprint of all that came before `block` and of itself. Cache marks may move."""
    own = [b for b in blocks[: blocks.index(block) + 1] if b["type"] != "text" or b["text"].strip()]
    earlier = [(message["role"], _blocks(message["content"])) for message in messages]
    whole = json.dumps([body.get("system"), body.get("tools"), earlier, own])
    unmarked = json.loads(whole, object_hook=lambda o: {k: v for k, v in o.items() if k != "cache_control"})
    return hash(json.dumps(unmarked, sort_keys=True))


def _request_problems(body):
    yield from (f"{name}: not supported for this model" for name in sorted(body.keys() - FIELDS))
    if "thinking" in body and "-4-" not in body["model"]:
        yield "thinking: not supported for this model"
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield "tool_choice: forcing a tool is not supported for this model"
    if not isinstance(body.get("max_tokens"), int) or not 1 <= body["max_tokens"] <= 128000:
        yield "max_tokens: must be from 1 to 128000"
    for tool in body.get("tools", ()):
        yield from _schema_problems(tool["input_schema"])
    messages = body.get("messages", ())
    if not messages or messages[0]["role"] != "user" or messages[-1]["role"] != "user":
        yield "messages: must begin and end with a user message"
    blocks = [*_blocks(body.get("system", [])), *(b for m in messages for b in _blocks(m["content"]))]
    if sum("cache_control" in part for part in (body, *body.get("tools", ()), *blocks)) > 4:
        yield "at most 4 blocks may have cache_control"
    if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
        yield "text content blocks must not be empty"
    if any(block["type"] == "text" and block.keys() - {"type", "text", "cache_control"} for block in blocks):
        yield "text content blocks permit no extra inputs"
    asked = []
    for at, message in enumerate(messages):
        blocks = _blocks(message["content"])
        answered = [block.get("tool_use_id") for block in blocks if block["type"] == "tool_result"]
        if not blocks:
            yield f"messages.{at}: content must not be empty"
        if sorted(answered) != sorted(asked) or any(b["type"] != "tool_result" for b in blocks[: len(asked)]):
            yield f"messages.{at}: each tool_use needs its tool_result at the start of the next message"
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]


def _schema_problems(schema):
    yield from (f"tools: the schema keyword {name} is not supported" for name in schema.keys() - KEYWORDS)
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), schema.get("items")]
    for part in filter(None, inner):
        yield from _schema_problems(part)


def events(answer, model):
    usage = {"cache_read_input_tokens": None, "cache_creation_input_tokens": None, **answer.usage}
    message = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
    }
    yield "message_start", {"message": message | {"stop_reason": None, "usage": usage | {"output_tokens": 1}}}
    yield "ping", {}
    for index, block in enumerate(answer.blocks):
        if block["type"] == "tool_use":
            empty, kind, key, whole = {"input": {}}, "input_json", "partial_json", json.dumps(block["input"])
        else:
            kind = key = block["type"]
            empty, whole = {key: ""} | ({"signature": ""} if kind == "thinking" else {}), block[key]
        yield "content_block_start", {"index": index, "content_block": block | empty}
        deltas = [{"type": f"{kind}_delta", key: part} for part in (whole[:5], whole[5:])]
        if kind == "thinking":
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield from (("content_block_delta", {"index": index, "delta": delta}) for delta in deltas)
        yield "content_block_stop", {"index": index}
    if answer.fault is None:
        yield (
            "message_delta",
            {"delta": {"stop_reason": answer.stop, "stop_details": answer.details}, "usage": answer.usage},
        )
        yield "message_stop", {}
    elif answer.fault.endswith("_error"):
        yield "error", {"error": {"type": answer.fault, "message": "It failed while streaming."}}


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.owner.receive(self.path.partition("?")[0], body, headers)
        try:
            self._fail(answer) if isinstance(answer, Error) else self._stream(answer, body.get("model"))
        except ConnectionError:
            self.close_connection = True

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in {"connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _fail(self, error):
        data = json.dumps(self.server.owner.error_body(error)).encode()
        self._begin(
            error.status, {"content-type": "application/json", "content-length": len(data), **error.headers}
        )
        self.wfile.write(data)

    def _stream(self, answer, model):
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        data = self.server.owner.stream(answer, model).encode()
        if answer.fault == "garble":
            data += b"event: message_delta\ndata: {\n\n"
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if answer.fault == "stall":
            self.server.owner.closing.wait()
        elif answer.fault != "drop":
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
