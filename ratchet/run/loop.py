"""Keeps experiments in flight, each in a thread, until the budget, a person or a guard ends the run."""

import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from ratchet.cancel import Cancel
from ratchet.errors import Blocked, Cancelled, Exhausted
from ratchet.experiment.experiment import Experiment
from ratchet.experiment.queue import Queue, QueueItem
from ratchet.experiment.review import UNREVIEWED
from ratchet.proof.promotion import ProofRunner
from ratchet.run.guards import RunGuards
from ratchet.run.memory_rewriter import MemoryRewriter
from ratchet.services.budget import Budget
from ratchet.services.control import Control
from ratchet.services.evaluator import BestFails
from ratchet.services.journal import Journal
from ratchet.services.threads import TICK

_MAX_FAULTS = 3  # errors of ratchet's own in a row, before it gives up
_MAX_THREADS = 1024


@dataclass(frozen=True)
class RunEnding:
    state: Literal["finished", "stopped", "blocked"]
    why: str
    can_measure: bool = True  # False if the run is blocked because even the best fails
    doubt: str | None = None  # what the final verification holds against the gain

    @classmethod
    def of(cls, control: Control) -> "RunEnding":
        """Return the ending that has cut the work short: a lost folder, a person, or the clock."""
        return cls(
            "blocked" if control.failure else "stopped" if control.stopped_by else "finished", control.why
        )


@dataclass(frozen=True)
class Capacity:
    """How many experiments can be measured at once, and how many more may be proposed meanwhile."""

    slots: int
    lookahead: int

    def has_room(self, in_flight: int, proposing: int) -> bool:
        return in_flight < self.slots + self.lookahead and proposing < max(self.slots, self.lookahead)


