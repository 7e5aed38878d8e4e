"""Runs a test's scenario on a real disk of 60 MB, in a process with a mount namespace of its own."""

import importlib
import json
import os
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.lab import Lab

MB = 2**20
MOUNT = 'mount -t tmpfs -o size=60m,nr_inodes={inodes} small "$0" && exec "$@"'


def on_small_disk(scenario, inodes=3000):
    """Makes a test that calls `scenario(lab)` there, or `scenario(lab, case)` if it is parametrised over `case`."""

    def test(tmp_path, request):
        unshare = ["unshare", "-rm", "sh", "-c", MOUNT.format(inodes=inodes), tmp_path]
        if sys.platform != "linux" or subprocess.run([*unshare, "true"], capture_output=True).returncode:
            pytest.skip("cannot mount a disk here")
        case = getattr(request.node, "callspec", None)
        arguments = [
            scenario.__module__,
            scenario.__name__,
            json.dumps([case.params["case"]] if case else []),
        ]
        command = [*unshare, sys.executable, "-m", __name__, tmp_path, *arguments]
        done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    test.scenario = scenario
    return test


def free_mb(lab):
    status = os.statvfs(lab.root)
    return status.f_bavail * status.f_frsize / MB


def fill_from_outside(lab, leaving=0):
    """Returns the file that takes the room."""
    filler = lab.shared / "filler"
    with suppress(OSError):  # the daemon may be writing too
        filler.write_bytes(bytes(int(free_mb(lab) * MB) - leaving))
    return filler


if __name__ == "__main__":
    folder, module, name, case = sys.argv[1:]
    os.environ["RATCHET_TEST_LAB"] = folder
    with closing(Lab(Path(folder))) as lab:
        lab.script()
        getattr(importlib.import_module(module), name).scenario(lab, *json.loads(case))
