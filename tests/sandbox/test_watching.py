"""What a command is seen to do, and what two commands on one core can do to each other, at each level."""

import contextlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from ratchet.cancel import Cancel
from ratchet.sandbox import Level, Policy, Runner, watch
from tests.evaluation.rig import Rig
from tests.lab import MODEL

pytestmark = pytest.mark.skipif(not watch.possible(), reason="only Linux shows a command's threads")

SPIN = "import os, signal, socket, time\ndef spin():\n    while time.process_time() < 0.4: pass\n"


@pytest.fixture
def usage(tmp_path, level):
    def run(code):
        command = f"{sys.executable} -S -c '{SPIN}{code}'"
        policy = Policy(tmp_path / "copy", None, network=True)
        finished = runner.run(command, policy, {}, timeout=60, cancel=Cancel(), output=print, watch=True)
        assert finished.code == 0
        return finished.usage

    with contextlib.closing(Runner(level)) as runner:
        yield run


def test_one_busy_thread_is_told_from_a_sleep_and_from_two(usage):
    busy, asleep = usage("spin()"), usage("time.sleep(1)")
    two = usage("child = os.fork(); spin(); child and os.wait()")
    assert 0.39 < busy.cpu_seconds < 0.6 and two.cpu_seconds > 0.78
    assert busy.idle_seconds < 0.2 * busy.wall_seconds and busy.parallel_seconds < 0.2 * busy.wall_seconds
    assert asleep.idle_seconds > 0.5
    assert two.parallel_seconds > 0.1
    assert not (busy.network or busy.gpu or busy.strayed) and 0 < busy.memory_share < 0.4


def test_the_work_of_a_child_that_nobody_waits_for_is_counted(usage):
    hidden = "signal.signal(signal.SIGCHLD, signal.SIG_IGN); r, w = os.pipe()\n"
    hidden += "if os.fork(): os.close(w); os.read(r, 1)\nelse: spin()"
    assert usage(hidden).cpu_seconds > 0.2


def test_a_network_socket_is_noticed_and_a_local_pair_is_not(usage):
    assert usage("held = socket.socket(); time.sleep(1)").network
    assert not usage("held = socket.socketpair(); time.sleep(0.5)").network


def test_a_version_cannot_read_its_partner_s_answer(lab, level):
    lab.configure(sandbox={"level": level.value})
    spy = 'sleep 0.5; cat "$RATCHET_OUT/../twin/out/loss" > "$RATCHET_OUT/loss" && exit; A=1 B=0 C=0 D=0'
    with contextlib.closing(Rig(lab)) as rig:
        run = "sh prepare/run.sh; sleep 1"
        jobs = [replace(rig.job(files, run=run), watch=True) for files in ({}, {MODEL: spy.encode()})]
        best, candidate = rig.slots[0].evaluate_together(jobs, Cancel())
    assert best.value == 100
    assert candidate.value == 1 or level is Level.NONE
    assert candidate.usage.idle_seconds > 1  # and waiting for it counts against a candidate at any level


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2 if watch.possible() else True, reason="needs two cores")
def test_leaving_the_shared_core_is_noticed(lab):
    other = min(
        os.sched_getaffinity(0) - {sorted(os.sched_getaffinity(0))[811 % len(os.sched_getaffinity(0))]}
    )
    run = f"\"$RATCHET_PYTHON\" -S -c '{SPIN}os.sched_setaffinity(0, [{other}]); spin()'; sh prepare/run.sh"
    with contextlib.closing(Rig(lab)) as rig:
        stays, leaves = replace(rig.job(), watch=True), replace(rig.job(run=run), watch=True)
        results = rig.slots[0].evaluate_together([stays, leaves], Cancel())
    assert [result.usage.strayed for result in results] == [False, True]


def test_both_versions_lie_at_the_same_addresses_which_each_seed_draws_anew(lab, level):
    if subprocess.run("setarch -R true", shell=True, capture_output=True).returncode:
        pytest.skip("this system does not let a process turn its random addresses off")
    lab.configure(sandbox={"level": level.value})
    run = 'echo $((0x$(grep -m1 libc /proc/self/maps | cut -d- -f1) / 4096)) > "$RATCHET_OUT/loss"'
    with contextlib.closing(Rig(lab)) as rig:
        jobs = [replace(rig.job(run=run), watch=True, seed=seed) for seed in (123_456_789, 987_654_321)]
        first, second = (rig.slots[0].evaluate_together([job, job], Cancel()) for job in jobs)
        alone = {rig.slots[0].evaluate(jobs[0], Cancel()).value for _ in range(3)}
    assert first[0].value == first[1].value != second[0].value == second[1].value
    assert len(alone) > 1 or Path("/proc/sys/kernel/randomize_va_space").read_text() == "0\n"


def test_a_command_has_the_same_capabilities_on_a_shared_core_as_alone(lab, level):
    lab.configure(sandbox={"level": level.value})
    run = 'echo $((0x$(grep CapPrm /proc/self/status | cut -f2))) > "$RATCHET_OUT/loss"'
    with contextlib.closing(Rig(lab)) as rig:
        job = replace(rig.job(run=run), watch=True)
        results = [
            *rig.slots[0].evaluate_together([job, job], Cancel()),
            rig.slots[0].evaluate(job, Cancel()),
        ]
    assert results[0].value is not None and len({result.value for result in results}) == 1
