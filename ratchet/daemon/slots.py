"""Hands out the slots, and the summit: the right to make the next keep.

Winners take the summit one at a time, the largest gain first. While one holds it the best cannot move, so a
winner that was measured on an older best needs to be tried again once only.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from ratchet.evaluation.slot import Slot


@dataclass
class _Claim:
    experiment: int
    count: int
    for_summit: bool
    granted: asyncio.Future[list[Slot]] = field(default_factory=asyncio.Future)


class Slots:
    def __init__(self) -> None:
        self.all: Sequence[Slot] = ()
        self.gains: dict[int, float] = {}  # of the candidates that look better so far
        self._free: list[Slot] = []
        self._claims: list[_Claim] = []
        self._summit: int | None = None
        self._paused = False

    def stock(self, slots: Sequence[Slot]) -> None:
        self.all, self._free = slots, list(slots)

    @property
    def in_use(self) -> int:
        return len(self.all) - len(self._free)

    def held_back(self) -> set[int]:
        """The experiments that wait for their first slot."""
        return {claim.experiment for claim in self._claims if not claim.for_summit}

    def pause(self, paused: bool) -> None:
        """Winners go on, since they are the work in hand."""
        if self._paused != paused:
            self._paused = paused
            self._dispatch()

    @asynccontextmanager
    async def lease(
        self, experiment: int, count: int = 1, *, summit: bool = False
    ) -> AsyncIterator[list[Slot]]:
        """The summit stays with the experiment until it calls `step_down`."""
        claim = _Claim(experiment, count, summit)
        self._claims.append(claim)
        self._dispatch(slotless=not count)
        try:
            yield await claim.granted
        finally:
            if claim in self._claims:
                self._claims.remove(claim)
            elif not claim.granted.cancelled():
                self._free += claim.granted.result()
            # Later, so that a keep that follows at once is made before the next candidate is carried.
            asyncio.get_running_loop().call_soon(self._dispatch)

    def step_down(self, experiment: int) -> None:
        self.gains.pop(experiment, None)
        if self._summit == experiment:
            self._summit = None
        asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self, *, slotless: bool = False) -> None:
        short = slotless
        for claim in sorted(self._claims, key=lambda claim: (not claim.for_summit, claim.experiment)):
            if claim.granted.cancelled() or not self._may(claim):
                continue
            if claim.count and (short or claim.count > len(self._free)):
                short = True  # those behind it wait too, or it would never get its pair
                continue
            self._claims.remove(claim)
            self._summit = claim.experiment if claim.for_summit else self._summit
            claim.granted.set_result([self._free.pop(0) for _ in range(claim.count)])

    def _may(self, claim: _Claim) -> bool:
        if not claim.for_summit:
            return not self._paused
        leader = max(self.gains, key=lambda experiment: (self.gains[experiment], -experiment))
        return self._summit == claim.experiment or (self._summit is None and leader == claim.experiment)
