"""One suite for every kind of slot. test_slots_cluster.py runs it again beside a Ray cluster."""

import contextlib
import hashlib
import os
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ratchet.cancel import Cancel
from ratchet.config import validate
from ratchet.errors import Cancelled, Outage
from ratchet.evaluation.remote.blobs import BATCH_BYTES, BlobCache, Sender
from ratchet.records import REGULAR, Outcome
from ratchet.repo.files import Entry
from ratchet.sandbox import Level, watch
from tests import cluster
from tests.evaluation.rig import Rig, here, sleeper
from tests.lab import MODEL, Lab, merged, wait

SETUP = "mkdir made && cat answers/tracked answers/untracked > made/key && echo $$ $(uname -n) > made/public"
FILES = {"answers/tracked": "4\n", ".gitignore": "answers/untracked\n", "playground/old.txt": "old\n"}


@pytest.fixture(scope="module", params=["ray"] if cluster.inside() else ["local", "launched"])
def rig(request, tmp_path_factory):
    lab, launch = Lab(tmp_path_factory.mktemp("slots")), [here(tmp_path_factory.mktemp("home"))] * 2
    where = {"local": {"slots": 2}, "launched": {"launch": launch}, "ray": {"ray": "auto"}}[request.param]
    lab.configure(hidden=["answers/", "made/key"], evaluate={"setup": SETUP, **where})
    lab.commit({**FILES, "answers/untracked": "2\n"})
    with contextlib.closing(Rig(lab)) as made:
        yield made


@pytest.fixture
def confined(rig):
    if rig.pool.level is Level.NONE:
        pytest.skip("no confinement works here")
    return rig


def test_each_slot_measures_the_tree_that_it_is_given(rig):
    assert len({slot.name for slot in rig.slots}) == 2
    for slot in (0, 1):
        assert rig.evaluate({MODEL: b"A=3 B=4 C=0 D=0"}, slot=slot).value == 7
        assert rig.evaluate(slot=slot).value == 100


def test_files_come_and_go_and_nothing_is_left_behind(rig):
    files = {"playground/old.txt": None, "playground/new é.txt": b""}
    assert rig.said("ls playground; touch playground/litter", files=files) == ["model.sh", "new é.txt"]
    assert rig.said("ls playground") == ["model.sh", "old.txt"]


def test_a_step_gets_its_variables_and_its_log_comes_back(rig):
    run = 'echo "$RATCHET_SEED $RATCHET_SPLIT $RATCHET_EXPERIMENT $COLOUR" >&2; echo cost_usd: 0.5; echo loss: 2 ms'
    result = rig.evaluate(run=run, score=None, env={"COLOUR": "red"})
    assert result.log.splitlines()[0] == "811 validation 7 red"
    assert (result.value, result.unit, result.usd) == (2, "ms", 0.5)
    assert result.numbers["wall_seconds"] == result.seconds > 0


def test_failures_are_results_and_exit_75_is_an_outage(rig):
    crashed = rig.evaluate(run="echo oops; exit 3").failure
    assert (crashed.outcome, crashed.reason) == (Outcome.CRASHED, "`run` exited with 3: oops")
    assert rig.evaluate(checks=["false"]).failure.outcome is Outcome.REJECTED
    assert rig.evaluate(run="sh prepare/run.sh; echo >> prepare/run.sh").changed_fixed_files == (
        "prepare/run.sh",
    )
    with pytest.raises(Outage, match="exited with 75"):
        rig.evaluate(run="exit 75")
    assert rig.evaluate().value == 100


def test_hidden_files_reach_only_setup_and_score(confined):
    score = "echo loss: $(cat answers/tracked answers/untracked made/key | tr -d '\\n'); ! test -e playground"
    result = confined.evaluate(run="true", score=score)
    assert result.value == 4242, result
    look = f"cat answers/* made/key {confined.lab.root}/answers/* $TMPDIR/../score/tree/answers/*"
    assert confined.said(f"{look} 2> /dev/null") == []
    assert len(confined.said("cat made/public")) == 1


def test_a_step_writes_only_to_its_own_folders(confined):
    places = '. "$TMPDIR" "$RATCHET_OUT" made "$TMPDIR/.." "$HOME"'
    command = (
        f'for place in {places}; do touch "$place/ratchet-probe" 2> /dev/null && echo yes || echo no; done'
    )
    assert confined.said(command) == ["yes"] * 3 + ["no"] * 3


def test_a_timeout_ends_every_process(rig):
    sleep, sleeping = sleeper()
    result = rig.evaluate(run=f"setsid {sleep} & {sleep}", timeout=0.3)
    assert "timed out" in result.failure.reason
    assert not sleeping()


def test_slots_run_at_once_and_cancelling_ends_only_that_slots_processes(rig):
    (sleep, sleeping), cancels = sleeper(), [Cancel(), Cancel()]
    job = rig.job(run=f"setsid {sleep} & {sleep}")
    with ThreadPoolExecutor() as threads, contextlib.ExitStack() as stack:
        futures = [threads.submit(rig.slots[n].evaluate, job, cancels[n]) for n in (0, 1)]
        for cancel in cancels:
            stack.callback(cancel.set)
        wait(lambda: len(sleeping()) == 4)
        for future, cancel, left in zip(futures, cancels, (2, 0), strict=True):
            cancel.set()
            assert isinstance(future.exception(), Cancelled)
            assert len(sleeping()) == left
    assert rig.evaluate().value == 100


