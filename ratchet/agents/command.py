"""Implements the command agent, which runs any program that reads a prompt and edits files.

This file launches it, pays for it and retries it. `turns.py` has what a turn consists of.
"""

import hashlib
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace
from functools import partial

from ratchet.agents import failures, guards
from ratchet.agents.base import AgentContext, Reply, Task, Workspace
from ratchet.agents.clis import PRESETS
from ratchet.agents.clis.logins import Logins
from ratchet.agents.clis.preset import NO_RESULT, Report
from ratchet.agents.failures import Refusal
from ratchet.agents.models import Models, at_price, is_free
from ratchet.agents.turns import CliTurn, CustomTurn, Ending, Launched
from ratchet.config import Settings
from ratchet.errors import Blocked, Exhausted, Outage
from ratchet.records import Call
from ratchet.text import one_line

RETRIES = 3
# How often an unrecognised failure of a command that has worked is then waited out: for 47 minutes by default.
PATIENT_RETRIES = 11


@dataclass
class _Work:
    """Holds a task, and what has come of the attempts at it."""

    task: Task
    workspace: Workspace
    context: AgentContext
    costs: list[float | None] = field(default_factory=list)
    attempts: int = 0
    unrecognised_failures: int = 0


class Command:
    """Does each task by launching a coding CLI or the user's own command."""

    def __init__(self, settings: Settings, command: str, models: Models) -> None:
        self._settings, self._command, self._models = settings, command, models
        self._preset = PRESETS.get(command)
        self._digest = hashlib.sha256(command.encode()).hexdigest()[:16]
        self._logins = Logins()
        self._highest_cost = 0.01

    def work(self, task: Task, workspace: Workspace, context: AgentContext) -> Reply:
        """Launch the command until a launch ends the turn. Raise Blocked if it keeps failing."""
        work = _Work(task, workspace, context)
        while (ending := context.retry(partial(self._attempt, work))) is None:
            context.cancel.sleep(self._settings.guards.backoff)
        guards.note_early_end(task, ending.ended, context)
        known = [usd for usd in work.costs if usd is not None]
        usd = None if work.costs[-1] is None else sum(known)
        name = self._model_name(task)
        return Reply(ending.text, name, ending.ended, ending.stalled, ending.steps, usd, ending.tools)

    def _attempt(self, work: _Work) -> Ending | None:
        """Try the whole turn once, on clean files. Return None if it should soon be tried again."""
        if work.attempts:
            work.workspace.reset()
        work.attempts += 1
        launch, turn = partial(self._launch, work), (self._settings, self._models, work.task, work.workspace)
        if self._preset:
            ending = CliTurn(*turn, work.context, self._preset).run(launch, self._logins)
        else:
            ending = CustomTurn(*turn, self._command).run(launch)
        if isinstance(ending, Ending):
            return ending
        # The launch failed, for a reason that `_raise_known_failure` does not know.
        work.unrecognised_failures += 1
        if work.unrecognised_failures <= RETRIES:
            return None
        if work.unrecognised_failures <= RETRIES + PATIENT_RETRIES and work.context.has_worked(self._digest):
            said = one_line(failures.last_words(ending.exit, ending.report)[-200:]) or "it printed nothing"
            raise Outage(
                f"the agent's command, which has worked before, failed with {ending.exit.code}: {said}"
            )
        advice = "If it needs a key, name that in `agent.secrets`. Mend it or change `agent.command`"
        raise Blocked(self._explain(f"failed {work.unrecognised_failures} times in a row", advice, ending))

    def _launch(self, work: _Work, start: Callable[[float | None], Launched]) -> Launched:
        """Make one launch and record its cost. A paid preset first reserves the highest cost so far.

        Raise Outage if it should be tried again later, Blocked if it needs the user, and Exhausted if it used
        up the dollar limit.
        """
        context, left = work.context, work.context.usd_left()
        paid = self._preset and not is_free(self._settings.agent.price)
        with context.reserve(self._highest_cost if paid else 0.0):
            started = time.monotonic()
            launched = start(None if left is None else max(left, self._highest_cost))
            exit, report = launched.exit, self._priced(launched.report)
            tokens = astuple(report.tokens) if report.tokens else ()
            call = Call(
                work.task.role, self._model_name(work.task), time.monotonic() - started, report.usd, *tokens
            )
            context.record(
                call if failures.has_failed(exit, report) else replace(call, working_command=self._digest)
            )
        work.costs.append(report.usd)
        self._highest_cost = max(self._highest_cost, report.usd or 0.0)
        self._raise_known_failure(launched)
        is_own_success = not self._preset and not failures.has_failed(exit, report)
        if is_own_success and (outage := failures.limit_notice(exit, report)) and not work.workspace.change():
            raise outage
        return launched

    def _raise_known_failure(self, launched: Launched) -> None:
        exit, report = launched.exit, launched.report
        if exit.retry_reason:
            raise Outage(exit.retry_reason)
        if report.out_of_money and self._preset:
            raise Exhausted(f"{self._command} used what was left of the dollar limit")
        # A CLI may retry by itself until it is ended, and then that error is the cause.
        if report.out_of_steps or exit.stopped or (exit.timed_out and report.error in (None, NO_RESULT)):
            return
        failure = failures.recognise(exit, report)
        if failure is Refusal.NO_LOGIN and launched.login_was_replaced:
            raise Outage("the agent's login was refreshed elsewhere during its turn", retry_after=0)
        if isinstance(failure, Refusal):
            raise Blocked(self._explain(*failure.value, launched))
        if failure:
            raise failure

    def _priced(self, report: Report) -> Report:
        """Fill in the cost from `agent.price` if the command did not report one."""
        price = self._settings.agent.price
        if report.usd is not None or price is None:
            return report
        if report.tokens:
            return replace(report, usd=at_price(price, report.tokens))
        return replace(report, usd=0.0) if is_free(price) else report

    def _model_name(self, task: Task) -> str:
        return self._models.pick(task) or (self._command if self._preset else "command")

    def _explain(self, what: str, advice: str, launched: Launched) -> str:
        """Write the error message for a command that cannot be used, with the end of its output."""
        exit, report = launched.exit, launched.report
        output = failures.last_words(exit, report)
        cause = f"exit code {exit.code}" + (f": {NO_RESULT}" if report.error == NO_RESULT else "")
        return (
            f"The agent's command `{one_line(self._command, 80)}` {what} ({cause}). {advice}, then run again. "
            + (f"Its output ended:\n{output}" if output else "It printed nothing.")
        )
