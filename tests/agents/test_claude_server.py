"""The loopback server refuses what the real service refuses, so that passing it means something."""

import json
from http.client import HTTPConnection

import pytest

from tests.model_server import KEY, ModelServer, call, safe_environment, thinking

TOOL = {"name": "view", "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}}}
FIRST = {
    "model": "claude-opus-5-6",
    "max_tokens": 9,
    "tools": [TOOL],
    "messages": [{"role": "user", "content": "Go"}],
}
THOUGHT = {"type": "thinking", "thinking": "hm", "signature": "thinking_0"}
USE = {"type": "tool_use", "id": "tool_use_1", "name": "view", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "tool_use_1", "content": "seen"}
MARKED = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}


def second(prompt="Go", said=(THOUGHT, USE), answer=(RESULT,)):
    turns = zip(("user", "assistant", "user"), (prompt, said, answer), strict=True)
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def post(server, body, key=KEY):
    connection = HTTPConnection(server.url.removeprefix("http://"))
    connection.request(
        "POST", "/v1/messages", json.dumps(body), {"Authorization": f"Bearer {key}"} if key else {}
    )
    with connection.getresponse() as response:
        return response.status, response.read().decode()


@pytest.fixture(scope="module")
def server():
    with ModelServer(lambda request: thinking("hm") + call("view")) as server:
        post(server, FIRST)
        yield server


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        (second(), 200, "message_stop"),
        ({"model": "claude-nope"}, 404, "model"),
        *(({name: 1}, 400, name) for name in ("temperature", "top_p", "top_k", "thinking")),
        ({"tool_choice": {"type": "any"}}, 400, "forcing"),
        ({"tools": [{"name": "a", "input_schema": {"items": {"nullable": True}}}]}, 400, "nullable"),
        ({"system": [MARKED] * 5}, 400, "at most 4"),
        ({"system": " "}, 400, "empty"),
        (second(prompt="Went"), 400, "edited"),
        (second(said=[THOUGHT | {"thinking": "oh"}, USE]), 400, "edited"),
        (second(said=[USE]), 400, "edited"),
        (second(answer="No result"), 400, "tool_result"),
    ],
)
def test_requests(server, change, status, cause):
    answered, body = post(server, FIRST | change)
    assert answered == status and cause in body


@pytest.mark.parametrize("key", [None, "wrong"])
def test_the_key_is_checked(server, key):
    assert post(server, FIRST, key)[0] == 401


def test_the_safe_environment_leads_nowhere_else(monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "real")
    monkeypatch.setenv("https_proxy", "real")
    environment = safe_environment("http://127.0.0.1:1", tmp_path)
    assert "real" not in environment.values() and environment["ANTHROPIC_BASE_URL"] == "http://127.0.0.1:1"
