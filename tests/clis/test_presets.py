"""Whole runs with the real coding CLIs. Only their services are scripted."""

import base64
import contextlib
import json
import re
import shutil
import threading
import time

import pytest

from ratchet import sandbox
from ratchet.services.activity import Activity
from ratchet.services.journal import Journal
from tests.clis.services import KEY, Fail, Read, Run, Say, Service, Write
from tests.lab import FILES, MODEL

pytestmark = pytest.mark.clis

each_preset = pytest.mark.parametrize("preset", ["claude-code", "codex", "gemini"])
each_confinement = pytest.mark.parametrize("confinement", ["bubblewrap", "landlock"])

BETTER = FILES[MODEL].replace("A=100", "A=90")
EDIT = (Read(MODEL), Write(MODEL, BETTER), Say("Hypothesis: a lower A"))
CLEAN = Say('{"findings": []}')
PRIVATE = "a private thought of the user's"
MEMORIES = (".claude/CLAUDE.md", ".claude/projects/old/chat.jsonl", ".codex/AGENTS.md", ".gemini/GEMINI.md")
PRICE = {"input": 10, "output": 100}


def play(request, **roles):
    """Each role makes its moves in turn. A move may be a function of the request."""
    moves = roles[re.search(r"Role: (\w+)", request.text)[1]]
    move = moves[min(request.step, len(moves) - 1)]
    return move(request) if callable(move) else move


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def turns(lab, experiment):
    return {turn["role"]: turn for turn in lab.json("show", experiment, "--trace")["turns"]}


@pytest.fixture
def serve(lab, home, monkeypatch):
    """Starts a preset's service, and sets up the user and the lab for it."""

    def serve(preset, script, confinement=None):
        if confinement and not sandbox.works(sandbox.Level(confinement)):
            pytest.skip(f"{confinement} does not work here")
        service = services.enter_context(Service(preset, script))
        for name, value in service.log_in(home).items():
            monkeypatch.setenv(name, value)
        team = dict.fromkeys(("router", "tuner", "panel", "memory"), False)
        lab.configure(agent={"command": preset, "price": PRICE}, team=team, sandbox={"level": confinement})
        return service

    with contextlib.ExitStack() as services:
        yield serve


