"""Freezes a run of format 2 with a kept bundle of experiments 1 and 2, and the waiting near miss 4.

    python tests/frozen/make_bundles.py RELEASE_SOURCE

RELEASE_SOURCE is a checkout of commit 4e6ef4a. tests/store/test_frozen_runs.py uses the result.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

FILES = {
    "program.md": "Lower the loss.\n",
    **{f"playground/{n}": "0\n" for n in range(1, 5)},
    "prepare/run.sh": "l=1000; for f in playground/?; do read n < $f; l=$((l + n)); done\n"
    'echo "loss: $l.$RATCHET_SEED"\n'
    "echo cost_usd: 0.01\n",
    "prepare/agent.sh": "n=$RATCHET_EXPERIMENT; [ $n -gt 4 ] || echo -100 > playground/$n; echo Hypothesis: lower $n\n",
    "ratchet.toml": """editable = ["playground/"]
metric = { name = "loss", goal = "minimize" }
evaluate = { run = "sh prepare/run.sh", lookahead = 0 }
agent = { kind = "command", command = "sh prepare/agent.sh", price = { input = 0, output = 0 } }
guards = { free_disk_mb = 0, idle_experiments = 1 }
""",
}


def make(source, home):
    env = {**os.environ, "PYTHONPATH": str(source), "GIT_CONFIG_GLOBAL": os.devnull}
    for name, content in FILES.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(content)
    git = ("git", "-c", "user.name=ratchet", "-c", "user.email=ratchet@localhost")
    for command in (("init", "-q", "-b", "main", "--template="), ("add", "-A"), ("commit", "-qm", "Start")):
        subprocess.check_call((*git, *command), cwd=home, env=env)
    run = (sys.executable, "-m", "ratchet", "run", "--name", "frozen", "--usd", "1", "--experiments")
    assert [subprocess.call((*run, count), cwd=home, env=env) for count in ("3", "9")] == [0, 3]
    (home / ".git/ratchet-daemon").unlink()  # it names the folder that the daemon ran in
    for cache in ("runs/.work", "runs/.cache", "runs/.record"):
        shutil.rmtree(home / cache, ignore_errors=True)
    with tarfile.open(Path(__file__).with_name("bundles.tar.xz"), "w:xz") as archive:
        archive.add(home, ".", filter=lambda item: item.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(sys.argv[1]).resolve(), Path(folder).resolve())
