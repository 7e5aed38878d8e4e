"""What only Ray slots do. These exist only beside a cluster: see test_slots_cluster.py."""

import contextlib
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ratchet.cancel import Cancel
from ratchet.errors import Outage, RatchetError, SetupError
from ratchet.sandbox import Level
from ratchet.store.tables import Event
from tests import cluster
from tests.evaluation.rig import Rig, sleeper
from tests.lab import MODEL, Lab, wait

__test__ = cluster.inside()

# It leaves a line for each time that it ran, on the disk of the machine that ran it.
SETUP = 'echo ran >> "$HOME/setups-$LAB"; test -e data || { mkdir data; uname -n > data/host; }'


def on_ray(lab, **steps):
    name = lab.root.parent.name
    lab.configure(evaluate={"ray": "auto", "setup": SETUP, "env": {"LAB": name}, **steps})
    return lab


def setups(lab, worker):
    return len((worker.disk / "home" / f"setups-{lab.root.parent.name}").read_text().split())


def blobs(worker):
    """When each was written."""
    return {path: path.stat().st_mtime_ns for path in worker.disk.glob("home/.cache/ratchet/**/blobs/*")}


def hosts(slots):
    return [slot.name.partition("/")[0] for slot in slots]


def running(pids):
    """The worker on which one of these processes runs."""
    return next(worker for worker in cluster.workers() if set(pids) & set(worker.processes()))


@pytest.fixture(autouse=True)
def two_workers():
    up = {worker.name for worker in cluster.workers()}
    for name in {"worker1", "worker2"} - up:
        cluster.add_worker(name, cpus=1)


class TestOnePool:
    @pytest.fixture(scope="class")
    @staticmethod
    def rig(tmp_path_factory):
        lab = on_ray(Lab(tmp_path_factory.mktemp("ray")), slots=3)
        lab.configure(link=["data"], hidden=["answers"])
        lab.commit({"answers": "the answer is 42\n"})
        lab.write({"data/host": "the daemon's\n"})
        with contextlib.closing(Rig(lab)) as made:
            yield made

    def test_slots_spread_over_the_workers_and_setup_runs_once_on_each(self, rig):
        assert [slot.name for slot in rig.slots] == ["worker1/0", "worker1/1", "worker2/0"]
        assert [setups(rig.lab, worker) for worker in cluster.workers()] == [1, 1]

    def test_a_link_that_a_worker_lacks_comes_from_its_setup(self, rig):
        assert [rig.said("cat data/host", slot=slot) for slot in (0, 2)] == [["worker1"], ["worker2"]]

    def test_the_workers_do_not_see_the_daemons_disk(self, rig):
        for worker in cluster.workers():
            root = Path(f"/proc/{worker.processes()[0]}/root")
            assert (root / sys.prefix[1:]).exists()
            assert not (root / rig.lab.root.relative_to("/")).exists()

    def test_only_the_blobs_that_a_worker_lacks_travel(self, rig):
        first, second = cluster.workers()
        before, others = blobs(first), blobs(second)
        rig.evaluate({MODEL: b"A=5 B=0 C=0 D=0"}, slot=0)
        after = blobs(first)
        assert [path.read_bytes() for path, _ in after.items() - before.items()] == [b"A=5 B=0 C=0 D=0"]
        assert rig.evaluate({MODEL: b"A=5 B=0 C=0 D=0"}, slot=1).value == 5
        assert (blobs(first), blobs(second)) == (after, others)

    def test_secrets_are_the_workers_own(self, rig, monkeypatch):
        monkeypatch.setenv("WORKERS_API_KEY", "ours")
        command = 'echo "[$WORKERS_API_KEY]"'
        assert rig.said(command) == ["[]"]
        assert rig.said(command, sandbox={"secrets": ["WORKERS_API_KEY"]}) == ["[theirs]"]

    def test_a_step_reads_neither_the_hidden_blobs_nor_rays_own_files(self, rig):
        if rig.pool.level is Level.NONE:
            pytest.skip("no confinement works here")
        worker = cluster.workers()[0]
        (answers,) = (path for path in blobs(worker) if path.read_bytes() == b"the answer is 42\n")
        home, folder = Path.home(), Path(os.environ["RAY_TMPDIR"])
        denied = [home / answers.relative_to(worker.disk / "home"), home / ".ray/auth_token"]
        paths = [*denied, folder / "ray/ray_current_cluster", home / "ray_bootstrap_config.yaml"]
        assert all(Path(f"/proc/{worker.processes()[0]}/root{path}").is_file() for path in paths)
        command = "\n".join(f"grep -q . {path} 2> /dev/null && echo yes || echo no" for path in paths)
        assert rig.said(command) == ["no", "no", "no", "yes"]

    def test_ray_stays_out_of_this_process(self, rig):
        assert "ray" not in sys.modules
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(
    ("address", "words"),
    [("closed", "No Ray cluster answers at"), ("local", '"HOST:PORT"'), ("absent", "pip install '.[ray]'")],
)
def test_without_ray_or_a_cluster_there_is_one_clear_error(lab, monkeypatch, address, words):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if address == "absent":
            monkeypatch.setitem(sys.modules, "ray", None)
        addresses = {"closed": f"127.0.0.1:{closed.getsockname()[1]}", "absent": "auto"}
        lab.configure(evaluate={"ray": addresses.get(address, address)})
        assert lab.run(1, code=2) == []
    assert words in lab.last.stderr


