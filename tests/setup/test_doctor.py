"""`ratchet doctor`: each way in which a night would be wasted, and that it leaves no trace."""

import signal

import pytest

from ratchet.setup.checks import fitting
from tests import model_server
from tests.lab import FILES, MODEL, wait
from tests.setup.rig import doctor

RUN = "prepare/run.sh"
# Noise that follows a fixed cycle, so that no test depends on luck. It also names the seed.
CYCLE = ': $RATCHET_SEED; echo >> "$SHARED/count"; B=$(($(wc -l < "$SHARED/count") % 3))\n'


def test_a_sound_set_up_passes_and_leaves_no_trace(lab, level):
    lab.configure(sandbox={"level": str(level)}, evaluate={"slots": 2})
    lab.commit({})
    refs, objects = lab.git("for-each-ref"), lab.git("count-objects")
    found = doctor(lab)
    assert "loss is 100" in found["ok baseline"]
    assert "None: 2 measurements" in found["ok noise"]
    assert "ignore RATCHET_SEED" in found["warning seed"]
    assert "it fails" in found["ok edits"]
    assert f"edited {MODEL}" in found["ok agent"]
    assert "fit in 8h" in found["ok night"]
    assert "unconfined" in found["warning sandbox"] if level == "none" else level in found["ok sandbox"]
    assert (lab.git("for-each-ref"), lab.git("count-objects")) == (refs, objects)
    assert lab.git("status", "--porcelain") == ""
    assert {path.name for path in (lab.root / "runs").iterdir()} == {".gitignore", ".cache"}
    assert lab.processes() == []


@pytest.mark.parametrize(
    ("reads", "verdict"),
    [(f"A=$(grep -c = {MODEL})0", "ok edits"), ("A=40", "failed edits")],
    ids=["the playground", "something else"],
)
@pytest.mark.parametrize("noise", ["B=0\n", CYCLE], ids=["exact", "noisy"])
def test_it_tells_whether_edits_reach_the_metric(lab, reads, verdict, noise):
    lab.share()
    lab.configure(evaluate={"checks": [f"sh {MODEL}"]})
    lab.commit({RUN: f'{reads}0\n{noise}echo $((A + B)) > "$RATCHET_OUT/loss"\n'})
    found = doctor(lab, code=0 if verdict == "ok edits" else 2)
    assert "broken, loss is" in found[verdict]
    assert ("ok seed" in found) == ("The sd is" in found["ok noise"]) == (noise == CYCLE)
    assert "weakens the seal" in found["warning trust"]
    assert "ok night" in found


@pytest.mark.parametrize(
    ("changes", "check", "advice", "code"),
    [
        ({"metric": {"gaol": "minimize"}}, "settings", "did you mean `goal`", 2),
        ({"program": "lost.md"}, "settings", "ratchet init", 2),
        ({"sandbox": {"level": "none", "require": True}}, "sandbox", "sandbox.level", 2),
        ({"editable": ["nothing/"]}, "baseline", "matches no file", 2),
        ({"evaluate": {"setup": "echo no data; exit 4"}}, "baseline", "no data", 1),
        ({"evaluate": {"run": "cat data/x"}}, "baseline", "`link`", 1),
        ({"metric": {"name": "lose"}}, "baseline", "no usable lose", 1),
        ({"evaluate": {"run": "exit 75"}}, "baseline", "would wait", 1),
        ({"guards": {"free_disk_mb": 1e12}}, "baseline", "would be paused", 1),
        (
            {"evaluate": {"holdout": True, "run": f"test $RATCHET_SPLIT = validation && sh {RUN}"}},
            "baseline",
            "on the holdout",
            1,
        ),
        ({"agent": {"kind": "claude"}}, "agent", "ANTHROPIC_API_KEY", 2),
        ({"agent": {"kind": "tuner"}}, "agent", "Give a number a name", 2),
        ({"agent": {"command": "echo I may not write"}}, "agent", "I may not write", 2),
        ({"agent": {"command": f"echo >> {RUN}"}}, "agent", f"{RUN}, outside `editable`", 2),
        ({"agent": {"command": "no-such-agent"}}, "agent", "could not be started", 3),
        ({"agent": {"command": "exit 75"}}, "agent", "would wait", 1),
        ({"budget": {"usd": 5}}, "agent", "dollar limit cannot be kept", 2),
        ({"budget": {"time": 0.001}}, "night", "budget.time", 2),
    ],
)
def test_a_fault_fails_its_own_check_and_says_what_to_do(lab, changes, check, advice, code):
    lab.configure(**changes)
    found = doctor(lab, code=code)
    assert [key for key in found if key.startswith("failed")] == [f"failed {check}"]
    assert advice in found[f"failed {check}"]
    assert f"Not ready ({check})" in lab.last.stderr
    assert ("ok edits" in found) == (check in ("agent", "night"))


