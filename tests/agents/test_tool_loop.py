"""A turn of the claude and the openai agent, in each protocol, through the real SDKs against the loopback server."""

import itertools
import json
import socket
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from ratchet.agents import service
from ratchet.agents.choice import choose
from ratchet.agents.models import ANTHROPIC, OPENAI
from ratchet.errors import Blocked, Cancelled, Exhausted, Outage, SetupError
from ratchet.records import Failure, Outcome
from tests import model_server as m
from tests.model_server import ModelServer, call, text, thinking
from tests.openai_server import ChatServer, ResponsesServer
from tests.workspaces import settings, task

VIEW = call("view", path="play/a.py")
EDIT = call("edit", path="play/a.py", old="x = 1", new="x = 3")
PRICE = {"input": 10, "output": 100, "cache_read": 1, "cache_write": 20}


def red(log="assert 1 == 2"):
    return Failure(Outcome.REJECTED, "a check failed", log)


def only(*servers):
    return pytest.mark.parametrize("server", servers, indirect=True)


@pytest.fixture(params=[ModelServer, ChatServer, ResponsesServer])
def server(request, tmp_path, monkeypatch):
    with request.param() as server:
        server.kind, server.provider = (
            ("claude", ANTHROPIC) if request.param is ModelServer else ("openai", OPENAI)
        )
        m.set_environment(monkeypatch, server.environment(tmp_path))
        yield server


@pytest.fixture
def work(server, workspace, context):
    def work(script, agent=None, guards=None, **fields):
        server.script = script if callable(script) else list(script)
        chosen = choose(settings(agent={"kind": server.kind, **(agent or {})}, guards=guards or {}))
        return chosen.agent.work(task(**fields), workspace, context)

    return work


@pytest.mark.long
def test_it_reads_edits_checks_and_answers(work, server, workspace, context):
    reply = work([thinking("hm") + text(" ") + VIEW, text("So.") + EDIT + call("checks"), "Hypothesis: 3"])
    assert (reply.text, reply.ended, reply.steps, reply.model) == (
        "Hypothesis: 3",
        "done",
        3,
        server.provider.strong,
    )
    assert [use.name for use in reply.tools] == ["view", "edit", "checks"]
    assert (workspace.read(), workspace.stepped) == (b"x = 3\ny = 2\n", ["checks"])
    assert "1\tx = 1" in server.requests[1].results[0]
    assert server.requests[2].body["messages"][1]["content"][0]["thinking"] == "hm"
    assert reply.usd == pytest.approx(sum(c.usd for c in context.calls)) and reply.usd > 0
    assert not context.events and not reply.stalled
    assert context.shown == ["view play/a.py", "edit play/a.py", "checks"]


@only(ModelServer)
def test_the_system_prompt_and_the_conversation_are_cached(work, server):
    work([VIEW, "ok"])
    for request in server.requests:
        assert request.body["cache_control"] and request.body["system"][0]["cache_control"]
        assert request.headers["connection"] == "close"


def test_a_task_gets_its_own_model_and_tools(work, server, workspace):
    server.models = {*server.models, "claude-sonnet-5-6"}
    assert work([EDIT, "ok"], cheap=True, tools=frozenset({"view"})).tools[0].failed
    work(["ok"], cheap=True, model="claude-sonnet-5-6", tools=frozenset(), system="", prompt="a\udcffb")
    assert [(r.model, r.tools) for r in server.requests[1:]] == [
        (server.provider.cheap, {"view"}),
        ("claude-sonnet-5-6", set()),
    ]
    assert workspace.read() == b"x = 1\ny = 2\n"


def test_the_last_step_is_announced_and_may_be_the_answer(work, server):
    reply = work([VIEW, call("search", text="y"), '{"verdict": "pass"}'], steps=3)
    assert ["last reply" in request.note for request in server.requests] == [False, False, True]
    assert (reply.text, reply.ended) == ('{"verdict": "pass"}', "done")


def test_the_step_limit_holds_and_the_last_edit_counts(work, server, workspace, context):
    reply = work([text("Hypothesis: early") + VIEW, EDIT + call("checks"), "never asked for"], steps=2)
    assert len(server.requests) == 2 and "2 steps" in reply.ended and "2 steps" in context.events[0].message
    assert (reply.text, workspace.read(), workspace.stepped) == ("Hypothesis: early", b"x = 3\ny = 2\n", [])


