"""Whatever the disk, the database, git or the model does, the daemon goes on or says that it needs you."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress

import pytest

from ratchet.store.tables import Event, Experiment
from tests import model_server
from tests.cast import CLEAN, Cast, put
from tests.lab import wait
from tests.small_disk import fill_from_outside, on_small_disk

HELD = 'touch "$SHARED/in"; until [ -e "$SHARED/go" ]; do sleep 0.02; done'


def notifying(lab):
    """Returns a function that reads the notices so far. They go to another disk than the lab's."""
    pipe = os.pipe()
    os.set_blocking(pipe[0], False)
    lab.configure(notify=f"cat > /proc/{os.getpid()}/fd/{pipe[1]}")
    seen = []

    def notices(event):
        with suppress(BlockingIOError):
            seen.extend(map(json.loads, os.read(pipe[0], 2**16).splitlines()))
        return [notice["message"] for notice in seen if notice["event"] == event]

    return notices


def start_held(lab, *flags):
    """Starts a run of three gains, and returns while the agent of the second is at work."""
    lab.share()
    lab.script("put A 90", f"{HELD}; put A 80", then="put A $((80 - RATCHET_EXPERIMENT))")
    lab.commit({})
    daemon = lab.start("run", "--experiments", 3, *flags)
    wait((lab.shared / "in").exists)
    return daemon


def release(lab):
    (lab.shared / "go").touch()


def ends(daemon, code):
    assert daemon.wait(120) == code, daemon.output.read_text()
    assert "Traceback" not in daemon.output.read_text() and "itself failed" not in daemon.output.read_text()


