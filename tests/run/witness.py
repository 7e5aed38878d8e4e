"""Starts daemons that may be killed, and checks what they leave behind."""

import multiprocessing
import os
import signal
import threading

from ratchet.cli import main
from ratchet.repo.git import Repository
from ratchet.store import Store
from ratchet.store.tables import Allowance, Measurement
from tests.lab import wait

FORKS = multiprocessing.get_context("forkserver")
# A fork of a process that has done the imports starts in milliseconds.
FORKS.set_forkserver_preload([__name__, "ratchet.run.daemon", "ratchet.views.closing", "ratchet.views.live"])
IN_FLIGHT = ("running", "waiting")
MIXED = """case $((RATCHET_EXPERIMENT % 4)) in
0) put A $((100 - RATCHET_EXPERIMENT)) ;;
1) put B -$RATCHET_EXPERIMENT ;;
2) put C $RATCHET_EXPERIMENT ;;
3) add "exit $((RATCHET_EXPERIMENT % 60 + 1))" ;;
esac"""


def daemon(root, environment, experiments, fatal_write):
    os.chdir(root)
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(root.parent / "daemon.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    if fatal_write is not None:
        die_at(fatal_write)
    main(["run", "--name", "r", "--experiments", str(experiments)])


def die_at(fatal):
    """Just after that write to git or the database by an experiment's thread, counted from its commit."""
    count = []

    def counted(write):
        def wrapper(*arguments, **options):
            result = write(*arguments, **options)
            if not threading.current_thread().name.startswith("experiment"):
                return result  # the heartbeat writes by the clock
            if count or "fast-import" in arguments:
                count.append(1)
            if len(count) > fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return wrapper

    Repository.write, Store._write = counted(Repository.write), counted(Store._write)


class Witness:
    def __init__(self, lab, experiments):
        self.lab, self.experiments = lab, experiments
        self.finished = {}
        lab.commit({})

    def start(self, fatal_write=None):
        process = FORKS.Process(
            target=daemon, args=(self.lab.root, dict(os.environ), self.experiments, fatal_write)
        )
        process.start()
        return process

    def after_kill(self, process):
        process.join(120)
        assert process.exitcode == -signal.SIGKILL, (self.lab.root.parent / "daemon.log").read_text()
        wait(lambda: not self.lab.processes())
        self.look()

    def progressed(self):
        done = (row["id"] for row in self.lab.log() if row["finished_at"] and row["outcome"] != "interrupted")
        return set(done) - set(self.finished) - {0}

    def look(self):
        log = self.lab.log()
        assert [row["id"] for row in log] == list(range(len(log)))
        fields = ("outcome", "value", "commit", "reason")
        now = {row["id"]: [row[field] for field in fields] for row in log if row["finished_at"]}
        assert now.items() >= self.finished.items()
        self.finished = now
        return log

    def finish(self):
        lab = self.lab
        log = self.look()
        spent = sum(row["outcome"] in ("kept", "discarded", "crashed", "rejected") for row in log)
        (allowance,) = lab.rows(Allowance)
        assert allowance.spent_experiments == spent
        with Store(lab.root / "runs/ratchet.db") as store:  # so that the rest of the budget is short
            store.save(store.latest_allowance("r").changed(experiments=spent + 2))
        lab.run(spent + 2, "--name", "r")
        log = self.look()
        assert sum(row["outcome"] not in ("baseline", "interrupted") for row in log) == spent + 2
        faults = [row["reason"] for row in log if row["outcome"] in IN_FLIGHT or "itself" in row["reason"]]
        assert not faults, faults
        keeps = {row["commit"]: row for row in log if row["outcome"] == "kept"}
        assert sorted(lab.branch()) == sorted(keeps)
        measured = {(row.experiment, row.tree) for row in lab.rows(Measurement)}
        assert all(
            (row["id"], lab.git("rev-parse", f"{sha}^{{tree}}")) in measured for sha, row in keeps.items()
        )
        refs = lab.git("for-each-ref", "--format=%(refname:lstrip=3) %(objectname)", "refs/ratchet/r")
        assert sorted(refs.splitlines()) == sorted(
            f"{row['id']} {row['commit']}" for row in log if row["commit"]
        )
        lab.git("fsck", "--strict", "--no-dangling")
        assert (lab.git("status", "--porcelain"), lab.processes()) == ("", [])
        assert not list((lab.root / ".git").rglob("*.lock"))
        return log