def test_a_draft_is_not_taken_for_the_answer(work):
    assert work([text('{"verdict": "pass"}') + VIEW, call("search", text="y")], steps=2).text == ""


def test_a_tool_that_always_fails_stops_explains_and_is_not_called_again(work, server, workspace, context):
    workspace.steps = [red(f"1 failed in 0.{n}s") for n in range(9)]
    reply = work(lambda request: call("checks"))
    assert workspace.stepped == ["checks"] * 2 and len(server.requests) == 3
    assert "Sum up" in server.requests[2].note
    assert reply.stalled and "checks 2 times" in reply.ended and "a check failed" in reply.ended
    assert [(use.failed, use.repeated) for use in reply.tools] == [(True, False), (True, True)]
    assert [(event.kind, reply.ended in event.message) for event in context.events] == [("guard", True)]


def test_a_repeat_stops_the_rest_of_its_step_and_gets_a_summary(work, workspace):
    reply = work([VIEW + VIEW + VIEW + EDIT, "I went in circles."], guards={"repeats": 3})
    assert (reply.text, reply.stalled, len(reply.tools)) == ("I went in circles.", True, 3)
    assert workspace.read() == b"x = 1\ny = 2\n"


def test_the_same_call_after_an_edit_is_no_repeat(work):
    assert work([call("checks"), EDIT, call("checks"), "ok"]).ended == "done"


def test_steps_without_new_evidence_end_the_turn(work, server):
    reply = work(lambda request: call("view", path=f"missing{request.step}.py"))
    assert reply.stalled and "3 steps without new evidence" in reply.ended and len(server.requests) == 4


def test_editing_back_and_forth_is_no_new_evidence(work):
    undo = call("edit", path="play/a.py", old="x = 3", new="x = 1")
    assert "without new evidence" in work(lambda request: undo if request.step % 2 else EDIT).ended


def test_the_same_error_twice_warns_and_then_stops(work, server, workspace):
    workspace.steps = [red()] * 9
    reply = work(lambda r: call("edit", path=f"play/{r.step}.py", new=str(r.step)) + call("checks"))
    assert ["Change your strategy" in r.note for r in server.requests] == [False, False, True, False]
    assert reply.stalled and "same error" in reply.ended and len(workspace.stepped) == 3


@pytest.mark.parametrize("stop", ["max_tokens", "schema_enforcement_failed", "pause_turn"])
def test_a_call_is_run_only_when_the_model_stopped_for_it(work, server, workspace, stop):
    reply = work([call("edit", path="play/a.py", delete=True).stopping(stop), "ok"])
    assert (reply.ended, reply.tools, workspace.read()) == ("done", (), b"x = 1\ny = 2\n")
    assert server.requests[1].results == ["This call was not run."]


@pytest.mark.parametrize(
    ("script", "ended", "said"),
    [
        ([text("a").stopping("stop_sequence")], "done", "a"),
        ([text("a").stopping("tool_use")], "done", "a"),
        ([m.Answer()], "done", ""),
        ([m.Answer(stop="max_tokens"), text("b").stopping("max_tokens")], "cut off twice", "b"),
        ([text("a").stopping("refusal")], "refusal", ""),
        ([EDIT.stopping("model_context_window_exceeded")], "context", ""),
        ([VIEW, m.bad_request("prompt is too long: 300000 tokens")], "context", ""),
        ([text("a").stopping("something_new")], "something_new", "a"),
    ],
)
def test_each_way_to_stop(work, workspace, script, ended, said):
    reply = work(script)
    assert ended in reply.ended and (reply.text, reply.stalled) == (said, False)
    assert workspace.read() == b"x = 1\ny = 2\n"


