"""The presets read what the real CLIs printed in `make test-clis`. The recordings are in clis/recorded/."""

import json
import time
from dataclasses import replace
from pathlib import Path

import pytest

from ratchet.agents.base import Exit
from ratchet.agents.clis import PRESETS
from ratchet.agents.command import Command
from ratchet.agents.guards import LAST_REPLY, SUM_UP
from ratchet.agents.models import Models
from ratchet.errors import Blocked
from tests.workspaces import Workspace, settings, task

RECORDED = Path(__file__).parents[1] / "clis" / "recorded"
READ = frozenset({"view", "search"})

pytestmark = pytest.mark.parametrize("preset", PRESETS)


class Replay(Workspace):
    """Answers each launch with the next recording."""

    def launch(self, launch):
        self.launches.append(launch)
        recorded = json.loads((RECORDED / self.preset / f"{self.names.pop(0)}.json").read_text())
        exit = Exit(**recorded | {stream: "\n".join(recorded[stream]) for stream in ("stdout", "stderr")})
        stopped = not all(map(launch.should_continue, recorded["stdout"]))
        assert stopped or not exit.stopped
        return replace(exit, stopped=stopped)


@pytest.fixture
def workspace(tmp_path, monkeypatch, preset):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    made = Replay(tmp_path / "workspace")
    made.preset = preset
    return made


@pytest.fixture
def work(workspace, context, preset):
    def work(*names, **fields):
        workspace.names = list(names)
        agent = Command(settings(agent={"price": {"input": 10, "output": 100}}), preset, Models(None, None))
        return agent.work(task(**fields), workspace, context)

    return work


def test_a_turn_is_read_with_its_tools_and_its_cost(work, context):
    reply = work("proposer")
    assert (reply.text, reply.ended, reply.steps) == ("Hypothesis: a lower A", "done", 5) and reply.usd > 0
    assert [use.failed for use in reply.tools] == [False] * 4 and "checked A=90" in reply.tools[3].result
    assert len(context.shown) == 4 and context.shown[2].endswith("model.sh")
    assert context.calls[0].input_tokens >= 500 and context.calls[0].output_tokens >= 100


def test_a_sceptics_answer_is_read(work, workspace):
    assert work("sceptic", tools=READ).text == '{"findings": []}' and workspace.launches[0].read_only


def test_an_overload_and_a_usage_limit_are_waited_out(work, context, monkeypatch, preset):
    monkeypatch.setattr(time, "time", lambda: 1_700_000_000.0)
    assert work(*["overload", "usage_limit"] * 5, "proposer").ended == "done" and len(context.outages) == 10
    assert [bool(outage.retry_after) for outage in context.outages[:2]] == [False, preset != "gemini"]


@pytest.mark.parametrize(
    ("name", "cause"), [("bad_key", "no login or key.*agent.secrets"), ("no_credit", "no credit")]
)
def test_what_waiting_cannot_mend_blocks_at_once(work, name, cause):
    with pytest.raises(Blocked, match=cause):
        work(name)


def test_a_cli_that_goes_in_circles_is_stopped_and_sums_up(work, workspace, context):
    reply = work("in_circles", "overload", "summing_up")
    assert (reply.text, reply.stalled) == ("Hypothesis: a lower A, in circles", True)
    assert "2 times with the same result" in context.events[0].message and len(context.outages) == 1
    last = workspace.launches[-1]
    assert (last.prompt, last.read_only) == (SUM_UP, True) and "resume" in last.command


def test_a_reviewer_at_its_limit_answers_in_the_same_conversation(work, workspace):
    reply = work("out_of_steps", "last_answer", tools=READ, steps=2)
    assert (reply.text, reply.ended, workspace.launches[1].prompt) == ('{"findings": []}', "done", LAST_REPLY)


def test_a_reviewer_that_only_calls_more_tools_has_not_answered(work):
    reply = work("out_of_steps", "proposer", tools=READ, steps=2)
    assert reply.text == "" and "2 steps" in reply.ended
