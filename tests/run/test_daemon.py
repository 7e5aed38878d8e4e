"""A real daemon process, steered while it runs."""

import json
import os
import signal
import subprocess
import sys

import pytest

from ratchet import lock
from ratchet.store.tables import Document, Event, Experiment
from tests.lab import MODEL, wait

# The step of a candidate that has this line waits until the test lets its experiment go.
GATE = """add 'n=$RATCHET_EXPERIMENT; touch "$SHARED/in-$n"; until [ -e "$SHARED/go-$n" ]; do sleep 0.02; done'"""
BETTER = 'cp "$RATCHET_PROMPT" "$SHARED/prompt-$RATCHET_EXPERIMENT"; put A $((100 - RATCHET_EXPERIMENT))'


@pytest.fixture
def gated(lab):
    """Every experiment is a keep, and waits in its step."""
    lab.share()
    (lab.shared / "go-0").touch()
    lab.script(f"{BETTER}; {GATE}", then=BETTER)
    lab.reach = lambda id: wait((lab.shared / f"in-{id}").exists)
    lab.release = lambda *ids: [(lab.shared / f"go-{id}").touch() for id in ids]
    return lab


def detach(lab, *flags):
    command = [sys.executable, "-m", "ratchet", "run", "--detach", *flags]
    return subprocess.run(command, cwd=lab.root, capture_output=True, text=True, timeout=120)


@pytest.mark.long
def test_a_detached_daemon_is_alone_can_be_paused_and_finishes_its_experiment_on_stop(gated):
    lab = gated
    lab.configure(evaluate={"lookahead": 1})
    # The second is redone after a conflict, and the third must not take the slot meanwhile.
    lab.script(
        f"{BETTER}; {GATE}", BETTER, then=f'until [ -e "$SHARED/in-2" ]; do sleep 0.02; done; {BETTER}'
    )
    started = detach(lab)
    assert started.returncode == 0, started.stderr
    pid = lock.holder(lab.root / ".git").pid
    try:
        assert str(pid) in started.stdout
        assert os.getsid(pid) == pid
        for command in ("run", "gc", "verify"):
            assert f"process {pid}" in lab.ratchet(command, code=1).stderr
        lab.reach(1)
        assert lab.status()["doing"][0]["reason"] == "measuring"
        wait(lambda: lab.outcomes() == ["running", "waiting"])
        lab.ratchet("pause")
        assert lab.status()["state"] == "running"
        wait(lambda: lab.status()["request"] == "pause")
        heard = lab.status()["updated_at"]
        wait(lambda: lab.status()["updated_at"] != heard)
        lab.release(1)
        wait(lambda: lab.status()["state"] == "paused")
        assert lab.outcomes() == ["kept", "waiting"]
        lab.ratchet("resume")
        lab.reach(2)
        assert "after the experiment in hand" in lab.ratchet("stop").stdout
        lab.release(2)
        wait(lambda: not lock.holder(lab.root / ".git"))
    finally:
        lab.ratchet("stop", "--now")
    assert lab.outcomes()[:2] == ["kept", "kept"]
    assert set(lab.outcomes()[2:]) <= {"interrupted"}
    assert lab.status()["state"] == "stopped"
    assert "set A to 98" in (lab.root / "runs/daemon.log").read_text()
    assert "No daemon" in lab.ratchet("pause", code=2).stderr


def test_a_detached_start_saves_the_log_of_the_one_before(lab):
    lab.run(0)
    (lab.root / "runs/daemon.log").write_text("last words")
    assert lab.start("run", "--experiments", 0, "--detach").wait() == 0
    wait(lambda: not lock.holder(lab.root / ".git"))
    assert (lab.root / "runs/daemon.log.1").read_text() == "last words"
    assert "last words" not in (lab.root / "runs/daemon.log").read_text()


def test_a_stop_in_a_pause_does_not_wait_for_a_repair_that_can_get_no_slot(lab):
    lab.share()
    lab.configure(team={"repair": True})
    repair = 'touch "$SHARED/in"; until [ -e "$SHARED/go" ]; do sleep 0.02; done; put A 90'
    lab.script(f"""if [ $RATCHET_ROLE = proposer ]; then add '[ $A = 90 ] || exit 1'; else {repair}; fi""")
    daemon = lab.start("run", "--experiments", 1)
    wait((lab.shared / "in").exists)
    lab.ratchet("pause")
    heard = lab.status()["updated_at"]
    wait(lambda: lab.status()["updated_at"] != heard)
    (lab.shared / "go").touch()
    wait(lambda: lab.status()["doing"][0]["reason"] == "waiting for a slot")
    lab.ratchet("stop")
    assert daemon.wait(60) == 0
    assert lab.outcomes() == ["interrupted"]


def test_detach_returns_the_reason_that_it_could_not_start(lab):
    lab.commit({MODEL: "echo broken; exit 1"})
    failed = detach(lab)
    assert failed.returncode == 1
    assert "log ends:\nbroken" in failed.stderr