@pytest.mark.parametrize(
    ("failure", "paid", "retry_after"),
    [
        (m.rate_limit(7), False, 7),
        (m.rate_limit(49 * 86400), False, 3600),
        (m.rate_limit("Wed, 21 Oct 2026 07:28:00 GMT"), False, None),
        (m.Error(429, "", "Slow down", headers={"retry-after-ms": "1500", "retry-after": "2"}), False, 1.5),
        (m.Error(400, "", "For now", headers={"x-should-retry": "true"}), False, None),
        (m.Error(429, "tokens", "Limit of output tokens; it exceeds your context quota"), False, None),
        (m.overloaded(), False, None),
        (m.server_error(), False, None),
        (m.server_error(408), False, None),
        (m.dropped(EDIT), True, None),
        (m.ends_early(EDIT), True, None),
        (m.garbled(EDIT), True, None),
        (m.stream_error("overloaded_error", EDIT), True, None),
    ],
)
def test_an_outage_is_waited_out_and_is_no_step(work, server, workspace, context, failure, paid, retry_after):
    reply = work([VIEW, failure, "ok"], steps=2)
    assert (reply.ended, reply.steps, workspace.read()) == ("done", 2, b"x = 1\ny = 2\n")
    assert [outage.retry_after for outage in context.outages] == [retry_after]
    assert server.requests[1].body == server.requests[2].body
    assert [(c.output_tokens > 1, c.usd > 0) for c in context.calls] == [(True, True)] * (2 + paid)
    # OpenAI counts the input only at the end of a stream, so that of a broken one is estimated.
    estimated = [c.input_tokens for c in context.calls if c.input_tokens != 100]
    assert len(estimated) == (paid and server.kind == "openai") and all(100 < n < 1000 for n in estimated)
    assert reply.usd == pytest.approx(sum(c.usd for c in context.calls))


def test_a_silent_stream_is_an_outage(work, context, monkeypatch):
    monkeypatch.setattr(service, "SILENCE_SECONDS", 0.3)
    assert work(lambda request: "ok" if context.outages else m.stalls()).text == "ok"
    assert "Timeout" in str(context.outages[0])


def test_a_server_that_is_down_is_an_outage(work, context):
    context.retry = lambda action: action()
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(Outage, match=r"connection to http://127\.0\.0\.1"):
            work([], agent={"base_url": f"http://127.0.0.1:{unheard.getsockname()[1]}"})


def test_a_step_that_is_down_is_waited_out(work, workspace, context):
    workspace.steps = [Outage("exit 75"), None]
    assert [use.failed for use in work([call("build"), "ok"]).tools] == [False]
    assert workspace.stepped == ["build", "build"] and len(context.outages) == 1


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (m.bad_key(), "key was refused"),
        (m.no_credit(400), "credit is spent"),
        (m.no_credit(402), "credit is spent"),
        (m.spend_cap(), "spend cap"),
        (m.spend_cap("contract_spend_limit_reached"), "spend cap"),
        (m.bad_request("You have reached your specified API usage limits."), "spend cap"),
        (m.spend_cap("project_spend_limit_exceeded"), "spend cap"),
        (m.Error(429, "insufficient_quota", "You exceeded your current quota."), "credit is spent"),
        (m.Error(500, "api_error", "Broken", headers={"x-should-retry": "false"}), "not to try again"),
        (m.Error(400, "", "Too much input", "context_length_exceeded"), "does not fit"),
        (m.stream_error("billing_error"), "credit is spent"),
        (m.stream_error("invalid_request_error"), "refused a request"),
        (m.bad_request("no such thing"), "no such thing"),
        (m.bad_request("prompt is too long"), "does not fit"),
        (m.Error(200, "", "a home page"), "not answer as a .* API"),
    ],
)
def test_what_waiting_cannot_mend_blocks_at_once(work, server, context, failure, cause):
    with pytest.raises(Blocked, match=cause):
        work([failure, "ok"])
    assert len(server.requests) == 1 and not context.outages


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        ({"model": "claude-nope"}, "not know claude-nope"),
        ({"base_url": "http://127.0.0.1:port"}, "not a URL"),
    ],
)
def test_a_wrong_setting_blocks(work, agent, cause):
    with pytest.raises(Blocked, match=cause):
        work([], agent=agent)


