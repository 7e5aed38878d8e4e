"""Versions of a small project, as sides for a comparison. They run in a real slot's copy."""

import sys

from ratchet.cancel import Cancel
from ratchet.config import validate
from ratchet.evaluation.host import PreparedHost
from ratchet.evaluation.local import LocalSlot
from ratchet.evaluation.sandboxed_copy import Mounts
from ratchet.evaluation.slot import Job
from ratchet.records import REGULAR
from ratchet.repo.files import Entry
from ratchet.sandbox import Level

PYTHON = f"{sys.executable} -B"


class Project:
    def __init__(self, folder, files, **behaviour):
        mounts = Mounts(Level.NONE)
        self.slot = LocalSlot("0", folder / "slot", PreparedHost(mounts, mounts, {}), None)
        table = {"editable": ["lib.py"], "metric": {"name": "wall_seconds", "goal": "minimize"}}
        steps = {"run": f"{PYTHON} run.py"}
        self.settings = validate(table | {"evaluate": steps, "behaviour": behaviour}, "the test")
        self.files, self.base = files, self.side(files)

    def side(self, files):
        listing = {name: Entry(REGULAR, text.encode()) for name, text in files.items()}

        def run(probe):
            job = Job(
                self.settings, str(hash(str(files))), listing, 0, probe.seed, measure=False, probe=probe
            )
            return self.slot.evaluate(job, Cancel()).output

        return run

    def edited(self, old, new):
        assert old in self.files["lib.py"]
        return self.side(self.files | {"lib.py": self.files["lib.py"].replace(old, new, 1)})