def test_it_needs_a_repository_with_a_commit_and_room_for_the_branch(lab):
    lab.git("branch", "ratchet")
    assert "Rename it" in doctor(lab, code=2)["failed git"]
    lab.git("update-ref", "-d", "HEAD")
    assert "git commit" in doctor(lab, code=2)["failed git"]
    lab.root = lab.shared
    assert "git init" in doctor(lab, code=2)["failed git"]


def test_it_warns_of_what_the_next_run_would_leave_out_or_refuse(lab):
    lab.run(0)
    status = lab.status()
    lab.commit({".gitignore": "*.so\n"})
    lab.write({MODEL: FILES[MODEL] + "A=1\n", "playground/fast.so": ""})
    lab.configure(evaluate={"run": f"sh {RUN}; sh prepare/score.sh", "score": None})
    found = doctor(lab)
    assert all(words in found["warning checkout"] for words in ("not the run's base", MODEL, "fast.so"))
    assert "--new" in found["warning settings"]
    assert "self-reported" in found["warning trust"]
    assert "loss is 100" in found["ok baseline"]
    assert lab.status() == status


def test_a_paid_agent_is_asked_once_and_its_night_is_priced(lab, monkeypatch, tmp_path):
    edit = model_server.call("edit", path=MODEL, old="A=100", new="A=90")
    with model_server.ModelServer([edit, model_server.text("Hypothesis: lower \x1b[31m[bold]A")]) as server:
        model_server.set_environment(monkeypatch, server.environment(tmp_path))
        found = doctor(lab, "--agent", "claude")
        assert len(server.requests) == 2
    assert "lower [bold]A" in found["ok agent"]
    assert "each they would cost $" in found["ok night"]


def test_ctrl_c_ends_it_and_its_steps(lab):
    lab.share()
    lab.configure(evaluate={"run": 'touch "$SHARED/started"; sleep 600'})
    process = lab.start("doctor")
    wait((lab.shared / "started").exists)
    assert "already running" in doctor(lab, code=1)["failed baseline"]
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 1
    assert "Stopped before" in process.output.read_text()
    wait(lambda: not lab.processes())


@pytest.mark.parametrize(
    ("evaluation", "proposal", "slots", "lookahead", "count"),
    [(300, 60, 1, 1, 96), (300, 60, 1, 0, 80), (300, 60, 4, 4, 380), (2, 60, 1, 1, 480), (2, 60, 1, 4, 1900)],
)
def test_the_slowest_part_sets_the_pace_of_a_night(evaluation, proposal, slots, lookahead, count):
    assert fitting(8 * 3600, evaluation, proposal, slots, lookahead) == count


@pytest.mark.long
def test_slow_imports_are_named_and_the_tuner_is_not_with_another_agent(lab):
    lab.commit({"slow.py": "import time\ntime.sleep(1)\n"})
    lab.configure(
        metric={"name": "wall_seconds"},
        evaluate={
            "run": "python3 -c 'import slow' && . playground/model.sh",
            "score": None,
            "pairing": "in-turn",
        },
    )
    lab.script("put A 90")
    found = doctor(lab)
    assert "Imports take about" in found["warning start-up"] and "ok tuner" not in found
