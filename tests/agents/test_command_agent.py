"""The command agent and the choice of agent. The coding CLIs are scripts; test_cli_replay.py has real output."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ratchet.agents.base import Exit
from ratchet.agents.choice import choose
from ratchet.agents.clis.preset import Finished, Started
from ratchet.agents.clis.watcher import Watcher
from ratchet.agents.failures import seconds_until_reset
from ratchet.errors import Blocked, Cancelled, Exhausted, Outage, SetupError
from tests.model_server import safe_environment, set_environment
from tests.workspaces import AgentContext, settings, task

FREE = {"input": 0, "output": 0}
PROGRAMS = {"claude-code": "claude", "codex": "codex", "gemini": "gemini"}


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """No credentials, and nothing on PATH but what the scripts need, so that no real CLI can start."""
    (tmp_path / "bin").mkdir()
    for program in ("cat", "sleep", "sh", "grep", "tee"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    environment = safe_environment("http://127.0.0.1:1", tmp_path) | {"PATH": str(tmp_path / "bin")}
    environment["HOME"] = str(tmp_path / "home")
    for name in ("ANTHROPIC_API_KEY", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        environment.pop(name, None)
    set_environment(monkeypatch, environment)


@pytest.fixture
def work(tmp_path, workspace, context):
    """Runs a command that follows the next of `scripts` at each launch, and then the last for ever."""

    def work(*scripts, preset=None, agent=None, evaluate=None, **fields):
        cases = "".join(f"{n}) {script} ;;\n" for n, script in enumerate(scripts[:-1]))
        count = shlex.quote(str(tmp_path / "count"))
        body = f"n=$(cat {count} 2>/dev/null); echo $((n+1)) > {count}\n"
        body += f"case ${{n:-0}} in {cases} *) {scripts[-1]} ;; esac"
        install(tmp_path, PROGRAMS.get(preset, "mine"), body)
        agent = {"command": preset or "mine", **(agent or {})}
        chosen = choose(settings(agent=agent, evaluate={"run": "true", **(evaluate or {})}))
        return chosen.agent.work(task(**fields), workspace, context)

    return work


def install(folder, program, body=""):
    (folder / "bin" / program).write_text(f"#!/bin/sh\n{body}\n")
    (folder / "bin" / program).chmod(0o755)


def prints(*values, code=0, to=1):
    lines = (value if isinstance(value, str) else json.dumps(value) for value in values)
    return f"printf '%s\\n' {shlex.join(lines)} >&{to}; exit {code}"


def claude(result="Hypothesis: so", **fields):
    return {
        "type": "result",
        "subtype": "success",
        "is_error": False,
        "result": result,
        "total_cost_usd": 0.25,
    } | fields


def codex(answer="Hypothesis: so"):
    usage = {"input_tokens": 1000, "cached_input_tokens": 400, "output_tokens": 50}
    items = (
        {"type": "item.completed", "item": {"type": "agent_message", "text": t}} for t in ("Looking", answer)
    )
    return {"type": "error", "message": "Reconnecting"}, *items, {"type": "turn.completed", "usage": usage}


def gemini(answer="Hypothesis: so"):
    stats = {"input_tokens": 1000, "cached": 400, "output_tokens": 30, "total_tokens": 1050}
    said = {"type": "message", "role": "assistant", "content": answer}
    return said, {"type": "result", "status": "success", "stats": stats}


GOOD = {None: ("Hypothesis: so",), "claude-code": (claude(),), "codex": codex(), "gemini": gemini()}


def flag(workspace, name):
    words = shlex.split(workspace.launches[-1].command)
    return words[words.index(name) + 1] if name in words else None


def test_a_command_gets_the_prompt_and_its_role(work, workspace, context):
    reply = work('cat > play/a.py; echo "I am the $RATCHET_ROLE"; echo noise >&2', prompt="$(exit 1) `x`")
    assert (reply.text, reply.ended, reply.usd) == ("I am the proposer", "done", None)
    assert workspace.read() == b"Be good.\n\n$(exit 1) `x`"
    assert [(call.role, call.usd) for call in context.calls] == [("proposer", None)]
    assert workspace.launches[0].home == workspace.launches[0].secrets == ()


def test_a_failure_is_retried_from_clean_files(work, workspace, context):
    edit = "echo z >> play/a.py"
    work(f"{edit}; exit 1", f"{edit}; exit 75", f"{edit}; exit 2", f"{edit}; exit 3", edit)
    assert workspace.read() == b"x = 1\ny = 2\nz\n" and (len(context.calls), len(context.outages)) == (5, 1)


def test_the_fourth_failure_blocks_with_the_output(work, workspace):
    with pytest.raises(Blocked, match=r"(?s)failed 4 times.*exit code 9.*no login"):
        work(prints("no login", code=9, to=2))
    assert len(workspace.launches) == 4


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("no-such-program", "could not be started.*127"),
        ("./score.py", "could not be started.*126"),
        (
            prints(claude("enforced_spend_limit_reached", is_error=True, api_error_status=429), code=1),
            "no credit",
        ),
        (prints(claude("Credit balance is too low", is_error=True), code=1), "no credit"),
    ],
)
def test_some_failures_block_at_once(work, workspace, script, cause):
    with pytest.raises(Blocked, match=cause):
        work(script)
    assert len(workspace.launches) == 1


def test_a_strange_failure_of_a_command_that_has_worked_is_waited_out_before_it_blocks(
    work, workspace, context
):
    strange = prints("something new", code=9, to=2)
    scripts = ("true", *[strange] * 14, "true", strange)
    assert [work(*scripts).ended for _ in range(2)] == ["done", "done"]
    assert len(context.outages) == 11 and "something new" in str(context.outages[0])
    context.outages.clear()
    with pytest.raises(Blocked, match=r"(?s)failed 15 times.*agent.secrets.*something new"):
        work(*scripts)
    with pytest.raises(Blocked, match="failed 4 times"):
        work(*scripts, agent={"command": "mine --changed"})


@pytest.mark.parametrize(
    ("notice", "seconds"),
    [
        ("You've hit your 5-hour limit · resets 1:35pm (UTC)", 95 * 60 + 59),
        ("You've hit your limit · resets 2am (UTC)", 14 * 3600 + 59),
        ("You've hit your limit · resets 6pm (America/Toronto)", 11 * 3600 + 59),
        ("You've hit your weekly limit · resets Jan 2, 12pm (UTC)", 2 * 86400 + 59),
        ("Try again at Jan 1st, 2031 12:30 AM (UTC).", 12.5 * 3600 + 59),
        ("You've hit your limit · resets 11:58am (UTC)", None),
        ("Your quota will reset after 1h2m3s.", 3723),
        ("Please retry in 7.5s.", 7.5),
        ("resets Feb 31, 1pm (Nowhere/Land)", None),
        ("It resets soon", None),
    ],
)
def test_the_end_of_a_limit_is_read(notice, seconds):
    assert seconds_until_reset(notice, datetime(2030, 12, 31, 12, tzinfo=UTC).timestamp()) == seconds


def test_a_timeout_ends_the_turn(work, workspace, context):
    assert "time limit" in work("sleep 600", seconds=0.05).ended
    assert len(workspace.launches) == 1 and context.events[0].kind == "guard"


def test_a_stop_ends_the_retries(work, workspace, context):
    context.cancel.set()
    with pytest.raises(Cancelled):
        work("exit 1")
    assert len(workspace.launches) == 1


@pytest.mark.parametrize(
    ("preset", "script"),
    [
        (None, "exit 75"),
        (None, prints("Error: 429 Too Many Requests", code=1, to=2)),
        (None, prints("You've hit your limit · resets 6pm (America/Toronto)")),
        (None, prints(claude("You’ve hit your session limit", is_error=True))),
        ("claude-code", prints(claude("You've hit your limit · resets 2am", is_error=True))),
        ("claude-code", prints(claude("API Error: 529 Overloaded", is_error=True), code=1)),
        (
            "claude-code",
            prints(claude("API Error: Request rejected (429) · Slow down", is_error=True), code=1),
        ),
        ("gemini", prints({"error": {"message": "TypeError: fetch failed sending request"}}, code=1, to=2)),
        ("claude-code", prints("Claude AI usage limit reached|1762952400", code=1)),
        (
            "codex",
            prints({"type": "turn.failed", "error": {"message": "You've hit your usage limit."}}, code=1),
        ),
        ("gemini", prints({"error": {"message": "You have exhausted your daily quota."}}, code=1, to=2)),
    ],
)
def test_a_usage_limit_is_waited_out_however_often(work, context, preset, script):
    assert work(*[script] * 5, prints(*GOOD[preset]), preset=preset).text == "Hypothesis: so"
    assert len(context.outages) == 5


def test_a_cli_that_waited_for_the_network_until_it_was_ended_met_an_outage(work, workspace, context):
    waiting = json.dumps({"type": "error", "message": "Reconnecting... waiting for network"})
    workspace.launch, launch = (
        lambda asked: (
            launch(asked)
            if context.outages
            else asked.should_continue(waiting) and Exit(-9, True, waiting, "")
        ),
        workspace.launch,
    )
    assert work(prints(*codex()), preset="codex").ended == "done" and len(context.outages) == 1


def test_a_limit_that_names_its_end_is_waited_for(work, context):
    work(prints(f"Claude AI usage limit reached|{int(time.time()) + 9000}", code=1), "true")
    assert 8000 < context.outages[0].retry_after <= 9000


def test_talk_of_rate_limits_is_no_outage(work, context):
    talk = "Hypothesis: back off when the rate limit exceeded or usage limit reached"
    assert work(prints(talk, code=1), prints(talk, "Too many requests")).text.startswith(talk)
    assert work(prints(claude("Rate limit exceeded is now handled")), preset="claude-code").ended == "done"
    assert not context.outages


@pytest.mark.parametrize("preset", PROGRAMS)
def test_a_preset_is_unwrapped_and_gets_its_own_home(work, workspace, monkeypatch, preset):
    key = {"claude-code": "ANTHROPIC_API_KEY", "codex": "CODEX_API_KEY", "gemini": "GEMINI_API_KEY"}[preset]
    monkeypatch.setenv(key, "made-up")
    assert work(prints("A notice", *GOOD[preset]), preset=preset, model="a b").text == "Hypothesis: so"
    assert flag(workspace, "--model") == "a b" and key in workspace.launches[0].secrets
    assert workspace.launches[0].home == (workspace.home,) and not workspace.home.exists()


@pytest.mark.parametrize("preset", PROGRAMS)
def test_a_preset_without_a_result_has_failed(work, preset):
    with pytest.raises(Blocked, match="no result"):
        work(prints("{ half"), preset=preset)


@pytest.mark.parametrize(
    ("preset", "name", "reading", "editing"),
    [
        ("claude-code", "--tools", "Read", "Read,Edit,Write"),
        ("claude-code", "--permission-mode", None, "acceptEdits"),
        ("codex", "--sandbox", "read-only", "workspace-write"),
        ("gemini", "--approval-mode", "default", "auto_edit"),
    ],
)
def test_a_role_without_edit_gets_a_read_only_cli(work, workspace, preset, name, reading, editing):
    for tools, expected in (({"view"}, reading), ({"view", "edit"}, editing)):
        work(prints(*GOOD[preset]), preset=preset, tools=frozenset(tools))
        assert flag(workspace, name) == expected and workspace.launches[-1].read_only == ("edit" not in tools)


def test_claude_code_gets_steps_checks_and_the_cheap_model(work, workspace):
    out_of_turns = prints(claude(None, subtype="error_max_turns", is_error=True), code=1)
    reply = work(out_of_turns, preset="claude-code", evaluate={"checks": ["pytest -q"]}, steps=4, cheap=True)
    assert (flag(workspace, "--max-turns"), flag(workspace, "--model")) == ("4", "haiku")
    assert (
        "Bash(pytest -q)" in shlex.split(workspace.launches[0].command)
        and "pytest -q" in workspace.launches[0].prompt
    )
    assert (reply.text, reply.usd, len(workspace.launches)) == ("", 0.25, 1) and "4 steps" in reply.ended


def test_claude_code_is_not_launched_without_the_price_of_its_dearest_call(tmp_path, workspace):
    install(tmp_path, "claude", prints(claude()))
    agent, context = choose(settings()).agent, AgentContext(usd=0.6)
    assert [agent.work(task(), workspace, context).usd for _ in range(2)] == [0.25, 0.25]
    with pytest.raises(Exhausted):
        agent.work(task(), workspace, context)
    assert len(workspace.launches) == 2 and flag(workspace, "--max-budget-usd") == "0.3500"


def test_claude_code_may_find_the_money_gone(work, context):
    with pytest.raises(Exhausted):
        work(
            prints(claude(None, subtype="error_max_budget_usd", is_error=True), code=1), preset="claude-code"
        )
    assert context.calls[0].usd == 0.25


@pytest.mark.parametrize("preset", ["codex", "gemini"])
def test_tokens_are_priced_only_from_the_settings(work, context, preset):
    assert work(prints(*GOOD[preset]), preset=preset).usd is None
    price = {"input": 10, "output": 100, "cache_read": 1}
    assert work(prints(*GOOD[preset]), preset=preset, agent={"price": price}).usd == pytest.approx(0.0114)
    assert (context.calls[0].input_tokens, context.calls[0].output_tokens) == (600, 50)


def test_the_default_agent_is_said_aloud(tmp_path, monkeypatch):
    assert (choice := choose(settings())).kind == "tuner" and "no API credentials" in choice.explanation
    install(tmp_path, "codex")
    assert (choice := choose(settings())).kind == "command" and "`codex`" in choice.explanation
    (Path(os.environ["ANTHROPIC_CONFIG_DIR"]) / "active_config").write_text("work")
    assert choose(settings()).kind == "claude"
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    assert "ANTHROPIC_API_KEY" in choose(settings()).explanation
    assert choose(settings(agent={"command": "true"})).custom
    assert choose(settings(agent={"kind": "tuner", "command": "true"})).kind == "tuner"


@pytest.mark.parametrize(
    ("agent", "advice"),
    [
        ({"kind": "claude"}, "ANTHROPIC_API_KEY"),
        ({"kind": "command"}, "agent.command"),
        ({"command": "codex"}, "PATH"),
    ],
)
def test_an_agent_that_cannot_work_is_refused(agent, advice):
    with pytest.raises(SetupError, match=advice):
        choose(settings(agent=agent))


@pytest.mark.parametrize(
    ("agent", "paid", "priced", "has_cheap"),
    [
        ({}, True, True, True),
        ({"model": "claude-haiku-5-5"}, True, True, False),
        ({"model": "claude-opus-9-9"}, True, False, True),
        ({"model": "mystery", "price": {"input": 1, "output": 2}}, True, True, False),
        ({"base_url": "http://127.0.0.1:1", "price": FREE}, False, True, False),
        ({"base_url": "http://127.0.0.1:1", "model": "big", "cheap_model": "small"}, True, False, True),
        ({"command": "claude-code"}, True, True, True),
        ({"command": "codex"}, True, False, False),
        ({"command": "true"}, False, False, False),
        ({"command": "true", "price": FREE}, False, True, False),
    ],
)
def test_what_a_choice_costs(tmp_path, monkeypatch, agent, paid, priced, has_cheap):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    for program in PROGRAMS.values():
        install(tmp_path, program)
    choice = choose(settings(agent=agent))
    assert (choice.paid, choice.unpriced is None, choice.has_cheap) == (paid, priced, has_cheap)


def test_a_roles_model_needs_a_price_too(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    assert "mystery" in choose(settings(team={"roles": {"sceptic": {"model": "mystery"}}})).unpriced


def test_other_agents_do_not_import_the_sdk():
    code = "from tests.workspaces import settings; from ratchet.agents.choice import choose; import sys;"
    code += "print(choose(settings()).kind, 'anthropic' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
        == b"tuner False\n"
    )


def test_an_edit_through_the_shell_is_an_edit(workspace, context):
    watcher = Watcher(settings().guards, task(), workspace, context)
    for n, command in enumerate(["test", "sed -i", "test", "true 1", "true 2", "true 3", "true 4", "test"]):
        assert not watcher.ended
        watcher.see(Started(str(n), "shell", {"command": command}))
        if command == "sed -i":
            (workspace.path / "play/a.py").write_text("x = 2\n")
        watcher.see(Finished(str(n), "all of the 25 tests have passed" if command == "test" else "", False))
    assert "called shell 2 times" in watcher.ended


def test_a_presets_checks_get_the_variables_of_a_step_and_leave_no_product(work, workspace):
    check = 'echo "$MODE $RATCHET_SEED ${MY_TOKEN:-none}" | tee product "$RATCHET_OUT/out" > play/seen'
    runs_it = f"grep '^sh .*step-1' | sh; {prints(claude())}"
    checks, env = [check, "./check --holdout-seed 777"], {"MODE": "it's quick", "MY_TOKEN": "forty-two"}
    work(runs_it, preset="claude-code", evaluate={"checks": checks, "env": env, "holdout": True})
    assert workspace.read("play/seen") == b"it's quick 0 none\n" and not (workspace.path / "product").exists()
    assert "step-2" not in workspace.launches[0].prompt


def test_exit_code_75_is_waited_out_whatever_was_printed(work, context):
    work(prints("could not load the credentials: the vault timed out", code=75), "true")
    assert len(context.outages) == 1


def test_a_launch_that_was_lost_is_retried_from_clean_files(work, workspace):
    def lose_the_first(launch):
        (workspace.path / "play/a.py").write_text("half an edit")
        del workspace.launch
        raise Outage("its supervisor was killed")

    workspace.launch = lose_the_first
    work("true")
    assert workspace.read() == b"x = 1\ny = 2\n"


@pytest.mark.parametrize("to", [1, 2])
def test_a_limit_that_your_own_command_tells_of_with_exit_code_0_is_waited_out(work, context, to):
    hour = (datetime.now() + timedelta(hours=3)).strftime("%I%p").lower()
    notice = prints(f"Usage limit reached. Your limit resets at {hour}.", to=to)
    assert work(notice, f"echo new > play/new.py; {notice}").ended == "done"
    assert [outage.retry_after > 3600 for outage in context.outages] == [True]


@pytest.mark.parametrize(
    "script",
    [
        "echo mytool 1.2; " + prints("Usage limit reached.", to=2),
        prints("mytool: Usage limit reached."),
        prints("[12:00:01] Usage limit reached."),
        prints("You have reached your usage limit."),
    ],
    ids=range(4),
)
def test_a_limit_is_found_beside_a_banner_a_name_or_a_time(work, context, script):
    assert work(script, "echo new > play/new.py").ended == "done"
    assert len(context.outages) == 1
