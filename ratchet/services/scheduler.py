"""Hands out the slots, and the turn to move the branch.

Winners and proofs line up for the turn, and take it one at a time. So one that was measured on an older best needs to
be measured again only once. Work that waits for something outside, such as the end of an outage, is passed over even
if it has the turn. `Head.keep` therefore checks again that the best has not moved.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ratchet.evaluation.slot import Slot
from ratchet.services.activity import Activity
from ratchet.services.threads import TICK


class Scheduler:
    """Decides which work gets a slot next, and whose turn it is."""

    def __init__(self, paused: Callable[[], bool]) -> None:
        self.slots: Sequence[Slot] = ()
        self._paused = paused
        self._changed = threading.Condition()
        self._free: list[Slot] = []
        self._asking: set[Activity] = set()
        self._using: set[Activity] = set()
        self._line: list[Activity] = []

    @property
    def in_use(self) -> int:
        return len(self.slots) - len(self._free)

    def ready_slots(self) -> Sequence[Slot]:
        """Return the slots that are ready. If none is, it returns all, so that work waits on them and says why."""
        return [slot for slot in self.slots if slot.ready] or self.slots

    def set_slots(self, slots: Sequence[Slot]) -> None:
        """Replace the slots. None may be in use."""
        with self._changed:
            self.slots, self._free = slots, list(slots)

    @contextmanager
    def lease(self, who: Activity) -> Iterator[Slot]:
        """Wait for a slot, and hold it while the block runs. A person's experiment goes first, then the oldest."""
        with self._changed:
            self._asking.add(who)
            try:
                self._wait(who, lambda: bool(self._free) and self._may_lease(who) and self._put_ready_first())
            finally:
                self._asking.remove(who)
                self._changed.notify_all()
            slot = self._free.pop(0)
            self._using.add(who)
        try:
            yield slot
        finally:
            with self._changed:
                self._using.discard(who)
                self._free.append(slot)
                self._changed.notify_all()

    def join_line(self, who: Activity) -> None:
        """Line up for the turn. While the one whose turn it is holds no slot, nobody else is given one."""
        with self._changed:
            if who not in self._line:
                self._line.append(who)

    def take_turn(self, who: Activity) -> None:
        """Wait until it is this activity's turn, which lasts until `leave_line`."""
        with self._changed:
            self.join_line(who)
            self._wait(who, lambda: self._turn() is who)

    def leave_line(self, who: Activity) -> None:
        with self._changed:
            self._line = [other for other in self._line if other is not who]
            self._changed.notify_all()

    def is_waiting(self, who: Activity) -> bool:
        """Check whether this activity is waiting for a slot, or for its turn."""
        with self._changed:
            behind = who in self._line and who not in self._using and self._turn() is not who
            return who in self._asking or behind

    def _put_ready_first(self) -> bool:
        """Move a free slot that may be used to the front, and say whether there is one."""
        ready = self.ready_slots()
        self._free.sort(key=lambda slot: slot not in ready)
        return self._free[0] in ready

    def _may_lease(self, who: Activity) -> bool:
        turn = self._turn()
        if turn is who:
            return True  # even in a pause, since it is the work in hand
        if turn and turn not in self._using:
            return False  # the best is about to move, and a candidate is better rebased onto it first
        first = min(self._asking, key=lambda other: (not other.urgent, other.experiment))
        return who.experiment == first.experiment and (who.urgent or not self._paused())

    def _turn(self) -> Activity | None:
        return next((who for who in self._line if not who.held_up), None)

    def _wait(self, who: Activity, ready: Callable[[], bool]) -> None:
        who.cancel.check()
        while not ready():
            self._changed.wait(TICK)
            who.cancel.check()
