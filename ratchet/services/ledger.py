"""Stores each measurement and gives it to the judge, so that a restarted daemon decides as the live one would."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from ratchet.judge import Evidence, Noise, Sample
from ratchet.records import Examples, Goal, Outcome, Purpose, Way
from ratchet.services.journal import Journal
from ratchet.store import Store
from ratchet.store.rows import MeasurementRow

# The judge sees only these. It does not see values that were picked for being best, or those that check its work.
FOR_THE_JUDGE = (Purpose.BASELINE, Purpose.CANDIDATE, Purpose.PROOF, Purpose.INCUMBENT, Purpose.RECHECK)
_FLAKY_FOR = 200  # measurements after a failure of the best


class Ledger:
    """Holds the judge's evidence. Measurements reach it by `_take_in`, in the same order live and on replay."""

    def __init__(self, store: Store, journal: Journal) -> None:
        self._store, self._journal = store, journal
        self._evidence = Evidence(cast(Goal, journal.run.goal))
        self._lock = threading.RLock()
        self.crashes_in_a_row = 0  # of candidates
        self.measurements_since_proof = 0
        self._since_best_failed = _FLAKY_FOR
        self._replay()

    @property
    def epoch(self) -> int:
        """Return a counter that goes up when `env`, `link` or the slots change. Values of two epochs do not compare."""
        return self._journal.run.epoch

    @property
    def noise(self) -> Noise:
        return self._evidence.noise

    @property
    def flaky(self) -> bool:
        """Check whether the best has failed of late, so that candidates may fail by chance."""
        return self._since_best_failed < _FLAKY_FOR

    @contextmanager
    def evidence(self) -> Iterator[Evidence]:
        """Lend the evidence. No measurement is added while the block runs."""
        with self._lock:
            yield self._evidence

    def record(self, row: MeasurementRow, epoch: int, examples: Examples | None = None) -> MeasurementRow:
        """Store a measurement that began in this epoch, and return it as stored.

        The judge gets it, unless the epoch has changed meanwhile or it is half of a timing pair, which is judged apart.
        """
        with self._lock:
            if (
                row.value is not None
                and row.purpose in FOR_THE_JUDGE
                and epoch == self.epoch
                and not row.pairing
            ):
                row = row.changed(epoch=epoch)
            self._take_in(row := self._store.add(row, durable=False), examples)
            if row.epoch is not None and self.noise.sd != self._journal.run.noise:
                self._journal.update_run(noise=self.noise.sd, durable=False)
            return row

    def start_epoch(self, **run_fields: Any) -> None:
        """Note that the conditions have changed. `run_fields` are stored in the same transaction."""
        with self._lock:
            self._journal.update_run(epoch=self.epoch + 1, **run_fields)
            self._evidence.forget_values()

    def _take_in(self, row: MeasurementRow, examples: Examples | None = None) -> None:
        """Count a measurement and its failure, and give its value to the judge."""
        if row.purpose == Purpose.CANDIDATE and (row.crashed or row.value is not None):
            self.crashes_in_a_row = self.crashes_in_a_row + 1 if row.crashed else 0
        if row.purpose in FOR_THE_JUDGE:
            self._since_best_failed = 0 if self._is_failure_of_best(row) else self._since_best_failed + 1
            self.measurements_since_proof = (
                0 if row.purpose == Purpose.PROOF else self.measurements_since_proof + 1
            )
        if row.value is not None and row.epoch is not None:
            self._evidence.add(row.tree, row.slot, Sample(row.value, row.seed, row.members, examples))

    def _is_failure_of_best(self, row: MeasurementRow) -> bool:
        """Check whether the base or a keep failed when it ran alone. The head may just have a faulty change."""
        on_trial = row.purpose in (Purpose.CANDIDATE, Purpose.PROOF)
        if row.value is not None or on_trial or row.pairing == Way.TOGETHER:
            return False
        measured = self._store.experiment(row.run, row.experiment)
        return row.experiment == 0 or (measured is not None and measured.outcome == Outcome.KEPT)

    def _replay(self) -> None:
        run, epoch = self._journal.run, 0
        for row in self._store.measurements(run.name, *FOR_THE_JUDGE):
            if row.epoch is not None and row.epoch != epoch:
                epoch = row.epoch
                self._evidence.forget_values()
            self._take_in(row)
        if epoch != run.epoch:
            self._evidence.forget_values()
