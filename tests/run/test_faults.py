"""Kills the daemon, at random moments and at each write, and checks that nothing is lost."""

import itertools
import random
import time
from multiprocessing import forkserver

import pytest

from tests.lab import wait
from tests.run.witness import MIXED, Witness


@pytest.fixture(scope="module", autouse=True)
def fork_server():
    """Started before any lab, so that it is not taken for one of a lab's processes."""
    forkserver.ensure_running()


@pytest.mark.long
def test_kills_at_random_moments(lab):
    kills = 200
    lab.configure(evaluate={"slots": 2, "lookahead": None}, guards={"idle_experiments": 100})
    lab.script(then=MIXED)
    witness, chance = Witness(lab, 10**6), random.Random(kills)
    for kill in range(kills):
        process = witness.start()
        if kill % 4 == 3:  # however slow the machine is, some kills land among experiments
            wait(witness.progressed)
        time.sleep(chance.uniform(0, 0.6))
        process.kill()
        witness.after_kill(process)
    assert "interrupted" in [row["outcome"] for row in witness.finish()]


@pytest.mark.long
def test_a_kill_after_each_write_between_the_commit_and_the_branch(lab):
    lab.script(then="put A $((100 - RATCHET_EXPERIMENT))")
    witness, seen = Witness(lab, 10**6), set()
    for fatal_write in itertools.count():
        witness.after_kill(witness.start(fatal_write))
        last = lab.log()[-1]
        keeps = [row["commit"] for row in lab.log() if row["outcome"] == "kept"]
        assert lab.branch() in (keeps, keeps[:-1])
        seen.add((last["outcome"], bool(last["commit"]), lab.branch() == keeps))
        if ("kept", True, True) in seen and last["outcome"] != "kept":
            break
    assert {("kept", True, False), ("kept", True, True)} <= seen
    witness.finish()
