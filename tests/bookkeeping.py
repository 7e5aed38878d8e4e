"""The daemon's bookkeeping on a real database, with no repository, slot or agent."""

import time
from unittest import mock

from ratchet.project import RunFolder
from ratchet.services.budget import Budget
from ratchet.services.journal import Journal
from ratchet.services.notify import Notifier
from ratchet.store import Store
from ratchet.store.rows import AllowanceRow, ExperimentRow, RunRow


class Services:
    def __init__(self, folder, **limits):
        self.folder, self.store = folder, Store(folder / "ratchet.db", create=True)
        run = RunRow(name="r", metric="loss", goal="minimize", base="base")
        self.store.add_run(run, ExperimentRow(run="r", id=0, tree="base", commit="base"))
        self.budget = Budget(self.store.add(AllowanceRow(run="r", **limits)), time.monotonic())
        self.journal = self.new_journal()

    def new_journal(self):
        """As a daemon that starts now would have it."""
        run = self.store.run()
        notifier = Notifier(lambda: None, self.folder, run)
        return Journal(self.store, run, RunFolder(self.folder), self.budget, mock.Mock(), notifier)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.__exit__()