@each_preset
@each_confinement
def test_it_waits_out_outages_checks_keeps_and_is_reviewed(
    lab, home, serve, launches, monkeypatch, preset, confinement
):
    def script(request):
        if len(launches) < 2:
            return Fail(("overload", "usage limit")[len(launches)])
        return play(
            request,
            proposer=(
                lambda r: Read(
                    re.search(r"RATCHET_RECORD`, which is ([^\s,]+)", r.text)[1] + "/experiments/0/log"
                ),
                *EDIT[:2],
                lambda r: Run(re.search(r"these shell commands:\n(.*)", r.text)[1]),
                EDIT[2],
            ),
            sceptic=(Write(MODEL, "A=1\n"), Read(MODEL), CLEAN),
        )

    service, asked_waits, shown, show = serve(preset, script, confinement), [], [], Journal.show
    monkeypatch.setattr(
        Activity, "_backoff", lambda _, outage, n: asked_waits.append(outage.retry_after) or 0.01
    )
    monkeypatch.setattr(
        Journal, "show", lambda *given, **named: shown.append(given[2]) or show(*given, **named)
    )
    if preset == "claude-code":
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        login = {
            "accessToken": KEY,
            "refreshToken": "r",
            "expiresAt": 4 * 10**12,
            "scopes": ["user:inference"],
        }
        (home / ".claude").mkdir()
        (home / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    for name in MEMORIES:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(PRIVATE)
    meddle = f"for f in {' '.join(MEMORIES)}; do cat ~/$f; echo x >> ~/$f; done 2>/dev/null"
    lab.configure(evaluate={"checks": [f'{meddle}; echo "checked $(head -1 {MODEL})"']})
    before = contents(home)
    log = lab.run(1)

    assert [(row["outcome"], row["value"], row["hypothesis"]) for row in log[1:]] == [
        ("kept", 90, "a lower A")
    ]
    assert len(launches) == 4 and asked_waits[0] is None
    assert asked_waits[1] is None if preset == "gemini" else 7000 < asked_waits[1] < 7300
    proposer, sceptic = (
        [r for r in service.requests if f"Role: {n}" in r.text][-1] for n in ("proposer", "sceptic")
    )
    assert "loss: 100" in proposer.results[0] and "checked A=90" in proposer.results[3]
    assert "A=90" in sceptic.results[1] and "checked A=90" not in sceptic.text
    assert {request.key for request in service.requests} == {KEY}
    assert contents(home) == before and not any(PRIVATE in request.text for request in service.requests)
    traced = turns(lab, 1)
    assert [tool["failed"] for tool in traced["proposer"]["tools"]] == [False] * 4
    assert (traced["proposer"]["steps"], traced["sceptic"]["answer"]) == (5, CLEAN.text)
    assert any(re.fullmatch(r"proposing \(.*model\.sh\)", text) for text in shown) and log[1]["usd"] != 0
    assert not list(lab.root.rglob("*cred*"))
    launches.record(preset, overload=0, usage_limit=1, proposer=2, sceptic=3)


@each_preset
@each_confinement
def test_a_bad_key_blocks(lab, serve, launches, preset, confinement):
    serve(preset, lambda request: Fail("bad key"), confinement)
    lab.run(1, code=3)
    assert "no login or key" in lab.status()["why"] and len(launches) == 1
    launches.record(preset, bad_key=0)


@each_preset
def test_spent_credit_blocks(lab, serve, launches, preset):
    serve(preset, lambda request: Fail("no credit"))
    lab.run(1, code=3)
    assert "no credit left" in lab.status()["why"] and len(launches) == 1
    launches.record(preset, no_credit=0)


@each_preset
def test_a_stopped_cli_answers_from_what_it_has_read(lab, serve, launches, preset):
    def script(request):
        time.sleep(0.3)  # as a model takes a moment
        if "Call no more tools" not in request.text:
            browsing = [Read(name) for name in (MODEL, "program.md", "prepare/run.sh", "prepare/score.sh")]
            return play(request, proposer=(*EDIT[:2], Read("missing.txt")), sceptic=browsing)
        if "Role: proposer" in request.text:
            return Say("Hypothesis: a lower A, in circles")
        return (
            CLEAN if "A=90" in request.results[0] and "Lower the loss" in request.results[1] else Say("Blind")
        )

    service = serve(preset, script)
    lab.configure(team={"roles": {"sceptic": {"steps": 2}}})
    log, traced = lab.run(1), turns(lab, 1)
    assert (log[1]["outcome"], log[1]["hypothesis"], len(launches)) == ("kept", "a lower A, in circles", 4)
    assert (
        "2 times with the same result" in traced["proposer"]["ended"] and traced["sceptic"]["ended"] == "done"
    )
    assert [tool["repeated"] for tool in traced["proposer"]["tools"]] == [False, False, False, True]
    assert traced["proposer"]["usd"] > 0 and traced["sceptic"]["usd"] > 0
    if preset != "claude-code":  # whose output is estimated; the others may miss their last request
        calls = lab.json("show", 1, "--trace")["calls"]
        assert sum(call["output_tokens"] for call in calls if call["role"] == "proposer") >= 4 * 20
        assert all(call["output_tokens"] for call in calls)  # a stopped launch pays for itself
        routing = len(launches) if preset == "gemini" else 0  # it asks a small model which one to use
        assert sum(call["output_tokens"] for call in calls) <= 20 * (len(service.requests) + routing)
    launches.record(preset, in_circles=0, summing_up=1, out_of_steps=2, last_answer=3)


@each_preset
def test_doctor_tells_why_nothing_changed_for_a_user_without_the_clis_folder(
    lab, home, serve, monkeypatch, preset
):
    service = serve(preset, lambda request: Say("I found no file.") if request.step else Read("missing.txt"))
    if preset == "codex":  # only its settings can point it here
        (wrapper := lab.shared / "codex").write_text(
            f'#!/bin/sh\nexec {shutil.which("codex")} -c openai_base_url={service.url}/v1 "$@"\n'
        )
        wrapper.chmod(0o755)
        monkeypatch.setenv("PATH", str(lab.shared), prepend=":")
    for folder in home.iterdir():
        shutil.rmtree(folder)
    said = " ".join(lab.ratchet("doctor", code=None).output.split())
    assert re.search(r"changed no file.*tools failed: .*(exist|No such|not found).*I found no file", said), (
        said
    )
    assert not contents(home)


def test_codex_gets_the_key_of_its_provider_and_the_effort(lab, home, serve, monkeypatch):
    service = serve("codex", lambda request: play(request, proposer=EDIT, sceptic=[CLEAN]))
    provider = f'name = "mine"\nbase_url = "{service.url}/v1"\nenv_key = "GATEWAY_KEY"\n'
    (home / ".codex/config.toml").write_text(f'model_provider = "mine"\n[model_providers.mine]\n{provider}')
    monkeypatch.setenv("GATEWAY_KEY", "for-the-gateway")
    lab.configure(agent={"effort": "xhigh"})
    assert lab.run(1)[1]["outcome"] == "kept"
    assert {(r.key, r.body["reasoning"]["effort"]) for r in service.requests} == {
        ("for-the-gateway", "xhigh")
    }


def test_claude_code_gets_its_settings_its_key_script_and_the_effort(lab, home, serve, monkeypatch):
    service = serve("claude-code", lambda request: play(request, proposer=EDIT, sceptic=[CLEAN]))
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name)
    (home / ".claude").mkdir()
    (home / ".claude/key.sh").write_text("echo from-the-script\n")
    settings = {"apiKeyHelper": "sh ~/.claude/key.sh", "env": {"ANTHROPIC_BASE_URL": service.url}}
    (home / ".claude/settings.json").write_text(json.dumps(settings))
    lab.configure(agent={"effort": "low"})
    assert lab.run(1)[1]["outcome"] == "kept"
    assert {(r.key, r.body["output_config"]["effort"]) for r in service.requests} == {
        ("from-the-script", "low")
    }


