"""Launched slots behind a real sshd."""

import contextlib
import random
import socket
import time

import pytest

from ratchet.store.tables import Event
from tests.evaluation.rig import Rig
from tests.hosts import servers
from tests.hosts.demo import demo, finish_with_verified_keep
from tests.hosts.servers import Line, User
from tests.lab import MODEL, wait

pytestmark = pytest.mark.hosts


@pytest.fixture(scope="module", autouse=True)
def sshd():
    with servers.sshd():
        yield


def test_the_demo_runs_to_a_verified_keep_for_a_user_who_has_nothing(tmp_path):
    user = User()
    with contextlib.closing(demo(tmp_path, user.ssh())) as lab:
        finish_with_verified_keep(lab, lab.start("run"))
    wait(lambda: not user.processes())


def test_a_login_script_may_print_and_links_are_found_under_the_home(lab):
    user = User()
    (user.home / ".bashrc").write_text("echo Welcome; printf 'no line end'; echo a warning >&2\n")
    (user.home / "repo/data").mkdir(parents=True)
    (user.home / "repo/data/file").write_text("theirs\n")
    lab.configure(
        link=["data"], evaluate={"launch": [f"{user.ssh()} CUDA_VISIBLE_DEVICES={n}" for n in (0, 1)]}
    )
    with contextlib.closing(Rig(lab)) as rig:
        wait(lambda: all(slot.ready for slot in rig.slots), 300)
        said = [rig.said("cat data/file; echo $CUDA_VISIBLE_DEVICES; id -un", slot=slot) for slot in (0, 1)]
    assert said == [["theirs", gpu, user.name] for gpu in "01"]
    assert len(list(user.home.glob(".cache/ratchet-worker/*/bin"))) == 1


def test_each_trouble_gets_a_clear_message_and_none_hangs(lab):
    user = User()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        entries = {
            user.ssh(key="none"): "cannot type a password",
            user.ssh(known="/dev/null"): "accept the host's key",
            user.ssh("-tt"): "gives the worker a terminal",
            user.ssh("-n"): "must pass its standard input on",
            User(disk="1m").ssh(): "No space left on device",
            User(disk="12m").ssh(): "No space left on device",
            f"{user.ssh()} PIP_FIND_LINKS=/nowhere": "installing that failed",
            user.ssh(port=mute.getsockname()[1]): "no answer in",
        }
        lab.configure(evaluate={"launch": list(entries)})
        said = lab.ratchet("doctor", code=2).stdout
    print(said)
    messages = " ".join(said.split()).split("cannot be launched")[1:]
    assert [words for words, text in zip(entries.values(), messages, strict=True) if words not in text] == []


def test_twenty_cuts_and_five_kills_lose_nothing_and_leave_nothing(lab):
    """Every third experiment is a gain. Each step leaves a process behind in a session of its own."""
    user, line, chance = User(), Line(), random.Random(0)
    run = "setsid sleep 1000 & sleep 0.4; sh prepare/run.sh"
    lab.configure(evaluate={"launch": user.ssh(port=line.port), "run": run})
    lab.script(then="n=$RATCHET_EXPERIMENT; put A $((n % 3 ? 100 + n : 100 - n))")
    faults = ["cut"] * 18 + ["silent cut"] * 2 + ["kill"] * 5
    chance.shuffle(faults)
    daemon, finished, longest = lab.start("run", "--no-limit"), {}, 0.0
    wait(lambda: "kept" in lab.outcomes(), 300)
    for fault in faults:
        wait(lambda: line.open)
        time.sleep(chance.uniform(0, 5))
        finished |= {row["id"]: row for row in lab.log() if row["finished_at"]}
        assert daemon.poll() is None, daemon.output.read_text()
        if fault == "kill":
            daemon.kill()
            began = time.monotonic()
            wait(lambda: not user.processes(), 60)
            longest = max(longest, time.monotonic() - began)
            daemon = lab.start("run", "--no-limit")
        else:
            wait(lambda: line.open)
            line.cut(silently=fault == "silent cut")
    count = len(lab.log())
    wait(lambda: len(lab.log()) > count + 3, 120)
    lab.ratchet("stop")
    assert daemon.wait(120) == 0, daemon.output.read_text()
    wait(lambda: not user.processes(), 60)

    log = {row["id"]: row for row in lab.log()}
    assert {id: log[id] for id in finished} == finished
    in_hand = [row for row in log.values() if row["reason"] == "the daemon was killed"]
    assert len(in_hand) <= faults.count("kill")
    ended = [row for row in log.values() if row["id"] and row not in in_hand]
    assert [row["outcome"] for row in ended] == ["discarded" if row["id"] % 3 else "kept" for row in ended]
    keeps = [row for row in ended if row["outcome"] == "kept"]
    assert lab.branch() == [row["commit"] for row in keeps]
    assert f"A={100 - keeps[-1]['id']}" in lab.git("show", f"{lab.status()['branch']}:{MODEL}")
    assert [float(path.read_text()) for path in lab.root.glob("runs/*/outputs/*/loss")] == [
        keeps[-1]["value"]
    ]
    outages = len(lab.rows(Event, Event.kind == "outage"))
    print(
        f"{len(ended)} experiments, {outages} retries; a killed daemon's processes lasted {longest:.1f} s at most"
    )
