"""A workspace and a context on real files and processes, for testing an agent without the daemon."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

from ratchet.agents.base import Exit, Task
from ratchet.cancel import Cancel
from ratchet.config import validate
from ratchet.errors import Exhausted, Outage
from ratchet.records import Brief, Call, Edit, Event, File

ALL_TOOLS = frozenset({"view", "search", "edit", "build", "checks"})


def settings(**tables):
    required = {"editable": ["play/"], "metric": {"name": "loss", "goal": "minimize"}}
    return validate(required | {"evaluate": {"run": "true"}, "guards": {"backoff": 0.001}} | tables, "test")


def task(**fields):
    brief = Brief(1, "method", "loss", "minimize", 1.0, 1.0)
    return Task(
        **{"role": "proposer", "system": "Be good.", "prompt": "Go.", "tools": ALL_TOOLS} | fields,
        brief=brief,
    )


class Workspace:
    """Only `play/` is editable. `steps` scripts what `step` returns or raises, and then it passes."""

    def __init__(self, path, files=None, steps=()):
        self.path, self.steps, self.stepped, self.launches = path, list(steps), [], []
        self._files = files or {"play/a.py": b"x = 1\ny = 2\n", "score.py": b"print('loss: 1')\n"}
        self.home, self.confined = path.with_name("private-home"), False
        self.reset()

    def reset(self):
        shutil.rmtree(self.path, ignore_errors=True)
        for name, data in self._files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(data)

    def read(self, name="play/a.py"):
        return (self.path / name).read_bytes()

    def files(self):
        return list(self._files)

    def change(self):
        """Only the new files."""
        found = (path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if path.is_file())
        return tuple(Edit(name, None, File(self.read(name))) for name in found if name not in self._files)

    def editable_files(self):
        return [name for name in self._files if self.may_edit(name)]

    def may_edit(self, path):
        return path.startswith("play/")

    def run_step(self, name):
        self.stepped.append(name)
        outcome = self.steps.pop(0) if self.steps else None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def launch(self, launch):
        self.launches.append(launch)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = {**os.environ, **launch.env}
        with subprocess.Popen(
            launch.command, shell=True, cwd=self.path, env=env, text=True, start_new_session=True, **pipes
        ) as process:
            try:
                output = process.communicate(launch.prompt, launch.seconds)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return Exit(-signal.SIGKILL, True, *process.communicate())
        if launch.should_continue and not all(map(launch.should_continue, output[0].splitlines())):
            return Exit(128 + signal.SIGKILL, False, *output, stopped=True)
        return Exit(process.returncode, False, *output)


class AgentContext:
    """Notes each outage and waits `wait` seconds, whatever the outage asks for."""

    def __init__(self, usd=None, wait=0.0):
        self.cancel, self.usd, self.wait = Cancel(), usd, wait
        self.outages, self.reserved, self.calls, self.events, self.shown = [], [], [], [], []
        self._reserving = False

    def retry(self, action):
        while True:
            try:
                return action()
            except Outage as outage:
                self.outages.append(outage)
                assert len(self.outages) < 20, outage
                self.cancel.sleep(self.wait)

    def show(self, detail):
        self.shown.append(detail)

    def has_worked(self, command):
        return any(call.working_command == command for call in self.calls)

    def usd_left(self):
        return None if self.usd is None else self.usd - sum(call.usd or 0 for call in self.calls)

    @contextmanager
    def reserve(self, usd):
        if self.usd is not None and usd > self.usd_left():
            raise Exhausted("the dollar limit")
        self.reserved.append(usd)
        self._reserving = True
        try:
            yield
        finally:
            self._reserving = False

    def record(self, record):
        assert self._reserving or not isinstance(record, Call)
        {Call: self.calls, Event: self.events}[type(record)].append(record)