@contextmanager
def locked_database(lab):
    with closing(sqlite3.connect(lab.root / "runs/ratchet.db", timeout=60)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


def needs(lab, words):
    status = lab.status()
    return status["needs_you"] and words in " ".join([*status["warnings"], status["why"]])


def test_a_locked_database_is_waited_for_and_said(lab):
    notices = notifying(lab)
    daemon = start_held(lab)
    with locked_database(lab):
        release(lab)
        wait(lambda: needs(lab, "Another program has locked") and notices("stuck"))
    ends(daemon, 0)
    assert lab.outcomes() == ["kept"] * 3
    assert not lab.status()["needs_you"]


@pytest.mark.long
def test_stop_now_ends_a_daemon_whose_database_stays_locked(lab):
    notices = notifying(lab)
    daemon = start_held(lab)
    with locked_database(lab):
        assert "Stopped" in lab.ratchet("stop", "--now").stdout
        ends(daemon, 3)
        assert lab.status()["state"] == "blocked" and needs(lab, "could not record that")
    assert "has locked" in notices("block")[0]
    lab.run(3)
    assert lab.outcomes() == ["kept", "interrupted", "kept", "kept"]


@pytest.mark.long
@on_small_disk
def test_a_disk_that_is_full_for_a_while_is_waited_for_and_said(lab):
    notices = notifying(lab)
    daemon = start_held(lab)
    filler = fill_from_outside(lab)
    release(lab)
    wait(lambda: needs(lab, "disk") and notices("stuck"))
    filler.unlink()
    ends(daemon, 0)
    assert lab.outcomes() == ["kept"] * 3, daemon.output.read_text()
    assert not lab.status()["needs_you"]


@pytest.mark.long
def test_a_git_that_stays_busy_needs_you_and_stop_now_gets_through(lab):
    lab.configure(guards={"backoff": "1h"})
    daemon = start_held(lab)
    (lab.root / ".git/gc.pid").write_text("1 another-host")
    release(lab)
    wait(lambda: "gc.pid" in str(lab.status()["doing"]))
    assert "Stopped" in lab.ratchet("stop", "--now").stdout
    ends(daemon, 0)
    assert lab.outcomes() == ["kept", "interrupted"]


@pytest.mark.long
@pytest.mark.parametrize(
    "command", [("clean", "-fdxq"), ("stash", "--all", "-q")], ids=lambda words: words[0]
)
def test_deleting_the_runs_ends_the_run_with_the_cause_and_loses_no_record(lab, command):
    notices = notifying(lab)
    daemon = start_held(lab)
    before = lab.log()[:2]
    identity = ("-c", "user.name=t", "-c", "user.email=t@localhost")
    subprocess.run(["git", *identity, *command], cwd=lab.root)  # it may stumble over files that come and go
    ends(daemon, 3)
    assert needs(lab, "was deleted") and "was deleted" in notices("block")[0]
    assert lab.log()[:2] == before
    lab.run(3)
    assert lab.outcomes() == ["kept", "interrupted", "kept", "kept"]
    assert len(lab.branch()) == 3 and not list(lab.root.glob(".git/ratchet-rescued*"))


@pytest.mark.long
def test_renaming_the_repository_ends_the_run_with_the_cause(lab):
    notices = notifying(lab)
    daemon = start_held(lab)
    old, lab.root = lab.root, lab.root.rename(lab.root.with_name("renamed"))
    ends(daemon, 3)
    assert needs(lab, "moved or renamed") and notices("block") and not old.exists()
    lab.run(3)
    assert lab.outcomes() == ["kept", "interrupted", "kept", "kept"]


def test_a_best_that_keeps_failing_needs_you_and_then_blocks_the_run(lab):
    notices = notifying(lab)
    lab.share()
    tool = shutil.copy("/bin/sh", lab.shared / "tool")
    lab.configure(evaluate={"run": f"{tool} prepare/run.sh"}, guards={"backoff": 0.001})
    lab.run(1)
    os.remove(tool)
    lab.run(1, code=3)
    assert needs(lab, "has now failed 11 times in a row") and "127" in lab.status()["why"]
    assert len(notices("stuck")) == len(notices("block")) == 1


@pytest.mark.long
def test_a_run_whose_time_ends_while_it_is_held_up_is_blocked(lab):
    lab.run(0)
    lab.configure(guards={"free_disk_mb": 1e12, "backoff": 0.001})
    daemon = lab.start("run")
    wait(lambda: needs(lab, "The run is paused, because the disk"))
    lab.configure(budget={"time": 0.1})
    ends(daemon, 3)
    assert needs(lab, "while it was held up")


def test_a_time_limit_that_ends_in_the_baseline_says_that_it_is_too_short(lab):
    lab.share()
    lab.configure(evaluate={"run": f"{HELD}; sh prepare/run.sh"})
    assert "budget is too short" in lab.ratchet("run", "--for", "1s", code=3).stderr
    assert [row["outcome"] for row in lab.log()] == ["interrupted"]
    release(lab)
    assert [row["outcome"] for row in lab.run(1)] == ["baseline", "discarded"]
    assert not lab.status()["needs_you"]


@pytest.mark.long
def test_values_from_before_a_change_of_env_are_not_used_after_a_restart(lab):
    lab.share()
    lab.configure(evaluate={"score": "read loss < $RATCHET_OUT/loss; echo loss: $((loss + ${MORE:-0}))"})
    lab.script(f"{HELD}; put A 99", then="put A $((100 - RATCHET_EXPERIMENT))")
    daemon = lab.start("run", "--experiments", 1)
    wait((lab.shared / "in").exists)
    lab.configure(evaluate={"env": {"MORE": "25"}})
    wait(lambda: lab.rows(Event, Event.kind == "settings"))
    release(lab)
    ends(daemon, 0)
    lab.run(2)
    lab.configure(evaluate={"env": {"MORE": "50"}})  # and while no daemon runs
    assert [row["value"] for row in lab.run(1)[1:]] == [124, 123, 122, 146]
    assert (lab.outcomes(), lab.status()["noise"]) == (["kept"] * 4, 0)


def test_what_verifying_costs_is_the_runs_and_no_finished_row_changes(lab):
    lab.configure(evaluate={"score": "sh prepare/score.sh; echo cost_usd: 1"})
    lab.script("put A 90")
    log, rows, spent = lab.run(1), lab.rows(Experiment), lab.status()["usd"]
    assert [row["usd"] for row in log] == [2, None]  # the scripted agent does not tell its cost
    lab.ratchet("verify")
    assert (lab.rows(Experiment), spent) == (rows, None)
    with closing(sqlite3.connect(lab.root / "runs/ratchet.db")) as connection:
        assert connection.execute("SELECT background_usd FROM run").fetchall() == [(8,)]
        for statement in ("UPDATE experiment SET usd = 0", "UPDATE measurement SET value = 0"):
            with pytest.raises(sqlite3.IntegrityError, match="cannot change"):
                connection.execute(statement)


@pytest.mark.long
def test_a_review_that_is_held_up_holds_no_other_keep_and_its_gain_is_not_lost(lab):
    lab.configure(evaluate={"lookahead": 1}, guards={"backoff": "1h"})
    with Cast(lab, router=False, tuner=False) as cast:
        cast.play(1, proposer=put("A", 50))
        cast.play(2, proposer=put("B", -1))
        down = True
        cast.always["sceptic"] = lambda asked: (
            model_server.overloaded() if down and "+A=50" in asked.prompt else CLEAN
        )
        daemon = lab.start("run", "--experiments", 2)
        wait(lambda: lab.outcomes() == ["waiting", "kept"] and "outage" in lab.log()[1]["reason"])
        lab.ratchet("stop")
        ends(daemon, 0)
        assert lab.outcomes() == ["waiting", "kept"] and needs(lab, "cut off in or after its review")
        down = False
        assert [(row["outcome"], row["value"]) for row in lab.run(2)[1:]] == [("kept", 49), ("kept", 99)]
        assert not lab.status()["needs_you"]


def test_a_gain_whose_review_cannot_be_paid_for_waits_for_the_next_run(lab):
    with Cast(lab, router=False, tuner=False) as cast:
        dear = model_server.text("Hypothesis: halve A").costing(output_tokens=10**7)
        cast.play(1, proposer=put("A", 50, then=dear))
        lab.configure(agent={"price": {"input": 1.0, "output": 1.0}})
        lab.ratchet("run", "--usd", 5)
        assert lab.outcomes() == ["waiting"] and needs(lab, "cut off in or after its review")
        lab.run(1)
        assert lab.outcomes() == ["kept"] and cast.turns(1) == {"proposer": 1, "sceptic": 1}