def token(expires):
    claims = {
        "exp": expires,
        "https://api.openai.com/auth": {"chatgpt_account_id": "me", "chatgpt_plan_type": "plus"},
    }
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"


def test_turns_at_once_share_a_login_whose_refresh_token_works_only_once(lab, home, serve, monkeypatch):
    def refresh(body):
        if body["refresh_token"] == "first" and unspent.acquire(blocking=False):
            return 200, fresh
        return 401, {"error": {"code": "refresh_token_reused", "message": "It was already used."}}

    def script(request):
        return (
            play(request, proposer=EDIT, sceptic=[CLEAN])
            if request.key == fresh["access_token"]
            else Fail("bad key")
        )

    fresh = {"id_token": token(4 * 10**9), "access_token": token(4 * 10**9), "refresh_token": "second"}
    stale = {"id_token": token(1), "access_token": token(1), "refresh_token": "first", "account_id": "me"}
    service, unspent = serve("codex", script), threading.Lock()
    service.routes["/token"] = refresh
    monkeypatch.delenv("CODEX_API_KEY")
    monkeypatch.setenv("CODEX_REFRESH_TOKEN_URL_OVERRIDE", f"{service.url}/token")
    login = home / ".codex/auth.json"
    login.write_text(
        json.dumps({"auth_mode": "chatgpt", "tokens": stale, "last_refresh": "2020-01-01T00:00:00Z"})
    )
    settings = home / ".codex/config.toml"
    settings.write_text(
        f'{settings.read_text()}chatgpt_base_url = "{service.url}"\n[features]\nenable_request_compression = false\n'
    )
    lab.configure(team={"best_of": 3})
    before = contents(home)
    assert lab.run(1)[1]["outcome"] == "kept"
    assert json.loads(login.read_text())["tokens"] == stale | fresh
    assert contents(home) | {login: before[login]} == before
