"""A night on a simulated machine. The head, the prover, the proofs and their schedule are ratchet's own.

Only what lies below them is replaced: git and the database by a list, and the slot and the clock by `evaluate`.
"""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ratchet.config import validate
from ratchet.errors import Exhausted
from ratchet.judge import Evidence, Sample
from ratchet.judge.allowance import free_pairs
from ratchet.judge.gains import sign
from ratchet.proof.pairs import CandidateFailed
from ratchet.proof.proofs import Proofs
from ratchet.proof.prover import Comparison, Prover
from ratchet.proof.schedule import clear_ones, pairs_to_hold_back, pairs_to_show
from ratchet.records import Examples, Failure, Outcome
from ratchet.repo.git import Commit
from ratchet.search.head import Head, Promising
from ratchet.services.branch import Version

Ids = tuple[int, ...]  # the changes in a version, in their order
CRASH = Failure(Outcome.CRASHED, "it crashed")


@dataclass(frozen=True)
class Machine:
    evaluate: Callable[[Ids, int, int], float | Examples | None]  # from the changes, the seed and the slot
    seconds: float = 300.0  # of one evaluation, which decides how many pairs are free
    slots: int = 1
    fits: Callable[[int, Ids], bool] = lambda id, onto: True


class Night:
    """Is both the head's storage and the prover's bench."""

    def __init__(self, machine: Machine, seed: int, budget: float = math.inf, **metric) -> None:
        table = {
            "editable": "x",
            "evaluate": {"run": "x"},
            "metric": {"name": "x", "goal": "maximize", **metric},
        }
        self.settings, self.machine, self.budget = validate(table, "the night"), machine, budget
        self.evidence, self.seeds = Evidence(self.settings.metric.goal), random.Random(f"seeds {seed}")
        self.free_pairs = free_pairs(machine.seconds, 0, 0, math.inf)
        self.spent = self.tried = self.held_back = self.proved_at = 0
        self.claimed = 0.0  # the gain that the keeps report
        self.dropped: list[int] = []
        self.base = self.best = version(())
        self.head = Head(self)
        self.proofs, self.prover = Proofs(self.head, seldom="examples" in metric), Prover(self, self.settings)
        for self.slot in range(machine.slots):
            while self.evidence.baseline_needs_more(self.base.commit.tree, str(self.slot)):
                self.measure_parent(self.base, None)
        self.hold_back(for_proof=True)

    # What the daemon does

    @property
    def goes_on(self) -> bool:
        return self.affordable_pairs() > 0

    def attempt(self, id: int) -> Comparison | None:
        """Try a change on the head, and then any proof that is due. Returns None if it crashed or had no money."""
        parent, self.slot = self.head.version, self.tried % self.machine.slots
        candidate, found = version((*ids_of(parent), id)), None
        with suppress(CandidateFailed, Exhausted):
            found = self.prover.trial(parent, candidate)
            self.tried += 1
            if found.proven and parent is self.best:
                self.keep((), parent, candidate, found)
            elif found.promising:
                self.head.add(
                    Promising(id, found.gain.value, found.gain.amount, found.gain.error), parent, candidate
                )
        self.hold_back(for_proof=True)
        if self.proofs.due(self.free_pairs, self.noise, self.spent - self.proved_at):
            self.prove()
            self.hold_back(for_proof=True)
        return found

    def finish(self) -> "Night":
        self.hold_back(for_proof=False)
        self.prove()
        return self

    def prove(self) -> None:
        with suppress(Exhausted):
            self.proofs.prove(self.prover, self.keep)
        self.proved_at = self.spent

    def keep(self, group: Sequence[int], best: Version, measured: Version, found: Comparison) -> None:
        self.claimed += sign(self.settings.metric.goal) * found.gain.amount
        self.head.keep(best, group, lambda: setattr(self, "best", measured))

    def hold_back(self, *, for_proof: bool) -> None:
        changes = self.head.changes
        self.verifying_pairs = pairs_to_show(
            abs(self.claimed) + sum(c.gain for c in clear_ones(changes)), self.noise
        )
        proving = (
            pairs_to_hold_back(changes, self.noise, self.free_pairs, self.settings.metric) if for_proof else 0
        )
        self.held_back = 2 * (proving + self.verifying_pairs)

    # The head's storage

    def load(self):
        return ()

    def fitting(self, ids, onto):
        there = ids_of(onto)
        for id in ids:
            there += (id,) if self.machine.fits(id, there) else ()
        return list(there[len(ids_of(onto)) :])

    def combine(self, ids, onto):
        return version((*ids_of(onto), *ids))

    def add(self, change):
        pass

    def drop(self, id, why, *, by_person):
        self.dropped.append(id)

    # The prover's bench

    @property
    def noise(self):
        return self.evidence.noise

    def affordable_pairs(self):
        return (self.budget - self.held_back - self.spent) / 2

    def recall(self, version, *, plain):
        return self.evidence.recall(version.commit.tree, str(self.slot), plain=plain)

    def measure_parent(self, version, seed):
        return self.measure_candidate(version, version, seed)

    def measure_candidate(self, parent, version, seed):
        seed = self.seeds.randrange(2**31) if seed is None else seed
        if (value := self._evaluate(version, seed)) is None:
            raise CandidateFailed(CRASH, seed)
        sample = (
            Sample(value.shown.mean, seed, examples=value)
            if isinstance(value, Examples)
            else Sample(value, seed)
        )
        self.evidence.add(version.commit.tree, str(self.slot), sample)
        return sample

    def failure_of(self, version, seed):
        return CRASH if self._evaluate(version, seed) is None else None

    def timed_pairs(self, parent, version):
        return None

    def _evaluate(self, version, seed):
        if not self.goes_on:
            raise Exhausted
        self.spent += 1
        return self.machine.evaluate(ids_of(version), seed, self.slot)


def version(ids: Ids) -> Version:
    return Version(ids[-1] if ids else 0, Commit("", ids, {}))


def ids_of(version: Version) -> Ids:
    return version.commit.tree