def test_the_log_of_a_detached_daemon_keeps_its_start_and_its_end(tmp_path):
    program = """
from ratchet.run import detach
detach.KEPT_BYTES = 100
detach.detach(lambda: detach.Path("log"))()
for line in range(1000):
    print("line", line, file=detach.sys.stderr if line % 2 else None)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    wait(lambda: (tmp_path / "log").read_text().endswith("line 998\nline 999\n"))
    log = (tmp_path / "log").read_text()
    assert log.startswith("line 0\nline 1\n") and log.count("left out") == 1 and len(log) < 420


@pytest.mark.long
@pytest.mark.parametrize(
    "way",
    ["now", *(pytest.param(way, marks=pytest.mark.long) for way in (signal.SIGTERM, signal.SIGINT))],
    ids=str,
)
def test_a_prompt_stop_interrupts_the_experiment_and_keeps_the_budget(gated, way):
    lab = gated
    lab.release(1)
    daemon = lab.start("run", "--experiments", 3)
    lab.reach(2)
    if way == "now":
        assert "Stopped" in lab.ratchet("stop", "--now").stdout
    else:
        daemon.send_signal(way)
    if way == signal.SIGINT:
        wait(lambda: "Ctrl-C again" in daemon.output.read_text())
        assert lab.outcomes() == ["kept", "running"]
        daemon.send_signal(way)
    assert daemon.wait(60) == 0, daemon.output.read_text()
    assert lab.status()["state"] == "stopped"
    assert lab.processes() == []
    lab.release(3, 4)
    lab.run(3)
    assert lab.outcomes() == ["kept", "interrupted", "kept", "kept"]


def test_a_killed_daemon_shows_as_dead_leaves_no_process_and_loses_no_suggestion(gated, level):
    lab = gated
    lab.configure(sandbox={"level": level})
    lab.run(0)
    lab.ratchet("suggest", "try", "the moon")
    lab.script(f"{BETTER}; add '(setsid sleep 600 &)'; {GATE}", then=BETTER)
    daemon = lab.start("run", "--experiments", 1)
    lab.reach(1)
    daemon.kill()
    wait(lambda: daemon.poll() and not lab.processes())
    assert lab.status()["state"] == "dead"
    name = lab.status()["run"]
    lab.write({f".git/refs/heads/ratchet/{name}.lock": "", f".git/refs/ratchet/{name}/2.lock": ""})
    lab.run(1)
    assert lab.outcomes() == ["interrupted", "kept"]
    assert len(lab.branch()) == 1
    assert "try the moon" in (lab.shared / "prompt-2").read_text()
    assert not (lab.root / "runs/.work").exists()


@pytest.mark.long
def test_a_pause_holds_the_baseline_and_the_verification_between_their_measurements(lab):
    def pause_in(evaluation):
        wait(lambda: count() == evaluation)
        lab.ratchet("pause")
        heard = lab.status()["updated_at"]
        assert wait(lambda: (now := lab.status())["updated_at"] != heard and now)["state"] == "running"
        (lab.shared / f"go-{evaluation}").touch()
        wait(lambda: lab.status()["state"] == "paused")
        assert count() == evaluation

    def count():
        return len((lab.shared / "n").read_text())

    lab.share()
    (lab.shared / "n").touch()
    gate = "echo >> $SHARED/n; n=$(($(wc -l < $SHARED/n))); until [ -e $SHARED/go-$n ]; do sleep 0.02; done"
    lab.configure(evaluate={"run": f"{gate}; sh prepare/run.sh"})
    for evaluation in (2, 3, 4):
        (lab.shared / f"go-{evaluation}").touch()
    lab.script("put A 90")
    daemon = lab.start("run", "--experiments", 1)
    pause_in(1)
    lab.ratchet("resume")
    pause_in(5)
    lab.ratchet("stop")
    assert daemon.wait(60) == 0, daemon.output.read_text()
    assert (lab.outcomes(), lab.status()["state"], count()) == (["kept"], "stopped", 5)


@pytest.mark.long
def test_stop_cuts_the_wait_for_an_outage_short(lab):
    lab.configure(guards={"backoff": "1h"})
    lab.script("exit 75")
    daemon = lab.start("run")
    wait(lambda: "outage" in str(lab.status().get("doing")))
    lab.ratchet("stop")
    assert daemon.wait(60) == 0
    assert lab.outcomes() == ["interrupted"]


@pytest.mark.long
def test_saves_apply_from_the_next_proposal_and_a_broken_one_is_reported(gated):
    lab = gated
    lab.configure(notify=f'cat >> "{lab.shared}/notices"', budget={"experiments": 100})
    daemon = lab.start("run")
    lab.reach(1)
    lab.write({"program.tmp": "Use the second method.\n"})
    (lab.root / "program.tmp").replace(lab.root / "program.md")
    lab.write({"ratchet.toml": "editable = ["})
    lab.ratchet("suggest", "halve it")
    wait(lambda: "not valid TOML" in str(lab.status()["warnings"]) and len(lab.rows(Document)) == 2)
    lab.release(1)
    lab.reach(2)
    assert all(words in (lab.shared / "prompt-2").read_text() for words in ("second method", "halve it"))
    lab.configure(metric={"goal": "maximize"})
    wait(lambda: "--new" in str(lab.status()["warnings"]))
    lab.configure(metric={"goal": "minimize"}, budget={"experiments": 3}, evaluate={"slots": 2})
    wait(lambda: not lab.status()["warnings"])
    lab.release(2, 3)
    assert daemon.wait(60) == 0, daemon.output.read_text()
    assert lab.outcomes() == ["kept"] * 3
    assert "A suggestion" not in (lab.shared / "prompt-3").read_text()
    first, second = (row.digest for row in lab.rows(Document))
    assert [row.method for row in lab.rows(Experiment)[1:]] == [first, second, second]
    notices = map(json.loads, (lab.shared / "notices").read_text().splitlines())
    assert [(n["event"], n["best"]) for n in notices] == [
        ("keep", 99),
        ("keep", 98),
        ("keep", 97),
        ("end", 97),
    ]


@pytest.mark.long
def test_a_saved_env_that_moves_the_metric_makes_no_keep(lab):
    lab.share()
    lab.configure(evaluate={"score": "read loss < $RATCHET_OUT/loss; echo loss: $((loss - ${BONUS:-0}))"})
    lab.script('touch "$SHARED/in"; until [ -e "$SHARED/go" ]; do sleep 0.02; done; put A 101', "put A 99")
    daemon = lab.start("run", "--experiments", 2)
    wait((lab.shared / "in").exists)
    lab.configure(evaluate={"env": {"BONUS": "50"}})
    wait(lambda: lab.rows(Event, Event.kind == "settings"))
    (lab.shared / "go").touch()
    assert daemon.wait(60) == 0, daemon.output.read_text()
    assert [(row["outcome"], row["value"]) for row in lab.log()[1:]] == [("discarded", 51), ("kept", 49)]


@pytest.mark.long
def test_the_user_may_work_in_the_repository_meanwhile(gated):
    lab = gated
    lab.commit({})
    daemon = lab.start("run", "--experiments", 4, "--name", "r")
    lab.reach(1)
    lab.git("switch", "-qc", "mine")
    lab.commit({MODEL: "A=1\n"})
    lab.git("gc", "-q", "--prune=now")
    lab.git("switch", "-q", "ratchet/r")
    lab.release(1)
    lab.reach(2)
    assert "checked out" in str(lab.status()["warnings"])
    assert (lab.git("status", "--porcelain"), lab.branch()) == ("", [])
    lab.git("switch", "-q", "main")
    wait(lambda: len(lab.branch()) == 1)
    lab.git("branch", "-f", "ratchet/r", "mine")
    lab.release(2, 3, 4)
    assert daemon.wait(60) == 0, daemon.output.read_text()
    assert lab.outcomes() == ["kept"] * 4
    assert lab.git("rev-parse", "ratchet/r") == lab.git("rev-parse", "mine")
    assert "Someone moved" in str(lab.status()["warnings"])
    lab.git("branch", "-m", "ratchet/r", "moved")
    lab.run(0)
    assert len(lab.branch()) == 4


@pytest.mark.long
def test_a_full_disk_and_a_taken_gpu_pause_the_run_until_they_clear(lab, monkeypatch):
    """The GPU is a script named nvidia-smi, and the disk is full by a limit that no disk meets."""
    lab.run(0)
    (lab.shared / "used").write_text("950")
    (lab.shared / "nvidia-smi").write_text(f'#!/bin/sh\necho "0, GPU-a, $(cat {lab.shared}/used), 1000"\n')
    (lab.shared / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{lab.shared}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    lab.configure(guards={"free_disk_mb": 1e12})
    daemon = lab.start("run", "--experiments", 1)
    wait(lambda: "disk" in lab.status()["why"])
    assert lab.status()["state"] == "paused"
    lab.configure(guards={"free_disk_mb": 0})
    wait(lambda: "95% of the GPU" in lab.status()["why"])
    (lab.shared / "used").write_text("100")
    assert daemon.wait(60) == 0
    assert lab.outcomes() == ["discarded"]
    assert len(lab.rows(Event, Event.kind == "guard")) == 2


@pytest.mark.long
def test_a_closed_pipe_does_not_end_the_run(lab):
    command = [sys.executable, "-m", "ratchet", "run", "--experiments", "2"]
    with subprocess.Popen(command, cwd=lab.root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as daemon:
        daemon.stdout.close()
    assert (daemon.returncode, lab.outcomes()) == (0, ["discarded"] * 2)
