"""A small real repository with a scripted agent, and the command line to drive it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import tomli_w
from click.testing import CliRunner

from ratchet.cli import main
from ratchet.store import Store

MODEL = "playground/model.sh"
FILES = {
    MODEL: "A=100\nB=0\nC=0\nD=0\n",
    "prepare/run.sh": f'. ./{MODEL}\necho $((A + B + C + D)) > "$RATCHET_OUT/loss"\n',
    "prepare/score.sh": 'read loss < "$RATCHET_OUT/loss"\necho "loss: $loss"\n',
    "program.md": "Lower the loss.\n",
}
SETTINGS = {
    "editable": ["playground/"],
    "metric": {"name": "loss", "goal": "minimize"},
    "evaluate": {"run": "sh prepare/run.sh", "score": "sh prepare/score.sh", "lookahead": 0},
    "guards": {"backoff": 0.02, "free_disk_mb": 0},
}
# `put A 90` sets a constant of the model and states that as the hypothesis; `add LINE` appends to it.
_WORDS = f"""
put() {{ sed "s/^$1=.*/$1=$2/" {MODEL} > "$TMPDIR/m"; cat "$TMPDIR/m" > {MODEL}; echo "Hypothesis: set $1 to $2"; }}
add() {{ printf '%s\\n' "$1" >> {MODEL}; }}
"""


def merged(table, changes):
    """Sections are merged, and None removes a key."""
    result = dict(table)
    for key, value in changes.items():
        result[key] = merged(result.get(key, {}), value) if isinstance(value, dict) else value
    return {key: value for key, value in result.items() if value is not None}


def wait(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        began = time.thread_time()
        if found := condition():
            return found
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02 + min(4 * (time.thread_time() - began), 0.4))  # asking must not starve the daemon


def let_children_hear_ctrl_c():
    """A shell starts a background job with SIGINT ignored, and its children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


class Lab:
    """The loss is A + B + C + D, exact and sealed. Proposals take turns unless `lookahead` is set."""

    def __init__(self, folder, files=FILES, settings=SETTINGS):
        self.root, self.shared = folder / "repo", folder / "shared"
        self.shared.mkdir(parents=True)
        self.root.mkdir()
        self.table, self.daemons = settings, []
        self.git("init", "-q", "-b", "main")
        self.configure()
        self.commit(files)

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git(
            "-c", "user.name=t", "-c", "user.email=t@localhost", "commit", "-qm", "work", "--allow-empty"
        )

    def configure(self, **changes):
        self.table = merged(self.table, changes)
        self.write({"ratchet.new": tomli_w.dumps(self.table)})
        (self.root / "ratchet.new").replace(self.root / "ratchet.toml")

    def share(self):
        """Lets the steps and the agent write to `self.shared`, which they know as $SHARED."""
        self.configure(
            sandbox={"writable": [str(self.shared)]}, evaluate={"env": {"SHARED": str(self.shared)}}
        )

    def script(self, *edits, then="put A $((100 + RATCHET_EXPERIMENT))"):
        """The agent runs these shell commands, one for each experiment, and `then` for all later ones."""
        cases = "".join(f"{id})\n{edit}\n;;\n" for id, edit in enumerate(edits, 1))
        command = f"SHARED='{self.shared}'{_WORDS}case $RATCHET_EXPERIMENT in\n{cases}*)\n{then}\n;;\nesac"
        self.configure(agent={"kind": "command", "command": command})

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def ratchet(self, *arguments, code=0, input=None):
        """In this process, which is quick. The result has `stdout`, `stderr` and both as `output`."""
        with contextlib.chdir(self.root):
            result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert code is None or result.exit_code == code, result.output
        assert "Traceback" not in result.output or "Its log ends" in result.output, result.output
        return result

    def run(self, experiments, *flags, code=0):
        """Returns the log."""
        self.last = self.ratchet("run", "--experiments", experiments, *flags, code=code)
        return self.log()

    def start(self, *arguments, program=("-m", "ratchet")):
        """In a process of its own. Its output is in the file `output`."""
        output = self.root.parent / f"daemon-{len(self.daemons)}.log"
        with output.open("w") as file:
            command = [sys.executable, *program, *map(str, arguments)]
            daemon = subprocess.Popen(
                command, cwd=self.root, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        daemon.output = output
        self.daemons.append(daemon)
        return daemon

    def json(self, *arguments):
        return json.loads(self.ratchet(*arguments, "--json").stdout)

    def status(self):
        """Empty until there is a run."""
        return json.loads(self.ratchet("status", "--json", code=None).stdout or "{}")

    def log(self):
        return json.loads(self.ratchet("log", "--json", code=None).stdout or "[]")

    def outcomes(self):
        """Of the experiments after the baseline."""
        return [row["outcome"] for row in self.log()[1:]]

    def rows(self, table, *where):
        """The current run's rows of a table in `store.tables`, by conditions on its columns."""
        with Store(self.root / "runs" / "ratchet.db") as store:
            return store._rows(table.__base__, store.run().name, *where)

    def branch(self):
        """The commits of the run's branch above its base, oldest first."""
        return self.git(
            "rev-list", "--reverse", f"{self.log()[0]['commit']}..{self.status()['branch']}"
        ).split()

    def processes(self):
        """The ids of the processes that work in this lab's folder, by the variable that the fixture sets."""
        mark, found = f"RATCHET_TEST_LAB={self.root.parent}\0".encode(), []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
                found += [int(pid)] * (mark in environment.read())
        return found

    def close(self):
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()
