"""A pool of slots without the daemon, and a process that can be found again."""

import contextlib
import os
import random
import sys
from pathlib import Path

from ratchet.cancel import Cancel
from ratchet.config import validate
from ratchet.evaluation.slot import Job
from ratchet.project import Project
from ratchet.records import REGULAR, Edit, File
from ratchet.repo.git import Repository
from ratchet.services.pool import SlotPool
from tests.lab import merged


class Rig:
    """A pool on a lab's repository, without the daemon."""

    def __init__(self, lab):
        self.lab, self.project = lab, Project(lab.root)
        self.project.make_runs()
        self.project.database.touch()  # which marks the folder as ratchet's
        with contextlib.ExitStack() as stack:
            self.repository = stack.enter_context(Repository(lab.root))
            self.base = self.repository.load(lab.git("rev-parse", "HEAD"))
            settings, setup = self.project.settings(), self.project.folder("test").setup
            self.pool = SlotPool(self.project, settings, self.repository, self.base, setup, Cancel())
            stack.callback(self.pool.close)
            self.close = stack.pop_all().close
        self.slots = self.pool.slots

    def job(self, files=None, *, sandbox=None, hold_outputs=False, **steps):
        """`files` are written over the base's, and None deletes one. `steps` go into [evaluate]."""
        change = tuple(
            Edit(path, None, None if data is None else File(data, REGULAR))
            for path, data in (files or {}).items()
        )
        commit = self.repository.commit(self.base, change, "test\n", "refs/test/latest")
        settings = validate(merged(self.lab.table, {"evaluate": steps, "sandbox": sandbox or {}}), "test")
        files = self.pool.layout.visible(commit)
        return Job(settings, commit.tree, files, 7, 811, checks=True, hold_outputs=hold_outputs)

    def evaluate(self, files=None, *, slot=0, **changes):
        return self.slots[slot].evaluate(self.job(files, **changes), Cancel())

    def said(self, command, **changes):
        """What a command prints as the `run` step."""
        result = self.evaluate(run=f"{command}\necho loss: 1", score=None, **changes)
        assert result.value == 1, result
        return result.log.splitlines()[:-1]


def here(home):
    """An entry of `launch` for this machine, with a home of its own and a Python that needs nothing installed."""
    return f"env -u XDG_CACHE_HOME HOME={home} PATH={Path(sys.executable).parent}:$PATH"


def sleeper():
    """A command that no other process has, and a function that finds those that run it."""
    seconds = str(random.randrange(10**8, 10**9))

    def find():
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                found += [int(pid)] * (Path("/proc", pid, "cmdline").read_text() == f"sleep\0{seconds}\0")
        return found

    return f"sleep {seconds}", find