@only(ModelServer)
def test_a_missing_profile_blocks(work, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_PROFILE", "missing")
    with pytest.raises(Blocked, match="credentials"):
        work([])


def test_a_local_server_needs_no_key(work, server, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    server.key = None
    assert work(["ok"], agent={"base_url": server.url}).text == "ok"


@pytest.mark.parametrize("headers_sent", [False, True])
def test_a_stop_ends_a_stalled_request(work, server, context, headers_sent):
    def script(request):
        threading.Timer(0.05, context.cancel.set).start()
        if not headers_sent:
            server.closing.wait()
        return m.stalls()

    with pytest.raises(Cancelled):
        work(script)
    assert not context.outages


def test_the_time_limit_ends_a_stalled_request(work, context):
    assert "time limit" in work([m.stalls(EDIT)], seconds=0.3).ended
    assert not context.outages


def test_waiting_out_an_outage_is_not_the_turns_time(work, context, monkeypatch):
    clock, skipped = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(skipped))
    context.cancel.sleep = lambda seconds: skipped.append(7200)
    assert work([m.overloaded(), VIEW, "ok"], seconds=600).ended == "done" and skipped


def test_cached_tokens_are_recorded_and_priced(work, context):
    answer = text("ok").costing(cache_read_input_tokens=3000, cache_creation_input_tokens=400)
    work([answer], agent={"price": PRICE})
    (made,) = context.calls
    assert (made.input_tokens, made.output_tokens, made.cache_read_tokens, made.cache_write_tokens) == (
        100,
        20,
        3000,
        400,
    )
    assert made.usd == pytest.approx((100 * 10 + 20 * 100 + 3000 * 1 + 400 * 20) / 1e6)


def test_an_unknown_model_is_never_free(work, server, context):
    server.models = {"mystery"}
    assert work(["ok"], agent={"model": "mystery"}).usd is None and context.calls[0].usd is None


def test_the_dollar_limit_holds_against_a_model_that_uses_every_token(work, server, context):
    def spendthrift(request):
        written = sum(earlier.body["max_tokens"] for earlier in server.requests[:-1])
        answer = call("edit", path=f"play/{request.step}.py", new="")
        return answer.costing(
            cache_creation_input_tokens=500 + written, output_tokens=request.body["max_tokens"]
        )

    context.usd = 3.0
    with pytest.raises(Exhausted):
        work(spendthrift, agent={"price": PRICE, "max_tokens": 16000})
    sizes = [request.body["max_tokens"] for request in server.requests]
    assert sizes[0] == 16000 and service.USEFUL_TOKENS <= sizes[-1] < 16000
    answered = context.reserved[getattr(server, "redirected", 0) :]
    assert all(made.usd <= reserved for made, reserved in zip(context.calls, answered, strict=True))
    assert 0 <= context.usd_left() < 1


def test_a_lack_of_money_leaves_room_to_think(work, server, context):
    work(["ok"], agent={"price": PRICE})
    context.usd = 0.95
    work(["ok"], agent={"price": PRICE})
    assert (
        server.requests[0].body["max_tokens"] == 64000
        and 8000 <= server.requests[1].body["max_tokens"] < 9500
    )
    context.usd = 0.7
    with pytest.raises(Exhausted):
        work(["ok"], agent={"price": PRICE})


HALVING = [64000, 32000, 16000]


@pytest.mark.parametrize(
    ("status", "refusal", "second_turn"),
    [
        (400, "max_tokens: 64000 > 20000, which is the maximum allowed number of output tokens", [16000]),
        (400, "The maximum context length is 20000 (900 in the messages, 64000 in the completion)", HALVING),
        (400, "input length and `max_tokens` exceed context limit: 180000 + 64000 > 200000", HALVING),
        (429, "Request too large for the model. The input or output tokens must be reduced", HALVING),
    ],
)
def test_a_models_limit_is_remembered_and_a_conversations_is_not(
    server, workspace, context, status, refusal, second_turn
):
    error = m.Error(status, "invalid_request_error", refusal)
    server.script = lambda request: error if request.body["max_tokens"] > 20000 else "ok"
    agent = choose(settings(agent={"kind": server.kind})).agent
    assert [agent.work(task(), workspace, context).text for _ in range(2)] == ["ok", "ok"]
    assert [request.body["max_tokens"] for request in server.requests] == [*HALVING, *second_turn]
    assert getattr(server, "redirected", 1) == 1
    server.script = lambda request: m.bad_request(refusal)
    with pytest.raises(Blocked, match="does not fit"):
        agent.work(task(), workspace, context)


def test_the_effort_goes_to_the_strong_model_only(work, server):
    for cheap in (False, True):
        work(["ok"], agent={"effort": "high"}, cheap=cheap)
    work(["ok"])
    assert [request.body.get("output_config") for request in server.requests] == [
        {"effort": "high"},
        None,
        None,
    ]


@only(ChatServer)
def test_the_liberties_that_local_servers_take(work, server, workspace, context):
    """Calls that share an index, lack an id or are not JSON; `stop` after a call; no count of tokens."""
    edit = {"name": "edit", "arguments": '{"path": "play/a.py", "old": "x = 1", "new": "x = 3"}'}
    calls = [
        {"index": 0, "function": edit},
        {"index": 0, "id": "b", "function": {"name": "view", "arguments": "{"}},
    ]
    deltas, sent = [{"tool_calls": calls}, {"content": "ok"}], []
    server.receive = lambda path, body, headers: sent.append(body["messages"]) or m.Answer()
    server.stream = lambda *_: (
        f"data: {json.dumps({'choices': [{'delta': deltas.pop(0), 'finish_reason': 'stop'}]})}\n\n"
    )
    reply = work([])
    assert (reply.text, workspace.read()) == ("ok", b"x = 3\ny = 2\n") and reply.usd > 0
    *_, said, first, second = sent[1]
    assert [call["id"] for call in said["tool_calls"]] == [first["tool_call_id"], "b"]
    assert (said["tool_calls"][1]["function"]["arguments"], second["content"]) == ("{}", "view needs `path`.")


@only(ChatServer)
def test_the_openai_agent_is_used_only_when_asked_and_says_what_it_lacks(server, monkeypatch):
    assert choose(settings()).kind == choose(settings(agent={"base_url": server.url})).kind == "claude"
    assert choose(settings(agent={"kind": "openai"})).unpriced is None
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name)
    with pytest.raises(SetupError, match="OPENAI_API_KEY"):
        choose(settings(agent={"kind": "openai"}))
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(SetupError, match=r"\[openai\]"):
        choose(settings(agent={"kind": "openai"}))


