"""What only launched slots do. The entries are commands of this machine; tests/hosts/ has real ssh and Slurm."""

import contextlib
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from ratchet.config import validate
from ratchet.errors import Outage, SetupError
from ratchet.evaluation.launch import bundle, connection, launchers, serve
from ratchet.evaluation.remote.calls import pack
from tests.evaluation.rig import Rig, here, sleeper
from tests.lab import MODEL, SETTINGS, merged, wait

QUEUE = 'echo "srun: job 7 queued and waiting for resources" >&2'


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return here(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def no_wait_for_stragglers(monkeypatch):
    monkeypatch.setattr(launchers, "STRAGGLER_SECONDS", 0)


def workers(lab):
    found = []
    for pid in lab.processes():
        with contextlib.suppress(psutil.Error):
            found += [pid] * ("ratchet.evaluation.launch.serve" in psutil.Process(pid).cmdline())
    return found


def test_messages_are_found_among_whatever_else_is_printed(tmp_path):
    chance = random.Random(0)
    messages = [(chance.randint(-9, 99), chance.randbytes(chance.choice([0, 5, 200_000]))) for _ in range(40)]
    noise = [b"", b"Welcome \xff", b"$ \r\n", b"@ratchet 3 no message\n", b"@ratchet 3 QUJ"]
    (tmp_path / "stream").write_bytes(b"".join(chance.choice(noise) + serve.encode(*one) for one in messages))
    with (tmp_path / "stream").open() as file:
        assert list(filter(None, map(serve.decode, serve.lines(file.fileno(), bool)))) == messages


def test_a_path_travels_without_the_name_of_its_class():
    assert b"pathlib" not in pack({"file": Path("/a")})


def test_the_worker_imports_only_what_a_host_is_given():
    code = (
        "import sys, ratchet.evaluation.remote.worker; print(*{name.split('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    brought = {"ratchet", "annotated_types", "pydantic_core", "typing_extensions", "typing_inspection"}
    others = {name for name in loaded if not name.startswith("_")} - sys.stdlib_module_names
    assert others <= brought | bundle.NEEDS.keys()


@pytest.mark.parametrize("other", [{"gpus": [0]}, {"ray": "auto"}, {"slots": 3}])
def test_launch_excludes_the_other_kinds_of_slot(other):
    with pytest.raises(SetupError, match="`launch` makes one slot for each entry"):
        validate(merged(SETTINGS, {"evaluate": {"launch": "ssh gpu1", **other}}), "test")


def test_what_is_wrong_with_each_entry_is_said(lab, tmp_path):
    (tmp_path / "file").touch()
    entries = {
        "no-such-launcher": "not found",
        "env 'unclosed": "exit code 2",
        "env PATH=/nowhere /bin/sh #": "no Python 3.11 or newer",
        "< /dev/null": "must pass its standard input on",
        here(tmp_path / "file"): "Not a directory",
    }
    lab.configure(evaluate={"launch": list(entries)})
    lab.run(1, code=2)
    said = [line for line in lab.last.stderr.splitlines() if "cannot be launched" in line]
    assert [words in line for line, words in zip(said, entries.values(), strict=True)] == [True] * 5, said


def test_connections_that_drop_at_the_start_are_waited_out(lab):
    lab.configure(evaluate={"launch": "echo Connection to gpu1 closed by remote host. >&2; false"})
    with pytest.raises(Outage, match="closed by remote host"):
        Rig(lab)


@pytest.mark.parametrize("rest", ["", " : srun"])
def test_a_host_that_never_answers_is_given_up(lab, monkeypatch, rest):
    monkeypatch.setattr(connection, "ANSWER_SECONDS", 0.5)
    sleep, sleeping = sleeper()
    lab.configure(evaluate={"launch": f"{sleep};{rest}"})
    with pytest.raises(SetupError, match="no answer in"):
        Rig(lab)
    wait(lambda: not sleeping())


def test_a_slot_in_a_queue_holds_up_nothing_and_joins_later_and_one_that_fails_is_shown(lab, host):
    late = f"{QUEUE}; until test -e {lab.shared}/go; do sleep 0.1; done; {host}"
    lab.configure(evaluate={"launch": [late, f"printf 'Welcome\\n$ '; {host}", "echo no route >&2; false"]})
    lab.script("put A 90", 'until test -e "$SHARED/end"; do sleep 0.1; done; put B 1')
    quick = (
        "import ratchet.evaluation.launch.launchers as l, ratchet.cli as c; l.STRAGGLER_SECONDS = 0; c.main()"
    )
    daemon = lab.start("run", "--experiments", 2, program=("-c", quick))
    wait(lambda: lab.outcomes()[:1] == ["kept"], 120)
    status = lab.status()
    assert [slot["state"] for slot in status["slots"]] == ["waiting", "ready", "failed"]
    assert status["needs_you"] and "no route" in status["warnings"][0]
    assert "\nSlots" in lab.ratchet("status").stdout
    (lab.shared / "go").touch()
    wait(lambda: lab.status()["slots"][0]["state"] == "ready", 120)
    (lab.shared / "end").touch()
    assert daemon.wait(120) == 0, daemon.output.read_text()
    assert lab.outcomes() == ["kept", "discarded"]
    assert lab.log()[2]["measurements"][0]["slot"].endswith("/1")
    wait(lambda: not lab.processes())


def test_a_lost_worker_is_an_outage_and_its_successor_has_the_setup_and_the_outputs(lab, host, tmp_path):
    sleep, sleeping = sleeper()
    lab.configure(evaluate={"launch": host, "setup": f'echo "$HOME" >> {lab.shared}/setups'})
    with contextlib.closing(Rig(lab)) as rig, ThreadPoolExecutor() as threads:
        assert rig.evaluate(hold_outputs=True).value == 100
        future = threads.submit(rig.evaluate, run=f"setsid {sleep} & {sleep}")
        wait(lambda: len(sleeping()) == 2)
        (worker,) = workers(lab)
        for pid in (*sleeping(), worker):  # in a scheduler's order, which may reach the step first
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        assert isinstance(future.exception(), Outage)
        wait(lambda: rig.slots[0].ready)
        rig.slots[0].save_outputs(tmp_path / "saved")
        assert (tmp_path / "saved/loss").read_text() == "100\n"
        assert rig.evaluate().value == 100
    homes = (lab.shared / "setups").read_text().split()
    assert len(homes) == len(set(homes)) == 2
    assert not sleeping()


def test_a_host_has_its_own_keys_links_and_setup(lab, tmp_path, monkeypatch):
    """The daemon's machine lacks the link and fails `setup`, as a Mac might."""
    monkeypatch.setenv("SERVICE_API_KEY", "ours")
    (home := tmp_path / "home").mkdir()
    setup = f'test "$HOME" = {home} && mkdir data && echo "[$SERVICE_API_KEY]" > data/key'
    lab.configure(link=["data"], evaluate={"launch": here(home), "setup": setup})
    with contextlib.closing(Rig(lab)) as rig:
        assert rig.said("cat data/key") == ["[]"]
        assert rig.pool.setup_failure is not None


@pytest.mark.long
def test_a_candidate_is_never_compared_with_a_value_from_another_host(lab, host):
    """The second host measures 1000 less, and takes over in the middle of a change that is worse."""
    sleep, sleeping = sleeper()
    lab.commit({"prepare/run.sh": f'. ./{MODEL}\necho $((A + B + SHIFT)) > "$RATCHET_OUT/loss"\n'})
    first = f"mkdir {lab.shared}/once && {host} SHIFT=2000"
    second = f"{QUEUE}; until test -e {lab.shared}/go; do sleep 0.1; done; {host} SHIFT=1000"
    lab.configure(evaluate={"launch": [first, second]})
    lab.script(f"put A 105; add 'test $SHIFT = 1000 || {sleep}'")
    daemon = lab.start("run", "--experiments", 1)
    wait(sleeping, 120)
    (worker,) = workers(lab)
    os.kill(worker, signal.SIGKILL)
    (lab.shared / "go").touch()
    assert daemon.wait(120) == 0, daemon.output.read_text()
    assert [(row["outcome"], row["gain"]) for row in lab.log()[1:]] == [("discarded", -5)]


@pytest.mark.long
def test_nothing_outlives_a_killed_daemon_not_even_a_job_in_a_queue(lab, host):
    (sleep, sleeping), (queue, queueing) = sleeper(), sleeper()
    lab.configure(evaluate={"launch": [host, f"{QUEUE}; {queue};"]})
    lab.script(f"add 'setsid {sleep} & {sleep}'")
    daemon = lab.start("run", "--experiments", 1)
    wait(lambda: len(sleeping()) == 2 and queueing(), 120)
    daemon.kill()
    wait(lambda: not (sleeping() or queueing() or lab.processes()))


@pytest.mark.long
def test_doctor_tries_each_entry(lab, host):
    sleep, _ = sleeper()
    lab.configure(evaluate={"launch": ["echo no route >&2; false", host, f"{QUEUE}; {sleep};"]})
    lines = lab.ratchet("doctor", code=2).stdout.splitlines()
    assert [line.split()[0] for line in lines if line.split()[1:2] == ["launch"]] == [
        "failed",
        "ok",
        "warning",
    ]
