"""The scheduler, the budget and the loop, each by itself: no repository, no process and no sleep."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from ratchet.cancel import Cancel
from ratchet.errors import Blocked, Cancelled, Exhausted
from ratchet.records import Outcome
from ratchet.run.loop import Capacity, Loop, RunEnding
from ratchet.services.budget import Budget
from ratchet.services.control import Control
from ratchet.services.scheduler import Scheduler
from ratchet.store import StoreError
from ratchet.store.rows import AllowanceRow, ExperimentRow
from tests.bookkeeping import Services


class Work:
    """Stands in for an Activity. Its `cancel` tells when the scheduler has made it wait."""

    def __init__(self, experiment):
        self.experiment, self.held_up, self.urgent = experiment, False, False
        self.cancel, self.checks, self.gives_up = self, 0, False

    def check(self):
        self.checks += 1
        if self.gives_up and self.checks > 1:
            raise Cancelled


class Named(str):
    ready = True


def scheduler(slots, paused=False):
    made = Scheduler(lambda: paused)
    made.set_slots(list(map(Named, "abcd"[:slots])))
    return made


def would_wait(work, action):
    work.checks, work.gives_up = 0, True
    try:
        action()
    except Cancelled:
        return True
    finally:
        work.gives_up = False
    return False


def lease(slots, work):
    with slots.lease(work) as leased:
        return leased


def test_a_slot_that_is_not_ready_is_given_out_only_if_none_is():
    slots = scheduler(2)
    a, b = slots.slots
    a.ready = False
    with slots.lease(Work(1)) as leased:
        assert leased == "b"
        assert would_wait(other := Work(2), lambda: lease(slots, other))
        b.ready = False
        assert lease(slots, other) == "a"


def test_the_oldest_experiment_gets_the_next_slot():
    slots, order = scheduler(1), []
    works = [Work(id) for id in (4, 2, 3)]

    def use(work):
        with slots.lease(work):
            order.append(work.experiment)

    with ThreadPoolExecutor() as threads, slots.lease(Work(1)):
        for work in works:
            threads.submit(use, work)
        while not all(map(slots.is_waiting, works)):
            time.sleep(0)
    assert order == [2, 3, 4]


def test_winners_take_their_turn_in_order_and_pass_one_that_is_stuck():
    slots, first, second = scheduler(2), Work(2), Work(1)
    slots.join_line(first)
    assert would_wait(second, lambda: slots.take_turn(second))
    first.held_up = True
    assert not would_wait(second, lambda: slots.take_turn(second))
    first.held_up = False
    assert not would_wait(first, lambda: slots.take_turn(first))
    slots.leave_line(first)
    assert not would_wait(second, lambda: slots.take_turn(second))


def test_no_trial_starts_on_a_best_that_is_about_to_move():
    slots, winner, other = scheduler(2), Work(2), Work(1)
    slots.take_turn(winner)
    assert would_wait(other, lambda: lease(slots, other))
    with slots.lease(winner):  # it is measured again, which takes long
        assert not would_wait(other, lambda: lease(slots, other))


def test_a_pause_holds_back_all_but_the_winner():
    slots, winner, other = scheduler(2, paused=True), Work(2), Work(1)
    assert would_wait(other, lambda: lease(slots, other))
    slots.take_turn(winner)
    assert lease(slots, winner) == "a"


def budget(**fields):
    return Budget(AllowanceRow(run="r", **fields), time.monotonic())


def test_money_is_reserved_before_it_is_spent_and_some_is_held_back():
    money = budget(usd=10.0)
    money.note_evaluation_cost(usd=1.0)
    money.hold_back(4)
    with money.reserve(5, Cancel()):
        assert money.usd_left() == 1
        money.spend(2)
    assert (money.usd_left(), money.why_spent()) == (4, None)
    with pytest.raises(Exhausted), money.reserve(4.5, Cancel()):
        pass
    money.spend(3.5)
    assert money.why_spent() == "the budget of $10 is spent"


def test_a_resumed_budget_knows_what_was_spent_and_what_an_evaluation_takes():
    first = budget(seconds=1000.0, spent_seconds=500.0, experiments=3)
    first.note_evaluation_cost(0.0, seconds=100)
    first.spend(experiments=1)
    resumed = Budget(first.tally(), time.monotonic())
    assert (resumed.experiments_left(), resumed.why_spent()) == (2, None)
    resumed.hold_back(4)
    assert resumed.why_spent() == "the time is up"


def test_the_last_proof_has_its_time_beside_the_share_that_a_long_run_gives_its_verification():
    night = budget(seconds=28800.0, spent_seconds=28670.0)
    night.note_evaluation_cost(0.0, seconds=5)
    night.hold_back(4, for_proof=6)
    assert night.why_spent() == "the time is up"
    night = budget(seconds=28800.0, spent_seconds=28800.0 - 120 - 6 * 6.3)
    night.note_evaluation_cost(0.0, seconds=5)
    night.hold_back(4)
    assert night.evaluations_left() >= 6


class Rig:
    """A loop whose experiments do what `script(experiment)` says, and are discarded if that returns."""

    def __init__(self, services, script, slots):
        self.journal, self.store, self.control, self.script = (
            services.journal,
            services.store,
            Control(),
            script,
        )
        idle = SimpleNamespace(
            cancel=Cancel(),
            due=lambda: False,
            note=lambda _: None,
            stuck=lambda: None,
            nothing_measured=lambda: None,
            target_reached=lambda: None,
        )
        self.loop = Loop(
            self,
            self.experiment,
            lambda _: Capacity(slots, 0),
            self.journal,
            services.budget,
            self.control,
            idle,
            idle,
            idle,
        )

    def begin_next(self, in_flight):
        if self.journal.experiments_left_to_start() > 0:
            self.journal.begin(ExperimentRow(run="r", id=self.store.last_experiment_id("r") + 1))
            return self.store.last_experiment_id("r")
        return None

    def begin_submitted(self):
        return None

    def finish_rejected(self, in_flight):
        pass

    def experiment(self, id, wake):
        rig = self

        class Scripted:
            proposing = trial_has_begun = held_up = moved_head = False

            def run(self):
                rig.script(self, rig.control)
                rig.journal.finish(id, Outcome.DISCARDED, "worse")

        made = Scripted()
        made.id, made.cancel = id, Cancel(self.control.stop_now)
        return made

    def outcomes(self):
        return [row.outcome for row in self.store.experiments("r")[1:]]


@pytest.fixture
def rig(tmp_path):
    with ExitStack() as stack:
        yield lambda script, slots=1: Rig(
            stack.enter_context(Services(tmp_path, experiments=6)), script, slots
        )


def test_the_loop_fills_every_slot_and_spends_exactly_the_budget(rig):
    together = threading.Barrier(3, timeout=60)
    made = rig(lambda *_: together.wait(), slots=3)
    assert made.loop.run() == RunEnding("finished", "the budget of 6 experiments is spent")
    assert made.outcomes() == ["discarded"] * 6


@pytest.mark.parametrize(
    ("error", "ending", "interrupted"),
    [
        (Blocked("no key"), RunEnding("blocked", "no key"), 1),
        (Exhausted("no ideas"), RunEnding("finished", "no ideas"), 0),
        (KeyError(1), RunEnding("blocked", "ratchet itself failed 3 times in a row: KeyError(1)."), 3),
    ],
)
def test_an_error_ends_the_run_in_its_own_way_and_costs_no_experiment(rig, error, ending, interrupted):
    def script(*_):
        raise error

    made = rig(script)
    assert (made.loop.run(), made.outcomes()) == (ending, ["interrupted"] * interrupted)
    assert made.journal.experiments_left_to_start() == 6


def test_a_resumed_experiment_that_fails_each_time_blocks_the_run_though_others_succeed(rig):
    def script(experiment, _):
        if experiment.id == 1:
            made.journal.update(1, reached_review=True)
            raise KeyError(1)

    made = rig(script)
    begin_new, resumes = made.begin_next, itertools.cycle([False, True])
    made.begin_next = lambda in_flight: 1 if next(resumes) else begin_new(in_flight)
    made.begin_next(set())
    assert made.loop.run() == RunEnding("blocked", "ratchet itself failed 3 times in a row: KeyError(1).")
    assert made.outcomes()[1:] == ["discarded"] * 2


def test_a_stop_lets_the_measured_experiment_finish_and_cancels_the_other(rig):
    both, cancelled = threading.Barrier(2, timeout=60), threading.Event()

    def script(experiment, control):
        experiment.trial_has_begun = experiment.id == 2
        both.wait()
        control.obey("stop")
        if experiment.trial_has_begun:
            assert cancelled.wait(60) and not experiment.cancel.is_set()
        elif experiment.cancel.wait(60):
            cancelled.set()
            raise Cancelled

    made = rig(script, slots=2)
    assert made.loop.run() == RunEnding("stopped", "stopped on request")
    assert made.outcomes() == ["interrupted", "discarded"]


def test_a_transaction_that_fails_leaves_nothing_behind(tmp_path):
    with Services(tmp_path) as services:
        store, row = services.store, services.journal.finish(0, Outcome.BASELINE, "measured")
        with pytest.raises(StoreError, match="cannot change"):
            store.save(store.run().changed(why="half done"), row.changed(value=1.0))
        assert (store.run().why, store.experiment("r", 0)) == ("", row)
