"""Replaying the store gives the judge the very state that it had live."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet.records import Outcome, Purpose
from ratchet.services.ledger import Ledger
from ratchet.store.rows import ExperimentRow, MeasurementRow
from tests.bookkeeping import Services

VALUES = st.one_of(st.none(), st.sampled_from([1.0, 1.0, 2.0]), st.floats(0, 100))
SLOTS, SEEDS = st.sampled_from("ab"), st.integers(0, 5)
STEPS = st.one_of(
    st.tuples(st.just("measure_candidate"), st.integers(0, 2), SLOTS, SEEDS, VALUES, st.booleans()),
    st.tuples(st.just("measure_best"), st.sampled_from(Purpose), SLOTS, SEEDS, VALUES),
    st.tuples(st.sampled_from(["keep", "discard"]), st.integers(0, 2)),
    st.tuples(st.sampled_from(["change_conditions", "restart"])),
)


def state(value):
    """Everything that an object holds, as plain values that can be compared."""
    if isinstance(value, dict):
        return {key: state(item) for key, item in value.items()}
    if hasattr(value, "__iter__") and not isinstance(value, str | set | frozenset):
        return [state(item) for item in value]
    return state(vars(value)) if hasattr(value, "__dict__") else value


class Run:
    """Does to a ledger what the daemon does. Up to three candidates are on trial; a discarded tree may come again."""

    def __init__(self, services):
        self.services, self.journal = services, services.journal
        self.ledger = Ledger(services.store, services.journal)
        self.best, self.keeps, self.on_trial = "base", 0, set()

    def measure_candidate(self, number, slot, seed, value, outdated):
        self.on_trial.add(tree := f"{number} on {self.best}")
        self.record(tree, Purpose.CANDIDATE, slot, seed, value, self.ledger.epoch - outdated)

    def measure_best(self, purpose, slot, seed, value):
        self.record(self.best, purpose, slot, seed, value, self.ledger.epoch)

    def keep(self, number):
        if (tree := f"{number} on {self.best}") in self.on_trial:
            self.keeps += 1
            self.journal.begin(
                ExperimentRow(run="r", id=self.keeps, tree=tree, commit=tree, parent=self.best)
            )
            self.journal.finish(self.keeps, Outcome.KEPT, "better")
            self.on_trial.remove(tree)
            self.best = tree

    def discard(self, number):
        self.on_trial.discard(f"{number} on {self.best}")

    def change_conditions(self):
        self.ledger.start_epoch()

    def restart(self):
        self.on_trial.clear()  # they are interrupted
        self.journal = self.services.new_journal()
        live, self.ledger = self.ledger, Ledger(self.services.store, self.journal)
        with live.evidence() as before, self.ledger.evidence() as after:
            assert state(after) == state(before)
        assert self.ledger.measurements_since_proof == live.measurements_since_proof
        assert (self.ledger.epoch, self.ledger.crashes_in_a_row) == (live.epoch, live.crashes_in_a_row)

    def record(self, tree, purpose, slot, seed, value, epoch):
        fields = {"tree": tree, "purpose": purpose, "slot": slot, "seed": seed, "value": value}
        self.ledger.record(
            MeasurementRow(run="r", experiment=0, seconds=1, crashed=value is None, **fields), epoch
        )


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(STEPS, min_size=10, max_size=60))
def test_a_restart_changes_nothing_that_the_judge_knows(steps):
    with tempfile.TemporaryDirectory() as folder, Services(Path(folder)) as services:
        run = Run(services)
        for name, *arguments in steps:
            getattr(run, name)(*arguments)
        run.restart()
