"""Describes one turn of a command: a single launch of the user's own, or the watched launches of a coding CLI."""

import json
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ratchet.agents import guards
from ratchet.agents.base import AgentContext, Exit, Launch, Task, Workspace
from ratchet.agents.clis.claude_code import ClaudeReader
from ratchet.agents.clis.home import PrivateHome
from ratchet.agents.clis.logins import Logins
from ratchet.agents.clis.preset import Job, Preset, Report
from ratchet.agents.clis.watcher import Watcher
from ratchet.agents.failures import has_failed
from ratchet.agents.models import Models
from ratchet.agents.profiling import profile_command
from ratchet.config import Settings
from ratchet.records import ToolUse
from ratchet.repo.files import remove
from ratchet.sandbox.variables import is_withheld

_SIMPLE_COMMAND = re.compile(r"[\w./][\w./:+-]*( [\w./:=+-]+)*")
_GUARDS = (
    "Your turn is ended if you repeat a call that gives the same result, or meet the same error three times."
)


@dataclass(frozen=True)
class Launched:
    """Holds what one launch of the command gave. A turn returns it in place of an `Ending` if it failed."""

    exit: Exit
    report: Report
    login_was_replaced: bool = False


@dataclass(frozen=True)
class Ending:
    """Holds how a turn ended. `Reply` says what the fields mean."""

    text: str
    ended: str
    steps: int
    stalled: bool = False
    tools: tuple[ToolUse, ...] = ()


# Wraps one launch. It calls `start(dollars_left)`, records the cost, and for a failure that it recognises raises
# Outage, Blocked or Exhausted.
Launcher = Callable[[Callable[[float | None], Launched]], Launched]


@dataclass
class _Turn:
    settings: Settings
    models: Models
    task: Task
    workspace: Workspace

    def _describe_launch(self, command: str) -> Launch:
        """Return a launch of this command, with the task's prompt, time limit and RATCHET_* variables."""
        task = self.task
        env = {
            "RATCHET_ROLE": task.role,
            "RATCHET_MODEL": self.models.pick(task),
            "RATCHET_EFFORT": self.models.effort_for(task),
            "RATCHET_RECORD": str(task.record.path) if task.record else None,
        }
        prompt = "\n\n".join(part for part in (task.system, task.prompt) if part)
        given = {name: value for name, value in env.items() if value}
        return Launch(
            command, prompt, task.seconds, given, readable=(task.record.path,) if task.record else ()
        )

    def _how_it_ended(self, launched: Launched) -> str | None:
        """Return how a launch ended the turn, or None if it failed."""
        if launched.exit.timed_out:
            return guards.out_of_time(self.task)
        if launched.report.out_of_steps:
            return guards.out_of_steps(self.task)
        return None if has_failed(launched.exit, launched.report) else "done"


@dataclass
class CustomTurn(_Turn):
    command: str

    def run(self, launcher: Launcher) -> Ending | Launched:
        """Return how the turn ended, or else the launch that failed."""
        launched = launcher(lambda usd: self._start())
        ended = self._how_it_ended(launched)
        return (
            Ending(launched.report.text, ended, min(launched.report.steps, self.task.steps))
            if ended
            else launched
        )

    def _start(self) -> Launched:
        """Run the command until it ends. Its output is read as Claude Code's if it looks like that of `claude -p`."""
        exit = self.workspace.launch(self._describe_launch(self.command))
        events = list(_json_objects(exit.stdout))
        if not any(event.get("type") == "result" and "is_error" in event for event in events):
            return Launched(exit, Report(exit.stdout.strip()))
        reader = ClaudeReader()
        for event in events:
            list(reader.read(event))
        return Launched(exit, reader.report(exit))