@only(ModelServer)
def test_a_refusal_is_shown_and_one_of_the_whole_task_blocks(work):
    details = {"type": "refusal", "category": "frontier_llm", "explanation": "It may speed up AI work."}
    refusal = m.Answer(stop="refusal", details=details)
    assert "frontier_llm: It may speed up AI work" in work([VIEW, refusal]).ended
    with pytest.raises(Blocked, match="refused the task: frontier_llm: It may speed up AI work"):
        work([refusal])


@only(ChatServer, ResponsesServer)
@pytest.mark.parametrize(
    "code", ["invalid_prompt", "bio_policy", "cyber_policy", "misalignment_policy_violation"]
)
def test_a_stop_for_policy_is_not_retried_or_blamed_on_the_key(work, context, code):
    forbidden = m.Error(403, "invalid_request_error", "Flagged.", code)
    assert f"{code}: Flagged" in work([VIEW, forbidden]).ended
    for stop in (forbidden, m.stream_error(code)):
        with pytest.raises(Blocked, match=f"refused the task: {code}"):
            work([stop])
    assert not context.outages


def test_a_stream_that_breaks_in_thought_is_charged_for_its_time(work, context, monkeypatch):
    """The clock is simulated: each look at it takes ten seconds."""
    clock = itertools.count(step=10)
    monkeypatch.setattr(service, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    work([m.dropped(thinking("hm")), "ok"], agent={"max_tokens": 4000}, seconds=10**9)
    assert [call.output_tokens for call in context.calls] == [4000, 20]


@only(ChatServer)
def test_a_stream_that_ends_before_its_first_chunk_is_charged_too(work, server, context, monkeypatch):
    whole = server.stream
    monkeypatch.setattr(
        server, "stream", lambda it, model: ": thinking\n\n" if it.fault else whole(it, model)
    )
    work([m.ends_early(), "ok"], agent={"price": PRICE})
    assert [call.usd > 0 for call in context.calls] == [True, True]


@only(ModelServer)
def test_a_model_that_thinks_only_when_asked_is_asked(work, server):
    names = ("claude-opus-4-8", "claude-sonnet-4-6", "claude-opus-5-5", "claude-sonnet-5")
    server.models = {*server.models, *names}
    for name in names:
        work(["ok"], agent={"model": name, "effort": "high"})
    assert [request.body.get("thinking") for request in server.requests] == [{"type": "adaptive"}] * 2 + [
        None
    ] * 2
