"""Launched slots behind a real Slurm."""

import contextlib
import signal

import pytest

from ratchet.store.tables import Event, Measurement
from tests.evaluation.rig import sleeper
from tests.hosts import servers
from tests.hosts.demo import demo, finish_with_verified_keep
from tests.hosts.servers import jobs
from tests.lab import wait

pytestmark = pytest.mark.hosts


@pytest.fixture(scope="module", autouse=True)
def slurm():
    with servers.slurm():
        yield


def test_the_demo_outlasts_a_time_limit_and_a_scancel(tmp_path):
    with contextlib.closing(demo(tmp_path, "srun --gres=gpu:1 --time=1")) as lab:
        daemon = lab.start("run")
        wait(lambda: len(lab.log()) > 1, 300)
        servers.output("scancel", *wait(lambda: jobs("running")))
        wait(lambda: jobs("timeout"), 300)
        finish_with_verified_keep(lab, daemon)
        assert jobs("cancelled") and lab.rows(Event, Event.kind == "outage")
        # The tuner's own changes may crash, with Python's exit code 1.
        crashes = [row.failure for row in lab.rows(Measurement) if row.crashed]
        assert [failure for failure in crashes if "exited with 1:" not in failure] == []
    wait(lambda: not jobs())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_queued_job_holds_up_no_other_and_both_end_with_the_daemon(lab, number):
    sleep, sleeping = sleeper()
    lab.configure(evaluate={"launch": ["srun --gres=gpu:1"] * 2})
    lab.script("put A 90", f"add 'setsid {sleep} & {sleep}'")
    daemon = lab.start("run", "--experiments", 2)
    wait(lambda: len(sleeping()) == 2 and "kept" in lab.outcomes(), 120)
    print(lab.ratchet("status").stdout)
    assert sorted(slot["state"] for slot in lab.status()["slots"]) == ["ready", "waiting"]
    assert len(jobs()) == 2
    daemon.send_signal(number)
    wait(lambda: not (jobs() or sleeping() or lab.processes()))


def test_a_job_of_several_tasks_is_refused(lab):
    lab.configure(evaluate={"launch": "srun --ntasks=2"})
    lab.run(1, code=2)
    assert "--ntasks=1" in lab.last.stderr
    wait(lambda: not jobs())