@dataclass
class CliTurn(_Turn):
    context: AgentContext
    preset: Preset

    def run(self, launcher: Launcher, logins: Logins) -> Ending | Launched:
        """Return how the turn ended, or else the launch that failed.

        If a guard or the step limit stops the CLI, its conversation is taken up once more for the answer.
        """
        task, watcher = self.task, Watcher(self.settings.guards, self.task, self.workspace, self.context)
        with PrivateHome(self.workspace.home, logins) as home:
            job, launch = self._prepare(home)
            first = launcher(partial(self._start, home, job, launch, watcher, None))
            ended, text = watcher.ended or self._how_it_ended(first), first.report.text
            if ended is None:
                return first
            stalled, steps = watcher.guard.end_reason is not None, watcher.steps + 1
            if (first.exit.stopped or first.report.out_of_steps) and (session := first.report.session):
                last = replace(launch, prompt=guards.SUM_UP if stalled else guards.LAST_REPLY, read_only=True)
                text = self._final_answer(launcher, partial(self._start, home, job, last, None, session))
        if job.commands:
            self._remove_build_products()
        if text and not stalled and "edit" not in task.tools and not first.exit.timed_out:
            ended = "done"  # its answer is all of its work
        return Ending(text, ended, steps, stalled, tuple(watcher.guard.uses))

    def _prepare(self, home: PrivateHome) -> tuple[Job, Launch]:
        """Furnish the private home, and describe the turn's launches but for their command lines."""
        task, launch = self.task, self._describe_launch("")
        steps = (*self._build_and_checks(), *filter(None, [self._profile_command()]))
        commands = [_as_one_command(command, home, n) for n, command in enumerate(steps, 1)]
        model, effort = self.models.pick(task), self.models.effort_for(task)
        job = Job(task, model, effort, commands, launch.readable, self.workspace.confined)
        self.preset.furnish(home, job)
        prompt = launch.prompt
        if commands:
            prompt += "\n\nThe build and the checks are these shell commands:\n" + "\n".join(commands)
            if self._profile_command():
                prompt += "\nThe last of them is no check: it profiles your edit."
        if task.tools:
            prompt += f"\n\n{_GUARDS}"
        return job, replace(
            launch,
            prompt=prompt,
            env={**launch.env, **home.env, **(_step_variables(home) if commands else {})},
            home=(home.path,),
            secrets=tuple(home.secrets),
            readable=(*launch.readable, *home.readable),
            read_only="edit" not in task.tools and not commands,
        )

    def _start(
        self,
        home: PrivateHome,
        job: Job,
        launch: Launch,
        watcher: Watcher | None,
        session: str | None,
        usd: float | None,
    ) -> Launched:
        """Launch the CLI and read it as it prints. Without a watcher, its first tool call stops it."""
        reader = self.preset.reader(home.path)
        home.begin_launch()

        def should_continue(line: str) -> bool:
            home.share_logins()
            calls = [call for event in _json_objects(line) for call in reader.read(event)]
            if watcher is None:
                return not calls
            for call in calls:
                watcher.see(call)
            return not watcher.ended

        command = shlex.join([self.preset.program, *self.preset.arguments(job, usd, session)])
        exit = self.workspace.launch(replace(launch, command=command, should_continue=should_continue))
        home.share_logins()
        return Launched(exit, reader.report(exit), home.login_was_replaced)

    def _final_answer(self, launcher: Launcher, start: Callable[[float | None], Launched]) -> str:
        """Return the answer of the resumed conversation, or "" if it gives none."""
        last = self.context.retry(lambda: launcher(start))
        return "" if has_failed(last.exit, last.report) else last.report.text

    def _build_and_checks(self) -> list[str]:
        """Return those that the task may run, each after the variables of a step that it may need."""
        steps, tools = self.settings.evaluate, self.task.tools
        build = [steps.build] if steps.build and tools & {"build", "checks"} else []
        commands = [*build, *(steps.checks if "checks" in tools else [])]
        exports = [
            f"export {name}={shlex.quote(v)}" for name, v in steps.env.items() if not is_withheld(name)
        ]
        exports = [line for line in exports if not self.settings.tells_of_holdout(line)]
        return ["\n".join((*exports, one)) for one in commands if not self.settings.tells_of_holdout(one)]

    def _remove_build_products(self) -> None:
        """Delete the new files outside `editable`, which the build and the checks may have left in the workspace."""
        workspace = self.workspace
        while left := [e.path for e in workspace.change() if not (e.before or workspace.may_edit(e.path))]:
            for path in left:
                remove(workspace.path / path)

    def _profile_command(self) -> str | None:
        return profile_command(self.settings) if "profile" in self.task.tools else None


def _step_variables(home: PrivateHome) -> dict[str, str]:
    """Return the variables that ratchet gives every step. The CLI's shell passes them on."""
    (out := home.path / "step-outputs").mkdir()
    return {"RATCHET_OUT": str(out), "RATCHET_SEED": "0", "RATCHET_SPLIT": "validation"}


def _as_one_command(command: str, home: PrivateHome, number: int) -> str:
    """Put a command in a script unless it is plain words, since a CLI's permissions cannot name a loop or a pipe."""
    if _SIMPLE_COMMAND.fullmatch(command):
        return command
    return shlex.join(["sh", str(home.write(f"step-{number}.sh", f"{command}\n"))])


def _json_objects(output: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects that begin a line.

    Notices may stand between them, and the middle of the output may have been cut out.
    """
    for start in re.finditer(r"^\{", output, re.MULTILINE):
        with suppress(ValueError, RecursionError):
            yield json.JSONDecoder().raw_decode(output, start.start())[0]