def test_a_tree_is_built_once_and_the_cache_survives_in_its_slot(rig):
    steps = {"build": "mkdir -p build; echo built >> build/count", "cache": ["build"]}
    counts = [
        rig.evaluate(
            {MODEL: model}, slot=slot, run="echo loss: $(wc -l < build/count)", score=None, **steps
        ).value
        for model, slot in ((b"A=1", 0), (b"A=1", 0), (b"A=2", 0), (b"A=2", 1))
    ]
    assert counts == [1, 1, 2, 1]


def test_large_files_go_in_and_saved_outputs_come_out(rig, tmp_path):
    data = random.Random(0).randbytes(BATCH_BYTES + 5)
    run = """sh prepare/run.sh; cp playground/big "$RATCHET_OUT"; cd "$RATCHET_OUT"
        mkdir -p a/empty; touch a/tool; chmod +x a/tool; ln -s ../loss a/link"""
    assert rig.evaluate({"playground/big": data}, run=run, hold_outputs=True).value == 100
    rig.evaluate({MODEL: b"A=1 B=0 C=0 D=0"})  # as the incumbent is measured between
    rig.slots[0].save_outputs(saved := tmp_path / "outputs" / "7")
    assert (saved / "big").read_bytes() == data
    assert (os.readlink(saved / "a/link"), (saved / "a/link").read_text()) == ("../loss", "100\n")
    assert os.access(saved / "a/tool", os.X_OK)
    assert (saved / "a/empty").is_dir()

    rig.evaluate(hold_outputs=True)
    rig.evaluate(run="sh prepare/run.sh; false", hold_outputs=True)
    rig.slots[0].save_outputs(saved)
    assert not saved.exists()


def test_discarded_outputs_are_not_saved(rig, tmp_path):
    assert rig.evaluate(hold_outputs=True).value == 100
    rig.slots[0].discard_outputs()
    rig.slots[0].save_outputs(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def test_a_full_disk_is_an_obstacle(rig):
    assert rig.slots[0].obstacle(rig.job().settings) is None
    greedy = validate(merged(rig.lab.table, {"guards": {"free_disk_mb": 1e15}}), "test")
    assert "free_disk_mb" in rig.slots[0].obstacle(greedy)


def test_a_blob_cache_lacks_what_is_missing_cut_short_or_damaged(tmp_path):
    (source := tmp_path / "source").write_bytes(data := bytes(BATCH_BYTES))
    sender, cache = Sender(None), BlobCache(tmp_path / "blobs", tmp_path / "partial")
    blob = sender.portable({"file": Entry(REGULAR, source)})["file"].content
    assert blob == hashlib.sha256(b"blob %d\0" % BATCH_BYTES + data).hexdigest()
    first, last = sender.batches([blob])
    cache.receive(first)
    assert cache.lacking([blob]) == [blob]
    cache.receive(first + last)
    assert cache.lacking([blob]) == []
    (tmp_path / "blobs" / blob).write_bytes(b"")
    assert cache.lacking([blob]) == [blob]


def test_what_run_writes_into_its_copy_comes_out_if_outputs_names_it(rig, tmp_path):
    writes = "echo c > out/curve.csv; echo m > out/model.pt; head -c 5000000 /dev/zero > out/big.csv; echo x > other"
    run = f"sh prepare/run.sh; {writes}; ln -s /etc/passwd out/link; mkfifo out/pipe"
    result = rig.evaluate(run=run, outputs=["out/"], hold_outputs=True)
    assert (result.value, result.small_outputs) == (100, {"out/curve.csv": b"c\n"})
    rig.slots[0].save_outputs(saved := tmp_path / "saved")
    assert sorted(path.name for path in saved.rglob("*")) == [
        "big.csv",
        "curve.csv",
        "loss",
        "model.pt",
        "out",
    ]
    assert (saved / "out/big.csv").stat().st_size == 5_000_000


@pytest.mark.skipif(not watch.possible(), reason="only Linux can share a core")
def test_two_versions_run_at_once_on_one_core_each_with_its_own_files(rig):
    run = "sh prepare/run.sh; echo cores: $(nproc); echo began: $(date +%s.%N); sleep 1; echo ended: $(date +%s.%N)"
    jobs = [replace(rig.job(files, run=run), watch=True) for files in ({}, {MODEL: b"A=3 B=4 C=0 D=0"})]
    old, new = rig.slots[0].evaluate_together(jobs, Cancel())
    assert (old.value, new.value) == (100, 7)
    assert old.numbers["cores"] == new.numbers["cores"] == 1
    assert old.numbers["began"] < new.numbers["ended"] and new.numbers["began"] < old.numbers["ended"]
    assert new.numbers["wall_seconds"] > 0.5 > new.numbers["cpu_seconds"]  # a sleep counts
    assert not old.usage.strayed

    crashed, alone = rig.slots[0].evaluate_together(
        [rig.job({MODEL: b"1"}, build="false"), jobs[1]], Cancel()
    )
    assert crashed.failure.outcome is Outcome.CRASHED and alone.value == 7
