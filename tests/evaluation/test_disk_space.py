"""Candidates and other programs use up a small real disk, and the run goes on."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ratchet.cancel import Cancel
from ratchet.errors import Outage
from ratchet.evaluation.sandboxed_copy import Mounts, Process, SandboxedCopy
from ratchet.records import Outcome
from ratchet.sandbox import CappedLog, Level
from tests.evaluation.rig import Rig
from tests.lab import MODEL, wait
from tests.small_disk import MB, fill_from_outside, free_mb, on_small_disk

PLACES = ['"$RATCHET_OUT"', '"$TMPDIR"', ".", '"${GOCACHE%/*}"']


@pytest.fixture(autouse=True)
def case(request):
    """Lets a test be parametrised over `case` without naming it."""


def write(place, megabytes):
    return f"head -c {megabytes * MB} /dev/zero > {place}/big"


def fill(place):
    return f"cat /dev/zero > {place}/big"


def finish(lab, experiments):
    """A run that pauses for good ends by its time limit, with too few experiments."""
    return lab.run(experiments, "--for", "90s")


@pytest.mark.long
@pytest.mark.parametrize("case", [1, 2], ids=["one slot", "two slots"])
@on_small_disk
def test_the_files_of_discarded_candidates_do_not_pause_the_run(lab, slots):
    lab.configure(guards={"free_disk_mb": 50}, evaluate={"slots": slots})
    lab.script(*(f"add '{write(place, 20)}'" for place in PLACES), "put A 90")
    finish(lab, 5)
    assert lab.outcomes() == ["discarded"] * 4 + ["kept"]


@pytest.mark.long
@on_small_disk
def test_the_files_of_a_killed_run_do_not_pause_the_next(lab):
    lab.share()
    lab.configure(guards={"free_disk_mb": 50})
    writes = "; ".join(write(place, 12) for place in PLACES[:3])
    lab.script(f"""add '{writes}; touch "$SHARED/written"; sleep 600'""", then="put A 90")
    daemon = lab.start("run", "--experiments", 1)
    wait((lab.shared / "written").exists)
    daemon.kill()
    daemon.wait()
    finish(lab, 1)
    assert lab.outcomes() == ["interrupted", "kept"]


@pytest.mark.long
@on_small_disk
def test_an_idle_slots_builds_and_scorer_files_go_when_another_slot_needs_the_space(lab):
    lab.configure(guards={"free_disk_mb": 50}, evaluate={"slots": 2})
    with closing(Rig(lab)) as rig:
        score = f"{write('.', 12)}; {write('$TMPDIR', 12)}; echo loss: 1"
        assert rig.evaluate(build=write(".", 12), score=score, slot=1).value == 1
        assert rig.slots[0].obstacle(rig.job().settings) is None
        assert free_mb(lab) > 50
        assert (
            rig.evaluate(build="echo 7 > made", run="echo loss: $(cat made)", score=None, slot=1).value == 7
        )


@on_small_disk
def test_outputs_that_await_a_verdict_neither_pause_the_run_nor_are_lost(lab):
    lab.configure(guards={"free_disk_mb": 50}, evaluate={"slots": 2})
    with closing(Rig(lab)) as rig:
        run = f"sh prepare/run.sh; {write(PLACES[0], 20)}"
        rig.evaluate(run=run, hold_outputs=True)
        rig.slots[0].discard_outputs()
        assert free_mb(lab) > 50
        rig.evaluate(run=run, hold_outputs=True)
        assert [slot.obstacle(rig.job().settings) for slot in rig.slots] == [None, None]
        rig.slots[0].save_outputs(lab.shared / "saved")
        assert (lab.shared / "saved/big").stat().st_size == 20 * MB
        assert "free_disk_mb" in rig.slots[1].obstacle(rig.job().settings)


@on_small_disk
def test_candidates_that_fill_the_disk_crash_and_the_run_goes_on(lab):
    lab.script(f"add '{fill(PLACES[0])} || exit'", f"put A 1; add '{fill(PLACES[1])} || true'", "put A 90")
    log = finish(lab, 3)
    assert lab.outcomes() == ["crashed", "crashed", "kept"]
    assert all("filled the disk" in row["reason"] for row in log[1:3])


@pytest.mark.long
@on_small_disk
def test_each_way_to_fill_the_disk_is_the_candidates_crash(lab):
    at_once = [
        *({"run": fill(place)} for place in PLACES[:3]),
        {"run": f"cat /dev/zero >> {MODEL}"},
        {"run": f"{fill('.')}; yes | head -c 500000; sleep 600", "timeout": 1},
        {"build": fill(".")},
        {"build": write(".", 40)},
        {"checks": [fill(".")]},
    ]
    at_the_second_try = [
        {"run": f"{fill('.')}; rm big; exit 1"},
        {"run": fill(PLACES[3])},
        {"run": "n=0; while true > file$n; do n=$((n + 1)); done"},
    ]
    with closing(Rig(lab)) as rig:
        for steps in at_once + at_the_second_try:
            assert rig.evaluate().value == 100
            job = rig.job(**steps)
            if steps in at_the_second_try:
                with pytest.raises(Outage, match="disk was full"):
                    rig.slots[0].evaluate(job, Cancel())
            failure = rig.slots[0].evaluate(job, Cancel()).failure
            assert failure.outcome is Outcome.CRASHED and "disk" in failure.reason, steps
            assert free_mb(lab) > 55, steps


@on_small_disk
def test_a_disk_that_something_else_fills_is_an_outage(lab):
    lab.share()
    lab.commit({"prepare/data": bytes(4 * MB)})
    with closing(Rig(lab)) as rig:
        job = rig.job()
        for leaving in (0, 2 * MB):  # too little for ratchet's own copy
            filler = fill_from_outside(lab, leaving)
            for _ in range(3):
                with pytest.raises(Outage, match="disk is full"):
                    rig.slots[0].evaluate(job, Cancel())
            filler.unlink()
        assert rig.slots[0].evaluate(job, Cancel()).value == 100

        job = rig.job(run=f"sh prepare/run.sh; echo cost_usd: 2; {write('.', 5)}")
        filler = fill_from_outside(lab, 3 * MB)  # too little for an ordinary step
        for _ in range(3):
            with pytest.raises(Outage, match="disk was full") as raised:
                rig.slots[0].evaluate(job, Cancel())
            assert raised.value.usd == 2
        filler.unlink()
        assert rig.slots[0].evaluate(job, Cancel()).value == 100


@on_small_disk
def test_a_candidate_is_not_blamed_for_the_one_in_the_next_slot(lab):
    lab.share()
    lab.configure(evaluate={"slots": 2})
    until = 'until [ -e "$SHARED/{}" ]; do sleep 0.02; done'.format
    with closing(Rig(lab)) as rig, ThreadPoolExecutor() as threads:
        hog = rig.job(run=f'{until("ready")}; {fill(".")}; touch "$SHARED/full"; {until("end")}')
        modest = rig.job(run=f'touch "$SHARED/ready"; {until("full")}; {write(".", 1)} && sh prepare/run.sh')
        hogging = threads.submit(rig.slots[1].evaluate, hog, Cancel())
        try:
            with pytest.raises(Outage, match="disk was full"):
                rig.slots[0].evaluate(modest, Cancel())
        finally:
            (lab.shared / "end").touch()
        assert "filled the disk" in hogging.result().failure.reason
        assert rig.slots[0].evaluate(modest, Cancel()).value == 100


@on_small_disk
def test_a_full_disk_is_an_outage_for_an_agents_command_and_only_cuts_a_log_short(lab):
    with closing(SandboxedCopy(lab.shared / "agent", Mounts(Level.NONE), None)) as copy:
        fill_from_outside(lab)
        with closing(CappedLog(lab.shared / "log", 10)) as log:
            log.write(b"0123456789")
        assert log.text() == "0123456789"
        with pytest.raises(Outage, match="disk is full"):
            copy.run(Process("true", {}, 60, log.write, prompt="Lower the loss."), Cancel())
