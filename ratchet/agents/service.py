"""Makes the requests of one turn. Each has its cost reserved in advance, and can be interrupted."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import astuple, dataclass, replace

import httpx2

from ratchet.agents.apis.errors import NoRoomForAnswer, TooManyTokens
from ratchet.agents.apis.model import Answer, Model
from ratchet.agents.base import AgentContext
from ratchet.agents.models import Tokens
from ratchet.cancel import Cancel
from ratchet.errors import Outage
from ratchet.records import Call

USEFUL_TOKENS = 2000  # an answer with less room would be cut off, and paid for all the same
SILENCE_SECONDS = 300.0
_MOST_TOKENS_A_SECOND = 500  # meant to be more than a service that hides its thinking writes
_LEAST_SHARE = 8  # thinking counts towards `max_tokens`, so a lack of money leaves an eighth of it at least


@dataclass
class Endpoint:
    """Describes one model of the service, as far as the service has shown what it accepts."""

    name: str
    cost: Callable[[Tokens], float | None]
    protocol: type[Model]
    max_tokens: int


class Service:
    """Asks a model, and adds up what that costs."""

    def __init__(self, model: Model, endpoint: Endpoint, role: str, context: AgentContext) -> None:
        self._model, self._endpoint, self._role, self._context = model, endpoint, role, context
        self._costs: list[float | None] = []
        self._room = endpoint.max_tokens  # for an answer in this conversation

    @property
    def usd(self) -> float | None:
        """Return the cost of every attempt so far, failed ones included, or None if a price is unknown."""
        return None if None in self._costs else sum(filter(None, self._costs), 0.0)

    def ask(self, input_bound: int, seconds: float) -> Answer:
        """Return the model's answer, which has no `stop` if the time ran out. The caller retries an Outage."""
        while True:
            max_tokens = self._affordable_tokens(input_bound)
            try:
                return self._ask_once(input_bound, max_tokens, seconds)
            except TooManyTokens as error:
                if max_tokens <= USEFUL_TOKENS:
                    raise
                self._room = max(USEFUL_TOKENS, max_tokens // 2)
                if not isinstance(error, NoRoomForAnswer):
                    self._endpoint.max_tokens = self._room

    def _ask_once(self, input_bound: int, max_tokens: int, seconds: float) -> Answer:
        self._context.cancel.check()
        with self._context.reserve(self._worst_cost(input_bound, max_tokens)):
            started = time.monotonic()
            try:
                request = self._model.ask(max_tokens, httpx2.Timeout(SILENCE_SECONDS, connect=10.0))
                finished = asyncio.run(_run_for(seconds, self._context.cancel, request))
            finally:
                if answer := self._model.answer():
                    spent = time.monotonic() - started
                    tokens = (
                        answer.tokens if answer.stop else _with_thinking(answer.tokens, spent, max_tokens)
                    )
                    self._costs.append(usd := self._endpoint.cost(tokens))
                    self._context.record(Call(self._role, self._endpoint.name, spent, usd, *astuple(tokens)))
        if finished and not (answer and answer.stop):
            raise Outage("the model's answer ended early")
        return answer or Answer("", (), None, Tokens())

    def _affordable_tokens(self, input_bound: int) -> int:
        """Return `max_tokens`, lowered until the dollars left cover it, but leaving room to think."""
        max_tokens, left = min(self._endpoint.max_tokens, self._room), self._context.usd_left()
        least = max(USEFUL_TOKENS, max_tokens // _LEAST_SHARE)
        while left is not None and max_tokens > least and self._worst_cost(input_bound, max_tokens) > left:
            max_tokens = max(least, max_tokens * 4 // 5)
        return max_tokens

    def _worst_cost(self, input_bound: int, max_tokens: int) -> float:
        """Return the most that a request of this size can cost."""
        cases = (
            Tokens(input=input_bound, output=max_tokens),
            Tokens(cache_write=input_bound, output=max_tokens),
        )
        return max(self._endpoint.cost(tokens) or 0.0 for tokens in cases)


def _with_thinking(arrived: Tokens, seconds: float, max_tokens: int) -> Tokens:
    """Estimate a broken stream's tokens by its time. Thinking is paid for, but little or none of it is sent."""
    return replace(
        arrived, output=max(arrived.output, min(max_tokens, round(seconds * _MOST_TOKENS_A_SECOND)))
    )


async def _run_for(seconds: float, cancel: Cancel, work: Coroutine[None, None, None]) -> bool:
    """Run `work` until it finishes, the time is up or the run is stopped. Return whether it finished.

    Returning early is enough to end it: `asyncio.run` cancels the task, which closes the connection.
    """
    task, deadline = asyncio.ensure_future(work), time.monotonic() + seconds
    while time.monotonic() < deadline:
        await asyncio.wait([task], timeout=0.1)
        if task.done():
            task.result()
            return True
        cancel.check()
    return False