class Loop:
    """Starts experiments while there is room, collects those that end, and decides when the run is over."""

    def __init__(
        self,
        queue: Queue,
        new_experiment: Callable[[QueueItem, Callable[[], None]], Experiment],
        capacity: Callable[[bool], Capacity | None],
        journal: Journal,
        budget: Budget,
        control: Control,
        guards: RunGuards,
        memory_rewriter: MemoryRewriter,
        proofs: ProofRunner,
        on_outcome: Callable[[], None] = lambda: None,
    ) -> None:
        """`capacity` is called with True if no work is in flight, when new slots can be made.

        It returns None while saved settings wait to be put in force, and then nothing is started.
        """
        self._queue, self._new_experiment, self._capacity = queue, new_experiment, capacity
        self._journal, self._budget, self._control = journal, budget, control
        self._guards, self._memory_rewriter, self._on_outcome = guards, memory_rewriter, on_outcome
        self._proofs, self._proof_cancel = proofs, Cancel(control.stop_now)
        self._proving: Future[None] | None = None
        self._threads = ThreadPoolExecutor(_MAX_THREADS, "experiment")
        self._wake = threading.Event()
        self._in_flight: dict[Experiment, Future[None]] = {}
        self._rewriting_memory: Future[None] | None = None
        self._blocked: str | None = None  # why the run needs a person
        self._exhausted: str | None = None  # why the money or the ideas have run out
        # For each recent error of ratchet's own, the experiment that met it.
        self._faults: list[int | None] = []
        self._can_measure = True

    def run(self) -> RunEnding:
        """Start experiments and collect them until the run ends. No thread is left when this returns."""
        try:
            while not (ending := self._ending()) or self._in_flight or self._proving:
                self._queue.finish_rejected(self._ids())
                if ending:
                    self._wind_down()
                else:
                    self._start_more()
                self._wake.wait(TICK)
                self._wake.clear()
                self._collect()
        finally:
            for cancel in (
                self._memory_rewriter.cancel,
                self._proof_cancel,
                *(experiment.cancel for experiment in self._in_flight),
            ):
                cancel.set()
            self._threads.shutdown()
            self._collect()
        return ending

    def _ending(self) -> RunEnding | None:
        """Return why no further experiment may start, if that is so."""
        if self._control.stop_now.is_set():
            return RunEnding.of(self._control)
        if self._blocked:
            return RunEnding("blocked", self._blocked, self._can_measure)
        if why := self._guards.target_reached() or self._budget.why_spent() or self._exhausted:
            return RunEnding("finished", why)
        return RunEnding.of(self._control) if self._control.stop.is_set() else None

    def _start_more(self) -> None:
        capacity = self._capacity(not (self._in_flight or self._rewriting_memory or self._proving))
        if capacity is None or self._ending():
            return
        # Someone waits for these, so neither a lack of room nor a pause holds them back.
        while item := self._queue.begin_submitted():
            self._start(item)
        if self._control.paused:
            return
        if not self._proving and self._proofs.due():
            self._proving = self._in_thread(lambda: self._proofs.run(self._proof_cancel))
        # A proof takes the place of an experiment.
        while capacity.has_room(
            len(self._in_flight) + bool(self._proving), sum(one.proposing for one in self._in_flight)
        ):
            if not (item := self._queue.begin_next(self._ids())):
                break
            self._start(item)
        if not self._rewriting_memory and self._memory_rewriter.due():
            self._rewriting_memory = self._in_thread(self._memory_rewriter.rewrite_memory)

    def _start(self, item: QueueItem) -> None:
        experiment = self._new_experiment(item, self._wake.set)
        self._in_flight[experiment] = self._in_thread(experiment.run)

    def _wind_down(self) -> None:
        """Cancel the experiments that should not be waited for.

        When the budget is spent, all go on while time lasts. On a stop or a block, only those that are being
        measured do; if there is none, a stop lets the oldest proposal finish.
        """
        going_on = list(self._in_flight) if self._budget.working_seconds() > 0 else []
        if self._blocked or self._control.stop.is_set():
            allowed_to_finish = [one for one in going_on if one.trial_has_begun]
            if not allowed_to_finish and not self._blocked and not self._control.paused:
                allowed_to_finish = [one for one in going_on if not one.cancel.is_set()][:1]
            going_on = [one for one in allowed_to_finish if not one.held_up]
            for experiment in self._in_flight:
                experiment.may_repair = False
        for experiment in self._in_flight:
            if experiment not in going_on:
                experiment.cancel.set()

    def _collect(self) -> None:
        """Take in the experiments whose threads have ended."""
        for experiment in [one for one, future in self._in_flight.items() if future.done()]:
            why = self._handle_thread_error(future := self._in_flight.pop(experiment), experiment.id)
            if not self._journal.is_unfinished(experiment.id):
                self._after_outcome(experiment)
            elif isinstance(future.exception(), Exhausted) and self._left_no_trace(experiment.id):
                self._journal.forget(experiment.id)
            elif why:
                self._journal.interrupt(experiment.id, why)
        if self._rewriting_memory and self._rewriting_memory.done():
            self._handle_thread_error(self._rewriting_memory)
            self._rewriting_memory = None
        if self._proving and self._proving.done():
            self._handle_thread_error(self._proving)
            self._proving = None
            self._on_outcome()

    def _left_no_trace(self, id: int) -> bool:
        row = self._journal.row(id)
        return not (row.hypothesis or row.commit) and row.usd == 0

    def _after_outcome(self, experiment: Experiment) -> None:
        self._memory_rewriter.note(experiment.id)
        self._on_outcome()
        self._journal.warn("nothing measured", self._guards.nothing_measured(), notify=True)
        if experiment.moved_head:
            self._journal.warn(UNREVIEWED, None)
            self._exhausted = None  # a new head gives the tuner new things to try
        elif not self._ending() and (stuck := self._guards.stuck()):
            self._journal.event("guard", stuck, experiment.id)
            self._blocked = stuck

    def _handle_thread_error(self, future: Future[None], id: int | None = None) -> str | None:
        """Return why a thread ended early, or None if it did not. If its error ends or blocks the run, note that."""
        if (error := future.exception()) is None:
            # An unfinished experiment is resumed and may fail again, so others' success does not clear its faults.
            self._faults = [one for one in self._faults if one and self._journal.is_unfinished(one)]
            return None
        self._control.stop_if_folder_lost()
        if isinstance(error, Cancelled) or self._control.stop_now.is_set():
            if self._control.stop.is_set():
                return self._control.why
            return ending.why if (ending := self._ending()) else "the daemon met an error"
        if isinstance(error, Exhausted):
            self._exhausted = str(error)
        elif isinstance(error, Blocked):
            self._blocked = self._blocked or str(error)
            self._can_measure &= not isinstance(error, BestFails)
        else:
            self._journal.event("error", "".join(traceback.format_exception(error, limit=-6)), loud=True)
            self._faults.append(id)
            if len(self._faults) == _MAX_FAULTS:
                self._blocked = f"ratchet itself failed {_MAX_FAULTS} times in a row: {error!r}."
            return f"ratchet itself failed: {error!r}"
        return str(error)

    def _ids(self) -> set[int]:
        return {experiment.id for experiment in self._in_flight}

    def _in_thread(self, work: Callable[[], None]) -> Future[None]:
        future = self._threads.submit(work)
        future.add_done_callback(lambda _: self._wake.set())
        return future
