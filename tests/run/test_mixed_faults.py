"""A seeded night on three slots, in which every kind of fault strikes in a random order."""

import os
import random
import signal
import sqlite3
import time
from contextlib import closing, suppress
from functools import partial

import pytest

from ratchet.store.tables import Experiment
from tests.lab import wait
from tests.run.witness import MIXED, Witness
from tests.small_disk import fill_from_outside, on_small_disk


class Night:
    def __init__(self, lab, seed):
        self.lab, self.chance, self.witness = lab, random.Random(seed), Witness(lab, 10**6)
        self.finished = {}
        self.start()

    def start(self):
        self.daemon = self.lab.start("run", "--name", "r", "--experiments", self.witness.experiments)

    def linger(self):
        time.sleep(self.chance.uniform(0.05, 1.0))

    def kill(self):
        self.daemon.kill()
        self.daemon.wait()
        wait(lambda: not self.lab.processes())
        self.start()

    def full_disk(self):
        filler = fill_from_outside(self.lab)
        self.linger()
        filler.unlink()

    def kill_on_a_full_disk(self):
        filler = fill_from_outside(self.lab)
        self.linger()
        self.daemon.kill()
        filler.unlink()
        self.kill()

    def locked_database(self):
        with closing(sqlite3.connect(self.lab.root / "runs/ratchet.db", timeout=60)) as other:
            other.execute("BEGIN EXCLUSIVE")
            self.linger()

    def stale_git_locks(self):
        ahead = len(self.lab.log())
        for name in ("heads/ratchet/r", f"ratchet/r/{ahead}", f"ratchet/r/{ahead + 1}"):
            with suppress(FileExistsError):  # git may hold it at this very moment
                (lock := self.lab.root / f".git/refs/{name}.lock").touch(exist_ok=False)
                os.utime(lock, (0, 0))

    def suspension(self):
        self.daemon.send_signal(signal.SIGSTOP)
        self.linger()
        self.daemon.send_signal(signal.SIGCONT)

    def settings_save(self):
        self.lab.write({"ratchet.toml": "editable = ["})
        self.linger()
        slots, value = self.chance.choice((2, 3)), str(self.chance.random())
        self.lab.configure(evaluate={"slots": slots, "env": {"UNUSED": value}})

    def goes_on(self):
        """Waits for one more experiment to finish, and checks that no finished one has changed in any field."""
        self.witness.look()
        wait(lambda: self.witness.progressed() or self.daemon.poll() is not None, 180)
        assert self.daemon.poll() is None, self.daemon.output.read_text()
        now = {row.id: row for row in self.lab.rows(Experiment) if row.finished_at}
        assert now.items() >= self.finished.items()
        self.finished = now


@pytest.fixture(autouse=True)
def case(request):
    """Lets a test be parametrised over `case` without naming it."""


@pytest.mark.long
@pytest.mark.parametrize("case", range(1, 7))
@partial(on_small_disk, inodes=30_000)  # its own hundred experiments would use up 3,000
def test_nothing_finished_is_lost_or_changed_and_the_run_finishes(lab, seed):
    lab.configure(evaluate={"slots": 3, "lookahead": None}, guards={"idle_experiments": 100})
    lab.script(then=MIXED)
    night = Night(lab, seed)
    faults = [night.kill, night.full_disk, night.kill_on_a_full_disk, night.locked_database]
    faults += [night.stale_git_locks, night.suspension, night.settings_save]
    night.goes_on()
    for _ in range(1 if seed == 1 else 2):
        for fault in night.chance.sample(faults, len(faults)):
            fault()
            if night.chance.random() < 0.6:  # or else the next strikes before it has recovered
                night.goes_on()
    night.goes_on()
    lab.ratchet("stop", "--now")
    assert night.daemon.wait(120) == 0, night.daemon.output.read_text()
    lab.commit({})
    log = night.witness.finish()
    # Only the candidates that were written to crash did so: none was blamed for a fault.
    assert all(row["id"] % 4 == 3 for row in log if row["outcome"] == "crashed"), log