def test_a_worker_that_dies_in_an_evaluation_costs_a_retry_and_no_experiment(lab):
    sleep, sleeping = sleeper()
    # The workers differ as hardware can: no value from one may be compared with a value from the other.
    run = 'echo $((A + B + C + D + $(tr -dc 0-9 < data/host) * 1000)) > "$RATCHET_OUT/loss"\n'
    lab.commit({"prepare/run.sh": f". ./{MODEL}\n{run}"})
    on_ray(lab, ray=cluster.ADDRESS)
    later = 'until test -e "$SHARED/go"; do sleep 0.1; done; put'
    lab.script(f"put A 90; add 'grep -q 2 data/host || {sleep}'", f"{later} B 5", f"{later} C -1")
    daemon = lab.start("run", "--experiments", 3)
    wait(lambda: sleeping() or daemon.poll() is not None, 300)
    running(sleeping()).kill()
    wait(lambda: " kept " in daemon.output.read_text() or daemon.poll() is not None, 300)
    (lab.shared / "go").touch()
    assert daemon.wait(300) == 0, daemon.output.read_text()

    log = lab.log()
    assert [row["outcome"] for row in log] == ["baseline", "kept", "discarded", "kept"]
    assert (log[1]["value"], log[3]["value"]) == (2090, 2089)
    assert {m["slot"] for row in log[1:] for m in row["measurements"]} == {"worker2/0"}
    outage = lab.rows(Event, Event.kind == "outage")[0]
    assert (outage.experiment, "the worker worker1 was lost" in outage.message) == (1, True)
    assert lab.branch() == [log[1]["commit"], log[3]["commit"]]
    assert [path.read_text() for path in lab.root.glob("runs/*/outputs/*/loss")] == ["2089\n"]
    print(daemon.output.read_text())
    assert "raylet" not in daemon.output.read_text()
    assert not lab.processes()


def test_a_slot_returns_to_a_worker_that_comes_back_which_keeps_its_setup(lab):
    with contextlib.closing(Rig(on_ray(lab))) as rig:
        cluster.workers()[0].kill()
        assert retry(rig).value == 100
        assert hosts(rig.slots) == ["worker2", "worker2"]
        worker = cluster.add_worker("worker1", cpus=1)
        assert rig.said("uname -n") == ["worker1"]
        assert (rig.slots[0].name, setups(lab, worker)) == ("worker1/0", 1)

        for worker in cluster.workers():
            worker.kill()
        wait(lambda: "no worker left" in str(outage_of(rig)), 300)
        cluster.add_worker("worker2", cpus=1)
        assert retry(rig).value == 100


