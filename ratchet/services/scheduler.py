"""Hands out the slots, and the keep lock: the turn to make the next keep.

Winners line up for the keep lock, and take it one at a time. The first in line lets a rival with a larger gain go
ahead, and waits for that rival's trial if need be. So a winner that was measured on an older best usually needs to
be measured again only once. Its rivals are only the experiments that held a slot or had reported a gain when it
lined up. Otherwise one new trial after another could hold it back all night.

Work that is waiting for something outside, such as the end of an outage, is passed over even if it holds the lock.
`Branch.keep` therefore checks again that the best has not moved.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ratchet.evaluation.slot import Slot
from ratchet.services.activity import Activity
from ratchet.services.threads import TICK


class Scheduler:
    """Decides which experiment gets a slot next, and which winner is kept next."""

    def __init__(self, paused: Callable[[], bool]) -> None:
        self.slots: Sequence[Slot] = ()
        self._paused = paused
        self._changed = threading.Condition()
        self._free: list[Slot] = []
        self._asking: set[Activity] = set()
        self._using: dict[Activity, list[Slot]] = {}
        self._gains: dict[Activity, float] = {}  # the latest that each trial has reported, of either sign
        self._winners: dict[Activity, set[Activity]] = {}  # in the order of the line, each with its rivals
        self._lock_holder: Activity | None = None

    @property
    def in_use(self) -> int:
        return len(self.slots) - len(self._free)

    def set_slots(self, slots: Sequence[Slot]) -> None:
        """Replace the slots. None may be in use."""
        with self._changed:
            self.slots, self._free = slots, list(slots)

    @contextmanager
    def lease(self, who: Activity, count: int = 1) -> Iterator[list[Slot]]:
        """Wait for slots, and hold them while the block runs. A person's experiment goes first, then the oldest."""
        with self._changed:
            self._asking.add(who)
            try:
                self._wait(
                    who, lambda: self._may_lease(who) and len(self._free) >= self._obtainable_slots(count)
                )
            finally:
                self._asking.remove(who)
                self._changed.notify_all()
            self._using[who], self._free = self._free[:count], self._free[count:]
        try:
            yield self._using[who]
        finally:
            with self._changed:
                self._free += self._using.pop(who)
                self._changed.notify_all()

    def report_gain_so_far(self, who: Activity, gain: float) -> None:
        """Record this candidate's gain so far. Winners with a smaller gain may wait for its trial to end."""
        with self._changed:
            self._gains[who] = gain
            self._changed.notify_all()

    def queue_for_keep_lock(self, who: Activity, gain: float) -> None:
        """Put a winner in line for the keep lock.

        While a winner may take the lock and holds no slot, nobody else is given one: the best is about to move.
        """
        with self._changed:
            self._winners.setdefault(who, {*self._using, *self._gains} - {who})
            self.report_gain_so_far(who, gain)

    def take_keep_lock(self, who: Activity, gain: float) -> None:
        """Wait until this winner is the next to be kept. It holds the lock until `leave_keep_queue`."""
        with self._changed:
            self.queue_for_keep_lock(who, gain)
            self._wait(who, lambda: self._next_keeper() is who)
            self._lock_holder = who

    def leave_keep_queue(self, who: Activity) -> None:
        """Give up the keep lock, and the place in line for it."""
        with self._changed:
            self._gains.pop(who, None)
            self._winners.pop(who, None)
            for rivals in self._winners.values():
                rivals.discard(who)
            if self._lock_holder is who:
                self._lock_holder = None
            self._changed.notify_all()

    def is_waiting(self, who: Activity) -> bool:
        """Check whether this activity is waiting for a slot, or for the keep lock."""
        with self._changed:
            behind = who in self._winners and who not in self._using and self._next_keeper() is not who
            return who in self._asking or behind

    def _may_lease(self, who: Activity) -> bool:
        """Check whether it is this activity's turn to get a slot."""
        keeper = self._next_keeper()
        if keeper is who:
            return True  # even in a pause, since it is the work in hand
        if keeper and keeper not in self._using:
            return False  # the best is about to move, and a candidate is better rebased onto it first
        first = min(self._asking, key=lambda other: (not other.urgent, other.experiment))
        return who.experiment == first.experiment and (who.urgent or not self._paused())

    def _obtainable_slots(self, count: int) -> int:
        """Return how many of `count` slots to wait for, leaving out those whose holders wait for something outside."""
        stuck = sum(len(slots) for who, slots in self._using.items() if who.held_up)
        return max(1, min(count, len(self.slots) - stuck))

    def _next_keeper(self) -> Activity | None:
        """Return the holder of the keep lock, or else the winner that may take it now, if there is one."""
        if self._lock_holder and not self._lock_holder.held_up:
            return self._lock_holder
        first = next((who for who in self._winners if not who.held_up), None)
        if first is None:
            return None
        rivals = [who for who in self._winners[first] if who in self._gains and not who.held_up]
        leader = max([first, *rivals], key=lambda who: (self._gains[who], -who.experiment))
        return leader if leader in self._winners else None

    def _wait(self, who: Activity, ready: Callable[[], bool]) -> None:
        who.cancel.check()
        while not ready():
            self._changed.wait(TICK)
            who.cancel.check()
