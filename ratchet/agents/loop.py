"""Implements the claude and openai agents: it asks a `Model`, runs the tools that it calls, and repeats."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import astuple
from functools import partial

from ratchet.agents import guards
from ratchet.agents.apis.errors import OtherProtocol, Refused, TooLong
from ratchet.agents.apis.model import Answer, Model, Opening, Results, ToolCall
from ratchet.agents.base import AgentContext, Reply, Task, Workspace
from ratchet.agents.models import Models, Provider, cost
from ratchet.agents.service import Endpoint, Service
from ratchet.agents.tools import Toolbox, ToolResult
from ratchet.config import Settings
from ratchet.text import one_line, plain

_OVERHEAD_TOKENS = 1000  # room for what the service adds to a prompt, such as its instructions for tools
_CONTEXT_FULL = "it filled the model's context"
_REFUSED = "the model stopped with a refusal: "
_NOT_RUN = ToolResult("This call was not run.", "refused")
_HYPOTHESIS = re.compile(r"^\W*Hypothesis:.*", re.MULTILINE)
_ENDING_BY_STOP_REASON = {
    "end_turn": "done",
    "stop_sequence": "done",
    "model_context_window_exceeded": _CONTEXT_FULL,
}
_RETRY_NOTE_BY_STOP_REASON = {
    "max_tokens": "Your reply was cut off at its token limit and no tool was run. Try again, more briefly.",
    "schema_enforcement_failed": "Your reply did not fit its schema and no tool was run. Try again.",
}


class ToolLoop:
    """Does each task in a new conversation. It uses `protocols[0]`, or the last if the service refuses that."""

    def __init__(self, settings: Settings, provider: Provider, protocols: Sequence[type[Model]]) -> None:
        self._settings, self._provider, self._protocols = settings, provider, protocols
        self._models = Models.of(settings.agent, provider.strong, provider.cheap)
        self._endpoints: dict[str, Endpoint] = {}

    def work(self, task: Task, workspace: Workspace, context: AgentContext) -> Reply:
        agent, name = self._settings.agent, self._models.pick(task) or self._provider.strong
        price = partial(cost, agent, self._provider, name)
        endpoint = self._endpoints.setdefault(
            name, Endpoint(name, price, self._protocols[0], agent.max_tokens)
        )
        start = partial(
            _Conversation, self._settings, self._models.effort_for(task), task, workspace, context
        )
        try:
            return start(endpoint).run()
        except OtherProtocol:
            endpoint.protocol = self._protocols[-1]
            return start(endpoint).run()


class _Conversation:
    """Holds the state of one turn, from its prompt to its final reply."""

    def __init__(
        self,
        settings: Settings,
        effort: str | None,
        task: Task,
        workspace: Workspace,
        context: AgentContext,
        endpoint: Endpoint,
    ) -> None:
        self._name, self._task, self._context = endpoint.name, task, context
        self._toolbox, self._guard = Toolbox(task, workspace), guards.LoopGuard(settings.guards)
        system, tools = plain(task.system).strip(), self._toolbox.offered
        self._model = endpoint.protocol(
            Opening(endpoint.name, settings.agent.base_url, effort, system, tools)
        )
        self._service = Service(self._model, endpoint, task.role, context)
        self._answers: list[Answer] = []
        self._seconds_left = task.seconds
        self._max_input_tokens = _OVERHEAD_TOKENS + _token_bound([system, tools])

    def run(self) -> Reply:
        """Take steps until the turn ends, and return the reply."""
        self._tell([], plain(self._task.prompt).strip() or "Begin.")
        ended = None
        while ended is None:
            ended = self._step()
        ended = self._guard.end_reason or ended
        guards.note_early_end(self._task, ended, self._context)
        stalled, steps, usd = self._guard.end_reason is not None, len(self._answers), self._service.usd
        return Reply(self._final_text(), self._name, ended, stalled, steps, usd, tuple(self._guard.uses))

    def _step(self) -> str | None:
        """Make one request and run its tool calls. Return how the turn ended, or None if it goes on."""
        if self._seconds_left <= 0:
            return guards.out_of_time(self._task)
        try:
            answer = self._context.retry(self._ask)
        except TooLong:
            if not self._answers:
                raise
            return _CONTEXT_FULL
        except Refused as refused:
            if not self._answers:
                raise
            return _REFUSED + refused.cause
        if answer.stop == "refusal":
            cause = one_line(answer.refusal, 300).rstrip(".") or "it gave no reason"
            if len(self._answers) == 1 and not answer.text.strip() and not answer.calls:
                raise Refused(self._name, cause)  # it has seen nothing but the task
            return _REFUSED + cause
        if ended := self._guard.end_reason or self._ending(answer):
            return ended
        if len(self._answers) >= self._task.steps:
            # The model will not see another result, so only its edits are still worth running.
            self._run_tools(
                [call for call in answer.calls if call.name == "edit" and answer.stop == "tool_use"]
            )
            return guards.out_of_steps(self._task)
        if answer.stop == "tool_use":
            self._tell(self._run_tools(answer.calls), self._guard.warning)
        else:
            note = _RETRY_NOTE_BY_STOP_REASON.get(answer.stop or "", "Go on.")
            self._tell([(call, _NOT_RUN) for call in answer.calls], note)
        return None

    def _ask(self) -> Answer:
        """Send the conversation once, and update the time left and the bound on input tokens."""
        started = time.monotonic()
        answer = self._service.ask(self._max_input_tokens, self._seconds_left)
        self._answers.append(answer)
        self._seconds_left -= time.monotonic() - started
        self._max_input_tokens = sum(astuple(answer.tokens)) + _OVERHEAD_TOKENS
        return answer

    def _ending(self, answer: Answer) -> str | None:
        """Return how this answer ends the turn, or None if the turn goes on."""
        if answer.stop is None:
            return guards.out_of_time(self._task)
        if answer.stop in ("tool_use", "pause_turn"):
            return "done" if answer.stop == "tool_use" and not answer.calls else None
        if answer.stop in _RETRY_NOTE_BY_STOP_REASON:
            again = sum(earlier.stop in _RETRY_NOTE_BY_STOP_REASON for earlier in self._answers) > 1
            return f"its reply was cut off twice ({answer.stop})" if again else None
        return _ENDING_BY_STOP_REASON.get(answer.stop, f"the model stopped with `{answer.stop}`")

    def _run_tools(self, calls: Sequence[ToolCall]) -> Results:
        """Run one step's tool calls in order, and return their results."""
        self._guard.begin_step()
        results = [(call, self._context.retry(partial(self._run_tool, call))) for call in calls]
        if calls:
            self._guard.end_step()
        return results

    def _run_tool(self, call: ToolCall) -> ToolResult:
        """Run one tool call, unless the loop guard has tripped. After the time limit only edits still run."""
        self._context.cancel.check()
        if self._guard.end_reason or (self._seconds_left <= 0 and call.name != "edit"):
            return _NOT_RUN
        self._context.show(guards.describe_call(call.name, call.arguments))
        started = time.monotonic()
        result = self._toolbox.use(call.name, call.arguments)
        if (
            call.name != "profile"
        ):  # which waits for a slot, behind other trials or for as long as a pause lasts
            self._seconds_left -= time.monotonic() - started
        self._guard.observe(call.name, call.arguments, result)
        return result

    def _tell(self, results: Results, *notes: str | None) -> None:
        """Give the model tool results and notes. If the turn must end, ask it for its answer."""
        if self._guard.end_reason:
            notes = (guards.SUM_UP,)
        elif self._task.tools and self._answers and len(self._answers) == self._task.steps - 1:
            notes = (*notes, guards.LAST_REPLY)
        said = [note for note in notes if note]
        self._model.tell(results, said)
        self._max_input_tokens += _token_bound([said, [(call.id, result.text) for call, result in results]])

    def _final_text(self) -> str:
        """Return the text of the last answer only, so that a draft is never read as a verdict.

        If a role that edits stated its hypothesis only in an earlier answer, that line is put first.
        """
        texts = [answer.text.strip() for answer in self._answers]
        last = texts[-1] if texts and self._answers[-1].stop != "refusal" else ""
        stated = [line for text in texts for line in _HYPOTHESIS.findall(text)]
        if "edit" in self._task.tools and stated and not _HYPOTHESIS.search(last):
            return f"{stated[-1]}\n{last}".strip()
        return last


def _token_bound(value: object) -> int:
    """Return an upper bound on a value's tokens: its size in bytes, since no token is shorter than one."""
    return len(json.dumps(value, ensure_ascii=False).encode())