def test_a_lost_driver_ends_the_steps_and_is_replaced(lab):
    sleep, sleeping = sleeper()
    with contextlib.closing(Rig(on_ray(lab, slots=1))) as rig, ThreadPoolExecutor() as threads:
        future = threads.submit(rig.evaluate, run=f"setsid {sleep} & {sleep}", timeout=300)
        wait(lambda: len(sleeping()) == 2)
        (driver,) = (
            pid for pid in lab.processes() if "ray/driver.py" in Path(f"/proc/{pid}/cmdline").read_text()
        )
        os.kill(driver, signal.SIGKILL)
        assert isinstance(future.exception(), Outage)
        wait(lambda: not sleeping())
        assert retry(rig).value == 100


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_the_steps_on_a_worker_end_with_the_daemon(lab, number, code):
    sleep, sleeping = sleeper()
    on_ray(lab, slots=1).script(f"add 'setsid {sleep} & {sleep}'")
    daemon = lab.start("run", "--experiments", 1)
    wait(lambda: len(sleeping()) == 2, 300)
    daemon.send_signal(number)
    assert daemon.wait(120) == code
    wait(lambda: not sleeping() and not lab.processes())


def test_what_is_wrong_on_a_worker_is_said_with_its_name(lab):
    (lab.root / "venv").mkdir()
    on_ray(lab, slots=1).configure(link=["venv"])
    with pytest.raises(SetupError, match=r"On the worker worker1: `link` names venv.*have `setup` make it"):
        Rig(lab)
    (cluster.workers()[0].disk / lab.root.relative_to(os.environ["RAY_TMPDIR"]) / "venv/theirs").mkdir(
        parents=True
    )
    with contextlib.closing(Rig(lab)) as rig:
        assert rig.said("ls venv") == ["theirs"]

    lab.configure(
        runs_dir="other", evaluate={"setup": "uname -n | grep -v worker || { echo no data; exit 3; }"}
    )
    with pytest.raises(RatchetError, match=r"(?s)On the worker worker1: `setup` exited with 3.*no data"):
        Rig(lab)


def test_every_level_of_confinement_works_on_a_worker(lab, level):
    on_ray(lab, slots=1).configure(sandbox={"level": str(level)})
    with contextlib.closing(Rig(lab)) as rig:
        assert (rig.pool.level, rig.evaluate().value) == (level, 100)
        written = rig.said('touch "$HOME/probe" 2> /dev/null && echo yes || echo no')
        assert written == ["yes" if level is Level.NONE else "no"]


def test_a_runs_folder_on_a_worker_lasts_as_long_as_its_setup_here(lab):
    worker = cluster.workers()[0]
    before = set(worker.disk.glob("home/.cache/ratchet/*/*/runs/*"))
    on_ray(lab, slots=1)
    for flags, times, folders in (((), 1, 1), ((), 1, 1), (("--new",), 2, 2)):
        lab.run(0, *flags)
        kept = set(worker.disk.glob("home/.cache/ratchet/*/*/runs/*")) - before
        assert (setups(lab, worker), len(kept)) == (times, folders)
    lab.ratchet("gc")
    lab.run(0)
    assert len(set(worker.disk.glob("home/.cache/ratchet/*/*/runs/*")) - before) == 1


def test_by_default_each_gpu_is_a_slot_and_ray_assigns_it(lab):
    """The GPUs exist only in Ray's books."""
    worker = cluster.add_worker("big", cpus=2, gpus=2)
    try:
        for slots, gpus in ((None, "01"), (4, "0011")):
            with contextlib.closing(Rig(on_ray(lab, slots=slots))) as rig:
                assert [slot.name for slot in rig.slots] == [f"big/gpu{gpu}" for gpu in gpus]
                seen = [rig.said("echo $CUDA_VISIBLE_DEVICES", slot=slot) for slot in range(len(gpus))]
                assert seen == [[gpu] for gpu in gpus]
    finally:
        worker.kill()


def outage_of(rig):
    try:
        rig.slots[0].evaluate(rig.job(), Cancel())
    except Outage as outage:
        return outage
    return None


def retry(rig):
    wait(lambda: not outage_of(rig), 300)
    return rig.evaluate()
