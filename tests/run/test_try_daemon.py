"""`try`, `retry` and `undo` beside a real daemon, and across the end of either process."""

import json
import signal

import pytest

from tests.lab import wait
from tests.repo.snapshots import snapshot
from tests.run.rig import model

# Each evaluation of an experiment waits while the test holds it, and so does each proposal from the third on.
HOLD = 'touch "$SHARED/in-$RATCHET_EXPERIMENT"; while [ -e "$SHARED/hold-$RATCHET_EXPERIMENT" ]; do sleep 0.02; done'
THINK = 'touch "$SHARED/thinking"; until [ -e "$SHARED/thought" ]; do sleep 0.02; done; put D -$RATCHET_EXPERIMENT'
COMMANDS = {
    "try": (["try"], "kept", 89),
    "retry": (["retry", 2], "discarded", 95),
    "undo": (["undo", 1], "kept", 100),
}
each_command = pytest.mark.parametrize("name", COMMANDS)


@pytest.fixture
def night(lab):
    """Experiment 1 is a keep and 2 a discard. The checkout has an edit."""
    lab.share()
    lab.commit({"prepare/run.sh": f"{HOLD}\n{(lab.root / 'prepare/run.sh').read_text()}"})
    lab.script("put A 90", "put B 5", then=THINK)
    lab.write(model(C=-1))
    lab.hold = lambda id: (lab.shared / f"hold-{id}").touch()
    lab.release = lambda id: (lab.shared / f"hold-{id}").unlink()
    lab.reach = lambda id: wait((lab.shared / f"in-{id}").exists)
    return lab


def thinking(lab, *flags):
    """Start a daemon, and return it once its agent is busy with experiment 3."""
    daemon = lab.start("run", *flags)
    wait((lab.shared / "thinking").exists)
    return daemon


def verdict(process):
    assert process.wait(120) == 0, process.output.read_text()
    text = process.output.read_text()
    return json.loads(text[text.index("{\n") :])


def test_a_daemon_takes_them_while_its_agent_thinks_and_while_paused(night):
    lab = night
    daemon, before = thinking(lab, "--experiments", 3), snapshot(lab.root)  # its budget is all claimed
    for paused, command, outcome, value in (
        (False, ["retry", 2], "discarded", 95),
        (False, ["try"], "kept", 89),
        (False, ["undo", 1], "kept", 99),
        (True, ["retry", 1], "kept", 89),
        (True, ["undo", 5], "kept", 90),
    ):
        if paused:
            lab.ratchet("pause")
        found = lab.json(*command)
        assert (found["outcome"], found["value"], found["route"]) == (outcome, value, "person")
    assert "End it with `ratchet stop`" in lab.ratchet("try", "--new", code=1).stderr
    assert lab.status()["budget"]["spent_experiments"] == 2
    lab.ratchet("resume")
    (lab.shared / "thought").touch()
    assert daemon.wait(120) == 0
    assert (lab.log()[3]["outcome"], lab.status()["best"], len(lab.log())) == ("kept", 87, 9)
    assert snapshot(lab.root) == before


@pytest.mark.long
def test_a_persons_change_passes_those_that_wait_and_lands_on_the_new_best(night):
    lab = night
    lab.configure(evaluate={"lookahead": 1})
    lab.write(model(A=80))  # which experiment 1 is about to change too
    lab.hold(1)
    daemon = lab.start("run", "--experiments", 2)
    lab.reach(1)
    wait(lambda: lab.outcomes() == ["running", "waiting"])
    mine = lab.start("try", "--json")
    wait(lambda: lab.outcomes() == ["running", "waiting", "waiting"])
    wait(lambda: "waiting for a slot" in mine.output.read_text())
    lab.release(1)
    assert (verdict(mine)["value"], daemon.wait(120)) == (80, 0)
    log = lab.log()
    assert log[2]["parent"] == log[3]["commit"]


@pytest.mark.long
def test_a_daemon_that_is_verifying_is_waited_for(night):
    lab = night
    lab.hold(2)
    daemon = lab.start("run", "--experiments", 2)
    lab.reach(2)
    lab.hold(0)
    lab.release(2)
    wait(lambda: "verifying" in lab.status()["activity"])
    mine = lab.start("try", "--json")
    wait(lambda: "queued, while the daemon is verifying" in mine.output.read_text())
    lab.release(0)
    assert (verdict(mine)["value"], daemon.wait(120)) == (89, 0)
    assert lab.outcomes() == ["kept", "discarded", "kept"]
    assert lab.status()["state"] == "finished"


@pytest.mark.long
@each_command
def test_the_verdict_comes_although_the_daemon_is_killed(night, name):
    lab, (command, outcome, value) = night, COMMANDS[name]
    daemon, before = thinking(lab, "--experiments", 3), snapshot(lab.root)
    lab.hold(4)
    mine = lab.start(*command, "--json")
    lab.reach(4)
    daemon.kill()
    found = verdict(mine)
    assert (found["id"], found["outcome"], found["value"]) == (5, outcome, value)
    assert lab.outcomes() == ["kept", "discarded", "interrupted", "interrupted", outcome]
    assert (lab.status()["state"], lab.status()["budget"]["spent_experiments"]) == ("dead", 2)
    assert snapshot(lab.root) == before


@pytest.mark.long
def test_the_verdict_comes_although_the_daemon_is_stopped(night):
    lab = night
    daemon = thinking(lab, "--experiments", 3)
    lab.hold(4), lab.hold(5)
    mine = lab.start("try", "--json")
    lab.reach(4)
    assert "Stopped" in lab.ratchet("stop", "--now").stdout
    assert daemon.wait(120) == 0
    lab.reach(5)
    assert [(one["id"], one["reason"]) for one in lab.status()["doing"]] == [(5, "measuring")]
    (lab.shared / "thought").touch()
    again = lab.start("run", "--experiments", 3)
    wait(lambda: "Waiting for `ratchet try`" in again.output.read_text())
    lab.release(5)
    assert (verdict(mine)["value"], again.wait(120)) == (89, 0)
    assert lab.outcomes()[2:] == ["interrupted", "interrupted", "kept", "kept"]


@pytest.mark.long
@each_command
def test_a_command_that_is_killed_can_be_given_again(night, name):
    lab, (command, outcome, value) = night, COMMANDS[name]
    lab.run(2)
    before, branch = snapshot(lab.root), lab.branch()
    lab.hold(3)
    mine = lab.start(*command)
    lab.reach(3)
    mine.kill(), mine.wait()
    wait(lambda: not lab.processes())
    assert (lab.status()["state"], lab.branch()) == ("finished", branch)
    found = lab.json(*command)
    assert (found["outcome"], found["value"]) == (outcome, value)
    assert lab.outcomes()[2:] == ["interrupted", outcome]
    assert snapshot(lab.root) == before


@pytest.mark.long
def test_ctrl_c_ends_the_measurement_but_not_a_daemons(night):
    lab = night
    lab.run(2)
    lab.hold(3), lab.hold(5)
    mine = lab.start("try")
    lab.reach(3)
    mine.send_signal(signal.SIGINT)
    assert mine.wait(120) == 1
    assert lab.outcomes()[2:] == ["interrupted"]
    thinking(lab, "--experiments", 1)
    mine = lab.start("try")
    lab.reach(5)
    mine.send_signal(signal.SIGINT)
    assert mine.wait(120) == 1
    assert "`ratchet show 5` has the verdict" in mine.output.read_text()
    lab.release(5)
    wait(lambda: lab.outcomes()[4] == "kept")
